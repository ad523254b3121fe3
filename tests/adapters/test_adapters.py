import copy
import pickle
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import ar_sdk
from ar_sdk import Box, Refiner
from ar_sdk.adapters import opencv
from tests.conftest import bgr, example, loose, mean_iou, run, write_boxes, write_frames, write_got10k, write_video


class Replay:
    """A tracker of our own small protocol."""

    lost = False

    def __init__(self, boxes):
        self.boxes, self.written = list(boxes), []

    def initialize(self, frame, box):
        pass

    def track(self, frame):
        return self.boxes.pop(0)

    def set_box(self, box):
        self.written.append(box)


def test_the_refined_box_is_reported_and_fed_back(shots):
    host = Replay(loose(shot.box) for shot in shots)
    boxes = run(ar_sdk.wrap(host), shots)
    assert mean_iou(boxes, shots) > 0.85 and host.written == boxes


@pytest.mark.parametrize("reason", ["turned off", "lost", "unsure", "no box"])
def test_feedback_is_held_back(shots, reason):
    reported = {"unsure": Box(600, 300, 110, 60), "no box": None}.get(reason, loose(shots[0].box))
    host = Replay([reported])
    host.lost = reason == "lost"
    (box,) = run(ar_sdk.wrap(host, feedback=reason != "turned off"), shots[:1])
    assert host.written == [] and (box == reported) == (reason in ("unsure", "no box"))


@pytest.mark.parametrize(("coarse_score", "fed"), [(0.84, True), (0.86, False)])
def test_feedback_needs_the_network_to_be_rated_above_the_host(shots, coarse_score, fed):
    tracker = ar_sdk.wrap(host := Replay([loose(shots[0].box)]))
    judge = tracker.refiner.judge
    tracker.refiner.judge = lambda *given: judge(*given)._replace(score=0.85, coarse_score=coarse_score)
    boxes = run(tracker, shots[:1])
    assert host.written == (boxes if fed else [])


def test_rough_hosts_get_low_trust_unless_the_caller_says_high():
    refiner, rough = Refiner(), Replay([])
    rough.rough = True
    trusts = [ar_sdk.wrap(host, refiner).refiner.trust for host in (opencv.create("mil"), rough, Replay([]))]
    assert trusts == ["low", "low", "auto"] and refiner.trust == "auto"
    trusting = ar_sdk.wrap(rough, Refiner(trust="high"))
    assert trusting.refiner.trust == ar_sdk.TrackPropagator(trusting.refiner).refiner.trust == "high"
    assert [ar_sdk.Got10kTracker(each).name for each in (ar_sdk.wrap(rough), trusting)] == [
        "Replay+AR",
        "Replay+AR-high",
    ]


def test_a_wrapper_stands_in_for_its_host_and_has_its_own_state(shots):
    refiner = Refiner()
    one, other = (ar_sdk.wrap(Replay([loose(shots[1].box)]), refiner) for _ in range(2))
    one.initialize(shots[0].pixels, shots[0].box)
    other.initialize(shots[0].pixels, (600, 300, 110, 60))
    one.gain = 3
    assert one.host.gain == 3 and one.written is one.host.written
    for each in (pickle.loads(pickle.dumps(one)), copy.deepcopy(one), one):
        assert each.track(shots[1].pixels).iou(shots[1].box) > 0.85


def test_an_unknown_tracker_is_shown_the_protocol():
    with pytest.raises(TypeError, match="def set_box"):
        ar_sdk.wrap(object())
    with pytest.raises(TypeError, match="already"):
        ar_sdk.wrap(ar_sdk.wrap(Replay([])))


@pytest.mark.parametrize("name", ["csrt", "kcf", "mil"])
def test_opencv_keeps_its_interface_and_gains(shots, name):
    figures = []
    for tracker in (opencv.create(name), ar_sdk.wrap(lambda: opencv.create(name))):
        tracker.init(bgr(shots[0]), tuple(map(int, shots[0].box)))
        results = [tracker.update(bgr(shot)) for shot in shots]
        assert all(type(ok) is bool and type(box) is tuple and {*map(type, box)} == {int} for ok, box in results)
        figures.append(mean_iou([box for _, box in results], shots))
    assert figures[1] > max(figures[0] + 0.1, 0.8)


def test_kcf_takes_grey_frames_fractional_boxes_and_a_second_start(shots):
    tracker, grey = ar_sdk.wrap(cv2.TrackerKCF.create), shots[0].pixels[..., :1]
    for _ in range(2):
        tracker.init(grey, np.add(shots[0].box, 0.3))
        ok, box = tracker.update(grey[..., 0])
        assert ok and shots[0].box.iou(Box(*box)) > 0.8
    assert tracker.update(np.zeros_like(grey)) == (False, (0, 0, 0, 0))


def never_giving_up():
    """With its default settings KCF reports failure on a black frame."""
    settings = cv2.TrackerKCF.Params()
    settings.detect_thresh = -1
    return cv2.TrackerKCF.create(settings)


def drift(tracker, shots):
    """The host starts on a loose box, and the refiner on the true one, so that feedback is soon due."""
    tracker.init(bgr(shots[0]), loose(shots[0].box))
    tracker.refiner.initialize(shots[0].pixels, shots[0].box)
    for shot in shots[:6]:
        tracker.update(bgr(shot))
    return tracker.update(np.zeros_like(shots[0].pixels))[0]


def test_a_kcf_that_was_made_by_the_user_is_kept_and_says_so_once(shots):
    tracker = ar_sdk.wrap(host := never_giving_up(), feedback="force")
    with pytest.warns(UserWarning, match="no feedback.*lambda") as said:
        assert drift(tracker, shots) and tracker.host is host
    assert len(said) == 1
    with pytest.warns(UserWarning, match="default settings"):
        tracker.init(bgr(shots[0]), shots[0].box)


def test_a_kcf_that_comes_from_a_function_is_fed_back_with_its_settings(shots):
    tracker = ar_sdk.wrap(never_giving_up)
    first = tracker.host
    assert drift(tracker, shots) and tracker.host is not first


@pytest.mark.parametrize("name", ["csrt", "kcf", "mil"])
def test_an_object_can_leave_the_frame_under_opencv(shots, name):
    (x, y, w, h), pixels = map(int, shots[0].box), bgr(shots[0])
    frames = [
        np.ascontiguousarray(pixels[y - 20 : y + h + 20, left : left + 2 * w]) for left in range(x, x + 2 * w, 15)
    ]
    tracker = ar_sdk.wrap(lambda: opencv.create(name))
    tracker.init(frames[0], (0, 20, w, h))
    results = [tracker.update(frame) for frame in frames]
    assert results[0][0] and all(len(box) == 4 for _, box in results)


class Pysot(Replay):
    center_pos = None
    init = Replay.initialize
    initialize = None

    def track(self, img):
        return {"bbox": self.boxes.pop(0)}


class Got10k(Replay):
    name, init, update = "Replay", Replay.initialize, Replay.track
    initialize = None


class Pytracking(Replay):
    def initialize(self, image, info):
        pass

    def track(self, image, info=None):
        return {"target_bbox": self.boxes.pop(0)}


@pytest.mark.filterwarnings("ignore:.*no feedback")
@pytest.mark.parametrize("kind", [Replay, Pysot, Got10k, Pytracking])
def test_no_box_of_a_host_raises_and_one_off_the_frame_is_left_alone(shots, kind):
    height, width = shots[0].pixels.shape[:2]
    gone = [(-500, 9, 50, 50), (width, 9, 50, 50), (9, height + 1, 50, 50), (-1,) * 4, (0,) * 4, (1e12, 0, 5, 5)]
    rng = np.random.default_rng(0)
    edges = np.hstack([rng.choice([-49.99, -25, width - 0.01], (30, 1)), rng.uniform(-50, height, (30, 1))])
    edges = np.hstack([edges, rng.choice([0.01, 50, 5000], (30, 2))])
    tracker = ar_sdk.wrap(kind([*gone, (np.nan,) * 4, *edges, loose(shots[0].box)]))
    tracker.start(shots[0].pixels, shots[0].box)
    assert [tracker.advance(shots[0].pixels).box for _ in range(len(gone) + 1)] == [None] * (len(gone) + 1)
    assert tracker.written == []
    assert [tracker.advance(shots[0].pixels) for _ in range(len(edges) + 1)][-1].box.iou(shots[0].box) > 0.7


def test_a_host_that_cannot_take_feedback_says_so_once(shots):
    tracker = ar_sdk.wrap(Pytracking([loose(shots[0].box)] * 2))
    with pytest.warns(UserWarning, match="Pytracking gets refined output but no feedback") as said:
        for _ in range(2):
            tracker.start(shots[0].pixels, shots[0].box)
            assert tracker.advance(shots[0].pixels).box.iou(shots[0].box) > 0.8
    assert len(said) == 1


class OwnLoop:
    """Reads arrays in a loop of its own, as SiamFC's port to got10k does."""

    name = "OwnLoop"

    def __init__(self, read, boxes):
        self.read, self.boxes, self.seen = read, list(boxes), []

    def init(self, img, box):
        self.seen.append(img)

    def update(self, img):
        self.seen.append(img)
        return np.array(self.boxes.pop(0))

    def track(self, img_files, box, visualize=False):
        self.init(self.read(img_files[0]), box)
        return [box, *(self.update(self.read(file)) for file in img_files[1:])], "its own times"


@pytest.mark.parametrize("flag", [cv2.IMREAD_COLOR_RGB, cv2.IMREAD_COLOR_BGR])
def test_a_got10k_tracker_gets_what_its_own_loop_gave_it(tmp_path, shots, flag):
    files = sorted(map(str, write_frames(tmp_path, shots[:6]).iterdir()))
    host = OwnLoop(lambda file: cv2.imread(file, flag), [loose(shot.box) for shot in shots[1:6]])
    tracker = ar_sdk.wrap(host)
    boxes, times = tracker.track(files, shots[0].box)
    assert mean_iou(boxes[1:], shots[1:6]) > 0.8 and times == "its own times" and "update" not in vars(host)
    assert all(np.array_equal(seen, host.read(file)) for seen, file in zip(host.seen, files, strict=True))
    tracker.start(cv2.imread(files[0], cv2.IMREAD_COLOR_RGB), shots[0].box)  # as the commands drive it
    assert type(host.seen[-1]) is np.ndarray and np.array_equal(host.seen[-1], host.seen[0])


def test_a_missing_wheel_is_named(monkeypatch):
    monkeypatch.delattr(cv2, "TrackerKCF")
    with pytest.raises(ImportError, match="opencv-contrib-python"):
        opencv.create("kcf")


def test_a_got10k_tracker_keeps_its_interface(tmp_path, shots):
    from got10k.trackers import IdentityTracker

    tracker, files = ar_sdk.wrap(IdentityTracker()), sorted(write_frames(tmp_path, shots[:6]).iterdir())
    boxes, seconds = tracker.track(files, np.array(shots[0].box))
    assert tracker.name == "IdentityTracker+AR" and tracker.is_deterministic and seconds.shape == (6,)
    assert mean_iou(boxes, shots[:6]) > 0.85 and isinstance(tracker.update(Image.open(files[5])), np.ndarray)


def test_the_got10k_example_runs_its_experiment_and_report(tmp_path, monkeypatch, capsys, shots):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    refined, alone = example("got10k_experiment.py", monkeypatch, capsys, write_got10k(tmp_path, shots[:12]))[-2:]
    assert refined.startswith("RTMDNet+AR ") and float(refined.split()[-1]) > float(alone.split()[-1]) > 0.5


@pytest.mark.parametrize("name", ["opencv_tracker.py", "rtmdnet_tracker.py"])
def test_the_examples_that_need_no_host(tmp_path, monkeypatch, capsys, shots, name):
    lines = example(name, monkeypatch, capsys, write_video(tmp_path / "in.mp4", shots[:6]), *shots[0].box)
    assert mean_iou(np.loadtxt(lines, delimiter=","), shots[1:6]) > 0.85


@pytest.mark.parametrize(("given", "output"), [("rectangle", "box"), ("polygon", "box"), ("mask", "mask")])
def test_vot_toolkit_drives_the_entry_point(tmp_path, shots, given, output):
    from vot.dataset import load_sequence
    from vot.region import Mask, Polygon, Rectangle
    from vot.tracker import ObjectStatus, Tracker

    write_frames(tmp_path / "color", [shots[0], *shots[:4]], "{:08d}.jpg").joinpath("00000000.jpg").unlink()
    write_boxes(tmp_path / "groundtruth.txt", [shot.box for shot in shots[:4]])
    (tmp_path / "sequence").write_text("channels.color=color/%08d.jpg\nformat=default\nfps=30\n")
    sequence, rectangle = load_sequence(str(tmp_path)), Rectangle(*shots[0].box)
    region = {
        "rectangle": rectangle,
        "polygon": Polygon.convert(rectangle),
        "mask": Mask(shots[0].mask.astype(np.uint8)),
    }[given]
    command = f"{sys.executable} -m ar_sdk vot" + " --masks" * (output == "mask")
    entry = Tracker("ours", "test", command, "trax")
    with entry.runtime() as runtime:
        runtime.initialize(sequence.frame(0), [ObjectStatus(region, {})])
        status = [runtime.update(sequence.frame(index), []) for index in (1, 2, 3)][-1][0][0]
    assert isinstance(status.region, Mask) == (output == "mask") and float(status.properties["confidence"]) > 0.7
    assert shots[3].box.iou(Box.from_corners(*status.region.bounds())) > 0.8
