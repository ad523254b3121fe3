"""Files of boxes, as trackers and people save them: one object's, a line a frame, or MOT's, with many ids."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ar_sdk.core.boxes import Box

Layout = Literal["xywh", "corners", "polygon", "mot"]
MAX_BYTES = 256 * 2**20
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?nan", re.IGNORECASE)
MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
NAMES = {
    "x": ("x", "left", "x1", "xmin", "minx", "xtl", "x0"),
    "y": ("y", "top", "y1", "ymin", "miny", "ytl", "y0"),
    "w": ("w", "width"),
    "h": ("h", "height"),
    "right": ("right", "x2", "xmax", "maxx", "xbr"),
    "bottom": ("bottom", "y2", "ymax", "maxy", "ybr"),
    "frame": ("frame", "frameid", "frameno", "framenumber", "frameindex"),
    "id": ("id", "trackid", "objectid", "track"),
}


def format_number(value: float) -> str:
    return f"{value:.2f}" if abs(value) >= 0.01 or value == 0 else f"{value:.2g}"


@dataclass(slots=True)
class Row:
    line: int
    cells: list[str]  # as written, but with decimal points
    frame: int  # from 0
    id: int
    box: Box | None  # None where the object is absent, and on VOT's status lines


@dataclass
class BoxFile:
    path: Path
    rows: list[Row]
    columns: tuple[int, ...]  # where the box's numbers are
    convention: Literal["xywh", "corners", "polygon"]
    many: bool  # whether rows carry a frame and an id
    header: list[str] | None  # kept only where it says that the boxes are corners

    def cells_with(self, row: Row, box: Box, polygon: np.ndarray | None = None) -> list[str]:
        """The row, with `box` in this file's convention. A polygon's row takes `polygon`."""
        if self.convention == "polygon" and polygon is not None and len(row.cells) > 4:
            return [format_number(value) for value in polygon.ravel().tolist()]
        cells = list(row.cells)
        for column, value in zip(self.columns, box.corners if self.convention == "corners" else box, strict=True):
            cells[column] = format_number(value)
        return cells


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if separator != " " else line.split()
    return [cell.strip().strip('"').strip().replace("\N{MINUS SIGN}", "-") for cell in cells]


def _split(lines: list[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
    """Split by the separator that finds the most numbers. Commas that do not separate are decimal."""
    sample = [line for _, line in lines[:: len(lines) // 50 + 1]]
    separator = max(
        ";|,\t ", key=lambda mark: sum(bool(NUMBER.fullmatch(c)) for line in sample for c in _cells(line, mark))
    )
    # Tabs that line columns up come several at a time.
    return ((number, _cells(re.sub(r"\t+", "\t", line), separator)) for number, line in lines)


def _is_data(cells: list[str]) -> bool:
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell]
    return sum(numbers) >= 4 or (len(numbers) == 1 and cells[0] in ("0", "1", "2"))


def _named_columns(header: list[str]) -> dict[str, int]:
    words = [re.sub(r"^(bb|bbox|box)(?=.)|px$", "", re.sub(r"[^a-z0-9]", "", cell.lower())) for cell in header]
    if {"x0", "y0", "x1", "y1"} <= set(words):
        words = [{"x1": "x2", "y1": "y2"}.get(word, word) for word in words]
    found = {role: next((i for i, word in enumerate(words) if word in names), None) for role, names in NAMES.items()}
    return {} if "x3" in words else {role: column for role, column in found.items() if column is not None}


class _Reader:
    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(
                f"{path} is over the limit of {MAX_BYTES >> 20} MB for a file of boxes: split it by sequence."
            )
        self.path = path
        text = path.read_text("utf-8-sig", "replace")
        if "\0" in text:
            raise ValueError(f"{path} is not UTF-8 text: save it again as plain text or CSV, in UTF-8.")
        lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
        try:
            rows = list(_split(lines))
        except csv.Error as error:
            raise ValueError(f"{path} is not a file of boxes: {error}.") from error
        start = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
        if start is None:
            raise ValueError(
                f"{path} holds no boxes: each line should be x,y,w,h, a polygon, or MOT's frame,id,x,y,w,h."
            )
        above = [row for row in rows[:start] if any(row[1])]
        self.header = above[-1] if above and sum(map(bool, above[-1][1])) >= 4 else None
        if self.header and self.header[1][0] == "#":
            del self.header[1][0]
        for number, cells in above:  # a first row with a slip in it must not pass for a title
            if sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= max(3, sum(map(bool, cells)) - 1):
                raise self.error(number, f"{','.join(cells)[:60]!r} is neither a header nor a whole box")
        self.rows = [(number, cells) for number, cells in rows[start:] if any(cells) and not cells[0].startswith("#")]
        self._drop_empty_columns()
        self._use_decimal_points()

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}: {problem}.")

    def _drop_empty_columns(self) -> None:
        used = sorted({column for _, cells in self.rows for column, cell in enumerate(cells) if cell})
        for _, cells in self.rows + ([self.header] if self.header else []):
            cells[:] = [cells[column] for column in used if column < len(cells)]

    def _use_decimal_points(self) -> None:
        if not any("," in cell and NUMBER.fullmatch(cell) for _, cells in self.rows for cell in cells):
            return
        for number, cells in self.rows:
            for column, cell in enumerate(cells):
                if NUMBER.fullmatch(cell):
                    if "." in cell:
                        raise self.error(
                            number, f"{cell} has a point where other numbers have a comma; use one decimal mark"
                        )
                    cells[column] = cell.replace(",", ".")

    def numbers(self, line: int, cells: list[str], columns: Iterable[int]) -> list[float]:
        values = []
        for column in columns:
            if column >= len(cells):
                raise self.error(line, f"it has {len(cells)} values, too few for this file's columns")
            if cells[column].lower() not in MISSING and not NUMBER.fullmatch(cells[column]):
                raise self.error(line, f"{cells[column][:30]!r} is not a number")
            values.append(math.nan if cells[column].lower() in MISSING else float(cells[column]))
        return values

    def guess(self) -> tuple[Layout, dict[str, int]]:
        """The layout, and the columns where the header or the numbers show that they are not the usual ones."""
        named = _named_columns(self.header[1]) if self.header else {}
        if {"x", "y", "w", "h"} <= named.keys() or {"x", "y", "right", "bottom"} <= named.keys():
            return "xywh" if {"w", "h"} <= named.keys() else "corners", named
        if self.header and re.search(r"\bc_?x\b|\bx_?c\b|cent(er|re)", " ".join(self.header[1]).lower()):
            raise self.error(self.header[0], "the header gives centres; convert the boxes to x,y,w,h from the top left")
        line, widest = max(self.rows, key=lambda row: len(row[1]))
        if len(widest) <= 4:
            return "xywh", {}
        if len(widest) == 5:
            counts = [cells[0] for _, cells in self.rows]
            if (
                len(counts) > 1
                and counts[0] in ("0", "1")
                and counts == [str(int(counts[0]) + i) for i in range(len(counts))]
            ):
                return "xywh", {"x": 1, "y": 2, "w": 3, "h": 4}
            raise self.error(line, "five values are ambiguous; add a header that names them, such as x,y,w,h,score")
        if len(widest) != 8:
            return "mot", {}
        full = [row for row in self.rows if len(row[1]) == 8]
        if all(NUMBER.fullmatch(cell) for _, cells in full for cell in cells):
            points = np.array([cells for _, cells in full], float).reshape(-1, 4, 2)
            sides = np.roll(points, -1, 1) - points
            skew = np.linalg.norm(sides[:, 0] + sides[:, 2], axis=1) > 0.25 * np.linalg.norm(sides, axis=2).min(1)
            if skew.mean() < 0.2 or (np.nan_to_num(points[:, 0]) % 1).any():
                return "polygon", {}
        return "mot", {}

    def box(self, line: int, cells: list[str], columns: tuple[int, ...], convention: str) -> Box | None:
        if convention == "polygon" and len(cells) > 4:
            points = np.reshape(self.numbers(line, cells, range(8)), (4, 2))
            box = Box.from_corners(*points.min(0).tolist(), *points.max(0).tolist())
        else:
            box = (Box.from_corners if convention == "corners" else Box)(*self.numbers(line, cells, columns))
        if math.isnan(sum(box)) or box.w == 0 or box.h == 0 or max(box) <= 0:
            return None
        if box.w < 0 or box.h < 0 or math.isinf(sum(box)):
            raise self.error(
                line, f"the box's size is {box.w:g} x {box.h:g}; write 0,0,0,0 or nan for an absent object"
            )
        return box


def read_box_file(path: Path, layout: Layout | None = None) -> BoxFile:
    """Read a file of any separator, with or without a title and a header. `layout` settles what its numbers mean."""
    reader = _Reader(path)
    layout, named = (layout, {}) if layout else reader.guess()
    if layout == "mot":
        named = dict(zip(("frame", "id", "x", "y", "w", "h"), range(6), strict=True))
    convention = "xywh" if layout == "mot" else layout
    roles = ("x", "y", "right", "bottom") if layout == "corners" else ("x", "y", "w", "h")
    columns, many = tuple(named.get(role, i) for i, role in enumerate(roles)), {"frame", "id"} <= named.keys()
    rows, seen = [], set()
    width = max(len(cells) for _, cells in reader.rows)
    for index, (line, cells) in enumerate(reader.rows):
        frame, identity = index, 1
        if many:
            number, label = reader.numbers(line, cells, (named["frame"], named["id"]))
            if not (number >= 1 and number.is_integer() and label.is_integer()):
                raise reader.error(
                    line, f"frame {number:g} and id {label:g} must be whole numbers, and MOT's frames start at 1"
                )
            frame, identity = int(number) - 1, int(label)
            if identity >= 0 and (frame, identity) in seen:
                raise reader.error(line, f"id {identity} is in frame {frame + 1} twice")
            seen.add((frame, identity))
        status = not many and cells[0] in ("0", "1", "2") and not any(cells[1:])
        if status:
            cells = cells[:1]
        elif not many and convention != "polygon" and len(cells) < width and not reader.header:
            raise reader.error(line, f"it has {len(cells)} values where other lines have {width}")
        rows.append(Row(line, cells, frame, identity, None if status else reader.box(line, cells, columns, convention)))
    if "frame" in named and not many:
        numbers = [reader.numbers(row.line, row.cells, [named["frame"]])[0] for row in rows]
        if wrong := next(
            (row for row, number in zip(rows, numbers, strict=True) if number != numbers[0] + row.frame), None
        ):
            raise reader.error(
                wrong.line, "the frames do not follow one another; give a line for each, or add an id column"
            )
    header = reader.header[1] if reader.header and layout == "corners" else None
    return BoxFile(path, rows, columns, convention, many, header)


def read_boxes(path: Path) -> np.ndarray:
    """One object's boxes (frames, 4) as x, y, w, h, with NaN where it is absent."""
    file = read_box_file(path)
    if file.many:
        raise ValueError(f"{path} has MOT's frame and id columns, where one object's boxes are needed.")
    return np.array([row.box or (math.nan,) * 4 for row in file.rows], float)
