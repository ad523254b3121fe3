"""HOTA (Luiten et al., 2021) for many objects, under MOTChallenge's rules."""

import re
from collections.abc import Iterator

import numpy as np

from ar_sdk.core.boxes import overlaps
from ar_sdk.evaluation.metrics import Protocol
from ar_sdk.formats.annotations import Annotations

THRESHOLDS = np.arange(0.05, 0.99, 0.05)
EPSILON = np.finfo(float).eps
PEDESTRIAN = 1
DISTRACTORS = (2, 7, 8, 12)
"""MOTChallenge's classes for a person on a vehicle, a static person, a look-alike and a reflection."""
CYCLE = 6
"""A distractor in MOT20 alone."""

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One frame's true ids, its tracked ids, and the IoU of each with each."""


def _assign(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(-gains)


def _frames(name: str, truth: Annotations, tracks: Annotations, boxes: np.ndarray) -> Iterator[Pairs]:
    """What counts in each frame. Ignored truth does not, and nor does a box that lies on a distractor."""
    true, in_truth, in_tracks = truth.table, truth.by_frame(), tracks.by_frame()
    ignored = true["ignored"]
    if re.match(r"MOT(16|17|20)-", name):
        ignored = ignored | (true["category"] > PEDESTRIAN)
    forgiven = ignored & np.isin(true["category"], (*DISTRACTORS, *[CYCLE] * name.startswith("MOT20")))
    counted, none = ~ignored & ~np.isnan(true["box"][:, 0]), np.zeros(0, int)
    true_ids, ids = (np.unique(table["id"], return_inverse=True)[1] for table in (true, tracks.table))
    for frame in sorted({*in_truth, *in_tracks}):
        rows, columns = in_truth.get(frame, none), in_tracks.get(frame, none)
        columns = columns[~np.isnan(boxes[columns, 0])]
        ious = overlaps(true["box"][rows, None], boxes[None, columns])
        near = np.where(ious >= 0.5 - EPSILON, ious, 0)
        matched, matches = _assign(near)
        kept = np.ones(len(columns), bool)
        kept[matches[(near[matched, matches] > 0) & forgiven[rows[matched]]]] = False
        yield true_ids[rows[counted[rows]]], ids[columns[kept]], ious[counted[rows]][:, kept]


def tally(name: str, truth: Annotations, tracks: Annotations, boxes: np.ndarray) -> np.ndarray:
    """For each threshold: the matches, the misses and false boxes, and the matches' summed association and IoU.

    `boxes` stand in for those of the rows of `tracks`.
    """
    frames = list(_frames(name, truth, tracks, boxes))
    true_lengths, lengths = (np.bincount(np.concatenate([frame[side] for frame in frames])) for side in (0, 1))

    def jaccard(shared: np.ndarray, true_ids: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return shared / (true_lengths[true_ids] + lengths[ids] - shared)

    # Each frame's boxes are matched in favour of the pairs of tracks that overlap most over the whole video.
    together = np.zeros((len(true_lengths), len(lengths)))
    for true_ids, ids, ious in frames:
        rivalry = ious.sum(0) + ious.sum(1, keepdims=True) - ious
        together[np.ix_(true_ids, ids)] += np.divide(ious, rivalry, out=np.zeros_like(ious), where=rivalry > EPSILON)
    matches = []
    for true_ids, ids, ious in frames:
        pairs = np.ix_(true_ids, ids)
        rows, columns = _assign(jaccard(together[pairs], *pairs) * ious)
        matches.append((true_ids[rows], ids[columns], ious[rows, columns]))
    true_ids, ids, ious = map(np.concatenate, zip(*matches, strict=True))

    sums = []
    for threshold in THRESHOLDS:
        good = ious >= threshold - EPSILON
        links, shared = np.unique(np.stack([true_ids[good], ids[good]]), axis=1, return_counts=True)
        errors = true_lengths.sum() + lengths.sum() - 2 * good.sum()
        sums.append((good.sum(), errors, (shared * jaccard(shared, *links)).sum(), ious[good].sum()))
    return np.transpose(sums)


def _curves(tally: np.ndarray) -> dict[str, np.ndarray]:
    matches, errors, association, ious = tally
    detection, association = matches / np.maximum(matches + errors, 1), association / np.maximum(matches, 1)
    return {
        "hota": 100 * np.sqrt(detection * association),
        "detection": 100 * detection,
        "association": 100 * association,
        "localisation": 100 * np.where(matches > 0, ious / np.maximum(matches, 1), 1),
    }


def _figures(tally: np.ndarray) -> dict[str, float]:
    return {name: float(curve.mean()) for name, curve in _curves(tally).items()}


def _curve(tally: np.ndarray) -> np.ndarray:
    return _curves(tally)["hota"]


HOTA = Protocol(
    {"hota": "HOTA", "detection": "DetA", "association": "AssA", "localisation": "LocA"},
    THRESHOLDS,
    "HOTA",
    _figures,
    _curve,
)
