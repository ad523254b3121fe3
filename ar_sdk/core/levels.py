"""The black and white levels that bring deep pixels down to 8 bits."""

import math

import cv2
import numpy as np


class Levels:
    """Maps one sequence's 16-bit or float frames to uint8. A sensor fills only a part of its container's range.

    Black and white are set by the first frame and then held, so that a hot object passing by changes nothing else.
    They glide when the whole scene drifts away from them, and jump when it has left them.
    """

    GLIDE = 0.05

    def __init__(self) -> None:
        self._range: np.ndarray | None = None

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels if pixels.dtype == np.uint8 else to_uint8(pixels, *self.update(pixels))

    def update(self, pixels: np.ndarray) -> tuple[float, float]:
        """Black and white for the sequence's next frame, from a sample of its pixels."""
        step = max(min(pixels.shape[:2]) // 128, 1)
        sample = np.nan_to_num(pixels[::step, ::step].astype(np.float32), posinf=0, neginf=0)
        wanted = _black_and_white(sample, whole=pixels.dtype.kind != "f")
        held = wanted if self._range is None else self._range
        clipped, filled = np.mean((sample < held[0]) | (sample > held[1])), np.ptp(wanted) / np.ptp(held)
        if clipped > 0.5 or filled < 1 / 16:
            held = wanted
        elif clipped > 0.15 or filled < 1 / 4:
            held = held + self.GLIDE * (wanted - held)
        self._range, (black, white) = held, held.tolist()
        return black, white


def to_uint8(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    return cv2.convertScaleAbs(np.fmax(pixels.astype(np.float32) - black, 0), alpha=255 / (white - black))


def _black_and_white(sample: np.ndarray, whole: bool) -> np.ndarray:
    least, low, high, most = np.percentile(sample, [0, 2, 98, 100]).tolist()
    reach = max(2 * (high - low), 255 * whole)  # a dead pixel or the sun must not flatten the rest
    least, most = max(least, low - reach), min(most, high + reach)
    full = 2 ** max(2 * math.ceil(math.log2(max(most, 0) + 1) / 2), 8) - 1 if whole else 1
    if least >= 0 and most <= full and (most - least > full / 2 or most == least):
        return np.array([0.0, full])  # an ordinary picture of 8, 10, 12, 14 or 16 bits keeps its look
    half = max(most - least, 255 * whole) / 2 or 0.5
    return (least + most) / 2 + np.array([-half, half])
