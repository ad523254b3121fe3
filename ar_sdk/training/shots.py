"""Cuts what `ar-sdk label` is given into shots: a few frames of one scene, with any boxes that came with them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.io.images import list_images, read_image
from ar_sdk.io.video import Source
from ar_sdk.training.datasets import Track, read_tracks

SURROUNDINGS = 6
"""A shot with boxes is cut to this many times their size, so that small objects are large enough to label."""


class Shot(NamedTuple):
    frames: list[np.ndarray]
    boxes: list[Box] | None = None  # the objects in the first frame; None if they are to be found


Shots = Iterator[tuple[str, Callable[[], Shot]]]
"""Each shot's name, and a call that reads it, so that one that is already labelled can be skipped."""


def from_video(path: Path, name: str, stride: int, frames: int, most: int | None) -> Shots:
    """`frames` pictures taken `stride` apart make a shot. If there may be only `most` shots, they are spread out."""
    source, span = Source(path), stride * frames
    period = max(span, -(-(source.length or 0) // most)) if most else span
    for number, pictures in groupby(enumerate(source), lambda each: each[0] // period):
        if number == most:
            break
        chosen = [picture.pixels for i, picture in pictures if i % period < span and i % period % stride == 0]
        yield f"{name}@{number * period:06d}", partial(Shot, chosen)


def from_pairs(root: Path) -> Shots:
    """Every image under `root` holds two frames side by side."""
    for folder in sorted({root, *(path for path in root.rglob("*") if path.is_dir())}):
        for path in list_images(folder):
            yield "-".join([*folder.relative_to(root).parts, path.stem]), partial(_halves, path)


def _halves(path: Path) -> Shot:
    image = read_image(path)
    width = image.shape[1] // 2
    return Shot([image[:, :width], image[:, -width:]])


def from_boxes(root: Path, stride: int, frames: int) -> Shots:
    """A data set with boxes, which may be loose. Objects that are first seen in one image share a shot."""
    starts: dict[Path, list[Track]] = defaultdict(list)
    for track in read_tracks(root):
        annotations = track.annotations[::stride][:frames]
        starts[annotations[0].image].append(Track(track.scene, annotations))
    for image, tracks in starts.items():
        yield f"{tracks[0].scene.replace('/', '-')}@{image.stem}", partial(_round_boxes, tracks)


def _round_boxes(tracks: list[Track]) -> Shot:
    boxes = [each.box for track in tracks for each in track.annotations if each.box]
    if not boxes:
        raise ValueError(f"{tracks[0].annotations[0].image} has a mask already: --boxes takes a data set of boxes.")
    reach = np.array([Box.from_centre(*box.centre, *[SURROUNDINGS * max(box.w, box.h)] * 2).corners for box in boxes])
    (left, top), (right, bottom) = reach[:, :2].min(0).clip(0).astype(int), reach[:, 2:].max(0).astype(int)
    firsts = [box for track in tracks if (box := track.annotations[0].box)]
    return Shot(
        [read_image(each.image)[top:bottom, left:right] for each in tracks[0].annotations],
        [box._replace(x=box.x - left, y=box.y - top) for box in firsts],
    )
