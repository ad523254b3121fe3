"""Labels unlabelled video for training: DETR finds objects, and the `precise` model follows them."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from ar_sdk.core.boxes import Box
from ar_sdk.io.masks import write_mask
from ar_sdk.io.video import Picture, Source
from ar_sdk.networks.detector import Detr
from ar_sdk.refinement.refiner import MultiRefiner

MIN_CONFIDENCE = 0.7
MIN_SIDE = 24
MIN_SCORE = 0.7
"""A frame is labelled only if the teacher scores it this high. An object is dropped once it is absent."""


@dataclass
class Labeller:
    """Writes YouTube-VOS's layout under `folder`. Each shot is `frames` pictures, taken `stride` apart."""

    folder: Path
    stride: int = 6
    frames: int = 12
    objects: int = 3
    shots: int | None = None  # the most to take from one video, spread over it
    device: str = "auto"

    def __post_init__(self) -> None:
        self._teacher: MultiRefiner[int] = MultiRefiner("precise", self.device)
        self._detect = Detr(self._teacher.spec.device)

    def label(self, source: Source, name: str) -> None:
        """Label the shots of one video that are not done yet."""
        span = self.stride * self.frames
        period = max(span, -(-(source.length or 0) // self.shots)) if self.shots else span
        numbered = enumerate(tqdm(source, name, source.length, unit="frame"))
        for shot, pictures in groupby(numbered, lambda each: each[0] // period):
            if shot == self.shots:
                break
            done = self.folder / "Annotations" / f"{name}@{shot * period:06d}"
            if not done.exists():
                self._label_shot((p for i, p in pictures if i % period < span and i % period % self.stride == 0), done)

    def _choose(self, pixels: np.ndarray) -> dict[int, Box]:
        chosen: list[Box] = []
        sure = [found.box for found in self._detect(pixels) if found.confidence > MIN_CONFIDENCE]
        for box in sorted(sure, key=lambda box: -box.w * box.h):
            fair_size = min(box.w, box.h) >= MIN_SIDE and box.w * box.h < 0.6 * pixels.shape[0] * pixels.shape[1]
            if fair_size and all(box.iou(other) < 0.6 for other in chosen):
                chosen.append(box)
        return dict(enumerate(chosen[: self.objects], 1))

    def _label_shot(self, pictures: Iterable[Picture], done: Path) -> None:
        images, staging = self.folder / "JPEGImages" / done.name, self.folder / "unfinished" / done.name
        shutil.rmtree(staging, ignore_errors=True)
        for folder in (images, staging, done.parent):
            folder.mkdir(parents=True, exist_ok=True)
        self._teacher.remove(*self._teacher.ids)
        boxes = None
        for index, picture in enumerate(pictures):
            boxes = self._choose(picture.pixels) if boxes is None else boxes
            results = self._teacher.predict(picture.pixels, boxes)
            boxes = {label: result.box for label, result in results.items() if result.present}
            labels = np.zeros(picture.pixels.shape[:2], np.uint8)
            for label, result in results.items():
                if result.score >= MIN_SCORE:
                    # A stray speck would move the box that training takes from the mask.
                    x, y, right, bottom = (max(round(value), 0) for value in result.box.scaled(1.1).corners)
                    labels[y:bottom, x:right][result.mask[y:bottom, x:right]] = label
            if cv2.hasNonZero(labels):
                Image.fromarray(picture.pixels).save(images / f"{index:05d}.jpg", quality=95)
                write_mask(staging / f"{index:05d}.png", labels)
        staging.rename(done)
