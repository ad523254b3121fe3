"""The default tracker: the network following its own last box, for one object or for many in one batch."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.frames import as_frame
from ar_sdk.core.levels import Levels
from ar_sdk.refinement.batching import run_batched
from ar_sdk.refinement.refiner import MAX_OBJECTS, MultiRefiner, Refiner
from ar_sdk.trackers.base import Tracked, Tracking
from ar_sdk.trackers.pursuit import Pursuit

Id = TypeVar("Id", bound=Hashable)


class MultiFollower(Generic[Id]):
    """Follows many objects, each under an id of your choice, with no other tracker.

    Make one call for each frame: `renew` where a detector or a person gave boxes, and `advance` where none did.
    """

    def __init__(self, refiner: Refiner | MultiRefiner | None = None, roam: bool = False) -> None:
        """
        Args:
            refiner: Gives the model and the colour order; the default is `Refiner()`. Its own state is left alone.
            roam: Look over the whole frame for an object that stays lost, and not only where it was.
        """
        self.refiner, self.roam = refiner or Refiner(), roam
        self._objects: dict[Id, Pursuit] = {}
        self._levels = Levels()

    @property
    def ids(self) -> list[Id]:
        return list(self._objects)

    @property
    def lost(self) -> list[Id]:
        """The objects that have left the frame or have not been seen for several frames. They may be found again."""
        return [key for key, each in self._objects.items() if each.lost]

    def start(self, frame: Any, boxes: Mapping[Id, Any]) -> None:
        """Begin to follow these objects from one box each, forgetting any past of theirs. Others are left alone."""
        self._place(frame, boxes, renewed=False)

    def renew(self, frame: Any, boxes: Mapping[Id, Any]) -> None:
        """Put these objects at these boxes, and expect more soon. New ids start, and others are left alone.

        The frames that follow keep to the boxes' convention, so a full-body box stays one when the legs are hidden.
        """
        self._place(frame, boxes, renewed=True)

    def remove(self, *ids: Id) -> None:
        """Forget these objects, and free their templates."""
        for key in ids:
            self._objects.pop(key, None)

    def advance(self, frame: Any) -> dict[Id, Tracked]:
        """Follow every object into this frame. One that is not seen gets the box where it is expected."""
        frame, engine = as_frame(frame, self.refiner.color_order, self._levels), self.refiner.engine
        boxes = np.array([each.motion.box for each in self._objects.values()])
        decisions = [
            each.advance(engine, frame, self.roam, partial(self._taken, each), _in_view(each.motion.box, boxes))
            for each in self._objects.values()
        ]
        return dict(zip(self._objects, run_batched(engine, frame, decisions), strict=True))

    def _taken(self, seeker: Pursuit, box: Box) -> bool:
        return any(
            each is not seeker and not each.unseen and each.motion.box.iou(box) > 0.5 for each in self._objects.values()
        )

    def _place(self, frame: Any, boxes: Mapping[Id, Any], renewed: bool) -> None:
        frame, engine, checked = as_frame(frame, self.refiner.color_order, self._levels), self.refiner.engine, {}
        if len(self._objects.keys() | boxes.keys()) > MAX_OBJECTS:
            raise ValueError(f"That makes over {MAX_OBJECTS} objects: call remove(id) for those that have left.")
        for key, box in boxes.items():
            try:
                checked[key] = as_box(box, frame.size)
            except ValueError as error:
                raise ValueError(f"Object {key!r}: {error}") from None
        for key, box in checked.items():
            if renewed and (known := self._objects.get(key)):
                known.template = engine.pin(known.template, frame, box)
            else:
                self._objects[key] = Pursuit(engine.template(frame, box), box)
        run_batched(engine, frame, [self._objects[key].place(frame, box, renewed) for key, box in checked.items()])


def _in_view(box: Box, boxes: np.ndarray) -> float:
    """The share of the box that its worst occluder leaves. Of two objects, the one that stands lower is in front."""
    if len(boxes) == 1:
        return 1.0
    nearer = boxes[boxes[:, 1] + boxes[:, 3] > box.y + box.h]
    shared = np.minimum(nearer[:, :2] + nearer[:, 2:], box.corners[2:]) - np.maximum(nearer[:, :2], box[:2])
    return 1 - float(shared.clip(0).prod(1).max(initial=0)) / (box.w * box.h)


class Follower(Tracking):
    """A tracker that needs nothing but the refiner. Frames are in the refiner's colour order.

    With `roam`, an object that stays lost is looked for over the whole frame, and not only where it was.
    """

    refiner: Refiner

    def __init__(self, refiner: Refiner | None = None, roam: bool = True) -> None:
        self.refiner = refiner or Refiner()
        self._many: MultiFollower[str] = MultiFollower(self.refiner, roam)

    @property
    def lost(self) -> bool:
        """Whether the object has not been seen for several frames. It may be found again."""
        return bool(self._many.lost)

    def start(self, frame: Any, box: Any) -> None:
        self._many = MultiFollower(self.refiner, self._many.roam)
        self._many.start(frame, {"followed": box})

    def advance(self, frame: Any) -> Tracked:
        if not self._many.ids:
            raise ValueError("There is no object to follow: call start(frame, box) first.")
        return self._many.advance(frame)["followed"]
