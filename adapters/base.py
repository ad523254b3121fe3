"""The feedback that every adapter shares. An adapter adds only its host's calls, and how to write its state."""

import copy
import warnings
from abc import abstractmethod
from typing import Any, Literal

import cv2
import numpy as np

from ar_sdk.adapters.proxy import Proxy
from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.frames import ColorOrder, as_frame
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.refinement.state import Refinement
from ar_sdk.trackers.base import Tracked, Tracking

Feedback = bool | Literal["force"]
SURE = 0.6
"""A refined box is fed back only from this score up."""
AGREED, OVERRULE = 0.6, 0.8
"""Below this IoU with the host's box it needs this score: a wrong jump would cost the host its object for good."""


class Adapter(Proxy, Tracking):
    """Stands in for a tracker of one object."""

    refiner: Refiner | None = None
    feedback: Feedback = True
    color_order: ColorOrder = "rgb"
    rough = False
    """Whether the host's boxes are known to be rough, so that the guard need not learn that first."""
    last = Tracked(None, None, None)
    """The latest frame's boxes, as floats, and the refiner's verdict."""

    def __init__(self, host: Any, refiner: Refiner | None, feedback: Feedback = True) -> None:
        # The copy shares the weights, so that one refiner can be given to several wrappers.
        self.host, self.refiner, self.feedback = host, copy.copy(refiner), feedback
        if self.refiner and self.rough and self.refiner.trust == "auto":
            self.refiner.trust = "low"

    @abstractmethod
    def _write(self, image: Any, box: Box) -> None:
        """Make `box` the centre and size of the host's next search, within the host's limits."""

    def _forgo_feedback(self, reason: str) -> None:
        """Refine only the output from now on, and say so once."""
        if self.feedback and self.refiner:
            name = type(self.host).__name__
            warnings.warn(f"{name} gets refined output but no feedback: {reason}.", stacklevel=3)
        self.feedback = False

    def _begin(self, image: Any, box: Any) -> Box:
        frame = as_frame(image, self.color_order, self.refiner.levels if self.refiner else None)
        box = as_box(box, frame.size)
        if self.refiner:
            self.refiner.initialize(frame, box)
        self.last = Tracked(box, box, None)
        return box

    def _refine(self, image: Any, reported: Any, lost: bool) -> Box | None:
        """The box to report, or None where the host's own answer should stand."""
        frame = as_frame(image, self.color_order, self.refiner.levels if self.refiner else None)
        try:
            coarse = as_box(reported, frame.size)
        except ValueError:  # each host has its own way to say that it has no box
            self.last = Tracked(None, None, None)
            return None
        if self.refiner is None:
            self.last = Tracked(coarse, coarse, None)
            return None
        verdict = self.refiner.judge(frame, coarse)
        self.last = Tracked(verdict.box, coarse, verdict)
        if self.feedback and not lost and _is_better(verdict, coarse):
            self._write(image, verdict.box)
        return verdict.box

    def _pixels(self, frame: Any) -> np.ndarray:
        """An RGB frame of any kind as the three-channel array that the host takes."""
        pixels = as_frame(frame).rgb()
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if self.color_order == "bgr" else pixels


def _is_better(verdict: Refinement, coarse: Box) -> bool:
    """Whether the network is sure of its box, and expects more of it than the guard does of the host's."""
    needed = max(SURE if verdict.box.iou(coarse) >= AGREED else OVERRULE, verdict.coarse_score)
    return verdict.present and verdict.score >= needed and min(verdict.box[2:]) >= 1


def three_channels(image: Any) -> Any:
    """Hosts fail on grey and transparent frames, or track them badly."""
    return as_frame(image).rgb() if isinstance(image, np.ndarray) and image.shape[2:] != (3,) else image
