"""Trackers of many objects, against the real packages. A scripted detector sees two fish."""

import itertools
import os
import pickle
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import ar_sdk
from ar_sdk import Box, TrackPropagator
from tests.conftest import example, write_video


@pytest.fixture(scope="module")
def scene(shots):
    """BGR frames in which a fish and its mirror image swim apart, with the corners and the mask of each."""
    views, shot = [], shots[0]
    for shift in range(0, 120, 5):
        pixels, mask = (np.roll(each[120:, :480], shift, 1) for each in (shot.pixels[..., ::-1], shot.mask))
        left, top, right, bottom = shot.box._replace(x=shot.box.x + shift).corners
        corners = np.array([[480 + left, top, 480 + right, bottom], [480 - right, top, 480 - left, bottom]])
        masks = np.stack([np.hstack([mask & False, mask]), np.hstack([mask[:, ::-1], mask & False])])
        frame = np.ascontiguousarray(np.hstack([pixels[:, ::-1], pixels]))
        views.append(SimpleNamespace(frame=frame, corners=corners - [0, 120, 0, 120], masks=masks))
    return views


def rows_of(corners, confidence=0.9):
    """Corners, confidence and class, as a detector gives them."""
    return np.array([[*box, confidence, 3 + index] for index, box in enumerate(corners)], np.float32).reshape(-1, 6)


def sizes(corners):
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def ious(corners, truth):
    return [Box.from_corners(*a).iou(Box.from_corners(*b)) for a, b in zip(corners, truth, strict=True)]


def mask_iou(masks, truth):
    return (masks & truth).sum() / (masks | truth).sum()


def need(package):
    return pytest.importorskip(package, reason=f"{package} is not installed")


@pytest.fixture(scope="module")
def ultralytics(tmp_path_factory):
    """Offline, so that it sends no events and downloads nothing, and with settings of its own."""
    folder = str(tmp_path_factory.mktemp("ultralytics"))
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=folder)
    package = need("ultralytics")
    package.settings.update(sync=False)
    return package


def scripted(ultralytics, detect, complete=lambda result, network_input: None):
    """A model, and options for its `track`, under which `detect()` stands for the network."""
    import torch
    from ultralytics.models.yolo.detect import DetectionPredictor

    class Scripted(DetectionPredictor):
        def inference(self, network_input, *_, **__):
            rows = torch.from_numpy(detect())
            rows[:, :4] = rows[:, :4] / 3 + torch.tensor([0, 4, 0, 4])  # 960 x 360 lies in the middle of 320 x 128
            return rows[None]

        def construct_result(self, found, network_input, *rest):
            result = super().construct_result(found, network_input, *rest)
            complete(result, network_input)
            return result

    return ultralytics.YOLO("yolo26n.yaml"), {"predictor": Scripted, "imgsz": 320, "verbose": False}


def roboflow_host(name, request):
    sv, tracker = need("supervision"), ar_sdk.wrap(getattr(need("trackers"), name)())

    def update(rows, frame):
        given = (
            None if rows is None else sv.Detections(rows[:, :4], confidence=rows[:, 4], class_id=rows[:, 5].astype(int))
        )
        tracked = tracker.update(given, frame)
        assert type(tracked) is sv.Detections
        tracked = tracked[tracked.tracker_id >= 0]
        return np.column_stack([tracked.xyxy, tracked.tracker_id, tracked.class_id])

    return tracker, update


def boxmot_host(name, request):
    settings = {"use_embeddings": False} if name == "BotSort" else {}
    tracker = ar_sdk.wrap(getattr(need("boxmot"), name)(**settings))
    return tracker, lambda rows, frame: np.asarray(tracker.update(rows, frame))[:, [0, 1, 2, 3, 4, 6]]


def ultralytics_host(name, request):
    due = []
    model, options = scripted(request.getfixturevalue("ultralytics"), due.pop)
    model = ar_sdk.wrap(model)

    def update(rows, frame):
        due[:] = [] if rows is None else [rows]
        every = 1000 if rows is None else 1
        (result,) = model.track(frame, persist=True, detect_every=every, tracker=f"{name}.yaml", **options)
        assert not due and result.orig_img is frame
        return result.boxes.data.numpy()[:, [0, 1, 2, 3, 4, 6]] if result.boxes.is_track else np.empty((0, 6))

    return model, update


HOSTS = [
    *((roboflow_host, f"{name}Tracker") for name in ("ByteTrack", "SORT", "OCSORT", "BoTSORT")),
    *((boxmot_host, name) for name in ("ByteTrack", "OcSort", "BotSort")),
    *((ultralytics_host, name) for name in ("bytetrack", "botsort", "tracktrack", "ocsort")),
]
BYTETRACKS = [host for host in HOSTS if "bytetrack" in host[1].lower()]


@pytest.fixture
def host(request):
    """The wrapper, and a call from detections or None to rows of corners, id and class, sorted by class."""
    make, name = request.param
    wrapper, update = make(name, request)
    return wrapper, lambda rows, frame: (tracks := update(rows, frame))[tracks[:, 5].argsort()]


def for_each(hosts):
    return pytest.mark.parametrize(
        "host", hosts, indirect=True, ids=[f"{make.__name__}-{name}" for make, name in hosts]
    )


@for_each(HOSTS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_ids_and_classes_carry_on_between_detections_and_a_newcomer_is_confirmed(host, scene):
    wrapper, update = host
    assert wrapper.needs_detection
    detections = {0: rows_of(scene[0].corners[:1]), 8: rows_of(scene[8].corners), 16: rows_of(scene[16].corners)}
    tracks = [update(detections.get(index), view.frame) for index, view in enumerate(scene[:20])]
    assert not wrapper.needs_detection
    assert all(len(rows) == 1 for rows in tracks[4:8]) and len({rows[0, 4] for rows in tracks[4:]}) == 1
    for rows, view in zip(tracks[13:], scene[13:20], strict=True):
        assert min(ious(rows[:, :4], view.corners)) > 0.7 and np.array_equal(rows[:, 4:], tracks[13][:, 4:])
    assert tracks[-1][:, 5].tolist() == [3, 4]


@for_each(BYTETRACKS)
def test_a_rough_detectors_boxes_are_refined(host, scene):
    _, update = host
    errors = np.random.default_rng(0).normal(0, 9, (len(scene), 2, 4)) + np.array([-12, -8, 12, 8])
    errors[:3] = 0
    rough = [view.corners + error for view, error in zip(scene, errors, strict=True)]
    tracks = [update(rows_of(corners), view.frame)[:, :4] for corners, view in zip(rough, scene, strict=True)]
    before, after = (
        np.mean([ious(corners, view.corners) for corners, view in zip(run[12:], scene[12:], strict=True)])
        for run in (rough, tracks)
    )
    assert after > max(before + 0.1, 0.8)


@for_each(BYTETRACKS)
def test_finding_nothing_ends_the_objects_and_losing_one_asks_for_the_detector(host, scene):
    wrapper, update = host
    for view in scene[:3]:
        update(rows_of(view.corners), view.frame)
    assert len(update(None, scene[3].frame)) == 2
    assert len(update(rows_of([]), scene[4].frame)) == len(update(None, scene[5].frame)) == 0
    assert not wrapper.needs_detection and len(update(rows_of(scene[6].corners), scene[6].frame)) == 2

    hidden = scene[7].frame.copy()
    hidden[:, :480] = 90
    for _ in range(10):
        tracks = update(None, hidden)
        if wrapper.needs_detection:
            break
    assert wrapper.needs_detection and tracks[:, 5].tolist() == [3]
    update(rows_of(scene[7].corners[:1]), hidden)
    assert not wrapper.needs_detection


def test_supervisions_other_fields_are_kept_and_masks_move_with_their_boxes(scene):
    sv, tracker = need("supervision"), ar_sdk.wrap(need("trackers").ByteTrackTracker())
    assert len(tracker.update(None, scene[0].frame)) == 0 and tracker.needs_detection
    corners, masks = np.vstack([scene[0].corners, [5, 5, 40, 40]]), scene[0].masks[[0, 1, 0]]
    given = sv.Detections(
        corners.copy(), masks, np.array([0.9, 0.8, 0.2]), data={"name": np.array(list("abc"))}, metadata={"camera": 2}
    )
    first = tracker.update(given, scene[0].frame)
    assert first.tracker_id.tolist() == [-1] * 3 and given.tracker_id is None and np.array_equal(given.xyxy, corners)
    for view in scene[1:7]:
        tracked = tracker.update(None, view.frame)
    assert tracked.data["name"].tolist() == ["a", "b"] and tracked.metadata == {"camera": 2}
    assert tracked.confidence.tolist() == [0.9, 0.8] and sorted(tracked.tracker_id) == [0, 1]
    assert mask_iou(tracked.mask, view.masks) > 0.6 > mask_iou(scene[0].masks, view.masks)
    tracker.reset()
    assert tracker.needs_detection and tracker.tracks == [] and len(tracker.update(None, view.frame)) == 0
    with pytest.raises(TypeError, match=r"update\(detections, frame\)"):
        tracker.update(given)
    with pytest.raises(TypeError, match="already"):
        ar_sdk.wrap(tracker)


def test_boxmots_records_come_back_as_records(scene):
    boxmot, structures = need("boxmot"), need("boxmot.structures")
    import torch

    tracker = ar_sdk.wrap(boxmot.BotSort(use_cmc=False))  # it needs the embeddings on every frame
    rows, masks = torch.from_numpy(rows_of(scene[0].corners)), structures.MaskBatch(torch.from_numpy(scene[0].masks))
    boxes, scores = structures.Boxes(rows[:, :4].contiguous()), rows[:, 4].contiguous()
    given = structures.Detections(boxes, scores, rows[:, 5].long(), "0", masks=masks, embeddings=torch.eye(2))
    for index, view in enumerate(scene[:6]):
        frame = structures.Frame(torch.from_numpy(view.frame[..., ::-1].transpose(2, 0, 1).copy()), str(index))
        tracks = tracker.update(None if index else given, frame)
    assert type(tracks) is structures.Tracks and tracks.sample_id == "5" and tracks.class_ids.tolist() == [3, 4]
    assert min(ious(tracks.geometry.values.tolist(), view.corners)) > 0.7
    with pytest.raises(TypeError, match="oriented"):
        tracker.update(np.zeros((1, 7)), view.frame)


def test_ultralytics_skips_its_network_on_a_video_and_moves_masks_and_keypoints(ultralytics, scene, tmp_path):
    import torch

    def small(masks):
        return np.stack([np.pad(cv2.resize(mask.view(np.uint8), (320, 120)), ((4, 4), (0, 0))) for mask in masks])

    def complete(result, network_input):
        view = scene[len(results) % 12]
        centres = np.column_stack([view.corners.reshape(2, 2, 2).mean(1), [0.7, 0.7]])[:, None]
        result.update(masks=torch.from_numpy(small(view.masks)), keypoints=torch.from_numpy(centres))

    def detect():
        ran.append(len(results))
        return rows_of(scene[len(results) % 12].corners)

    results, ran = [], []
    host, options = scripted(ultralytics, detect, complete)
    video = write_video(tmp_path / "in.mp4", [SimpleNamespace(pixels=view.frame[..., ::-1]) for view in scene[:12]])
    model, options["tracker"] = ar_sdk.wrap(host), "bytetrack.yaml"
    for _ in range(2):  # without `persist`, the second run starts afresh
        for result in model.track(video, stream=True, detect_every=7, **options):
            results.append(result)
    last, truth = results[6], scene[6]
    assert ran == [0, 7, 12, 19] and last.boxes.id.tolist() == results[-1].boxes.id.tolist() == [1, 2]
    assert mask_iou(last.masks.data.numpy(), small(truth.masks)) > 0.6
    assert last.keypoints.xy[:, 0].numpy() == pytest.approx(truth.corners.reshape(2, 2, 2).mean(1), abs=6)
    assert not {"preprocess", "inference"} & vars(host.predictor).keys()
    assert len(model(scene[0].frame, **options)[0].boxes) == 2 and ran[-1] == 24
    with pytest.raises(ValueError, match="batch=1"):
        model.track(video, detect_every=2, batch=4, **options)


@pytest.mark.parametrize(("package", "name"), [("trackers", "roboflow_trackers.py"), ("boxmot", "boxmot_tracker.py")])
def test_the_examples_with_a_detector_of_their_own(scene, tmp_path, monkeypatch, capsys, package, name):
    need(package)
    due = [rows_of(scene[index].corners) for index in (0, 10)]
    monkeypatch.setitem(sys.modules, "detect_people", SimpleNamespace(detect_people=lambda frame: due.pop(0)))
    video = write_video(tmp_path / "in.mp4", [SimpleNamespace(pixels=view.frame[..., ::-1]) for view in scene[:14]])
    rows = np.loadtxt([line for line in example(name, monkeypatch, capsys, video) if line[:3] == "13,"], delimiter=",")
    assert not due and min(ious(rows[rows[:, 1].argsort(), 2:], scene[13].corners)) > 0.7


def test_the_ultralytics_example(ultralytics, scene, tmp_path, monkeypatch, capsys):
    due = [rows_of(scene[index].corners) for index in (0, 10)]
    model, options = scripted(ultralytics, lambda: due.pop(0))
    model.overrides["imgsz"] = options["imgsz"]
    model.track = lambda *arguments, track=model.track, **named: track(*arguments, **named | options)
    monkeypatch.setattr(ultralytics, "YOLO", lambda file: model)
    video = write_video(tmp_path / "in.mp4", [SimpleNamespace(pixels=view.frame[..., ::-1]) for view in scene[:14]])
    rows = np.loadtxt(example("ultralytics_track.py", monkeypatch, capsys, video, "weights")[-2:], delimiter=",")
    assert not due and min(ious(rows[rows[:, 1].argsort(), 2:], scene[13].corners)) > 0.7


def test_unconfirmed_tracks_stay_apart_and_bad_boxes_are_passed_over(scene):
    propagator, boxes = TrackPropagator(color_order="bgr"), sizes(scene[0].corners)
    given = np.vstack([[-90, 0, 20, 20], boxes[0], [np.nan] * 4, boxes[1], [9, 9, 0, 0]])
    frame = scene[0].frame.copy()
    assert np.array_equal(propagator.refine(frame, given, [1, -1, 2, -1, 3]), given, equal_nan=True)
    frame[:] = 0  # as a reader that reuses its buffer would
    for view in scene[1:6]:
        rows, found = propagator.follow(view.frame)
    assert rows.tolist() == [1, 3]
    assert all(Box(*box).iou(Box(*true)) > 0.75 for box, true in zip(found, sizes(view.corners), strict=True))
    with pytest.raises(ValueError, match="each of the 3 ids"):
        propagator.refine(view.frame, boxes, "abc")


def test_an_object_that_leaves_the_frame_does_not_ask_for_the_detector(shots):
    (x, y, w, h), propagator = map(int, shots[0].box), TrackPropagator()
    frames = [shots[0].pixels[:, left : left + 400] for left in range(x - 40, x + w + 100, 10)]
    propagator.refine(frames[0], [(40, y, w, h)], [1])
    counts = [len(propagator.follow(frame)[0]) for frame in frames[1:]]
    assert counts[0] == 1 and counts[-1] == 0 and not propagator.needs_detection


def test_memory_stays_flat_as_ids_come_and_go(scene):
    propagator, ids, frame = TrackPropagator(color_order="bgr"), itertools.count(), scene[0].frame

    def held_after(rounds):
        for _ in range(rounds):
            propagator.refine(frame, sizes(scene[0].corners), [next(ids), -1])
            assert len(propagator.follow(frame)[0]) == 2
        return len(pickle.dumps(propagator))

    assert held_after(2) == pytest.approx(held_after(40), abs=20)
