"""Records what the guard sees under real and simulated trackers, on sequences with true boxes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import as_frame
from ar_sdk.datasets.sequences import Sequence, one_objects_boxes
from ar_sdk.formats.reading import read_annotations
from ar_sdk.refinement.batching import run_batched
from ar_sdk.refinement.policy import Policy
from ar_sdk.refinement.state import ObjectState
from ar_sdk.training.augment import Rng
from ar_sdk.training.hosts import SIMULATIONS

STRETCH = 150
TRANSPOSED = 0.7
"""The share of stretches that are shown on their side, where even its training video is new to the network."""


class Episode(NamedTuple):
    """One tracker on one sequence: a row for each frame on which the mixer was asked. Boxes are corners."""

    real: bool  # or simulated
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
    real = [_held(one_objects_boxes(read_annotations(path))) for path in files]
    for start in range(0, max(len(truth) - STRETCH // 3, 1), STRETCH):
        pictures, order = (picture.pixels for picture in sequence.source(start)), [0, 1, 2, 3]
        if rng.random() < TRANSPOSED:
            pictures, order = (cv2.transpose(pixels) for pixels in pictures), [1, 0, 3, 2]
        if not (own := truth[start : start + STRETCH, order])[0, 2] > 0:
            continue
        runs = [_Run(True, boxes[start:, order]) for boxes in real if len(boxes) >= start + len(own)]
        runs += [_Run(False, host(_held(own), rng), occluded, crowded) for host, occluded, crowded in SIMULATIONS]
        _replay(policy, pictures, own, runs, rng)
        for run in (run for run in runs if run.rows):
            columns = (np.array(each, np.float32) for each in zip(*run.rows, strict=True))
            yield Episode(run.real, *columns)


@dataclass
class _Run:
    real: bool
    boxes: np.ndarray
    occluded: bool = False
    crowded: bool = False
    rows: list[tuple] = field(default_factory=list)


def _replay(policy: Policy, pictures: Iterator[np.ndarray], truth: np.ndarray, runs: list[_Run], rng: Rng) -> None:
    held, recorder, states = _held(truth), _Recorder(policy.engine, policy.mixer, policy.trust), {}
    side, period, phase = rng.choice(4, p=(0.2, 0.05, 0.2, 0.55)), rng.uniform(30, 150), rng.uniform(0, 7)
    for index, pixels in zip(range(len(truth)), pictures, strict=False):
        hidden = _occluded(pixels, held[index], side, 0.5 * np.sin(2 * np.pi * index / period + phase))
        for occluded, frame in enumerate(map(as_frame, (pixels, hidden))):
            given = {n: Box(*run.boxes[index].tolist()) for n, run in enumerate(runs) if run.occluded == occluded}
            if index == 0:
                for n, box in given.items():
                    first = box if runs[n].crowded else Box(*truth[0].tolist())
                    states[n] = replace(recorder.begin(frame, first), crowded=runs[n].crowded)
                continue
            asking = [
                recorder.guarded(states[n], frame, box, []) for n, box in given.items() if box.touches(frame.size)
            ]
            run_batched(recorder.engine, frame, asking)
        for n, state in states.items():
            if asked := recorder.asked.pop(id(state), None):
                runs[n].rows.append((*asked, Box(*truth[index]).corners))
