"""One object's box and velocity, corrected by each prediction as far as the network is sure of each side."""

import math
from dataclasses import dataclass

from ar_sdk.core.boxes import Box
from ar_sdk.engines.base import Prediction

MIN_SIDE = 2.0
UNKNOWN = 1e9
"""The variance of a side that cannot be seen."""
TYPICAL_CHANGE = 0.02
"""How much a given box's side changes, as a share of itself, over the square root of the frames since the last."""
SETTLED = 5
"""The corrections after which the velocity is known."""
USUAL_RATE = 0.12
"""How quickly the usual size adapts."""


@dataclass(frozen=True)
class Dynamics:
    """How an object is expected to move. The noises are for one frame, as shares of the box's side."""

    position_noise: float
    size_noise: float
    velocity_gain: float
    damping: float  # the share of the velocity that lasts to the next frame
    surprise: float  # how much less a side counts for being far from where it was expected
    convention: float  # the share that is kept of a given box's difference from the network's
    amodal: bool  # whether the box goes on beyond the frame's edge


class Motion:
    def __init__(self, box: Box) -> None:
        self.box = self._given = box
        self._usual = [box.w, box.h]
        self._velocity, self._corrections = [0.0, 0.0], 0
        self._agility = [1.0, 1.0]  # how much the given boxes' width and height change, beside the typical
        self._offsets = [0.0] * 4  # from the network's sides to the given box's, as shares of the box

    @property
    def can_coast(self) -> bool:
        """Whether the velocity is known well enough to go by."""
        return self._corrections >= SETTLED

    def place(self, box: Box, prediction: Prediction, frames: float) -> None:
        """Take a box that is given so many frames after the last, and what the network makes of it."""
        for axis in (0, 1) if math.isfinite(frames) else ():
            velocity = (box.centre[axis] - self._given.centre[axis]) / frames
            change = abs(math.log(box[2 + axis] / self._given[2 + axis])) / math.sqrt(frames)
            self._velocity[axis] += min(frames / 20, 0.5) * (velocity - self._velocity[axis])
            self._agility[axis] += min(frames / 20, 0.5) * (change / TYPICAL_CHANGE - self._agility[axis])
        sides = zip(box.corners, prediction.box.corners, box[2:] * 2, strict=True)
        self._offsets = [(given - found) / size for given, found, size in sides]
        self.box = self._given = box
        self._usual = [box.w, box.h]

    def predict(self, dynamics: Dynamics) -> Box:
        """Move on by a frame."""
        (x, y, w, h), (across, down) = self.box, self._velocity
        self.box, self._velocity = Box(x + across, y + down, w, h), [dynamics.damping * across, dynamics.damping * down]
        return self.box

    def move_to(self, box: Box, dynamics: Dynamics) -> None:
        """Take it that the object is at `box`, which has the predicted size, and not where it was predicted."""
        for axis in (0, 1):
            self._velocity[axis] += self._velocity_gain(dynamics) * (box[axis] - self.box[axis])
        self.box = box

    def steadied(self, box: Box) -> Box:
        """Half way to the object's usual size. The network leans towards the size that it is asked about, so a box
        that is fed straight back can swallow a neighbour, or shrink to a part."""
        return Box.from_centre(*box.centre, math.sqrt(box.w * self._usual[0]), math.sqrt(box.h * self._usual[1]))

    def correct(self, prediction: Prediction, weight: float, frame_size: tuple[int, int], dynamics: Dynamics) -> None:
        gain, self._corrections = self._velocity_gain(dynamics), self._corrections + 1
        centre, size = list(self.box.centre), list(self.box[2:])
        for axis in (0, 1):
            shift, growth = self._compare(axis, prediction, frame_size[axis], dynamics)
            centre[axis] += weight * shift
            size[axis] = max(size[axis] + weight * growth, MIN_SIDE)
            self._usual[axis] *= (size[axis] / self._usual[axis]) ** USUAL_RATE
            self._velocity[axis] += weight * gain * shift
        self.box = Box.from_centre(*centre, *size)

    def _velocity_gain(self, dynamics: Dynamics) -> float:
        return max(dynamics.velocity_gain, 1 / (self._corrections + 1.5))  # at first nothing is known of the velocity

    def _compare(self, axis: int, prediction: Prediction, limit: int, dynamics: Dynamics) -> tuple[float, float]:
        """How far the centre should move along one axis, and how much the box should grow."""
        size, expected, found = self.box[2 + axis], self.box.corners, prediction.box.corners
        errors, variances = [], []
        for side in (axis, axis + 2):
            errors.append(found[side] + dynamics.convention * self._offsets[side] * size - expected[side])
            hidden = dynamics.amodal and not 0 <= expected[side] <= limit
            variances.append(UNKNOWN if hidden else prediction.deviations[side] ** 2 + 1e-6)
        (low, high), (a, b) = errors, variances
        size_gain = _gain(dynamics.size_noise * self._agility[axis] * size, a + b)
        position_gain = _gain(dynamics.position_noise * size, a * b / (a + b))
        a, b = a + dynamics.surprise * low**2, b + dynamics.surprise * high**2  # an occluder pushes one side in
        rigid = (low * b + high * a) / (a + b)
        return position_gain * (rigid + size_gain * ((low + high) / 2 - rigid)), size_gain * (high - low)


def _gain(noise: float, variance: float) -> float:
    return noise**2 / (noise**2 + variance)
