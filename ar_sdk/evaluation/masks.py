"""DAVIS's unsupervised protocol: region overlap J and boundary accuracy F, with one track for each object."""

import json
import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ar_sdk.datasets.sequences import mask_videos
from ar_sdk.evaluation.store import run_key
from ar_sdk.evaluation.summary import aligned
from ar_sdk.evaluation.workers import Workers
from ar_sdk.io.atomic import replacing
from ar_sdk.io.images import list_images
from ar_sdk.io.masks import read_labels, write_mask
from ar_sdk.io.video import Source

FORMAT = "ar-sdk-segmentation/1"
MAX_TRACKS = 20
TOLERANCE = 0.008
"""How far a boundary may be off, as a share of the frame's diagonal."""


class Video(NamedTuple):
    name: str
    frames: Path
    truth: Path


class Scores(NamedTuple):
    name: str
    objects: np.ndarray  # (objects, 2): J and F, from 0 to 100
    tracks: int


def find_videos(root: Path) -> list[Video]:
    if videos := [Video(masks.name, frames, masks) for frames, masks in mask_videos(root)]:
        return videos
    raise FileNotFoundError(
        f"{root / 'Annotations'} has no masks. Expected Annotations/480p/SEQUENCE/ and JPEGImages/480p/SEQUENCE/."
    )


class _Shape:
    """One mask, with its boundary and the pixels near enough to that."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask, padded = mask, np.pad(mask, ((0, 1), (0, 1)), "edge")
        self.boundary = (mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:])
        distance = cv2.distanceTransform((~self.boundary).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        self.near = distance <= math.ceil(TOLERANCE * math.hypot(*mask.shape))

    def compare(self, other: "_Shape") -> tuple[float, float]:
        j = np.count_nonzero(self.mask & other.mask) / np.count_nonzero(self.mask | other.mask)
        mine, theirs = other.near[self.boundary], self.near[other.boundary]
        if not (mine.any() and theirs.any()):
            return j, float(mine.size == theirs.size == 0)
        return j, 2 / (1 / mine.mean() + 1 / theirs.mean())


def _shapes(labels: np.ndarray) -> dict[int, _Shape]:
    present = np.flatnonzero(np.bincount(labels.ravel())).tolist()
    return {label: _Shape(labels == label) for label in present if label not in (0, 255)}


def score(name: str, found: Path, truth: Path) -> Scores:
    from scipy.optimize import linear_sum_assignment

    files, sums = list_images(truth), defaultdict[tuple[int, int], np.ndarray](lambda: np.zeros(2))
    objects, tracks = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)  # the frames that each is in
    for index, path in enumerate(files):
        true, labels = read_labels(path), read_labels(found / path.name)
        if labels.shape != true.shape:
            raise ValueError(f"{found / path.name} is not the size of {path}.")
        true_shapes, shapes = _shapes(true), _shapes(np.where(true == 255, 0, labels))
        for seen, present in ((objects, true_shapes), (tracks, shapes)):
            for label in present:
                seen[label].add(index)
        for label, true_shape in true_shapes.items():
            for track, shape in shapes.items():
                sums[label, track] += true_shape.compare(shape)
    if len(tracks) > MAX_TRACKS or not objects:
        raise ValueError(
            f"There are {len(objects)} objects and {len(tracks)} tracks; the protocol allows {MAX_TRACKS} tracks."
        )
    # An object left over is matched to an empty track. A frame that has neither of a pair counts as right.
    columns = {**tracks, **{-spare: set[int]() for spare in range(len(objects) - len(tracks))}}
    table = np.array(
        [[sums[o, t] + len(files) - len(objects[o] | columns[t]) for t in columns] for o in objects]
    ) / len(files)
    return Scores(name, 100 * table[linear_sum_assignment(table.sum(2), maximize=True)], len(tracks))


def _score_video(results: Path | None, settings: dict[str, Any], folder: Path, video: Video) -> Scores:
    """Score the masks under `results`, or else segment the video, unless a run with these settings already has."""
    if results:
        return score(video.name, results / video.name, video.truth)
    masks = folder / f"{video.name}.{run_key(settings, [video.frames, settings['model']])}"
    if not masks.exists():
        from ar_sdk.segmentation.segmenter import Segmenter

        segmenter, unfinished = Segmenter(**settings), masks.with_name(f"{masks.name}.partial")
        unfinished.mkdir(parents=True, exist_ok=True)
        for picture in Source(video.frames):
            labels = segmenter.segment(picture.pixels).labels
            write_mask(unfinished / f"{picture.name}.png", labels * (labels <= MAX_TRACKS))  # the protocol's limit
        unfinished.rename(masks)
    return score(video.name, masks, video.truth)


def evaluate(
    videos: list[Video], results: Path | None, settings: dict[str, Any], workers: Workers, out: Path
) -> tuple[dict[str, Any], list[Path]]:
    """The figures, and the file that they were written to."""
    settings = {name: settings[name] for name in ("model", "device", "threads", "runtime")}
    summary = _summarise(*workers.map(partial(_score_video, results, settings, out / "runs"), videos))
    with replacing(path := out / "segmentation.json") as temporary:
        temporary.write_text(json.dumps(summary, indent=1))
    return summary, [path]


def describe(summary: dict[str, Any]) -> str:
    rows = {**summary["sequences"], "Mean over objects": summary["mean"]}
    cells = (
        [name, *(f"{row[key]:.1f}" for key in ("j_and_f", "j", "f")), str(row["tracks"])] for name, row in rows.items()
    )
    return aligned([["", "J&F", "J", "F", "Tracks"], *cells])


def _summarise(scores: list[Scores], failed: dict[str, str]) -> dict[str, Any]:
    def figures(some: list[Scores]) -> dict[str, float]:
        j, f = np.vstack([each.objects for each in some]).mean(0).tolist()
        return {"j_and_f": (j + f) / 2, "j": j, "f": f, "tracks": sum(each.tracks for each in some)}

    sequences = {each.name: figures([each]) for each in scores}
    return {"format": FORMAT, "mean": figures(scores), "sequences": sequences, "failed": failed}
