"""Follows an object from one keyframe towards the next, in either direction, and records what the network saw."""

import math
from array import array
from collections.abc import Sequence

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.keyframes.flow import Patch, cut_patch, motion
from ar_sdk.keyframes.views import View
from ar_sdk.refinement.batching import Decision, run_batched

MIN_SCORE, FULL_SCORE = 0.3, 0.6
"""Between these scores a prediction goes from moving the search not at all to moving it all the way."""
MIN_PRESENCE = 0.5
SEARCH_SCORE = 0.55
"""Below this score a second window is searched."""
RECENTRE = 0.6
"""A prediction whose IoU with its query is below this is made again from where it ended."""
MOMENTUM = 0.6
WIDER = 1.6
SIZE_PULL, SIZE_REACH = 0.7, 15
"""Within SIZE_REACH frames of a keyframe, the search is drawn this far to the straight line's size, and beyond them
less. Left to itself, a box that has lost a part of the object never gets it back."""
COLUMNS = 15
"""A sighting is the box's left, top, right and bottom, the deviation of each, the score, the presence, and the
optical flow's `motion` since the step before."""


def merit(prediction: Prediction) -> float:
    """The score of a prediction that found the object, and 0 for any other."""
    box = prediction.box
    found = prediction.presence >= MIN_PRESENCE and math.isfinite(sum(box)) and min(box.w, box.h) >= 1
    return prediction.score if found else 0.0


class Sweep:
    """One object's way across a gap of `length` steps. Its first step is on the keyframe that it starts from."""

    def __init__(self, box: Box, goal: Box | None, length: int) -> None:
        self.box, self.origin, self.goal, self.length = box, box, goal, length
        self.template = None
        self._patch: Patch | None = None
        self._velocity, self._rows, self._unsure = (0.0, 0.0), array("d"), 0

    def __len__(self) -> int:
        return len(self._rows) // COLUMNS

    @property
    def sightings(self) -> np.ndarray:
        """A row for each step so far, in the frame's pixels."""
        return np.array(self._rows).reshape(-1, COLUMNS)

    def found_at(self, step: int) -> Box | None:
        """The box at an earlier step, if the network was sure of it."""
        row = self._rows[step * COLUMNS : (step + 1) * COLUMNS]
        return Box.from_corners(*row[:4]) if row and row[8] >= SEARCH_SCORE and row[9] >= MIN_PRESENCE else None

    def step(self, engine: Engine, view: View, hint: Box | None) -> Decision[None]:
        """Go on to the next frame. `hint` is where the sweep in the other direction found the object."""
        if starting := self.template is None:
            self.template = engine.template(view.frame, view.inwards(self.box))
        guess = self.box._replace(x=self.box.x + self._velocity[0], y=self.box.y + self._velocity[1])
        # Without a sighting, the best guess is a step along the straight line to the other keyframe.
        blind = self.box.towards(self.goal, 1 / (self.length + 1 - len(self))) if self.goal else self.box
        best = yield (query := Query(view.inwards(guess), self.template))
        if merit(best) < SEARCH_SCORE and not starting:
            elsewhere = hint if hint and hint.iou(guess) < RECENTRE else self._elsewhere(guess)
            other = yield (second := Query(view.inwards(elsewhere), self.template))
            if merit(other) > merit(best):
                query, best = second, other
        if merit(best) and best.box.iou(query.box) < RECENTRE and not starting:
            again = yield Query(best.box, self.template)
            best = again if merit(again) > merit(best) - 0.02 else best
        best, self.template = engine.review(view.frame, self.template, best)
        usable = math.isfinite(sum(best.box)) and min(best.box.w, best.box.h) >= 1
        box = view.outwards(best.box) if usable else guess
        deviations = view.deviations(best.deviations) if usable else box[2:] * 2
        if not starting:
            self._move(guess.towards(blind, 0.5), box, merit(best))
        before, self._patch = self._patch, cut_patch(view, self.box)
        flow = motion(before, self._patch) if before else (0,) * 5
        self._rows.extend((*box.corners, *deviations, best.score * usable, best.presence * usable, *flow))

    def _elsewhere(self, guess: Box) -> Box:
        """A wider window, or, once the object has been lost for a while, a place on the way to the goal."""
        if self.goal and self._unsure % 2:
            return guess.towards(self.goal, self._unsure * 0.618 % 1).scaled(1.2)
        side = math.sqrt(guess.w * guess.h)
        return Box.from_centre(*guess.centre, WIDER * max(guess.w, side), WIDER * max(guess.h, side))

    def _move(self, expected: Box, found: Box, score: float) -> None:
        weight = min(max((score - MIN_SCORE) / (FULL_SCORE - MIN_SCORE), 0.0), 1.0)
        (old_x, old_y), self.box = self.box.centre, expected.towards(found, weight)
        (x, y), gain = self.box.centre, MOMENTUM * (not self._unsure or score < SEARCH_SCORE)
        self._velocity = gain * (x - old_x), gain * (y - old_y)
        self._unsure = 0 if score >= SEARCH_SCORE else self._unsure + 1
        if self.goal:
            step = len(self)
            line = Box.from_centre(x, y, *self.origin.towards(self.goal, step / self.length)[2:])
            self.box = self.box.towards(line, SIZE_PULL / max(min(step, self.length - step) / SIZE_REACH, 1))


def advance(engine: Engine, view: View, sweeps: Sequence[tuple[Sweep, Box | None]]) -> None:
    """Take each sweep, with its hint, one step on. They share the network's batches."""
    run_batched(engine, view.frame, [sweep.step(engine, view, hint) for sweep, hint in sweeps])
