"""How one object is followed with no other tracker: where to look, when to search, and when it is lost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.refinement.batching import Decision
from ar_sdk.refinement.state import Refinement
from ar_sdk.trackers.base import Tracked
from ar_sdk.trackers.matching import match, take_patch
from ar_sdk.trackers.motion import Dynamics, Motion

ALONE = Dynamics(
    position_noise=0.5, size_noise=0.3, velocity_gain=0.6, damping=0.7, surprise=0.0, convention=0.0, amodal=False
)
"""For an object that has had one box."""
RENEWED = Dynamics(
    position_noise=0.1, size_noise=0.04, velocity_gain=0.1, damping=1.0, convention=0.6, amodal=True, surprise=3.0
)
"""For an object that has just had a box, and will soon have another."""
RENEWAL_LASTS = 30
LOST_AFTER = 4
"""The frames for which an object is unseen before it counts as lost."""
NEIGHBOURS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1))
PLASTIC = 1.324717957244746
"""Multiples of 1 / PLASTIC and its square, modulo one, cover a square evenly however few of them are taken."""


@dataclass(frozen=True)
class Thresholds:
    """A likeness is the log odds of presence. It is judged by how far it falls short of the object's usual one."""

    min_score: float = 0.25  # below this nothing is seen
    sure_score: float = 0.55  # below this, or
    sure_shortfall: float = 1.5  # with a greater shortfall than this, the neighbourhood is searched
    max_shortfall: float = 3.0  # with a greater one than this, what is seen is something else
    clear_score: float = 0.7  # unless it scores this much, and so may be the object after a change
    max_usual: float = 6.0  # a first frame is more alike than any later one can be
    usual_rate: float = 0.1  # how quickly the usual likeness adapts
    margin: float = 0.7  # by which a window elsewhere has to be more alike
    recentre: float = 0.6  # a prediction whose IoU with its query is below this is made again from where it ended
    still: float = 0.95  # the last window is used again if its IoU with the new one is above this
    min_correlation: float = 0.45  # below this the last frame's pixels say nothing of where the object has gone
    steady_correlation: float = 0.6  # from this they vouch for a doubtful prediction, and nothing else is searched
    agreed: float = 0.55  # if their place and the motion's have a lower IoU than this, the network looks at both


LIMITS = Thresholds()


class Pursuit:
    """One object's state. `place` and `advance` yield the passes that they need, so that objects share a batch."""

    def __init__(self, template: Any, box: Box) -> None:
        self.template, self.motion = template, Motion(box)
        self.unseen, self.gone = 0, False
        self._sure = self._window = box
        self._usual, self._unsure, self._swept = LIMITS.max_usual, 0, 0
        self._since_renewal: float = math.inf

    @property
    def lost(self) -> bool:
        return self.gone or self.unseen >= LOST_AFTER

    def place(self, frame: Frame, box: Box, renewed: bool) -> Decision[None]:
        """Take `box` as where the object is in this frame."""
        self._sure = self._window = box
        self._patch = take_patch(frame, box)
        frames, self._since_renewal = self._since_renewal + 1, 0 if renewed else math.inf
        self.unseen, self._unsure, self.gone = 0, 0, False
        prediction = yield Query(box, self.template)
        self.motion.place(box, prediction, frames)
        self._usual = min(_likeness(prediction), LIMITS.max_usual)

    def advance(
        self, engine: Engine, frame: Frame, roam: bool, taken: Callable[[Box], bool], in_view: float
    ) -> Decision[Tracked]:
        """Follow the object into this frame. `taken` tells whether another object is at a box.

        `in_view` is the share of it that no other hides. The rest would drag it along with its occluder.
        """
        self._since_renewal += 1
        dynamics = RENEWED if self._since_renewal <= RENEWAL_LASTS else ALONE
        guess = self.motion.predict(dynamics)
        if not dynamics.amodal:
            guess = self.motion.box = _centred_on(frame, guess)
        matched, correlation = match(frame, self._patch, guess)
        weight = in_view**2 if dynamics is RENEWED and self.motion.can_coast else 1.0
        matched = guess.towards(matched, weight) if correlation >= LIMITS.min_correlation else guess
        guess, best = yield from self._choose(matched, guess)
        self.motion.move_to(guess, dynamics)
        self.gone = dynamics.amodal and has_left(frame, guess)
        steady = correlation >= LIMITS.steady_correlation and _is_something(best) and not self.unseen
        resting = self._unsure % 4 >= 2  # a search costs ten passes, and one that failed seldom succeeds a frame later
        if dynamics is ALONE and not (steady or resting or self._is_sure(best)):
            rival = yield from self._search(frame, guess, engine.search_windows, roam, taken)
            if rival and (best.score < LIMITS.min_score or _merit(rival) > _merit(best) + LIMITS.margin):
                best, self.motion.box = rival, rival.box
        verdict = self._conclude(engine, frame, best, dynamics, weight)
        return Tracked(verdict.box, guess, verdict)

    def _choose(self, matched: Box, expected: Box) -> Decision[tuple[Box, Prediction]]:
        """The better place, and what is there. The pixels follow a jerk of the camera, but may stick to the scenery."""
        best = yield from self._look(self.motion.steadied(matched))
        if matched.iou(expected) < LIMITS.agreed:
            other = yield Query(self.motion.steadied(expected), self.template)
            if _merit(other) > _merit(best):
                return expected, other
        return matched, best

    def _look(self, guess: Box) -> Decision[Prediction]:
        # The same window gives a still object the same box, where a new one would make it tremble.
        self._window = self._window if self._window.iou(guess) > LIMITS.still else guess
        first = yield Query(self._window, self.template)
        if _is_something(first) and first.box.iou(self._window) < LIMITS.recentre:
            second = yield Query(first.box, self.template)
            return max(first, second, key=lambda each: _merit(each) + 0.3 * (each is second))
        return first

    def _is_sure(self, prediction: Prediction) -> bool:
        alike = _likeness(prediction) >= self._usual - LIMITS.sure_shortfall
        return alike and prediction.score >= LIMITS.sure_score and _is_something(prediction)

    def _search(
        self, frame: Frame, guess: Box, count: int, roam: bool, taken: Callable[[Box], bool]
    ) -> Decision[Prediction | None]:
        """Search near the guess. While the doubt lasts, every other search is of the whole frame instead."""
        (x, y), (_, _, w, h) = guess.centre, self._sure
        if roam and self._unsure >= 3 and self._unsure % 2 == 1:
            self._swept += count
            steps = range(self._swept, self._swept + count)
            places = [(i / PLASTIC % 1 * frame.size[0], i / PLASTIC**2 % 1 * frame.size[1]) for i in steps]
            boxes = [self._sure] + [Box.from_centre(*place, 1.3 * w, 1.3 * h) for place in places]
        else:
            side = math.sqrt(w * h)
            boxes = [Box.from_centre(x, y, 1.7 * max(w, side), 1.7 * max(h, side))]
            boxes += [Box.from_centre(x + i * w, y + j * h, 1.15 * w, 1.15 * h) for i, j in NEIGHBOURS[:count]]
        found = []
        for box in boxes:
            if box.touches(frame.size) and _is_something(each := (yield Query(box, self.template))):
                found.append(each)
        if not (candidate := max((each for each in found if not taken(each.box)), key=_merit, default=None)):
            return None
        # A window that the object only just fits in gives a poor score, so judge it again from the middle of one.
        again = yield Query(candidate.box, self.template)
        return again if self._is_sure(again) else None

    def _conclude(
        self, engine: Engine, frame: Frame, best: Prediction, dynamics: Dynamics, weight: float
    ) -> Refinement:
        likeness, sure = _likeness(best), self._is_sure(best)
        reviewed, self.template = engine.review(frame, self.template, best)
        if reviewed.features is not best.features:  # a stronger model's, whose presence is on another scale
            sure = reviewed.score >= LIMITS.sure_score
        best = reviewed
        something = _is_something(best) and not self.gone
        clear = best.score >= LIMITS.clear_score
        plausible = clear or likeness >= self._usual - LIMITS.max_shortfall
        seen = something and (sure or (plausible and not self.lost))
        if seen or (something and dynamics is ALONE):
            self.motion.correct(best, weight * min(best.score / LIMITS.sure_score, 1), frame.size, dynamics)
        if not dynamics.amodal and min((inside := self.motion.box.intersection(Box(0, 0, *frame.size)))[2:]) >= 1:
            self.motion.box = inside
        box = self.motion.box
        self._patch = take_patch(frame, box) if something else self._patch
        self.unseen = 0 if seen else self.unseen + 1
        self._sure, self._unsure = (box, 0) if seen and sure else (self._sure, self._unsure + 1)
        if seen or (something and clear):
            self._usual += LIMITS.usual_rate * (min(likeness, LIMITS.max_usual) - self._usual)
        if not seen:
            return Refinement.absent(box)._replace(score=min(best.score, LIMITS.min_score))
        return Refinement(box, best.score, True, best.branch, best)


def _likeness(prediction: Prediction) -> float:
    return math.log((prediction.presence + 1e-4) / (1 + 1e-4 - prediction.presence))


def _merit(prediction: Prediction) -> float:
    return _likeness(prediction) + 4 * math.log(prediction.score + 1e-3)


def _is_something(prediction: Prediction) -> bool:
    return prediction.score >= LIMITS.min_score and prediction.presence >= 0.5 and min(prediction.box[2:]) >= 1


def has_left(frame: Frame, box: Box) -> bool:
    """Whether most of the box is off the frame."""
    inside = box.intersection(Box(0, 0, *frame.size))
    return inside.w * inside.h < 0.3 * box.w * box.h


def _centred_on(frame: Frame, box: Box) -> Box:
    x, y = box.centre
    return Box.from_centre(min(max(x, 0), frame.size[0]), min(max(y, 0), frame.size[1]), box.w, box.h)
