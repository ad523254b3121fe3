"""The guard's decisions for one object: whether to search, whether to believe what is found, and what to answer."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.models.config import WINDOW
from ar_sdk.refinement import authority, crowd
from ar_sdk.refinement.batching import Decision
from ar_sdk.refinement.mixer import MEMORY, OUTWARDS, Mixer, Sides, Trust, read_cues
from ar_sdk.refinement.search import MIN_PRESENCE, motion_prior, search, usable
from ar_sdk.refinement.state import ObjectState, Refinement, Step, Thumbnail

THUMBNAIL = 16
"""The side of the thumbnail that tells whether a window is blank, or has changed."""
STILL = 0.03
"""A window is still while its thumbnail's mean change is below this share of its contrast."""
SETTLED = 0.85
"""The IoU that an answer needs with its search's start before a still scene repeats it."""
MIN_AREA = 64
"""A coarse box of fewer pixels shows the network too little, and is left alone."""
NEW_PLACE_PRESENCE = 0.9
"""Needed where the last frame does not vouch for the place."""
REACH = 1.5
"""An object that is more windows than this from the coarse box is not the tracker's."""
ABSENT = 0.3
"""The highest score of an object that was not found."""
FIRST_SCORES: dict[Trust, float] = {"low": 0.6, "auto": 0.85, "high": 0.95}
"""What a tracker's IoU is taken to be before there is any evidence."""


@dataclass(frozen=True)
class Policy:
    engine: Engine
    mixer: Mixer
    trust: Trust

    def begin(self, frame: Frame, box: Box, known: ObjectState | None = None) -> ObjectState:
        """The state of an object that is at `box`. It keeps what is `known` of the object and its tracker."""
        last = Step(box, box, box, Refinement(box, 1.0, True, "coarse", None), _thumbnail(frame, box))
        sides = Sides(box.corners, box.corners)
        if known:
            return replace(known, template=self.engine.pin(known.template, frame, box), last=last, sides=sides)
        memory = np.zeros((4, MEMORY), np.float32)
        return ObjectState(self.engine.template(frame, box), last, sides, memory, FIRST_SCORES[self.trust])

    def raw(self, state: ObjectState, frame: Frame, coarse: Box) -> Decision[Refinement]:
        """One pass round the coarse box, with no memory of earlier answers."""
        found, state.template = self.engine.review(frame, state.template, (yield Query(coarse, state.template)))
        return Refinement(found.box, found.score, found.presence >= MIN_PRESENCE, found.branch, found)

    def guarded(self, state: ObjectState, frame: Frame, coarse: Box, neighbours: list[Box]) -> Decision[Refinement]:
        """Search from what the last frame showed, and move the coarse box as far as the evidence warrants."""
        last, thumbnail = state.last, _thumbnail(frame, coarse)
        if thumbnail.contrast == 0:
            state.last = None
            return Refinement.absent(coarse)

        state.crowded |= bool(neighbours)
        prior = motion_prior(last, coarse, state.coarse_score)
        if last and _is_still(last, frame, coarse, prior, thumbnail):
            found, state.template = self.engine.review(frame, state.template, (yield Query(last.start, state.template)))
            return last.answer._replace(prediction=found, score=found.score)

        if state.crowded:  # a search from anywhere else may walk on to a neighbour
            start, found = coarse, (yield Query(coarse, state.template))
        else:
            start, found = yield from search(Query(prior or coarse, state.template), coarse)
        found, state.template = self.engine.review(frame, state.template, found)
        present = _is_believed(found, coarse, MIN_PRESENCE if prior else NEW_PLACE_PRESENCE)
        own = present and not crowd.is_taken(found.box, coarse, neighbours)
        box = self._mix(state, frame, coarse, found, neighbours) if own else coarse
        score = found.score if present else min(found.score, found.presence, ABSENT)
        answer = Refinement(box, score, present, "coarse" if box == coarse else found.branch, None, state.coarse_score)
        state.last = Step(coarse, start, found.box if own else coarse, answer, thumbnail)
        return answer._replace(prediction=found if present else None)

    def _mix(self, state: ObjectState, frame: Frame, coarse: Box, found: Prediction, neighbours: list[Box]) -> Box:
        inside = found.box.intersection(Box(0.0, 0.0, *map(float, frame.size)))
        if not usable(inside) or coarse.w * coarse.h < MIN_AREA:
            return coarse
        sides = zip(coarse.corners, _confined(inside, coarse).corners, (0, 0, *frame.size), OUTWARDS, strict=True)
        # The network cannot see beyond the frame, and only a rough tracker goes there by mistake.
        goal = Box.from_corners(
            *(
                theirs if self.trust != "low" and way * (theirs - edge) > 0 else ours
                for theirs, ours, edge, way in sides
            )
        )
        last, state.sides = state.sides, state.sides.next(coarse, goal if usable(goal) else coarse)
        shares = self.weigh(state, read_cues(last, state.sides, found, frame.size, state.crowded, self.trust))
        state.lead = authority.next_lead(state.lead, found, coarse)
        if self.trust != "high" and (overruled := authority.overruling(state.lead, state.coarse_score)):
            shares = [share + overruled * (1 - share) for share in shares]
            state.coarse_score += overruled * (found.box.iou(coarse) - state.coarse_score)
        if state.crowded:
            least = 0.0 if self.trust == "high" else crowd.least_share(found.score, state.coarse_score)
            free, caution = crowd.free_shares(coarse, neighbours), crowd.CAUTION if neighbours else 1.0
            shares = [max(caution * share, least) * own for share, own in zip(shares, free, strict=True)]
        moves = zip(coarse.corners, state.sides.found, shares, strict=True)
        box = Box.from_corners(*(theirs + share * (ours - theirs) for theirs, ours, share in moves))
        return _confined(box, coarse) if usable(box) else coarse

    def weigh(self, state: ObjectState, cues: np.ndarray) -> list[float]:
        """Show the mixer this frame's cues. Returns the share of the way that each side should move."""
        shares, scores, state.memory = self.mixer.step(cues, state.memory)
        state.coarse_score = sum(scores.tolist()) / 4
        return shares.tolist()


def _is_believed(found: Prediction, coarse: Box, min_presence: float) -> bool:
    (x, y), (left, top, right, bottom) = found.box.centre, coarse.scaled(REACH * WINDOW).corners
    return usable(found.box) and found.presence >= min_presence and left <= x <= right and top <= y <= bottom


def _confined(box: Box, coarse: Box) -> Box:
    """The box, moved until its centre is inside the window round the coarse box."""
    (x, y), (left, top, right, bottom) = box.centre, coarse.scaled(0.999 * WINDOW).corners
    return box._replace(x=box.x + (min(max(x, left), right) - x), y=box.y + (min(max(y, top), bottom) - y))


def _thumbnail(frame: Frame, box: Box) -> Thumbnail:
    """Of the window round `box`, less what is off the frame."""
    width, height = frame.size
    region = box.scaled(WINDOW).intersection(Box(0.5, 0.5, width - 1, height - 1))
    pixels = crop(frame, region, THUMBNAIL, samples=1)
    return Thumbnail(region, pixels, max(cv2.meanStdDev(pixels)[1].ravel().tolist()))


def _is_still(last: Step, frame: Frame, coarse: Box, prior: Box | None, thumbnail: Thumbnail) -> bool:
    """If nothing has moved, the last answer stands, where a new one would tremble."""
    answer = last.answer.box
    settled = prior and min(map(last.found.iou, (last.start, answer))) > SETTLED and _confined(answer, coarse) == answer
    if not (last.answer.present and (settled or coarse == last.coarse)):
        return False
    region, before, contrast = last.thumbnail
    now = thumbnail.pixels if thumbnail.region == region else crop(frame, region, THUMBNAIL, samples=1)
    return cv2.norm(now, before, cv2.NORM_L1) < STILL * contrast * now.size
