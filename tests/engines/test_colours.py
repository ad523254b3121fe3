import cv2
import numpy as np
import pytest

from ar_sdk.engines.colours import sharpened


def disc(radius, side=128):
    steps = (np.arange(side, dtype=np.float32) + 0.5) * 128 / side - 64
    return radius - np.hypot(steps, steps[:, None])


def iou(logits, truth):
    return ((logits > 0) & truth).sum() / ((logits > 0) | truth).sum()


@pytest.mark.parametrize("radius", [26, 34])
def test_a_vague_edge_moves_to_where_the_colours_change(radius):
    truth, vague = disc(30) > 0, disc(radius, 64) / 3
    crop = np.where(truth[..., None], (200, 40, 40), (40, 120, 60)) + np.random.default_rng(0).normal(
        0, 6, (128, 128, 3)
    )
    assert (
        iou(cv2.resize(vague, (128, 128)), truth) < 0.8 and iou(sharpened(vague, crop.astype(np.uint8)), truth) > 0.97
    )


def test_colours_that_say_nothing_leave_the_mask_alone():
    assert iou(sharpened(disc(30, 64) / 3, np.full((128, 128, 3), 90, np.uint8)), disc(30) > 0) > 0.98


@pytest.mark.parametrize("level", [-5.0, 5.0])
def test_an_empty_mask_and_a_full_one_stay_so(level):
    crop = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    assert (np.sign(sharpened(np.full((64, 64), level, np.float32), crop)) == np.sign(level)).all()
