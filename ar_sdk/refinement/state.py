"""What a refiner knows about one object, and what it answers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.results import Branch
from ar_sdk.engines.base import Prediction
from ar_sdk.refinement import authority
from ar_sdk.refinement.mixer import Sides


class Refinement(NamedTuple):
    """What `judge` returns: a `Result` without the mask."""

    box: Box
    score: float
    present: bool
    branch: Branch
    prediction: Prediction | None  # the pass that found the object, if one did
    coarse_score: float = 0.0  # the IoU with the truth that the guard expects of the coarse box; 0 with no guard

    @classmethod
    def absent(cls, coarse: Box) -> "Refinement":
        return cls(coarse, 0.0, False, "coarse", None)


class Thumbnail(NamedTuple):
    region: Box
    pixels: np.ndarray
    contrast: float  # the pixels' standard deviation


class Step(NamedTuple):
    """What the last call saw."""

    coarse: Box
    start: Box  # where the search that was kept began
    found: Box
    answer: Refinement  # without its prediction, whose features are large
    thumbnail: Thumbnail


@dataclass
class ObjectState:
    template: Any  # the engine's
    last: Step | None
    sides: Sides
    memory: np.ndarray  # the mixer's: what it has learned of this object's tracker
    coarse_score: float
    crowded: bool = False  # whether it has ever had a neighbour, or came unannounced among other objects
    lead: float = authority.LEADS[0]  # SAM's over the tracker
