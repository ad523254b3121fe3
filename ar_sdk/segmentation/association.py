"""Associates the detector's proposals with a video's tracks: verification, recovery and discovery."""

from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import as_box
from ar_sdk.core.crops import paste_mask
from ar_sdk.core.frames import Frame
from ar_sdk.core.results import Detection
from ar_sdk.engines.base import Engine
from ar_sdk.models.registry import PRECISE
from ar_sdk.networks.embedder import Embedder
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.segmentation.proposals import Proposal, covered
from ar_sdk.segmentation.tracks import MaskLogits, MaskTrack, Models, mask_bounds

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


def _overlap(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """IoU, and the share of `one` that lies in `other`."""
    both, area = int(np.count_nonzero(one & other)), int(np.count_nonzero(one))
    return both / max(area + int(np.count_nonzero(other)) - both, 1), both / max(area, 1)


class Candidate(NamedTuple):
    detection: Detection
    score: float
    embedding: np.ndarray


class Associator:
    """Holds the tracks by id. `cuts` is always the current frame's masks by id, which its methods change in place."""

    def __init__(self, models: Models) -> None:
        self._models, self._embed = models, Embedder(models.device)
        self.tracks: dict[int, MaskTrack] = {}

    def associate(
        self,
        frame: Frame,
        proposals: list[Proposal],
        cuts: dict[int, MaskLogits],
        threshold: float,
        max_objects: int,
        verify: bool,
    ) -> set[int]:
        """Verify tracks against the proposals, recover lost ones, and discover new ones. Returns the verified ids."""
        current, candidates = self._describe(frame, proposals, list(cuts), threshold)
        matches = [self._match(candidate, current) for candidate in candidates]
        matched, verified = set[int](), set[int]()
        for (found, _, embedding), id in zip(candidates, matches, strict=True):
            if id is not None and id not in matched:
                matched.add(id)
                if verify and self._verify(frame, found, id, embedding, cuts):
                    verified.add(id)
        for candidate, match in zip(candidates, matches, strict=True):
            if match is None and candidate.score >= threshold:
                unmatched = {id: current.get(id) for id in self.tracks if id not in matched}
                if id := self._discover(frame, candidate, unmatched, cuts, room=len(self.tracks) < max_objects):
                    matched.add(id)
        return verified

    def _describe(
        self, frame: Frame, proposals: list[Proposal], ids: list[int], threshold: float
    ) -> tuple[dict[int, np.ndarray], list[Candidate]]:
        """Embed, in one batch, what those tracks follow and the proposals that could matter."""
        boxes = [self.tracks[id].box for id in ids]
        kept = [
            each
            for each in proposals
            if each.score >= threshold or any(each.detection.box.iou(box) > 0.5 for box in boxes)
        ]
        embeddings = self._embed(frame, boxes + [each.detection.box for each in kept])
        candidates = [Candidate(*each, embedding) for each, embedding in zip(kept, embeddings[len(ids) :], strict=True)]
        return dict(zip(ids, embeddings, strict=False)), candidates

    def _match(self, candidate: Candidate, current: dict[int, np.ndarray]) -> int | None:
        """Equation 2. The boxes' overlap stands in for the masks' until a mask is worth making."""
        overlaps = {
            id: candidate.detection.box.iou(self.tracks[id].box)
            for id, embedding in current.items()
            if candidate.embedding @ (embedding + self.tracks[id].first_embedding) > VERIFIED
        }
        return max((id for id in overlaps if overlaps[id] > 0.5), key=overlaps.__getitem__, default=None)

    def _discover(
        self,
        frame: Frame,
        candidate: Candidate,
        unmatched: dict[int, np.ndarray | None],
        cuts: dict[int, MaskLogits],
        room: bool,
    ) -> int | None:
        """Give the candidate back its old id, or a new one if there is `room`. None if another track has its pixels."""
        found, score, embedding = candidate
        known = self._recognise(found, embedding, unmatched)
        if known is None and (not room or any(covered(found.box, self.tracks[id].box) > 0.8 for id in cuts)):
            return None
        mask = self.mask_of(frame, found)
        shared = (_overlap(mask, cut.mask(frame.size)) for id, cut in cuts.items() if id != known)
        if np.count_nonzero(mask) < MIN_PIXELS or any(iou >= NEW or share > 0.5 for iou, share in shared):
            return None
        if known is None:
            known = self.begin(frame, mask, found.label)
        else:
            self.tracks[known].restart(frame, mask, embedding)
        cuts[known] = MaskLogits.of_mask(mask, min(score, 1.0))
        return known

    def _recognise(
        self, found: Detection, embedding: np.ndarray, unmatched: dict[int, np.ndarray | None]
    ) -> int | None:
        """The track whose object this is: one that is out of sight, or that follows something less like its past."""
        margins = {}
        for id, current in unmatched.items():
            track = self.tracks[id]
            past = track.embedding + track.first_embedding
            needed = RECOGNISED if found.label == track.label else RECOGNISED_ALONE
            margins[id] = embedding @ past - (needed if current is None else max(needed, current @ past + MARGIN))
        return max((id for id in margins if margins[id] > 0), key=margins.__getitem__, default=None)

    def _verify(
        self, frame: Frame, found: Detection, id: int, embedding: np.ndarray, cuts: dict[int, MaskLogits]
    ) -> bool:
        """Put the proposal's mask in place of the tracked one, if the two overlap."""
        track = self.tracks[id]
        if self._models.uses_sam and found.mask is None and found.box.iou(track.box) > 0.7:
            track.embedding = embedding
            return True  # the proposal's mask would be SAM's too, but without the memory
        mask = self.mask_of(frame, found)
        if _overlap(mask, cuts[id].mask(frame.size))[0] <= 0.5:
            return False
        track.restart(frame, mask, embedding)
        cuts[id] = MaskLogits.of_mask(mask, cuts[id].score)
        return True

    def drop_duplicates(self, frame: Frame, cuts: dict[int, MaskLogits]) -> None:
        """Of two tracks that follow one object, the one that began more like it keeps it. The other is lost."""
        tracks = self.tracks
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

    def mask_of(self, frame: Frame, region: Any) -> np.ndarray:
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

    def begin(self, frame: Frame, mask: np.ndarray, label: str | None, id: int | None = None) -> int:
        if not mask.any():
            raise ValueError("The mask is empty: mark at least one of the object's pixels.")
        id = id or len(self.tracks) + 1
        self.tracks[id] = MaskTrack(self._models, frame, mask, label, self._embed(frame, [mask_bounds(mask)])[0])
        return id
