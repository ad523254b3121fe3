"""The one interface through which the commands drive any tracker, ours or a wrapped host."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from ar_sdk.core.boxes import Box
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.refinement.state import Refinement


class Tracked(NamedTuple):
    box: Box | None  # None when the tracker has no box for this frame
    coarse: Box | None  # before refinement
    verdict: Refinement | None  # the refiner's, if it ran


class Tracking(ABC):
    refiner: Refiner | None

    @abstractmethod
    def start(self, frame: Any, box: Any) -> None:
        """Begin on an RGB frame."""

    @abstractmethod
    def advance(self, frame: Any) -> Tracked:
        """Follow the object into the next RGB frame."""
