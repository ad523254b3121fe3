"""The `precise` engine: SAM 2.1 on a window, remembering the first frame and a recent one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop, to_frame, to_window
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.networks.sam import Features, Memory, Sam

SIZE = 448
CONTEXT = 2.5
VERIFIED = 0.7
"""A frame that scores this high becomes the recent memory."""
SPECK = 0.02
"""A blob with under this share of the mask's area does not count towards the box."""


class SamTemplate(NamedTuple):
    first: Memory
    recent: Memory | None
    drawn: tuple[float, float, float, float]  # the user's box, as fractions of the mask's box


class SamFeatures(NamedTuple):
    features: Features
    logits: Tensor
    token: Tensor


def window_round(box: Box, frame: Frame) -> Box:
    """Nearer to square than the box is, as SAM's training images were, and cut to the frame."""
    window = Box.from_centre(*box.centre, box.w**0.7 * box.h**0.3, box.h**0.7 * box.w**0.3).scaled(CONTEXT)
    window = window._replace(x=min(window.x, box.x - box.w / 4), w=max(window.w, 1.5 * box.w))
    window = window._replace(y=min(window.y, box.y - box.h / 4), h=max(window.h, 1.5 * box.h))
    inside = window.intersection(Box(0, 0, *frame.size))
    return inside if inside.w > 0 and inside.h > 0 else window


def mask_box(logits: Tensor, window: Box) -> Box | None:
    mask = (cv2.resize(logits.cpu().numpy(), (SIZE, SIZE)) > 0).view(np.uint8)
    blobs = cv2.connectedComponentsWithStats(mask)[2][1:]
    if len(blobs) == 0:
        return None
    blobs = blobs[blobs[:, 4] >= min(SPECK * blobs[:, 4].sum(), blobs[:, 4].max())]
    return to_frame(
        (np.concatenate([blobs[:, :2].min(0), (blobs[:, :2] + blobs[:, 2:4]).max(0)]) / SIZE).tolist(), window
    )


class SamEngine(Engine[SamTemplate, SamFeatures]):
    family = "sam"
    search_windows = 1

    def __init__(self, folder: Path | None, device: str, fallback: Engine) -> None:
        self.sam, self.fallback = Sam(folder, device, SIZE), fallback

    def _read(self, frame: Frame, box: Box) -> tuple[SamFeatures, Box]:
        """Of SAM's readings of the box, take the one that fills it best, and nothing of it that lies outside."""
        window = window_round(box, frame)
        features, corners = self.sam.encode(crop(frame, window, SIZE)), to_window(box, window)
        readings = [self.sam.prompt(features, corners, several) for several in (False, True)]
        candidates = [each for reading in readings for each in zip(*(part[0] for part in reading[:3]), strict=True)]

        def merit(candidate: tuple[Tensor, ...]) -> float:
            found = mask_box(candidate[0], window)
            return (found.iou(box) if found else 0) + 0.5 * float(candidate[1])

        logits, _, token = max(candidates, key=merit)
        left, top, right, bottom = to_window(box.scaled(1.04), window)
        steps = (torch.arange(len(logits), device=logits.device) + 0.5) / len(logits)
        inside = ((steps > top) & (steps < bottom))[:, None] & (steps > left) & (steps < right)
        logits = torch.where(inside, logits, -10.0)
        if not (logits > 0).any():
            logits = torch.where(inside, 10.0, -10.0)
        return SamFeatures(features, logits, token), window

    def cut_out(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        """Mask logits of what is in the box, and the window that they span."""
        kept, window = self._read(frame, box)
        return kept.logits.cpu().numpy(), window

    def template(self, frame: Frame, box: Box) -> SamTemplate:
        (features, logits, token), window = self._read(frame, box)
        found = mask_box(logits, window) or box
        return SamTemplate(self.sam.memorise(features, 100 * logits, token), None, to_window(box, found))

    def predict(self, frame: Frame, queries: Sequence[Query]) -> list[Prediction[SamFeatures]]:
        return [self._predict(frame, *query) for query in queries]

    def _predict(self, frame: Frame, box: Box, template: SamTemplate) -> Prediction[SamFeatures]:
        window = window_round(box, frame)
        features = self.sam.encode(crop(frame, window, SIZE))
        masks = self.sam.recall(features, template.first, template.recent)
        best = int(masks.quality.argmax())
        kept = SamFeatures(features, masks.logits[0, best], masks.tokens[0, best])
        if (found := mask_box(kept.logits, window)) is None:
            return Prediction(box, 0.0, 0.0, "mask", window, kept, box[2:] * 2)
        return Prediction(
            to_frame(template.drawn, found),
            float(masks.quality[0, best] * masks.presence),
            float(masks.presence),
            "mask",
            window,
            kept,
            (0.02 * found.w, 0.02 * found.h) * 2,
        )

    def remember(self, template: SamTemplate, prediction: Prediction[SamFeatures]) -> SamTemplate:
        return (
            template._replace(recent=self.sam.memorise(*prediction.features))
            if prediction.score >= VERIFIED
            else template
        )

    def mask_logits(self, prediction: Prediction[SamFeatures]) -> np.ndarray:
        return prediction.features.logits.cpu().numpy()
