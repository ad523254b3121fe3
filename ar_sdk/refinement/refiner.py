"""The public refiners: `Refiner` for one object and `MultiRefiner` for many in one frame."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, get_args

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.crops import paste_mask
from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.core.results import Branch, Result
from ar_sdk.engines.base import Look, Query
from ar_sdk.engines.loading import ModelSpec, Runtime
from ar_sdk.engines.network import OfficialEngine
from ar_sdk.refinement.guard import Target, Verdict, decide

if TYPE_CHECKING:
    import torch

Id = TypeVar("Id", bound=Hashable)
MAX_OBJECTS = 10_000


class _Base:
    def __init__(
        self,
        model: str | os.PathLike[str] = "fast",
        device: "str | torch.device" = "auto",
        guard: bool = True,
        *,
        color_order: ColorOrder = "rgb",
        threads: int | None = None,
        runtime: Runtime = "auto",
    ) -> None:
        """
        Args:
            model: "fast", "precise", a weight file, an official AR34 or AR18 checkpoint, or a SAM 2.1 folder.
            device: "auto", "cpu", "cuda" or "cuda:N".
            guard: Follow the object from call to call, and fall back on the coarse box when unsure. Without it,
                each answer is the network's raw box from one pass, and may be empty.
            color_order: "rgb", or "bgr" for OpenCV's frames.
            threads: For ONNX Runtime. The default is one for each core, up to four. Torch keeps its own setting.
            runtime: "auto" takes the fastest, which is int8 on a CPU that gains by it. "onnx" and
                "torch" run in float32 on a CPU.
        """
        if str(color_order).lower() not in get_args(ColorOrder):
            raise ValueError(f"color_order is {color_order!r}: pass 'rgb' or 'bgr'.")
        self.guard, self.color_order = guard, cast(ColorOrder, color_order.lower())
        self.spec = ModelSpec.of(model, device, threads, runtime)
        self.engine = self.spec.load()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "engine"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.engine = self.spec.load()

    def _decide(self, frame: Frame, targets: Sequence[Target], boxes: Sequence[Box]) -> list[Verdict]:
        pairs = zip(targets, boxes, strict=True)
        decisions = [
            target.guarded(self.engine, frame, box) if self.guard else target.raw(box) for target, box in pairs
        ]
        return decide(self.engine, frame, decisions)

    def with_mask(self, frame: Any, verdict: Verdict) -> Result:
        """Complete what `judge` said of this frame."""
        frame = as_frame(frame, self.color_order)
        if verdict.look is None:
            mask = np.zeros(frame.size[::-1], bool)
        else:
            mask = paste_mask(self.engine.mask_logits(verdict.look), verdict.look.window, frame.size)
        return Result(verdict.box, verdict.score, mask, cast(Branch, verdict.branch), verdict.present)


class Refiner(_Base):
    """Tightens one object's coarse boxes. Refiners of the same model share its weights.

    A frame is an array, a tensor or a PIL image. A box is any four numbers: x, y, w, h in the frame's pixels.
    """

    _target: Target | None = None

    def initialize(self, frame: Any, box: Any) -> None:
        """Take the object at `box` as the one to refine, forgetting any earlier one."""
        frame = as_frame(frame, self.color_order)
        self._target = Target.at(self.engine, frame, as_box(box, frame.size))

    def refine(self, frame: Any, coarse_box: Any) -> Box:
        """The object's tight box. Without `initialize`, the first call's frame and box become the reference."""
        return self.judge(frame, coarse_box).box

    def predict(self, frame: Any, coarse_box: Any) -> Result:
        """As `refine`, with the score, the mask and the rest. Call one or the other for each frame."""
        frame = as_frame(frame, self.color_order)
        return self.with_mask(frame, self.judge(frame, coarse_box))

    def judge(self, frame: Any, coarse_box: Any) -> Verdict:
        """As `predict`, without paying for the mask."""
        frame = as_frame(frame, self.color_order)
        box = as_box(coarse_box, frame.size)
        if self._target is None:
            self._target = Target.at(self.engine, frame, box)
        return self._decide(frame, [self._target], [box])[0]

    def search(self, frame: Frame, boxes: Sequence[Box]) -> list[Look]:
        """Look for the initialised object round each of `boxes`, changing no state."""
        assert self._target is not None
        return self.engine.look(frame, [Query(box, self._target.reference) for box in boxes])


class MultiRefiner(_Base, Generic[Id]):
    """Tightens many objects' boxes in one batch. Each gets the box that a `Refiner` of its own would give it."""

    @property
    def _targets(self) -> dict[Id, Target]:
        return cast(dict[Id, Target], vars(self).setdefault("targets", {}))

    @property
    def ids(self) -> list[Id]:
        return list(self._targets)

    def initialize(self, frame: Any, boxes: Mapping[Id, Any]) -> None:
        """Add these objects, or replace their references. Others are left alone."""
        frame = as_frame(frame, self.color_order)
        self._targets.update(
            {key: Target.at(self.engine, frame, box) for key, box in self._check(frame, boxes).items()}
        )

    def remove(self, *ids: Id) -> None:
        """Forget these objects, and free their references."""
        for key in ids:
            self._targets.pop(key, None)

    def refine(self, frame: Any, coarse_boxes: Mapping[Id, Any]) -> dict[Id, Box]:
        """Tight boxes for these objects. An unknown id joins with this box as its reference; one left out waits."""
        return {key: verdict.box for key, verdict in self.judge(frame, coarse_boxes).items()}

    def predict(self, frame: Any, coarse_boxes: Mapping[Id, Any]) -> dict[Id, Result]:
        """As `refine`, with the scores, the masks and the rest."""
        frame = as_frame(frame, self.color_order)
        return {key: self.with_mask(frame, verdict) for key, verdict in self.judge(frame, coarse_boxes).items()}

    def judge(self, frame: Any, coarse_boxes: Mapping[Id, Any]) -> dict[Id, Verdict]:
        """As `predict`, without paying for the masks."""
        frame = as_frame(frame, self.color_order)
        boxes, targets = self._check(frame, coarse_boxes), self._targets
        targets.update({key: Target.at(self.engine, frame, box) for key, box in boxes.items() if key not in targets})
        return dict(zip(boxes, self._decide(frame, [targets[key] for key in boxes], list(boxes.values())), strict=True))

    def refine_tensor(self, frame: Any, ids: Sequence[Id], coarse_boxes: "torch.Tensor") -> "torch.Tensor":
        """Raw boxes (N, 4) for initialised objects, as a tensor, with no synchronisation when all is on the GPU.

        Looking at the boxes would synchronise, so they are neither checked nor guarded. On a CPU it needs
        `runtime="torch"`.
        """
        steps = getattr(self.engine, "steps", None)
        if steps is None or not hasattr(steps, "raw_boxes") or isinstance(self.engine, OfficialEngine):
            raise ValueError("refine_tensor needs a network of ours, on CUDA or with runtime='torch'.")
        if not set(ids) <= self._targets.keys() or tuple(coarse_boxes.shape) != (len(ids), 4):
            raise ValueError(f"Pass one box for each of the {len(ids)} ids, and initialize those objects first.")
        if not ids:
            return coarse_boxes.float()
        references = steps.stack([self._targets[key].reference for key in ids])
        return steps.raw_boxes(as_frame(frame, self.color_order), coarse_boxes.to(steps.device), references)

    def _check(self, frame: Frame, boxes: Mapping[Id, Any]) -> dict[Id, Box]:
        if not isinstance(boxes, Mapping):
            raise ValueError(
                f"The boxes are of type {type(boxes).__name__}: pass a dict from each object's id to its box."
            )
        if len(self._targets.keys() | boxes.keys()) > MAX_OBJECTS:
            raise ValueError(f"That makes over {MAX_OBJECTS} objects: call remove(id) for those that have left.")
        checked = {}
        for key, box in boxes.items():
            try:
                checked[key] = as_box(box, frame.size)
            except ValueError as error:
                raise ValueError(f"Object {key!r}: {error}") from None
        return checked
