"""Fills the tracks in a file of annotations, and draws the result."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import paste_mask
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine
from ar_sdk.formats.annotations import NO_ID, Annotation, AnnotationFile
from ar_sdk.formats.table import write_table
from ar_sdk.io.drawing import Mark, paint
from ar_sdk.io.masks import label_image, mask_indices
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.pictures import Picture
from ar_sdk.keyframes.gaps import Gap, cross, find_gaps
from ar_sdk.keyframes.smoothing import smooth


class Advice(NamedTuple):
    """Where in one gap another keyframe would help most."""

    need: float
    frame: int
    id: int
    score: float


class Filling:
    """One file's gaps. In a track that marks its keyframes, the other boxes are a tool's lines, and are replaced."""

    def __init__(self, file: AnnotationFile) -> None:
        self.file, self.gaps, self.advice = file, list[Gap](), list[Advice]()
        self._filled: list[int] = []  # the indices of the rows that were given a box
        self._rows: dict[int, dict[int, int]] = {}  # by id and frame
        for index, (frame, identity) in enumerate(file.table[["frame", "id"]].tolist()):
            if identity != NO_ID:
                self._rows.setdefault(identity, {}).setdefault(frame, index)
        for identity, indices in self._rows.items():
            self.gaps += find_gaps(identity, self._keyframes([file[index] for index in indices.values()]))

    def _keyframes(self, rows: list[Annotation]) -> dict[int, Box | None]:
        """A file with a line for every frame has no other way to leave a frame unlabelled than to give it no box."""
        marked = any(row.keyframe for row in rows)
        return {
            row.frame: row.box
            for row in rows
            if not row.ignored and ((row.keyframe or not marked) if row.box else self.file.numbered)
        }

    def run(self, engine: Engine, frames: Iterable[Frame]) -> Iterator[int]:
        """Fill the file in place. After each gap, yield the number of frames in which every object is finished."""
        unfinished = dict.fromkeys(sorted(self.gaps, key=lambda gap: gap.start))
        for gap in cross(engine, frames, self.gaps):
            path, identity, choices = smooth(gap), gap.id, []
            for frame, box, score, need in zip(*path, strict=True):
                if self._put(Annotation(frame, identity, box, score=score)):
                    choices.append(Advice(need, frame, identity, score))
            self.advice += [max(choices)] if choices else []
            del unfinished[gap]
            yield next(iter(unfinished)).start if unfinished else gap.end

    def _put(self, row: Annotation) -> bool:
        file, index = self.file, self._rows[row.id].get(row.frame)
        if file.frame_name(row.frame) is None or (index is not None and file[index].ignored):
            return False
        assert row.box is not None
        self._filled.append(len(file) if index is None else index)
        if index is None:
            file.add(row)
        else:
            file.change(index, row.box, row.score)
        return True

    def score_table(self) -> bytes:
        """CSV with each new box's score. The frame to review in each gap has a rank, which is 1 for the worst gap."""
        ranks = {(each.frame, each.id): str(rank) for rank, each in enumerate(sorted(self.advice, reverse=True), 1)}
        rows = sorted((row.frame, row.id, row.score) for row in map(self.file.__getitem__, self._filled))
        cells = (
            [str(self.file.frame_name(frame)), str(identity), f"{score:.3f}", ranks.get((frame, identity), "")]
            for frame, identity, score in rows
        )
        return write_table(chain([["frame", "id", "score", "review"]], cells))

    def describe(self) -> str:
        """How many boxes were drawn, and why there may be fewer than expected."""
        ignored = int(self.file.table["ignored"].sum())
        kept = f" Left {_count(ignored, 'rotated or ignored row')} alone." * bool(ignored)
        if not self._filled:
            return f"No object has a gap between two keyframes, so nothing was changed.{kept}"
        gaps, objects = _count(len(self.advice), "gap"), _count(len({each.id for each in self.advice}), "object")
        return f"Drew {_count(len(self._filled), 'box', 'es')} in {gaps} of {objects}.{kept}"


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number} {noun}{plural * (number != 1)}"


def write_pictures(engine: Engine, pictures: Iterable[Picture], file: AnnotationFile, outputs: Outputs) -> None:
    """Write the video and the masks of a file's boxes. A mask is of what is in its box."""
    by_frame, indices = file.by_frame(), mask_indices(np.unique(file.table["id"]).tolist())
    for picture in pictures:
        marks, frame = [], picture.frame
        for row in (file[index] for index in by_frame.get(picture.number, ())):
            if row.box and row.box.touches(frame.size):
                mask = paste_mask(*engine.cut_out(frame, row.box), frame.size) if outputs.masks else None
                marks.append(Mark(row.id, row.box, None, mask, str(row.id) * file.numbered))
        if outputs.masks:
            masks = [(indices[mark.id], mark.mask) for mark in marks if mark.mask is not None]
            outputs.masks.write(picture.name, label_image(frame.size, masks))
        if outputs.video:
            outputs.video.write(paint(picture.pixels, marks), picture)
