"""SAM 2.1 on a window round one object, remembering the first frame and a recent one."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop, to_frame, to_window
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.engines.sam_backends import SIZE, SamBackend

CONTEXT = 2.0
FITS, QUALITIES = (0.85, 0.95), (0.5, 0.8)
"""A box goes from having no outline to having a clear one between these IoUs with its mask's box, and SAM's scores."""
DEVIATION, LEAST_DEVIATIONS = 0.5, (0.04, 0.015)
"""A side's expected error, as a share of the box: this much of what the score lacks of 1, and at least the first
of the pair for a box with no outline, or the second for one with a clear outline."""
SPECK = 0.02
"""A blob with under this share of the mask's area does not count towards the box."""


class SamTemplate(NamedTuple):
    first: Sequence[np.ndarray]  # a memory: its cells and its pointer
    recent: Sequence[np.ndarray]
    drawn: tuple[float, float, float, float]  # the user's box, as fractions of the mask's box
    outlined: float  # from 0 to 1: how clearly the user's box hugged an outline that SAM sees


class SamFeatures(NamedTuple):
    """What a memory is made from. Each is a batch of one."""

    top: np.ndarray
    logits: np.ndarray
    token: np.ndarray


class SamQuestion(NamedTuple):
    """All that a pass needs, so that it can wait until its answer is wanted."""

    pixels: np.ndarray
    window: Box
    template: SamTemplate

    @classmethod
    def about(cls, frame: Frame, box: Box, template: SamTemplate) -> "SamQuestion":
        window = window_round(box, frame)
        return cls(crop(frame, window, SIZE), window, template)


def window_round(box: Box, frame: Frame) -> Box:
    """Nearer to square than the box is, as SAM's training images were, and cut to the frame."""
    window = Box.from_centre(*box.centre, box.w**0.7 * box.h**0.3, box.h**0.7 * box.w**0.3).scaled(CONTEXT)
    window = window._replace(x=min(window.x, box.x - box.w / 4), w=max(window.w, 1.5 * box.w))
    window = window._replace(y=min(window.y, box.y - box.h / 4), h=max(window.h, 1.5 * box.h))
    inside = window.intersection(Box(0, 0, *frame.size))
    return inside if inside.w > 0 and inside.h > 0 else window


def mask_box(logits: np.ndarray, window: Box) -> Box | None:
    mask = (cv2.resize(logits, (SIZE, SIZE)) > 0).view(np.uint8)
    blobs = cv2.connectedComponentsWithStats(mask)[2][1:]
    if len(blobs) == 0:
        return None
    blobs = blobs[blobs[:, 4] >= min(SPECK * blobs[:, 4].sum(), blobs[:, 4].max())]
    return to_frame(
        (np.concatenate([blobs[:, :2].min(0), (blobs[:, :2] + blobs[:, 2:4]).max(0)]) / SIZE).tolist(), window
    )


def deviations(box: Box, score: float, outlined: float) -> tuple[float, ...]:
    share = max(DEVIATION * (1 - score), float(np.interp(outlined, (0, 1), LEAST_DEVIATIONS)))
    return (share * box.w, share * box.h) * 2


class SamEngine(Engine[SamTemplate, SamFeatures]):
    def __init__(self, backend: SamBackend) -> None:
        self.backend = backend

    def _read(self, frame: Frame, box: Box) -> tuple[SamFeatures, Box, float]:
        """Of SAM's readings of the box, take the one that fills it best, and nothing of it that lies outside."""
        window = window_round(box, frame)
        maps = self.backend("encode", crop(frame, window, SIZE))
        masks, quality, tokens = self.backend("prompt", *maps, np.array(to_window(box, window), np.float32))
        fits = [found.iou(box) if (found := mask_box(each, window)) else 0 for each in masks[0]]
        best = np.argmax(fits + 0.5 * quality[0])
        left, top, right, bottom = to_window(box.scaled(1.04), window)
        steps = (np.arange(masks.shape[-1]) + 0.5) / masks.shape[-1]
        inside = ((steps > top) & (steps < bottom))[:, None] & (steps > left) & (steps < right)
        logits = np.where(inside, masks[:, best], -10)
        if not (logits > 0).any():
            logits[:, inside] = 10
        outlined = np.interp(fits[best], FITS, (0, 1)) * np.interp(quality[0, best], QUALITIES, (0, 1))
        return SamFeatures(maps[-1], logits, tokens[:, best]), window, float(outlined)

    def cut_out(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        features, window, _ = self._read(frame, box)
        return features.logits[0], window

    def template(self, frame: Frame, box: Box) -> SamTemplate:
        (top, logits, token), window, outlined = self._read(frame, box)
        memory = self.backend("memorise", top, 100 * logits, token)
        return SamTemplate(memory, memory, to_window(box, mask_box(logits[0], window) or box), outlined)

    def pair(self, trusted: SamTemplate, other: SamTemplate) -> SamTemplate:
        return trusted._replace(recent=other.first)

    def predict(self, frame: Frame, queries: Sequence[Query]) -> list[Prediction[SamFeatures]]:
        return [self.answer(SamQuestion.about(frame, *query)) for query in queries]

    def answer(self, question: SamQuestion) -> Prediction[SamFeatures]:
        pixels, window, template = question
        fine, middle, top = self.backend("encode", pixels)
        attended = self.backend("attend", top, *template.first, *template.recent)
        masks, quality, tokens, (presence,) = self.backend("decode", fine, middle, *attended)
        best = quality.argmax()
        features = SamFeatures(top, masks[:, best], tokens[:, best])
        if (found := mask_box(masks[0, best], window)) is None:
            box = window.scaled(1 / CONTEXT)
            return Prediction(box, 0.0, 0.0, "mask", window, features, box[2:] * 2)
        box, score = to_frame(template.drawn, found), float(quality[0, best] * presence)
        errors = deviations(box, score, template.outlined)
        return Prediction(box, score, float(presence), "mask", window, features, errors)

    def remember(self, template: SamTemplate, prediction: Prediction[SamFeatures]) -> SamTemplate:
        return template._replace(recent=self.backend("memorise", *prediction.features))

    def mask_logits(self, prediction: Prediction[SamFeatures]) -> np.ndarray:
        return prediction.features.logits[0]
