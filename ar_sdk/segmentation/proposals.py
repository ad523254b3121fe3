"""Chooses the prominent objects among a detector's boxes and the regions that move."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.results import Detection
from ar_sdk.segmentation.motion import Motion

Detector = Callable[[np.ndarray], Iterable[Detection]]
"""Takes a uint8 RGB frame."""

MIN_CONFIDENCE = 0.5
SMALL, LARGE = 0.005, 0.15
"""Size is judged against the largest detection's, taken to be between these shares of the frame."""
UNNAMED = 0.5
"""How much of its saliency counts for a moving region that the detector has no box for."""
MAX_PROPOSALS = 40


class Proposal(NamedTuple):
    detection: Detection
    score: float


def covered(box: Box, other: Box) -> float:
    """The share of `box` that lies inside `other`."""
    shared = box.intersection(other)
    return shared.w * shared.h / (box.w * box.h)


def _share(box: Box, frame: Box) -> float:
    return box.w * box.h / (frame.w * frame.h)


def propose(detections: Iterable[Detection], motion: Motion, classes: Collection[str] | None) -> list[Proposal]:
    """Proposals, best first. The score is the paper's sum of confidence and saliency.

    DETR is as sure of a distant spectator as of the subject, so its confidence is weighted by the object's size, unless
    the caller has named the classes that matter.
    """
    frame, kept = motion.frame, list[Detection]()
    for found in sorted((Detection(*each) for each in detections), key=lambda each: -each.confidence):
        box = (
            as_box(found.box, (int(frame.w), int(frame.h))).intersection(frame)
            if found.confidence >= MIN_CONFIDENCE
            else None
        )
        if box and min(box.w, box.h) >= 4 and all(box.iou(other.box) < 0.6 for other in kept):
            kept.append(found._replace(box=box))

    largest = min(max([SMALL, *(_share(found.box, frame) for found in kept)]), LARGE)

    def score(found: Detection) -> float:
        size = min(_share(found.box, frame) / largest, 1) ** 0.5
        return found.confidence * (1 if classes else 0.42 * size) + motion.of(found.box) * min(3 * size, 1)

    proposals = [Proposal(found, score(found)) for found in kept if not classes or found.label in classes]
    for box in () if classes else motion.regions():
        # What moves next to a moving object is its shadow, its dust or a limb.
        beside = any(
            covered(box, p.detection.box.scaled(1.3)) > 0.1 and motion.of(p.detection.box) > 0.1 for p in proposals
        )
        if not beside and all(box.iou(found.box) < 0.3 for found in kept):
            proposals.append(Proposal(Detection(box, 0.0), UNNAMED * motion.of(box)))
    return sorted(proposals, key=lambda proposal: -proposal.score)[:MAX_PROPOSALS]
