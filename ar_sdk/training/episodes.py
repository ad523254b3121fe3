"""Records what the guard sees under real and simulated trackers, on sequences with true boxes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import as_frame
from ar_sdk.datasets.sequences import Sequence, one_objects_boxes
from ar_sdk.formats.reading import read_annotations
from ar_sdk.refinement.batching import run_batched
from ar_sdk.refinement.policy import Policy
from ar_sdk.refinement.state import ObjectState
from ar_sdk.training import hosts
from ar_sdk.training.augment import Rng

STRETCH = 150


class Episode(NamedTuple):
    """One tracker on one sequence: a row for each frame on which the mixer was asked. Boxes are corners."""

    sequence: str
    tracker: str
    cues: np.ndarray
    coarse: np.ndarray
    found: np.ndarray
    truth: np.ndarray  # NaN where there is none


@dataclass(frozen=True)
class _Recorder(Policy):
    asked: dict[int, tuple] = field(default_factory=dict)  # in this frame, by the id of each object's state

    def weigh(self, state: ObjectState, cues: np.ndarray) -> list[float]:
        self.asked[id(state)] = cues, state.sides.coarse, state.sides.found
        return super().weigh(state, cues)


def _held(boxes: np.ndarray) -> np.ndarray:
    """The boxes, with the last one standing wherever there is none."""
    return boxes[np.maximum.accumulate(np.arange(len(boxes)) * (boxes[:, 2:] > 0).all(1))]


def _occluded(pixels: np.ndarray, box: np.ndarray, side: int, depth: float) -> np.ndarray:
    """Another part of the picture, laid over one side of the object. Its box still takes in what is hidden."""
    cover, inwards = np.array(Box(*box).scaled(1.6).corners), 1 if side < 2 else -1
    cover[side - 2] = Box(*box).corners[side] + inwards * depth * box[2 + side % 2]
    left, top, right, bottom = cover.clip(0).astype(int)
    hidden = pixels.copy()
    hidden[top:bottom, left:right] = np.roll(pixels, np.array(pixels.shape[:2]) // 2, (0, 1))[top:bottom, left:right]
    return hidden if depth > 0 else pixels


def record(policy: Policy, sequence: Sequence, results: list[Path], frames: int, rng: Rng) -> Iterator[Episode]:
    """Episodes from the first `frames` frames. In each folder of `results`, SEQUENCE.txt is a real tracker's run.

    A long sequence is cut into stretches, since each first frame gives the network other errors.
    """
    truth = sequence.boxes()[:frames]
    files = [path for folder in results if (path := folder / f"{sequence.name}.txt").exists()]
    runs = [(path.parent.name, _held(one_objects_boxes(read_annotations(path)))) for path in files]
    for start in range(0, max(len(truth) - STRETCH // 3, 1), STRETCH):
        own = truth[start : start + STRETCH]
        if own[0, 2] > 0:
            real = [(name, boxes[start:]) for name, boxes in runs if len(boxes) >= start + len(own)]
            pictures = (picture.pixels for picture in sequence.source(start))
            for tracker, rows in _stretch(policy, pictures, own, real, rng):
                yield Episode(sequence.name, tracker, *(np.array(each, np.float32) for each in zip(*rows, strict=True)))


def _stretch(
    policy: Policy, pictures: Iterator[np.ndarray], truth: np.ndarray, real: list[tuple[str, np.ndarray]], rng: Rng
) -> list[tuple[str, list[tuple]]]:
    held, recorder = _held(truth), _Recorder(policy.engine, policy.mixer, policy.trust)
    clear = real + [(host.__name__, host(held, rng)) for host in hosts.MIXTURE]
    runs = clear + [(f"{host.__name__}, occluded", host(held, rng)) for host in (hosts.annotator, hosts.transformer)]
    side, period = rng.choice(4, p=(0.2, 0.05, 0.2, 0.55)), rng.uniform(30, 150)
    first = recorder.begin(as_frame(next(pictures)), Box(*truth[0].tolist()))
    states, rows = [replace(first) for _ in runs], [list[tuple]() for _ in runs]
    for index, pixels in zip(range(1, len(truth)), pictures, strict=False):
        hidden = _occluded(pixels, held[index], side, -0.5 * np.sin(2 * np.pi * index / period + 2))
        given = [(state, Box(*boxes[index].tolist())) for state, (_, boxes) in zip(states, runs, strict=True)]
        for frame, part in ((as_frame(pixels), given[: len(clear)]), (as_frame(hidden), given[len(clear) :])):
            decisions = [recorder.guarded(state, frame, box, []) for state, box in part if box.touches(frame.size)]
            run_batched(recorder.engine, frame, decisions)
        for state, own in zip(states, rows, strict=True):
            if asked := recorder.asked.pop(id(state), None):
                own.append((*asked, Box(*truth[index]).corners))
    return [(tracker, own) for (tracker, _), own in zip(runs, rows, strict=True) if own]
