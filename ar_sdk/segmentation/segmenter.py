"""The public segmenter: tracking, verification, discovery and memory updates, one frame a call."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.core.levels import Levels
from ar_sdk.core.results import Reason, Segment, Segmentation
from ar_sdk.engines.loading import Runtime
from ar_sdk.io.masks import MAX_LABEL
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.networks.detector import Detr
from ar_sdk.segmentation.association import MIN_PIXELS, PATIENCE, Associator
from ar_sdk.segmentation.motion import Motion, thumbnail
from ar_sdk.segmentation.proposals import Detector, propose
from ar_sdk.segmentation.tracks import MaskLogits, MaskTrack, Models, mask_bounds

HIDDEN = 0.3
"""An object that other objects leave less than this share of its mask is behind them."""


class Segmenter:
    """Finds the prominent objects of a video, and gives each a mask and an id in every frame."""

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        device: str = "auto",
        *,
        detector: Detector | None = None,
        classes: Collection[str] | None = None,
        max_objects: int = 20,
        threshold: float = 0.3,
        detect_every: int = 8,
        color_order: ColorOrder = "rgb",
        threads: int | None = None,
        runtime: Runtime = "auto",
        verify: bool = True,
        update: bool = True,
        rescore: bool = True,
    ) -> None:
        """
        Args:
            model: What cuts the masks out: "fast", or a weight file, is our own network, and "precise" is SAM 2.1.
            detector: Takes a uint8 RGB frame and returns `Detection`s. The default is DETR.
            classes: Keep only these of the detector's labels, however small or still they are.
            max_objects: The most ids that are given out, until `reset`.
            threshold: The score that a new object needs. Raising it drops small and still objects first.
            detect_every: Frames between the detector's runs. Raising it saves time, and finds arrivals later.
            verify, update, rescore: Turn off one of the paper's parts.
        """
        if not 1 <= max_objects <= MAX_LABEL or detect_every < 1:
            raise ValueError(f"max_objects must be from 1 to {MAX_LABEL}, and detect_every from 1 up.")
        self._models = Models(str(model), device=device, threads=threads, runtime=runtime, color_order=color_order)
        self.classes = {classes} if isinstance(classes, str) else set(classes or ())
        if detector is None:
            detector = Detr(self._models.device)
            if unknown := self.classes - set(detector.labels.values()):
                known = ", ".join(sorted(set(detector.labels.values()) - {"N/A"}))
                raise ValueError(f"The detector has no class {min(unknown)!r}. It knows: {known}.")
        self._detect, self._associator = detector, Associator(self._models)
        self.max_objects, self.threshold, self.detect_every = max_objects, threshold, detect_every
        self.color_order, self.verify, self.update, self.rescore = (
            self._models.refiner.color_order,
            verify,
            update,
            rescore,
        )
        self.reset()

    def reset(self) -> None:
        """Start a new video: ids start again from 1."""
        self._associator.tracks.clear()
        self._count, self._size = 0, (0, 0)
        self._levels = Levels()
        self._previous: np.ndarray | None = None

    def add(self, frame: Any, region: Any) -> int:
        """Follow the object in `region` of this frame, which is a box or a mask of the frame's size. Returns its id."""
        if len(self._associator.tracks) >= self.max_objects:
            raise ValueError(f"All {self.max_objects} ids are taken: raise max_objects.")
        frame = as_frame(frame, self.color_order, self._levels)
        return self._associator.begin(frame, self._associator.mask_of(frame, region), None)

    def correct(self, frame: Any, id: int, region: Any) -> None:
        """Learn object `id` afresh from `region` of this frame."""
        frame, label = as_frame(frame, self.color_order, self._levels), self._track(id).label
        self._associator.begin(frame, self._associator.mask_of(frame, region), label, id)

    def remove(self, id: int) -> None:
        """Leave object `id` out from now on."""
        self._track(id).hidden = True

    def segment(self, frame: Any) -> Segmentation:
        """The objects in the video's next frame."""
        frame = as_frame(frame, self.color_order, self._levels)
        if self._count and frame.size != self._size:
            raise ValueError(f"This frame is {frame.size}, and the last was {self._size}: call reset() between videos.")
        frame = as_frame(frame.rgb())
        active = {id: track for id, track in self._associator.tracks.items() if track.absent_for < PATIENCE}
        cuts = {id: cut for id, track in active.items() if (cut := track.follow(frame))}
        self._associator.drop_duplicates(frame, cuts)
        current, verified = thumbnail(frame), set[int]()
        if self._count == 0 or (self._count - 1) % self.detect_every == 0:  # motion first shows in the second frame
            motion = Motion(self._previous if self.rescore else None, current, frame.size)
            proposals = propose(self._detect(frame.rgb()), motion, self.classes)
            verified = self._associator.associate(frame, proposals, cuts, self.threshold, self.max_objects, self.verify)
        self._previous, self._size, self._count = current, frame.size, self._count + 1
        return self._merge(frame, cuts, verified)

    def _merge(self, frame: Frame, cuts: dict[int, MaskLogits], verified: set[int]) -> Segmentation:
        """Give each pixel to one object, and let each track learn from what it is left with."""
        labels, best = np.zeros(frame.size[::-1], np.uint8), np.zeros(frame.size[::-1], np.float32)
        for id, cut in cuts.items():
            wins = cut.logits > best[cut.place]
            labels[cut.place][wins], best[cut.place][wins] = id, cut.logits[wins]
        objects = []
        for id in sorted(cuts):
            track, mask = self._associator.tracks[id], labels == id
            if track.hidden or np.count_nonzero(mask) < max(MIN_PIXELS, HIDDEN * np.count_nonzero(cuts[id].logits > 0)):
                labels[mask] = 0
                continue
            track.settle(frame, mask)
            if self.update:
                track.learn(frame, mask, id in verified)
            objects.append(Segment(id, mask_bounds(mask), cuts[id].score, track.label, labels))
        missing: dict[int, Reason] = {
            id: "removed" if t.hidden else "out of sight" for id, t in self._associator.tracks.items()
        }
        shown = {segment.id for segment in objects}
        return Segmentation(labels, objects, {id: why for id, why in missing.items() if id not in shown})

    def _track(self, id: int) -> MaskTrack:
        if id not in self._associator.tracks:
            raise ValueError(f"There is no object {id!r}. The ids so far are {list(self._associator.tracks)}.")
        return self._associator.tracks[id]
