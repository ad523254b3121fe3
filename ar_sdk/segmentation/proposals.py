"""Chooses the prominent objects among a detector's boxes and the regions that move."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from ar_sdk.boxes import Box, as_box
from ar_sdk.networks.detector import Detection
from ar_sdk.segmentation.motion import Motion

Detector = Callable[[np.ndarray], Iterable[Detection]]
"""Takes a uint8 RGB frame."""

MIN_CONFIDENCE = 0.5
LARGE = 0.15
"""An object that fills this share of the frame is prominent by its size alone, as far as size can make it."""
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

    def score(found: Detection) -> float:
        size = (found.box.w * found.box.h / (frame.w * frame.h * LARGE)) ** 0.5
        return found.confidence * (1 if classes else 0.45 * min(size, 1)) + motion.of(found.box) * min(5 * size, 1)

    proposals = [Proposal(found, score(found)) for found in kept if not classes or found.label in classes]
    for box in () if classes else motion.regions():
        if all(covered(box, found.box) < 0.4 and covered(found.box, box) < 0.5 for found in kept):
            proposals.append(Proposal(Detection(box, 0.0), UNNAMED * motion.of(box)))
    return sorted(proposals, key=lambda proposal: -proposal.score)[:MAX_PROPOSALS]
