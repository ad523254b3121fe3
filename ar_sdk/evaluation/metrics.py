"""The one-pass measures of OTB, LaSOT and GOT-10k."""

from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import overlaps

OVERLAPS = np.linspace(0, 1, 21)
PIXELS = 20
DISTANCES = np.linspace(0, 0.5, 51)


class Scores(NamedTuple):
    """Each from 0 to 100. Frames where the object is absent are left out."""

    success: float  # the mean of the success curve
    precision: float  # the share of centres within PIXELS of the truth's
    normalised_precision: float  # the same, in the true box's sides, averaged over DISTANCES
    average_overlap: float  # mean IoU, without the given first frame


def success_curve(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The share of frames whose IoU is above each of OVERLAPS."""
    return 100 * (overlaps(boxes, truth)[truth[:, 2] > 0, None] > OVERLAPS).mean(0)


def score(boxes: np.ndarray, truth: np.ndarray) -> Scores:
    boxes, truth = boxes[truth[:, 2] > 0], truth[truth[:, 2] > 0]
    offsets = boxes[:, :2] + boxes[:, 2:] / 2 - truth[:, :2] - truth[:, 2:] / 2
    return Scores(
        float(success_curve(boxes, truth).mean()),
        100 * float(np.mean(np.linalg.norm(offsets, axis=1) <= PIXELS)),
        100 * float(np.mean(np.linalg.norm(offsets / truth[:, 2:], axis=1)[:, None] <= DISTANCES)),
        100 * float(overlaps(boxes, truth)[1:].mean()),
    )


def interval(gains: np.ndarray) -> tuple[float, float] | None:
    """The 95% bootstrap interval of the mean gain over sequences. One sequence has none."""
    if len(gains) < 2:
        return None
    rng = np.random.default_rng(0)
    low, high = np.percentile([rng.choice(gains, len(gains)).mean() for _ in range(4000)], [2.5, 97.5])
    return float(low), float(high)
