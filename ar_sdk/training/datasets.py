"""Readers for the published layouts of the paper's kinds of training data."""

import json
import xml.etree.ElementTree as ElementTree
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ar_sdk.core.boxes import Box
from ar_sdk.datasets.sequences import find_sequences, mask_videos
from ar_sdk.io.images import list_images
from ar_sdk.io.masks import read_labels

LAYOUTS = """\
  saliency            an image folder beside a mask folder, such as DUTS-TR-Image/ and DUTS-TR-Mask/
  VOC                 Annotations/*.xml, JPEGImages/, and optionally SegmentationObject/
  ImageNet DET, VID   Annotations/**/*.xml and Data/**/*.JPEG
  COCO                annotations/instances_SPLIT.json and SPLIT/ or images/SPLIT/
  GOT-10k, LaSOT      **/SEQUENCE/groundtruth.txt, with the frames beside it or in img/
  YouTube-VOS, DAVIS  JPEGImages/**/SEQUENCE/ and Annotations/**/SEQUENCE/*.png"""
MAX_HELD_OUT = 150


@dataclass(frozen=True, slots=True)
class Annotation:
    """One object in one image: a box, a mask, or both."""

    image: Path
    box: Box | None = None
    mask: Path | None = None
    label: int | None = None  # the object's index in `mask`; None for a saliency map
    polygons: tuple[tuple[float, ...], ...] = ()

    def read_mask(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """The object's pixels as 0 and 255, if they are known."""
        if self.polygons:
            points = [np.rint(np.reshape(polygon, (-1, 2)) - 0.5).astype(np.int32) for polygon in self.polygons]
            return cv2.fillPoly(np.zeros(shape[:2], np.uint8), points, (255,))
        if self.mask is None:
            return None
        if self.label is not None:
            return (read_labels(self.mask) == self.label).astype(np.uint8) * 255
        with Image.open(self.mask) as file:
            salient = (np.asarray(file.convert("L")) > 127).astype(np.uint8)
        # A saliency map may hold several objects. Take the largest, with the specks that nearly touch it.
        count, blobs, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(salient, np.ones((7, 7), np.uint8)))
        return salient * 255 if count <= 2 else salient * (blobs == 1 + stats[1:, 4].argmax()).astype(np.uint8) * 255


@dataclass(frozen=True)
class Track:
    """One object through a video, or in a still. Tracks of one `scene` are never split by the hold-out."""

    scene: str
    annotations: list[Annotation]


def _saliency(root: Path) -> Iterator[Track]:
    folders = sorted(path for path in root.iterdir() if path.is_dir())
    masks = next((f for f in folders if any(word in f.name.lower() for word in ("mask", "ground_truth", "gt"))), None)
    images = next((f for f in folders if f != masks and any(word in f.name.lower() for word in ("image", "img"))), None)
    if masks and images:
        by_stem = {path.stem: path for path in list_images(masks)}
        for image in list_images(images):
            if image.stem in by_stem:
                yield Track(image.stem, [Annotation(image, mask=by_stem[image.stem])])


def _xml_box(node: ElementTree.Element, origin: int) -> Box:
    left, top, right, bottom = (
        float(node.findtext(f"bndbox/{name}", "0")) for name in ("xmin", "ymin", "xmax", "ymax")
    )
    return Box(left - origin, top - origin, right - left + 1, bottom - top + 1)


def _xml(root: Path) -> Iterator[Track]:
    voc = (root / "JPEGImages").is_dir()
    videos: dict[tuple[str, str], list[Annotation]] = defaultdict(list)
    for path in sorted((root / "Annotations").rglob("*.xml")):
        name = path.relative_to(root / "Annotations")
        image = root / "JPEGImages" / name.with_suffix(".jpg") if voc else root / "Data" / name.with_suffix(".JPEG")
        mask = root / "SegmentationObject" / name.with_suffix(".png")
        for label, node in enumerate(ElementTree.parse(path).findall("object"), 1):
            box = _xml_box(node, origin=int(voc))
            if (track_id := node.findtext("trackid")) is not None:
                videos[str(name.parent), track_id].append(Annotation(image, box))
            elif node.findtext("difficult") != "1":
                yield Track(str(name), [Annotation(image, box, mask if mask.exists() else None, label)])
                for part in node.findall("part"):
                    if part.findtext("name") == "head":
                        yield Track(str(name), [Annotation(image, _xml_box(part, origin=1))])
    yield from (Track(scene, annotations) for (scene, _), annotations in videos.items())


def _coco(root: Path) -> Iterator[Track]:
    for path in sorted(root.glob("annotations/instances_*.json")):
        split = path.stem.removeprefix("instances_")
        folder = root / split if (root / split).is_dir() else root / "images" / split
        content = json.loads(path.read_bytes())
        images = {image["id"]: file for image in content["images"] if (file := folder / image["file_name"]).exists()}
        for entry in content["annotations"]:
            if entry["image_id"] in images and not entry.get("iscrowd"):
                outline = entry.get("segmentation")
                polygons = tuple(map(tuple, outline)) if isinstance(outline, list) else ()
                image = images[entry["image_id"]]
                yield Track(image.stem, [Annotation(image, Box(*entry["bbox"]), polygons=polygons)])


def _box_videos(root: Path) -> Iterator[Track]:
    for sequence in find_sequences(root) if any(root.rglob("groundtruth*.txt")) else ():
        pairs = zip(sequence.source().images, sequence.boxes().tolist(), strict=False)
        yield Track(sequence.name, [Annotation(frame, Box(*box)) for frame, box in pairs if box[2] > 0])


def _mask_videos(root: Path) -> Iterator[Track]:
    for images, masks in mask_videos(root):
        frames = {path.stem: path for path in list_images(images)}
        objects: dict[int, list[Annotation]] = defaultdict(list)
        for mask in (path for path in list_images(masks) if path.stem in frames):
            labels = read_labels(mask)
            for label in (np.flatnonzero(np.bincount(labels.ravel())[1:255]) + 1).tolist():
                box = Box(*cv2.boundingRect((labels == label).view(np.uint8)))
                objects[label].append(Annotation(frames[mask.stem], box, mask, label))
        scene = masks.name.partition("@")[0]  # `ar-sdk label` names the shots of one video NAME@FRAME
        yield from (Track(scene, annotations) for annotations in objects.values())


def read_tracks(root: Path) -> list[Track]:
    """Every object in the data set at `root`, whichever of LAYOUTS it has. Boxes under 12 px a side are left out."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder of training data")
    for reader in (_xml, _coco, _mask_videos, _box_videos, _saliency):
        tracks = [
            Track(track.scene, kept)
            for track in reader(root)
            if (kept := [s for s in track.annotations if s.box is None or min(s.box.w, s.box.h) >= 12])
        ]
        if tracks:
            return tracks
    raise ValueError(f"{root} holds no labelled objects in a layout that can be read:\n{LAYOUTS}")


def hold_out(tracks: list[Track]) -> tuple[list[Track], list[Track]]:
    """Split into tracks to train on and tracks to measure on: one video in 8 or one still in 25, up to a limit."""
    scenes = sorted({track.scene for track in tracks})
    step = max(8 if any(len(track.annotations) > 1 for track in tracks) else 25, len(scenes) // MAX_HELD_OUT)
    held = set(scenes[min(step // 2, max(len(scenes) - 1, 1)) :: step])
    return [t for t in tracks if t.scene not in held], [t for t in tracks if t.scene in held]
