"""Moves a mask's edge to where the colours change. The network knows where the object is, but draws it coarsely."""

import cv2
import numpy as np

BINS, RANGES = (8, 32, 32), (0, 256) * 3
"""Of Y, Cr and Cb. Shading changes the brightness, so it is told apart least."""
SURE = 1.0
"""A pixel whose logit is further than this from zero is an example of the object or of its background."""
SURROUNDINGS = 1 / 12
"""The background's examples lie within this share of the crop from the mask."""
WEIGHT = 1.5
"""Of the colours' log odds, beside the network's."""
DOUBT, RARE = 0.05, 1e-4
"""The share of the examples that are taken to be wrong, and the frequency below which a colour says little."""


def _frequencies(colours: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    counts = cv2.calcHist([colours], [0, 1, 2], chosen.view(np.uint8), BINS, RANGES)
    return np.asarray(counts) / np.float32(np.count_nonzero(chosen) + 1)


def sharpened(logits: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """Logits that span an RGB crop, at its size, once each pixel's colour has had its say."""
    logits, colours = cv2.resize(logits, crop.shape[1::-1]), cv2.cvtColor(crop, cv2.COLOR_RGB2YCrCb)
    reach = 2 * int(SURROUNDINGS * len(crop)) + 1
    near = cv2.dilate((logits > 0).view(np.uint8), np.ones((reach, reach), np.uint8)).view(bool)
    inside, outside = _frequencies(colours, logits > SURE), _frequencies(colours, near & (logits < -SURE))
    noise = DOUBT * (inside + outside) + RARE
    odds = cv2.Mat(np.log((inside + noise) / (outside + noise)), wrap_channels=False)
    evidence = cv2.calcBackProject([colours.astype(np.float32)], [0, 1, 2], odds, RANGES, WEIGHT)
    return cv2.medianBlur(logits + evidence, 3)
