"""Replays a file of stored boxes through the refiner."""

import time
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.frames import Frame
from ar_sdk.core.results import Result
from ar_sdk.formats.annotations import NO_ID, Annotation, Annotations
from ar_sdk.io.drawing import Mark, paint
from ar_sdk.io.masks import label_image, mask_indices
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.pictures import Picture
from ar_sdk.io.video import Source
from ar_sdk.refinement.refiner import MultiRefiner


class Refined(NamedTuple):
    row: Annotation  # as it was read
    box: Box
    result: Result | None  # if masks were asked for


Step = tuple[Picture, list[Refined], float]
"""A picture, its objects, and the seconds that they took."""


def check_length(source: Source, file: Annotations, frames: int) -> None:
    """A file that names its frames may stop early, since it has no row for a frame without objects."""
    if len(extra := np.flatnonzero(file.table["frame"] >= frames)):
        index = int(extra[0])
        raise ValueError(
            f"{file.place(index)}: this is frame {file[index].frame + 1}, but {source.path} has {frames} frames."
        )
    if not file.numbered and len(file) < frames:
        raise ValueError(
            f"{file.place(len(file) - 1)}: it ends after {len(file)} boxes, but {source.path} "
            f"has {frames} frames. Give a line for each, with 0,0,0,0 where the object is absent."
        )


def _usable(row: Annotation, frame_size: tuple[int, int]) -> bool:
    try:
        as_box(row.box, frame_size)
    except ValueError:  # absent, or wholly off the frame
        return False
    return not row.ignored


def _last_rows(file: Annotations) -> np.ndarray:
    """For each row, whether its object has none later."""
    ids = file.table["id"]
    order, last = np.lexsort((file.table["frame"], ids)), ids == NO_ID
    last[order[np.diff(ids[order], append=NO_ID - 1) != 0]] = True
    return last


def _refine_frame(
    frame: Frame, rows: dict[Hashable, Annotation], refiner: MultiRefiner, masks: bool
) -> dict[Hashable, Refined]:
    known = set(refiner.ids)
    refiner.pin(frame, {key: row.box for key, row in rows.items() if row.keyframe})
    refined = {}
    for key, answer in refiner.judge(frame, {key: row.box for key, row in rows.items()}).items():
        row = rows[key]
        assert row.box is not None
        is_template = row.keyframe or (key not in known and row.id != NO_ID)
        result = refiner.with_mask(frame, answer) if masks else None
        refined[key] = Refined(row, row.box if is_template else answer.box, result)
    return refined


def refine_stored(
    source: Source, file: Annotations, refiner: MultiRefiner, masks: bool, ahead: bool = False
) -> Iterator[Step]:
    """Refine `file`'s boxes in place, a frame at a time. Reading `ahead` is quicker, and disturbs the timing.

    Keyframes and each object's first box are its templates, and are kept. A box with no id is its own template.
    """
    if source.images:
        check_length(source, file, len(source.images))
    by_frame, is_last, count = file.by_frame(), _last_rows(file), 0
    for picture in source.read_ahead() if ahead else source:
        frame, count, began = picture.frame, picture.number + 1, time.perf_counter()
        listed = ((int(index), file[index]) for index in by_frame.get(picture.number, ()))
        indices: dict[Hashable, int] = {(index,) if row.id == NO_ID else row.id: index for index, row in listed}
        rows = {key: row for key, index in indices.items() if _usable(row := file[index], frame.size)}
        refined = _refine_frame(frame, rows, refiner, masks)
        for key, each in refined.items():
            if each.box != each.row.box:
                file.change(indices[key], each.box, result=each.result)
        refiner.remove(*(key for key, index in indices.items() if is_last[index]))
        yield picture, list(refined.values()), time.perf_counter() - began
    check_length(source, file, count)


def write_pictures(steps: Iterable[Step], file: Annotations, outputs: Outputs) -> None:
    """Run the steps, and write each one's masks and video frame where those are asked for."""
    indices = mask_indices(np.unique(file.table["id"]).tolist())
    for picture, objects, _ in steps:
        marks = [
            Mark(row.id, box, row.box, result.mask if result else None, str(row.id) * file.numbered)
            for row, box, result in objects
        ]
        if outputs.masks:
            masks = [(indices[row.id], result.mask) for row, _, result in objects if result]
            outputs.masks.write(picture.name, label_image(picture.frame.size, masks))
        if outputs.video:
            outputs.video.write(paint(picture.pixels, marks), picture)
        outputs.frames += 1


def describe_changes(file: Annotations) -> str:
    """How many boxes were refined, and why some could not be."""
    rows = file.table
    boxes, changed = int((~np.isnan(rows["box"][:, 0])).sum()), int(rows["changed"].sum())
    counts = {
        "keyframes are kept": rows["keyframe"].sum(),
        "ignored rows are kept": rows["ignored"].sum(),
        "rows have no box": len(rows) - boxes,
    }
    reasons = "".join(f"; {count} {what}" for what, count in counts.items() if count)
    if changed:
        return f"Refined {changed} of {boxes} boxes{reasons}."
    return (
        f"No box could be refined, and nothing was changed{reasons}. An object's first box is kept, and so is one "
        "that is off the frame or has nothing to find in it: check that the boxes are this video's, in pixels."
    )
