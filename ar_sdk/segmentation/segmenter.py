"""The public segmenter: tracking, verification, discovery and memory updates, one frame a call."""

import logging
import math
import os
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.core.levels import Levels
from ar_sdk.core.results import Detection, Reason, Segment, Segmentation
from ar_sdk.engines.loading import Runtime
from ar_sdk.io.masks import MAX_LABEL
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.networks.detector import Detr
from ar_sdk.networks.embedder import Embedder
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.segmentation.association import MIN_PIXELS, Association, Rules, as_mask
from ar_sdk.segmentation.cutting import Cutter
from ar_sdk.segmentation.motion import Motion, thumbnail
from ar_sdk.segmentation.patches import Patch
from ar_sdk.segmentation.proposals import Detector, Proposal, propose
from ar_sdk.segmentation.roster import Roster
from ar_sdk.segmentation.tracks import MaskTrack, Models, follow

HIDDEN = 0.3
"""An object that other objects leave less than this share of its mask is behind them."""
MAX_DRIFT, REVIEW_EVERY = 0.25, 6
"""Between detections, SAM checks a mask whose log area has changed this much, once in so many frames at most."""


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
            max_objects: The most objects that are followed at one time.
            threshold: The score that a new object needs. Raising it drops small and still objects first.
            detect_every: Frames between the detector's runs. Raising it saves time, and finds arrivals later.
            verify, update, rescore: Turn off one of the paper's parts.
        """
        if not 1 <= max_objects <= MAX_LABEL or detect_every < 1:
            raise ValueError(f"max_objects must be from 1 to {MAX_LABEL}, and detect_every from 1 up.")
        refiner = Refiner(model, device=device, threads=threads, runtime=runtime, color_order=color_order)
        self._models = Models(refiner.spec)
        self.classes = {classes} if isinstance(classes, str) else set(classes or ())
        if detector is None:
            detector = Detr(self._models.device)
            if unknown := self.classes - set(detector.labels.values()):
                known = ", ".join(sorted(set(detector.labels.values()) - {"N/A"}))
                raise ValueError(f"The detector has no class {min(unknown)!r}. It knows: {known}.")
        self.detector, self._embed = detector, Embedder(self._models.device)
        self.max_objects, self.threshold, self.detect_every = max_objects, threshold, detect_every
        self.color_order, self.verify, self.update, self.rescore = refiner.color_order, verify, update, rescore
        self.reset()

    def reset(self) -> None:
        """Start a new video: ids start again from 1."""
        self._roster, self._levels, self._size = Roster(), Levels(), (0, 0)
        self._previous: np.ndarray | None = None
        self._bystanders: list[Proposal] = []
        self._warned, self._next_review = False, 0

    def add(self, frame: Any, region: Any) -> int:
        """Follow the object in `region` of this frame, which is a box or a mask of the frame's size. Returns its id."""
        return self._begin(frame, region, None)

    def correct(self, frame: Any, id: int, region: Any) -> None:
        """Learn object `id` afresh from `region` of this frame."""
        self._check(id)
        self._begin(frame, region, id)

    def remove(self, id: int) -> None:
        """Leave object `id` out from now on."""
        self._check(id)
        if id in self._roster:
            self._roster[id].removed = True

    def segment(self, frame: Any) -> Segmentation:
        """The objects in the video's next frame."""
        frame, roster = as_frame(frame, self.color_order, self._levels), self._roster
        if roster.now and frame.size != self._size:
            raise ValueError(f"This frame is {frame.size}, and the last was {self._size}: call reset() between videos.")
        frame, self._size = as_frame(frame.rgb()), frame.size
        tracks = {id: each.track for id, each in roster.items() if each.visible and each.track}
        patches, verified = dict[int, Patch](), set[int]()
        for id, patch in zip(tracks, follow(self._models, frame, list(tracks.values())), strict=True):
            if patch and patch.area >= MIN_PIXELS:
                patches[id] = patch
            roster[id].visible = id in patches
        if self._detects(roster.now):
            verified = self._associate(frame, patches)
        elif self.verify and not self._models.uses_sam and roster.now >= self._next_review:
            self._review(frame, patches, {id: tracks[id].drift(patch) for id, patch in patches.items()})
        if self.rescore and self._detects(roster.now + 1):
            self._previous = thumbnail(frame)
        found = self._merge(frame, patches, verified)
        roster.advance()
        return found

    def _detects(self, index: int) -> bool:
        return index == 0 or (index - 1) % self.detect_every == 0  # motion first shows in the second frame

    def _association(self, frame: Frame, patches: dict[int, Patch]) -> Association:
        rules = Rules(self.threshold, self.max_objects, self.verify)
        return Association(self._models, self._embed, self._roster, frame, patches, rules)

    def _review(self, frame: Frame, patches: dict[int, Patch], drifts: dict[int, float]) -> None:
        """Of the tracks that may have gone wrong, check the one with the most pixels at stake."""
        if doubted := [id for id, drift in drifts.items() if drift > MAX_DRIFT]:
            worst = max(doubted, key=lambda id: drifts[id] * patches[id].area)
            self._association(frame, patches).review(self._roster[worst])
            self._next_review = self._roster.now + REVIEW_EVERY

    def _detect(self, frame: Frame, followed: list[Box]) -> Iterable[Detection]:
        """Beside large subjects nothing small is prominent, so DETR can then look at a smaller picture."""
        if isinstance(self.detector, Detr) and followed and not self.classes:
            return self.detector(frame.rgb(), min(math.sqrt(box.w * box.h) for box in followed))
        return self.detector(frame.rgb())

    def _associate(self, frame: Frame, patches: dict[int, Patch]) -> set[int]:
        motion = Motion(self._previous, thumbnail(frame), frame.size)
        motion.discount(patches.values())
        known = [each.box for each in patches.values()]
        proposals = propose(self._detect(frame, known), motion, self.classes, known, self._bystanders, self._roster.now)
        association = self._association(frame, patches)
        association.run(proposals)
        self._bystanders = [each for each in proposals if all(each.box.iou(p.box) < 0.4 for p in patches.values())]
        if association.turned_away and not self._warned:
            self._warned = True
            logging.getLogger(__name__).warning(
                "There are more than %d objects in view, so some are left out: raise max_objects.", self.max_objects
            )
        return association.verified

    def _merge(self, frame: Frame, patches: dict[int, Patch], verified: set[int]) -> Segmentation:
        """Give each pixel to one object, and let each track learn from what it is left with."""
        roster, objects = self._roster, []
        labels = np.zeros(frame.size[::-1], np.uint8 if roster.last_id <= MAX_LABEL else np.int32)
        best = np.zeros(labels.shape, np.float32)
        for id, patch in patches.items():
            np.copyto(labels[patch.place], id, where=patch.logits > best[patch.place])
            np.maximum(best[patch.place], patch.logits, out=best[patch.place])
        for id, whole in sorted(patches.items()):
            identity, own = roster[id], labels[whole.place] == id
            patch = whole if np.count_nonzero(own) == whole.area else whole.only(own)
            identity.visible = patch.area >= max(MIN_PIXELS, HIDDEN * whole.area)
            if identity.visible and identity.track:
                identity.track.settle(frame, patch, id in verified, self.update)
                identity.box, identity.seen = patch.box, roster.now
            if identity.visible and not identity.removed:
                objects.append(Segment(id, patch.box, patch.score, identity.label, labels))
            else:
                labels[whole.place][own] = 0
        missing: dict[int, Reason] = {
            id: "removed" if each.removed else "out of sight"
            for id, each in roster.items()
            if each.removed or not each.visible
        }
        return Segmentation(labels, objects, missing)

    def _begin(self, frame: Any, region: Any, id: int | None) -> int:
        frame, known = as_frame(frame, self.color_order, self._levels), self._roster.get(id or 0)
        if self._roster.alive >= self.max_objects and not (known and known.visible and not known.removed):
            raise ValueError(f"{self.max_objects} objects are in view already: remove one, or raise max_objects.")
        if isinstance(region, Detection):
            region = region.box if region.mask is None else region.mask
        cutter = Cutter(self._models.sam, frame, [])
        if np.ndim(region) < 2:
            cut = cutter.cut(as_box(region, frame.size).intersection(Box(0, 0, *frame.size)))
            if not cut.patch.area:
                raise ValueError(f"No object was found in the box {region}: pass its mask instead.")
        elif (mask := as_mask(region, frame)).any():
            cut = cutter.adopt(Patch.of_mask(mask, 1.0))
        else:
            raise ValueError("The mask is empty: mark at least one of the object's pixels.")
        (embedding,) = self._embed(frame, [cut.patch.box])
        identity = self._roster.enrol(known.label if known else None, embedding, cut.patch.box, id)
        identity.track, identity.given = MaskTrack(self._models, frame, cut), True
        return identity.id

    def _check(self, id: int) -> None:
        if id not in range(1, self._roster.last_id + 1) or id == MAX_LABEL + 1:
            raise ValueError(f"There is no object {id!r}. The last id given was {self._roster.last_id}.")
