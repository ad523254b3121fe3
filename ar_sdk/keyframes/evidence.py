"""What the two sweeps say of a gap, and the cues to how far each can be believed.

Everything is measured from the straight line between the keyframes, in units of its box's size, on four channels:
the centre across and down, the width and the height. Arrays have the axes (sweep, frame, channel). Each sweep's
frames are in its own order, so that one set of weights judges both.
"""

from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import overlaps
from ar_sdk.keyframes.following import COLUMNS, MIN_PRESENCE
from ar_sdk.keyframes.gaps import Gap

CUES = 57
LONGEST = 60
"""A gap of more steps is judged as one of this many, which is the longest that the smoother was fitted to."""
TRAVEL = 5
"""Keyframes along a line suggest a straight path. The sweeps' agreed distance from it counts this much against them."""
IS_SIZE = np.array([0.0, 0.0, 1.0, 1.0])


class Evidence(NamedTuple):
    """They are numpy arrays, except while the smoother is being fitted."""

    offsets: Any  # where the network saw the object
    errors: Any  # (sweep, frame, channel, 2): its errors on the two keyframes, each fading linearly across the gap
    steps: Any  # (sweep, frame, channel, 2): how the object has just moved, by the network and by the optical flow
    seen: Any  # (sweep, frame, 1): from 0, where the network did not find the object, to 1
    cues: Any  # (sweep, frame, channel, CUES)


def straight_line(gap: Gap) -> np.ndarray:
    """The corners in each frame from the gap's start to its end."""
    return np.linspace(gap.first.corners, (gap.last or gap.first).corners, gap.end - gap.start + 1)


def sizes(corners: np.ndarray) -> np.ndarray:
    """The width or height that goes with each side or channel."""
    return np.tile(np.maximum(corners[..., 2:] - corners[..., :2], 1), 2)


def channels(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1)


def _boxes(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)


def _both_ways(values: np.ndarray) -> np.ndarray:
    return np.stack([values, values[::-1]])


def _others(values: np.ndarray) -> np.ndarray:
    """The other sweep's value in the same frame."""
    return values[::-1, ::-1]


def _others_steps(steps: np.ndarray) -> np.ndarray:
    """The other sweep's step between the same two frames, turned round."""
    return -np.roll(_others(steps), 1, 1)


def _changes(values: np.ndarray) -> np.ndarray:
    return np.diff(values, axis=1, prepend=values[:, :1])


def _padded(sightings: np.ndarray, line: np.ndarray) -> np.ndarray:
    """With a sighting of nothing for each frame that the sweep did not reach."""
    rest = line[len(sightings) :]
    return np.vstack([sightings, np.hstack([rest, sizes(rest), np.zeros((len(rest), COLUMNS - 8))])])


def _beyond_frame(corners: np.ndarray, line: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """The network stops at the frame's edge. Where the keyframes go beyond it, such a side keeps the line's size."""
    signs, edges = np.array([-1, -1, 1, 1]), np.array([0, 0, *frame_size])
    cut = (signs * (line - edges) > 1) & (signs * (corners - edges) > -0.1 * sizes(line))
    opposite = np.roll(corners, 2, -1) + signs * sizes(line)
    return np.where(cut, np.where(np.roll(cut, 2, -1), line, opposite), corners)


def _scaled(lengths: np.ndarray) -> np.ndarray:
    """A logarithm that is 0 at a twentieth of the box."""
    return np.log((abs(lengths) + 0.005) / 0.05)


def _travel(offsets: np.ndarray, certainty: np.ndarray) -> float:
    """How far from the line both sweeps are sure that the object went. An occluder moves one side, and not both."""
    shift, growth = np.split(abs(offsets + _others(offsets)) / 2, 2, -1)
    return float(np.mean((shift - growth / 2).clip(0).sum(-1, keepdims=True) * certainty**4))


def gather(gap: Gap) -> Evidence:
    line = _both_ways(straight_line(gap))
    sightings = np.stack([_padded(gap.forward.sightings, line[0]), _padded(gap.backward.sightings, line[1])])
    corners, deviations, score, presence, shift, growth, scatter = np.split(sightings, (4, 8, 9, 10, 12, 14), -1)
    corners, unit, frames = _beyond_frame(corners, line, gap.frame_size), sizes(line), line.shape[1]
    along, reached = np.linspace(0, 1, frames)[:, None], presence > 0

    offsets = (channels(corners) - channels(line)) / unit
    own, far = offsets[:, :1].clip(-0.5, 0.5), offsets[:, -1:].clip(-0.5, 0.5)
    steps = _changes(offsets)
    flow = (np.concatenate([shift, growth * unit[..., :2]], -1) - _changes(channels(line))) / unit * reached
    apart = offsets - _others(offsets)
    agreement, sureness = overlaps(_boxes(corners), _boxes(_others(corners)))[..., None], score.clip(0, 1) * presence
    lengths = [
        offsets,
        abs(offsets).mean(1, keepdims=True),
        offsets[:, :1],
        offsets[:, -1:],
        _others(offsets[:, -1:]),
        apart,
        abs(apart).mean(1, keepdims=True),
        steps,
        steps - flow,
        steps - _others_steps(steps),
        flow,
        flow - _others_steps(flow),
        flow[:, 1:].sum(1, keepdims=True),  # how far the flow alone ends from the other keyframe
        flow[:, 1:].cumsum(1).std(1, keepdims=True),
        (steps - flow)[:, 1:].cumsum(1).std(1, keepdims=True),
        gap.bend + TRAVEL * _travel(offsets, agreement * np.minimum(sureness, _others(sureness))),
    ]
    by_channel = np.stack([np.broadcast_to(abs(each), offsets.shape) for each in lengths], -1)

    # Models differ in the scale of their deviations, so each counts only beside the sweep's others.
    spread = np.log(np.tile(deviations[..., :2] + deviations[..., 2:], 2) / sizes(corners) + 1e-3)
    sure = np.log(1.02 - sureness) + 1.5
    absent = np.log(1.005 - presence) / 2 + 2
    covered = _both_ways(np.pad(gap.covered, (0, frames - len(gap.covered))))[..., None]
    others = [
        spread - np.median(spread, (1, 2), keepdims=True),
        spread - _others(spread),
        np.arcsinh(10 * offsets) * IS_SIZE,
        np.arcsinh(10 * apart) * IS_SIZE,
        np.arcsinh(10 * (offsets + apart / -2)[..., 2:].sum(-1, keepdims=True)),  # an occluder cuts both sweeps' boxes
        2 * IS_SIZE - 1,
        sure,
        np.concatenate([sure[:, :1], sure[:, :-1]], 1),
        _others(sure),
        np.maximum.accumulate(sure, 1),
        np.minimum(sure, _others(sure)).max(1, keepdims=True),
        absent,
        _others(absent),
        np.minimum(absent, _others(absent)).max(1, keepdims=True),
        4 * agreement - 3,
        4 * agreement.mean(1, keepdims=True) - 3,
        _scaled(scatter),
        2 * covered,
        2 * covered.max(1, keepdims=True),
        4 * along - 2,
        8 * along * (1 - along) - 1,
        np.log(min(frames, LONGEST) / 16),
        np.log1p(30 / unit) * 2 - 1,
        2.0 * ~_others(reached),
        2.0 * (gap.last is None),
    ]
    cues = np.concatenate(
        [
            _scaled(by_channel),
            _scaled(np.broadcast_to(by_channel.mean(2, keepdims=True), by_channel.shape)),
            np.stack([np.broadcast_to(each, offsets.shape) for each in others], -1),
        ],
        -1,
        dtype=np.float32,
    )
    errors = np.stack([own * (1 - along), far * along], -1)
    seen = np.interp(presence, (MIN_PRESENCE / 2, 1), (0, 1))
    return Evidence(offsets, errors, np.stack([steps, flow], -1), seen, cues.clip(-4, 4))
