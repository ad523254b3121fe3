"""Who is who in a video: the ids, what each object looks like, and which objects are being followed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.io.masks import MAX_LABEL
from ar_sdk.segmentation.tracks import MaskTrack

PATIENCE = 16
"""After this many frames out of sight, an object's track is freed, and only the detector can bring it back."""
RETURNS_WITHIN = 250
"""After this many frames out of sight, an object that comes back is a new one."""
MAX_USUAL = 1.7
"""Two sightings in a row are more alike than any after an absence can be."""
MAX_ABSENT = 254
"""Beyond this many objects out of sight, those that have been so for longest are forgotten."""


@dataclass(eq=False)
class Identity:
    id: int
    label: str | None
    first: np.ndarray  # embeddings: of its first sighting,
    latest: np.ndarray  # and of the last one that was verified
    box: Box  # where it was last seen
    seen: int  # the last frame that it was in,
    verified: int  # in which the detector saw it,
    checked: int  # and in which the detector or SAM looked for it
    track: MaskTrack | None = None
    visible: bool = True
    usual: float = 1.5  # the likeness that its verified sightings have had
    rival: float = 0.0  # the most that any other object beside it has had
    given: bool = False  # by the caller, who may have meant a part
    removed: bool = False  # by the caller. It is still followed, so that it is not discovered again

    def likeness(self, embedding: np.ndarray) -> float:
        """Equation 2's sum of two cosines."""
        return float(embedding @ (self.first + self.latest))

    def meets(self, others: Iterable[np.ndarray]) -> None:
        """Take the embeddings of the objects beside it. Among its like it has to look more like itself to be known."""
        self.rival = max([self.rival, *map(self.likeness, others)])

    def resembles(self, embedding: np.ndarray) -> None:
        self.usual, self.latest = (self.usual + min(self.likeness(embedding), MAX_USUAL)) / 2, embedding


class Roster(dict[int, Identity]):
    """The objects by id. Its size does not grow with the video."""

    def __init__(self) -> None:
        self.last_id = 0
        self.now = 0  # the frame's number

    @property
    def alive(self) -> int:
        """How many objects count towards the limit."""
        return sum(each.visible and not each.removed for each in self.values())

    def awaited(self) -> list[Identity]:
        """The objects that a proposal could be."""
        return [each for each in self.values() if each.removed or self.now - each.seen <= RETURNS_WITHIN]

    def enrol(self, label: str | None, embedding: np.ndarray, box: Box, id: int | None = None) -> Identity:
        """A new object, or a fresh start for `id`."""
        if id is None:
            id = self.last_id = self.last_id + 1 + (self.last_id == MAX_LABEL)  # mask files reserve the next
        self[id] = Identity(id, label, embedding, embedding, box, self.now, self.now, self.now)
        return self[id]

    def advance(self) -> None:
        """End the frame, and let go of what has long been out of sight."""
        self.now += 1
        absent = sorted((each for each in self.values() if not each.visible), key=lambda each: -each.seen)
        for rank, each in enumerate(absent):
            if self.now - each.seen > PATIENCE:
                each.track = None
            if rank >= MAX_ABSENT and not each.removed:
                del self[each.id]
