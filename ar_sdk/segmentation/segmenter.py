"""The public segmenter: tracking, verification, discovery and memory updates, one frame a call."""

import os
from collections.abc import Collection
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ar_sdk.core.boxes import as_box
from ar_sdk.core.crops import paste_mask
from ar_sdk.core.frames import ColorOrder, Frame, as_frame
from ar_sdk.core.levels import Levels
from ar_sdk.core.results import Detection, Reason, Segment, Segmentation
from ar_sdk.engines.base import Engine
from ar_sdk.engines.loading import Runtime
from ar_sdk.io.masks import MAX_LABEL
from ar_sdk.models.registry import DEFAULT_MODEL, PRECISE
from ar_sdk.networks.detector import Detr
from ar_sdk.networks.embedder import Embedder
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.segmentation.motion import Motion, thumbnail
from ar_sdk.segmentation.proposals import Detector, Proposal, covered, propose
from ar_sdk.segmentation.tracks import Cut, Models, Track, mask_bounds

VERIFIED = 0.8
"""The threshold on equation 2's sum of two cosines."""
RECOGNISED, RECOGNISED_ALONE = 0.8, 1.3
"""The same for a lost object, where no overlap supports the match: when the detector's class does, and when not."""
MARGIN = 0.1
"""How much more alike a rival has to be to take an object from the track that has it, or from the older one."""
NEW = 0.1
"""A proposal is a new object only if it overlaps every tracked one by less than this."""
PATIENCE = 8
"""After this many frames out of sight, an object is no longer searched for, and waits for the detector."""
MIN_PIXELS = 16
HIDDEN = 0.3
"""An object that other objects leave less than this share of its mask is behind them."""


def _overlap(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """IoU, and the share of `one` that lies in `other`."""
    both, area = int(np.count_nonzero(one & other)), int(np.count_nonzero(one))
    return both / max(area + int(np.count_nonzero(other)) - both, 1), both / max(area, 1)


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
        self._detect, self._embed = detector, Embedder(self._models.device)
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
        self._tracks: dict[int, Track] = {}
        self._count, self._size = 0, (0, 0)
        self._levels = Levels()
        self._previous: np.ndarray | None = None

    def add(self, frame: Any, region: Any) -> int:
        """Follow the object in `region` of this frame, which is a box or a mask of the frame's size. Returns its id."""
        if len(self._tracks) >= self.max_objects:
            raise ValueError(f"All {self.max_objects} ids are taken: raise max_objects.")
        frame = as_frame(frame, self.color_order, self._levels)
        return self._begin(frame, self._mask_of(frame, region), None)

    def correct(self, frame: Any, id: int, region: Any) -> None:
        """Learn object `id` afresh from `region` of this frame."""
        frame, label = as_frame(frame, self.color_order, self._levels), self._track(id).label
        self._begin(frame, self._mask_of(frame, region), label, id)

    def remove(self, id: int) -> None:
        """Leave object `id` out from now on."""
        self._track(id).hidden = True

    def segment(self, frame: Any) -> Segmentation:
        """The objects in the video's next frame."""
        frame = as_frame(frame, self.color_order, self._levels)
        if self._count and frame.size != self._size:
            raise ValueError(f"This frame is {frame.size}, and the last was {self._size}: call reset() between videos.")
        frame = as_frame(frame.rgb())
        active = {id: track for id, track in self._tracks.items() if track.absent_for < PATIENCE}
        cuts = {id: cut for id, track in active.items() if (cut := track.follow(frame))}
        self._drop_duplicates(frame, cuts)
        current, verified = thumbnail(frame), set[int]()
        if self._count == 0 or (self._count - 1) % self.detect_every == 0:  # motion first shows in the second frame
            motion = Motion(self._previous if self.rescore else None, current, frame.size)
            verified = self._consult(frame, propose(self._detect(frame.rgb()), motion, self.classes), cuts)
        self._previous, self._size, self._count = current, frame.size, self._count + 1

        labels, best = np.zeros(frame.size[::-1], np.uint8), np.zeros(frame.size[::-1], np.float32)
        for id, cut in cuts.items():
            wins = cut.logits > best[cut.place]
            labels[cut.place][wins], best[cut.place][wins] = id, cut.logits[wins]
        objects = []
        for id in sorted(cuts):
            track, mask = self._tracks[id], labels == id
            if track.hidden or np.count_nonzero(mask) < max(MIN_PIXELS, HIDDEN * np.count_nonzero(cuts[id].logits > 0)):
                labels[mask] = 0
                continue
            track.settle(frame, mask)
            if self.update:
                track.learn(frame, mask, id in verified)
            objects.append(Segment(id, mask_bounds(mask), cuts[id].score, track.label, labels))
        missing: dict[int, Reason] = {id: "removed" if t.hidden else "out of sight" for id, t in self._tracks.items()}
        shown = {segment.id for segment in objects}
        return Segmentation(labels, objects, {id: why for id, why in missing.items() if id not in shown})

    def _consult(self, frame: Frame, proposals: list[Proposal], cuts: dict[int, Cut]) -> set[int]:
        """Verify tracks against the proposals, recover lost ones, and discover new ones. Returns the verified ids."""
        followed = {id: self._tracks[id].box for id in cuts}
        proposals = [
            proposal
            for proposal in proposals
            if proposal.score >= self.threshold
            or any(proposal.detection.box.iou(box) > 0.5 for box in followed.values())
        ]
        embeddings = self._embed(frame, [*followed.values(), *(proposal.detection.box for proposal in proposals)])
        current = dict(zip(followed, embeddings, strict=False))
        matched, verified, unmatched = set[int](), set[int](), []
        for (found, score), embedding in zip(proposals, embeddings[len(followed) :], strict=True):
            # Equation 2. The boxes' overlap stands in for the masks' until a mask is worth making.
            likeness = {id: embedding @ (current[id] + self._tracks[id].first_embedding) for id in followed}
            if matches := [id for id, box in followed.items() if found.box.iou(box) > 0.5 and likeness[id] > VERIFIED]:
                id = max(matches, key=lambda id: found.box.iou(followed[id]))
                if id not in matched and self.verify and self._verify(frame, found, id, embedding, cuts):
                    verified.add(id)
                matched.add(id)
            elif score >= self.threshold:
                unmatched.append((found, score, embedding))

        for found, score, embedding in unmatched:
            known = self._recognise(found, embedding, {id: current.get(id) for id in self._tracks if id not in matched})
            inside = any(covered(found.box, self._tracks[id].box) > 0.8 for id in cuts)
            if known is None and (inside or len(self._tracks) == self.max_objects):
                continue
            mask = self._mask_of(frame, found)
            shared = (_overlap(mask, cut.mask(frame.size)) for id, cut in cuts.items() if id != known)
            if np.count_nonzero(mask) < MIN_PIXELS or any(iou >= NEW or share > 0.5 for iou, share in shared):
                continue
            if known is None:
                known = self._begin(frame, mask, found.label)
            else:
                self._tracks[known].restart(frame, mask, embedding)
            cuts[known] = Cut.of_mask(mask, min(score, 1.0))
            matched.add(known)
        return verified

    def _recognise(
        self, found: Detection, embedding: np.ndarray, unmatched: dict[int, np.ndarray | None]
    ) -> int | None:
        """The track whose object this is: one that is out of sight, or that follows something less like its past."""
        margins = {}
        for id, current in unmatched.items():
            track = self._tracks[id]
            past = track.embedding + track.first_embedding
            needed = RECOGNISED if found.label == track.label else RECOGNISED_ALONE
            margins[id] = embedding @ past - (needed if current is None else max(needed, current @ past + MARGIN))
        return max((id for id in margins if margins[id] > 0), key=margins.__getitem__, default=None)

    def _verify(self, frame: Frame, found: Detection, id: int, embedding: np.ndarray, cuts: dict[int, Cut]) -> bool:
        """Put the proposal's mask in place of the tracked one, if the two overlap."""
        track = self._tracks[id]
        if self._models.uses_sam and found.mask is None and found.box.iou(track.box) > 0.7:
            track.embedding = embedding
            return True  # the proposal's mask would be SAM's too, but without the memory
        mask = self._mask_of(frame, found)
        if _overlap(mask, cuts[id].mask(frame.size))[0] <= 0.5:
            return False
        track.restart(frame, mask, embedding)
        cuts[id] = Cut.of_mask(mask, cuts[id].score)
        return True

    def _drop_duplicates(self, frame: Frame, cuts: dict[int, Cut]) -> None:
        """Of two tracks that follow one object, the one that began more like it keeps it. The other is lost."""
        tracks = self._tracks
        for one, other in combinations(list(cuts), 2):
            if one not in cuts or other not in cuts or tracks[one].box.iou(tracks[other].box) < 0.7:
                continue
            if _overlap(cuts[one].mask(frame.size), cuts[other].mask(frame.size))[0] > 0.7:
                (seen,) = self._embed(frame, [tracks[one].box])
                margin = seen @ (tracks[other].first_embedding - tracks[one].first_embedding)
                lost = one if margin > MARGIN else other
                del cuts[lost]
                tracks[lost].absent_for = PATIENCE

    @cached_property
    def _sam(self) -> Engine:
        return (self._models.refiner if self._models.uses_sam else Refiner(PRECISE.name, self._models.device)).engine

    def _mask_of(self, frame: Frame, region: Any) -> np.ndarray:
        if isinstance(region, Detection):
            region = region.box if region.mask is None else region.mask
        if np.ndim(region) < 2:
            return paste_mask(*self._sam.cut_out(frame, as_box(region, frame.size)), frame.size)
        mask = np.ascontiguousarray(region) > 0
        if mask.shape != frame.size[::-1]:
            raise ValueError(
                f"The mask has shape {mask.shape}: pass one of the frame's height and width, {frame.size[::-1]}."
            )
        return mask

    def _begin(self, frame: Frame, mask: np.ndarray, label: str | None, id: int | None = None) -> int:
        if not mask.any():
            raise ValueError("The mask is empty: mark at least one of the object's pixels.")
        id = id or len(self._tracks) + 1
        self._tracks[id] = Track(self._models, frame, mask, label, self._embed(frame, [mask_bounds(mask)])[0])
        return id

    def _track(self, id: int) -> Track:
        if id not in self._tracks:
            raise ValueError(f"There is no object {id!r}. The ids so far are {list(self._tracks)}.")
        return self._tracks[id]
