"""How one object is followed with no other tracker: its motion, when to search, and when it is lost."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.refinement.batching import Decision
from ar_sdk.refinement.state import Refinement
from ar_sdk.trackers.base import Tracked

NEIGHBOURS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1))
PLASTIC = 1.324717957244746
"""Multiples of 1 / PLASTIC and its square, modulo one, cover a square evenly however few of them are taken."""


@dataclass(frozen=True)
class Settings:
    min_presence: float = 0.5  # below this the object is not seen
    min_score: float = 0.3  # below this a prediction moves nothing
    full_score: float = 0.6  # from this up it has its full weight
    search_score: float = 0.55  # below this the neighbourhood is searched, and a window there has to reach it
    far_score: float = 0.65  # what a window anywhere else in the frame has to reach
    far_presence: float = 0.9
    recentre: float = 0.6  # a prediction whose IoU with its query is below this is made again from where it ended
    position_gain: float = 1.0
    size_gain: float = 0.7
    velocity_gain: float = 0.6
    damping: float = 0.8  # the share of the velocity that lasts to the next frame
    convention: float = 0.0  # how much of a given box's difference from the network's is kept
    amodal: bool = False  # whether a box reaches beyond the frame, and keeps its size where a side is hidden
    still: float = 0.93  # the last window is used again if its IoU with the new one is above this
    side_noise: float = 0.05


ALONE = Settings()
"""For an object that has had one box, and must be found again if it is lost."""
RENEWED = Settings(search_score=0.0, size_gain=0.2, velocity_gain=0.2, damping=1.0, convention=0.8, amodal=True)
"""For an object that has just had a box, and will soon have another."""
RENEWAL_LASTS = 30
LOST_AFTER = 4
"""The frames for which an object is unseen before it counts as lost."""


class Pursuit:
    """One object's state. `start` and `advance` yield the passes that they need, so that objects share a batch."""

    def __init__(self, template: Any, box: Box) -> None:
        self.template, self.box = template, box
        self.unseen, self.gone = 0, False
        self._sure, self._query, self._velocity = box, box, (0.0, 0.0)
        self._offset = (0.0, 0.0, 0.0, 0.0)  # of each side, as a share of the box
        self._age, self._renewed, self._unsure, self._swept = 0, -math.inf, 0, 0

    @property
    def lost(self) -> bool:
        return self.gone or self.unseen >= LOST_AFTER

    @property
    def settings(self) -> Settings:
        return RENEWED if self._age - self._renewed < RENEWAL_LASTS else ALONE

    def place(self, box: Box, renewed: bool) -> Decision[Prediction]:
        """Take `box` as where the object is in this frame."""
        if renewed and self._renewed > -math.inf:
            self._age += 1
            (x, y), (old_x, old_y), frames = box.centre, self._given.centre, self._age - self._renewed
            self._velocity = _mix(self._velocity, ((x - old_x) / frames, (y - old_y) / frames), min(frames / 20, 0.5))
        self._renewed = self._age if renewed else -math.inf
        self.box = self._sure = self._query = self._given = box
        self.unseen, self._unsure, self.gone = 0, 0, False
        prediction = yield Query(box, self.template)
        pairs = zip(box.corners, prediction.box.corners, box[2:] * 2, strict=True)
        self._offset = tuple((given - found) / side for given, found, side in pairs)
        return prediction

    def advance(self, engine: Engine, frame: Frame, roam: bool, taken: Callable[[Box], bool]) -> Decision[Tracked]:
        """Follow the object into this frame. `taken` tells whether another object is at a box."""
        self._age += 1
        settings, (x, y), (across, down) = self.settings, self.box.centre, self._velocity
        guess = Box.from_centre(x + across, y + down, self.box.w, self.box.h)
        self.gone = settings.amodal and has_left(frame, guess)
        guess = _centred_on(frame, guess) if not settings.amodal else guess
        # The same window gives a still object the same box, where a new one would make it tremble.
        self._query = self._query if self._query.iou(guess) > settings.still else guess
        best = yield Query(self._query, self.template)
        if _seen(best, settings) and best.box.iou(self._query) < settings.recentre:
            again = yield Query(best.box, self.template)
            best = again if _seen(again, settings) and again.score > best.score - 0.02 else best
        if best.score * _seen(best, settings) < settings.search_score:
            better = yield from self._search(frame, guess, best, engine.search_windows, roam, taken)
            if better:
                best, guess = better, better.box if self._unsure else guess
        best, self.template = engine.review(frame, self.template, best)
        seen = _seen(best, settings) and not self.gone
        if seen:
            self.template = engine.remember(self.template, best)
        self._move(frame, guess, best if seen else None)
        sure = seen and best.score >= ALONE.search_score
        self.unseen = 0 if seen else self.unseen + 1
        self._sure, self._unsure = (self.box, 0) if sure else (self._sure, self._unsure + 1)
        if not seen:
            return Tracked(self.box, guess, Refinement.absent(self.box)._replace(score=min(best.score, best.presence)))
        return Tracked(self.box, guess, Refinement(self.box, best.score, True, best.branch, best))

    def _move(self, frame: Frame, guess: Box, prediction: Prediction | None) -> None:
        settings, step = self.settings, (0.0, 0.0)
        self.box = guess
        if prediction:
            weight = min(
                max((prediction.score - settings.min_score) / (settings.full_score - settings.min_score), 0), 1
            )
            sides = zip(prediction.box.corners, self._offset, guess.corners, guess[2:] * 2, strict=True)
            left, top, right, bottom = (
                found + settings.convention * offset * size - expected for found, offset, expected, size in sides
            )
            (x, y), (width, height) = guess.centre, frame.size
            across, wider = _axis(left, right, guess.x, guess.w, width, settings)
            down, taller = _axis(top, bottom, guess.y, guess.h, height, settings)
            shift, growth = weight * settings.position_gain, weight * settings.size_gain
            w, h = max(guess.w + growth * wider, 2.0), max(guess.h + growth * taller, 2.0)
            self.box = Box.from_centre(x + shift * across, y + shift * down, w, h)
            if not settings.amodal and min((inside := self.box.intersection(Box(0, 0, width, height)))[2:]) >= 1:
                self.box = inside
            gain = weight * max(settings.velocity_gain, 1 / (self._age + 0.5)) / (1 + self.unseen)
            step = gain * across, gain * down
        self._velocity = tuple(settings.damping * (old + new) for old, new in zip(self._velocity, step, strict=True))

    def _search(
        self, frame: Frame, guess: Box, best: Prediction, count: int, roam: bool, taken: Callable[[Box], bool]
    ) -> Decision[Prediction | None]:
        """Search near the guess. While the object stays lost, every other frame searches the whole frame instead."""
        settings, (x, y), (_, _, w, h) = self.settings, guess.centre, self._sure
        if far := roam and self._unsure >= 3 and self._unsure % 2 == 1:
            self._swept += count
            steps = range(self._swept, self._swept + count)
            places = [(i / PLASTIC % 1 * frame.size[0], i / PLASTIC**2 % 1 * frame.size[1]) for i in steps]
            boxes = [Box.from_centre(*place, 1.3 * w, 1.3 * h) for place in places]
        else:
            side = math.sqrt(w * h)
            boxes = [Box.from_centre(x, y, 1.7 * max(w, side), 1.7 * max(h, side))]
            boxes += [Box.from_centre(x + i * w, y + j * h, 1.15 * w, 1.15 * h) for i, j in NEIGHBOURS[:count]]
        found = []
        for box in boxes:
            if box.touches(frame.size):
                found.append((yield Query(box, self.template)))
        candidates = [each for each in found if _seen(each, settings) and not taken(each.box)]
        candidate = max(candidates, key=lambda each: each.score * each.presence, default=None)
        score = best.score * _seen(best, settings)
        if candidate is None or candidate.score < score:
            return None
        # A window that the object only just fits in gives a poor score, so judge it again from the middle of one.
        again = yield Query(candidate.box, self.template)
        needed = max(settings.far_score if far else settings.search_score, score + 0.1)
        return (
            again
            if _seen(again, settings) and again.score >= needed and again.presence >= settings.far_presence
            else None
        )


def _seen(prediction: Prediction, settings: Settings) -> bool:
    return prediction.presence >= settings.min_presence and min(prediction.box[2:]) >= 1


def _axis(low: float, high: float, start: float, size: float, limit: int, settings: Settings) -> tuple[float, float]:
    """How far the centre moved and how much the box grew, from how far its two sides are from where expected."""
    if not settings.amodal:
        return (low + high) / 2, high - low
    if start < 0 or start + size > limit:  # only a side inside the frame can be seen
        return high if start + size <= limit else low if start >= 0 else 0.0, 0.0
    # An occluder pushes one side in, so the side that surprises less counts for more.
    noise = (settings.side_noise * size) ** 2
    return low + (high - low) * (noise + low**2) / (2 * noise + low**2 + high**2), high - low


def _mix(old: Iterable[float], new: Iterable[float], weight: float) -> tuple[float, ...]:
    return tuple(a + weight * (b - a) for a, b in zip(old, new, strict=True))


def has_left(frame: Frame, box: Box) -> bool:
    """Whether most of the box is off the frame."""
    inside = box.intersection(Box(0, 0, *frame.size))
    return inside.w * inside.h < 0.3 * box.w * box.h


def _centred_on(frame: Frame, box: Box) -> Box:
    x, y = box.centre
    return Box.from_centre(min(max(x, 0), frame.size[0]), min(max(y, 0), frame.size[1]), box.w, box.h)
