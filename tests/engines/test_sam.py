import pickle

import huggingface_hub
import numpy as np
import pytest

from ar_sdk import Box, MultiRefiner, Refiner
from ar_sdk.io.images import read_image
from ar_sdk.models.hub import download
from ar_sdk.models.registry import PRECISE
from tests.conftest import loose


def test_it_segments_notices_absence_and_keeps_a_bounded_memory(shots):
    refiner, sizes, branches = Refiner("precise"), [], []
    refiner.initialize(shots[0].pixels, shots[0].box)
    for shot in shots[2:8:2]:
        result = refiner.predict(shot.pixels, loose(shot.box))
        assert result.box.iou(shot.box) > 0.9
        branches.append(result.branch)
        assert (result.mask & shot.mask).sum() / (result.mask | shot.mask).sum() > 0.9
        sizes.append(len(pickle.dumps(refiner)))
    assert sizes[2] < 1.05 * sizes[1] and branches[0] == "mask"
    assert not refiner.predict(shots[8].pixels, Box(650, 380, 110, 60)).present


def test_a_frame_that_precise_does_not_review_still_gets_sams_mask(shots):
    refiner, shot = Refiner("precise", guard=False), shots[0]
    refiner.initialize(shot.pixels, shot.box)
    reviewed, skipped = (refiner.predict(shot.pixels, shot.box) for _ in range(2))
    assert reviewed.branch == "mask" != skipped.branch and np.array_equal(reviewed.mask, skipped.mask)


def test_the_window_grows_to_hold_the_object(shots):
    refiner = Refiner("precise")
    refiner.initialize(shots[0].pixels, shots[0].box)
    assert refiner.refine(shots[1].pixels, shots[1].box.scaled(0.35)).iou(shots[1].box) > 0.85


def test_a_box_round_a_face_stays_round_the_face(shared):
    clip = shared / "clips/otb/DragonBaby"
    files, truth = sorted((clip / "img").iterdir()), np.loadtxt(clip / "groundtruth_rect.txt", delimiter=",")
    refiner = Refiner(download(PRECISE.source))  # a local folder
    refiner.initialize(read_image(files[0]), truth[0])
    assert all(refiner.refine(read_image(files[i]), loose(Box(*truth[i]))).iou(Box(*truth[i])) > 0.65 for i in (3, 6))


def test_balanced_gives_the_same_boxes_in_a_crowd_and_after_pickling(shots):
    one, many = Refiner("balanced"), MultiRefiner("balanced")
    one.initialize(shots[0].pixels, shots[0].box)
    many.initialize(shots[0].pixels, {"fish": shots[0].box})
    many, branches = pickle.loads(pickle.dumps(many)), []
    for shot in shots[1:14]:
        result = one.predict(shot.pixels, loose(shot.box))
        assert result.box == many.refine(shot.pixels, {"fish": loose(shot.box)})["fish"]
        assert (result.mask & shot.mask).sum() / (result.mask | shot.mask).sum() > 0.7
        branches.append(result.branch)
    assert branches.count("mask") == 1


def test_torch_and_the_int8_graphs_agree(shots):
    boxes = []
    for runtime in ("torch", "auto"):
        refiner = Refiner("precise", "cpu", guard=False, runtime=runtime)
        refiner.initialize(shots[0].pixels, shots[0].box)
        boxes.append(refiner.refine(shots[4].pixels, loose(shots[4].box)))
    assert boxes[0].iou(boxes[1]) > 0.95


def test_offline_and_a_wrong_folder_get_clear_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match="could not be downloaded"):
        download(PRECISE.source)
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        Refiner(tmp_path)
