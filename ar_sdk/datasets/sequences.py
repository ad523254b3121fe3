"""Finds sequences with one object's ground truth, in the tracking benchmarks' published layouts or a user's own."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from natsort import natsorted

from ar_sdk.formats.reading import read_annotations
from ar_sdk.io.images import list_images
from ar_sdk.io.masks import read_labels
from ar_sdk.io.video import Source

LAYOUTS = """\
  OTB          SEQUENCE/groundtruth_rect.txt, SEQUENCE/img/
  LaSOT        CLASS/SEQUENCE/groundtruth.txt, CLASS/SEQUENCE/img/
  GOT-10k      SPLIT/SEQUENCE/groundtruth.txt, with the frames beside it
  VOT          SEQUENCE/groundtruth.txt, with the frames beside it or in color/
  TrackingNet  CHUNK/anno/SEQUENCE.txt, CHUNK/frames/SEQUENCE/
  UAV123       anno/UAV123/SEQUENCE.txt, data_seq/UAV123/FOLDER/
  DAVIS        Annotations/480p/SEQUENCE/, JPEGImages/480p/SEQUENCE/
  your own     a folder with groundtruth.txt, and frames or one video"""
FRAME_FOLDERS = ("img", "color", "imgs", "images", "frames")
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mpg"}
OTB_SPANS = {"david": (299, 770), "football1": (0, 74), "freeman3": (0, 460), "freeman4": (0, 283), "diving": (0, 215)}
"""These five have more frames than boxes."""
ABSENCE_FILES = ("absence.label", "full_occlusion.txt", "out_of_view.txt")


@dataclass(frozen=True)
class Sequence:
    """Where one object's frames and truth are. They are read late, so one bad file spoils no other."""

    name: str
    frames: Path  # a folder or a video
    truth: Path  # a file of boxes, or a folder of masks
    span: tuple[int, int] | None = None
    label: int | None = None  # the object's index in those masks
    server: Literal["got10k", "trackingnet"] | None = None  # who holds the truth, if only the first box is given

    def source(self) -> Source:
        if not self.frames.exists():
            raise FileNotFoundError(f"{self.frames} is missing. These layouts can be read:\n{LAYOUTS}")
        source = Source(self.frames)
        return Source(source.images[slice(*self.span)]) if self.span and len(source.images) >= self.span[1] else source

    def boxes(self) -> np.ndarray:
        """The truth (frames, 4), with NaN where the object is absent."""
        if self.label is not None:
            masks = ((read_labels(path) == self.label).view(np.uint8) for path in list_images(self.truth))
            boxes = np.array([cv2.boundingRect(mask) for mask in masks], float)
        else:
            boxes = read_annotations(self.truth).table["box"].copy()
        boxes[~(boxes[:, 2:] > 0).all(1)] = np.nan
        for path in filter(Path.is_file, (self.truth.with_name(name) for name in ABSENCE_FILES)):
            marks = np.flatnonzero(np.array(path.read_text().replace(",", " ").split(), int))
            boxes[marks[marks < len(boxes)]] = np.nan
        return boxes


def mask_videos(root: Path) -> Iterator[tuple[Path, Path]]:
    """The folders of frames and of masks in DAVIS's and YouTube-VOS's layout. Of two resolutions, 480p is taken."""
    top = root / "Annotations_unsupervised" if (root / "Annotations_unsupervised").is_dir() else root / "Annotations"
    for masks in natsorted({path.parent for path in (top / "480p" if (top / "480p").is_dir() else top).rglob("*.png")}):
        yield root / "JPEGImages" / masks.relative_to(top), masks


def _davis(root: Path) -> Iterator[Sequence]:
    for frames, masks in mask_videos(root):
        labels = [int(label) for label in np.unique(read_labels(list_images(masks)[0])) if 0 < label < 255]
        for label in labels:
            yield Sequence(masks.name + f"-{label}" * (len(labels) > 1), frames, masks, label=label)


def _uav123(root: Path) -> Iterator[Sequence]:
    """Several of its sequences are parts of one folder of frames. got10k ships the table of which."""
    subset = "UAV123" if (root / "anno/UAV123").is_dir() else "UAV20L"
    if (got10k := find_spec("got10k")) is None or got10k.origin is None:
        raise ImportError("UAV123 needs got10k: install ar-sdk with its extra, as in pip install '.[eval]'.")
    table = json.loads((Path(got10k.origin).parent / "datasets/uav123.json").read_text())[subset]
    for truth in natsorted((root / "anno" / subset).glob("*.txt")):
        entry = table.get(truth.stem, {"folder_name": truth.stem})
        span = (entry["start_frame"] - 1, entry["end_frame"]) if "end_frame" in entry else None
        yield Sequence(truth.stem, root / "data_seq/UAV123" / entry["folder_name"], truth, span)


def _in_folder(folder: Path, folders: list[str], files: list[str]) -> Iterator[Sequence]:
    texts = [name for name in files if name.lower().endswith((".txt", ".csv")) and not name.startswith(".")]
    named = [name for name in texts if re.match(r"(groundtruth.*|(.*_)?gt)\.", name.lower())]
    videos = [name for name in files if Path(name).suffix.lower() in VIDEO_SUFFIXES and not name.startswith(".")]
    frames = next((folder / name for name in FRAME_FOLDERS if name in folders), None)
    if frames is None and (named or len(texts) == 1):
        frames = folder / videos[0] if len(videos) == 1 else folder if list_images(folder) else None
    if not named and (frames is None or len(texts) != 1):
        return
    truths = [folder / name for name in natsorted(named or texts) if (folder / name).stat().st_size > 0]
    for truth in truths:
        name, otb = folder.resolve().name + "".join(truth.suffixes[:-1]) * (len(truths) > 1), "_rect" in truth.name
        span = OTB_SPANS.get(name.lower()) if otb else None
        yield Sequence(
            name, frames or folder / "img", truth, span, server="got10k" if name.startswith("GOT-10k") else None
        )


def find_sequences(root: Path) -> list[Sequence]:
    """Every sequence under `root`, which may be a whole data set, several, a part of one, or a single sequence."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder. These layouts can be read:\n{LAYOUTS}")
    found: list[Sequence] = []
    for place, folders, files in os.walk(root, followlinks=True):
        folder, before = Path(place), len(found)
        if "JPEGImages" in folders or "Annotations" in folders:
            found += _davis(folder)
        elif (folder / "anno/UAV123").is_dir() or (folder / "anno/UAV20L").is_dir():
            found += _uav123(folder)
        elif "anno" in folders:
            truths = natsorted((folder / "anno").glob("*.txt"))
            found += [Sequence(path.stem, folder / "frames" / path.stem, path, server="trackingnet") for path in truths]
        else:
            found += _in_folder(folder, folders, files)
        folders[:] = [] if len(found) > before else natsorted(name for name in folders if not name.startswith("."))
    if not found:
        raise FileNotFoundError(
            f"{root / 'groundtruth.txt'} is missing, and so is any other layout that can be read:\n{LAYOUTS}"
        )
    counts = Counter(sequence.name for sequence in found)

    def long_name(sequence: Sequence) -> str:
        return "-".join([*sequence.truth.relative_to(root).parts[:-2], sequence.name])

    return [replace(each, name=long_name(each)) if counts[each.name] > 1 else each for each in found]
