"""A mask that is held only where its object is, so that its cost does not grow with the frame."""

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import paste_logits, reframe

CERTAIN = 20.0
SPECK = 0.02
"""Holes and islands under this share of a mask's area are noise."""


def mask_bounds(mask: np.ndarray) -> Box:
    return Box(*map(float, cv2.boundingRect(mask.view(np.uint8))))


def place_of(box: Box) -> tuple[slice, slice]:
    left, top, right, bottom = (max(round(side), 0) for side in box.corners)
    return slice(top, bottom), slice(left, right)


def tidied(logits: np.ndarray, signs: tuple[int, ...] = (-1, 1)) -> np.ndarray:
    """Changes the logits in place, to fill small holes (sign -1) and remove small islands (sign 1)."""
    least = SPECK * np.count_nonzero(logits > 0)
    for sign in signs:
        _, blobs, sizes, _ = cv2.connectedComponentsWithStats((sign * logits > 0).view(np.uint8))
        small = sizes[:, cv2.CC_STAT_AREA] < least
        small[0] = False
        logits[small.take(blobs)] = -sign
    return logits


class Patch:
    """One object's mask in one frame, from float32 logits whose top left corner is at (x, y)."""

    def __init__(self, logits: np.ndarray, x: float, y: float, score: float) -> None:
        mask = logits > 0
        bounds = mask_bounds(mask)
        self.logits, self.mask = logits[place_of(bounds)], mask[place_of(bounds)]
        self.box, self.score = bounds._replace(x=x + bounds.x, y=y + bounds.y), score
        self.place, self.area = place_of(self.box), int(np.count_nonzero(self.mask))

    @classmethod
    def of_mask(cls, mask: np.ndarray, score: float) -> "Patch":
        """From a boolean mask of the whole frame."""
        box = mask_bounds(mask)
        return cls(np.where(mask[place_of(box)], np.float32(CERTAIN), np.float32(-CERTAIN)), box.x, box.y, score)

    @classmethod
    def of_logits(cls, logits: np.ndarray, window: Box, frame_size: tuple[int, int], score: float) -> "Patch":
        """From logits of any resolution that span the window."""
        pasted, (rows, columns) = paste_logits(logits, window, frame_size)
        return cls(pasted, columns.start or 0, rows.start or 0, score)

    def only(self, kept: np.ndarray) -> "Patch":
        """Without the pixels where `kept`, which spans the box, is False."""
        return Patch(np.where(kept, self.logits, np.float32(-CERTAIN)), self.box.x, self.box.y, self.score)

    def over(self, window: Box, side: int) -> np.ndarray:
        """The mask from 0 to 1, sampled over the window at (side, side) points."""
        samples = reframe(self.mask.view(np.uint8) * np.uint8(255), self.box, window, (side, side), cv2.BORDER_CONSTANT)
        return samples / np.float32(255)

    def within(self, box: Box) -> np.ndarray:
        """The part of the mask that lies in the box."""
        part = self.box.intersection(box)
        return self.mask[place_of(part._replace(x=part.x - self.box.x, y=part.y - self.box.y))]

    def shared(self, other: "Patch") -> int:
        """How many pixels both have."""
        return int(np.count_nonzero(self.within(other.box) & other.within(self.box))) if self.box.iou(other.box) else 0

    def iou(self, other: "Patch") -> float:
        both = self.shared(other)
        return both / max(self.area + other.area - both, 1)
