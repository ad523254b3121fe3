"""Frames as a sweep sees them, and the bounded store from which the backward sweeps read them again."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame, as_frame

MAX_BYTES = 512 * 2**20
MIN_SIDE = 48
"""A frame is not shrunk so far that its smallest object has fewer pixels than a square of this side."""


class View(NamedTuple):
    """A frame, perhaps shrunk and mirrored, and the way between its pixels and the original's."""

    frame: Frame
    shrink: int = 1
    mirrored: bool = False

    def inwards(self, box: Box) -> Box:
        return self._mirror(Box(*(value / self.shrink for value in box)))

    def outwards(self, box: Box) -> Box:
        return Box(*(value * self.shrink for value in self._mirror(box)))

    def deviations(self, sides: Sequence[float]) -> list[float]:
        """The deviations of the left, top, right and bottom, in the original's pixels."""
        return [sides[index] * self.shrink for index in ((2, 1, 0, 3) if self.mirrored else range(4))]

    def _mirror(self, box: Box) -> Box:
        return box._replace(x=self.frame.size[0] - box.x - box.w) if self.mirrored else box


class _Mirrored(Frame):
    def region(self, left: int, top: int, right: int, bottom: int, first: float = 0, step: float = 1) -> np.ndarray:
        width = self.size[0]
        return cv2.flip(self.pixels.region(width - right, top, width - left, bottom, first, step), 1)


class Store:
    """The latest frames, in at most `MAX_BYTES`. They come back mirrored, so that the network's errors differ."""

    def __init__(self) -> None:
        self._views: dict[int, View] = {}
        self._bytes = 0

    @property
    def full(self) -> bool:
        return self._bytes > MAX_BYTES

    def get(self, index: int) -> View | None:
        return self._views.get(index)

    def keep(self, index: int, frame: Frame, frames: int, smallest: float) -> None:
        """Hold a frame, shrunk if `frames` like it would not fit, as far as an object of side `smallest` allows."""
        needed = math.ceil(math.sqrt(frames * _bytes(frame) / MAX_BYTES))
        shrink = max(min(needed, int(smallest / MIN_SIDE), *frame.size), 1)
        if shrink > 1:
            width, height = (side // shrink for side in frame.size)
            pixels = frame.region(0, 0, width * shrink, height * shrink)
            frame = as_frame(frame.to_rgb(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)))
        self._views[index] = View(_Mirrored(frame, frame.size, frame.bgr), shrink, mirrored=True)
        self._bytes += _bytes(frame)

    def trim(self, first: int) -> None:
        """Forget the frames before `first`, and then the oldest until the rest fit."""
        while self._views and ((oldest := next(iter(self._views))) < first or self.full):
            self._bytes -= _bytes(self._views.pop(oldest).frame)


def _bytes(frame: Frame) -> int:
    return 3 * frame.size[0] * frame.size[1]
