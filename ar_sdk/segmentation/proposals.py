"""Chooses the prominent objects among a detector's boxes and the regions that move."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.results import Detection
from ar_sdk.segmentation.motion import Motion
from ar_sdk.segmentation.patches import Patch

Detector = Callable[[np.ndarray], Iterable[Detection]]
"""Takes a uint8 RGB frame."""

MIN_CONFIDENCE = 0.5
SMALL, LARGE = 0.005, 0.15
"""Size is judged against the largest subject's, taken to be between these shares of the frame."""
STILL = 0.5
"""The score of a sure detection of that size which does not move."""
VEHICLES, PARKED = {"bicycle", "car", "motorcycle", "bus", "truck", "boat"}, 0.45
"""The same for a vehicle. Parked ones line most streets, so its size is judged against the largest subject's."""
CROWD = 6
"""Still objects of one class and a like size share their score, once there are more than this many."""
SCENERY = {
    *("traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "chair", "couch", "potted plant", "bed"),
    *("dining table", "toilet", "tv", "sink", "refrigerator", "oven", "clock", "vase", "backpack", "handbag", "tie"),
}
"""COCO's classes that furnish a scene or dress a person. They count for a third."""
UNNAMED = 0.5
"""How much of its saliency counts for a moving region that the detector has no box for."""


@dataclass(eq=False)
class Proposal:
    detection: Detection
    since: int  # the first frame in which it was seen and was no object's
    motion: Motion
    saliency: float | None = None
    score: float = 0.0
    embedding: np.ndarray = field(default_factory=lambda: np.empty(0))  # empty unless it could matter
    earlier: np.ndarray | None = None  # the embedding of the bystander that was in its place

    @property
    def box(self) -> Box:
        return self.detection.box

    def accepts(self, patch: Patch) -> bool:
        """Whether the mask is that of a thing. For a region with no class, it has to be what moved."""
        if self.detection.confidence > 0:
            return True
        return patch.score > 0.7 and patch.box.iou(self.box) > 0.5 and self.motion.carries(patch)


def covered(box: Box, other: Box) -> float:
    """The share of `box` that lies inside `other`."""
    shared = box.intersection(other)
    return shared.w * shared.h / (box.w * box.h)


def _area(box: Box) -> float:
    return box.w * box.h


def _distinct(detections: Iterable[Detection], frame: Box) -> list[Detection]:
    kept = list[Detection]()
    for found in sorted((Detection(*each) for each in detections), key=lambda each: -each.confidence):
        if found.confidence >= MIN_CONFIDENCE:
            box = as_box(found.box, (int(frame.w), int(frame.h))).intersection(frame)
            if min(box.w, box.h) >= 4 and all(box.iou(other.box) < 0.6 for other in kept):
                kept.append(found._replace(box=box))
    return kept


def _continued(found: Detection, motion: Motion, bystanders: Sequence[Proposal], now: int) -> Proposal:
    """A bystander that stirs for a moment is still one, so its saliency is averaged with what it had."""
    proposal = Proposal(found, now, motion, motion.of(found.box) if motion.known else None)
    before = max(bystanders, key=lambda each: each.box.iou(found.box), default=None)
    if before and before.box.iou(found.box) > 0.5:
        proposal.since, proposal.earlier = before.since, before.embedding if before.embedding.size else None
        if before.saliency is not None and proposal.saliency is not None:
            proposal.saliency = (before.saliency + proposal.saliency) / 2
    return proposal


def propose(
    detections: Iterable[Detection],
    motion: Motion,
    classes: Collection[str] | None,
    followed: Sequence[Box],
    bystanders: Sequence[Proposal],
    now: int,
) -> list[Proposal]:
    """Proposals, best first. The score is the paper's sum of confidence and saliency.

    DETR is as sure of a distant spectator as of the subject, so its confidence is weighted by the object's size and
    company, unless the caller has named the classes that matter. `bystanders` are the last proposals left over.
    """
    kept, frame = _distinct(detections, motion.frame), _area(motion.frame)
    proposals = [_continued(each, motion, bystanders, now) for each in kept if not classes or each.label in classes]
    subjects = [_area(each.box) * each.confidence**2 for each in kept if each.label not in SCENERY]
    largest = max([SMALL * frame, *subjects, *map(_area, followed)])

    def size(box: Box, limit: float = LARGE) -> float:
        return math.sqrt(min(_area(box) / min(largest, limit * frame), 1))

    for each in proposals:
        found = each.detection
        peers = sum(other.label == found.label and 0.4 < _area(other.box) / _area(found.box) < 2.5 for other in kept)
        weight = PARKED * size(found.box, 1) if found.label in VEHICLES else STILL * size(found.box)
        weight = 1 if classes else weight * found.confidence * min(CROWD / peers, 1)
        each.score = weight * found.confidence + (each.saliency or 0) * min(2 * size(found.box), 1)
        each.score /= 3 if found.label in SCENERY and not classes else 1
    moving = [box.scaled(1.3) for box in (*followed, *(each.box for each in proposals if (each.saliency or 0) > 0.1))]
    for box in () if classes else motion.regions():
        # What moves next to a moving object is its shadow, its dust or a limb.
        if all(covered(box, other) <= 0.1 for other in moving) and all(box.iou(each.box) < 0.3 for each in kept):
            score = UNNAMED * motion.of(box) * size(box)
            proposals.append(Proposal(Detection(box, 0.0), now, motion, score=score))
    return sorted(proposals, key=lambda proposal: -proposal.score)
