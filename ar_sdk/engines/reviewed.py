"""`balanced` and `precise`: our network answers every frame, and SAM 2.1 reviews a few answers or most of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.engines.network import NetworkEngine, NetworkTemplate
from ar_sdk.engines.sam import SamEngine, SamFeatures, SamQuestion, SamTemplate
from ar_sdk.models.config import WINDOW

MIN_PRESENCE = 0.5
SAM_SCORES = (0.65, 0.97)
"""Between these scores of SAM's, the answer moves from the network's box to SAM's."""
NETWORK_SCORES = (0.6, 0.85)
"""Between these scores the network goes from having no say against SAM to having its full say."""
AGREEMENT = (0.6, 0.85)
"""Between these IoUs, SAM's share of a box that it could not outline goes from none to half."""
RENEWAL_WEIGHT = 0.25
"""The share of the answer that SAM needs before that answer renews the network's template and SAM's memory."""
RENEWAL_FRAMES = 4
"""The fewest frames between two renewals."""
DOUBT = 1.2
"""A review is due once the network's doubts since the last one, and the change in the box, add up to this."""
CHANGE = 3.0
"""How much doubt a complete change of the box's shape and size is worth."""
IDLE = (0.9, 0.96)
"""A review was idle if it left the network's box this much IoU: with no outline, and with a clear one. The next one
then waits twice as long."""
PRECISE_DOUBT = 0.25
"""With an interval of 1, this much doubt ends that wait."""
SAVED_REVIEWS = 3
"""How many reviews an easy stretch can save for a hard one."""
CARRIED, FADING = 0.4, 0.88
"""The share of SAM's correction that is carried on, and how much of that lasts from one frame to the next."""
MAX_MOVE = 0.3
"""The most of a side's correction that counts for that, as a share of the box."""
UNMOVED = (0.0,) * 4


class Schedule(NamedTuple):
    """When SAM is called. It counts frames and never time, so the boxes do not depend on the machine's load."""

    size: tuple[float, float]  # the box's, at the last review
    credit: int  # each frame earns one, and a review costs the interval
    doubt: float = 0.0

    def after(self, prediction: Prediction, interval: int) -> "Schedule":
        spread = sum(prediction.deviations) / (prediction.window.w + prediction.window.h)
        doubt = 1 - prediction.score * prediction.presence + spread
        return Schedule(self.size, min(self.credit + 1, SAVED_REVIEWS * interval), self.doubt + doubt)

    def is_due(self, box: Box, interval: int) -> bool:
        if interval == 1:
            return self.credit >= 1 or self.doubt >= PRECISE_DOUBT
        change = 1 - Box(0, 0, *self.size).iou(Box(0, 0, box.w, box.h))
        return self.credit >= interval and self.doubt + CHANGE * change >= DOUBT

    def reviewed(self, box: Box, interval: int, idle: bool) -> "Schedule":
        return Schedule(box[2:], max(self.credit - interval, 0) - idle * interval)


class ReviewedTemplate(NamedTuple):
    trusted: NetworkTemplate  # of the user's box
    network: NetworkTemplate  # what the network searches with: that, and what SAM last vouched for
    sam: SamTemplate
    schedule: Schedule
    age: int = 0  # the frames since the last renewal
    authority: float = 0.0  # SAM's at the last review, which the network's answers inherit
    moves: tuple[float, ...] = UNMOVED  # what is left of SAM's last correction to each side, as shares of the box


def _ramp(value: float, ends: tuple[float, float]) -> float:
    return min(max((value - ends[0]) / (ends[1] - ends[0]), 0.0), 1.0)


def _between(ends: tuple[float, float], share: float) -> float:
    return ends[0] + share * (ends[1] - ends[0])


def _is_found(prediction: Prediction) -> bool:
    return prediction.presence >= MIN_PRESENCE and min(prediction.box[2:]) >= 1


def sam_weight(ours: Prediction, sam: Prediction, outlined: float) -> float:
    """SAM's share of the answer.

    SAM follows outlines. Where the user's box had none, as round a face, its mask slides to the nearest edge, even
    that of a shadow, while its score stays high. So there a sure network wins a disagreement.
    """
    if not _is_found(ours):
        return 1.0
    veto = (1 - outlined) * _ramp(ours.score, NETWORK_SCORES) * (1 - _ramp(ours.box.iou(sam.box), AGREEMENT) / 2)
    return _ramp(sam.score, SAM_SCORES) * (1 - veto)


def _blend(ours: Prediction, sam: Prediction, weight: float) -> Prediction:
    pairs = zip((ours.score, *ours.deviations), (sam.score, *sam.deviations), strict=True)
    score, *deviations = (_between(pair, weight) for pair in pairs)
    box, presence = ours.box.towards(sam.box, weight), max(ours.presence, sam.presence)
    return replace(sam, box=box, score=score, presence=presence, deviations=tuple(deviations))


def _combine(ours: Prediction, sam: Prediction, outlined: float) -> tuple[Prediction, float]:
    """The answer, and SAM's share of it."""
    if not _is_found(sam):  # which says little about a box that SAM could not outline in the first place
        return ours if _is_found(ours) and ours.score >= _between(NETWORK_SCORES, outlined) else sam, 0.0
    weight = sam_weight(ours, sam, outlined)
    return _blend(ours, sam, weight), weight


def _carried(ours: Box, answer: Box) -> tuple[float, ...]:
    """What to keep of SAM's correction. The network repeats a mistake for a while, such as leaving out a limb."""
    moves = np.subtract(answer.corners, ours.corners) / (ours[2:] * 2)
    return tuple((CARRIED * moves.clip(-MAX_MOVE, MAX_MOVE)).tolist())


def _moved(box: Box, moves: tuple[float, ...]) -> Box:
    return Box.from_corners(*(box.corners + np.multiply(moves, box[2:] * 2)).tolist())


class ReviewedEngine(Engine[ReviewedTemplate, object]):
    """`predict` is the network's alone, so a search costs what it does with `fast`. SAM runs in `review`."""

    def __init__(self, network: NetworkEngine, sam: SamEngine, interval: int) -> None:
        self.network, self.sam, self.interval = network, sam, interval

    def template(self, frame: Frame, box: Box) -> ReviewedTemplate:
        trusted = self.network.template(frame, box)
        return ReviewedTemplate(trusted, trusted, self.sam.template(frame, box), Schedule(box[2:], self.interval // 2))

    def pair(self, trusted: ReviewedTemplate, other: ReviewedTemplate) -> ReviewedTemplate:
        network = self.network.pair(trusted.trusted, other.trusted)
        return trusted._replace(network=network, sam=self.sam.pair(trusted.sam, other.sam))

    def predict(self, frame: Frame, queries: Sequence[Query]) -> list[Prediction]:
        found = self.network.predict(frame, [Query(box, template.network) for box, template in queries])
        return [replace(each, authority=query.template.authority) for each, query in zip(found, queries, strict=True)]

    def review(
        self, frame: Frame, template: ReviewedTemplate, prediction: Prediction
    ) -> tuple[Prediction, ReviewedTemplate]:
        schedule = template.schedule.after(prediction, self.interval)
        template = template._replace(schedule=schedule, age=template.age + 1)
        start = prediction.box if _is_found(prediction) else prediction.window.scaled(1 / WINDOW)
        if not schedule.is_due(start, self.interval):
            if self.interval == 1:  # SAM still makes the mask, if one is asked for
                question = SamQuestion.about(frame, start, template.sam)
                prediction = replace(prediction, window=question.window, features=question)
            moves = tuple(FADING * move for move in template.moves)
            return replace(prediction, box=_moved(prediction.box, moves)), template._replace(moves=moves)

        (second,) = self.sam.predict(frame, [Query(start, template.sam)])
        answer, weight = _combine(prediction, second, template.sam.outlined)
        found = _is_found(prediction) and _is_found(second)
        idle = found and answer.box.iou(prediction.box) > _between(IDLE, template.sam.outlined)
        answer.authority = weight * template.sam.outlined
        template = template._replace(
            schedule=schedule.reviewed(start, self.interval, idle),
            authority=answer.authority,
            moves=_carried(prediction.box, answer.box) if found else UNMOVED,
        )
        if min(weight, _ramp(second.score, SAM_SCORES)) >= RENEWAL_WEIGHT and template.age >= RENEWAL_FRAMES:
            network = self.network.renew(template.trusted, frame, answer.box)
            template = template._replace(network=network, sam=self.sam.remember(template.sam, second), age=0)
        return answer, template

    def mask_logits(self, prediction: Prediction) -> np.ndarray:
        if isinstance(prediction.features, SamQuestion):
            prediction = self.sam.answer(prediction.features)
        return (self.sam if isinstance(prediction.features, SamFeatures) else self.network).mask_logits(prediction)

    def cut_out(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        return self.sam.cut_out(frame, box)
