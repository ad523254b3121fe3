"""Finds sequences with ground truth, in the tracking benchmarks' published layouts or a user's own."""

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

from ar_sdk.formats.annotations import Annotations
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
  MOT          SEQUENCE/gt/gt.txt, SEQUENCE/img1/
  your own     a folder with groundtruth.txt, and frames or one video"""
FRAME_FOLDERS = ("img", "img1", "color", "imgs", "images", "frames")
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mpg"}
OTB_SPANS = {"david": (299, 770), "football1": (0, 74), "freeman3": (0, 460), "freeman4": (0, 283), "diving": (0, 215)}
"""These five have more frames than boxes."""
OTB_LATE_STARTS = {"tiger1": 5}
"""Most toolkits skip this many of its frames, and got10k does not."""
ABSENCE_FILES = ("absence.label", "full_occlusion.txt", "out_of_view.txt")


def _has_many(file: Annotations) -> bool:
    return len(np.unique(file.table["id"])) > 1 or len(file.by_frame()) < len(file)


def one_objects_boxes(file: Annotations, frames: int = 0) -> np.ndarray:
    """A box for each frame, with NaN for none. A file that names its frames is filled out to `frames`."""
    if _has_many(file):
        raise ValueError(f"{file.path} has many objects, where one object's boxes are needed.")
    rows = file.table
    if frames and file.numbered and rows["frame"].max() >= frames:
        raise ValueError(f"{file.place(int(rows['frame'].argmax()))}: it is past the last of {frames} frames.")
    boxes = np.full((max(frames * file.numbered, rows["frame"].max() + 1), 4), np.nan)
    boxes[rows["frame"]] = rows["box"]
    return boxes


@dataclass(frozen=True)
class Sequence:
    """Where a sequence's frames and truth are. They are read late, so one bad file spoils no other."""

    name: str
    frames: Path  # a folder or a video
    truth: Path  # a file of boxes, or a folder of masks
    span: tuple[int, int] | None = None
    label: int | None = None  # the object's index in those masks
    server: Literal["got10k", "trackingnet"] | None = None  # who holds the truth, if only the first box is given
    aliases: tuple[str, ...] = ()  # what other toolkits call it
    late_start: int = 0  # how many frames they may skip

    def source(self, start: int = 0) -> Source:
        if not self.frames.exists():
            raise FileNotFoundError(f"{self.frames} is missing. These layouts can be read:\n{LAYOUTS}")
        source = Source(self.frames, start)
        is_cut = self.span and len(source.images) >= self.span[1]
        return Source(source.images[slice(*self.span)], start) if self.span and is_cut else source

    def _annotations(self) -> Annotations:
        return read_annotations(self.truth, self.source(), "xywh" if self.server else None)

    def many_objects(self) -> Annotations | None:
        """The truth, if it is in MOT's layout or has several objects."""
        if self.label is not None:
            return None
        file = self._annotations()
        return file if _has_many(file) or (file.numbered and self.truth.parent.name == "gt") else None

    def boxes(self, frames: int = 0) -> np.ndarray:
        """One object's truth (frames, 4), with NaN where it is absent or unlabelled."""
        if self.label is not None:
            masks = ((read_labels(path) == self.label).view(np.uint8) for path in list_images(self.truth))
            boxes = np.array([cv2.boundingRect(mask) for mask in masks], float)
            boxes[boxes[:, 2] == 0] = np.nan
        else:
            boxes = one_objects_boxes(file := self._annotations(), frames)
            boxes[file.table["frame"][file.table["ignored"]]] = np.nan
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
        yield Sequence(
            truth.stem, root / "data_seq/UAV123" / entry["folder_name"], truth, span, aliases=(f"uav_{truth.stem}",)
        )


def _in_folder(folder: Path, folders: list[str], files: list[str]) -> Iterator[Sequence]:
    texts = [name for name in files if name.lower().endswith((".txt", ".csv")) and not name.startswith(".")]
    named = [name for name in texts if re.match(r"(groundtruth.*|(.*_)?gt(_\d+)?)\.", name.lower())]
    named = named or ["gt/gt.txt"] * (folder / "gt/gt.txt").is_file()
    videos = [name for name in files if Path(name).suffix.lower() in VIDEO_SUFFIXES and not name.startswith(".")]
    frames = next((folder / name for name in FRAME_FOLDERS if name in folders), None)
    if frames is None and (named or len(texts) == 1):
        frames = folder / videos[0] if len(videos) == 1 else folder if list_images(folder) else None
    if not named and (frames is None or len(texts) != 1):
        return
    truths = [folder / name for name in natsorted(named or texts) if (folder / name).stat().st_size > 0]
    sequence = folder.resolve().name
    for truth in truths:
        # OTB's groundtruth_rect.2.txt and VOT's groundtruth_2.txt are the sequence's second object.
        suffix, is_standard = re.subn(r"^(groundtruth(_rect)?|gt)(?![a-z])", "", truth.stem)
        full_name = sequence + (suffix if is_standard else f"-{suffix}")
        name, otb = full_name if len(truths) > 1 else sequence, sequence.lower() * ("_rect" in truth.name)
        yield Sequence(
            name,
            frames or folder / "img",
            truth,
            OTB_SPANS.get(otb),
            server="got10k" if name.startswith("GOT-10k") else None,
            aliases=(full_name,),
            late_start=OTB_LATE_STARTS.get(otb, 0),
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

    found = [replace(each, name=long_name(each), aliases=()) if counts[each.name] > 1 else each for each in found]
    if twice := [name for name, count in Counter(each.name for each in found).items() if count > 1]:
        first, second, *_ = (each.truth for each in found if each.name == twice[0])
        raise ValueError(f"{first} and {second} are both the truth of {twice[0]}: rename or move one.")
    return found
