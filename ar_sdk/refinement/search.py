"""Where the guard searches for an object, and whether it searches again."""

import math

from ar_sdk.core.boxes import Box
from ar_sdk.engines.base import Prediction, Query
from ar_sdk.refinement.batching import Decision
from ar_sdk.refinement.state import Step

PRIOR_SCORE = 0.45
"""Above this score the next search starts from this answer."""
JUMP = 0.2
"""A coarse box whose IoU with the last is below this has jumped, and what we knew of its error no longer holds."""
MOTION, GROWTH = 0.7, 0.3
"""How much of the coarse box's movement, and of its change in size, the motion prior follows."""
ROUGH, GOOD = 0.8, 0.95
"""A tracker of up to the first IoU hardly draws the prior towards its box. From the second, the search starts there."""
RETRY_SCORE, RETRY_IOU = 0.7, 0.75
"""Below this score the coarse box's own window is searched too, unless the search started as near to it as this."""
RECENTRE_IOU = 0.6
"""An answer whose IoU with its search's start is below this is searched again."""
MIN_PRESENCE = 0.5


def usable(box: Box) -> bool:
    return math.isfinite(sum(box)) and box.w > 0 and box.h > 0


def motion_prior(last: Step | None, coarse: Box, coarse_score: float) -> Box | None:
    """The last correction, applied to this box, if it still holds: a tracker's error changes slowly."""
    if last is None or last.answer.score <= PRIOR_SCORE:
        return None
    origin = max(last.coarse, last.answer.box, key=coarse.iou)  # the tracker may have been fed our answer
    if origin.iou(coarse) < JUMP:
        return None
    (x, y), (new_x, new_y), (old_x, old_y) = last.found.centre, coarse.centre, origin.centre
    prior = Box.from_centre(
        x + MOTION * (new_x - old_x),
        y + MOTION * (new_y - old_y),
        last.found.w * (coarse.w / origin.w) ** GROWTH,
        last.found.h * (coarse.h / origin.h) ** GROWTH,
    )
    # Some pull is always left, so that the prior cannot drift for ever.
    return _snapped(prior.towards(coarse, min(max((coarse_score - ROUGH) / (GOOD - ROUGH), 0.1), 1.0)))


def search(query: Query, coarse: Box) -> Decision[tuple[Box, Prediction]]:
    """Search round the query's box; if in doubt, round the coarse box too; and again round an answer that moved far.

    Returns the best prediction, and where its search began.
    """
    start, best = query.box, (yield query)
    if best.score < RETRY_SCORE and start.iou(coarse) < RETRY_IOU:
        start, best = yield from _again(query._replace(box=coarse), start, best)
    if best.presence >= MIN_PRESENCE and usable(best.box) and best.box.iou(start) < RECENTRE_IOU:
        start, best = yield from _again(query._replace(box=_snapped(best.box)), start, best)
    return start, best


def _again(query: Query, start: Box, best: Prediction) -> Decision[tuple[Box, Prediction]]:
    other = yield query
    return (query.box, other) if other.score > best.score - 0.02 else (start, best)


def _snapped(box: Box) -> Box:
    """Rounded to about a hundredth of its size, so that one answer's rounding errors do not grow in the next."""
    step = 2.0 ** math.floor(math.log2(min(box.w, box.h) / 64))
    return Box(*(round(value / step) * step for value in box))
