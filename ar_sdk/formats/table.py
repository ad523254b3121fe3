"""Rows of cells in delimited text, as programs, people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

MAX_LINE = 2**20
SAMPLE = 500
"""How many of the first lines show what a file is."""
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|[-+]?nan", re.IGNORECASE)
GROUPED = re.compile(r"-?[1-9]\d?[.,]\d{3}")
"""A number whose mark could as well separate thousands."""
MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
FORMULA = re.compile(r"[=+\-@].", re.DOTALL)


def is_status(cells: list[str]) -> bool:
    """VOT's line for a frame that was skipped, that started the tracker, or on which the tracker failed."""
    return not any(cells[1:]) and re.fullmatch(r"[012]([.,]0*)?", cells[0]) is not None


def _numbers(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) or cell.lower() in MISSING for cell in cells if cell)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_data(cells: list[str]) -> bool:
    return _numbers(cells) >= 4 or is_status(cells)


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


class Table:
    """Yields the rows below the header, with decimal points. It keeps only the bytes, and parses them on each pass."""

    def __init__(self, path: Path, content: bytes, is_known_header: Callable[[list[str]], bool]) -> None:
        if b"\0" in content:
            raise ValueError(f"{path} is not UTF-8 text: save it again as plain text or CSV, in UTF-8.")
        self.path, self._content = path, content
        self.header: list[str] = []
        self.header_line, self.header_is_comment = 0, False
        self._first_line, self._empty_columns = 1, list[int]()
        lines = [line[:1000] for line in islice(filter(str.strip, self._lines()), 60)]
        self._separator = max(";|,\t ", key=lambda mark: sum(_numbers(_split(line, mark)) for line in lines))
        self._gap = re.compile(r"[^\S\n]+") if self._separator == " " else None
        # Tabs that line columns up come several at a time. In an even table, two tabs enclose an empty cell.
        if self._separator == "\t" and len({len(c) for _, c in islice(self._rows(), SAMPLE) if _filled(c) >= 4}) > 1:
            self._gap = re.compile(r"\t+")
        self._find_header(list(islice(self._rows(), SAMPLE)), is_known_header)
        # Only where the first rows show an empty column is it worth a pass over the rest.
        if self._unused(islice(self._data(), SAMPLE)):
            self._empty_columns = self._unused(self._data())
        self._drop_empty_columns(self.header)
        self.sample = list(islice(self, SAMPLE))
        if not self.sample:
            raise ValueError(f"{path} holds no boxes: it ends after its header.")

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}: {problem}.")

    def __iter__(self) -> Iterator[Row]:
        rows = ((line, self._drop_empty_columns(cells)) for line, cells in self._data())
        plain = self._separator == "," and b'"' not in self._content
        return rows if plain else self._with_decimal_points(rows)

    def _lines(self) -> Iterator[str]:
        # Bytes that are not UTF-8 can only be in labels, and are written back as they came.
        text = io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", "surrogateescape")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
            if len(line) == MAX_LINE:
                raise self.error(number, f"it is over the limit of {MAX_LINE >> 20} MB for a line")
            yield line

    def _rows(self) -> Iterator[Row]:
        lines = self._lines()
        if self._gap:
            lines = (self._gap.sub(self._separator, line) for line in lines)
        reader, line = csv.reader(lines, delimiter=self._separator, skipinitialspace=True), 1
        try:
            for cells in reader:
                below = "".join(cells).split("\n")[1:] if reader.line_num > line else []
                if any(_numbers(_split(text[:1000], self._separator)) >= 4 for text in below):
                    raise self.error(line, "a quotation mark opens here, and takes in the rows below")
                if any(cells := [cell.strip() for cell in cells]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, f"it is not a row of a table: {error}") from None

    def _find_header(self, rows: list[Row], is_known: Callable[[list[str]], bool]) -> None:
        """Above the data there may be titles, and a header, which is a row of words.

        Where spaces separate the columns a title is one too, so an unknown header needs a word for each column.
        """
        start = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells) and not self._is_comment(cells)), None)
        above, data = rows[:start], [] if start is None else rows[start:]
        width = max((_filled(cells) for _, cells in data if _is_data(cells)), default=0)
        words = [(line, cells[1:] if cells[0] == "#" and self._separator == " " else cells) for line, cells in above]
        known = [row for row in words if is_known(row[1])]
        if not data and not known:
            raise ValueError(
                f"{self.path} holds no boxes: each line should be x,y,w,h, a polygon, or MOT's frame,id,x,y,w,h."
            )
        for line, cells in [] if known else above:  # a first row with a slip in it must not pass for a title
            if _numbers(cells) >= max(3, _filled(cells) - 1) and not self._is_comment(cells):
                raise self.error(line, f"{','.join(cells)[:60]!r} is neither a header nor a whole box")
        fitting = [row for row in words if _filled(row[1]) >= 4 and not _numbers(row[1])]
        if headers := known or [row for row in fitting if self._separator != " " or _filled(row[1]) == width]:
            self.header_line, header = headers[-1]
            self.header_is_comment = dict(above)[self.header_line][0].startswith("#") and header[0] != "#"
            self.header = [header[0].lstrip("# ") if self.header_is_comment else header[0], *header[1:]]
        self._first_line = self.header_line + 1 if known else data[0][0]

    def _is_comment(self, cells: list[str]) -> bool:
        is_row = SPREADSHEET_ERROR.fullmatch(cells[0]) or (len(cells) == len(self.header) and _is_data(cells))
        return cells[0].startswith("#") and not is_row

    def _data(self) -> Iterator[Row]:
        for line, cells in self._rows():
            if line >= self._first_line and not ("#" in cells[0] and self._is_comment(cells)):
                yield line, cells

    def _unused(self, rows: Iterable[Row]) -> list[int]:
        """The columns that have neither a name nor a value, last first."""
        used, width = {column for column, name in enumerate(self.header) if name}, len(self.header)
        for _, cells in rows:
            used.update(column for column, cell in enumerate(cells) if cell)
            width = max(width, len(cells))
        return sorted(set(range(width)) - used, reverse=True)

    def _drop_empty_columns(self, cells: list[str]) -> list[str]:
        for column in self._empty_columns:
            del cells[column : column + 1]
        return cells

    def _with_decimal_points(self, rows: Iterable[Row]) -> Iterator[Row]:
        decimal, grouped, proven = "", None, False
        for line, cells in rows:
            for column, cell in enumerate(cells):
                mark = "," if "," in cell else "." if "." in cell else ""
                if mark and NUMBER.fullmatch(cell):
                    if mark != (decimal := decimal or mark):
                        raise self.error(line, f"{cell} has {mark!r} and others {decimal!r}; use one decimal mark")
                    usual = mark + self._separator in (",;", ".,", ". ")
                    proven, grouped = proven or usual or not GROUPED.fullmatch(cell), grouped or (line, cell)
                    cells[column] = cell.replace(",", ".")
            yield line, cells
        if grouped and not proven:
            raise self.error(grouped[0], f"{grouped[1]} may be a fraction or thousands; save the numbers ungrouped")


def write_table(rows: Iterable[list[str]]) -> bytes:
    """Comma-separated lines. Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    content = io.BytesIO()
    text = io.TextIOWrapper(content, "utf-8", "surrogateescape", newline="")
    csv.writer(text, lineterminator="\n").writerows(
        ["'" + cell if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell for cell in cells] for cells in rows
    )
    text.flush()
    return content.getvalue()
