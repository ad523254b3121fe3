import weakref

import numpy as np
import pytest

import ar_sdk
from ar_sdk import Box, Refiner
from ar_sdk.core.frames import as_frame
from ar_sdk.keyframes import views
from ar_sdk.keyframes.gaps import cross, find_gaps
from ar_sdk.keyframes.smoothing import smooth
from tests.conftest import bgr


def keys(shots, *frames):
    return {frame: shots[frame].box for frame in frames}


def ious(boxes, shots, frames):
    return np.array([boxes[frame].iou(shots[frame].box) for frame in frames])


def line(keyframes):
    (start, first), (end, last) = keyframes.items()
    return {frame: first.towards(last, (frame - start) / (end - start)) for frame in range(start, end + 1)}


def pixels(shots):
    return [shot.pixels for shot in shots]


@pytest.fixture(scope="module")
def filled(shots):
    return ar_sdk.fill(pixels(shots), keys(shots, 1, 22))


def test_every_frame_between_keyframes_gets_a_tighter_box_than_the_line(filled, shots):
    between = range(2, 22)
    assert list(filled.boxes) == list(filled.scores) == list(range(1, 23))
    assert [(filled.boxes[i], filled.scores[i]) for i in (1, 22)] == [(shots[i].box, 1) for i in (1, 22)]
    found = ious(filled.boxes, shots, between)
    assert found.min() > 0.85 > ious(line(keys(shots, 1, 22)), shots, between).mean()
    assert np.mean([filled.scores[i] for i in between]) == pytest.approx(found.mean(), abs=0.06)


def test_many_objects_get_what_each_would_alone_from_one_reused_bgr_array(filled, shots):
    def frames(array=np.empty_like(shots[0].pixels)):  # noqa: B008
        for shot in shots:
            array[:] = bgr(shot)
            yield array

    tracks = {"fish": keys(shots, 1, 22), 2: keys(shots, 3, 6) | {8: None} | keys(shots, 12), "none": {}}
    many = ar_sdk.fill(frames(), tracks, color_order="bgr")
    assert min(many["fish"].boxes[frame].iou(box) for frame, box in filled.boxes.items()) > 0.97
    assert list(many[2].boxes) == [3, 4, 5, 6, 7, 12] and ious(many[2].boxes, shots, [4, 5, 7]).min() > 0.85
    assert not many["none"].boxes


@pytest.mark.parametrize("cover", ["black", "noise"])
def test_frames_that_show_nothing_get_the_straight_line_and_the_first_review(shots, cover):
    noise = np.random.default_rng(0).integers(0, 255, shots[0].pixels.shape, np.uint8)
    frames = [noise * (cover == "noise") if 8 < i < 16 else shot.pixels for i, shot in enumerate(shots)]
    filled = ar_sdk.fill(frames, keys(shots, 0, 8, 16))
    assert min(filled.boxes[frame].iou(box) for frame, box in line(keys(shots, 8, 16)).items()) > 0.97
    assert 10 <= filled.review[0] <= 14 and 0 < filled.review[1] < 8
    seen, hidden = (np.mean([filled.scores[start + i] for i in range(7)]) for start in (1, 9))
    assert hidden < seen - 0.1
    assert hidden == pytest.approx(np.mean([filled.boxes[i].iou(shots[i].box) for i in range(9, 16)]), abs=0.05)


def test_an_object_that_moves_straight_is_not_cut_short_by_an_occluder(shots):
    frames = [np.roll(shots[0].pixels, 12 * step, 1) for step in range(21)]
    truth = [shots[0].box._replace(x=shots[0].box.x + 12 * step) for step in range(21)]
    for frame in frames:
        frame[:, 280:330] = 128
    boxes = ar_sdk.fill(frames, {step: truth[step] for step in (0, 5, 20)}).boxes
    assert min(boxes[step].iou(box) for step, box in enumerate(truth)) > 0.9


def test_an_object_that_leaves_and_returns_between_still_keyframes_is_followed(shots):
    trip = [shots[i] for i in (0, 0, 0, 2, 4, 6, 8, 6, 4, 2, 0)]
    assert ious(ar_sdk.fill(pixels(trip), keys(trip, 0, 2, 10)).boxes, trip, range(11)).min() > 0.8


def test_a_box_goes_beyond_the_frame_only_where_the_keyframes_do(shots):
    edge = round(shots[3].box.centre[0]) + 25
    frames, whole = [shot.pixels[:, :edge] for shot in shots], keys(shots, 0, 6)
    assert ious(ar_sdk.fill(frames, whole).boxes, shots, range(7)).min() > 0.8
    cut = {frame: box.intersection(Box(0, 0, edge, 480)) for frame, box in whole.items()}
    assert max(box.corners[2] for box in ar_sdk.fill(frames, cut).boxes.values()) <= edge + 1e-9


@pytest.mark.parametrize(("min_side", "backward"), [(24, 24), (1000, 5)], ids=["shrunk", "dropped"])
def test_a_gap_longer_than_the_store_holds_few_frames_and_is_still_filled(shots, monkeypatch, min_side, backward):
    monkeypatch.setattr(views, "MAX_BYTES", 4 * shots[0].pixels.nbytes)
    monkeypatch.setattr(views, "MIN_SIDE", min_side)
    alive, most = [], 0

    def frames():
        nonlocal most
        for shot in shots:
            alive.append(weakref.ref(copy := shot.pixels.copy()))
            most = max(most, sum(each() is not None for each in alive))
            yield as_frame(copy)

    crossing = cross(Refiner().engine, frames(), find_gaps(1, keys(shots, 0, 23)))
    path = smooth(gap := next(crossing))
    assert most <= 6 and len(gap.backward) == backward
    assert ious(dict(zip(path.frames, path.boxes, strict=True)), shots, path.frames).min() > 0.8


@pytest.mark.parametrize(
    ("keyframes", "cause"),
    [
        ([(1, 1, 9, 9)], "pass a dict from frames to boxes"),
        ({-1: (1, 1, 9, 9)}, "Keyframe -1 of the object: Frames are whole numbers"),
        ({"a": {0: (1, 1, 0, 9)}}, "Keyframe 0 of object 'a': .* is empty"),
        ({0: (1, 1, 9, 9), 10**12: (1, 1, 9, 9)}, "end before the keyframe at frame 1000000000000"),
    ],
)
def test_bad_keyframes_name_the_cause(frames, keyframes, cause):
    with pytest.raises(ValueError, match=cause):
        ar_sdk.fill(frames, keyframes)
