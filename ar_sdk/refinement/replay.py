"""Replays a file of stored boxes through the refiner."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ar_sdk.core.boxes import Box, as_box
from ar_sdk.core.frames import as_frame
from ar_sdk.core.results import Result
from ar_sdk.formats.box_files import BoxFile, Row
from ar_sdk.io.video import Picture, Source
from ar_sdk.refinement.refiner import MultiRefiner


class Refined(NamedTuple):
    row: Row
    box: Box
    result: Result | None  # if masks were asked for


def _check_length(source: Source, file: BoxFile, frames: int) -> None:
    """A MOT file may stop early, since it has no line for a frame without objects."""
    if extra := next((row for row in file.rows if row.frame >= frames), None):
        raise ValueError(
            f"{file.path}, line {extra.line}: this is frame {extra.frame + 1}, but {source.path} has {frames} frames."
        )
    if not file.many and len(file.rows) < frames:
        raise ValueError(
            f"{file.path}, line {file.rows[-1].line}: it ends after {len(file.rows)} boxes, but {source.path} "
            f"has {frames} frames. Give a line for each, with 0,0,0,0 where the object is absent."
        )


def _usable(row: Row, frame_size: tuple[int, int]) -> bool:
    try:
        as_box(row.box, frame_size)
    except ValueError:  # absent, or wholly off the frame
        return False
    return True


def refine_stored(
    source: Source, file: BoxFile, refiner: MultiRefiner, masks: bool, ahead: bool = False
) -> Iterator[tuple[Picture, list[Refined], float]]:
    """Each picture, its objects, and the seconds that they took, which reading `ahead` would disturb.

    An object's first box is its reference, and is kept. MOT's id -1 has no past, so each such box is its own reference.
    """
    if source.images:
        _check_length(source, file, len(source.images))
    by_frame: dict[int, dict[Hashable, Row]] = defaultdict(dict)
    last: dict[Hashable, int] = {}
    for row in file.rows:
        key = row.id if row.id >= 0 else (row.line,)
        by_frame[row.frame][key], last[key] = row, max(last.get(key, 0), row.frame)
    count = 0
    for count, picture in enumerate(source.read_ahead() if ahead else source, 1):
        frame, listed = as_frame(picture.pixels), by_frame.pop(count - 1, {})
        rows, known = {key: row for key, row in listed.items() if _usable(row, frame.size)}, set(refiner.ids)
        objects, began = [], time.perf_counter()
        for key, verdict in refiner.judge(frame, {key: row.box for key, row in rows.items()}).items():
            row = rows[key]
            assert row.box is not None
            box = verdict.box if key in known or row.id < 0 else row.box
            objects.append(Refined(row, box, refiner.with_mask(frame, verdict) if masks else None))
        refiner.remove(*(key for key in listed if last[key] < count))
        yield picture, objects, time.perf_counter() - began
    _check_length(source, file, count)
