"""Joins the two sweeps and the straight line into one path, trusting each as far as the evidence goes.

Everything is measured from the straight line, in units of the box's size. So where neither sweep saw anything,
nothing pulls the path away from that line. And where the keyframes lie along a line themselves, as a pedestrian's
do, it takes strong evidence.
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
    own_error: float = 1.0
    far_error: float = 0.8
    lasting: float = 0.51  # the share of that error which fades only linearly across the gap
    fading: float = 2.2  # the frames over which the rest fades

    # The logarithm of a sighting's variance is the sum of these, each times its evidence.
    base: float = 1.0
    deviation: float = 1.6
    doubt: float = 4.3
    absence: float = 24.4
    miss: float = 3.2
    smallness: float = 2.9
    occlusion: float = 11.9
    stray: float = 1.5
    # And these, where another labelled object crosses this one.
    crowd: float = 1.5
    crowd_lost: float = 8.0  # neither sweep arrives
    crowd_confused: float = 8.0  # the network disagrees with the very keyframe that it was shown

    # The logarithms of the path's stiffness and of its pull to the line, for the centre and for the size.
    stiffness: tuple[float, float] = (2.5, 2.5)
    stiffness_by_swing: tuple[float, float] = (-2.9, -3.6)
    pull: tuple[float, float] = (-0.7, 3.3)
    pull_by_bend: tuple[float, float] = (-2.0, -3.5)
    pull_by_mean_bend: tuple[float, float] = (-4.9, -1.3)
    travel: float = 4.9  # how much the sweeps' agreed distance from the line adds to the keyframes' bend

    # A box's score is exp(-x), where x is the sum of these, each times its evidence.
    loss: tuple[float, float, float, float] = (0.02, 16.0, 0.23, 0.29)


SETTINGS = Settings()
SEEN = 0.75
"""In a frame where no sweep's score times its presence reaches this, the object is more or less hidden."""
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
    second = np.where(np.arange(steps + 1)[:, None] > steps - len(gap.backward), sightings[1], sightings[0])
    bend = gap.bend + settings.travel * _travel(sightings[0], second, line)
    forward = _corrected(sightings[0], line, len(gap.forward), hidden, bend, settings)
    backward = _corrected(sightings[1, ::-1], line[::-1], len(gap.backward), hidden, bend, settings)
    corners, weights = (np.stack([one, other[::-1]]) for one, other in zip(forward, backward, strict=True))
    weights *= np.exp(-_crowd_doubt(sightings, line, gap, settings))[:, None, None]

    unit = _sizes(line).mean(0)
    weight = weights.sum(0) + 1e-12
    offsets = _centres(((corners - line) * weights).sum(0) / weight) / unit
    variances = np.tile(1 / weight[:, :2] + 1 / weight[:, 2:], 2)
    offsets, variances = _bridge(offsets, variances, bend, gap.last is not None, settings)
    boxes = _boxes(_centres(line)[1:-1] + offsets * unit, gap)

    doubt, stakes = 1 - sightings[:, 1:-1, 8:].prod(-1).max(0), min(bend.mean(), 1) ** 0.5
    apart = 1 - overlaps(*(_as_boxes(each[1:-1, :4]) for each in (sightings[0], second)))
    evidence = [np.ones(steps - 1), np.sqrt(variances).mean(1), stakes * apart, stakes * doubt]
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
    sightings: np.ndarray, line: np.ndarray, reached: int, hidden: float, bend: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """A sweep's corners less its errors on the two keyframes, and each one's weight. Rows are in the sweep's order."""
    corners, deviations, score, presence = np.split(sightings, (4, 8, 9), 1)
    steps, sizes, boxes = len(line) - 1, _sizes(corners), _as_boxes(corners)
    along = np.linspace(0, 1, steps + 1)[:, None]
    arrival = overlaps(boxes[-1], _as_boxes(line[-1])) if reached > steps else UNKNOWN_ARRIVAL

    errors = ((corners - line) / sizes).clip(-0.5, 0.5)
    share = along * (settings.lasting + (1 - settings.lasting) * np.exp((along - 1) * steps / settings.fading))
    drift = settings.own_error * share[::-1] * errors[0] + settings.far_error * min(2 * arrival, 1) * share * errors[-1]

    shrink = np.log(_sizes(line)[:, :2] / sizes[:, :2]).sum(1, keepdims=True).clip(0, 1)
    strayed = np.square((corners - line) / _sizes(line)).mean(1, keepdims=True)
    log_variances = (
        settings.base
        + settings.deviation * np.log(deviations / sizes + 0.003)
        + settings.doubt * np.log(1.02 - score.clip(0, 1))
        + settings.absence * (1 - presence)
        + settings.miss * along * (1 - arrival)  # a sweep that missed the far keyframe went wrong on the way
        + settings.smallness * np.log1p(30 / _sizes(line))
        + settings.occlusion * hidden * shrink  # on its way behind an occluder, the object's box is cut
        + settings.stray * np.log1p(strayed / (2 * (bend.mean() + 0.01) ** 2 + 1e-3))
    )
    return corners - drift * sizes, np.exp(-log_variances.clip(-20, 20)) * (presence > 0)


def _crowd_doubt(sightings: np.ndarray, line: np.ndarray, gap: Gap, settings: Settings) -> np.ndarray:
    """What is added to each sweep's log variance because it may have gone off with another object."""
    (forward_start, forward_end), (backward_end, backward_start) = overlaps(
        _as_boxes(sightings[:, [0, -1], :4]), _as_boxes(line[[0, -1]])
    )
    lost = 1 - max(forward_end, backward_end * (len(gap.backward) == len(line)))
    confused = 1 - np.array([forward_start, backward_start])
    return min(2 * gap.covered, 1) * (settings.crowd + settings.crowd_lost * lost + settings.crowd_confused * confused)


def _travel(forward: np.ndarray, backward: np.ndarray, line: np.ndarray) -> float:
    """How far from the line both sweeps are sure that the object went. An occluder moves one side, and not both."""
    offsets = ((forward[:, :4] + backward[:, :4]) / 2 - line) / _sizes(line)
    low, high = offsets[:, :2], offsets[:, 2:]
    distance = ((low * high > 0) * np.minimum(abs(low), abs(high))).sum(1)
    sure = np.minimum(forward[:, 8:].prod(1), backward[:, 8:].prod(1))
    return float(np.mean(distance * (sure * overlaps(_as_boxes(forward[:, :4]), _as_boxes(backward[:, :4]))) ** 4))


def _bridge(
    offsets: np.ndarray, variances: np.ndarray, bend: np.ndarray, closed: bool, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest offsets inside the gap, and their variances, for a random walk that is 0 on the keyframes."""
    offsets, variances = offsets[1:-1], variances[1:-1]
    swing = np.average(offsets**2, 0, 1 / (variances + 1e-3)) + 1e-4
    stiffness = np.exp(np.repeat(settings.stiffness, 2) + np.repeat(settings.stiffness_by_swing, 2) * np.log(swing) / 2)
    pull = np.exp(
        np.repeat(settings.pull, 2)
        + np.repeat(settings.pull_by_bend, 2) * np.log(bend + 0.03)
        + np.repeat(settings.pull_by_mean_bend, 2) * np.log(bend.mean() + 0.01)
    ) / (1 + swing)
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
