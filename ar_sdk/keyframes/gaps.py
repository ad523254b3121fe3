"""The gaps between keyframes, and the one reading of the video in which all of them are crossed both ways."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine
from ar_sdk.keyframes.following import Sweep, advance
from ar_sdk.keyframes.views import Store, View

WAIT = 32
"""Gaps that overlap and end within this many frames of each other are crossed backwards in one batch."""
NEAR = 2
"""The keyframes on each side of a gap's own two that tell how straight the motion is."""
UNKNOWN_BEND = (0.5, 0.5, 0.2, 0.2)

Id = TypeVar("Id", bound=Hashable)
Keyframes = Mapping[int, Box | None]
"""One object's boxes by frame. None says that it is outside from that frame until its next keyframe."""


@dataclass(eq=False)
class Gap(Generic[Id]):
    """The frames between `start` and `end`. If the object is outside at `end`, the gap has no `last` box."""

    id: Id
    start: int
    end: int
    first: Box
    last: Box | None
    bend: np.ndarray = field(default_factory=lambda: np.array(UNKNOWN_BEND))
    """How far the centre and the size would stray over this gap, in box sizes, if they turned as they do nearby."""
    covered: list[float] = field(default_factory=list)
    """For each frame so far, the largest share of its straight line's box that another object's covers."""
    frame_size: tuple[int, int] = field(init=False)
    forward: Sweep = field(init=False)
    backward: Sweep = field(init=False)

    def begin(self, frame_size: tuple[int, int]) -> None:
        self.frame_size = frame_size
        self.forward = Sweep(self.first, self.last, self.end - self.start)
        self.backward = Sweep(self.last or self.first, self.first, self.end - self.start)

    @property
    def final(self) -> int:
        """The last frame that has to be read."""
        return self.end if self.last else self.end - 1

    @property
    def side(self) -> float:
        return min(math.sqrt(box.w * box.h) for box in (self.first, self.last or self.first))


def find_gaps(identity: Id, keyframes: Keyframes) -> Iterator[Gap[Id]]:
    marks = sorted(keyframes.items())
    rows = [(frame, *box.centre, box.w, box.h) if box else (frame, *[math.nan] * 4) for frame, box in marks]
    frames, boxes = np.split(np.reshape(rows, (-1, 5)), [1], 1)
    turns = np.diff(np.diff(boxes, axis=0) / np.diff(frames, axis=0), axis=0) / np.tile(boxes[1:-1, 2:], 2)
    for index, ((start, first), (end, last)) in enumerate(pairwise(marks)):
        if first and end - start > 1:
            gap, near = Gap(identity, start, end, first, last), turns[max(index - 1 - NEAR, 0) : index + 1 + NEAR]
            if last and len(near := near[~np.isnan(near[:, 0])]):
                gap.bend = (end - start) * np.sqrt(np.square(near).mean(0))
            yield gap


def cross(engine: Engine, frames: Iterable[Frame], gaps: Iterable[Gap]) -> Iterator[Gap]:
    """Follow each gap forwards as its frames arrive, and backwards once it has ended. Yield it when both are done.

    A gap's sweeps are freed when the next gap is asked for.
    """
    waiting, store = sorted(gaps, key=lambda gap: -gap.start), Store()
    crossing: list[Gap] = []
    ended: list[Gap] = []
    for index, frame in enumerate(frames if waiting else ()):
        while waiting and waiting[-1].start == index:
            crossing.append(waiting.pop())
            crossing[-1].begin(frame.size)
        advance(engine, View(frame), [(gap.forward, None) for gap in crossing])
        _note_crossings(crossing, index)
        if closed := [gap for gap in crossing if gap.last]:
            store.keep(index, frame, max(gap.end - gap.start + 1 for gap in closed), min(gap.side for gap in closed))
        ended += [gap for gap in crossing if gap.final == index]
        crossing = [gap for gap in crossing if gap.final > index]
        if ended and (store.full or not any(gap.start < ended[0].final >= gap.final - WAIT for gap in crossing)):
            _go_back(engine, store, [gap for gap in ended if gap.last])
            for gap in ended:
                yield gap
                del gap.forward, gap.backward, gap.covered  # with their templates, they would add up over a long video
            ended = []
        store.trim(min((gap.start for gap in crossing + ended if gap.last), default=index + 1))
        if not (waiting or crossing):
            return
    if unfinished := crossing + waiting:
        last = max(gap.end for gap in unfinished)
        raise ValueError(f"The frames end before the keyframe at frame {last}: frames count from 0.")


def _note_crossings(gaps: Sequence[Gap], index: int) -> None:
    lines = [gap.first.towards(gap.last or gap.first, (index - gap.start) / (gap.end - gap.start)) for gap in gaps]
    low, high = np.split(np.reshape([box.corners for box in lines], (-1, 4)), 2, 1)
    for row, (gap, box) in enumerate(zip(gaps, lines, strict=True)):
        shared = (np.minimum(high, high[row]) - np.maximum(low, low[row])).clip(0).prod(1)
        shared[row] = 0
        gap.covered.append(shared.max() / (box.w * box.h))


def _go_back(engine: Engine, store: Store, gaps: Sequence[Gap]) -> None:
    """Sweep backwards over as much of each gap as the store still holds."""
    first, last = min((gap.start for gap in gaps), default=1), max((gap.end for gap in gaps), default=0)
    for index in range(last, first - 1, -1):
        if view := store.get(index):
            here = [gap for gap in gaps if gap.start <= index <= gap.end]
            advance(engine, view, [(gap.backward, gap.forward.found_at(index - gap.start)) for gap in here])
