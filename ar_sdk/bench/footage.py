"""The frames and coarse boxes that `ar-sdk bench` works on: made up, or from the user's data sets."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.datasets import sequences, synthetic
from ar_sdk.formats.annotations import Annotations

FRAMES, CLIPS = 60, 9
"""The most that are read, since they are all held in memory."""
FULL_HD = (1920, 1080)


class Clip(NamedTuple):
    """One object. Its first box is right, and the others are off as a tracker's are."""

    frames: list[np.ndarray]
    boxes: list[Box]

    def resized(self, size: tuple[int, int], count: int) -> "Clip":
        scale = np.tile(np.divide(size, self.frames[0].shape[1::-1]), 2)
        return Clip(
            [cv2.resize(frame, size) for frame in self.frames[:count]],
            [Box(*(scale * box).tolist()) for box in self.boxes[:count]],
        )


class Crowd(NamedTuple):
    frames: list[np.ndarray]
    boxes: list[dict[int, Box]]

    def longest_seen(self) -> Clip:
        ((key, _),) = Counter(itertools.chain(*self.boxes)).most_common(1)
        seen = [index for index, boxes in enumerate(self.boxes) if key in boxes]
        return Clip([self.frames[index] for index in seen], [self.boxes[index][key] for index in seen])


def _roughened(truth: Sequence[Box], seed: int = 0) -> list[Box]:
    """With an error of about 6% that changes slowly."""
    noise = np.random.default_rng(seed).normal(0, 0.026, (len(truth) - 1, 4))
    errors = itertools.accumulate(noise, lambda error, step: 0.9 * error + step, initial=np.zeros(4))
    return [Box(*(box + error * np.tile(box[2:], 2)).tolist()) for box, error in zip(truth, errors, strict=True)]


def _read(sequence: sequences.Sequence) -> list[np.ndarray]:
    return [picture.pixels for picture in itertools.islice(sequence.source(), FRAMES)]


def _crowd(frames: list[np.ndarray], truth: Annotations) -> Crowd:
    tracks: dict[int, dict[int, Box]] = {}
    for index in np.flatnonzero(truth.table["frame"] < len(frames)).tolist():
        if (row := truth[index]).box and not row.ignored:
            tracks.setdefault(row.id, {})[row.frame] = row.box
    boxes: list[dict[int, Box]] = [{} for _ in frames]
    for seed, (key, track) in enumerate(tracks.items()):
        for frame, box in zip(track, _roughened(list(track.values()), seed), strict=True):
            boxes[frame][key] = box
    return Crowd(frames, boxes)


class Footage:
    """`folders` are data sets that `ar-sdk eval` reads. What they do not supply is synthetic."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        found = [(each, each.many_objects()) for folder in folders for each in sequences.find_sequences(folder)]
        self._single = [sequence for sequence, many in found if many is None]
        self._many = next(((sequence, many) for sequence, many in found if many is not None), None)
        self.shots = list(synthetic.clip(FRAMES))

    def __str__(self) -> str:
        single = f"{min(len(self._single), CLIPS)} real clips" if self._single else "a synthetic clip"
        return f"{single} and {self._many[0].name if self._many else 'a synthetic crowd'}"

    @cached_property
    def clips(self) -> list[Clip]:
        return list(self._real_clips()) or [
            Clip([shot.pixels for shot in self.shots], _roughened([shot.box for shot in self.shots]))
        ]

    def _real_clips(self) -> Iterator[Clip]:
        """Spread evenly over the data, and each cut off where its object is first absent."""
        count = min(len(self._single), CLIPS)
        for sequence in (self._single[index * len(self._single) // count] for index in range(count)):
            frames = _read(sequence)
            present = itertools.takewhile(lambda box: box[2] > 0, sequence.boxes()[: len(frames)].tolist())
            if len(truth := [Box(*box) for box in present]) > 1:
                yield Clip(frames[: len(truth)], _roughened(truth))

    @cached_property
    def crowd(self) -> Crowd:
        if self._many and any((crowd := _crowd(_read(self._many[0]), self._many[1])).boxes):
            return crowd
        width, height = synthetic.SIZE
        frames = [cv2.resize(np.tile(shot.pixels, (3, 3, 1)), FULL_HD) for shot in self.shots]
        scale = np.tile(np.divide(FULL_HD, (3 * width, 3 * height)), 2)
        tracks = [
            _roughened([Box(*(scale * np.add(shot.box, (x * width, y * height, 0, 0)))) for shot in self.shots], seed)
            for seed, (x, y) in enumerate(np.ndindex(3, 3))
        ]
        return Crowd(frames, [dict(enumerate(boxes)) for boxes in zip(*tracks, strict=True)])
