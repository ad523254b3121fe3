"""Lets the user draw boxes in a window."""

import os
import sys

import cv2
import numpy as np

from ar_sdk.core.boxes import Box

LARGEST = (1600, 900)
"""A larger frame is shown shrunk, so that it fits a screen."""
TITLE = "Drag a box and press Enter, for each object. Press Esc when done."


def select_boxes(pixels: np.ndarray) -> list[Box]:
    """The boxes that are drawn on an RGB frame."""
    # With no display, OpenCV's Qt would abort the process.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise ValueError("There is no display to draw on: give --box X,Y,W,H.")
    scale = min(1, LARGEST[0] / pixels.shape[1], LARGEST[1] / pixels.shape[0])
    shown = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    try:
        drawn = cv2.selectROIs(TITLE, shown, showCrosshair=False, printNotice=False)
        cv2.destroyAllWindows()
    except cv2.error:
        raise ValueError("This OpenCV has no windows: install a wheel that is not headless, or give --box.") from None
    if not len(drawn):
        raise ValueError("No box was drawn: drag one, and press Enter before Esc.")
    return [Box(*(float(value) / scale for value in box)) for box in drawn]
