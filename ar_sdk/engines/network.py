"""Alpha-Refine as an engine: crop, run the network's steps, and map the answer back to the frame."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop, to_frame, to_window
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Look, Query, Tuning
from ar_sdk.models.config import BRANCHES, GRID, WINDOW


class Steps(Protocol):
    """A network's three steps on some runtime. Each input and output of a step is that runtime's kind of array."""

    size: int  # the crop's side
    key_channels: int
    precision: str
    batch: int  # the most crops worth running at once

    def crops(self, frame: Frame, windows: Sequence[Box]) -> Any: ...

    def stack(self, arrays: Sequence[Any]) -> Any:
        """One batch, from the runtime's own arrays or numpy's."""

    def locate(self, crops: Any, references: Any) -> tuple[list[list[float]], Any, Any]:
        """For each crop its corners, score, presence and branch; then the keys and the fused features."""

    def pool(self, keys: Any, corners: Sequence[float]) -> Any: ...

    def segment(self, crops: Any, fused: Any) -> np.ndarray: ...


def host_crops(frame: Frame, windows: Sequence[Box], size: int) -> np.ndarray:
    return (
        crop(frame, windows[0], size)[None] if len(windows) == 1 else np.stack([crop(frame, w, size) for w in windows])
    )


class NetworkEngine(Engine):
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._blank = np.zeros((steps.key_channels, GRID, GRID), np.float32)

    def _crop(self, frame: Frame, boxes: Sequence[Box]) -> tuple[Any, list[Box]]:
        windows = [box.scaled(WINDOW) for box in boxes]
        return self.steps.crops(frame, windows), windows

    def reference(self, frame: Frame, box: Box) -> Any:
        (look,) = self.look(frame, [Query(box, self._blank)])
        return self.steps.pool(look.evidence[1], to_window(box, look.window))[0]

    def look(self, frame: Frame, queries: Sequence[Query]) -> list[Look]:
        looks, steps = [], self.steps
        for start in range(0, len(queries), steps.batch):
            boxes, references = zip(*queries[start : start + steps.batch], strict=True)
            crops, windows = self._crop(frame, boxes)
            rows, keys, fused = steps.locate(crops, steps.stack(references))
            for i, (row, window) in enumerate(zip(rows, windows, strict=True)):
                evidence = crops[i : i + 1], keys[i : i + 1], fused[i : i + 1]
                looks.append(Look(to_frame(row[:4], window), row[4], row[5], BRANCHES[int(row[6])], window, evidence))
        return looks

    def mask_logits(self, look: Look) -> np.ndarray:
        return self.steps.segment(look.evidence[0], look.evidence[2])[0]


PAPER_TUNING = Tuning(carry=math.inf, settle=0.0, recognise=0.5, defer=0.0)
"""As in the paper: one pass round the coarse box."""


class OfficialEngine(NetworkEngine):
    """Crops as the original code does, since its weights were trained on that."""

    tuning = PAPER_TUNING

    def _crop(self, frame: Frame, boxes: Sequence[Box]) -> tuple[Any, list[Box]]:
        # The pixels come from a rounded origin, but the answer is mapped back from the unrounded one.
        windows = [Box(b.x - b.w / 2, b.y - b.h / 2, math.ceil(2 * b.w), math.ceil(2 * b.h)) for b in boxes]
        return self.steps.stack(
            [self._cut(frame, box, window) for box, window in zip(boxes, windows, strict=True)]
        ), windows

    def _cut(self, frame: Frame, box: Box, window: Box) -> np.ndarray:
        (width, height), size, w, h = frame.size, self.steps.size, int(window.w), int(window.h)
        x, y = round(box.centre[0] - w / 2), round(box.centre[1] - h / 2)
        left, top, right, bottom = (
            max(x, 0),
            max(y, 0),
            min(x + w, width - 1),
            min(y + h, height - 1),
        )  # loses the last pixel
        if (
            right <= left or bottom <= top or w * h > 9 * width * height
        ):  # where the original fails or runs out of memory
            return crop(frame, window, size)
        pixels = frame.to_rgb(frame.region(left, top, right, bottom))
        padded = cv2.copyMakeBorder(pixels, top - y, y + h - bottom, left - x, x + w - right, cv2.BORDER_CONSTANT)
        return cv2.resize(padded, (size, size))
