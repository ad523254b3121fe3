import cv2
import numpy as np
import pytest
import torch

from ar_sdk.core.boxes import Box, overlaps
from ar_sdk.core.crops import aligned_crop, crop, paste_mask, samples_per_pixel, to_frame, to_window
from ar_sdk.core.device_crops import crop_windows, device_image
from ar_sdk.core.frames import Frame, as_frame


def random_window(rng, largest=900):
    return Box(*rng.uniform(-100, 300, 2), *np.exp(rng.uniform(np.log(8), np.log(largest), 2)))


@pytest.mark.parametrize("seed", range(20))
def test_a_spot_lands_in_the_crop_where_the_mapping_says(seed):
    rng = np.random.default_rng(seed)
    window = Box(*rng.uniform(-20, 100, 2), *rng.uniform(150, 800, 2))
    x, y = to_frame([*rng.uniform(0.4, 0.6, 2)] * 2, window)[:2]
    rows, columns = np.indices((600, 600)) + 0.5
    spot = 255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 128)
    moments = cv2.moments(crop(as_frame(spot.astype(np.uint8)), window, 128)[..., 0])
    centre = [(moments[name] / moments["m00"] + 0.5) / 128 for name in ("m10", "m01")]
    assert to_frame(centre * 2, window)[:2] == pytest.approx((x, y), abs=0.15)


@pytest.mark.parametrize("seed", range(20))
def test_the_device_crop_equals_the_host_crop(seed, shots):
    window, pixels, bgr = random_window(np.random.default_rng(seed)), shots[0].pixels, seed % 2 == 0
    image = device_image(Frame(torch.from_numpy(pixels), (854, 480), bgr))
    on_device = crop_windows(image, torch.tensor([window]).float(), 64, samples_per_pixel(window, 64))
    on_host = crop(as_frame(pixels, "bgr" if bgr else "rgb"), window, 64)
    assert np.abs(on_device[0].numpy().astype(int) - on_host).max() <= 3


@pytest.mark.parametrize("seed", range(20))
def test_converting_only_the_sampled_rows_changes_no_crop(seed, shots):
    window, pixels = random_window(np.random.default_rng(seed)), shots[0].pixels
    planar = np.moveaxis(np.moveaxis(pixels, 2, 0).copy(), 0, 2)
    forms = pixels / 255, (pixels / 255).astype(np.float16), planar, planar / 255, pixels[:, ::-1].copy()[:, ::-1]
    for size, samples in ((16, 1), (16, 3), (64, 1)):
        wanted = crop(as_frame(pixels), window, size, samples)
        assert all(np.array_equal(crop(as_frame(form), window, size, samples), wanted) for form in forms)


@pytest.mark.parametrize("seed", range(20))
def test_an_aligned_crop_shows_the_window_that_it_returns_which_is_near_the_one_asked_for(seed, shots):
    rng, pixels = np.random.default_rng(seed), cv2.GaussianBlur(shots[0].pixels, (0, 0), 2)
    asked = Box.from_centre(*rng.uniform(100, 450, 2), *rng.uniform(50, 900, 2))
    shown, window = aligned_crop(as_frame(pixels), asked, 128)
    assert window.iou(asked) > 0.97 and np.array_equal(aligned_crop(as_frame(pixels / 255), asked, 128)[0], shown)
    assert np.abs(shown.astype(int) - crop(as_frame(pixels), window, 128)).mean() < 1


def test_the_mappings_are_inverses_and_the_overlaps_agree():
    rng = np.random.default_rng(0)
    for _ in range(200):
        box, window = random_window(rng), random_window(rng)
        assert to_frame(to_window(box, window), window) == pytest.approx(box)
        assert box.iou(window) == pytest.approx(overlaps(np.array(box), np.array(window)))


def test_a_huge_window_does_not_alias():
    noise = np.random.default_rng(0).integers(0, 256, (2160, 3840), np.uint8)
    assert crop(as_frame(noise), Box(0, 0, 3840, 2160), 128).std() < noise.std() / 4


def test_a_mask_returns_to_its_place(shots):
    shot = shots[5]
    window = shot.box.scaled(2)
    logits = crop(as_frame(shot.mask.astype(np.uint8) * 255), window, 128)[..., 0] - np.float32(127.5)
    mask = paste_mask(logits, window, (854, 480))
    assert (mask & shot.mask).sum() / (mask | shot.mask).sum() > 0.97
