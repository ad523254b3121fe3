"""What each column of a table of boxes means: from its header, from the user's word, or from its numbers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.formats import vot
from ar_sdk.formats.table import NUMBER, Table, is_status

Layout = Literal["xywh", "corners", "polygon", "mot"]

NAMES = {
    "left": ("xmin", "left", "x1", "minx", "xtl", "x0", "x"),
    "top": ("ymin", "top", "y1", "miny", "ytl", "y0", "y"),
    "right": ("xmax", "right", "x2", "maxx", "xbr"),
    "bottom": ("ymax", "bottom", "y2", "maxy", "ybr"),
    "width": ("w", "width"),
    "height": ("h", "height"),
    "centre x": ("cx", "xc", "xcenter", "centerx", "xcentre", "centrex"),
    "centre y": ("cy", "yc", "ycenter", "centery", "ycentre", "centrey"),
    "frame": ("frame", "frameid", "frameno", "framenum", "framenumber", "frameindex", "frameidx"),
    "image": ("filename", "imagename", "imagepath", "filepath", "image", "file", "path"),
    "id": ("trackid", "trackerid", "trackingid", "objectid", "objid", "targetid", "track", "id"),
    "score": ("score", "conf", "confidence"),
    "category": ("classid", "class"),
    "keyframe": ("keyframe",),
    "ignored": ("ignore", "ignored"),
    "outside": ("outside", "lost"),
}
"""Each role's names, without case or punctuation. Of two that a header has, the earlier is taken."""
XYWH = ("left", "top", "width", "height")
CORNERS = ("left", "top", "right", "bottom")
CENTRED = ("centre x", "centre y", "width", "height")
POLYGON = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
MOT = ("frame", "id", *XYWH)
BOX_FROM: dict[tuple[str, ...], Callable[..., Box]] = {CORNERS: Box.from_corners, XYWH: Box, CENTRED: Box.from_centre}
"""Corners come first, because a width and a height beside them may be the image's."""
PAIRS = (CORNERS[:2], CORNERS[2:], CENTRED[:2], CENTRED[2:])
REMEDY = "Add a header that names the columns, such as frame,id,x,y,w,h,score, or give --format"


def measures(box: Box) -> dict[str, float]:
    """The value of every role that describes a box."""
    return dict(zip((*CORNERS, *CENTRED), (*box.corners, *box.centre, box.w, box.h), strict=True))


@dataclass(frozen=True)
class Columns:
    roles: dict[str, int]
    convention: tuple[str, ...]
    """The roles that the box is read from."""
    origin: int = 0
    """What the first pixel is called: 1 in MOT."""
    assumed: bool = False
    """Nothing but the count of the columns said what they are."""


def _named(header: list[str]) -> dict[str, int]:
    words = [re.sub(r"[^a-z0-9%]|(px|pixels)\W*$", "", cell.lower()) for cell in header]
    if set(POLYGON) <= set(words):
        return {word: words.index(word) for word in POLYGON}
    if {"x0", "y0", "x1", "y1"} <= set(words):
        words = [{"x1": "x2", "y1": "y2"}.get(word, word) for word in words]
    roles = {}
    for role, names in NAMES.items():
        spellings = (prefix + name for prefix in ("bb", "bbox", "box", "") for name in names)
        if word := next((spelling for spelling in spellings if spelling in words), None):
            roles[role] = words.index(word) if words.count(word) == 1 else -1
    return roles


def _convention(roles: dict[str, int]) -> tuple[str, ...] | None:
    return next((each for each in (POLYGON, *BOX_FROM) if set(each) <= roles.keys()), None)


def is_known_header(cells: list[str]) -> bool:
    return _convention(_named(cells)) is not None


def _in_order(*roles: str) -> dict[str, int]:
    return {role: column for column, role in enumerate(roles)}


def _from_header(table: Table) -> Columns:
    roles = _named(table.header)
    if (convention := _convention(roles)) is None:
        raise table.error(
            table.header_line,
            f"the header {','.join(table.header)[:80]!r} does not name a box's columns. The known names are "
            "x,y,w,h; left,top,width,height; xmin,ymin,xmax,ymax; x1,y1,x2,y2; left,top,right,bottom; xtl,ytl,xbr,ybr "
            "and cx,cy,w,h. Rename the columns, or give --format",
        )
    if twice := [role for role in (*convention, "frame", "id") if roles.get(role) == -1]:
        raise table.error(table.header_line, f"two columns have the same name for the {twice[0]}; rename one")
    is_mot = _in_order(*MOT).items() <= roles.items() or (
        {"frame", "id"} <= roles.keys() and re.match(r"bb.?left", table.header[roles.get("left", 0)].lower())
    )
    return Columns({role: column for role, column in roles.items() if column >= 0}, convention, int(bool(is_mot)))


def _given(layout: Layout, width: int, assumed: bool = False) -> Columns:
    if layout == "mot":  # the columns that follow the score are a class and a visibility, or else a point in the world
        return Columns(_in_order(*MOT, *("score", "category")[: 2 if width in (8, 9) else width > 6]), XYWH, 1, assumed)
    convention = {"xywh": XYWH, "corners": CORNERS, "polygon": POLYGON}[layout]
    return Columns(_in_order(*convention), convention, assumed=assumed)


def _are_polygons(rows: list[list[str]]) -> bool:
    """Of eight numbers, MOT's start with a whole one, and VOT's go round a parallelogram."""
    if not all(NUMBER.fullmatch(cell) for cells in rows for cell in cells):
        return False
    points = np.array(rows, float).reshape(-1, 4, 2)
    sides = np.roll(points, -1, 1) - points
    skew = np.linalg.norm(sides[:, 0] + sides[:, 2], axis=1) > 0.25 * np.linalg.norm(sides, axis=2).min(1)
    return bool(skew.mean() < 0.2 or (np.nan_to_num(points[:, 0]) % 1).any())


def _from_numbers(table: Table) -> Columns:
    rows = [cells for _, cells in table.sample if not is_status(cells) and not vot.is_mask(cells)]
    width = max(map(len, rows), default=4)
    if width <= 4:
        return _given("xywh", width, assumed=True)
    if width == 5:
        counts = [cells[0] for _, cells in table.sample]
        if len(counts) > 1 and counts in ([str(first + i) for i in range(len(counts))] for first in (0, 1)):
            return Columns(_in_order("frame", *XYWH), XYWH, assumed=True)
        line = next(line for line, cells in table.sample if len(cells) == 5)
        raise table.error(line, "five values are ambiguous; add a header that names them, such as x,y,w,h,score")
    polygons = width == 8 and _are_polygons([cells for cells in rows if len(cells) == 8])
    return _given("polygon" if polygons else "mot", width, assumed=True)


def find_columns(table: Table, layout: Layout | None) -> Columns:
    """`layout` is the user's word. A header that agrees with it still says where the columns are."""
    if layout is None:
        return _from_header(table) if table.header else _from_numbers(table)
    given = _given(layout, max(len(cells) for _, cells in table.sample))
    named = _named(table.header)
    if {*given.convention, *(MOT if layout == "mot" else ())} <= {role for role in named if named[role] >= 0}:
        columns = _from_header(table)
        return Columns(columns.roles, given.convention, given.origin or columns.origin)
    return given
