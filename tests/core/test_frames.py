import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from ar_sdk import Refiner
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import as_frame
from tests.conftest import follow, mean_iou

DEEP = {
    "10 bits": lambda p: p.astype(np.uint16) * 4,
    "12 bits, big-endian": lambda p: (p.astype(np.uint16) * 16).astype(">u2"),
    "16 bits, as a planar tensor": lambda p: torch.from_numpy((p.astype(np.uint16) * 257).transpose(2, 0, 1).copy()),
    "a narrow band": lambda p: p.astype(np.uint16) * 3 + 7000,
    "a narrow band with alpha": lambda p: cv2.cvtColor(p.astype(np.uint16) + 7000, cv2.COLOR_RGB2RGBA),
}


@pytest.mark.parametrize("form", DEEP)
def test_deep_frames_refine_as_well_as_8_bit_ones(shots, form):
    wanted = mean_iou(follow(Refiner(), shots[:8]), shots[:8])
    assert mean_iou(follow(Refiner(), shots[:8], DEEP[form]), shots[:8]) == pytest.approx(wanted, abs=0.02)


def test_a_16_bit_pil_image_reads_as_its_array(shots):
    pixels = shots[0].pixels[..., 0].astype(np.uint16) * 3 + 7000
    assert np.array_equal(as_frame(Image.fromarray(pixels)).rgb(), as_frame(pixels).rgb())
    assert as_frame(pixels).rgb().std() > 0.9 * shots[0].pixels[..., 0].std()


def test_a_hot_object_elsewhere_changes_no_box(shots):
    cool = [DEEP["a narrow band"](shot.pixels) for shot in shots[:2]]
    hot = cool[1].copy()
    hot[350:, 700:] = 15_000
    boxes = []
    for frame in (cool[1], hot):
        refiner = Refiner()
        refiner.initialize(cool[0], shots[0].box)
        boxes.append(refiner.refine(frame, shots[1].box))
    assert boxes[0] == boxes[1]


def test_floats_that_a_resize_took_past_0_and_1_are_clipped():
    stripes = np.indices((16, 16), np.float32)[0] // 4 % 2
    resized = cv2.resize(stripes, (90, 90), interpolation=cv2.INTER_CUBIC)
    assert resized.min() < -0.1 and resized.max() > 1.1
    assert np.array_equal(as_frame(resized).rgb(), as_frame(resized.clip(0, 1)).rgb())


def test_bfloat16_frames_are_read(shots):
    tensor, window = (torch.from_numpy(shots[0].pixels) / 255).bfloat16(), shots[0].box
    assert (
        np.abs(crop(as_frame(tensor), window, 64).astype(int) - crop(as_frame(shots[0].pixels), window, 64)).max() <= 1
    )
