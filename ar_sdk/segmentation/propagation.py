"""Carries an object's last mask into the next frame along the optical flow."""

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import Frame, mask_frame
from ar_sdk.segmentation.motion import flow, places, warp

SIZE = 224
CONTEXT = 1.4
"""The window's sides, in the box's. It moves and grows with the box, which leaves little for the flow to explain."""
MISMATCH = 10.0
"""In grey levels: the error at which a pixel's flow is half believed."""


def _grey(frame: Frame, window: Box) -> np.ndarray:
    return cv2.cvtColor(crop(frame, window, SIZE), cv2.COLOR_RGB2GRAY)


class MaskPropagation:
    def __init__(self, frame: Frame, box: Box, mask: np.ndarray) -> None:
        window = box.scaled(CONTEXT)
        self._pixels = _grey(frame, window)
        self._mask = crop(mask_frame(mask), window, SIZE)[..., 0] / np.float32(127.5) - 1

    def into(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        """A map from -1 off the object to 1 on it, with 0 where the flow is doubtful; and the window that it spans."""
        window = box.scaled(CONTEXT)
        pixels = _grey(frame, window)
        there = places(pixels) + flow(pixels, self._pixels)
        before, mask = warp(self._pixels, there), warp(self._mask, there)
        error = cv2.blur(cv2.absdiff(pixels, before), (7, 7)) / np.float32(MISMATCH)
        return mask / (1 + error**2), window
