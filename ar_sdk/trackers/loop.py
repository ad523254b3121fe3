"""The one loop that drives any tracker over frames, for one object or many."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.crops import paste_mask
from ar_sdk.core.frames import Frame, as_frame
from ar_sdk.trackers.base import Tracked, Tracking
from ar_sdk.trackers.follower import Follower, MultiFollower


class Sighting(NamedTuple):
    """One object in one frame."""

    box: Box  # the best guess, even where the object is not seen
    present: bool
    score: float
    coarse: Box | None = None  # a host tracker's own box
    mask: np.ndarray | None = None  # if it was asked for, and the object is seen


class _Hosts:
    """A host tracker for each object, behind `MultiFollower`'s calls. Those of ended objects are used again."""

    def __init__(self, first: Tracking, make: Callable[[], Tracking]) -> None:
        self._spare, self._make = [first], make
        self._trackers: dict[int, Tracking] = {}

    def start(self, frame: Frame, boxes: Mapping[int, Box]) -> None:
        self.remove(*boxes)
        for key, box in boxes.items():
            self._trackers[key] = self._spare.pop() if self._spare else self._make()
            self._trackers[key].start(frame.rgb(), box)

    renew = start

    def remove(self, *ids: int) -> None:
        self._spare += [self._trackers.pop(key) for key in ids if key in self._trackers]

    def advance(self, frame: Frame) -> dict[int, Tracked]:
        return {key: tracker.advance(frame.rgb()) for key, tracker in self._trackers.items()}


class Loop:
    """Takes RGB frames one at a time, some with boxes, and says where each object is.

    Args:
        make: Makes a tracker for one object. If that is a `Follower`, all the objects are followed in one batch.
        sparse: Boxes will come every few frames, as from a detector, and not just once for each object.
    """

    def __init__(self, make: Callable[[], Tracking], sparse: bool = False) -> None:
        first = make()
        self.sparse, self.seconds, self._refiner = sparse, 0.0, first.refiner
        self._trackers: MultiFollower[int] | _Hosts = (
            MultiFollower(first.refiner, roam=not sparse) if isinstance(first, Follower) else _Hosts(first, make)
        )
        self._boxes: dict[int, Box] = {}
        self._size = (0, 0)

    def step(self, frame: Any, boxes: Mapping[int, Any] | None = None, masks: bool = False) -> dict[int, Sighting]:
        """A frame with `boxes` starts or renews their ids and ends the others. A frame without is followed."""
        frame, began = as_frame(frame), time.perf_counter()
        sightings = self._follow(frame, masks) if boxes is None else self._place(frame, boxes, masks)
        self._boxes, self._size = {key: each.box for key, each in sightings.items()}, frame.size
        self.seconds += time.perf_counter() - began
        return sightings

    def _place(self, frame: Frame, given: Mapping[int, Any], masks: bool) -> dict[int, Sighting]:
        if self.sparse:  # a tracker's box may have left the frame
            given = {key: box for key, box in given.items() if as_box(box).touches(frame.size)}
        boxes = {key: as_box(box, frame.size) for key, box in given.items()}
        self._trackers.remove(*(self._boxes.keys() - boxes.keys()))
        (self._trackers.renew if self.sparse else self._trackers.start)(frame, boxes)
        sightings = {key: Sighting(box, True, 1.0) for key, box in boxes.items()}
        if masks and self._refiner:
            for key, box in boxes.items():
                mask = paste_mask(*self._refiner.engine.cut_out(frame, box), frame.size)
                sightings[key] = sightings[key]._replace(mask=mask)
        return sightings

    def _follow(self, frame: Frame, masks: bool) -> dict[int, Sighting]:
        if self._boxes and frame.size != self._size:
            raise ValueError(
                "The frames change size from {} x {} to {} x {}, so the boxes no longer fit them: "
                "track each part by itself.".format(*self._size, *frame.size)
            )
        sightings, hosted = {}, isinstance(self._trackers, _Hosts)
        for key, (box, coarse, verdict) in self._trackers.advance(frame).items():
            present = box is not None and (verdict is None or verdict.present)
            score = verdict.score if verdict else float(present)
            mask = self._refiner.with_mask(frame, verdict).mask if masks and self._refiner and verdict else None
            sightings[key] = Sighting(box or self._boxes[key], present, score, coarse if hosted else None, mask)
        return sightings
