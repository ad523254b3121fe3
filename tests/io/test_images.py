import cv2
import numpy as np
import pytest

from ar_sdk.core.levels import Levels
from ar_sdk.io.video import Source

RAMP = np.tile(np.arange(256, dtype=np.uint16), (64, 1))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_data_of_any_depth_in_16_bit_files_gives_the_8_bit_picture(tmp_path, shots, bits):
    for index, shot in enumerate(shots[:2]):
        deep = np.round(shot.pixels[..., ::-1] * ((2**bits - 1) / 255)).astype(np.uint16)
        cv2.imwrite(str(tmp_path / f"{index}.tif"), deep)
    assert all(np.array_equal(picture.pixels, shots[picture.number].pixels) for picture in Source(tmp_path))


@pytest.mark.parametrize("kind", [np.uint16, np.int16, np.float32])
def test_a_narrow_band_is_spread_out_whatever_a_dead_pixel_says(kind):
    pixels = (7000 + 2 * RAMP).astype(kind)
    assert np.array_equal(Levels()(pixels), RAMP)
    pixels[0, :2] = 0, 32000
    shown = Levels()(pixels)
    assert shown[0, :2].tolist() == [0, 255] and np.ptp(shown[1:]) > 45


def test_a_hot_object_passing_by_makes_nothing_flicker():
    levels, hot = Levels(), 7000 + 2 * RAMP
    first = levels(hot)
    hot[:6] = 16000
    assert np.array_equal(levels(hot)[6:], first[6:])


def test_levels_follow_a_drift_smoothly_and_a_new_scene_at_once():
    levels = Levels()
    shown = np.array([levels(7000 + 2 * RAMP + 4 * step)[0] for step in range(300)], int)
    assert np.abs(np.diff(shown, axis=0)).max() <= 5 and np.ptp(shown[-1]) > 190
    assert np.array_equal(levels(20000 + 2 * RAMP), RAMP)


def test_a_blank_first_frame_does_not_flatten_the_rest():
    for blank in (0, 65535):
        levels = Levels()
        levels(np.full_like(RAMP, blank))
        assert np.array_equal(levels(7000 + 2 * RAMP), RAMP)
