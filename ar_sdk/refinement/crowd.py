"""What the other objects in a frame mean for one of them."""

import numpy as np

from ar_sdk.core.boxes import Box, overlaps
from ar_sdk.models.config import WINDOW

MARGIN = 0.1
"""How much better a box has to fit a neighbour than its own object, in IoU, to count as the neighbour's."""
CAUTION = 0.5
"""How much of its correction an object gets while it has a neighbour."""
FAIR, CLOSE = 0.85, 0.93
"""The IoUs of a tracker that gets all of `least_share`, and of one that gets none."""


def neighbours_of(index: int, boxes: np.ndarray) -> list[Box]:
    """The other boxes, of `boxes` (N, 4), that reach into this one's window."""
    near = overlaps(boxes, np.array(Box(*boxes[index]).scaled(WINDOW))) > 0
    near[index] = False
    return [Box(*row) for row in boxes[near].tolist()]


def is_taken(box: Box, own: Box, neighbours: list[Box]) -> bool:
    return any(box.iou(other) > box.iou(own) + MARGIN for other in neighbours)


def least_share(score: float, coarse_score: float) -> float:
    """The mixer has met only simulated crowds, and moves a real detector's boxes too little."""
    return CAUTION * score * min(max((CLOSE - coarse_score) / (CLOSE - FAIR), 0.0), 1.0)


def free_shares(box: Box, neighbours: list[Box]) -> list[float]:
    """How much of the left, top, right and bottom no neighbour covers. A covered side may be hidden, or be theirs."""
    shares = [1.0] * 4
    for other in neighbours:
        shared = box.intersection(other)
        for side, (own, edge) in enumerate(zip(box.corners, shared.corners, strict=True)):
            if shared.w * shared.h > 0 and abs(own - edge) < 1e-6:
                shares[side] = min(shares[side], 1 - (shared.w / box.w if side % 2 else shared.h / box.h))
    return shares
