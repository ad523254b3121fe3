"""What an object's last mask says of the next frame: where the optical flow carries it, and which colours it had."""

from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import Frame
from ar_sdk.segmentation.motion import places, warp
from ar_sdk.segmentation.patches import Patch

SIZE = 224
CONTEXT = 1.4
"""The window's sides, in the box's. It moves and grows with the box, which leaves little for the flow to explain."""
MISMATCH = 9.0
"""In grey levels: the error at which a pixel's flow is half believed."""
PERSISTENCE = 8.0
"""The logits that a mask is worth where the flow is sure."""
COLOUR_LIMIT = 3.0
"""The most logits that a colour is worth."""
LEVELS = 16
PLACES = places(np.empty((SIZE, SIZE)))


class Carried(NamedTuple):
    logits: np.ndarray
    window: Box
    agreement: float  # from 0 to 1: how well the flow explains the object's pixels


def _view(frame: Frame, window: Box) -> tuple[np.ndarray, np.ndarray]:
    """The window in grey, and each pixel's bin in a histogram of colours."""
    pixels = crop(frame, window, SIZE)
    red, green, blue = (each.astype(np.uint16) for each in cv2.split(pixels // (256 // LEVELS)))
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (red * LEVELS + green) * LEVELS + blue


class MaskPropagation:
    def __init__(self, frame: Frame, patch: Patch) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(1)
        self._flow.setVariationalRefinementIterations(0)  # it would smooth the flow across the outline
        self._counts = np.zeros((LEVELS**3, 2), np.float32)
        self.settle(frame, patch, 1.0)

    def settle(self, frame: Frame, patch: Patch, rate: float) -> None:
        """Take this as the object's mask in the frame, and learn its colours at that rate."""
        window = patch.box.scaled(CONTEXT)
        (self._grey, bins), self._mask = _view(frame, window), 2 * patch.over(window, SIZE) - 1
        counts = np.bincount((2 * bins + (self._mask > 0)).ravel(), minlength=self._counts.size)
        self._counts += rate * (counts.reshape(-1, 2) - self._counts)

    def into(self, frame: Frame, box: Box) -> Carried:
        """The logits in a window round the box where the object is expected."""
        window = box.scaled(CONTEXT)
        grey, bins = _view(frame, window)
        there = PLACES + self._flow.calc(grey, self._grey, None)  # type: ignore[call-overload]
        mask = warp(self._mask, there)
        error = cv2.blur(cv2.absdiff(grey, warp(self._grey, there)), (7, 7)) / np.float32(MISMATCH)
        belief = 1 / (1 + error**2)
        odds = np.log((self._counts[:, 1] + 2) / (self._counts[:, 0] + 2)).clip(-COLOUR_LIMIT, COLOUR_LIMIT)
        logits = PERSISTENCE * mask * belief + cv2.blur(odds.take(bins), (3, 3))
        return Carried(logits, window, cv2.mean(belief, (mask > 0).view(np.uint8))[0])
