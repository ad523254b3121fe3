"""Refines a multi-object tracker's boxes where the detector ran, and follows them where it did not."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.refinement.refiner import MultiRefiner, Refiner
from ar_sdk.trackers.follower import MultiFollower

EDGE = 0.1
"""An object that is lost within this share of its size from the frame's edge has left, and needs no detector."""


class TrackPropagator:
    """Lets a tracker of many objects run without its detector on most frames. `wrap` is built on it.

    Call `refine` on each frame where the detector ran, even if it found nothing, and `follow` on every other frame.
    Boxes are arrays (N, 4) of x, y, w, h.

    Args:
        refiner: Gives the model and its settings; the default is `Refiner()`. Its own state is left alone.
        color_order: That of the frames. The default is the refiner's.
    """

    def __init__(self, refiner: Refiner | MultiRefiner | None = None, color_order: ColorOrder | None = None) -> None:
        like = refiner or Refiner()
        self.refiner: MultiRefiner[Hashable] = MultiRefiner(
            like.spec.model,
            like.spec.device,
            like.guard,
            trust=like.trust,
            color_order=color_order or like.color_order,
            threads=like.spec.threads,
            runtime=like.spec.runtime,
        )
        self._follower: MultiFollower[Hashable] = MultiFollower(self.refiner)
        self.reset()

    def reset(self) -> None:
        """Forget every object, as at the start of a new video."""
        self.refiner.remove(*self.refiner.ids)
        self._follower.remove(*self._follower.ids)
        self._rows: dict[Hashable, int] = {}
        self._renewal: tuple[Frame, dict[Hashable, Box]] | None = None
        self.needs_detection = True
        """Whether the detector should run on the next frame: it has not run yet, or an object has been lost."""

    def refine(self, frame: Any, boxes: Any, ids: Iterable[Hashable]) -> np.ndarray:
        """The tracker's boxes on a frame where the detector ran, refined. These become the objects to follow.

        An id that is None or negative marks an unconfirmed track: its box is followed apart from the others, and
        comes back unchanged. So does a box that is empty or off the frame, which is not followed.
        """
        frame, keys = as_frame(frame, self.refiner.color_order, self.refiner.levels), _keys(ids)
        refined = np.array(boxes.tolist() if hasattr(boxes, "tolist") else boxes, float)
        if (refined.size or keys) and refined.shape != (len(keys), 4):
            raise ValueError(f"The boxes have shape {refined.shape}: pass x, y, w, h for each of the {len(keys)} ids.")
        refined, live = refined.reshape(-1, 4), {}
        for key, given in zip(keys, refined, strict=True):
            with suppress(ValueError):
                live[key] = as_box(given, frame.size)

        confirmed = {key: box for key, box in live.items() if type(key) is not _Unconfirmed}
        self.refiner.remove(*set(self.refiner.ids) - confirmed.keys())
        for key, box in self.refiner.refine(frame, confirmed).items():
            with suppress(ValueError):  # with no guard, the network's box may be empty
                live[key] = as_box(box, frame.size)
        self._rows = {key: row for row, key in enumerate(keys) if key in live}
        refined[list(self._rows.values())] = np.reshape(list(live.values()), (-1, 4))

        # New templates cost more than a copy of the frame, and are not needed if the detector runs on the next one.
        self._follower.remove(*set(self._follower.ids) - live.keys())
        self._renewal = (as_frame(frame.rgb().copy()), live) if live else None
        self.needs_detection = False
        return refined

    def follow(self, frame: Any) -> tuple[np.ndarray, np.ndarray]:
        """Find the objects in a frame where the detector did not run. Give the answer to the tracker as detections.

        Returns the rows (M,) that the objects had in the last call of `refine`, and their boxes (M, 4). An object
        that is lost is left out.
        """
        frame = as_frame(frame, self.refiner.color_order, self.refiner.levels)
        if self._renewal:
            self._follower.renew(*self._renewal)
            self._renewal = None
        boxes = {key: tracked.box for key, tracked in self._follower.advance(frame).items() if tracked.box}
        for key in self._follower.lost:
            self.needs_detection |= not _at_edge(boxes.pop(key), frame.size)
        found = [key for key in self._rows if key in boxes]
        return np.array([self._rows[key] for key in found], int), np.reshape([boxes[key] for key in found], (-1, 4))


class _Unconfirmed:
    """A key that equals no other."""


def _keys(ids: Any) -> list[Hashable]:
    keys: dict[Hashable, None] = {}
    for key in ids.tolist() if hasattr(ids, "tolist") else ids:
        unconfirmed = key is None or (isinstance(key, Real) and key < 0) or key in keys
        keys[_Unconfirmed() if unconfirmed else key] = None
    return list(keys)


def _at_edge(box: Box, frame_size: tuple[int, int]) -> bool:
    left, top, right, bottom = box.scaled(1 + 2 * EDGE).corners
    return left <= 0 or top <= 0 or right >= frame_size[0] or bottom >= frame_size[1]
