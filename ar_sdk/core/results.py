"""What `Refiner.predict` and `Segmenter.segment` return, and what a detector gives the segmenter."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box

Branch = Literal["box", "corner", "mask", "coarse"]
Reason = Literal["out of sight", "removed"]


@dataclass(frozen=True, eq=False)
class Result:
    """One object in one frame. Every field keeps its type and shape when the object is absent."""

    box: Box
    score: float
    """The expected IoU of the network's box with the truth, from 0 to 1."""
    mask: np.ndarray
    """Boolean, of the frame's height and width. Empty when the object is absent."""
    branch: Branch
    """The head that gave the box, or "coarse" when the guard kept the coarse box."""
    present: bool
    """False when the object is gone from the window, or hidden."""

    @property
    def rotated_box(self) -> np.ndarray:
        """The corners (4, 2), as x, y, of the smallest rectangle round the mask; the box's if that is empty."""
        contours, _ = cv2.findContours(self.mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if not contours:
            left, top, right, bottom = self.box.corners
            return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        pixel_corners = np.concatenate(contours) + np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.int32)
        return cv2.boxPoints(cv2.minAreaRect(pixel_corners.reshape(-1, 2))).astype(float)


class Detection(NamedTuple):
    """What a detector returns for each object. Without a mask (boolean, of the frame's size), SAM 2.1 makes one."""

    box: Box
    confidence: float
    label: str | None = None
    mask: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Segment:
    """One object in one frame."""

    id: int
    box: Box
    score: float
    label: str | None
    """The detector's class. None for an object found by its motion, or added by the caller."""
    labels: np.ndarray = field(repr=False)

    @property
    def mask(self) -> np.ndarray:
        """Boolean, of the frame's height and width."""
        return self.labels == self.id


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Every object in one frame."""

    labels: np.ndarray
    """Of the frame's height and width: each pixel's object id, or 0. It is uint8, and int32 once ids pass 254."""
    objects: list[Segment]
    missing: dict[int, Reason]
    """Why each earlier id is not in this frame. One that is out of sight may come back, or be forgotten in time."""
