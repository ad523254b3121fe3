"""What the refiner asks of an engine. An engine holds a model's weights, and no object's state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.core.results import Branch

if TYPE_CHECKING:
    from torch import Tensor

Template = TypeVar("Template")
"""An engine's description of one object. It is never changed in place, and it unpickles without a GPU."""
Features = TypeVar("Features")
"""What an engine keeps from one pass, for the mask and for its memory."""


class Query(NamedTuple):
    """Search round `box` for the object that `template` describes."""

    box: Box
    template: Any


@dataclass(slots=True)
class Prediction(Generic[Features]):
    """The answer of one pass."""

    box: Box
    score: float  # the expected IoU of `box` with the truth
    presence: float  # the chance that the object is in the window
    branch: Branch
    window: Box
    features: Features
    deviations: tuple[float, ...]  # the expected absolute error of the left, top, right and bottom, in pixels
    authority: float = 0.0  # from 0 to 1: how far a model stronger than the network vouches for `box`


class Engine(ABC, Generic[Template, Features]):
    search_windows = 8
    """How many more windows a tracker can afford in a frame when it has lost the object."""

    @abstractmethod
    def template(self, frame: Frame, box: Box) -> Template:
        """Describe the object at `box`."""

    @abstractmethod
    def predict(self, frame: Frame, queries: Sequence[Query]) -> list[Prediction[Features]]:
        """Answer each query."""

    def pair(self, trusted: Template, other: Template) -> Template:
        """A template that goes by `trusted`, and has `other`'s trusted view beside it if there is room."""
        return trusted

    def pin(self, template: Template, frame: Frame, box: Box) -> Template:
        """The template once `box` is known to be right in this frame."""
        return self.pair(self.template(frame, box), template)

    def review(
        self, frame: Frame, template: Template, prediction: Prediction[Features]
    ) -> tuple[Prediction[Features], Template]:
        """A second opinion on the frame's best prediction, found or not. Call it once a frame."""
        return prediction, template

    @abstractmethod
    def mask_logits(self, prediction: Prediction[Features]) -> np.ndarray:
        """float32 logits, of any resolution, that span the prediction's window."""

    def cut_out(self, frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
        """Mask logits of what is in the box, and the window that they span."""
        (prediction,) = self.predict(frame, [Query(box, self.template(frame, box))])
        return self.mask_logits(prediction), prediction.window

    def predict_tensor(self, frame: Frame, boxes: "Tensor", templates: Sequence[Template]) -> "Tensor":
        """The boxes (N, 4) of one pass round each of `boxes`, without waiting for the device."""
        raise ValueError("refine_tensor needs a network of ours, on CUDA or with runtime='torch'.")
