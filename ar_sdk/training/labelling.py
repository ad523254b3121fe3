"""Labels shots for training: DETR or given boxes name the objects, and SAM 2.1 follows them there and back."""

import shutil
import zlib
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import to_window
from ar_sdk.io.masks import write_mask
from ar_sdk.networks.detector import Detection, Detr
from ar_sdk.networks.heads import mask_to_box
from ar_sdk.networks.sam import Features, Masks, Sam
from ar_sdk.training.losses import overlaps
from ar_sdk.training.shots import Shot, Shots

DETECTOR_SIZE = (576, 416)
MIN_CONFIDENCE = 0.7
MIN_SIDE = 20
"""In pixels, of an object that the labeller finds for itself."""
MIN_QUALITY = 0.7
"""The IoU that SAM must expect of a mask."""
MIN_RETURN = 0.8
"""The IoU with its first mask that an object must have when it is tracked back from a later frame."""
MIN_FIT = {"still": 0.8, "video": 0.4}
"""The IoU that a first mask's box needs with its prompt. In a video, tracking back is a second check."""
LOOSE = 0.6
POINTS = 3
"""Clicks in each shot. They find parts, and objects of kinds that the detector does not know."""
SPECK = 0.08
"""A blob with under this share of the mask's area is dropped: it would move the box that training takes."""


class Objects(NamedTuple):
    """One mask for each of some objects."""

    shots: Tensor  # (N,): whose each is
    logits: Tensor
    tokens: Tensor

    @classmethod
    def choose(cls, shots: Tensor, masks: Masks, merit: Tensor) -> "Objects":
        best = torch.arange(len(shots), device=shots.device), merit.argmax(1)
        return cls(shots, masks.logits[best], masks.tokens[best])

    def select(self, rows: Tensor) -> "Objects":
        return Objects(*(each[rows] for each in self))


class Labeller:
    """Writes YouTube-VOS's layout under `folder`. Each frame is encoded once, for all its objects."""

    def __init__(self, folder: Path, sam: Sam, objects: int, batch: int) -> None:
        self.folder, self.sam, self.objects, self.batch, self.device = folder, sam, objects, batch, sam.model.device

    @cached_property
    def _detector(self) -> Detr:
        return Detr(str(self.device))

    def label(self, shots: Shots) -> None:
        """Label the shots that are not done yet. Those of one length wait for each other, to make a batch."""
        waiting: dict[int, dict[str, Shot]] = defaultdict(dict)
        for name, read in shots:
            if not (self.folder / "Annotations" / name).exists():
                length = len((shot := read()).frames)
                waiting[length][name] = shot
                if len(waiting[length]) == self.batch:
                    self._label_batch(waiting.pop(length))
        for batch in waiting.values():
            self._label_batch(batch)

    @torch.inference_mode()
    def _label_batch(self, batch: dict[str, Shot]) -> None:
        shots = list(batch.values())
        start = self._encode(shots, 0)
        found = self._find(shots, start)
        tracks: list[list[list[np.ndarray | None]]] = [[] for _ in shots]
        if found is not None:
            frames = [[found.logits.cpu().numpy(), [True] * len(found.shots)], *self._follow(shots, start, found)]
            for row, shot in enumerate(found.shots.tolist()):
                size = shots[shot].frames[0].shape[1::-1]
                tracks[shot].append([_mask(logits[row], size) if sure[row] else None for logits, sure in frames])
        for (name, shot), own in zip(batch.items(), tracks, strict=True):
            needed = min(len(shot.frames), 2)
            self._write(name, shot, [track for track in own if sum(mask is not None for mask in track) >= needed])

    def _encode(self, shots: list[Shot], index: int) -> Features:
        return self.sam.encode(np.stack([cv2.resize(shot.frames[index], (self.sam.size,) * 2) for shot in shots]))

    def _find(self, shots: list[Shot], start: Features) -> Objects | None:
        """The objects' masks in the first frames."""
        boxes, points = [shot.boxes or [] for shot in shots], [[] for _ in shots]  # type: ignore[var-annotated]
        if shots[0].boxes is None:
            for index, found in enumerate(self._detector.detect([shot.frames[0] for shot in shots], DETECTOR_SIZE)):
                boxes[index], points[index] = _prompts(found, shots[index].frames[0], self.objects)
        wholes = [Box(0, 0, *shot.frames[0].shape[1::-1]) for shot in shots]
        corners = [(i, to_window(box, whole)) for i, whole in enumerate(wholes) for box in boxes[i]]
        clicks = [(i, (x / whole.w, y / whole.h)) for i, whole in enumerate(wholes) for x, y in points[i]]
        fit = MIN_FIT["video" if len(shots[0].frames) > 1 else "still"]
        parts = [self._prompt(start, prompts, fit) for prompts in (corners, clicks) if prompts]
        objects = Objects(*map(torch.cat, zip(*parts, strict=True))) if parts else None
        return objects if objects and len(objects.shots) else None

    def _prompt(self, start: Features, prompts: list, fit: float) -> Objects:
        """Of SAM's readings, take the one that best fills a box, or the surest of a fair size at a point."""
        shots, places = (torch.tensor(column, device=self.device) for column in zip(*prompts, strict=True))
        masks = self.sam.prompt(start.select(shots), places.float(), several=True)
        boxes = mask_to_box(masks.logits.flatten(0, 1)).unflatten(0, (len(shots), -1))
        stability = (masks.logits > 1).sum((2, 3)) / (masks.logits > -1).sum((2, 3)).clamp(min=1)
        if places.shape[1] == 4:
            overlap = overlaps(boxes, places[:, None])[0]
            # A loose box is not filled by its object, so a closer fit than LOOSE earns nothing.
            merit = (overlap.clamp(max=LOOSE) + masks.quality + stability) * ((overlap > fit) & (stability > 0.75))
        else:
            sides = boxes[..., 2:] - boxes[..., :2]
            fair = (sides.amin(2) > 0.08) & (sides.amax(2) < 0.7) & (stability > 0.88)
            merit = masks.quality * fair
        merit = merit * (masks.quality > MIN_QUALITY)
        return Objects.choose(shots, masks, merit).select(merit.amax(1) > 0)

    def _follow(self, shots: list[Shot], start: Features, found: Objects) -> list[list]:
        """For each later frame, the objects' logits and whether each can be trusted."""
        frames, recent, origin = [], None, start.select(found.shots)
        first = self.sam.memorise(origin.top, 100 * found.logits, found.tokens) if len(shots[0].frames) > 1 else None
        for index in range(1, len(shots[0].frames)):
            assert first is not None
            features = self._encode(shots, index).select(found.shots)
            masks = self.sam.recall(features, first, recent)
            there = Objects.choose(found.shots, masks, masks.quality)
            recent = self.sam.memorise(features.top, there.logits, there.tokens)
            returned = self.sam.recall(origin, recent, None)
            back, was = Objects.choose(found.shots, returned, returned.quality).logits > 0, found.logits > 0
            overlap = (back & was).sum((1, 2)) / (back | was).sum((1, 2)).clamp(min=1)
            sure = (masks.quality.amax(1) * masks.presence > MIN_QUALITY) & (overlap > MIN_RETURN)
            frames.append([there.logits.cpu().numpy(), sure.tolist()])
        return frames

    def _write(self, name: str, shot: Shot, tracks: list[list[np.ndarray | None]]) -> None:
        """The folder called `name` comes last, since it marks the shot as done."""
        for number, layer in reversed(list(enumerate(_layers(tracks)))):
            own = name if number == 0 else f"{name}@{number}"
            images, staging, done = (self.folder / part / own for part in ("JPEGImages", "unfinished", "Annotations"))
            for folder in (staging, done):
                shutil.rmtree(folder, ignore_errors=True)
            for folder in (images, staging, done.parent):
                folder.mkdir(parents=True, exist_ok=True)
            for index, pixels in enumerate(shot.frames):
                labels = np.zeros(pixels.shape[:2], np.uint8)
                for label, track in enumerate(layer, 1):
                    if track[index] is not None:
                        labels[track[index]] = label
                if labels.any():
                    Image.fromarray(pixels).save(images / f"{index:05d}.jpg", quality=95)
                    write_mask(staging / f"{index:05d}.png", labels)
            staging.rename(done)


def _prompts(detections: list[Detection], pixels: np.ndarray, most: int) -> tuple[list[Box], list]:
    """The boxes of the largest objects, and points: on the largest person's head, and anywhere near the middle."""
    height, width = pixels.shape[:2]
    sure = sorted((d for d in detections if d.confidence > MIN_CONFIDENCE), key=lambda d: -d.box.w * d.box.h)
    boxes: list[Box] = []
    for box in (found.box for found in sure):
        fair = min(box.w, box.h) >= MIN_SIDE and box.w * box.h < 0.6 * width * height
        if fair and all(box.iou(other) < 0.6 for other in boxes):
            boxes.append(box)
    heads = [(d.box.centre[0], d.box.y + min(0.25 * d.box.h, 0.3 * d.box.w)) for d in sure if d.label == "person"]
    rng = np.random.default_rng(zlib.crc32(pixels[height // 2].tobytes()))
    return boxes[:most], [*heads[:1], *(rng.uniform(0.2, 0.8, (POINTS, 2)) * (width, height)).tolist()][:POINTS]


def _mask(logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray | None:
    count, blobs, stats, _ = cv2.connectedComponentsWithStats((cv2.resize(logits, size) > 0).view(np.uint8))
    if count <= 2:
        return blobs > 0 if count == 2 else None
    return np.concatenate([[False], stats[1:, 4] >= SPECK * stats[1:, 4].sum()])[np.asarray(blobs, int)]


def _layers(tracks: list[list[np.ndarray | None]]) -> list[list[list[np.ndarray | None]]]:
    """An indexed mask cannot hold both a part and its whole, so objects that overlap go to separate layers."""
    layers: list[list] = [[]]
    for track in tracks:
        shares = [[_shared(track, other) for other in layer] for layer in layers]
        if any(min(share) > 0.8 for layer in shares for share in layer):  # the same object, found twice
            continue
        free = [layer for layer, own in zip(layers, shares, strict=True) if all(max(share) < 0.1 for share in own)]
        if free:
            free[0].append(track)
        else:
            layers.append([track])
    return layers


def _shared(*tracks: list[np.ndarray | None]) -> tuple[float, float]:
    """The share of each of two objects' pixels that is also the other's."""
    pairs = [(a, b) for a, b in zip(*tracks, strict=True) if a is not None and b is not None]
    both, first, second = (
        sum(np.count_nonzero(mask) for mask in masks)
        for masks in ((a & b for a, b in pairs), (a for a, _ in pairs), (b for _, b in pairs))
    )
    return both / max(first, 1), both / max(second, 1)
