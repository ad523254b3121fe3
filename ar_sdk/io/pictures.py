"""One frame of a source, and the conversion of decoded video to RGB the way up that a player shows it."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import VideoReformatter

from ar_sdk.core.frames import Frame, as_frame
from ar_sdk.core.levels import Levels

LIGHT_PIXELS = 800_000
"""A video's frames up to this size decode, and convert whole, in much less time than they take to track."""
PLANAR = {f"yuv{kind}p{depth}" for kind in ("420", "422", "444") for depth in ("", "10le")} | {"yuvj420p"}
BLOCK, MARGIN = 64, 8
"""A part of a frame is converted in whole blocks, with a margin for the interpolation of its colour."""


class Display(NamedTuple):
    """What a player needs besides the pixels. The colours are FFmpeg's codes, where 2 is unspecified."""

    pixel_aspect: Fraction = Fraction(1)
    primaries: int = 2
    transfer: int = 2


@dataclass(frozen=True)
class Picture:
    frame: Frame  # for refiners and trackers
    name: str  # the image file's stem, or the frame's number from 00000
    number: int  # in the source, from 0
    time: Fraction  # seconds since the source's first frame
    display: Display = Display()  # noqa: RUF009 - it is immutable

    @cached_property
    def pixels(self) -> np.ndarray:
        """The whole frame as uint8 RGB."""
        return self.frame.rgb()


class Orientation(NamedTuple):
    """From stored pixels to shown ones: transpose, and then flip."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x, y is shown at ax + cy, bx + dy
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def show(self, pixels: np.ndarray) -> np.ndarray:
        pixels = cv2.transpose(pixels) if self.transpose else pixels
        return cv2.flip(pixels, int(self.flip_x) - 2 * (self.flip_x and self.flip_y)) if any(self[1:]) else pixels


class Converter:
    """Makes `Frame`s of one video's decoded frames."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: Fraction) -> None:
        self.orientation, self._levels = Orientation.of(first), Levels()
        pixel_aspect = 1 / pixel_aspect if self.orientation.transpose else pixel_aspect
        self.display = Display(pixel_aspect, first.color_primaries, first.color_trc)
        self._reformatter = VideoReformatter()  # left to itself, each frame would set up its own

    def __call__(self, frame: av.VideoFrame) -> Frame:
        if frame.width * frame.height <= LIGHT_PIXELS or frame.format.name not in PLANAR or frame.height % 2:
            return as_frame(self.rgb(frame))
        size = (frame.height, frame.width) if self.orientation.transpose else (frame.width, frame.height)
        return _LargeFrame(_Planes(frame, self), size, False)

    def rgb(self, frame: av.VideoFrame) -> np.ndarray:
        form, bits = frame.format, frame.format.components[0].bits
        grey = len(form.components) == 1 and not form.has_palette
        raw = bits > 8 and (grey or form.is_rgb or bits > 12)  # a sensor's counts, where broadcast video has a range
        target = ("gray16le" if grey else "rgb48le") if raw else "rgb24"
        pixels: np.ndarray = self._reformatter.reformat(frame, format=target, threads=1).to_ndarray()
        return self.orientation.show(self._levels(pixels >> max(16 - bits, 0)) if raw else pixels)


class _Planes:
    """A decoded frame that is converted a part at a time, until the parts add up to half of it."""

    def __init__(self, frame: av.VideoFrame, converter: Converter) -> None:
        self._frame, self._converter, self._budget = frame, converter, frame.width * frame.height // 2

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._converter.rgb(self._frame)

    def region(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        frame, (transpose, flip_x, flip_y) = self._frame, self._converter.orientation
        width, height = (frame.height, frame.width) if transpose else (frame.width, frame.height)
        (across, x), (down, y) = _blocks(left, right, width, flip_x), _blocks(top, bottom, height, flip_y)
        self._budget -= len(across) * len(down)
        if self._budget < 0:
            return self._whole[top:bottom, left:right]
        part = self._cut(down, across) if transpose else self._cut(across, down)
        return self._converter.rgb(part)[y : y + bottom - top, x : x + right - left]

    def _cut(self, columns: range, rows: range) -> av.VideoFrame:
        frame = self._frame
        part = av.VideoFrame(len(columns), len(rows), frame.format.name)
        part.colorspace, part.color_range = frame.colorspace, frame.color_range
        for source, target in zip(frame.planes, part.planes, strict=True):
            x = columns.start // round(frame.width / source.width)
            y = rows.start // round(frame.height / source.height)
            kind = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
            planes: tuple[Any, Any] = source, target
            old, new = (np.frombuffer(plane, kind).reshape(plane.height, -1) for plane in planes)
            new[:, : target.width] = old[y : y + target.height, x : x + target.width]
        return part


def _blocks(start: int, stop: int, length: int, flipped: bool) -> tuple[range, int]:
    """The stored pixels that cover a shown span, and where the span starts in them once they are shown."""
    low, high = (length - stop, length - start) if flipped else (start, stop)
    first = max(low - MARGIN, 0) // MARGIN * MARGIN
    last = min(first + -((first - high - MARGIN) // BLOCK) * BLOCK, length)
    return range(first, last), last - high if flipped else low - first


class _LargeFrame(Frame):
    def region(self, left: int, top: int, right: int, bottom: int, first: float = 0, step: float = 1) -> np.ndarray:
        return self.pixels.region(left, top, right, bottom)
