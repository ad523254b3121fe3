import numpy as np
import pytest
import torch

from ar_sdk import Box, Detection, Segmenter
from ar_sdk.core.crops import paste_mask
from ar_sdk.core.frames import as_frame
from ar_sdk.evaluation import masks
from ar_sdk.io.images import read_image
from ar_sdk.io.masks import read_labels, write_mask
from ar_sdk.networks import appearance
from ar_sdk.segmentation import memory, roster
from ar_sdk.segmentation.cutting import Cutter, plan_windows
from ar_sdk.segmentation.motion import Motion, thumbnail
from ar_sdk.segmentation.patches import Patch, mask_bounds
from ar_sdk.segmentation.propagation import MaskPropagation
from ar_sdk.segmentation.proposals import covered, propose
from tests.conftest import write_frames


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


def test_a_gauss_newton_step_equals_the_direct_solution():
    torch.manual_seed(0)
    features, labels = torch.randn(1, 2, 3, 5, 6).double(), torch.rand(1, 2, 5, 6).double()
    weights = torch.tensor([[0.3, 0.7]]).double()
    first, second = torch.randn(4, appearance.HIDDEN).double(), 0.1 * torch.randn(appearance.HIDDEN, 9).double()
    start = torch.cat([first.flatten(), second.flatten()])

    def residuals(vector):
        one, two = vector.split([first.numel(), second.numel()])
        hidden = torch.conv2d(features[0], one.view_as(first)[:3].T[..., None, None], 0.3 * one.view_as(first)[3])
        scores = torch.conv2d(hidden, two.view(1, -1, 3, 3).flip(2, 3), padding=1)[:, 0]
        errors = (scores - labels[0]) * (weights[0] / 30).sqrt()[:, None, None]
        return torch.cat([errors.flatten(), appearance.DECAY**0.5 * vector])

    jacobian = torch.autograd.functional.jacobian(residuals, start)
    direct = start - torch.linalg.lstsq(jacobian, residuals(start)[:, None]).solution[:, 0]
    step = appearance.gauss_newton_step(appearance.Filters(first[None], second[None]), features, labels, weights, 200)
    assert torch.allclose(torch.cat([part.flatten() for part in step]), direct, atol=1e-6)


def test_the_memory_follows_the_papers_schedule_and_is_bounded():
    torch.manual_seed(0)
    features = torch.randn(4, 8, 6, 6)
    store, updates = memory.AppearanceMemory(features, (features[:, 0] > 0).float()), []
    assert ((store.scores(features[:1]) > 0.5) == (features[:1, 0] > 0)).float().mean() > 0.9
    for index in range(60):
        before = store.filters
        store.add(features[:1], (features[:1, 0] > 0).float(), verified=index == 10)
        updates += [index] * (store.filters is not before)
        if index:
            growth = {10: 2, 11: 0.5}.get(index, 1) / (1 - memory.RATE)
            assert float(store.weights[-1] / store.weights[-2]) == pytest.approx(growth, rel=1e-4)
    assert updates[:3] == [7, 10, 18] and len(store.features) == memory.CAPACITY
    assert float(store.weights.sum()) == pytest.approx(1)


def test_the_cameras_motion_is_not_salient(shots):
    def motion(previous, current):
        return Motion(thumbnail(as_frame(previous)), thumbnail(as_frame(current)), (854, 480))

    assert motion(shots[5].pixels, shots[6].pixels).of(shots[6].box) > 0.3
    assert motion(shots[5].pixels, np.roll(shots[5].pixels, 9, 1)).of(shots[5].box) < 0.05


class Oracle:
    """A detector that is told what is in the frame."""

    masks = ()

    def __call__(self, frame):
        return [Detection(mask_bounds(mask), 0.9, label, mask) for label, mask in self.masks if mask.any()]


def with_disc(shot, x=650, y=120, radius=45):
    pixels, (rows, columns) = shot.pixels.copy(), np.indices(shot.mask.shape)
    disc = np.hypot(rows - y, columns - x) < radius
    pixels[disc] = np.where((rows[disc] // 12 + columns[disc] // 12)[:, None] % 2, (240, 240, 40), (150, 20, 170))
    return pixels, disc


def test_arrivals_occlusions_removal_and_reset(shots):
    oracle = Oracle()
    segmenter, results = Segmenter("fast", detector=oracle, detect_every=4), []
    for index, shot in enumerate(shots):
        pixels, disc = with_disc(shot) if index >= 3 else (shot.pixels.copy(), np.zeros_like(shot.mask))
        hidden = 7 <= index < 17
        pixels[:, :500] = 90 if hidden else pixels[:, :500]
        oracle.masks = ("fish", shot.mask & (not hidden)), ("ball", disc)
        if index == 21:
            segmenter.remove(2)
        results.append(segmenter.segment(pixels))
    assert [[(each.id, each.label) for each in results[i].objects] for i in (2, 6, 16, 20, 23)] == [
        [(1, "fish")],
        [(1, "fish"), (2, "ball")],
        [(2, "ball")],
        [(1, "fish"), (2, "ball")],
        [(1, "fish")],
    ]
    assert (results[16].missing, results[23].missing) == ({1: "out of sight"}, {2: "removed"})
    assert iou(results[20].objects[0].mask, shots[20].mask) > 0.8 and iou(results[20].labels == 2, disc) > 0.85
    segmenter.reset()
    assert segmenter.segment(pixels).objects[0].id == 1


def test_nothing_found_keeps_its_types_and_the_caller_can_add_and_correct(shots):
    segmenter = Segmenter("fast", detector=Oracle(), classes=["cat"])
    pixels, disc = with_disc(shots[0])
    empty = segmenter.segment(pixels)
    assert (empty.labels.shape, empty.labels.dtype, empty.objects, empty.missing) == ((480, 854), np.uint8, [], {})
    assert segmenter.add(pixels, shots[0].box) == 1
    assert iou(segmenter.segment(pixels).labels == 1, shots[0].mask) > 0.8
    segmenter.correct(pixels, 1, disc)
    assert iou(segmenter.segment(pixels).labels == 1, disc) > 0.85
    with pytest.raises(ValueError, match="no object 5"):
        segmenter.remove(5)
    with pytest.raises(ValueError, match="reset"):
        segmenter.segment(pixels[:99])


def test_a_moving_object_without_a_class_is_found(shots):
    segmenter = Segmenter("fast", detector=Oracle(), detect_every=4)
    (found,) = [segmenter.segment(shot.pixels) for shot in shots[:8]][-1].objects
    assert found.label is None and iou(found.mask, shots[7].mask) > 0.75


@pytest.mark.parametrize("model", ["fast", "precise"])
def test_the_command_on_real_video(shared, tmp_path, cli, model):
    for kind, suffix in (("JPEGImages", "jpg"), ("Annotations", "png")):
        (tmp_path / kind).mkdir()
        for name in (f"{index:05d}.{suffix}" for index in range(4)):
            (tmp_path / kind / name).symlink_to(shared / "clips/davis" / kind / "480p/car-shadow" / name)
    outputs = "--masks", tmp_path / "masks", "--out", tmp_path / "tracks.txt", "--video", tmp_path / "out.mp4"
    assert cli("segment", tmp_path / "JPEGImages", *outputs, "--model", model)[0] == 0
    scores, rows = (
        masks.score("", tmp_path / "masks", tmp_path / "Annotations"),
        np.loadtxt(tmp_path / "tracks.txt", delimiter=","),
    )
    assert scores.tracks == 1 and scores.objects.mean() > 85
    x, y, w, h = mask_bounds(read_labels(tmp_path / "masks/00003.png") == 1)
    assert rows[-1, :6].tolist() == [4, 1, x + 1, y + 1, w, h] and rows[-1, 7:].tolist() == [3, -1, -1]  # a car
    assert read_image(tmp_path / "masks/00003.png").max((0, 1)).tolist() == [128, 0, 0]  # the DAVIS palette


def test_an_unknown_class_is_named(tmp_path, cli, shots):
    status, printed = cli(
        "segment", write_frames(tmp_path, shots[:1]), "--out", tmp_path / "a.txt", "--classes", "cars"
    )
    assert status == 1 and "no class 'cars'" in printed and "zebra" in printed


def test_propagation_carries_the_mask_with_its_object(shots):
    before, after = shots[4], shots[6]
    propagation = MaskPropagation(as_frame(before.pixels), Patch.of_mask(before.mask, 1.0))
    carried, window, _ = propagation.into(as_frame(after.pixels), before.box)
    assert iou(paste_mask(carried, window, (854, 480)), after.mask) > max(iou(before.mask, after.mask) + 0.05, 0.85)


def test_the_limit_bounds_the_objects_in_view_and_ids_go_on(shots, caplog, monkeypatch):
    monkeypatch.setattr(roster, "PATIENCE", 1)
    monkeypatch.setattr(roster, "MAX_ABSENT", 1)
    oracle = Oracle()
    segmenter, results = Segmenter(detector=oracle, classes="ball", max_objects=1, detect_every=1), []
    segmenter._roster.last_id = 253
    for x in (20, None, 834, None, 20):  # each leaves by one edge, and its like comes in by the other
        pixels, disc = with_disc(shots[0], x or -99)
        oracle.masks = [("ball", disc)] + [("ball", shots[0].mask)] * (len(results) == 0)
        results.append(segmenter.segment(pixels))
        if x is None:
            segmenter.segment(pixels)
        if x == 834:
            assert iou(results[-1].labels == 256, disc) > 0.9 and segmenter._roster[254].track is None
    assert [[each.id for each in found.objects] for found in results] == [[254], [], [256], [], [257]]
    assert (results[0].labels.dtype, results[-1].labels.dtype) == (np.uint8, np.int32)
    assert results[-1].missing == {256: "out of sight"} and caplog.text.count("raise max_objects") == 1


@pytest.mark.parametrize("id", [254, 256, 65535])
def test_a_mask_file_keeps_any_id(tmp_path, id):
    write_mask(tmp_path / "a.png", labels := np.array([[0, id]]))
    assert np.array_equal(read_labels(tmp_path / "a.png"), labels)
    with pytest.raises(ValueError, match="65,535"):
        write_mask(tmp_path / "a.png", labels + 65535)


@pytest.mark.parametrize("verify", [True, False])
def test_a_track_on_a_part_is_mended(shots, verify):
    oracle, box = Oracle(), shots[0].box
    segmenter = Segmenter(detector=oracle, verify=verify)
    oracle.masks = [("fish", shots[0].mask & (np.arange(854) < box.x + 0.4 * box.w))]
    segmenter.segment(shots[0].pixels)
    oracle.masks = [("fish", shots[1].mask)]
    assert (iou(segmenter.segment(shots[1].pixels).labels == 1, shots[1].mask) > 0.95) == verify


def test_an_id_is_not_given_to_one_who_was_there_all_along(shots):
    oracle, (alone, twin) = Oracle(), with_disc(shots[0], 540)
    both, first = with_disc(shots[0]._replace(pixels=alone))
    segmenter, ids = Segmenter(detector=oracle, max_objects=1, detect_every=1), []
    for pixels, discs in ((both, [first, twin]), (both, [first, twin]), (alone, [twin]), (alone, [twin])):
        oracle.masks = [("ball", each) for each in discs]
        ids.append(segmenter.segment(pixels).labels[120, [650, 540]].tolist())
    assert ids[1] == [1, 0] and ids[3] == [0, 2]


def test_a_second_animal_is_prominent_and_a_still_crowd_is_not(shots):
    animals = [Detection(Box(50, 150, 300, 300), 1, "horse"), Detection(Box(400, 250, 180, 180), 1, "horse")]
    crowd = [Detection(Box(60 * i, 0, 110, 250), 1, "person") for i in range(12)]
    motion = Motion(None, thumbnail(as_frame(shots[0].pixels)), (854, 480))
    proposals = propose([*animals, *crowd, Detection(Box(600, 250, 230, 230), 1, "couch")], motion, None, [], [], 0)
    assert [each.detection for each in proposals if each.score >= 0.3] == animals


def test_ten_objects_share_two_windows_and_a_speck_gets_its_own():
    boxes = [Box(80 * i, 50 + 20 * i, 50, 130) for i in range(10)]
    windows = plan_windows(boxes, (854, 480))
    assert len(windows) == 2 and all(max(covered(box, each) for each in windows) > 0.99 for box in boxes)
    assert len(plan_windows([Box(x, 500, 20, 20) for x in (100, 1900, 3700)], (3840, 2160))) == 3


def test_sam_checks_a_mask_that_shrinks_between_detections(shots):
    oracle, calls = Oracle(), []
    segmenter = Segmenter(detector=oracle, detect_every=100)
    sam = segmenter._models.sam
    segmenter._models.sam = lambda step, *inputs: calls.append((index, step)) or sam(step, *inputs)
    for index, shot in enumerate(shots[:7]):
        oracle.masks, pixels = [("fish", shot.mask)], shot.pixels.copy()
        edge = round(shot.box.centre[0]) * (index >= 4)
        pixels[:, :edge] = 90
        labels = segmenter.segment(pixels).labels
    assert [index for index, step in calls if step == "attend"] == [4]
    assert iou(labels == 1, shot.mask & (np.arange(854) >= edge)) > 0.8


def test_a_remembered_part_gives_way_to_the_whole_in_the_box(shots):
    pixels, disc = with_disc(shots[0], *shots[0].box.centre, 30)
    cutter = Cutter(Segmenter(detector=Oracle())._models.sam, as_frame(pixels), [shots[0].box])
    part = cutter.adopt(Patch.of_mask(disc, 1.0))
    whole = cutter.cut(shots[0].box, part.patch, [part.memory] * 2)
    assert whole.patch.iou(Patch.of_mask(shots[0].mask, 1.0)) > 0.8
