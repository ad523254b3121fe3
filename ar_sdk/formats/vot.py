"""vot-toolkit's regions that are not rows of numbers: run-length masks, and its binary files."""

import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.formats.table import Row

STATUS, RECTANGLE, POLYGON, MASK = range(4)
LONGEST_RUN = 0xFFFF


def is_mask(cells: list[str]) -> bool:
    """`mX,Y,W,H,RUNS...`: runs of background and object in turn, row by row over that rectangle."""
    return cells[0][:1] == "m" and re.fullmatch(r"m-?[\d.]+", cells[0]) is not None


def mask_box(x: float, y: float, w: float, h: float, *runs: float) -> Box:
    """The bounds of the object's pixels. Runs that do not fill their rectangle tell no more than it does."""
    if sum(runs) != w * h or w <= 0:
        return Box(x, y, w, h)
    ends, lengths = np.cumsum(runs)[1::2], np.array(runs[1::2])
    top, left = np.divmod((ends - lengths)[lengths > 0], w)
    bottom, right = np.divmod(ends[lengths > 0] - 1, w)
    if not len(top):
        return Box(x, y, 0, 0)
    left, right = np.where(top < bottom, 0, left), np.where(top < bottom, w - 1, right)  # a run may turn the corner
    return Box.from_corners(*map(float, (x + left.min(), y + top.min(), x + right.max() + 1, y + bottom.max() + 1)))


def mask_cells(mask: np.ndarray) -> list[str]:
    x, y, w, h = cv2.boundingRect(mask.astype(np.uint8))
    flips = np.flatnonzero(np.diff(mask[y : y + h, x : x + w].ravel(), prepend=False))
    return [f"m{x}", *map(str, (y, w, h, *np.diff([0, *flips, w * h]).tolist()))]


def read_binary(path: Path, content: bytes) -> Iterator[Row]:
    """Each region as the cells that it would have in a text file."""
    offset = 0

    def take(layout: str) -> tuple:
        nonlocal offset
        values = struct.unpack_from("<" + layout, content, offset)
        offset += struct.calcsize("<" + layout)
        return values

    try:
        version, count = take("hI")
        if version != 1 or not count:
            raise struct.error(f"it has version {version} and {count} regions")
        for number in range(1, count + 1):
            (kind,) = take("B")
            if kind == MASK:
                x, *rest, runs = take("hhHHH")
                yield number, [f"m{x}", *map(str, (*rest, *take(f"{runs}H")))]
            elif kind in (STATUS, RECTANGLE, POLYGON):
                layout = f"{2 * take('H')[0]}f" if kind == POLYGON else "4f" if kind == RECTANGLE else "I"
                yield number, list(map(repr, take(layout))) or ["0"]
            else:
                raise struct.error(f"region {number} is not a box, a polygon or a mask")
    except struct.error as error:
        raise ValueError(f"{path} is not a whole file of vot-toolkit's results: {error}.") from None


def _pack(cells: list[str]) -> bytes:
    if is_mask(cells):
        runs = []
        for run in map(int, cells[4:]):
            runs += [LONGEST_RUN, 0] * (run // LONGEST_RUN) + [run % LONGEST_RUN]
        return struct.pack(f"<BhhHHH{len(runs)}H", MASK, int(cells[0][1:]), *map(int, cells[1:4]), len(runs), *runs)
    if len(cells) == 1:
        return struct.pack("<BI", STATUS, int(cells[0]))
    head = struct.pack("<B", RECTANGLE) if len(cells) == 4 else struct.pack("<BH", POLYGON, len(cells) // 2)
    return head + struct.pack(f"<{len(cells)}f", *map(float, cells))


def write_binary(rows: Iterable[list[str]]) -> bytes:
    regions = [_pack(cells) for cells in rows]
    return struct.pack("<hI", 1, len(regions)) + b"".join(regions)
