"""The default tracker: the refiner following its own last box, and searching when it loses the object."""

import math
from typing import Any

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.frames import Frame, as_frame
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.trackers.base import Tracked, Tracking

SURE = 0.55
"""Below this score the neighbourhood is searched, and a window there has to reach it."""
FAR_SURE = 0.65
"""What a window anywhere else in the frame has to reach."""
MOMENTUM = 0.6
NEIGHBOURS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1))
PLASTIC = 1.324717957244746
"""Multiples of 1 / PLASTIC and its square, modulo one, cover a square evenly however few of them are taken."""


class Follower(Tracking):
    """A tracker that needs nothing but the refiner. Frames are in the refiner's colour order.

    With `roam`, an object that stays lost is looked for over the whole frame, and not only where it was.
    """

    refiner: Refiner

    def __init__(self, refiner: Refiner | None = None, roam: bool = True) -> None:
        self.refiner, self.roam = refiner or Refiner(), roam

    def start(self, frame: Any, box: Any) -> None:
        frame = as_frame(frame, self.refiner.color_order, self.refiner.levels)
        self.refiner.initialize(frame, box)
        self._box = self._sure = as_box(box, frame.size)
        self._velocity, self._lost, self._swept = (0.0, 0.0), 0, 0

    def advance(self, frame: Any) -> Tracked:
        frame = as_frame(frame, self.refiner.color_order, self.refiner.levels)
        x, y = self._box.centre
        guess = _on(frame, Box.from_centre(x + self._velocity[0], y + self._velocity[1], self._box.w, self._box.h))
        verdict = self.refiner.judge(frame, guess)
        if verdict.score < SURE and (better := self._search(frame, guess, verdict.score)):
            verdict = self.refiner.judge(frame, better)
        if verdict.present:
            (new_x, new_y), gain = verdict.box.centre, MOMENTUM * (self._lost == 0)
            self._box, self._velocity = verdict.box, (gain * (new_x - x), gain * (new_y - y))
        else:
            self._box, self._velocity = guess, (MOMENTUM * self._velocity[0], MOMENTUM * self._velocity[1])
        self._sure, self._lost = (self._box, 0) if verdict.score >= SURE else (self._sure, self._lost + 1)
        return Tracked(self._box, guess, verdict)

    def _search(self, frame: Frame, guess: Box, score: float) -> Box | None:
        """Look near the guess. While the object stays lost, every other frame looks over the whole frame instead."""
        count, (x, y), (_, _, w, h) = self.refiner.engine.search_windows, guess.centre, self._sure
        if far := self.roam and self._lost >= 3 and self._lost % 2 == 1:
            self._swept += count
            steps = range(self._swept, self._swept + count)
            boxes = [
                Box.from_centre(i / PLASTIC % 1 * frame.size[0], i / PLASTIC**2 % 1 * frame.size[1], w, h)
                for i in steps
            ]
            boxes = [box.scaled(1.3) for box in boxes]
        else:
            side = math.sqrt(w * h)
            boxes = [Box.from_centre(x, y, 1.7 * max(w, side), 1.7 * max(h, side))]
            boxes += [Box.from_centre(x + i * w, y + j * h, w, h).scaled(1.15) for i, j in NEIGHBOURS]
        looks = self.refiner.search(frame, [_on(frame, box) for box in boxes[: count + (count > 1)]])
        best = max(looks, key=lambda look: look.score)
        if best.presence < 0.5 or best.score < score or min(best.box.w, best.box.h) < 1:
            return None
        # A window that the object only just fits in gives a poor score, so judge it again from the middle of one.
        (again,) = self.refiner.search(frame, [_on(frame, best.box)])
        return _on(frame, best.box) if again.score >= max(FAR_SURE if far else SURE, score + 0.1) else None


def _on(frame: Frame, box: Box) -> Box:
    """The box with its centre on the frame."""
    x, y = box.centre
    return Box.from_centre(
        min(max(x, 0), frame.size[0]), min(max(y, 0), frame.size[1]), max(box.w, 1.0), max(box.h, 1.0)
    )
