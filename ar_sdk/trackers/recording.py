"""Writes what a tracker saw: as text, as masks, and painted on the video."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from ar_sdk.formats.annotations import NO_ID, Annotation
from ar_sdk.formats.text import box_line, mot_line
from ar_sdk.io.drawing import Mark, paint
from ar_sdk.io.masks import label_image, mask_indices
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.pictures import Picture
from ar_sdk.trackers.loop import Sighting

OutFormat = Literal["xywh", "mot", "jsonl"]


def choose_format(asked: OutFormat | None, path: Path, many: bool) -> OutFormat:
    if asked == "xywh" and many:
        raise ValueError("An xywh file holds one object: write mot or jsonl.")
    return asked or ("jsonl" if path.suffix.lower() in (".jsonl", ".ndjson") else "mot" if many else "xywh")


class Recorder:
    """`ids` are all that will come, which settles each one's index in the masks. A negative id stands for none."""

    def __init__(self, outputs: Outputs, format: OutFormat, ids: Iterable[int]) -> None:
        self._outputs, self._format, self._indices = outputs, format, mask_indices(ids)

    def add(self, picture: Picture, sightings: Mapping[int, Sighting]) -> None:
        outputs, objects = self._outputs, [(max(key, NO_ID), each) for key, each in sightings.items()]
        if outputs.masks:
            masks = [(self._indices[id], each.mask) for id, each in objects if each.mask is not None]
            outputs.masks.write(picture.name, label_image(picture.frame.size, masks))
        if outputs.video:
            outputs.video.write(paint(picture.pixels, (self._mark(*each) for each in objects)), picture)
        if outputs.text:
            outputs.text.write("".join(self._line(picture, *each) for each in objects))
        outputs.frames += 1

    def _mark(self, id: int, sighting: Sighting) -> Mark:
        label = str(id) if len(self._indices) > 1 else ""
        if not sighting.present:
            return Mark(id, None, label=label)
        return Mark(id, sighting.box, sighting.coarse, sighting.mask, label)

    def _line(self, picture: Picture, id: int, sighting: Sighting) -> str:
        box = sighting.box if sighting.present else None
        if self._format == "xywh":
            return box_line(box)
        if self._format == "mot":
            return mot_line(Annotation(picture.number, id, box, score=sighting.score)) if box else ""
        record = {
            "frame": picture.number + 1,
            "time": round(float(picture.time), 4),
            "id": id,
            "box": box and [round(value, 2) for value in box],
            "score": round(sighting.score, 3),
        }
        return json.dumps(record) + "\n"
