"""What the formats of labelling tools share. Each keeps the whole document, and edits only its boxes."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ar_sdk.core.boxes import MAX_COORDINATE, Box
from ar_sdk.formats.annotations import Annotation, AnnotationFile, read_limited
from ar_sdk.io.video import Source

MAX_BYTES = 256 * 2**20


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_limited(path, MAX_BYTES))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON that can be read: {error}.") from None


def write_json(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def drawn_box(x: float, y: float, w: float, h: float) -> Box | None:
    """The box between two corners, whichever way it was dragged, or None if it has no area."""
    if not all(math.isfinite(value) and abs(value) <= MAX_COORDINATE for value in (x, y, w, h)):
        raise ValueError(f"{x:g}, {y:g}, {w:g}, {h:g} is not a box")
    return Box(min(x, x + w), min(y, y + h), abs(w), abs(h)) if w and h else None


def malformed(place: str, error: Exception) -> ValueError:
    problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
    return ValueError(f"{place}: {problem}.")


def frames_by_stem(path: Path, source: Source) -> dict[str, int]:
    """For a format that names images: each image's frame, by its name without the extension."""
    if not source.images:
        raise ValueError(f"{path} labels image files: give the folder of those images, and not a video.")
    frames = {image.stem: frame for frame, image in enumerate(source.images)}
    if len(frames) < len(source.images):
        raise ValueError(f"Two images in {source.path} differ only in their extension: keep one of them.")
    return frames


def additions(file: AnnotationFile) -> Iterator[tuple[int, Annotation]]:
    """Each added row, with the index of its object's last row before it in the file, whose attributes it takes."""
    order = np.lexsort((file.table["frame"], file.table["id"]))
    model = 0
    for index in order.tolist():
        if index < file.rows_read:
            model = index
        else:
            yield model, file[index]
