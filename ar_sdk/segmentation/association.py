"""Associates the detector's proposals with a video's objects: verification, mending, recovery and discovery."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import Frame
from ar_sdk.networks.embedder import Embedder
from ar_sdk.segmentation.cutting import RECALLS, Cut, Cutter, SamMemory
from ar_sdk.segmentation.patches import Patch
from ar_sdk.segmentation.proposals import Proposal, covered
from ar_sdk.segmentation.roster import Identity, Roster
from ar_sdk.segmentation.tracks import MaskTrack, Models

VERIFIED = 0.8
"""The threshold on equation 2's sum of two cosines, for a proposal that overlaps the track by more than half."""
SLACK = (0.3, 0.1)
LEAST = (1.05, 1.45)
"""Any other proposal may be this much less like the object than is usual, down to this sum: if near it, and if far."""
SURE = 0.8
"""The confidence that a proposal needs to overrule a track."""
MARGIN = 0.2
"""How much more alike a proposal elsewhere has to be than what the object's track follows."""
NEW = 0.1
"""A proposal is a new object only if its IoU with every tracked one is less than this."""
MIN_PIXELS = 16


def _needed(identity: Identity, doubt: float) -> float:
    """The likeness that a proposal needs, for a doubt from 0 to 1. An object whose looks change asks for less."""
    slack, least = (low + doubt * (high - low) for low, high in (SLACK, LEAST))
    return max(identity.usual - slack, least)


def _is_bystander(identity: Identity, proposal: Proposal) -> bool:
    """Whether the proposal is more like someone whom the detector saw beside the object than like the object."""
    if proposal.earlier is None or proposal.since > identity.verified:
        return False
    return 2 * float(proposal.embedding @ proposal.earlier) > identity.likeness(proposal.embedding)


class Rules(NamedTuple):
    threshold: float
    max_objects: int
    verify: bool


class Association:
    """The checks of one frame's tracks. It changes `patches`, the frame's masks by id, in place."""

    def __init__(
        self, models: Models, embed: Embedder, roster: Roster, frame: Frame, patches: dict[int, Patch], rules: Rules
    ) -> None:
        self._models, self._embed, self._roster = models, embed, roster
        self._frame, self._patches, self._rules = frame, patches, rules
        self._wanted: list[Box] = []
        self.verified: set[int] = set()
        self.turned_away = False  # whether the limit kept an object out

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(self._models.sam, self._frame, self._wanted)

    def run(self, proposals: list[Proposal]) -> None:
        proposals = self._described(proposals)
        matches = self._match(proposals)
        for identity, match in matches.items():
            identity.meets(each.embedding for each in proposals if each.box.iou(match.box) < 0.4)
        taken = list(matches.values())
        rest = [each for each in proposals if each not in taken and each.score >= self._rules.threshold]
        missed = self._missed(matches)
        room = self._rules.max_objects - len(matches)
        self._wanted += [each.box for each in taken if self._rules.verify and each.detection.mask is None]
        self._wanted += [*missed.values(), *[each.box for each in rest if not self._is_hidden(each.box)][:room]]
        for identity, box in missed.items():
            self._recall(identity, box)
        for identity in sorted(matches, key=lambda each: self._overlap(each, matches[each])):  # SAM's memory is scarce
            self._verify(identity, matches[identity])
        self._drop_strays(proposals)
        for proposal in rest:
            self._discover(proposal)

    def review(self, identity: Identity) -> None:
        """Have SAM's memory check one object, on a frame with no proposals."""
        assert identity.track
        self._wanted.append(box := self._reach(identity))
        cut = self._cutter.recall(box, identity.track.memories)
        if cut and cut.patch.area >= MIN_PIXELS:
            self._place(identity, cut)
        elif self._is_at_edge(self._patches[identity.id].box):  # elsewhere it takes the detector's word too
            self._lose(identity)

    def _described(self, proposals: list[Proposal]) -> list[Proposal]:
        """The proposals that could matter, embedded in one batch: the prominent, and the best few for each object."""
        kept = {each for each in proposals if each.score >= self._rules.threshold}
        for identity in self._roster.awaited():
            overlaps = {each: self._overlap(identity, each) for each in proposals}
            best = sorted(overlaps, key=overlaps.__getitem__, reverse=True)[:2]
            kept.update(each for each in best if overlaps[each] > 0.8 * overlaps[best[0]])
        chosen = [each for each in proposals if each in kept]
        for each, embedding in zip(chosen, self._embed(self._frame, [each.box for each in chosen]), strict=True):
            each.embedding = embedding
        return chosen

    def _overlap(self, identity: Identity, proposal: Proposal) -> float:
        """The boxes' IoU, which stands in for the masks' until a mask is worth making. 0 if it cannot be the object."""
        patch = self._patches.get(identity.id)
        box = patch.box if patch else identity.box
        if (iou := box.iou(proposal.box)) > 0.5 and patch:
            return iou
        touches = iou > 0.1 and max(covered(box, proposal.box), covered(proposal.box, box)) > 0.3
        sure = proposal.detection.confidence >= SURE and identity.label in (None, proposal.detection.label)
        return iou if touches and sure and self._may_move(identity, proposal) else 0.0

    def _may_move(self, identity: Identity, proposal: Proposal) -> bool:
        """Whether the object could be a proposal that its track does not cover."""
        if identity.visible and (identity.given or not self._rules.verify):
            return False
        return proposal.since > identity.verified  # what the detector saw beside the object is something else

    def _match(self, proposals: list[Proposal]) -> dict[Identity, Proposal]:
        """One proposal for each object at most, with the likeliest pairs first."""
        matches: dict[Identity, Proposal] = {}
        alive = self._roster.alive
        for _, identity, proposal in sorted(self._pairs(proposals), key=lambda pair: -pair[0]):
            returns = not (identity.visible or identity.removed)
            if identity in matches or proposal in matches.values() or (returns and alive >= self._rules.max_objects):
                continue
            matches[identity], alive = proposal, alive + returns
        return matches

    def _pairs(self, proposals: list[Proposal]) -> Iterator[tuple[float, Identity, Proposal]]:
        """Each object with each proposal that could be it, and how likely that is."""
        for identity in self._roster.awaited():
            overlaps = [self._overlap(identity, each) for each in proposals]
            for proposal, overlap in zip(proposals, overlaps, strict=True):
                likeness = identity.likeness(proposal.embedding)
                if overlap:
                    possible = likeness > (VERIFIED if overlap > 0.5 and identity.visible else _needed(identity, 0))
                else:
                    possible = max(overlaps) <= 0.5 and self._is_elsewhere(identity, proposal, likeness)
                if possible and not _is_bystander(identity, proposal):
                    support = 0.1 * (proposal.detection.label == identity.label) + 0.2 * identity.visible
                    yield overlap + 2 * likeness + 0.5 * proposal.detection.confidence + support, identity, proposal

    def _is_elsewhere(self, identity: Identity, proposal: Proposal, likeness: float) -> bool:
        """Whether a proposal away from the object's last place is that object."""
        distance = math.dist(identity.box.centre, proposal.box.centre) / max(*identity.box[2:], *proposal.box[2:])
        growth = abs(math.log(max(proposal.box[2:]) / max(identity.box[2:])))
        doubt = min(distance / 2 + growth + (proposal.detection.label != identity.label), 1)
        if likeness <= max(_needed(identity, doubt), identity.rival) or not self._may_move(identity, proposal):
            return False
        if identity.visible:  # then what the track follows has to be less like it
            return likeness > self._likeness(identity, self._patches[identity.id]) + MARGIN
        return distance < 2 or identity.removed or not self._has_left(identity)  # it would return by the way it went

    def _likeness(self, identity: Identity, patch: Patch) -> float:
        return identity.likeness(self._embed(self._frame, [patch.box])[0])

    def _has_left(self, identity: Identity) -> bool:
        return not identity.visible and self._is_at_edge(identity.box)

    def _is_at_edge(self, box: Box) -> bool:
        (width, height), (left, top, right, bottom) = self._frame.size, box.corners
        return min(left, top, width - right, height - bottom) < 3

    def _missed(self, matches: dict[Identity, Proposal]) -> dict[Identity, Box]:
        """Where SAM is to look for objects that the detector did not see. They take turns."""
        if not self._rules.verify:
            return {}
        waiting = [
            each
            for each in self._roster.values()
            if each.track
            and each not in matches
            and not (self._models.uses_sam if each.visible else self._has_left(each))
        ]
        chosen = sorted(waiting, key=lambda each: (not each.visible, each.checked))
        return {each: self._reach(each) for each in chosen[:RECALLS]}

    def _reach(self, identity: Identity) -> Box:
        assert identity.track
        return identity.track.reach.intersection(Box(0, 0, *self._frame.size))

    def _cut(self, proposal: Proposal, expected: Patch | None = None, memories: Sequence[SamMemory] = ()) -> Cut:
        if proposal.detection.mask is None:
            return self._cutter.cut(proposal.box, expected, memories)
        return Cut(Patch.of_mask(as_mask(proposal.detection.mask, self._frame), proposal.detection.confidence))

    def _verify(self, identity: Identity, proposal: Proposal) -> None:
        """Put the proposal's mask in place of the tracked one."""
        tracked, now = self._patches.get(identity.id), self._roster.now
        if tracked and not self._rules.verify:
            identity.verified = now
            return
        overlap = tracked.box.iou(proposal.box) if tracked else 0
        fresh = self._models.uses_sam or now - identity.checked < 2  # SAM made the tracked mask, or all but did
        if not (overlap > 0.7 and fresh and proposal.detection.mask is None):
            cut = self._cut(
                proposal, tracked if overlap > 0.5 else None, identity.track.memories if identity.track else ()
            )
            if cut.patch.area < MIN_PIXELS:
                return
            self._place(identity, cut)
            identity.checked = now
        identity.resembles(proposal.embedding)
        identity.verified = now
        identity.label = identity.label or proposal.detection.label
        self.verified.add(identity.id)

    def _recall(self, identity: Identity, box: Box) -> None:
        assert identity.track
        if not identity.visible and self._roster.alive >= self._rules.max_objects:
            return
        cut, identity.checked = self._cutter.recall(box, identity.track.memories), self._roster.now
        if cut is None or cut.patch.area < MIN_PIXELS:
            self._lose(identity)
        elif identity.visible or self._likeness(identity, cut.patch) > _needed(identity, 0):
            self._place(identity, cut)

    def _drop_strays(self, proposals: list[Proposal]) -> None:
        """A track that lies mostly on a verified object, on an older one or on a bystander has lost its own."""
        order = sorted(self._patches, key=lambda id: (id not in self.verified, id))
        for rank in range(len(self.verified), len(order)):
            identity, patch = self._roster[order[rank]], self._patches[order[rank]]
            shared = sum(patch.shared(self._patches[each]) for each in order[:rank] if each in self._patches)
            under = (each for each in proposals if covered(patch.box, each.box) > 0.7 and patch.box.iou(each.box) > 0.3)
            if shared > 0.6 * patch.area or any(_is_bystander(identity, each) for each in under):
                self._lose(identity)

    def _is_hidden(self, box: Box) -> bool:
        """Whether other objects' masks leave no room in the box for one more."""
        return sum(int(each.within(box).sum()) for each in self._patches.values()) > 0.7 * box.w * box.h

    def _is_part(self, proposal: Proposal) -> bool:
        """Whether it is a doubtful detection on an object that is followed, such as a shoe taken for a skateboard."""
        boxes = (each.box.scaled(1.2) for each in self._patches.values())
        return proposal.detection.confidence < SURE and any(covered(proposal.box, box) > 0.5 for box in boxes)

    def _discover(self, proposal: Proposal) -> None:
        if self._is_hidden(proposal.box) or self._is_part(proposal):
            return
        if self._roster.alive >= self._rules.max_objects:
            self.turned_away = True
            return
        cut, others = self._cut(proposal), self._patches.values()
        patch = cut.patch
        if patch.area < MIN_PIXELS or sum(map(patch.shared, others)) > 0.5 * patch.area:
            return
        if all(patch.iou(other) < NEW for other in others) and proposal.accepts(patch):
            self._place(self._roster.enrol(proposal.detection.label, proposal.embedding, patch.box), cut)

    def _place(self, identity: Identity, cut: Cut) -> None:
        if identity.track:
            identity.track.restart(self._frame, cut)
        else:
            identity.track = MaskTrack(self._models, self._frame, cut if cut.memory else self._cutter.adopt(cut.patch))
        self._patches[identity.id], identity.visible = cut.patch, True

    def _lose(self, identity: Identity) -> None:
        self._patches.pop(identity.id, None)
        identity.visible = False


def as_mask(region: np.ndarray, frame: Frame) -> np.ndarray:
    mask = np.ascontiguousarray(region) > 0
    if mask.shape != frame.size[::-1]:
        raise ValueError(
            f"The mask has shape {mask.shape}: pass one of the frame's height and width, {frame.size[::-1]}."
        )
    return mask
