"""Re-identification: DINOv2 (Oquab et al., 2023) tells kinds of object apart, and colours tell people apart."""

from collections.abc import Sequence

import numpy as np
import torch

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import Frame
from ar_sdk.models.hub import download
from ar_sdk.networks import hub

NAME = "facebook/dinov2-small"
SIZE = 84
BANDS, LEVELS = 3, 6


def _colours(pixels: np.ndarray) -> np.ndarray:
    """A unit vector from the histograms of the top, middle and bottom of a crop, without its sides."""
    levels = (np.sqrt(pixels[:, SIZE // 5 : -SIZE // 5] / 256) * LEVELS).astype(int)
    bins = (levels @ [LEVELS**2, LEVELS, 1]).reshape(BANDS, -1) + LEVELS**3 * np.arange(BANDS)[:, None]
    return np.sqrt(np.bincount(bins.ravel(), minlength=BANDS * LEVELS**3) / bins.size)


class Embedder:
    def __init__(self, device: str) -> None:
        self.model = hub.load("Dinov2Model", download(NAME), device)

    def __call__(self, frame: Frame, boxes: Sequence[Box]) -> list[np.ndarray]:
        """A unit vector for what is in each box. A cosine of two is the mean of DINOv2's and the colours'."""
        if not boxes:
            return []
        crops = np.stack([crop(frame, box, SIZE) for box in boxes])
        tokens = torch.nn.functional.normalize(self.model(hub.normalise(crops, self.model)).pooler_output.float())
        return list(np.hstack([tokens.cpu().numpy(), np.stack([_colours(each) for each in crops])]) / np.sqrt(2))
