"""From a window of the frame to the network's square input, and back."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame

MAX_SAMPLES = 3
MIN_ALIGNED = 64
"""From this many pixels and cells a side, rounding moves a window by under a hundredth of itself."""


def samples_per_pixel(window: Box, size: int) -> int:
    """How many bilinear samples, across and down, to average for each pixel so that a large window does not alias."""
    return min(max(round(math.sqrt(window.w * window.h) / size / 2), 1), MAX_SAMPLES)


def crop(frame: Frame, window: Box, size: int, samples: int | None = None) -> np.ndarray:
    """The window as uint8 RGB (size, size, 3), black beyond the frame. A larger window costs little more."""
    return resample(frame, window, (size, size), samples or samples_per_pixel(window, size))


def aligned_crop(frame: Frame, window: Box, size: int) -> tuple[np.ndarray, Box]:
    """`crop`, and the window that it shows. A large one is moved on to whole pixels, as resizing is twice as quick."""
    inside = window.intersection(Box(0, 0, *frame.size))
    left, top, right, bottom = map(round, inside.corners)
    x, y, end_x, end_y = (round(size * share) for share in to_window(inside, window))
    columns, rows, samples = end_x - x, end_y - y, samples_per_pixel(window, size)
    if min(right - left, bottom - top, columns, rows) < MIN_ALIGNED:
        return crop(frame, window, size), window
    across, down = (right - left) / columns, (bottom - top) / rows
    pixels = frame.region(left, top, right, bottom, top + down / samples / 2 - 0.5, down / samples)
    pixels = frame.to_rgb(_averaged(cv2.resize(pixels, (samples * columns, samples * rows)), samples))
    if min(columns, rows) < size:
        pixels = cv2.copyMakeBorder(pixels, y, size - end_y, x, size - end_x, cv2.BORDER_CONSTANT)
    return pixels, Box(left - x * across, top - y * down, size * across, size * down)


def _averaged(pixels: np.ndarray, samples: int) -> np.ndarray:
    """The mean of each square of `samples` pixels a side."""
    if samples == 3:  # the same as below, in under half the time
        return cv2.resize(cv2.blur(pixels, (3, 3)), None, fx=1 / 3, fy=1 / 3)
    if samples > 1:
        return cv2.resize(pixels, None, fx=1 / samples, fy=1 / samples, interpolation=cv2.INTER_AREA)
    return pixels


def resample(frame: Frame, window: Box, size: tuple[int, int], samples: int) -> np.ndarray:
    """`crop` to any (width, height)."""
    left, top = max(math.floor(window.x) - 1, 0), max(math.floor(window.y) - 1, 0)
    right = min(math.ceil(window.x + window.w) + 1, frame.size[0])
    bottom = min(math.ceil(window.y + window.h) + 1, frame.size[1])
    if right <= left or bottom <= top:
        return np.zeros((size[1], size[0], 3), np.uint8)
    region, fine = Box.from_corners(left, top, right, bottom), (size[0] * samples, size[1] * samples)
    step = window.h / fine[1]
    pixels = frame.region(left, top, right, bottom, window.y + step / 2 - 0.5, step)
    return frame.to_rgb(_averaged(reframe(pixels, region, window, fine, cv2.BORDER_CONSTANT), samples))


def reframe(
    values: np.ndarray, span: Box, window: Box, size: tuple[int, int], border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """An array that covers `span`, sampled over `window` at (width, height) points."""
    x, y = values.shape[1] / span.w, values.shape[0] / span.h
    across, down = x * window.w / size[0], y * window.h / size[1]
    matrix = [
        [across, 0, x * (window.x - span.x) + across / 2 - 0.5],
        [0, down, y * (window.y - span.y) + down / 2 - 0.5],
    ]
    return cv2.warpAffine(
        values, np.array(matrix), size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border
    )


def to_frame(corners: Sequence[float], window: Box) -> Box:
    """From left, top, right, bottom as fractions of the window to a box in the frame."""
    left, top, right, bottom = corners
    return Box(
        window.x + left * window.w, window.y + top * window.h, (right - left) * window.w, (bottom - top) * window.h
    )


def to_window(box: Box, window: Box) -> tuple[float, float, float, float]:
    """The inverse of `to_frame`."""
    left, top = (box.x - window.x) / window.w, (box.y - window.y) / window.h
    return left, top, left + box.w / window.w, top + box.h / window.h


def paste_logits(
    logits: np.ndarray, window: Box, frame_size: tuple[int, int]
) -> tuple[np.ndarray, tuple[slice, slice]]:
    """Logits that span the window, at the frame's resolution, over just the rows and columns where any is positive."""
    rows, columns = logits.shape
    x, y, w, h = cv2.boundingRect((logits > 0).view(np.uint8))
    reach = to_frame([(x - 1) / columns, (y - 1) / rows, (x + w + 1) / columns, (y + h + 1) / rows], window)
    left, top, right, bottom = map(round, reach.intersection(window).intersection(Box(0, 0, *frame_size)).corners)
    if w == 0 or right <= left or bottom <= top:
        return logits[:0, :0], (slice(0), slice(0))
    part = reframe(logits, window, Box.from_corners(left, top, right, bottom), (right - left, bottom - top))
    return part, (slice(top, bottom), slice(left, right))


def paste_mask(logits: np.ndarray, window: Box, frame_size: tuple[int, int]) -> np.ndarray:
    """A boolean mask of the whole frame, from logits that span the window."""
    mask, (part, place) = np.zeros(frame_size[::-1], bool), paste_logits(logits, window, frame_size)
    np.greater(part, 0, out=mask[place])
    return mask
