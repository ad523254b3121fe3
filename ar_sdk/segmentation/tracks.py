"""One object's mask: the refiner finds its window, the appearance model scores it, and a network cuts it out."""

import copy
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import paste_logits, reframe, resample
from ar_sdk.core.frames import Frame, as_frame, mask_frame
from ar_sdk.engines.base import Prediction, Query
from ar_sdk.engines.network import NetworkFeatures
from ar_sdk.models.weight_files import find_weights
from ar_sdk.networks.storage import load_network
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.segmentation.memory import AppearanceMemory
from ar_sdk.segmentation.propagation import MaskPropagation
from ar_sdk.trackers.follower import Follower

AUGMENTATIONS = ((0, 0, 1), (0.2, 0.1, 1.2), (-0.15, -0.2, 0.85))
"""Shifts and a scale of the window round the first mask. Each is also taken from the mirrored frame."""
GUIDANCE = 3.0
"""How many of SAM's logits the appearance model's opinion is worth."""
PERSISTENCE = 6.0
"""How many of our network's logits the last frame's mask is worth."""
CERTAIN = 20.0


class MaskLogits(NamedTuple):
    """An object's mask in one frame."""

    logits: np.ndarray  # float32, over `place` in the frame
    place: tuple[slice, slice]
    score: float

    @classmethod
    def of_mask(cls, mask: np.ndarray, score: float) -> "MaskLogits":
        x, y, w, h = cv2.boundingRect(mask.view(np.uint8))
        place = slice(y, y + h), slice(x, x + w)
        return cls(np.where(mask[place], np.float32(CERTAIN), np.float32(-CERTAIN)), place, score)

    def mask(self, frame_size: tuple[int, int]) -> np.ndarray:
        mask = np.zeros(frame_size[::-1], bool)
        mask[self.place] = self.logits > 0
        return mask


def mask_bounds(mask: np.ndarray) -> Box:
    return Box(*map(float, cv2.boundingRect(mask.view(np.uint8))))


class Models:
    """The weights that all of a segmenter's tracks share."""

    def __init__(self, model: str, **settings: Any) -> None:
        self.refiner = Refiner(model, **settings)
        record, self.device = self.refiner.spec.record, self.refiner.spec.device
        self.uses_sam = record.kind == "sam" and record.interval == 1  # for every frame's mask
        self.guide = Refiner(record.guide or model, **settings).engine
        self.network = load_network(find_weights(record.guide or model)).to(self.device)
        if not self.network.config.segmenter:
            raise ValueError(f"{model} has no segmentation network: train it with `ar-sdk train --segmenter`.")

    def tensors(self, prediction: Prediction[NetworkFeatures]) -> list[Tensor]:
        """The crop, the keys and the fused features."""
        crops, keys, fused = (torch.as_tensor(each, device=self.device) for each in prediction.features)
        return [crops, keys.float(), fused.float()]

    def labels(self, mask: np.ndarray, prediction: Prediction[NetworkFeatures]) -> Tensor:
        """The share of each feature cell in the prediction's window that the mask covers."""
        side = prediction.features.keys.shape[-1]
        cells = resample(mask_frame(mask), prediction.window, (side, side), 4)[..., 0]
        return torch.tensor(cells[None] / 255, dtype=torch.float32, device=self.device)


class MaskTrack:
    def __init__(
        self, models: Models, frame: Frame, mask: np.ndarray, label: str | None, embedding: np.ndarray
    ) -> None:
        self.models, self.label, self.first_embedding = models, label, embedding
        self.follower = Follower(copy.copy(models.refiner), roam=False)  # the detector is the better searcher
        self.hidden = False  # removed by the caller, but still followed so that it is not discovered again
        self.restart(frame, mask, embedding)
        features, labels = [], []
        for pixels, shape in ((frame, mask), (as_frame(frame.rgb()[:, ::-1]), np.ascontiguousarray(mask[:, ::-1]))):
            box = mask_bounds(shape)
            boxes = [
                box._replace(x=box.x + x * box.w, y=box.y + y * box.h).scaled(scale) for x, y, scale in AUGMENTATIONS
            ]
            for prediction in models.guide.predict(pixels, [Query(each, self._template) for each in boxes]):
                features.append(models.tensors(prediction)[1])
                labels.append(models.labels(shape, prediction))
        self.memory = AppearanceMemory(torch.cat(features), torch.cat(labels))

    def restart(self, frame: Frame, mask: np.ndarray, embedding: np.ndarray) -> None:
        """Follow the object from this mask on, keeping its appearance model."""
        self.box, self.embedding, self.absent_for = mask_bounds(mask), embedding, 0
        self.follower.start(frame, self.box)
        self._template = self.models.guide.template(frame, self.box)
        self.settle(frame, mask)

    def settle(self, frame: Frame, mask: np.ndarray) -> None:
        """Take this as the frame's final mask. SAM has a memory of its own for that."""
        self._propagation = None if self.models.uses_sam else MaskPropagation(frame, self.box, mask)

    def _predict(self, frame: Frame) -> Prediction[NetworkFeatures]:
        return self.models.guide.predict(frame, [Query(self.box, self._template)])[0]

    def follow(self, frame: Frame) -> MaskLogits | None:
        models, refinement = self.models, self.follower.advance(frame).verdict
        if refinement is None or refinement.prediction is None:
            self.absent_for, self._propagation = self.absent_for + 1, None
            return None
        self.box, self.absent_for = refinement.box, 0
        prediction = self._predict(frame)  # centred on the object, as the samples in memory are
        crops, keys, fused = models.tensors(prediction)
        scores = self.memory.scores(keys)
        if models.uses_sam:
            logits, window = models.refiner.engine.mask_logits(refinement.prediction), refinement.prediction.window
            opinion = (GUIDANCE * (scores[0].clamp(0, 1) - 0.5)).cpu().numpy()
            logits = logits + reframe(opinion, prediction.window, window, (len(logits), len(logits)))
        else:
            logits, window = models.network.segment_guided(crops, fused, scores)[0].cpu().numpy(), prediction.window
            if self._propagation:
                carried, window = self._propagation.into(frame, self.box)
                logits = (
                    reframe(logits, prediction.window, window, (len(carried), len(carried))) + PERSISTENCE * carried
                )
        return MaskLogits(*paste_logits(logits, window, frame.size), refinement.score)

    def learn(self, frame: Frame, mask: np.ndarray, verified: bool) -> None:
        prediction = self._predict(frame)
        self.memory.add(self.models.tensors(prediction)[1], self.models.labels(mask, prediction), verified)
