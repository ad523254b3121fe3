"""`balanced` and `precise`: our network answers every frame, and SAM 2.1 reviews some answers or all of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine, Prediction, Query
from ar_sdk.engines.sam import SamFeatures, SamTemplate
from ar_sdk.models.config import WINDOW

MIN_SCORE, FULL_SCORE = 0.65, 0.97
"""Between these scores of SAM's, the answer moves from the network's box to SAM's."""


class ReviewedTemplate(NamedTuple):
    network: Any
    sam: SamTemplate
    waited: int = 0  # the frames since the last review


class ReviewedEngine(Engine[ReviewedTemplate, Any]):
    """`predict` is the network's alone, so a search costs what it does with `fast`. SAM runs in `review`."""

    def __init__(self, network: Engine, sam: Engine, interval: int) -> None:
        self.network, self.sam, self.interval = network, sam, interval

    def template(self, frame: Frame, box: Box) -> ReviewedTemplate:
        return ReviewedTemplate(self.network.template(frame, box), self.sam.template(frame, box))

    def pair(self, trusted: ReviewedTemplate, other: ReviewedTemplate) -> ReviewedTemplate:
        return ReviewedTemplate(
            self.network.pair(trusted.network, other.network), self.sam.pair(trusted.sam, other.sam)
        )

    def predict(self, frame: Frame, queries: Sequence[Query]) -> list[Prediction]:
        return self.network.predict(frame, [Query(box, template.network) for box, template in queries])

    def review(
        self, frame: Frame, template: ReviewedTemplate, prediction: Prediction
    ) -> tuple[Prediction, ReviewedTemplate]:
        if template.waited + 1 < self.interval:
            return prediction, template._replace(waited=template.waited + 1)
        found = prediction.presence >= 0.5 and min(prediction.box[2:]) >= 1
        start = prediction.box if found else prediction.window.scaled(1 / WINDOW)
        (second,) = self.sam.predict(frame, [Query(start, template.sam)])
        template = ReviewedTemplate(template.network, self.sam.remember(template.sam, second))
        weight = min(max((second.score - MIN_SCORE) / (FULL_SCORE - MIN_SCORE), 0), 1)
        if second.presence < 0.5 or not found:
            return second, template
        score = max(second.score, prediction.score)
        return replace(second, box=start.towards(second.box, weight), score=score), template

    def remember(self, template: ReviewedTemplate, prediction: Prediction) -> ReviewedTemplate:
        if isinstance(prediction.features, SamFeatures):
            return template
        return template._replace(network=self.network.remember(template.network, prediction))

    def mask_logits(self, prediction: Prediction) -> np.ndarray:
        return (self.sam if isinstance(prediction.features, SamFeatures) else self.network).mask_logits(prediction)

    def cut_out(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        return self.sam.cut_out(frame, box)
