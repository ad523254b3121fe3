"""Simulated trackers, from careful annotators to rough correlation filters, for fitting the guard."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ar_sdk.training.augment import Rng


def _wander(rng: Rng, frames: int, level: float, persistence: float) -> np.ndarray:
    """Four errors that start at zero, settle at a deviation of `level`, and keep `persistence` of it each frame."""
    errors, steps = np.zeros((frames, 4)), level * np.sqrt(1 - persistence**2) * rng.normal(size=(frames, 4))
    for frame in range(1, frames):
        errors[frame] = persistence * errors[frame - 1] + steps[frame]
    return errors


def _smoothed(values: np.ndarray, rate: float) -> np.ndarray:
    out = values.copy()
    for frame in range(1, len(values)):
        out[frame] = out[frame - 1] + rate * (values[frame] - out[frame - 1])
    return out


def _off(boxes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The boxes with each side moved by its share of their size."""
    moves = errors.clip(-0.4, 0.4) * np.tile(boxes[:, 2:], 2)
    return boxes + np.hstack([moves[:, :2], moves[:, 2:] - moves[:, :2]])


def _resized(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2] + (boxes[:, 2:] - sizes) / 2, sizes])


def _between(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def annotator(truth: np.ndarray, rng: Rng) -> np.ndarray:
    return _off(truth, _wander(rng, len(truth), _between(rng, 0.008, 0.055), 1 - _between(rng, 0.02, 0.6)))


def transformer(truth: np.ndarray, rng: Rng) -> np.ndarray:
    """Close, smoother than the labels, and with a habit of its own."""
    boxes = _resized(truth, _smoothed(truth[:, 2:], _between(rng, 0.15, 1)))
    slow = _wander(rng, len(truth), _between(rng, 0.025, 0.08), 1 - _between(rng, 0.005, 0.1))
    return _off(boxes, _smoothed(slow, 0.5) + _wander(rng, len(truth), _between(rng, 0.002, 0.015), 0.3))


def detector(truth: np.ndarray, rng: Rng) -> np.ndarray:
    """Errors that are new in each frame, and perhaps boxes that are always too large or too small."""
    errors = _wander(rng, len(truth), _between(rng, 0.04, 0.16), rng.uniform(0, 0.9))
    errors[1:] += (rng.random() < 0.5) * (rng.normal(0, 0.06, 4) + rng.normal(0.05, 0.1) * np.array([-1, -1, 1, 1]))
    return _off(truth, errors)


def siamese(truth: np.ndarray, rng: Rng) -> np.ndarray:
    """Slow to change its size, and slower to change its shape."""
    logs = np.log(truth[:, 2:])
    size = logs.mean(1, keepdims=True)
    sizes = np.exp(_smoothed(size, _between(rng, 0.02, 0.5)) + _smoothed(logs - size, _between(rng, 0.003, 0.3)))
    slow = _wander(rng, len(truth), _between(rng, 0.05, 0.16), 1 - _between(rng, 0.005, 0.1))
    quick = _wander(rng, len(truth), _between(rng, 0.005, 0.04), rng.uniform(0, 0.8))
    return _off(_resized(truth, sizes), _smoothed(slow, 0.4) + quick)


def kalman(truth: np.ndarray, rng: Rng) -> np.ndarray:
    """A detector's boxes, smoothed. Its first box is as wrong as any other."""
    level, lead = _between(rng, 0.035, 0.12), 100
    errors = _wander(rng, lead + len(truth), level, 1 - _between(rng, 0.03, 0.3))[lead:]
    return _off(_resized(truth, _smoothed(truth[:, 2:], _between(rng, 0.15, 1))), _smoothed(errors, 0.6))


class Simulation(NamedTuple):
    host: Callable[[np.ndarray, Rng], np.ndarray]
    occluded: bool = False  # whether something hides one side of the object now and then
    crowded: bool = False  # whether it is one of many, and so starts from the tracker's box and not the true one


SIMULATIONS = (
    *map(Simulation, (annotator, annotator, transformer, transformer, detector, siamese, siamese)),
    *(Simulation(host, occluded=True) for host in (annotator, transformer)),
    *(Simulation(kalman, occluded, crowded=True) for occluded in (False, True, True)),
    Simulation(annotator, occluded=True, crowded=True),
)
"""What is run on each stretch of a sequence."""
