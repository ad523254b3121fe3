"""DINOv2 (Oquab et al., 2023) as the re-identification network."""

from collections.abc import Sequence

import numpy as np
import torch

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import Frame
from ar_sdk.models.hub import download
from ar_sdk.networks import hub

NAME = "facebook/dinov2-small"
SIZE = 112


class Embedder:
    def __init__(self, device: str) -> None:
        self.model = hub.load("Dinov2Model", download(NAME), device)

    def __call__(self, frame: Frame, boxes: Sequence[Box]) -> np.ndarray:
        """A unit vector (N, 384) for what is in each box."""
        if not boxes:
            return np.zeros((0, self.model.config.hidden_size), np.float32)
        pixels = hub.normalise(np.stack([crop(frame, box, SIZE) for box in boxes]), self.model)
        return torch.nn.functional.normalize(self.model(pixels).pooler_output.float()).cpu().numpy()
