"""Works out which boxes are the same object, in a file that has no track ids."""

from collections.abc import Iterable
from itertools import count, pairwise

import numpy as np

from ar_sdk.core.boxes import overlaps
from ar_sdk.core.frames import Frame
from ar_sdk.engines.base import Engine
from ar_sdk.formats.annotations import NO_ID, AnnotationFile
from ar_sdk.keyframes.gaps import Gap, cross

MIN_IOU = 0.3
"""What a followed box needs to share with a box in the next labelled frame to be the same object."""


def link(engine: Engine, frames: Iterable[Frame], file: AnnotationFile) -> None:
    """Give ids to the boxes that have none, in memory only. `frames` is read only if a class has several in a frame.

    Each box is followed to the next frame that has boxes of its class, and continues as the one that it arrives at.
    """
    table, groups = file.table, dict[int, dict[int, list[int]]]()
    loose = np.flatnonzero((table["id"] == NO_ID) & ~table["ignored"] & ~np.isnan(table["box"][:, 0])).tolist()
    for index in loose:
        groups.setdefault(file[index].category, {}).setdefault(file[index].frame, []).append(index)
    steps = [(rows[start], rows[end]) for rows in groups.values() for start, end in pairwise(sorted(rows))]
    gaps = [
        Gap(index, file[index].frame, file[later[0]].frame + 1, file[index].box, None)
        for earlier, later in steps
        for index in earlier
        if len(earlier) + len(later) > 2
    ]
    arrivals = {gap.id: gap.forward.box for gap in cross(engine, frames, gaps)}
    previous = {}
    for earlier, later in steps:
        if earlier[0] in arrivals:
            shared = overlaps(np.array([arrivals[index] for index in earlier])[:, None], table["box"][later][None])
        else:
            shared = np.ones((1, 1))
        while shared.max() >= MIN_IOU:
            row, column = np.unravel_index(shared.argmax(), shared.shape)
            previous[later[column]] = earlier[row]
            shared[row] = shared[:, column] = 0
    ids, fresh = table["id"], count(max(int(table["id"].max(initial=0)), 0) + 1)
    for index in sorted(loose, key=lambda index: table["frame"][index]):
        ids[index] = ids[previous[index]] if index in previous else next(fresh)
