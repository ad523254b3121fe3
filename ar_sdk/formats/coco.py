"""COCO's JSON for a folder of frames, with the track ids that CVAT and the video data sets add to it."""

from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path, PureWindowsPath
from typing import Any

from ar_sdk.formats.annotations import NO_ID, Annotation, AnnotationFile
from ar_sdk.formats.documents import additions, drawn_box, frames_by_stem, malformed, write_json
from ar_sdk.io.video import Source

TRACK_KEYS = ("track_id", "instance_id", "tracking_id")
OWN_KEYS = {"segmentation", "keypoints", "num_keypoints", "score"}
"""What describes one frame's shape, and so is not copied to another frame."""

Json = dict[str, Any]


def _attributes(annotation: Json) -> Json:
    return annotation.get("attributes") if isinstance(annotation.get("attributes"), dict) else {}  # type: ignore[return-value]


def _track(annotation: Json) -> Any:
    fields = annotation | _attributes(annotation)
    return next((fields[key] for key in TRACK_KEYS if fields.get(key) not in (None, "", -1)), None)


class CocoFile(AnnotationFile):
    """The annotations of the images in `source`. Those of other videos' images are kept as they are."""

    def __init__(self, path: Path, source: Source, document: Json) -> None:
        self.path, self._document, self._source = path, document, source
        self._nodes: list[Json] = []
        frames = frames_by_stem(path, source)
        try:
            self._images = self._match(frames)
            rows = list(self._read())
            rows += self._ends(rows)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise malformed(self.place(-1) if self._nodes else str(path), error) from None
        super().__init__(path, rows)

    def _match(self, frames: dict[str, int]) -> dict[int, Json]:
        """Each frame's entry in the list of images. If the list covers several folders, the folder must match too."""
        named = [(PureWindowsPath(image["file_name"]), image) for image in self._document["images"]]
        folders, here = {name.parts[:-1] for name, _ in named}, self._source.path.absolute().parts
        if len(folders) > 1:
            ours = max((parts for parts in folders if parts == here[len(here) - len(parts) :]), key=len, default=None)
            named = [(name, image) for name, image in named if name.parts[:-1] == ours]
        if not named:
            raise ValueError(f"none of its images is in {self._source.path}")
        for name, image in named:
            if name.stem not in frames:
                raise ValueError(f"its image {name.name} is not in {self._source.path}")
            size = image.get("width"), image.get("height")
            if all(size) and size != self._source.size:
                raise ValueError("it labels images of {} x {}, but these are {} x {}".format(*size, *self._source.size))
        if len(images := {frames[name.stem]: image for name, image in named}) < len(named):
            raise ValueError("it lists an image's name twice: keep one video's images in it")
        return images

    def _read(self) -> Iterator[Annotation]:
        frames = {image["id"]: frame for frame, image in self._images.items()}
        nodes = [node for node in self._document["annotations"] if node["image_id"] in frames and node.get("bbox")]
        tracks = list(dict.fromkeys(track for node in nodes if (track := _track(node)) is not None))
        numbered = all(type(track) is int and 0 <= track < 2**40 for track in tracks)
        ids = {track: track if numbered else rank for rank, track in enumerate(tracks, 1)}
        marked = any("keyframe" in _attributes(node) for node in nodes)
        turned = {_track(node) for node in nodes if _attributes(node).get("rotation")} - {None}
        classes, seen = dict[Any, int](), set()
        for node in nodes:
            self._nodes.append(node)
            frame, identity, attributes = frames[node["image_id"]], ids.get(_track(node), NO_ID), _attributes(node)
            if identity != NO_ID and (frame, identity) in seen:
                raise ValueError(f"track {_track(node)} is in its image twice")
            seen.add((frame, identity))
            if len(node["bbox"]) != 4:
                raise ValueError("its bbox is not four numbers")
            box = None if attributes.get("outside") else drawn_box(*map(float, node["bbox"]))
            ignored = bool(node.get("iscrowd") or attributes.get("rotation") or _track(node) in turned)
            category = classes.setdefault(node.get("category_id"), len(classes))
            yield Annotation(frame, identity, box, bool(attributes.get("keyframe", marked)), ignored, None, category)

    def _ends(self, rows: list[Annotation]) -> list[Annotation]:
        """CVAT writes the boxes that it interpolates too, so where one is missing the object was marked as outside."""
        ends = []
        if any(_attributes(node).get("keyframe") is False for node in self._nodes):
            for first, second in pairwise(sorted(range(len(rows)), key=lambda i: (rows[i].id, rows[i].frame))):
                row, following = rows[first], rows[second]
                if row.id == following.id != NO_ID and row.frame + 1 < following.frame:
                    skipped = range(row.frame + 1, following.frame)
                    if any(frame in self._images for frame in skipped):
                        ends.append(Annotation(skipped[0], row.id, None))
                        self._nodes.append(self._nodes[first])
        return ends

    def place(self, index: int) -> str:
        return f"{self.path}, annotation {self._nodes[index].get('id')}"

    def frame_name(self, frame: int) -> str:
        return self._source.images[frame].name

    def dump(self, frames: int | None = None) -> bytes:
        for index, row in self.changed():
            _draw(self._nodes[index], row)
        images, annotations = list(self._document["images"]), list(self._document["annotations"])
        entries, image_ids, annotation_ids = dict(self._images), _new_ids(images), _new_ids(annotations)
        for model, row in sorted(additions(self), key=lambda each: each[1].frame):
            if row.frame not in entries:
                images.append(self._new_image(next(image_ids), row.frame, self[model].frame))
                entries[row.frame] = images[-1]
            old = self._nodes[model]
            node = {key: value for key, value in old.items() if key not in OWN_KEYS}
            node |= {"segmentation": []} if "segmentation" in old else {}
            annotations.append(node | {"id": next(annotation_ids), "image_id": entries[row.frame]["id"]})
            _draw(annotations[-1], row)
        return write_json(self._document | {"images": images, "annotations": annotations})

    def _new_image(self, identity: Any, frame: int, model: int) -> Json:
        """The entry of an image that the file did not list, made from that of the frame `model`."""
        old, (width, height) = self._images[model], self._source.size
        folder = old["file_name"].removesuffix(PureWindowsPath(old["file_name"]).name)
        return (
            {"id": identity, "file_name": folder + self.frame_name(frame), "width": width, "height": height}
            | {key: old[key] for key in ("video_id", "license") if key in old}
            | {key: old[key] + frame - model for key in ("frame_id", "frame_index") if type(old.get(key)) is int}
        )


def _new_ids(entries: list[Json]) -> Iterator[int]:
    return count(1 + max((int(text) for each in entries if (text := str(each.get("id"))).isdecimal()), default=0))


def _draw(node: Json, row: Annotation) -> None:
    assert row.box is not None
    node["bbox"] = [round(value, 2) for value in row.box]
    if not node.get("segmentation"):  # or the area is the mask's
        node["area"] = round(row.box.w * row.box.h, 2)
    if row.score is not None:
        node["score"] = round(row.score, 3)
    if "keyframe" in _attributes(node):  # CVAT drops the boxes of a track that are not keyframes when it imports
        node["attributes"] = node["attributes"] | {"keyframe": True, "source": "auto"}
