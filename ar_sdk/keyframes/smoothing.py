"""Joins the two sweeps, the optical flow and the straight line into one path, trusting each as far as it deserves.

Each of them says where the object is, or how it has just moved. A small network weighs every such statement by its
cues, and the path is the one that breaks them least. A sweep has no weight where it saw nothing, so that there the
path is as straight as it can be.
"""

from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file

from ar_sdk.core.boxes import Box
from ar_sdk.keyframes.evidence import CUES, Evidence, channels, gather, sizes, straight_line
from ar_sdk.keyframes.gaps import Gap
from ar_sdk.models.registry import packaged

WEIGHTS = "smoother.safetensors"
HIDDEN = 32
SHAPES = {"read": (CUES, HIDDEN), "bias": (HIDDEN,), "think": (HIDDEN, HIDDEN), "answer": (HIDDEN, 8), "prior": (8,)}
REACH = 0.25
"""A new keyframe mends the frames within this share of the gap's length."""


class Path(NamedTuple):
    """The frames inside a gap."""

    frames: range
    boxes: list[Box]
    scores: list[float]
    needs: list[float]  # the loss that a keyframe on each frame could mend


class Smoother(NamedTuple):
    """The weights. They are numpy arrays, except while they are being fitted."""

    read: Any
    bias: Any
    think: Any
    answer: Any
    prior: Any

    def join(self, evidence: Evidence, closed: Any, library: ModuleType = np) -> tuple[Any, Any]:
        """The path's offsets (frames, ..., 4) inside the gap, and their expected IoUs (frames, ...).

        The evidence may have axes for many gaps after its frames. `closed` is 0 where there is no last keyframe.
        """
        offsets, errors, steps, seen, cues = evidence
        hidden = library.tanh(cues @ self.read + self.bias)
        answers = (hidden + library.tanh(hidden @ self.think)) @ self.answer + self.prior
        weights = library.exp(8 * library.tanh(answers / 8))
        sighting, network, flow, pull, stiffness, loss = (weights[..., index] for index in range(6))
        offsets = offsets - (errors * (1 + library.tanh(answers[..., 6:]))).sum(-1)

        def in_frames(values: Any) -> Any:
            return (values[0] + library.flip(values[1], (0,)))[1:-1]

        def in_steps(values: Any, sign: int = 1) -> Any:
            return values[0, 1:] + sign * library.flip(values[1, 1:], (0,))

        sighting, stepped = sighting * seen**2, (seen * library.roll(seen, 1, 1)) ** 2
        stiffness = in_steps(stiffness + stepped * (network + flow))
        moves = in_steps(stepped * (network * steps[..., 0] + flow * steps[..., 1]), -1) / stiffness
        path = _solve(in_frames(sighting + pull), in_frames(sighting * offsets), list(stiffness), list(moves), closed)
        return library.stack(path), library.exp(-in_frames(loss).mean(-1))


def _solve(weights: Any, sums: Any, stiffness: list[Any], moves: list[Any], closed: Any) -> list[Any]:
    """The least-squares path that is 0 on the keyframes, by a Kalman filter forwards and its smoother backwards.

    A frame has the weight and the weighted sum of what is said of its place. A step has a stiffness and a likely move.
    """
    filtered, mean, variance = [], 0.0, 0.0
    for weight, total, stiff, move in zip(weights, sums, stiffness, moves, strict=False):
        prior = 1 / (variance + 1 / stiff)
        variance = 1 / (prior + weight)
        mean = (prior * (mean + move) + total) * variance
        filtered.append((mean, variance))
    path, stiffness[-1] = [0.0], stiffness[-1] * closed
    for (mean, variance), stiff, move in zip(filtered[::-1], stiffness[::-1], moves[::-1], strict=False):
        path.append((mean + variance * stiff * (path[-1] - move)) / (1 + variance * stiff))
    return path[:0:-1]


@cache
def _shipped() -> Smoother:
    return Smoother(**load_file(packaged(WEIGHTS)))


def smooth(gap: Gap, smoother: Smoother | None = None) -> Path:
    offsets, scores = (smoother or _shipped()).join(gather(gap), gap.last is not None)
    line = straight_line(gap)[1:-1]
    boxes = [Box(*box) for box in _boxes(channels(line) + offsets * sizes(line), gap).tolist()]
    return Path(range(gap.start + 1, gap.end), boxes, scores.tolist(), _needs(scores).tolist())


def _boxes(centres: np.ndarray, gap: Gap) -> np.ndarray:
    """Boxes that go no further beyond the frame's edge than the keyframes do."""
    keyframes = np.array([gap.first.corners, (gap.last or gap.first).corners, (0, 0, *gap.frame_size)])
    low, high = keyframes[:, :2].min(0), keyframes[:, 2:].max(0)
    least = np.minimum(channels(keyframes)[:, 2:].min(0), 1)
    near = (centres[:, :2] - centres[:, 2:] / 2).clip(low, high - least)
    return np.hstack([near, np.maximum(np.minimum(centres[:, :2] + centres[:, 2:] / 2, high) - near, least)])


def _needs(scores: np.ndarray) -> np.ndarray:
    """The loss round each frame, under a triangular window, by two running sums."""
    half, needs = round(REACH * len(scores) / 2), 1 - scores
    for _ in range(2):
        sums = np.pad(needs, (half + 1, half)).cumsum()
        needs = sums[2 * half + 1 :] - sums[: -2 * half - 1]
    return needs / (2 * half + 1)
