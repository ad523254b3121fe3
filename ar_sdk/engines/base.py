"""What the refiner asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame


@dataclass(frozen=True)
class Tuning:
    """How far the guard trusts an engine. The thresholds are on its score unless they say otherwise."""

    doubt: float = 0.3  # below this the coarse box is the answer
    trust: float = 0.6  # above this the network's box is; between the two they are mixed
    carry: float = 0.45  # above this the next search starts from this answer
    retry: float = 0.7  # below this the coarse box's own window is searched too
    familiar: float = 0.965  # and below this presence, if the search started far from it
    settle: float = 0.6  # an answer whose IoU with its search's start is below this is searched again
    sweep: int = 8  # how many more windows a tracker can afford in a frame when it has lost the object
    recognise: float = 0.9  # the presence needed where the last frame does not vouch for the place
    motion: float = 0.7  # how much of the coarse box's movement the carried box follows
    growth: float = 0.3  # and how much of its change in size
    pull: float = 0.1  # how far the carried box is drawn back to the coarse one, so that it cannot drift for ever
    defer: float = 0.6  # the most that the answer moves towards a coarse box that nearly agrees with it
    reach: float = 1.5  # an object that is more windows than this from the coarse box is not the tracker's


class Query(NamedTuple):
    """Look round `box` for the object that `reference` describes."""

    box: Box
    reference: Any


class Look(NamedTuple):
    """What one pass of the network saw."""

    box: Box
    score: float  # the expected IoU of `box` with the truth
    presence: float  # the chance that the object is in the window
    branch: str
    window: Box
    evidence: Any  # what `remember` and `mask_logits` need


class Engine(ABC):
    tuning = Tuning()
    understudy: "Engine | None" = None
    """A cheaper engine, whose answer takes the coarse box's place where this one finds the object but is unsure."""

    @abstractmethod
    def reference(self, frame: Frame, box: Box) -> Any:
        """Describe the object at `box`."""

    @abstractmethod
    def look(self, frame: Frame, queries: Sequence[Query]) -> list[Look]:
        """Answer each query."""

    def remember(self, reference: Any, look: Look) -> Any:
        """The reference for later frames, given that `look` found the object. By default it stays as it is."""
        return reference

    @abstractmethod
    def mask_logits(self, look: Look) -> np.ndarray:
        """float32 logits, of any resolution, that span the look's window."""
