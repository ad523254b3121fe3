"""Opens a file of annotations in any format, and refuses numbers that cannot mean what they were taken for."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ar_sdk.formats.annotations import NO_ID, AnnotationFile
from ar_sdk.formats.coco import CocoFile
from ar_sdk.formats.columns import REMEDY, XYWH, Layout
from ar_sdk.formats.cvat import CvatFile, CvatZip
from ar_sdk.formats.documents import read_json
from ar_sdk.formats.label_studio import LabelStudioFile
from ar_sdk.formats.text import TableFile, read_text
from ar_sdk.formats.yolo import YoloFolder
from ar_sdk.io.video import Source


def _read_json(path: Path, source: Source) -> AnnotationFile:
    document = read_json(path)
    is_coco = isinstance(document, dict) and "images" in document
    return (CocoFile if is_coco else LabelStudioFile)(path, source, document)


READERS: dict[str, Callable[[Path, Source], AnnotationFile]] = {
    ".xml": CvatFile,
    ".zip": CvatZip,
    ".json": _read_json,
    "/": YoloFolder,
}
"""By suffix, with "/" for a folder. Any other file is text."""


def read_annotations(
    path: Path, source: Source | None = None, layout: Layout | None = None, first_frame: int | None = None
) -> AnnotationFile:
    """Read the annotations of `source`.

    For a text file, `layout` says what its numbers are and `first_frame` what it calls the video's first frame.
    """
    if source and (reader := READERS.get("/" if path.is_dir() else path.suffix.lower())):
        return reader(path, source)
    file = read_text(path, layout, source.images if source else (), source.length if source else None, first_frame)
    present = ~np.isnan(file.table["box"][:, 0])
    if present.any() and np.nanmax(file.table["box"]) < 1.5:
        raise ValueError(
            f"{path} has coordinates from 0 to 1, where pixels are needed: multiply them by the frame's size."
        )
    corners, sizes = np.hsplit(file.table["box"], 2)
    if source and (corners > 1).any() and (sizes == source.size)[present].all():
        raise ValueError(
            f"{path} gives every box the size of the whole image: name the box's columns x,y,w,h, and the image's "
            "image_width and image_height."
        )
    if isinstance(file, TableFile) and file.columns.assumed and file.columns.convention == XYWH:
        if "id" in file.columns.roles and _is_not_mot(file.table):
            raise ValueError(f"{path} does not look like MOT's frame,id,x,y,w,h. {REMEDY} mot.")
        if present.any() and _are_corners(file.table, present, source):
            remedy = f"{REMEDY} mot" if file.numbered else "Add a header, or give --format corners or --format xywh"
            raise ValueError(f"{path} seems to hold corners (left, top, right, bottom), not x, y, w, h. {remedy}.")
    return file


def _is_not_mot(rows: np.ndarray) -> bool:
    """As frame,x,y,w,h,score reads: sides the size of a score, or one box a frame under an id that keeps changing."""
    if (~(rows["box"][:, 2:].min(1) > 1)).mean() > 0.9:
        return True
    alone = len(rows) > 2 and (np.diff(rows["frame"]) == 1).all()
    return bool(alone and (np.diff(rows["id"]) != 0).mean() > 0.5)


def _are_corners(rows: np.ndarray, present: np.ndarray, source: Source | None) -> bool:
    """Whether every row could be corners, and only as corners do they fit the frame or keep a steady size."""
    if not (rows["box"][:, 2:] > rows["box"][:, :2])[present].all():
        return False
    rows = rows[present][np.lexsort((rows["frame"][present], rows["id"][present]))]
    near, far = rows["box"][:, :2], rows["box"][:, 2:]
    limits = 1.02 * np.array(source.size) if source else np.inf
    if (far <= limits).all() and (near + far > limits).any():
        return True
    # A size does not follow the position from frame to frame, as a far corner does.
    steps = (np.diff(rows["id"]) == 0) & (rows["id"][1:] != NO_ID)
    as_size, as_corner = (np.square(np.diff(sides, axis=0)[steps]).sum() for sides in (far, far - near))
    return bool(steps.sum() >= 4 and as_corner < 0.6 * as_size)
