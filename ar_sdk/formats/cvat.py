"""CVAT for video 1.1, as XML or as the zip that CVAT exports."""

import copy
import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, tostring

from ar_sdk.core.boxes import Box
from ar_sdk.formats.annotations import MAX_FRAME, Annotation, AnnotationFile, read_limited
from ar_sdk.formats.documents import MAX_BYTES, additions, drawn_box, malformed
from ar_sdk.io.video import Source

CORNERS = ("xtl", "ytl", "xbr", "ybr")
MAX_ZIP_BYTES = 1024 * 2**20
"""The limit on a zip, and on all that it holds once unpacked."""


class _Builder(TreeBuilder):
    def doctype(self, *_: object) -> None:
        """Only a DOCTYPE can declare entities. The parser fetches none, and limits how far they expand."""
        raise ValueError("it has a DOCTYPE, which CVAT never writes")


def _parse(path: Path, content: bytes) -> Element:
    parser = XMLParser(target=_Builder(insert_comments=True, insert_pis=True))
    try:
        parser.feed(content)
        root = parser.close()
    except (ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{path} is not XML that can be read: {error}.") from None
    if root.tag != "annotations" or root.find("track") is None:
        raise ValueError(f'{path} has no tracks: export the task from CVAT in the format "CVAT for video 1.1".')
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError(f"{path} holds a project of several videos: export each task by itself.")
    return root


class CvatFile(AnnotationFile):
    """The tracks of boxes. Each box that we write is a keyframe, because CVAT drops the others when it imports."""

    def __init__(self, path: Path, source: Source, content: bytes | None = None) -> None:
        self._root = _parse(path, read_limited(path, MAX_BYTES) if content is None else content)
        self._nodes: list[tuple[Element, Element]] = []  # each row's track and box
        try:
            self._match(source)
        except ValueError as error:
            raise malformed(str(path), error) from None
        self.path = path
        super().__init__(path, self._read())

    def _match(self, source: Source) -> None:
        """CVAT's numbers count the frames of the whole video, of which a task may show only some."""

        def number(name: str) -> int:
            return int(self._root.findtext(f"meta//{name}") or 0)

        size = number("original_size/width"), number("original_size/height")
        if all(size) and size != source.size:
            raise ValueError("it labels frames of {} x {}, but these are {} x {}".format(*size, *source.size))
        step = re.search(r"step\s*=\s*([1-9]\d*)", self._root.findtext("meta//frame_filter") or "")
        self._start, self._step = number("start_frame"), int(step[1]) if step else 1
        only_shown = 0 < len(source.images) == number("size")  # the images that CVAT exported, and not the whole video
        self._offset, self._stride = (self._start, self._step) if only_shown else (0, 1)

    def _read(self) -> Iterator[Annotation]:
        tracks = self._root.findall("track")
        names = [track.get("id", "") for track in tracks]
        numbered = all(name.isdecimal() for name in names) and len(set(map(int, names))) == len(names)
        for rank, track in enumerate(tracks):
            boxes, seen = track.findall("box"), set()
            turned = any(box.get("rotation", "0").strip("-0.") for box in boxes)
            for box in boxes:
                self._nodes.append((track, box))
                try:
                    row = self._row(box, int(names[rank]) if numbered else rank)
                    if row.frame in seen and row.box:
                        raise ValueError("the track has two boxes in this frame")
                except (KeyError, ValueError) as error:
                    raise malformed(self.place(-1), error) from None
                seen.add(row.frame)
                yield row._replace(ignored=turned)

    def _row(self, node: Element, identity: int) -> Annotation:
        frame = (int(node.attrib["frame"]) - self._offset) // self._stride
        if not 0 <= frame <= MAX_FRAME:
            raise ValueError("the task has no such frame")
        left, top, right, bottom = (float(node.attrib[name]) for name in CORNERS)
        box = None if node.get("outside") == "1" else drawn_box(left, top, right - left, bottom - top)
        return Annotation(frame, identity, box, box is not None and node.get("keyframe", "1") == "1")

    def place(self, index: int) -> str:
        track, box = self._nodes[index]
        return f"{self.path}, track {track.get('id')}, frame {box.get('frame')}"

    def frame_name(self, frame: int) -> str | None:
        number = self._offset + frame * self._stride
        return None if (number - self._start) % self._step else str(number)

    def dump(self, frames: int | None = None) -> bytes:
        added: dict[Element, list[Element]] = {}
        for model, row in additions(self):
            if number := self.frame_name(row.frame):
                track, box = self._nodes[model]
                added.setdefault(box, []).append(new := copy.deepcopy(box))
                new.set("frame", number)
                _draw(track, new, row.box)
        for index, row in self.changed():
            _draw(*self._nodes[index], row.box)
        root = copy.copy(self._root)
        root[:] = [_with_boxes(child, added) for child in root]
        text = tostring(root, encoding="unicode", short_empty_elements=False)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _draw(track: Element, node: Element, box: Box | None) -> None:
    assert box is not None
    node.attrib.update({name: f"{value:.2f}" for name, value in zip(CORNERS, box.corners, strict=True)}, keyframe="1")
    if track.get("source") != "auto":
        track.set("source", "semi-auto")


def _with_boxes(track: Element, added: dict[Element, list[Element]]) -> Element:
    """A copy of the track with the boxes that were added after each of its own."""
    filled = copy.copy(track)
    filled[:] = [node for old in track for node in (old, *added.get(old, ()))]
    return filled


class CvatZip(CvatFile):
    """Nothing is unpacked to disk, so the names in the zip are only names. Its other files are copied."""

    def __init__(self, path: Path, source: Source) -> None:
        try:
            if path.stat().st_size > MAX_ZIP_BYTES:
                raise _too_large(path)
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
                found = [each for each in members if re.fullmatch(r"(?!__MACOSX/).*\.xml", each.filename)]
                if len(found) != 1:
                    raise ValueError(
                        f"{path} holds {len(found)} XML files, where CVAT for video has one. Unpack any other format."
                    )
                if found[0].file_size > MAX_BYTES or sum(each.file_size for each in members) > MAX_ZIP_BYTES:
                    raise _too_large(path)
                self._member = found[0]
                with archive.open(self._member) as member:
                    content = member.read(MAX_BYTES)
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(f"{damaged!r} is damaged")
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise ValueError(f"{path} is not a zip that can be read: {error}.") from None
        super().__init__(path, source, content)

    def dump(self, frames: int | None = None) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(self.path) as old, zipfile.ZipFile(content, "w") as new:
            for member in old.infolist():
                with new.open(copy.copy(member), "w") as target:
                    if member.filename == self._member.filename:
                        target.write(super().dump())
                    else:
                        with old.open(member) as original:
                            shutil.copyfileobj(original, target)
        return content.getvalue()


def _too_large(path: Path) -> ValueError:
    return ValueError(
        f"{path} is over the limits of {MAX_BYTES >> 20} MB of XML and {MAX_ZIP_BYTES >> 20} MB in all: "
        "export it without its images, or a job at a time."
    )
