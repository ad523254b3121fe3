"""Renders one labelled object as the crops that a tracker would hand the refiner."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from ar_sdk.io.images import read_image
from ar_sdk.models.config import WINDOW
from ar_sdk.training.datasets import Annotation

Rng = np.random.Generator
SURROUNDINGS = 6
"""A cutout spans this many boxes, which is enough for a window that misses the object."""
OCTAGON = np.array([[0.3, 0], [0.7, 0], [1, 0.3], [1, 0.7], [0.7, 1], [0.3, 1], [0, 0.7], [0, 0.3]])
"""Stands for an object's outline inside its box where there is no mask."""


def bounds(points: np.ndarray) -> np.ndarray:
    columns = np.ascontiguousarray(points.T)  # numpy is slow to reduce over the long axis of an (N, 2) array
    return np.concatenate([columns.min(1), columns.max(1)])


def _outline(mask: np.ndarray) -> np.ndarray:
    points = np.concatenate(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])[:, 0] + 0.5
    return points + 0.5 * np.sign(points - bounds(points).reshape(2, 2).mean(0))  # out to the pixels' far sides


@dataclass(frozen=True)
class Cutout:
    """An object and its surroundings, shrunk to about the size that it has in a crop."""

    image: np.ndarray
    mask: np.ndarray | None
    outline: np.ndarray  # (points, 2) as x, y

    @cached_property
    def extent(self) -> np.ndarray:
        """The outline's lowest and highest x, y."""
        return bounds(self.outline).reshape(2, 2)

    @property
    def filled(self) -> float:
        """The share of the image that the object's box covers."""
        return float(np.ptp(self.extent, axis=0).prod() / (self.image.shape[0] * self.image.shape[1]))


def cut_out(annotation: Annotation, side: float) -> Cutout | None:
    """Shrink the object to at most `side` pixels. None if its label is empty."""
    image = read_image(annotation.image)
    mask = annotation.read_mask(image.shape)
    if mask is None:
        assert annotation.box is not None
        outline = OCTAGON * annotation.box[2:] + annotation.box[:2]
    else:
        if mask.shape != image.shape[:2] or not mask.any():
            return None
        outline = _outline(mask)
    low, high = bounds(outline).reshape(2, 2)
    reach = (high - low) * (SURROUNDINGS - 1) / 2
    start, end = np.maximum(low - reach, 0).astype(int), np.minimum(high + reach, image.shape[1::-1]).astype(int)
    if min(high - low) < 6 or min(end - start) < 6:
        return None
    size = np.ceil((end - start) * min(1, side / np.sqrt(np.prod(high - low)))).astype(int)

    def shrink(pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[start[1] : end[1], start[0] : end[0]]
        if pixels.shape[1] > 2 * size[0]:  # far quicker than INTER_AREA at a fractional ratio
            pixels = cv2.resize(pixels, tuple(2 * size))
        return cv2.resize(pixels, tuple(size))

    return Cutout(shrink(image), None if mask is None else shrink(mask), (outline - start) * size / (end - start))


def part_of(cutout: Cutout, rng: Rng) -> Cutout:
    """The same pixels with a box round some part of the object, as people draw round a face or a torso."""
    low, high = cutout.extent
    size = np.maximum((high - low) * rng.uniform(0.3, 0.8, 2), 10)
    place = rng.uniform(0, 1, 2) if rng.random() < 0.6 else np.array([rng.uniform(0.3, 0.7), 0])
    return Cutout(cutout.image, None, low + (high - low - size) * place + OCTAGON * size)


def roughly(cutouts: list[Cutout], rng: Rng) -> list[Cutout]:
    """One object at some moments, in a box that sits loosely or cuts off its limbs in the same way at each."""
    margins = (rng.normal(0, 0.07) + rng.normal(0, 0.06, (2, 2))).clip(-0.2, 0.2)
    outline = OCTAGON * (1 + margins.sum(0)) - margins[0]
    return [replace(each, outline=each.extent[0] + outline * np.ptp(each.extent, axis=0)) for each in cutouts]


def overflowing(cutout: Cutout, rng: Rng) -> Cutout:
    """The object as it leaves the frame, or outgrows it."""
    low, high = cutout.extent
    cuts = rng.uniform(-0.5, 0.1, 4) if rng.random() < 0.5 else np.full(4, -float(SURROUNDINGS))
    cuts[rng.integers(4)] = rng.uniform(0.1, 0.45)
    start = np.maximum(low + cuts[:2] * (high - low), 0).astype(int)
    end = np.clip(high - cuts[2:] * (high - low), 0, cutout.image.shape[1::-1]).astype(int)
    frame = np.s_[start[1] : end[1], start[0] : end[0]]
    mask = None if cutout.mask is None else cutout.mask[frame]
    if min(end - start) < 12 or (mask is not None and (mask > 127).sum() < 100):
        return cutout
    outline = cutout.outline.clip(start, end) - start if mask is None else _outline((mask > 127).view(np.uint8))
    return Cutout(cutout.image[frame], mask, outline) if np.ptp(outline, axis=0).min() >= 6 else cutout


def distractor_of(cutout: Cutout, rng: Rng) -> Cutout:
    """A look-alike: the same shape in other colours."""
    mix = np.eye(3)[rng.permutation(3)] * np.exp(rng.normal(0, 0.4) + rng.normal(0, 0.15, 3))
    return replace(cutout, image=cv2.transform(cutout.image, mix))


def bars_of(cutout: Cutout, rng: Rng) -> Cutout:
    """Poles or branches, cut from this image."""
    mask, (low, high) = np.zeros(cutout.image.shape[:2], np.uint8), cutout.extent
    side, slant = np.sqrt(np.prod(high - low)), rng.normal(0, 0.1) if rng.random() < 0.6 else rng.uniform(0, np.pi)
    for _ in range(rng.integers(1, 4)):
        angle, middle = slant + rng.normal(0, 0.08), rng.uniform(low, high)
        start, end = (middle + 4 * side * np.outer([-1, 1], [np.sin(angle), np.cos(angle)])).astype(int).tolist()
        cv2.line(mask, start, end, (255,), max(int(side * rng.uniform(0.015, 0.1)), 1))
    return replace(cutout, mask=cv2.blur(mask, (2, 2)))


@dataclass(frozen=True)
class Pose:
    """Two sine-wave shears, then a mirror and a turn. It has an exact inverse, so the box stays exact."""

    angle: float = 0.0
    mirror: float = 1.0
    bend: tuple[float, float] = (0.0, 0.0)
    wave: tuple[float, ...] = (1.0, 1.0, 0.0, 0.0)  # two frequencies, two phases

    def forward(self, points: np.ndarray, box: np.ndarray) -> np.ndarray:
        """From the cutout's pixels to pixels round the centre of its `box`."""
        w, h = box[2:] - box[:2]
        x, y = (points - (box[:2] + box[2:]) / 2).T
        x = x + w * self.bend[0] * np.sin(self.wave[0] * y / h + self.wave[2])
        y = y + h * self.bend[1] * np.sin(self.wave[1] * x / w + self.wave[3])
        x, cos, sin = x * self.mirror, np.cos(self.angle), np.sin(self.angle)
        return np.stack([cos * x - sin * y, sin * x + cos * y], 1)

    def render(
        self, cutout: Cutout, window: np.ndarray, size: int, tile: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The image and the mask inside `window`, which is in the coordinates that `forward` gives."""
        left, top, right, bottom = cutout.extent.ravel().tolist()
        w, h, cos, sin = right - left, bottom - top, float(np.cos(self.angle)), float(np.sin(self.angle))
        steps = (np.arange(size) + 0.5) / size
        u, v = (window[:2, None] + (window[2:] - window[:2])[:, None] * steps).astype(np.float32)
        x, y = self.mirror * cos * u + self.mirror * sin * v[:, None], cos * v[:, None] - sin * u
        y -= h * self.bend[1] * np.sin(self.wave[1] / w * x + self.wave[3])
        x -= w * self.bend[0] * np.sin(self.wave[0] / h * y + self.wave[2])
        x += (left + right - 1) / 2
        y += (top + bottom - 1) / 2
        mask = None if cutout.mask is None else cv2.remap(cutout.mask, x, y, cv2.INTER_LINEAR)
        border = cv2.BORDER_REFLECT if tile else cv2.BORDER_CONSTANT
        return cv2.remap(cutout.image, x, y, cv2.INTER_LINEAR, borderMode=border), mask


def nudged(pose: Pose, rng: Rng) -> Pose:
    """The pose a few frames later."""
    amount = rng.uniform(0, 1)
    wave = *pose.wave[:2], *(pose.wave[2:] + rng.normal(0, 0.9 * amount, 2)).tolist()
    return replace(pose, angle=pose.angle + rng.normal(0, 0.08 * amount) * (pose.angle != 0), wave=wave)


def random_pose(rng: Rng, amount: float, mirror: float) -> Pose:
    bend = rng.normal(0, 0.07 * amount), rng.normal(0, 0.07 * amount)
    wave = *rng.uniform(2, 7, 2).tolist(), *rng.uniform(0, 7, 2).tolist()
    return Pose(rng.normal(0, 0.22 * amount), mirror, bend, wave)


def window_round(box: np.ndarray, shift: np.ndarray | float = 0.0, scale: np.ndarray | float = 1.0) -> np.ndarray:
    """The window searched round `box` once it has been moved by `shift` of its sides and resized by `scale`."""
    size = box[2:] - box[:2]
    centre, half = (box[:2] + box[2:]) / 2 + shift * size, size * scale * WINDOW / 2
    return np.concatenate([centre - half, centre + half])


def paper_window(box: np.ndarray, rng: Rng) -> np.ndarray:
    """Equations 6 to 8."""
    size, scale = box[2:] - box[:2], np.exp(0.25 * rng.normal(size=2))
    return window_round(box, (rng.random(2) - 0.5) * 0.25 * np.sqrt(np.prod(size * scale)) / size, scale)


def tracker_window(box: np.ndarray, rng: Rng) -> np.ndarray:
    """The errors of good, fair and poor trackers."""
    level = rng.choice((0.07, 0.15, 0.28), p=(0.33, 0.42, 0.25))
    return window_round(box, (0.75 * level * rng.normal(size=2)).clip(-0.6, 0.6), np.exp(level * rng.normal(size=2)))


def blend(under: np.ndarray, over: np.ndarray, mask: np.ndarray) -> np.ndarray:
    alpha = mask.astype(np.float32) / 255
    return cv2.blendLinear(over, under, alpha, 1 - alpha)


def relight(image: np.ndarray, rng: Rng, exposure: float) -> np.ndarray:
    gain = exposure * np.exp(rng.normal(0, 0.16) + rng.normal(0, 0.04, 3))
    table = 255 * gain * np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.16))
    return cv2.LUT(image, table.clip(0, 255).astype(np.uint8)[None])


@dataclass(frozen=True)
class Camera:
    """What stays the same through one object's moments: how small, how grey and how dark it is."""

    resolution: float
    grey: bool
    exposure: float

    @classmethod
    def random(cls, rng: Rng) -> "Camera":
        resolution = rng.uniform(0.2, 0.7) if rng.random() < 0.2 else 1.0
        return cls(resolution, rng.random() < 0.08, np.exp(rng.uniform(-2.5, -0.7)) if rng.random() < 0.06 else 1.0)

    def shoot(self, image: np.ndarray, rng: Rng) -> np.ndarray:
        size, image = image.shape[0], relight(image, rng, self.exposure)
        if self.resolution < 1:
            small = np.maximum(size * self.resolution * np.exp(rng.normal(0, 0.2, 2)), 16).astype(int)
            image = cv2.resize(cv2.resize(cv2.blur(image, (3, 3)), tuple(small)), (size, size))
        if rng.random() < 0.1:
            image = cv2.blur(image, tuple(rng.permutation([1, 2 * int(rng.integers(1, 5)) + 1]).tolist()))
        return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB) if self.grey else image
