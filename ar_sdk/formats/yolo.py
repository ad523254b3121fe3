"""A folder of YOLO labels: a text file for each image, with a line for each box in fractions of the image's size."""

from collections.abc import Iterator
from pathlib import Path

from ar_sdk.formats.annotations import NO_ID, Annotation, AnnotationFile, read_limited
from ar_sdk.formats.documents import MAX_BYTES, additions, drawn_box, frames_by_stem, malformed
from ar_sdk.io.video import Source

REACH = 2.0
"""A box may hang over the image's edge, but a fraction beyond this must be a number of pixels."""


def _is_whole(cell: bytes) -> bool:
    return cell.removeprefix(b"-").isdigit()


def _columns(lines: list[list[bytes]]) -> tuple[int, int | None]:
    """Where the box starts, and where the track id is if there is one.

    Ultralytics and CVAT put the id last, after any confidence, and FairMOT puts it after the class.
    """
    longer = [cells for cells in lines if len(cells) > 5]
    if longer and all(_is_whole(cells[-1]) for cells in longer):
        return 1, -1
    if longer and all(len(cells) == 6 and _is_whole(cells[1]) for cells in lines):
        return 2, 1
    return 1, None


def _is_box(cells: list[bytes]) -> bool:
    """Longer lines are polygons, oriented boxes or poses. Seven numbers are a triangle, unless the last is an id."""
    return bool(cells) and _is_whole(cells[0]) and (len(cells) < 7 or (len(cells) == 7 and _is_whole(cells[6])))


class YoloFolder(AnnotationFile):
    """Every .txt file of the folder is written back, and any line that is not a box is kept as it is."""

    def __init__(self, path: Path, source: Source) -> None:
        self.path, self._source, self._files = path, source, dict[str, list[bytes]]()
        frames, total = frames_by_stem(path, source), 0
        for file in sorted(path.glob("[!.]*.txt")):
            if (total := total + file.stat().st_size) > MAX_BYTES:
                raise ValueError(f"{path} is over the limit of {MAX_BYTES >> 20} MB of labels: split it by sequence.")
            self._files[file.stem] = read_limited(file, MAX_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines(True)
        self._places = [
            (stem, number)
            for stem, lines in self._files.items()
            for number, line in enumerate(lines)
            if stem in frames and _is_box(line.split())
        ]
        if not self._places:
            raise ValueError(
                f"{path} has no YOLO boxes for the images in {source.path}: give the folder whose .txt files are "
                "named as the images are."
            )
        self._first, self._id = _columns([self._cells(index) for index in range(len(self._places))])
        super().__init__(path, self._read(frames))

    def _cells(self, index: int) -> list[bytes]:
        stem, number = self._places[index]
        return self._files[stem][number].split()

    def _read(self, frames: dict[str, int]) -> Iterator[Annotation]:
        (width, height), seen = self._source.size, set()
        for index, (stem, _) in enumerate(self._places):
            cells = self._cells(index)
            try:
                if len(cells) < 5:
                    raise ValueError("a box needs a class, a centre and a size")
                x, y, w, h = (float(cell.decode(errors="replace")) for cell in cells[self._first : self._first + 4])
                if max(x, y, w, h) > REACH:
                    raise ValueError("its numbers are not fractions of the image's size")
                identity = max(int(cells[self._id]), NO_ID) if self._id and len(cells) > 5 else NO_ID
                if identity != NO_ID and (stem, identity) in seen:
                    raise ValueError(f"track {identity} is in this image twice")
                box = drawn_box((x - w / 2) * width, (y - h / 2) * height, w * width, h * height)
            except ValueError as error:
                raise malformed(self.place(index), error) from None
            seen.add((stem, identity))
            yield Annotation(frames[stem], identity, box, category=int(cells[0]))

    def place(self, index: int) -> str:
        stem, number = self._places[index]
        return f"{self.path / stem}.txt, line {number + 1}"

    def frame_name(self, frame: int) -> str:
        return self._source.images[frame].name

    def _line(self, model: int, row: Annotation) -> bytes:
        """The line of the row at `model`, with the box of `row`, and its score if the line has a confidence."""
        assert row.box is not None
        cells, sizes = self._cells(model), self._source.size * 2
        fractions = (value / size for value, size in zip((*row.box.centre, row.box.w, row.box.h), sizes, strict=True))
        cells[self._first : self._first + 4] = (b"%.6f" % value for value in fractions)
        if row.score is not None and len(cells) == 6 + (self._id is not None):
            cells[5] = b"%.3f" % row.score
        return b" ".join(cells) + b"\n"

    def dump(self, frames: int | None = None) -> dict[str, bytes]:
        files = {stem: list(lines) for stem, lines in self._files.items()}
        for index, row in self.changed():
            stem, number = self._places[index]
            files[stem][number] = self._line(index, row)
        for model, row in additions(self):
            lines = files.setdefault(self._source.images[row.frame].stem, [])
            lines += [b"\n"] if lines and not lines[-1].endswith(b"\n") else []
            lines.append(self._line(model, row))
        return {f"{stem}.txt": b"".join(lines) for stem, lines in files.items()}
