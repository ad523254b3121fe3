"""What a refiner knows about one object, and what it answers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.results import Branch
from ar_sdk.engines.base import Prediction, Query

Offset = tuple[float, ...]
"""What is added to a box's x, y, w and h."""


class Refinement(NamedTuple):
    """What `judge` returns: a `Result` without the mask."""

    box: Box
    score: float
    present: bool
    branch: Branch
    prediction: Prediction | None  # the pass that found the object, if one did

    @classmethod
    def absent(cls, coarse: Box) -> "Refinement":
        return cls(coarse, 0.0, False, "coarse", None)


class Thumbnail(NamedTuple):
    region: Box
    pixels: np.ndarray


class Step(NamedTuple):
    """What the last call saw."""

    coarse: Box
    query: Query
    found: Box
    score: float
    answer: Box
    offset: Offset  # what was added to the answer to meet the tracker part of the way
    thumbnail: Thumbnail


@dataclass
class ObjectState:
    template: Any  # the engine's
    last: Step | None
