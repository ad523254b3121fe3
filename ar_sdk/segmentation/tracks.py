"""Follows objects' masks: the refiner finds each window, the appearance model scores it, and a network cuts it out."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import reframe
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Prediction, Query
from ar_sdk.engines.loading import ModelSpec
from ar_sdk.engines.network import NetworkEngine, NetworkFeatures
from ar_sdk.engines.reviewed import ReviewedEngine
from ar_sdk.engines.sam_backends import SamBackend
from ar_sdk.models.registry import PRECISE
from ar_sdk.models.weight_files import find_weights
from ar_sdk.networks.storage import load_network
from ar_sdk.segmentation.cutting import Cut, Cutter
from ar_sdk.segmentation.memory import AppearanceMemory
from ar_sdk.segmentation.patches import Patch, tidied
from ar_sdk.segmentation.propagation import SIZE, Carried, MaskPropagation

AUGMENTATIONS = ((0, 0, 1), (0.2, 0.1, 1.2), (-0.15, -0.2, 0.85), (-0.2, 0.15, 1.1), (0.1, -0.15, 0.95))
"""Shifts and a scale of the window round the first mask."""
GUIDANCE = 3.0
"""How many of SAM's logits the appearance model's opinion is worth."""
BIAS = 0.7
"""Added to a followed mask's logits, which would otherwise wear away from frame to frame."""
RECENTRE = 0.7
"""A prediction whose IoU with its query is below this is made again from where it ended."""
DAMPING = 0.7
MEMORABLE = 0.6
"""A mask of SAM's that scores this high becomes its recent memory."""
COLOUR_RATES = (0.15, 0.5)
"""The share of the object's colour histograms that a tracked mask takes, and a verified one."""
MIN_PRESENCE, MIN_AGREEMENT = 0.3, 0.4
"""An object is out of sight when both the network's presence and the flow's agreement are below these."""

NetworkPrediction = Prediction[NetworkFeatures]


class Models:
    """The weights that all of a segmenter's tracks share."""

    def __init__(self, spec: ModelSpec) -> None:
        record, self.device, self._spec = spec.record, spec.device, spec
        self.uses_sam = record.kind == "sam" and record.interval == 1  # for every frame's mask
        guide = spec.engine.network if isinstance(spec.engine, ReviewedEngine) else spec.engine
        self.network = load_network(find_weights(record.guide or record.name)).to(self.device)
        if not (isinstance(guide, NetworkEngine) and self.network.config.segmenter):
            raise ValueError(f"{record.name} has no segmentation network: train it with `ar-sdk train --segmenter`.")
        self.guide = guide

    @cached_property
    def sam(self) -> SamBackend:
        spec = self._spec
        engine = (
            spec if spec.record.guide else ModelSpec(PRECISE.name, self.device, spec.threads, spec.runtime)
        ).engine
        assert isinstance(engine, ReviewedEngine)
        return engine.sam.backend

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def sample(self, prediction: NetworkPrediction, patch: Patch) -> tuple[Tensor, Tensor]:
        """The features of the prediction's window, and the share of each cell that the mask covers."""
        keys = self.tensor(prediction.features.keys).float()
        side = keys.shape[-1]
        cells = cv2.resize(patch.over(prediction.window, 4 * side), (side, side), interpolation=cv2.INTER_AREA)
        return keys, self.tensor(cells[None])


class MaskTrack:
    """What it takes to follow one object. The cut that it starts from has a memory."""

    def __init__(self, models: Models, frame: Frame, cut: Cut) -> None:
        assert cut.memory
        self._models, self.memories = models, [cut.memory, cut.memory]  # SAM's: the first, and a recent one
        self.box, self._velocity = cut.patch.box, (0.0, 0.0)
        self._checked = cut.patch  # the last mask that was not the track's own
        self.template = models.guide.template(frame, self.box)
        self.propagation = MaskPropagation(frame, cut.patch)
        self.prediction: NetworkPrediction | None = None  # this frame's
        box = self.box
        boxes = [box._replace(x=box.x + x * box.w, y=box.y + y * box.h).scaled(scale) for x, y, scale in AUGMENTATIONS]
        predictions = models.guide.predict(frame, [Query(each, self.template) for each in boxes])
        features, labels = zip(*(models.sample(each, cut.patch) for each in predictions), strict=True)
        self.memory = AppearanceMemory(torch.cat(features), torch.cat(labels))

    @property
    def expected(self) -> Box:
        return self.box._replace(x=self.box.x + self._velocity[0], y=self.box.y + self._velocity[1])

    @property
    def reach(self) -> Box:
        """Where the whole object should be, even if its mask has shrunk to one end of it."""
        (w, h), old = self.box[2:], self._checked.box
        return Box.from_centre(
            *self.box.centre, max(1.3 * w, 1.5 * old.w - 0.5 * w), max(1.3 * h, 1.5 * old.h - 0.5 * h)
        )

    def drift(self, patch: Patch) -> float:
        """How much the mask has grown or shrunk since it was checked, which is the best sign that it has gone wrong."""
        return abs(math.log(patch.area / self._checked.area))

    def moved_to(self, box: Box) -> None:
        (x, y), (old_x, old_y) = box.centre, self.box.centre
        self.box, self._velocity = box, (DAMPING * (x - old_x), DAMPING * (y - old_y))

    def restart(self, frame: Frame, cut: Cut) -> None:
        """Follow the object from this better mask on, keeping its appearance model."""
        self.box, self.memories[1], self.prediction = cut.patch.box, cut.memory or self.memories[1], None
        self.template, self._checked = self._models.guide.template(frame, self.box), cut.patch
        if cut.mended:
            self.memories[0] = self.memories[1]

    def settle(self, frame: Frame, patch: Patch, verified: bool, learn: bool) -> None:
        """Take this as the frame's final mask."""
        self.box, prediction, self.prediction = patch.box, self.prediction, None
        self.propagation.settle(frame, patch, learn * COLOUR_RATES[verified])
        if learn:
            prediction = prediction or self._models.guide.predict(frame, [Query(self.box, self.template)])[0]
            self.memory.add(*self._models.sample(prediction, patch), verified)


def follow(models: Models, frame: Frame, tracks: Sequence[MaskTrack]) -> list[Patch | None]:
    """Each track's mask in the next frame, or None if it is not there. The networks see all of them in one batch."""
    if not tracks:
        return []
    boxes, predictions = _locate(models.guide, frame, tracks)
    crops, keys, fused = (
        torch.cat([models.tensor(each) for each in parts])
        for parts in zip(*(each.features for each in predictions), strict=True)
    )
    scores = torch.cat([track.memory.scores(each[None].float()) for track, each in zip(tracks, keys, strict=True)])
    for track, prediction in zip(tracks, predictions, strict=True):
        track.prediction = prediction
    if models.uses_sam:
        patches = list(
            map(_recalled, [models] * len(tracks), [frame] * len(tracks), tracks, boxes, scores.cpu().numpy())
        )
    else:
        logits = models.network.segment_guided(crops, fused.float(), scores).cpu().numpy()
        patches = [
            _blended(frame, prediction, each, track.propagation.into(frame, box))
            for track, box, prediction, each in zip(tracks, boxes, predictions, logits, strict=True)
        ]
    for track, patch in zip(tracks, patches, strict=True):
        if patch and patch.area:
            track.moved_to(patch.box)
    return patches


def _locate(
    guide: NetworkEngine, frame: Frame, tracks: Sequence[MaskTrack]
) -> tuple[list[Box], list[NetworkPrediction]]:
    """Where each object is, at the size that it had, and a prediction that is centred there."""
    boxes = [track.expected for track in tracks]
    found = guide.predict(frame, [Query(box, track.template) for box, track in zip(boxes, tracks, strict=True)])
    moved = [i for i, each in enumerate(found) if each.presence > 0.5 and 0 < each.box.iou(boxes[i]) < RECENTRE]
    for i, again in zip(
        moved, guide.predict(frame, [Query(found[i].box, tracks[i].template) for i in moved]), strict=True
    ):
        boxes[i], found[i] = Box.from_centre(*again.box.centre, *boxes[i][2:]), again
    return boxes, found


def _blended(frame: Frame, prediction: NetworkPrediction, logits: np.ndarray, carried: Carried) -> Patch | None:
    if prediction.presence < MIN_PRESENCE and carried.agreement < MIN_AGREEMENT:
        return None
    logits = reframe(logits, prediction.window, carried.window, (SIZE, SIZE)) + carried.logits + BIAS
    return Patch.of_logits(tidied(logits, (1,)), carried.window, frame.size, prediction.score)


def _recalled(models: Models, frame: Frame, track: MaskTrack, box: Box, scores: np.ndarray) -> Patch | None:
    """SAM's mask, with the appearance model's opinion added."""
    box = box.scaled(1.3).intersection(Box(0, 0, *frame.size))
    cut = Cutter(models.sam, frame, [box]).recall(box, track.memories) if min(box[2:]) >= 1 else None
    if cut is None or not cut.patch.area:
        return None
    assert cut.memory and track.prediction
    if (patch := cut.patch).score > MEMORABLE:
        track.memories[1] = cut.memory
    opinion = reframe(GUIDANCE * (scores.clip(0, 1) - 0.5), track.prediction.window, patch.box, patch.mask.shape[::-1])
    return Patch(patch.logits + opinion, patch.box.x, patch.box.y, patch.score)
