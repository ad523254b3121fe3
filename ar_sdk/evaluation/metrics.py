"""The one-pass measures of OTB and LaSOT, and the interval on a gain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import overlaps

OVERLAPS = np.linspace(0, 1, 21)
PIXELS = 20
SIDES = 0.2
MIN_SEQUENCES = 8
"""Gains are skewed, and fewer sequences than this say too little of their spread."""


@dataclass(frozen=True)
class Protocol:
    """A family of measures. Each sequence gives a tally, and tallies add up to that of a set of sequences."""

    titles: dict[str, str]
    """Each measure's name in print. The first is the headline, and is the mean of the curve."""
    thresholds: np.ndarray
    curve_title: str
    figures: Callable[[np.ndarray], dict[str, float]]
    curve: Callable[[np.ndarray], np.ndarray]

    @property
    def headline(self) -> str:
        return next(iter(self.titles))


class Scores(NamedTuple):
    """Each from 0 to 100. Frames where the object is absent are left out."""

    success: float  # the mean of the success curve
    precision: float  # the share of centres within PIXELS of the truth's
    normalised_precision: float  # the share within SIDES of it, measured in the true box's width and height
    average_overlap: float  # mean IoU, without the given first frame


def success_curve(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The share of frames whose IoU is above each of OVERLAPS."""
    return 100 * (overlaps(boxes, truth)[truth[:, 2] > 0, None] > OVERLAPS).mean(0)


def score(boxes: np.ndarray, truth: np.ndarray) -> Scores:
    boxes, truth = boxes[truth[:, 2] > 0], truth[truth[:, 2] > 0]
    centres, true_centres = (each[:, :2] + (each[:, 2:] - 1) / 2 for each in (boxes, truth))
    relative = centres / truth[:, 2:] - true_centres / truth[:, 2:]  # in the toolkits' order, so that ties fall alike
    return Scores(
        float(success_curve(boxes, truth).mean()),
        100 * float(np.mean(np.linalg.norm(centres - true_centres, axis=1) <= PIXELS)),
        100 * float(np.mean(np.linalg.norm(relative, axis=1) <= SIDES)),
        100 * float(overlaps(boxes, truth)[1:].mean()),
    )


def tally(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Every sequence counts alike, however long it is."""
    return np.array([1, *score(boxes, truth), *success_curve(boxes, truth)])


def _figures(tally: np.ndarray) -> dict[str, float]:
    return dict(zip(Scores._fields, (tally[1:5] / tally[0]).tolist(), strict=True))


def _curve(tally: np.ndarray) -> np.ndarray:
    return tally[5:] / tally[0]


ONE_PASS = Protocol(
    dict(zip(Scores._fields, ("Success", "Precision", "Normalised precision", "Average overlap"), strict=True)),
    OVERLAPS,
    "Frames above it, %",
    _figures,
    _curve,
)


def interval(gain: float, without_each: np.ndarray) -> tuple[float, float] | None:
    """The 95% interval of a gain, from its value with each sequence left out. For a mean, this is Student's."""
    from scipy.stats import t

    if (count := len(without_each)) < MIN_SEQUENCES:
        return None
    margin = float(t.ppf(0.975, count - 1) * np.sqrt((count - 1) * without_each.var()))
    return gain - margin, gain + margin
