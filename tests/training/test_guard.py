import shutil

import numpy as np
import pytest

from ar_sdk import Refiner
from ar_sdk.models.weight_files import find_weights, guard_path, int8_path
from tests.conftest import follow, loose, mean_iou, write_boxes, write_frames


@pytest.fixture
def model(tmp_path):
    shutil.copy(find_weights("fast"), path := tmp_path / "mine.safetensors")
    shutil.copy(int8_path(find_weights("fast")), int8_path(path))
    return path


def test_a_fitted_guard_is_used_and_corrects_a_rough_tracker_more_than_a_good_one(model, tmp_path, shots, cli):
    write_boxes(write_frames(tmp_path / "data/fish", shots) / "groundtruth.txt", [shot.box for shot in shots])
    (tmp_path / "mine").mkdir()
    write_boxes(tmp_path / "mine/fish.txt", [loose(shot.box) for shot in shots])
    before = follow(Refiner(model), shots)
    assert np.array_equal(before, follow(Refiner(), shots))
    assert cli("fit-guard", tmp_path / "data", "--model", model, "--results", tmp_path / "mine", "--steps", 40)[0] == 0
    after = follow(refiner := Refiner(model), shots)
    assert not np.array_equal(before, after) and mean_iou(after, shots) > 0.85
    rough = refiner.judge(shots[-2].pixels, loose(shots[-2].box)).coarse_score
    refiner.initialize(shots[0].pixels, shots[0].box)
    assert [refiner.judge(shot.pixels, shot.box) for shot in shots[1:]][-1].coarse_score > rough + 0.1


def test_a_damaged_guard_is_named(model):
    guard_path(model).write_bytes(b"not a guard")
    with pytest.raises(ValueError, match=r"mine.guard.safetensors.*fit-guard"):
        Refiner(model)
