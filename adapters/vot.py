"""The entry point for vot-toolkit's `python` protocol: `command = ar_sdk.adapters.vot:Tracker` in trackers.ini."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ar_sdk.adapters.wrapping import create
from ar_sdk.boxes import Box
from ar_sdk.io.images import read_image
from ar_sdk.refiner import Refiner


def _bounds(region: Any) -> Box:
    """The box round a rectangle, a polygon's points or a mask."""
    if isinstance(region, np.ndarray):
        return Box(*cv2.boundingRect((region > 0).astype(np.uint8)))
    if isinstance(region, list):
        return Box.from_corners(*np.min(region, 0).tolist(), *np.max(region, 0).tolist())
    return Box(*region)


def _read(frame: Any) -> np.ndarray:
    return read_image(Path(frame["color"] if isinstance(frame, dict) else frame))


class Tracker:
    """Each argument is an `arg_NAME = value` line of trackers.ini. `output` is "box" or "mask"."""

    def __init__(
        self, tracker: str = "follow", model: str = "fast", output: str = "box", weights: str = "", device: str = "auto"
    ):
        if output not in ("box", "mask"):
            raise ValueError(f"output is {output!r}: choose box or mask.")
        self.output = output
        self.tracking = create(
            tracker, Refiner(model, device), weights=Path(weights) if weights else None, device=device
        )

    def init(self, frame: Any, status: tuple[Any, dict]) -> tuple[Any, dict[str, float]]:
        self.box = _bounds(status[0])
        self.tracking.start(_read(frame), self.box)
        return tuple(map(float, self.box)), {"confidence": 1.0}

    def update(self, frame: Any) -> tuple[Any, dict[str, float]]:
        pixels = _read(frame)
        box, _, verdict = self.tracking.advance(pixels)
        self.box = box or self.box
        properties = {"confidence": verdict.score if verdict else 0.0}
        if self.output == "mask" and verdict and self.tracking.refiner:
            return self.tracking.refiner.with_mask(pixels, verdict).mask.astype(np.uint8).tolist(), properties
        return tuple(map(float, self.box)), properties
