"""Boxes in rows of text: a line a frame, MOT, CSV with a header, and VOT's regions. One reader, and one writer."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path, PureWindowsPath

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.results import Result
from ar_sdk.formats import vot
from ar_sdk.formats.annotations import MAX_FRAME, NO_ID, Annotation, AnnotationFile, read_limited
from ar_sdk.formats.columns import (
    BOX_FROM,
    PAIRS,
    POLYGON,
    REMEDY,
    Columns,
    Layout,
    find_columns,
    is_known_header,
    measures,
)
from ar_sdk.formats.table import MISSING, Row, Table, is_status, write_table

MAX_BYTES = 256 * 2**20
TRUE = {"1", "1.0", "true", "yes"}
LOWEST_SCORE = 0.01
"""MOT takes a score of 0 to mean that the row is ignored."""


def format_number(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 0.01 or value == 0 else f"{value:.2g}"


def box_line(box: Box | None) -> str:
    """A line of one object's file."""
    return ",".join(map(format_number, box)) + "\n" if box else "0,0,0,0\n"


def mot_line(row: Annotation) -> str:
    """A line of a MOT file, whose frames and pixels count from 1."""
    assert row.box is not None
    score = 1 if row.score is None else max(row.score, LOWEST_SCORE)
    numbers = ",".join(map(format_number, (*_shifted(row.box, 1), score)))
    return f"{row.frame + 1},{row.id},{numbers},{row.category},-1,-1\n"


def _shifted(box: Box, pixels: int) -> Box:
    return Box(box.x + pixels, box.y + pixels, box.w, box.h)


def _number(cell: str) -> float:
    try:
        value = float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan if cell.lower() in MISSING else math.inf
    if math.isinf(value):
        raise ValueError(f"{cell[:30]!r} is not a number")
    return value


def _optional_number(cell: str) -> float | None:
    """For a column that we can do without, and that may hold anything."""
    try:
        return value if math.isfinite(value := float(cell)) else None
    except ValueError:
        return None


def _present(box: Box) -> Box | None:
    """Trackers and data sets mark absence with zeros, NaN or a negative size."""
    return box if box.w > 0 and box.h > 0 and not math.isnan(box.x + box.y) else None


def _region_box(cells: list[str]) -> Box | None:
    """The bounds of one of VOT's regions: a status, a mask, a rectangle or a polygon."""
    if is_status(cells):
        return None
    numbers = [_number(cell.removeprefix("m")) for cell in cells if cell]
    if len(numbers) >= 4 and (vot.is_mask(cells) or len(numbers) == 4):
        return _present(vot.mask_box(*numbers) if len(numbers) > 4 else Box(*numbers))
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"its {len(numbers)} values are neither a box nor a polygon")
    points = np.reshape(numbers, (-1, 2))
    return _present(Box.from_corners(*points.min(0).tolist(), *points.max(0).tolist()))


def _region_cells(old: list[str], box: Box, result: Result | None) -> list[str]:
    """A region of the same kind as `old`."""
    if result and result.mask.any() and vot.is_mask(old):
        return vot.mask_cells(result.mask)
    if vot.is_mask(old) or sum(map(bool, old)) <= 4:
        return list(map(format_number, box))
    points = result.rotated_box.ravel() if result else np.take(box.corners, [0, 1, 2, 1, 2, 3, 0, 3])
    return list(map(format_number, points.tolist()))


class VotFile(AnnotationFile):
    """One object's regions, in text or in vot-toolkit's binary form. A changed region keeps its kind."""

    numbered = False

    def __init__(self, path: Path, rows: Iterable[Row], binary: bool = False) -> None:
        self._binary, self._lines, self._regions = binary, list[int](), list[str]()
        super().__init__(path, self._read(path, rows))

    def _read(self, path: Path, rows: Iterable[Row]) -> Iterator[Annotation]:
        for frame, (line, cells) in enumerate(rows):
            self._lines.append(line)
            self._regions.append(",".join(filter(None, cells)))
            self.needs_masks |= len(cells) > 4
            try:
                yield Annotation(frame, 1, _region_box(cells))
            except ValueError as error:
                raise ValueError(f"{path}, line {line}: {error}.") from None

    def place(self, index: int) -> str:
        return f"{self.path}, line {self._lines[index]}"

    def change(self, index: int, box: Box, score: float | None = None, result: Result | None = None) -> None:
        super().change(index, box, score)
        self._regions[index] = ",".join(_region_cells(self._regions[index].split(","), box, result))

    def dump(self, frames: int | None = None) -> bytes:
        rows = (region.split(",") for region in self._regions[:frames])
        return vot.write_binary(rows) if self._binary else write_table(rows)


class TableFile(AnnotationFile):
    """Rows whose columns each have one meaning. Every cell that is not part of a changed box is written back."""

    def __init__(
        self, table: Table, columns: Columns, images: Sequence[Path], length: int | None, first_frame: int | None
    ) -> None:
        self._table, self._images, self.columns = table, images, columns
        self._roles, self._ids, self._shapes = dict(columns.roles), dict[str, int](), dict[int, np.ndarray]()
        self._frame_of = {name: i for i, image in enumerate(images) for name in (image.stem, image.name)}
        self._settle_roles()
        self.numbered = bool({"frame", "image"} & self._roles.keys())
        self.needs_masks = columns.convention == POLYGON
        super().__init__(table.path, self._read())
        self._first_frame = self._count_frames_from_zero(length, first_frame) if "frame" in self._roles else 0
        self._settle_ids()
        self._scores_are_flags = False
        if columns.origin and "score" in self._roles:
            # MOT's truth has a flag where its results have a score, and a class after it. 0 means "ignore".
            scores = self.table["score"]
            self._scores_are_flags = "category" in self._roles and bool(np.isin(scores, (0, 1)).all())
            self.table["ignored"] |= (scores == 0) & (self._scores_are_flags or bool(scores.any()))

    def _settle_roles(self) -> None:
        """Forget the columns that only have the name of a role."""
        roles = self._roles
        rows = [row for row in self._table.sample if len(row[1]) > max(roles.values())]

        def names_images(role: str) -> bool:
            names = (PureWindowsPath(cells[roles[role]]).name for _, cells in rows) if role in roles else ()
            return any(name in self._frame_of and not (role == "frame" and name.isdecimal()) for name in names)

        if names_images("frame"):
            roles["image"] = roles.pop("frame")
        if "frame" in roles or not names_images("image"):
            roles.pop("image", None)
        if not {"frame", "image"} & roles.keys():
            roles.pop("id", None)
        # A centre or a size beside the box is kept true. One that was not the box's is the image's, or something else.
        boxes = [(cells, self._measures(box)) for line, cells in rows if (box := self._read_row(line, cells, 0).box)]
        for pair in PAIRS:
            extra = set(pair) & roles.keys() - set(self.columns.convention)
            errors = ((_optional_number(c[roles[role]]) or 0) - box[role] for c, box in boxes for role in extra)
            if any(abs(error) > 1 for error in errors):
                for role in extra:
                    del roles[role]

    def _measures(self, box: Box) -> dict[str, float]:
        return measures(_shifted(box, self.columns.origin))

    def _read(self) -> Iterator[Annotation]:
        table, is_mot = self._table, self.columns.origin == 1
        width = len(table.header) or max(len(cells) for _, cells in table.sample[: len(table.sample) // 2 + 1])
        for index, (line, cells) in enumerate(table):
            if not self.numbered and is_status(cells):
                yield Annotation(index, 1, None)
                continue
            if not is_mot and (any(cells[width:]) or (len(cells) < width and not table.header)):
                others = "the header has" if table.header else "other lines have"
                raise table.error(line, f"it has {len(cells)} values where {others} {width}")
            yield self._read_row(line, cells, index)

    def _read_row(self, line: int, cells: list[str], index: int) -> Annotation:
        values = {role: cells[column] for role, column in self._roles.items() if column < len(cells)}
        try:
            return self._annotation(values, index)
        except KeyError:
            raise self._table.error(line, f"it has {len(cells)} values, too few for this file's columns") from None
        except ValueError as error:
            hint = f". {REMEDY}" if self.columns.assumed and "frame" in self._roles else ""
            raise self._table.error(line, f"{error}{hint}") from None

    def _annotation(self, values: dict[str, str], index: int) -> Annotation:
        convention = self.columns.convention
        cells = [values[role] for role in convention]
        if any(cells) and not all(cells):
            raise ValueError("a part of the box is blank")
        if convention == POLYGON:
            box = _region_box(cells) if all(cells) else None
        else:
            box = _present(_shifted(BOX_FROM[convention](*map(_number, cells)), -self.columns.origin))
        category = _optional_number(values.get("category", "-1"))
        return Annotation(
            self._frame(values) if "frame" in self._roles or "image" in self._roles else index,
            self._id(values["id"]) if "id" in self._roles else 1,
            None if values.get("outside", "").lower() in TRUE else box,
            values.get("keyframe", "").lower() in TRUE,
            values.get("ignored", "").lower() in TRUE,
            _optional_number(values.get("score", "nan")),
            int(category) if category is not None and abs(category) < 2**31 else -1,
        )

    def _frame(self, values: dict[str, str]) -> int:
        if "image" in self._roles:
            if (name := PureWindowsPath(values["image"]).name) not in self._frame_of:
                raise ValueError(f"{name[:60]!r} is not among the images in {self._images[0].parent}")
            return self._frame_of[name]
        if not ((frame := _number(values["frame"])).is_integer() and 0 <= frame <= MAX_FRAME):
            raise ValueError(f"the frame {values['frame'][:30]!r} is not a whole number from 0 to {MAX_FRAME:,}")
        return int(frame)

    def _id(self, cell: str) -> int:
        if (number := _optional_number(cell)) is not None and not number.is_integer():
            raise ValueError(f"the id {cell[:30]} is not a whole number")
        if number is not None and number < 2**40:
            return max(int(number), NO_ID)
        return NO_ID if cell.lower() in {"nan", *MISSING} else self._ids.setdefault(cell, 2**40 + len(self._ids))

    def _count_frames_from_zero(self, length: int | None, first: int | None) -> int:
        """Frames count from 1 unless there is a frame 0, or they span exactly the video from a later number."""
        low, high = int(self.table["frame"].min()), int(self.table["frame"].max())
        if first is None:
            first = low if high - low + 1 == length else min(low, 1)
        if low < first:
            raise ValueError(f"{self.place(int(self.table['frame'].argmin()))}: frame {low} is before frame {first}.")
        self.table["frame"] -= first
        return first

    def _settle_ids(self) -> None:
        """No id may be in a frame twice. Without ids, several boxes in a frame are detections, and one is an object."""
        frames, ids = self.table["frame"], self.table["id"]
        order = np.lexsort((ids, frames))
        again = order[1:][(np.diff(frames[order]) == 0) & (np.diff(ids[order]) == 0) & (ids[order[1:]] != NO_ID)]
        if len(again) and "id" in self._roles:
            hint = f" {REMEDY}." * self.columns.assumed
            raise ValueError(f"{self.place(int(again.min()))}: its id is in that frame twice.{hint}")
        if len(again):
            ids[:] = NO_ID
        if self._ids:  # names take the numbers that follow the file's own
            named = ids >= 2**40
            ids[named] += ids[~named].max(initial=0) + 1 - 2**40

    def place(self, index: int) -> str:
        return f"{self.path}, line {next(islice(self._table, index, None))[0]}"

    def change(self, index: int, box: Box, score: float | None = None, result: Result | None = None) -> None:
        super().change(index, box, score)
        if result and self.needs_masks:
            self._shapes[int(index)] = result.rotated_box.ravel()

    def frame_name(self, frame: int) -> str:
        if "image" in self._roles:
            return self._images[frame].name
        return str(frame + (self._first_frame if self.numbered else 1))

    def _cells(self, cells: list[str], index: int) -> list[str]:
        """`cells`, with the box and the score that the row at `index` has now."""
        row, roles = self[index], self._roles
        if self.needs_masks:
            corners = self._shapes.get(index, np.take(row.box.corners, [0, 1, 2, 1, 2, 3, 0, 3]))
            values = dict(zip(POLYGON, corners.tolist(), strict=True))
        else:
            values = self._measures(row.box)
        cells = cells + [""] * (max(roles.values()) + 1 - len(cells))
        if "score" in roles and row.score not in (None, _optional_number(cells[roles["score"]])):
            values |= {} if self._scores_are_flags else {"score": max(row.score, LOWEST_SCORE)}
        for role in values.keys() & roles.keys():
            cells[roles[role]] = format_number(values[role])
        if index >= self.rows_read:
            self._renumber(cells, row.frame)
        return cells

    def _renumber(self, cells: list[str], frame: int) -> None:
        """Make a copy of another frame's cells stand for `frame`."""
        roles = self._roles
        if "frame" in roles:
            cells[roles["frame"]] = str(frame + self._first_frame)
        else:
            old, image = cells[roles["image"]], self._images[frame]
            name = PureWindowsPath(old).name
            is_stem = name == self._images[self._frame_of[name]].stem
            cells[roles["image"]] = old.removesuffix(name) + (image.stem if is_stem else image.name)
        if self._scores_are_flags:
            cells[roles["score"]] = "1"
        for role in {"keyframe", "ignored", "outside"} & roles.keys():
            if (flag := cells[roles[role]]).lower() in TRUE:
                cells[roles[role]] = "0" if flag[0] == "1" else "false"

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's frame and cells. An added row copies its id's row before it, and keeps the file's sort order."""
        frames, changed = self.table["frame"], self.table["changed"]
        read = ((i, self._cells(cells, i) if changed[i] else cells) for i, (_, cells) in enumerate(self._table))
        rows = self._with_added(read) if len(self) > self.rows_read else read
        return ((frames[index], cells) for index, cells in rows)

    def _with_added(self, read: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
        frames, ids = self.table["frame"], self.table["id"]
        order = np.lexsort((frames, ids))
        copies: dict[int, list[int]] = {}
        for track in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1):
            model = int(track[np.argmax(track < self.rows_read)])
            for index in track.tolist():
                if index < self.rows_read:
                    model = index
                else:
                    copies.setdefault(model, []).append(index)
        models = {index: cells for index, (_, cells) in enumerate(self._table) if index in copies}

        def copied(model: int) -> Iterator[tuple[int, list[str]]]:
            return ((index, self._cells(models[model], index)) for index in copies.get(model, ()))

        if (np.diff(frames[: self.rows_read]) >= 0).all():
            return heapq.merge(read, *map(copied, copies), key=lambda row: (frames[row[0]], ids[row[0]]))
        return chain.from_iterable(heapq.merge([row], copied(row[0]), key=lambda row: frames[row[0]]) for row in read)

    def dump(self, frames: int | None = None) -> bytes:
        header = self._table.header
        head = [["# " * self._table.header_is_comment + header[0], *header[1:]]] if header else []
        return write_table(chain(head, (cells for frame, cells in self._rows() if frames is None or frame < frames)))


def read_text(
    path: Path,
    layout: Layout | None = None,
    images: Sequence[Path] = (),
    length: int | None = None,
    first_frame: int | None = None,
) -> AnnotationFile:
    """`images` and `length` are the video's, where they are known."""
    content = read_limited(path, MAX_BYTES)
    if path.suffix.lower() == ".bin":
        return VotFile(path, vot.read_binary(path, content), binary=True)
    table = Table(path, content, is_known_header)
    columns = find_columns(table, layout)
    has_masks = any(vot.is_mask(cells) for _, cells in table.sample)
    if not table.header and "frame" not in columns.roles and (has_masks or columns.convention == POLYGON):
        return VotFile(path, table)
    return TableFile(table, columns, images, length, first_frame)
