import copy
import gc
import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import ar_sdk
from ar_sdk import Box, Follower, MultiRefiner, Refiner
from tests.conftest import follow, loose, mean_iou


@pytest.mark.parametrize("guard", [True, False])
def test_it_tightens_boxes(shots, guard):
    assert mean_iou([loose(shot.box) for shot in shots], shots) < 0.6
    assert mean_iou(follow(Refiner(guard=guard), shots), shots) > 0.85


def read_only(pixels):
    pixels = pixels.copy()
    pixels.flags.writeable = False
    return pixels


FORMS = {
    "alpha": lambda p: cv2.cvtColor(p, cv2.COLOR_RGB2RGBA),
    "reversed view": lambda p: p[..., ::-1].copy()[..., ::-1],
    "strided": lambda p: p.repeat(2, 1)[:, ::2],
    "column-major": np.asfortranarray,
    "read-only": read_only,
    "PIL": Image.fromarray,
    "PIL with alpha": lambda p: Image.fromarray(p).convert("RGBA"),
    "tensor": torch.from_numpy,
    "tensor, channels first": lambda p: torch.from_numpy(p).permute(2, 0, 1).contiguous(),
    "float tensor": lambda p: (torch.from_numpy(p).permute(2, 0, 1)[None] / 255).requires_grad_(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_frame_gives_the_same_box(shots, form):
    assert np.array_equal(follow(Refiner(), shots[:3], FORMS[form]), follow(Refiner(), shots[:3]))


def test_bgr_and_grey(shots):
    bgr = follow(Refiner(color_order="bgr"), shots[:3], lambda p: cv2.cvtColor(p, cv2.COLOR_RGB2BGR))
    assert np.array_equal(bgr, follow(Refiner(), shots[:3]))
    grey = [
        follow(Refiner(), shots[:3], f) for f in (lambda p: p[..., 0], lambda p: p[..., :1], lambda p: p[..., [0] * 3])
    ]
    assert grey[0] == pytest.approx(grey[1]) and grey[0] == pytest.approx(grey[2], abs=0.5)


def test_the_callers_data_is_left_alone(shots):
    frame, box = shots[0].pixels.copy(), np.array(loose(shots[0].box))
    result = Refiner().predict(frame, box)
    ar_sdk.draw(frame, result, box)
    assert np.array_equal(frame, shots[0].pixels) and tuple(box) == loose(shots[0].box)


def test_the_first_call_becomes_the_reference(shots):
    implicit = Refiner()
    implicit.refine(shots[0].pixels, torch.tensor(shots[0].box))
    explicit = Refiner()
    explicit.initialize(shots[9].pixels, (10, 10, 50, 50))
    explicit.initialize(shots[0].pixels, [int(value) for value in shots[0].box])
    assert implicit.refine(shots[2].pixels, shots[2].box) == explicit.refine(shots[2].pixels, shots[2].box)


def test_predict_gives_the_same_box_and_a_mask(shots):
    refiner, shot = Refiner(), shots[3]
    refiner.initialize(shots[0].pixels, shots[0].box)
    twin, result = copy.deepcopy(refiner), refiner.predict(shot.pixels, loose(shot.box))
    assert result.box == twin.refine(shot.pixels, loose(shot.box))
    assert result.present and result.score > 0.7 and result.branch == "corner"
    assert result.mask.dtype == bool and (result.mask & shot.mask).sum() / (result.mask | shot.mask).sum() > 0.8
    assert result.mask.sum() <= cv2.contourArea(result.rotated_box.astype(np.float32)) < 1.2 * shot.box.w * shot.box.h


def test_a_window_without_the_object_is_reported_absent(shots):
    refiner, elsewhere = Refiner(), Box(600.0, 300.0, 110.0, 60.0)
    refiner.initialize(shots[0].pixels, shots[0].box)
    result = refiner.predict(shots[1].pixels, elsewhere)
    assert (result.box, result.present, result.branch) == (elsewhere, False, "coarse")
    assert result.score < 0.3 and result.mask.shape == (480, 854) and not result.mask.any()
    assert result.rotated_box.shape == (4, 2)


def test_the_box_stays_put_on_black_frames(shots):
    refiner, box = Refiner(), shots[0].box
    refiner.initialize(shots[0].pixels, box)
    for _ in range(500):
        box = refiner.refine(np.zeros_like(shots[0].pixels), box)
    assert box == shots[0].box


def test_a_still_object_gets_a_still_box(shots):
    refiner, rng, shot = Refiner(), np.random.default_rng(0), shots[10]
    refiner.initialize(shots[0].pixels, shots[0].box)
    noisy = (cv2.add(shot.pixels, rng.integers(0, 3, shot.pixels.shape, np.uint8)) for _ in range(30))
    boxes = [refiner.refine(frame, shot.box + rng.normal(0, 3, 4)) for frame in noisy]
    assert np.abs(np.diff(boxes[2:], axis=0)).mean() < 0.3


def test_a_tracker_that_nearly_agrees_is_met_part_of_the_way(shots):
    def mean_width(scale):
        refiner = Refiner()
        refiner.initialize(shots[0].pixels, shots[0].box)
        return np.mean([refiner.refine(shot.pixels, shot.box.scaled(scale)).w / shot.box.w for shot in shots][8:])

    exact, near, far = map(mean_width, (1.0, 1.06, 1.5))
    assert exact + 0.01 < near < exact + 0.04 and far < near


@pytest.mark.parametrize("seed", range(8))
def test_the_guard_holds_for_any_frame_and_box(seed, shots):
    rng, refiner = np.random.default_rng(seed), Refiner()
    for _ in range(40):
        height, width = rng.choice([1, 2, 7, 90, 480], 2)
        frame = (
            shots[0].pixels[-height:, :width] if rng.random() < 0.6 else rng.integers(0, 256, (height, width), np.uint8)
        )
        coarse = Box.from_centre(*rng.uniform(0, (width, height)), *np.exp(rng.uniform(-1, 8, 2)))
        result = refiner.predict(frame, coarse)
        assert np.isfinite(result.box).all() and min(result.box[2:]) > 0 and 0 <= result.score <= 1
        assert (np.abs(np.subtract(result.box.centre, coarse.centre)) <= coarse[2:]).all()
        assert result.mask.shape == (height, width)


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ((1, 2, float("nan"), 4), "nan.*not finite"),
        ((1, 2, 0, 4), "positive width"),
        ((50, 50, -20, 30), "-20.*empty"),
        ((1, 2, 3), r"\(1, 2, 3\).*four numbers"),
        ("1234", "four numbers"),
        (None, "None"),
        ((0, 0, 1e12, 5), "limit"),
    ],
)
def test_a_bad_box_is_named_and_loses_nothing(shots, box, words):
    refiner = Refiner()
    refiner.initialize(shots[0].pixels, shots[0].box)
    twin = copy.deepcopy(refiner)
    for call in (refiner.refine, refiner.initialize):
        with pytest.raises(ValueError, match=words):
            call(shots[0].pixels, box)
    assert refiner.refine(shots[1].pixels, shots[1].box) == twin.refine(shots[1].pixels, shots[1].box)


@pytest.mark.parametrize(
    "frame",
    [
        None,
        "a.jpg",
        np.zeros((9, 9), np.int64),
        np.zeros((0, 9, 3), np.uint8),
        np.full((9, 9), 200.0),
        np.zeros((9,) * 3),
    ],
)
def test_a_bad_frame_is_refused(frame):
    with pytest.raises(ValueError, match="The frame"):
        Refiner().refine(frame, (1, 1, 4, 4))


@pytest.mark.parametrize(
    "setting", [{"device": "tpu"}, {"threads": 0}, {"color_order": "hsv"}, {"runtime": "tvm"}, {"trust": "full"}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=str(*setting.values())):
        Refiner(**setting)


def test_a_batch_gives_objects_that_are_apart_their_own_refiners_boxes(shots):
    many, singles = MultiRefiner(runtime="onnx"), {}
    assert many.refine(shots[0].pixels, {}) == {}
    for index, shot in enumerate(shots[:8]):
        pixels, keys = np.tile(shot.pixels, (24, 1, 1)), range(index, 2 * index + 10)
        boxes = {key: loose(shot.box._replace(y=shot.box.y + 480 * key)).scaled(1 + key / 30) for key in keys}
        many.remove(index - 1)
        many.initialize(pixels, {key: box for key, box in boxes.items() if key not in many.ids})
        for key, box in many.refine(pixels, boxes).items():
            single = singles.setdefault(key, Refiner(runtime="onnx"))
            assert box == pytest.approx(single.refine(pixels, boxes[key]), abs=0.05)
        assert many.ids == list(boxes)


def test_refiners_share_weights_and_survive_threads_pickling_and_workers(shots):
    for threads in range(9, 2, -1):  # with the cache of engines full, a forked worker must not free one of its parent's
        Refiner(threads=threads)
    assert Refiner().engine is Refiner().engine
    expected = follow(Refiner(), shots)
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(boxes, expected) for boxes in pool.map(lambda _: follow(Refiner(), shots), range(4)))
    refiner = Refiner()
    refiner.initialize(shots[0].pixels, shots[0].box)
    assert len(pickle.dumps(refiner)) < 100_000
    for method in {"spawn", "fork"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply_async(refiner.refine, (shots[0].pixels, loose(shots[0].box))).get(60) == tuple(
                expected[0]
            )


def test_the_first_box_needs_no_torch_and_no_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = """
import os, sys, numpy, ar_sdk
ar_sdk.wrap, ar_sdk.Refiner(device="cpu").predict(numpy.eye(99), (9, 9, 50, 50))
assert not {"torch", "got10k", "pytracking", "pysot", "ar_sdk.training"} & set(sys.modules)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_memory_is_flat_over_a_long_video(shots):
    tracker, sizes = Follower(), []
    tracker.start(shots[0].pixels, shots[0].box)
    tracemalloc.start()
    for index in range(1_381):
        tracker.advance(shots[abs(index % 46 - 23)].pixels)
        if index % 460 == 0:
            gc.collect()  # which also empties Python's free lists
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[3] - sizes[1] < 20 * 920  # bytes for each frame


def test_it_gains_on_real_video(shared):
    sys.path.insert(0, str(shared))
    import yardstick

    summary = yardstick.score(Refiner, shared / "clips", shared / "clips/coarse", ["csrt", "vit"], first=40)
    assert summary["whole"] > 7 and summary["drawn"] > 2.5 and summary["harmed"] < 8


@pytest.mark.parametrize("guard", [True, False])
def test_a_coarse_box_off_the_frame_comes_back_absent(shots, guard):
    away, shot = Box(900.0, 10.0, 50.0, 50.0), shots[1]
    refiner, many = Refiner(guard=guard), MultiRefiner(guard=guard)
    assert refiner.refine(shot.pixels, away) == away  # and it does not become the template
    refiner.refine(shots[0].pixels, shots[0].box)
    result = refiner.predict(shot.pixels, away)
    assert (result.box, result.present, result.score, result.mask.any()) == (away, False, 0, False)
    assert refiner.refine(shot.pixels, loose(shot.box)).iou(shot.box) > 0.8
    many.initialize(shots[0].pixels, dict.fromkeys("ab", shots[0].box))
    boxes = many.refine(shot.pixels, {"a": away, "b": loose(shot.box), "new": away})
    assert boxes["a"] == boxes["new"] == away and boxes["b"].iou(shot.box) > 0.8 and many.ids == ["a", "b"]
    for initialize, box in ((refiner.initialize, away), (many.initialize, {"a": away})):
        with pytest.raises(ValueError, match=r"900.*off the 854 x 480"):
            initialize(shot.pixels, box)


def test_a_copy_shares_only_the_weights(shots):
    refiner, untouched, many = Refiner(), Refiner(), MultiRefiner()
    for each in (refiner, untouched):
        each.initialize(shots[0].pixels, shots[0].box)
    twin = copy.copy(refiner)
    twin.refine(shots[9].pixels, loose(shots[9].box))
    assert twin.engine is refiner.engine
    assert refiner.refine(shots[1].pixels, shots[1].box) == untouched.refine(shots[1].pixels, shots[1].box)
    copy.copy(many).initialize(shots[0].pixels, {"a": shots[0].box})
    assert many.ids == []


def test_the_guard_learns_how_good_its_tracker_is(shots):
    def last_answer(coarse, trust="auto"):
        refiner = Refiner(trust=trust)
        refiner.initialize(shots[0].pixels, shots[0].box)
        return [refiner.judge(shot.pixels, coarse(shot.box)) for shot in shots[1:]][-1]

    exact, rough = last_answer(lambda box: box, "high"), last_answer(loose)
    assert exact.coarse_score > 0.85 and exact.box.iou(shots[-1].box) > 0.96
    assert rough.coarse_score < 0.7 and rough.box.iou(shots[-1].box) > 0.85


def test_a_pinned_box_sets_what_the_object_is(shots):
    def half(box):
        return box._replace(w=box.w / 2)

    refiner = Refiner(guard=False)
    refiner.initialize(shots[0].pixels, shots[0].box)
    refiner.pin(shots[4].pixels, half(shots[4].box))
    box = refiner.refine(shots[5].pixels, half(shots[5].box).scaled(1.2))
    assert box.iou(half(shots[5].box)) > box.iou(shots[5].box)


def test_it_does_not_harm_good_boxes_on_real_video(shared):
    sys.path.insert(0, str(shared))
    import yardstick

    summary = yardstick.score(Refiner, shared / "clips", shared / "clips/coarse", yardstick.SETS["good"], first=40)
    assert summary["all"] > -1


def test_dark_video_is_refined_as_bright_video_is(shared):
    sys.path.insert(0, str(shared))
    import yardstick

    clip = next(clip for clip in yardstick.clips(shared / "clips") if "drift-chicane" in clip.name)
    coarse = yardstick.coarse_boxes(shared / "clips/coarse", "vit", clip)
    frames = [cv2.convertScaleAbs(yardstick.read_rgb(path), alpha=0.1) for path in clip.frames]
    for trust in ("auto", "low"):
        assert yardstick.overlap(yardstick.replay(Refiner(trust=trust), frames, coarse), clip.truth) > 86
