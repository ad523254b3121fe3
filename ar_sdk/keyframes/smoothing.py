"""Joins the two sweeps and the straight line into one path, trusting each as far as the evidence goes.

Everything is measured from the straight line, in units of the box's size. So where neither sweep saw anything,
nothing pulls the path away from that line.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box, overlaps
from ar_sdk.keyframes.gaps import Gap


@dataclass(frozen=True)
class Settings:
    """Chosen for the best IoU on sequences that the network was not trained on, some of them with occluders added."""

    # A sweep's error on a keyframe is taken off the frames near it.
    own_error: float = 1.1
    far_error: float = 0.64
    lasting: float = 0.34  # the share of that error which fades only linearly across the gap
    fading: float = 6.2  # the frames over which the rest fades

    # The logarithm of a sighting's variance is the sum of these, each times its evidence.
    base: float = 2.4
    deviation: float = 0.92
    doubt: float = 4.5
    absence: float = 19.1
    miss: float = 4.0
    distance: float = 0.28
    smallness: float = 1.8
    hidden_shrink: float = 8.6
    hidden_stray: float = 1.2

    # The logarithms of the path's stiffness and of its pull to the line, for the centre and for the size.
    stiffness: tuple[float, float] = (2.2, 1.5)
    stiffness_by_bend: tuple[float, float] = (-0.5, -0.6)
    stiffness_by_swing: tuple[float, float] = (-2.0, -2.7)
    pull: tuple[float, float] = (0.5, 3.7)
    pull_by_bend: tuple[float, float] = (-1.7, -1.6)

    # A box's score is exp(-x), where x is the sum of these, each times its evidence.
    loss: tuple[float, float, float, float] = (0.03, 7.4, 0.22, 0.05)


SETTINGS = Settings()
SEEN = 0.75
"""In a frame where no sweep's score times its presence reaches this, the object is more or less hidden."""
UNKNOWN_BEND = (0.5, 0.5, 0.2, 0.2)
UNKNOWN_ARRIVAL = 0.8
REACH = 0.25
"""A new keyframe mends the frames within this share of the gap's length."""


class Path(NamedTuple):
    """The frames inside a gap."""

    frames: range
    boxes: list[Box]
    scores: list[float]
    needs: list[float]  # the loss that a keyframe on each frame could mend


def smooth(gap: Gap, settings: Settings = SETTINGS) -> Path:
    steps = gap.end - gap.start
    line = np.linspace(gap.first.corners, (gap.last or gap.first).corners, steps + 1)
    sightings = np.stack([_padded(gap.forward.sightings, line), _padded(gap.backward.sightings, line[::-1])[::-1]])
    sightings[..., :4] = _beyond_frame(sightings[..., :4], line, gap.frame_size)
    hidden = 1 - min((sightings[:, : gap.final - gap.start + 1, 8:].prod(-1).max(0)).min() / SEEN, 1)
    forward = _corrected(sightings[0], line, len(gap.forward), hidden, settings)
    backward = _corrected(sightings[1, ::-1], line[::-1], len(gap.backward), hidden, settings)
    corners, weights = (np.stack([one, other[::-1]]) for one, other in zip(forward, backward, strict=True))

    unit = _sizes(line).mean(0)
    weight = weights.sum(0) + 1e-12
    offsets = _centres(((corners - line) * weights).sum(0) / weight) / unit
    variances = np.tile(1 / weight[:, :2] + 1 / weight[:, 2:], 2)
    offsets, variances = _bridge(offsets, variances, _bend(gap), gap.last is not None, settings)
    boxes = _boxes(_centres(line)[1:-1] + offsets * unit, gap)

    seen = _as_boxes(corners[:, 1:-1])
    evidence = [
        np.ones(steps - 1),
        np.sqrt(variances).mean(1),
        1 - overlaps(seen[0], seen[1] if len(gap.backward) > steps else boxes),
        1 - sightings[:, 1:-1, 8].max(0),
    ]
    scores = np.exp(-np.dot(settings.loss, evidence))
    return Path(
        range(gap.start + 1, gap.end), [Box(*box) for box in boxes.tolist()], scores.tolist(), _needs(scores).tolist()
    )


def _sizes(corners: np.ndarray) -> np.ndarray:
    """The width or height that goes with each side."""
    return np.tile(np.maximum(corners[..., 2:] - corners[..., :2], 1), 2)


def _centres(corners: np.ndarray) -> np.ndarray:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def _as_boxes(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)


def _padded(sightings: np.ndarray, line: np.ndarray) -> np.ndarray:
    """With a sighting of nothing for each frame that the sweep did not reach."""
    rest = line[len(sightings) :]
    return np.vstack([sightings, np.hstack([rest, _sizes(rest), np.zeros((len(rest), 2))])])


def _beyond_frame(corners: np.ndarray, line: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """The network stops at the frame's edge. Where the keyframes go beyond it, such a side keeps the line's size."""
    signs, edges = np.array([-1, -1, 1, 1]), np.array([0, 0, *frame_size])
    cut = (signs * (line - edges) > 1) & (signs * (corners - edges) > -0.1 * _sizes(line))
    opposite = np.roll(corners, 2, -1) + signs * _sizes(line)
    return np.where(cut, np.where(np.roll(cut, 2, -1), line, opposite), corners)


def _corrected(
    sightings: np.ndarray, line: np.ndarray, reached: int, hidden: float, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """A sweep's corners less its errors on the two keyframes, and each one's weight. Rows are in the sweep's order."""
    corners, deviations, score, presence = np.split(sightings, (4, 8, 9), 1)
    steps, sizes, boxes = len(line) - 1, _sizes(corners), _as_boxes(corners)
    along = np.linspace(0, 1, steps + 1)[:, None]
    on_line = overlaps(boxes, _as_boxes(line))[:, None]
    arrival = on_line[-1, 0] if reached > steps else UNKNOWN_ARRIVAL

    errors = ((corners - line) / sizes).clip(-0.5, 0.5)
    share = along * (settings.lasting + (1 - settings.lasting) * np.exp((along - 1) * steps / settings.fading))
    drift = settings.own_error * share[::-1] * errors[0] + settings.far_error * min(2 * arrival, 1) * share * errors[-1]

    shrink = np.log(_sizes(line)[:, :2] / sizes[:, :2]).sum(1, keepdims=True).clip(0, 1)
    log_variances = (
        settings.base
        + settings.deviation * np.log(deviations / sizes + 0.003)
        + settings.doubt * np.log(1.02 - score.clip(0, 1))
        + settings.absence * (1 - presence)
        + settings.miss * along * (1 - arrival)  # a sweep that missed the far keyframe went wrong on the way
        + settings.distance * np.log1p(steps * along * (1 - along))
        + settings.smallness * np.log1p(30 / _sizes(line))
        + hidden * (settings.hidden_shrink * shrink + settings.hidden_stray * (1 - on_line))  # an occluder cuts boxes
    )
    return corners - drift * sizes, np.exp(-log_variances.clip(-20, 20)) * (presence > 0)


def _bend(gap: Gap) -> np.ndarray:
    """How far from straight the keyframes say that the motion is: where the neighbouring gaps' motion would end."""
    if not (gap.last and gap.neighbours):
        return np.array(UNKNOWN_BEND)
    ends = np.array([gap.first.corners, gap.last.corners])
    first, last = _centres(ends)
    misses = []
    for frame, box in gap.neighbours:
        near, centre = (gap.start, first) if frame < gap.start else (gap.end, last)
        velocity = (_centres(np.array([box.corners]))[0] - centre) / (frame - near)
        misses.append(velocity * (gap.end - gap.start) - (last - first))
    return np.sqrt(np.square(misses).mean(0)) / _sizes(ends).mean(0)


def _bridge(
    offsets: np.ndarray, variances: np.ndarray, bend: np.ndarray, closed: bool, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest offsets inside the gap, and their variances, for a random walk that is 0 on the keyframes."""
    offsets, variances, log_bend = offsets[1:-1], variances[1:-1], np.log(bend + 0.03)
    swing = np.average(offsets**2, 0, 1 / (variances + 1e-3)) + 1e-4
    stiffness = np.exp(
        np.repeat(settings.stiffness, 2)
        + np.repeat(settings.stiffness_by_bend, 2) * log_bend
        + np.repeat(settings.stiffness_by_swing, 2) * np.log(swing) / 2
    )
    pull = np.exp(np.repeat(settings.pull, 2) + np.repeat(settings.pull_by_bend, 2) * log_bend) / (1 + swing)
    own = np.stack([1 / variances + pull, offsets / variances], 1)
    before, after = _carried(own, stiffness, True), _carried(own[::-1], stiffness, closed)[::-1]
    precision, information = (before + own + after).swapaxes(0, 1)
    return information / precision, 1 / precision


def _carried(own: np.ndarray, stiffness: np.ndarray, pinned: bool) -> np.ndarray:
    """An information filter: the precision, and the precision times the mean, that earlier frames give each frame."""
    carried = np.zeros_like(own)
    carried[0, 0] = stiffness * pinned
    for index in range(1, len(own)):
        known = carried[index - 1] + own[index - 1]
        carried[index] = known * stiffness / (stiffness + known[0])
    return carried


def _boxes(centres: np.ndarray, gap: Gap) -> np.ndarray:
    """Boxes that go no further beyond the frame's edge than the keyframes do."""
    keyframes = np.array([gap.first.corners, (gap.last or gap.first).corners, (0, 0, *gap.frame_size)])
    low, high = keyframes[:, :2].min(0), keyframes[:, 2:].max(0)
    least = np.minimum(_as_boxes(keyframes)[:, 2:].min(0), 1)
    near = (centres[:, :2] - centres[:, 2:] / 2).clip(low, high - least)
    return np.hstack([near, np.maximum(np.minimum(centres[:, :2] + centres[:, 2:] / 2, high) - near, least)])


def _needs(scores: np.ndarray) -> np.ndarray:
    """The loss round each frame, under a triangular window, by two running sums."""
    half, needs = round(REACH * len(scores) / 2), 1 - scores
    for _ in range(2):
        sums = np.pad(needs, (half + 1, half)).cumsum()
        needs = sums[2 * half + 1 :] - sums[: -2 * half - 1]
    return needs / (2 * half + 1)
