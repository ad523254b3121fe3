"""The detector of the multi-object examples: DETR, from the `precise` extra. Put your own in its place."""

import cv2
import numpy as np
import torch

from ar_sdk.networks.detector import Detr

detr = Detr("cuda" if torch.cuda.is_available() else "cpu")


@torch.inference_mode()
def detect_people(frame: np.ndarray) -> np.ndarray:
    """Rows of left, top, right, bottom, confidence and class for a BGR frame."""
    found = detr(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    rows = [(*each.box.corners, each.confidence, 0) for each in found if each.label == "person"]
    return np.array([row for row in rows if row[4] >= 0.5], np.float32).reshape(-1, 6)
