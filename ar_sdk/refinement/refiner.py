"""The public refiners: `Refiner` for one object and `MultiRefiner` for many in one frame."""

import copy
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, get_args

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.crops import paste_mask
from ar_sdk.core.devices import Device
from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.core.levels import Levels
from ar_sdk.core.results import Result
from ar_sdk.engines.base import Engine
from ar_sdk.engines.loading import ModelSpec, Runtime
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.models.weight_files import find_guard
from ar_sdk.refinement.batching import Decision, run_batched
from ar_sdk.refinement.crowd import neighbours_of
from ar_sdk.refinement.mixer import Trust, read_mixer
from ar_sdk.refinement.policy import Policy
from ar_sdk.refinement.state import ObjectState, Refinement

if TYPE_CHECKING:
    import torch

Id = TypeVar("Id", bound=Hashable)
Same = TypeVar("Same")
MAX_OBJECTS = 10_000


class _Base:
    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        device: Device = "auto",
        guard: bool = True,
        *,
        trust: Trust = "auto",
        color_order: ColorOrder = "rgb",
        threads: int | None = None,
        runtime: Runtime = "auto",
    ) -> None:
        """
        Args:
            model: "fast", "balanced", "precise", a weight file, an official checkpoint, or a SAM 2.1 folder.
            device: "auto", "cpu", "cuda" or "cuda:N".
            guard: Follow the object from call to call, and fall back on the coarse box when unsure. Without it,
                each answer is the network's raw box from one pass, and may be empty.
            trust: How far the coarse boxes are trusted at the start. The guard then learns how good they are. "low"
                gains more on a rough tracker, and can harm a good one. "high" suits a strong tracker or a person.
            color_order: "rgb", or "bgr" for OpenCV's frames.
            threads: For ONNX Runtime. The default is one for each core, up to four. Torch keeps its own setting.
            runtime: "auto" takes the fastest, which on a CPU with AVX2 is "int8". "onnx" and "torch" run in float32
                on a CPU. "int8" and "onnx" use the CPU even where there is a GPU.
        """
        if str(color_order).lower() not in get_args(ColorOrder):
            raise ValueError(f"color_order is {color_order!r}: pass 'rgb' or 'bgr'.")
        if trust not in get_args(Trust):
            raise ValueError(f"trust is {trust!r}: pass 'auto', 'low' or 'high'.")
        self.trust = trust
        self.guard, self.color_order = guard, cast(ColorOrder, color_order.lower())
        self.levels = Levels()
        self.spec = ModelSpec(model, device, threads, runtime)
        self._mixer = read_mixer(find_guard(self.spec.record))
        self._objects: dict[Any, ObjectState] = {}

    def __copy__(self: Same) -> Same:
        """A copy shares the weights, and has a state of its own."""
        return copy.deepcopy(self)

    @property
    def engine(self) -> Engine:
        return self.spec.engine

    @property
    def policy(self) -> Policy:
        return Policy(self.engine, self._mixer, self.trust)

    def _pin(self, frame: Frame, boxes: Mapping[Any, Box]) -> None:
        for key, box in boxes.items():
            self._objects[key] = self.policy.begin(frame, box, self._objects.get(key))

    def _judge(self, frame: Frame, boxes: Mapping[Any, Box]) -> list[Refinement]:
        policy, crowd = self.policy, np.array(list(boxes.values())) if self.guard and len(boxes) > 1 else None
        for key, box in boxes.items():
            if key not in self._objects and box.touches(frame.size):
                self._objects[key] = replace(policy.begin(frame, box), crowded=len(boxes) > 1)
        decisions = [
            self._decision(policy, frame, key, box, [] if crowd is None else neighbours_of(index, crowd))
            for index, (key, box) in enumerate(boxes.items())
        ]
        return run_batched(policy.engine, frame, decisions)

    def _decision(
        self, policy: Policy, frame: Frame, key: Any, coarse: Box, neighbours: list[Box]
    ) -> Decision[Refinement]:
        if not coarse.touches(frame.size):
            if key in self._objects:
                self._objects[key].last = None
            return Refinement.absent(coarse)
        state = self._objects[key]
        if self.guard:
            return (yield from policy.guarded(state, frame, coarse, neighbours))
        return (yield from policy.raw(state, frame, coarse))

    def with_mask(self, frame: Any, verdict: Refinement) -> Result:
        """Complete what `judge` said of this frame."""
        frame = as_frame(frame, self.color_order)
        if verdict.prediction is None:
            mask = np.zeros(frame.size[::-1], bool)
        else:
            mask = paste_mask(self.engine.mask_logits(verdict.prediction), verdict.prediction.window, frame.size)
        return Result(verdict.box, verdict.score, mask, verdict.branch, verdict.present)


class Refiner(_Base):
    """Tightens one object's coarse boxes. Refiners of the same model share its weights.

    A frame is an array, a tensor or a PIL image. A box is any four numbers: x, y, w, h in the frame's pixels.
    """

    def initialize(self, frame: Any, box: Any) -> None:
        """Take the object at `box` as the one to refine, forgetting any earlier one."""
        self.levels = Levels()
        frame = as_frame(frame, self.color_order, self.levels)
        self._objects[None] = self.policy.begin(frame, as_box(box, frame.size))

    def pin(self, frame: Any, box: Any) -> None:
        """Take `box` as right in this frame, as on a keyframe. It becomes the trusted template; the rest is kept."""
        frame = as_frame(frame, self.color_order, self.levels)
        self._pin(frame, {None: as_box(box, frame.size)})

    def refine(self, frame: Any, coarse_box: Any) -> Box:
        """The object's tight box. Without `initialize`, the first call's frame and box become the template."""
        return self.judge(frame, coarse_box).box

    def predict(self, frame: Any, coarse_box: Any) -> Result:
        """As `refine`, with the score, the mask and the rest. Call one or the other for each frame."""
        frame = as_frame(frame, self.color_order, self.levels)
        return self.with_mask(frame, self.judge(frame, coarse_box))

    def judge(self, frame: Any, coarse_box: Any) -> Refinement:
        """As `predict`, without paying for the mask."""
        frame = as_frame(frame, self.color_order, self.levels)
        return self._judge(frame, {None: as_box(coarse_box)})[0]


class MultiRefiner(_Base, Generic[Id]):
    """Tightens many objects' boxes in one batch. An object's box does not move on to its neighbour."""

    @property
    def ids(self) -> list[Id]:
        return list(self._objects)

    def initialize(self, frame: Any, boxes: Mapping[Id, Any]) -> None:
        """Add these objects, or replace their templates. Others are left alone."""
        frame = as_frame(frame, self.color_order, self.levels)
        self._objects.update(
            {key: self.policy.begin(frame, box) for key, box in self._check(boxes, frame.size).items()}
        )

    def pin(self, frame: Any, boxes: Mapping[Id, Any]) -> None:
        """Take these boxes as right in this frame, as `Refiner.pin` does. A new id joins."""
        frame = as_frame(frame, self.color_order, self.levels)
        self._pin(frame, self._check(boxes, frame.size))

    def remove(self, *ids: Id) -> None:
        """Forget these objects, and free their templates."""
        for key in ids:
            self._objects.pop(key, None)

    def refine(self, frame: Any, coarse_boxes: Mapping[Id, Any]) -> dict[Id, Box]:
        """Tight boxes for these objects. A new id takes this box as its template. Other objects keep their state."""
        return {key: verdict.box for key, verdict in self.judge(frame, coarse_boxes).items()}

    def predict(self, frame: Any, coarse_boxes: Mapping[Id, Any]) -> dict[Id, Result]:
        """As `refine`, with the scores, the masks and the rest."""
        frame = as_frame(frame, self.color_order, self.levels)
        return {key: self.with_mask(frame, verdict) for key, verdict in self.judge(frame, coarse_boxes).items()}

    def judge(self, frame: Any, coarse_boxes: Mapping[Id, Any]) -> dict[Id, Refinement]:
        """As `predict`, without paying for the masks."""
        frame = as_frame(frame, self.color_order, self.levels)
        boxes = self._check(coarse_boxes)
        return dict(zip(boxes, self._judge(frame, boxes), strict=True))

    def refine_tensor(self, frame: Any, ids: Sequence[Id], coarse_boxes: "torch.Tensor") -> "torch.Tensor":
        """Raw boxes (N, 4) for initialised objects, as a tensor, with no synchronisation when all is on the GPU.

        Looking at the boxes would synchronise, so they are neither checked nor guarded. For the same reason a
        float frame on the GPU that is not from 0 to 1 gives NaN boxes. On a CPU it needs `runtime="torch"`.
        """
        if not set(ids) <= self._objects.keys() or tuple(coarse_boxes.shape) != (len(ids), 4):
            raise ValueError(f"Pass one box for each of the {len(ids)} ids, and initialize those objects first.")
        if not ids:
            return coarse_boxes.float()
        templates = [self._objects[key].template for key in ids]
        return self.engine.predict_tensor(as_frame(frame, self.color_order, self.levels), coarse_boxes, templates)

    def _check(self, boxes: Mapping[Id, Any], frame_size: tuple[int, int] | None = None) -> dict[Id, Box]:
        if not isinstance(boxes, Mapping):
            raise ValueError(
                f"The boxes are of type {type(boxes).__name__}: pass a dict from each object's id to its box."
            )
        if len(self._objects.keys() | boxes.keys()) > MAX_OBJECTS:
            raise ValueError(f"That makes over {MAX_OBJECTS} objects: call remove(id) for those that have left.")
        checked = {}
        for key, box in boxes.items():
            try:
                checked[key] = as_box(box, frame_size)
            except ValueError as error:
                raise ValueError(f"Object {key!r}: {error}") from None
        return checked
