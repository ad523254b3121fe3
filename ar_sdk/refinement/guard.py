"""One object's state, and the decisions made from it: where to look, whether to look again, and what to answer."""

import math
import operator
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Look, Query, Tuning
from ar_sdk.models.config import WINDOW

PROBE = 16
"""The side of the thumbnail that tells whether a window is blank, or has changed."""
FLAT = 1.0
STILL = 2.0
"""In grey levels: the deviation below which a thumbnail is blank, and the mean change below which it is still."""
CENTRED = 0.85
"""The IoU that an answer needs with its search's start before a still scene repeats that search."""
ABSENT = 0.3
"""The highest score of an object that was not found."""
JUMP = 0.2
"""A coarse box whose IoU with the last is below this has jumped, and what we knew of its error no longer holds."""
LEAN_RATE = 0.3
"""How quickly the answer leans towards a tracker that agrees with it: too slowly to pass on the tracker's jitter."""

Sides = tuple[float, ...]
UPRIGHT: Sides = (0.0, 0.0, 0.0, 0.0)


class Verdict(NamedTuple):
    box: Box
    score: float
    present: bool
    branch: str
    look: Look | None  # the pass that found the object, if one did


class Step(NamedTuple):
    """What the last call saw."""

    coarse: Box
    query: Query
    found: Box
    score: float
    answer: Box
    lean: Sides  # what was added to the answer to meet the tracker part of the way
    probed: Box
    probe: np.ndarray


Decision = Generator[Query, Look, Verdict]
"""Yields each pass that it needs, so that the passes of many objects can be run as one batch."""


def decide(engine: Engine, frame: Frame, decisions: Sequence[Decision]) -> list[Verdict]:
    """Run the decisions to their ends, batching the passes that they ask for."""
    waiting = dict(enumerate(decisions))
    verdicts: list[Any] = [None] * len(waiting)
    looks: list[Any] = [None] * len(waiting)
    while waiting:
        queries = []
        for (index, decision), look in zip(list(waiting.items()), looks, strict=True):
            try:
                queries.append(decision.send(look))
            except StopIteration as done:
                verdicts[index] = done.value
                del waiting[index]
        looks = engine.look(frame, queries)
    return verdicts


def usable(box: Box) -> bool:
    return math.isfinite(sum(box)) and box.w > 0 and box.h > 0


def confine(box: Box, coarse: Box, frame_size: tuple[int, int]) -> Box:
    """Cut the box to the frame, and then move it until its centre is inside the window round the coarse box."""
    box = box.intersection(Box(0.0, 0.0, *map(float, frame_size)))
    if not usable(box):
        return coarse
    left, top, right, bottom = coarse.scaled(0.999 * WINDOW).corners
    x, y = box.centre
    return box._replace(x=box.x + min(max(x, left), right) - x, y=box.y + min(max(y, top), bottom) - y)


@dataclass
class Target:
    reference: Any
    last: Step | None
    understudy: "Target | None"

    @classmethod
    def at(cls, engine: Engine, frame: Frame, box: Box) -> "Target":
        reference = engine.reference(frame, box)
        step = Step(box, Query(box, reference), box, 1.0, box, UPRIGHT, *_probe(frame, box))
        return cls(reference, step, cls.at(engine.understudy, frame, box) if engine.understudy else None)

    def raw(self, coarse: Box) -> Decision:
        """One pass round the coarse box against the first frame, which changes no state."""
        look = yield Query(coarse, self.reference)
        return Verdict(look.box, look.score, look.presence >= 0.5, look.branch, look)

    def guarded(self, engine: Engine, frame: Frame, coarse: Box) -> Decision:
        tuning, last = engine.tuning, self.last
        probed, probe = _probe(frame, coarse)
        if cv2.meanStdDev(probe)[1].max() < FLAT:
            self.last = None
            return Verdict(coarse, 0.0, False, "coarse", None)

        carried = self._carried(engine, coarse)
        # If nothing has moved, the same question gets the same answer, where a new window would make the box tremble.
        repeatable = last and (coarse == last.coarse or (carried and last.found.iou(last.query.box) > CENTRED))
        still = last and repeatable and _unchanged(frame, last, probed, probe)
        if last and still:
            best = yield (query := last.query)
        else:
            query, best = yield from _search(Query(carried or coarse, self.reference), coarse, tuning)

        needed = 0.5 if carried else tuning.recognise
        found = usable(best.box) and best.presence >= needed and _within(best.box, coarse, tuning.reach * WINDOW)
        weight = min(max((best.score - tuning.doubt) / (tuning.trust - tuning.doubt), 0.0), 1.0) if found else 0.0
        answer, branch, lean = coarse, "coarse", UPRIGHT
        if found and self.understudy and engine.understudy:
            (other,) = decide(engine.understudy, frame, [self.understudy.guarded(engine.understudy, frame, coarse)])
            answer, branch = other.box, other.branch
        if weight:
            answer, lean = answer.towards(best.box, weight), last.lean if last and (carried or still) else UPRIGHT
            lean = lean if still else _leaning(lean, answer, coarse, tuning.defer)
            answer, branch = confine(Box(*map(operator.add, answer, lean)), coarse, frame.size), best.branch
        score = best.score if found else min(best.score, best.presence, ABSENT)
        if last and still:
            self.last = last if coarse == last.coarse else last._replace(coarse=coarse, answer=answer)
        else:
            self.last = Step(coarse, query, best.box, score, answer, lean, probed, probe)
            if found:
                self.reference = engine.remember(self.reference, best)
        return Verdict(answer, score, found, branch, best if found else None)

    def _carried(self, engine: Engine, coarse: Box) -> Box | None:
        """The last correction, applied to this box, if it still holds: a tracker's error changes slowly."""
        last, tuning = self.last, engine.tuning
        if last is None or last.score <= tuning.carry:
            return None
        origin = max(last.coarse, last.answer, key=coarse.iou)  # the tracker may have been fed our answer
        if origin.iou(coarse) < JUMP:
            return None
        (x, y), (new_x, new_y), (old_x, old_y) = last.found.centre, coarse.centre, origin.centre
        carried = Box.from_centre(
            x + tuning.motion * (new_x - old_x),
            y + tuning.motion * (new_y - old_y),
            last.found.w * (coarse.w / origin.w) ** tuning.growth,
            last.found.h * (coarse.h / origin.h) ** tuning.growth,
        )
        return _snapped(carried.towards(coarse, tuning.pull))


def _search(query: Query, coarse: Box, tuning: Tuning) -> Generator[Query, Look, tuple[Query, Look]]:
    """Look round the query's box; if in doubt, round the coarse box too; and again round an answer that moved far."""
    best = yield query
    if best.score < tuning.retry and query.box.iou(coarse) < 0.75:
        query, best = yield from _look_again(query, best, coarse, _no_worse)
    elif best.presence < tuning.familiar and query.box.iou(coarse) < 0.6:
        query, best = yield from _look_again(query, best, coarse, _more_familiar)
    if best.presence >= 0.5 and usable(best.box) and best.box.iou(query.box) < tuning.settle:
        query, best = yield from _look_again(query, best, _snapped(best.box), _no_worse)
    return query, best


def _look_again(
    query: Query, look: Look, box: Box, wins: Callable[[Look, Look], bool]
) -> Generator[Query, Look, tuple[Query, Look]]:
    """Look round `box` too, and keep the new answer if it `wins` against the old."""
    other = yield (again := query._replace(box=box))
    return (again, other) if wins(other, look) else (query, look)


def _no_worse(new: Look, old: Look) -> bool:
    return new.score > old.score - 0.02


def _more_familiar(new: Look, old: Look) -> bool:
    """A carried box that has taken in a neighbour goes on scoring well. Only its likeness to the reference tells."""
    return 1 - new.presence < (1 - old.presence) / 3 and new.score > old.score - 0.05


def _leaning(lean: Sides, answer: Box, coarse: Box, defer: float) -> Sides:
    """Where the two nearly agree, the tracker is as likely as the network to be the one that is right."""
    share = defer * answer.iou(coarse) ** 4
    return tuple(old + LEAN_RATE * (share * (c - a) - old) for old, a, c in zip(lean, answer, coarse, strict=True))


def _snapped(box: Box) -> Box:
    """Rounded to about a hundredth of its size, so that one answer's rounding errors do not grow in the next."""
    step = 2.0 ** math.floor(math.log2(min(box.w, box.h) / 64))
    return Box(*(round(value / step) * step for value in box))


def _within(box: Box, coarse: Box, factor: float) -> bool:
    (x, y), (left, top, right, bottom) = box.centre, coarse.scaled(factor).corners
    return left <= x <= right and top <= y <= bottom


def _probe(frame: Frame, box: Box) -> tuple[Box, np.ndarray]:
    """A thumbnail of the window round `box`, less what is off the frame."""
    width, height = frame.size
    region = box.scaled(WINDOW).intersection(Box(0.5, 0.5, width - 1, height - 1))
    return region, crop(frame, region, PROBE, samples=1)


def _unchanged(frame: Frame, last: Step, probed: Box, probe: np.ndarray) -> bool:
    now = probe if probed == last.probed else crop(frame, last.probed, PROBE, samples=1)
    return cv2.norm(now, last.probe, cv2.NORM_L1) < STILL * now.size
