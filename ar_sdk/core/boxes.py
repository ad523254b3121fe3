"""The one box convention: x, y, w, h in pixels, where pixel (0, 0) covers the square from 0 to 1."""

import math
import reprlib
from typing import Any, NamedTuple

import numpy as np

MAX_COORDINATE = 1e7


class Box(NamedTuple):
    """Left, top, width and height, in the frame's pixels."""

    x: float
    y: float
    w: float
    h: float

    @classmethod
    def from_centre(cls, x: float, y: float, w: float, h: float) -> "Box":
        """The box of that size whose centre is at x, y."""
        return cls(x - w / 2, y - h / 2, w, h)

    @classmethod
    def from_corners(cls, left: float, top: float, right: float, bottom: float) -> "Box":
        """The box with those sides."""
        return cls(left, top, right - left, bottom - top)

    @property
    def centre(self) -> tuple[float, float]:
        """As x, y."""
        x, y, w, h = self
        return x + w / 2, y + h / 2

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        x, y, w, h = self
        return x, y, x + w, y + h

    def scaled(self, factor: float) -> "Box":
        """The box with the same centre and `factor` times the sides."""
        x, y, w, h = self
        return Box(x + w / 2 - w * factor / 2, y + h / 2 - h * factor / 2, w * factor, h * factor)

    def towards(self, other: "Box", weight: float) -> "Box":
        """The box that lies `weight` of the way from this one to `other`."""
        return Box(*(mine + weight * (theirs - mine) for mine, theirs in zip(self, other, strict=True)))

    def intersection(self, other: "Box") -> "Box":
        """What the two share. It has no width or no height if they are apart."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right, bottom = min(self.x + self.w, other.x + other.w), min(self.y + self.h, other.y + other.h)
        return Box(x, y, max(right - x, 0.0), max(bottom - y, 0.0))

    def touches(self, frame_size: tuple[int, int]) -> bool:
        """Whether any of the box is on a frame of (width, height)."""
        return -self.w < self.x < frame_size[0] and -self.h < self.y < frame_size[1]

    def iou(self, other: "Box") -> float:
        """The area that the two share, over the area that either covers."""
        (x, y, w, h), (u, v, other_w, other_h) = self, other
        across, down = min(x + w, u + other_w) - max(x, u), min(y + h, v + other_h) - max(y, v)
        both = across * down
        return both / (w * h + other_w * other_h - both) if across > 0 and both > 0 else 0.0


def as_box(value: Any, frame_size: tuple[int, int] | None = None) -> Box:
    """Check that `value` is four numbers that make a box, and that it is on a frame of (width, height) if given."""

    def refuse(problem: str, remedy: str) -> ValueError:
        return ValueError(f"The box {reprlib.repr(numbers)} {problem}: {remedy}.")

    numbers = value.tolist() if hasattr(value, "tolist") else value
    try:
        if isinstance(numbers, str | bytes | set | dict):
            raise TypeError
        box = Box(*map(float, numbers))
    except (TypeError, ValueError, OverflowError):
        raise refuse("is not four numbers", "pass x, y, w, h in pixels, such as (10, 20, 64, 48)") from None
    numbers = tuple(box)
    if not all(map(math.isfinite, box)):
        raise refuse("is not finite", "skip the frames on which the tracker has no box, or pass its last good one")
    if box.w <= 0 or box.h <= 0:
        raise refuse("is empty", "pass x, y, w, h with a positive width and height")
    if max(map(abs, box)) > MAX_COORDINATE:
        raise refuse(f"is past the limit of {MAX_COORDINATE:.0f} pixels", "pass x, y, w, h in this frame's pixels")
    if frame_size and not box.touches(frame_size):
        width, height = frame_size
        raise refuse(f"is wholly off the {width} x {height} frame", "pass x, y, w, h in this frame's pixels")
    return box


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The IoU of arrays (..., 4) of boxes. It is 0 for an empty or NaN box."""
    ends = np.minimum(boxes[..., :2] + boxes[..., 2:], others[..., :2] + others[..., 2:])
    both = (ends - np.maximum(boxes[..., :2], others[..., :2])).clip(0).prod(-1)
    union = boxes[..., 2:].prod(-1) + others[..., 2:].prod(-1) - both
    return np.divide(both, union, out=np.zeros(both.shape), where=both > 0)
