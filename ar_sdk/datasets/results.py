"""A tracker's stored results, found and read as pytracking, pysot, got10k, vot-toolkit and MOTChallenge save them."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from ar_sdk.core.boxes import overlaps
from ar_sdk.datasets.sequences import Sequence, one_objects_boxes
from ar_sdk.formats.reading import read_annotations

SUFFIXES = (".txt", ".csv", ".bin")
SLACK = 0.02
"""The share of a sequence by which published results run short or long. One frame is always allowed."""


def _key(name: str) -> str:
    """The toolkits disagree on case, and on Jogging.1, Jogging-1 and jogging_1."""
    return re.sub(r"[._]", "-", name.casefold())


class Results:
    """The files under a folder, by the sequence that they may belong to. One file stands for any sequence."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist: give the folder of a tracker's results.")
        self.path, self._files = path, defaultdict[str, list[Path]](list)
        for folder, folders, names in os.walk(path, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for file in (Path(folder, name) for name in names if name.lower().endswith(SUFFIXES)):
                self._files[_key(file.stem)].append(file)

    def find(self, sequence: Sequence) -> Path:
        if not self.path.is_dir():
            return self.path
        names = [name + run for name in (sequence.name, *sequence.aliases) for run in ("", "_001")]
        ranks = {
            file: (len(file.parts), place, file.stem != name, SUFFIXES.index(file.suffix.lower()))
            for place, name in enumerate(names)
            for file in self._files.get(_key(name), ())
        }
        if not ranks:
            raise FileNotFoundError(
                f"{self.path / sequence.name}.txt is missing: each sequence's results go in NAME.txt or "
                "NAME/NAME_001.txt."
            )
        best, *rivals = sorted(file for file, rank in ranks.items() if rank == min(ranks.values()))
        if rivals:
            raise ValueError(f"{best} and {rivals[0]} are both its results: give the folder of one run.")
        return best


def _start(boxes: np.ndarray, truth: np.ndarray, sequence: Sequence) -> int:
    """The frame of the first line. Results that are short may have begun late, from that frame's true box."""
    late = len(truth) - len(boxes)
    if late <= 0:
        return 0
    is_first, is_late = (np.abs(truth[[0, late]] - boxes[0]) <= 1.5).all(1)
    return late if late == sequence.late_start or (is_late and not is_first) else 0


def read_results(path: Path, sequence: Sequence, truth: np.ndarray) -> tuple[np.ndarray, int, str | None]:
    """One object's boxes for each frame of `truth`, the frame at which they start, and a note on any misfit."""
    file = read_annotations(path)
    boxes = one_objects_boxes(file, len(truth))
    start, note = _start(boxes, truth, sequence), None
    extra = start + len(boxes) - len(truth)
    misfit = f"{path} has {len(boxes)} boxes for {len(truth)} frames"
    if abs(extra) > max(1, SLACK * len(truth)):
        raise ValueError(f"{misfit}: it is not a whole run on this sequence.")
    if start:
        note = f"{misfit}, so it is scored from frame {start + 1}."
    elif extra:
        note = f"{misfit}, so the {'extra boxes are left out' if extra > 0 else 'last frames count as misses'}."
    boxes = np.pad(boxes, ((start, max(-extra, 0)), (0, 0)), constant_values=np.nan)[: len(truth)]
    as_corners = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    if not (as_corners[:, 2:] <= 0).any() and (overlaps(as_corners, truth) - overlaps(boxes, truth)).mean() > 0.2:
        raise ValueError(f"{path} fits the truth only as corners: give it the header x1,y1,x2,y2.")
    return boxes, start, note
