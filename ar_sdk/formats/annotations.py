"""The one record that every format reads into, and the file that holds such records and writes them back."""

import io
import math
import struct
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.results import Result

NO_ID = -1
"""The id of a box that belongs to no track."""
MAX_ROWS = 5_000_000
MAX_FRAME = 10**9

# Rows are packed, because a million of them as Python objects would take ten times their file's size.
_PACKED = struct.Struct("=iq5di???")
_FIELDS = np.dtype(
    [
        ("frame", "i4"),
        ("id", "i8"),
        ("box", "f8", 4),
        ("score", "f8"),
        ("category", "i4"),
        ("keyframe", "?"),
        ("ignored", "?"),
        ("changed", "?"),
    ]
)


class Annotation(NamedTuple):
    """One object in one frame."""

    frame: int
    """Counted from 0, however the file counts."""
    id: int
    box: Box | None
    """In pixels counted from 0. None where the object is absent or marked as outside."""
    keyframe: bool = False
    """The file says that a person drew this box."""
    ignored: bool = False
    """The row is to be left exactly as it is, and not learnt from."""
    score: float | None = None
    category: int = -1


def _pack(row: Annotation, changed: bool = False) -> bytes:
    box, score = row.box or (math.nan,) * 4, math.nan if row.score is None else row.score
    try:
        return _PACKED.pack(row.frame, row.id, *box, score, row.category, row.keyframe, row.ignored, changed)
    except struct.error:
        raise ValueError(f"Frame {row.frame}, id {row.id} or class {row.category} is too large a number.") from None


class _ByFrame(Mapping[int, np.ndarray]):
    def __init__(self, frames: np.ndarray) -> None:
        self._order = np.argsort(frames, kind="stable")
        self._sorted = frames[self._order].astype(np.int64)

    def __getitem__(self, frame: int) -> np.ndarray:
        start, end = np.searchsorted(self._sorted, (frame, frame + 1))
        if start == end:
            raise KeyError(frame)
        return self._order[start:end]

    def __iter__(self) -> Iterator[int]:
        return map(int, np.unique(self._sorted))

    def __len__(self) -> int:
        return len(np.unique(self._sorted))


class Annotations(Sequence[Annotation]):
    """A video's rows in the order in which they were read, followed by any that were added."""

    numbered = True
    """Whether rows name their frames. If not, the file has one object and a row for every frame."""
    needs_masks = False
    """Whether `change` needs the result's mask, to write a shape that is not a box."""

    def __init__(self, path: Path, rows: Iterable[Annotation]) -> None:
        self.path, self._packed = path, bytearray()
        for row in rows:
            self._packed += _pack(row)
            if len(self._packed) > MAX_ROWS * _PACKED.size:
                raise ValueError(f"{path} is over the limit of {MAX_ROWS:,} rows: split it by sequence.")
        self.rows_read = len(self)

    def __len__(self) -> int:
        return len(self._packed) // _PACKED.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        offset = range(len(self))[index] * _PACKED.size
        frame, identity, x, y, w, h, score, category, keyframe, ignored, _ = _PACKED.unpack_from(self._packed, offset)
        box = None if math.isnan(x) else Box(x, y, w, h)
        return Annotation(frame, identity, box, keyframe, ignored, None if math.isnan(score) else score, category)

    @property
    def table(self) -> np.ndarray:
        """The rows as a structured array with `Annotation`'s names, and NaN for None. Drop it before calling `add`."""
        return np.frombuffer(self._packed, _FIELDS)

    def by_frame(self) -> Mapping[int, np.ndarray]:
        """The indices of the rows in each frame that has any, in the order of the frames."""
        return _ByFrame(self.table["frame"])

    def change(self, index: int, box: Box, score: float | None = None, result: Result | None = None) -> None:
        """Give a row another box. It keeps its score unless one is given."""
        row, offset = self[index], int(index) * _PACKED.size
        row = row._replace(box=box, score=row.score if score is None else score)
        self._packed[offset : offset + _PACKED.size] = _pack(row, changed=True)

    def add(self, row: Annotation) -> None:
        """Add a row for an id that the file already has."""
        self._packed += _pack(row)

    def changed(self) -> Iterator[tuple[int, Annotation]]:
        return ((int(index), self[index]) for index in np.flatnonzero(self.table["changed"][: self.rows_read]))

    def added(self) -> Iterator[Annotation]:
        return (self[index] for index in range(self.rows_read, len(self)))

    def place(self, index: int) -> str:
        """Where a row is, for a message."""
        return str(self.path)

    def copy(self) -> "Annotations":
        """The rows alone, to be changed apart from these."""
        other = Annotations(self.path, ())
        other._packed, other.rows_read, other.numbered = self._packed.copy(), self.rows_read, self.numbered
        return other


class AnnotationFile(Annotations):
    """Rows that can be written back in the format that they came in."""

    def frame_name(self, frame: int) -> str | None:
        """What the file calls a frame, or None if the file cannot have a row there."""
        return str(frame + 1)

    @abstractmethod
    def dump(self, frames: int | None = None) -> bytes | dict[str, bytes]:
        """The file with its changed and added rows, or a folder's files by name.

        After a failure, `frames` says how many were finished. A format that can leave out the rest does so.
        """


def read_limited(path: Path, limit: int) -> bytes:
    """The content of a file or a pipe, if it is no longer than `limit` bytes."""
    content = io.BytesIO()
    with path.open("rb") as file:
        size = path.stat().st_size
        while max(size, content.tell()) <= limit and (chunk := file.read(1 << 20)):
            content.write(chunk)
    if max(size, content.tell()) > limit:
        raise ValueError(f"{path} is over the limit of {limit >> 20} MB for its format: split it by sequence.")
    return content.getvalue()
