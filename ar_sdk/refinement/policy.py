"""The guard's decisions for one object: where to search, whether to search again, and what to answer."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import cv2

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Family, Prediction, Query
from ar_sdk.models.config import WINDOW
from ar_sdk.refinement.batching import Decision
from ar_sdk.refinement.state import ObjectState, Offset, Refinement, Step, Thumbnail

THUMBNAIL = 16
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
OFFSET_RATE = 0.3
"""How quickly the answer leans towards a tracker that agrees with it: too slowly to pass on the tracker's jitter."""
NO_OFFSET: Offset = (0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Policy:
    """How far the guard trusts an engine."""

    min_score: float = 0.3  # below this the coarse box is the answer
    full_score: float = 0.6  # above this the network's box is; between the two they are mixed
    prior_score: float = 0.45  # above this the next search starts from this answer
    retry_score: float = 0.7  # below this the coarse box's own window is searched too
    retry_presence: float = 0.965  # and below this presence, if the search started far from it
    recentre_iou: float = 0.6  # an answer whose IoU with its search's start is below this is searched again
    min_presence: float = 0.9  # needed where the last frame does not vouch for the place
    motion: float = 0.7  # how much of the coarse box's movement the motion prior follows
    growth: float = 0.3  # and how much of its change in size
    pull: float = 0.1  # how far the prior is drawn back to the coarse box, so that it cannot drift for ever
    max_offset: float = 0.6  # the most that the answer moves towards a coarse box that nearly agrees with it
    reach: float = 1.5  # an object that is more windows than this from the coarse box is not the tracker's


POLICIES: dict[Family, Policy] = {
    "fast": Policy(),
    "paper": Policy(prior_score=math.inf, recentre_iou=0.0, min_presence=0.5, max_offset=0.0),  # one pass a frame
}


def begin(engine: Engine, frame: Frame, box: Box, known: ObjectState | None = None) -> ObjectState:
    """The state of an object that is at `box`, and keeps what is `known` of it."""
    template = engine.pin(known.template, frame, box) if known else engine.template(frame, box)
    step = Step(box, Query(box, template), box, 1.0, box, NO_OFFSET, _thumbnail(frame, box))
    return ObjectState(template, step)


def raw(state: ObjectState, engine: Engine, frame: Frame, coarse: Box) -> Decision[Refinement]:
    """One pass round the coarse box against the first frame, which changes no state."""
    found, _ = engine.review(frame, state.template, (yield Query(coarse, state.template)))
    return Refinement(found.box, found.score, found.presence >= 0.5, found.branch, found)


def guarded(state: ObjectState, engine: Engine, frame: Frame, coarse: Box) -> Decision[Refinement]:
    """Search from what the last frame showed, and fall back on the coarse box when unsure."""
    policy, last, thumbnail = POLICIES[engine.family], state.last, _thumbnail(frame, coarse)
    if cv2.meanStdDev(thumbnail.pixels)[1].max() < FLAT:
        state.last = None
        return Refinement.absent(coarse)

    prior = _motion_prior(last, coarse, policy)
    still = last if last and _is_still(last, frame, coarse, prior, thumbnail) else None
    if still:
        best = yield (query := still.query)
    else:
        query, best = yield from _search(Query(prior or coarse, state.template), coarse, policy)
    best, state.template = engine.review(frame, state.template, best)

    needed = 0.5 if prior else policy.min_presence
    if usable(best.box) and best.presence >= needed and _within(best.box, coarse, policy.reach * WINDOW):
        unsure, offset = (
            Refinement.absent(coarse),
            last.offset if last and (prior or still) else NO_OFFSET,
        )
        refinement, offset = _blend(unsure, best, coarse, offset, bool(still), policy, frame.size)
    else:
        refinement, offset = (
            Refinement(coarse, min(best.score, best.presence, ABSENT), False, "coarse", None),
            NO_OFFSET,
        )

    if still:
        state.last = still if coarse == still.coarse else still._replace(coarse=coarse, answer=refinement.box)
    else:
        state.last = Step(coarse, query, best.box, refinement.score, refinement.box, offset, thumbnail)
        if refinement.present:
            state.template = engine.remember(state.template, best)
    return refinement


def _blend(
    unsure: Refinement,
    best: Prediction,
    coarse: Box,
    offset: Offset,
    still: bool,
    policy: Policy,
    frame_size: tuple[int, int],
) -> tuple[Refinement, Offset]:
    """Move from the `unsure` answer to the prediction, as far as its score allows. Also returns the new offset."""
    weight = min((best.score - policy.min_score) / (policy.full_score - policy.min_score), 1.0)
    if weight <= 0:
        return Refinement(unsure.box, best.score, True, unsure.branch, best), NO_OFFSET
    box = unsure.box.towards(best.box, weight)
    offset = offset if still else _next_offset(offset, box, coarse, policy.max_offset)
    box = confine(Box(*map(operator.add, box, offset)), coarse, frame_size)
    return Refinement(box, best.score, True, best.branch, best), offset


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


def _motion_prior(last: Step | None, coarse: Box, policy: Policy) -> Box | None:
    """The last correction, applied to this box, if it still holds: a tracker's error changes slowly."""
    if last is None or last.score <= policy.prior_score:
        return None
    origin = max(last.coarse, last.answer, key=coarse.iou)  # the tracker may have been fed our answer
    if origin.iou(coarse) < JUMP:
        return None
    (x, y), (new_x, new_y), (old_x, old_y) = last.found.centre, coarse.centre, origin.centre
    prior = Box.from_centre(
        x + policy.motion * (new_x - old_x),
        y + policy.motion * (new_y - old_y),
        last.found.w * (coarse.w / origin.w) ** policy.growth,
        last.found.h * (coarse.h / origin.h) ** policy.growth,
    )
    return _snapped(prior.towards(coarse, policy.pull))


def _search(query: Query, coarse: Box, policy: Policy) -> Decision[tuple[Query, Prediction]]:
    """Search round the query's box; if in doubt, round the coarse box too; and again round an answer that moved far."""
    best = yield query
    if best.score < policy.retry_score and query.box.iou(coarse) < 0.75:
        query, best = yield from _search_again(query, best, coarse, _no_worse)
    elif best.presence < policy.retry_presence and query.box.iou(coarse) < 0.6:
        query, best = yield from _search_again(query, best, coarse, _more_familiar)
    if best.presence >= 0.5 and usable(best.box) and best.box.iou(query.box) < policy.recentre_iou:
        query, best = yield from _search_again(query, best, _snapped(best.box), _no_worse)
    return query, best


def _search_again(
    query: Query, best: Prediction, box: Box, wins: Callable[[Prediction, Prediction], bool]
) -> Decision[tuple[Query, Prediction]]:
    """Search round `box` too, and keep the new answer if it `wins` against the old."""
    other = yield (again := query._replace(box=box))
    return (again, other) if wins(other, best) else (query, best)


def _no_worse(new: Prediction, old: Prediction) -> bool:
    return new.score > old.score - 0.02


def _more_familiar(new: Prediction, old: Prediction) -> bool:
    """A motion prior that has taken in a neighbour goes on scoring well. Only its likeness to the template tells."""
    return 1 - new.presence < (1 - old.presence) / 3 and new.score > old.score - 0.05


def _next_offset(offset: Offset, answer: Box, coarse: Box, max_offset: float) -> Offset:
    """Where the two nearly agree, the tracker is as likely as the network to be the one that is right."""
    share = max_offset * answer.iou(coarse) ** 4
    return tuple(old + OFFSET_RATE * (share * (c - a) - old) for old, a, c in zip(offset, answer, coarse, strict=True))


def _snapped(box: Box) -> Box:
    """Rounded to about a hundredth of its size, so that one answer's rounding errors do not grow in the next."""
    step = 2.0 ** math.floor(math.log2(min(box.w, box.h) / 64))
    return Box(*(round(value / step) * step for value in box))


def _within(box: Box, coarse: Box, factor: float) -> bool:
    (x, y), (left, top, right, bottom) = box.centre, coarse.scaled(factor).corners
    return left <= x <= right and top <= y <= bottom


def _thumbnail(frame: Frame, box: Box) -> Thumbnail:
    """Of the window round `box`, less what is off the frame."""
    width, height = frame.size
    region = box.scaled(WINDOW).intersection(Box(0.5, 0.5, width - 1, height - 1))
    return Thumbnail(region, crop(frame, region, THUMBNAIL, samples=1))


def _is_still(last: Step, frame: Frame, coarse: Box, prior: Box | None, thumbnail: Thumbnail) -> bool:
    """If nothing has moved, the last query gets the last answer, where a new window would make the box tremble."""
    if not (coarse == last.coarse or (prior and last.found.iou(last.query.box) > CENTRED)):
        return False
    region, before = last.thumbnail
    now = thumbnail.pixels if thumbnail.region == region else crop(frame, region, THUMBNAIL, samples=1)
    return cv2.norm(now, before, cv2.NORM_L1) < STILL * now.size
