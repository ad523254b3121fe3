"""Runs the loop over a whole source, and tells an object that is gone from a moment's doubt."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from ar_sdk.core.boxes import Box
from ar_sdk.formats.annotations import NO_ID, AnnotationFile
from ar_sdk.io.pictures import Picture
from ar_sdk.trackers.loop import Loop, Sighting
from ar_sdk.trackers.pursuit import has_left

Step = tuple[Picture, dict[int, Sighting]]
PATIENCE = 8
"""An object that is unseen for this many frames in a row was gone from the first of them."""
LAST_PATIENCE = 3
"""The same at the end of the source, where nothing more can be learnt."""


def from_first_boxes(loop: Loop, pictures: Iterable[Picture], boxes: Iterable[Box], masks: bool) -> Iterator[Step]:
    """Follow objects, numbered from 1, from their boxes in the first picture."""
    first = dict(enumerate(boxes, 1))
    return _forgiving_doubt(
        (picture, loop.step(picture.frame, None if index else first, masks)) for index, picture in enumerate(pictures)
    )


def _forgiving_doubt(steps: Iterable[Step]) -> Iterator[Step]:
    """Holds frames back while an object is unseen, and marks it present in them if it is soon seen again."""
    held: deque[Step] = deque()
    unseen: dict[int, int] = {}

    def forgive(key: int, patience: int) -> None:
        for back in range(1, unseen[key] + 1) if unseen[key] < patience else ():
            held[-back][1][key] = held[-back][1][key]._replace(present=True)

    failure = None
    try:
        for picture, sightings in steps:
            for key, sighting in sightings.items():
                if sighting.present and key in unseen:
                    forgive(key, PATIENCE)
                unseen[key] = 0 if sighting.present else unseen.get(key, 0) + 1
            held.append((picture, sightings))
            while len(held) > max((count for count in unseen.values() if count < PATIENCE), default=0):
                yield held.popleft()
    except (Exception, KeyboardInterrupt) as error:  # the held frames are finished too
        failure = error
    for key in unseen:
        forgive(key, LAST_PATIENCE)
    yield from held
    if failure:
        raise failure


def between_rows(loop: Loop, pictures: Iterable[Picture], file: AnnotationFile, masks: bool) -> Iterator[Step]:
    """Follow objects between the frames that `file` has rows for. No frame's answer depends on a later row.

    A row with no id is followed under a negative one of its own.
    """
    by_frame, unseen, last = file.by_frame(), dict[int, int](), -1
    for picture in pictures:
        given: Mapping[int, Box] | None = None
        if picture.number in by_frame:
            rows = ((index, file[index]) for index in by_frame[picture.number].tolist())
            given = {NO_ID - at if row.id < 0 else row.id: row.box for at, row in rows if row.box and not row.ignored}
        sightings, last = loop.step(picture.frame, given, masks), picture.number
        unseen = {key: 0 if each.present else unseen.get(key, 0) + 1 for key, each in sightings.items()}
        for key, each in sightings.items():
            if 0 < unseen[key] < PATIENCE and not has_left(picture.frame, each.box):
                sightings[key] = each._replace(present=True)
        yield picture, sightings
    if not any(frame <= last for frame in by_frame):
        logging.getLogger("ar_sdk").warning(
            "%s has no row up to frame %d, so nothing was followed.", file.path, last + 1
        )
