"""Stages one moment of an object among others, and renders it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.training import augment
from ar_sdk.training.augment import Cutout, Pose, Rng, bounds

BACKDROPS, NEIGHBOURS, OCCLUDERS, BARS = 0.25, 0.2, 0.12, 0.05
"""The share of scenes with each. A backdrop or a neighbour needs the target's mask."""
DISTRACTORS = 0.35
"""The share of neighbours and occluders that look like the target."""
AMODAL = 0.3
"""The share of occluded objects whose box takes in what is hidden. Labellers differ, so such a side is in doubt."""


class View(NamedTuple):
    crop: np.ndarray
    box: np.ndarray
    mask: np.ndarray | None
    whole: bool = False  # whether it could be boxed without a template


@dataclass(frozen=True)
class Sprite:
    """Another object, pasted at `place` (in the target's sides from its centre) at `scale` times the target's size."""

    cutout: Cutout
    pose: Pose
    place: np.ndarray
    scale: float

    def render(
        self, truth: np.ndarray, window: np.ndarray, size: int, tile: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        sides, own = truth[2:] - truth[:2], self.cutout.extent.ravel()
        zoom = np.sqrt(np.prod(own[2:] - own[:2]) / np.prod(sides)) / self.scale
        centre = (truth[:2] + truth[2:]) / 2 + self.place * sides
        return self.pose.render(self.cutout, (window - np.tile(centre, 2)) * zoom, size, tile)


@dataclass(frozen=True)
class Scene:
    """One moment: the target's pose, and what is behind, beside and before it."""

    pose: Pose
    backdrop: Sprite | None = None
    neighbour: Sprite | None = None
    occluder: Sprite | None = None
    amodal: bool = False

    def later(self, rng: Rng) -> "Scene":
        """The scene a few frames on: everything has moved a little."""
        sprites = {
            name: replace(sprite, place=sprite.place * rng.uniform(0.9, 1.5) + rng.normal(0, 0.05, 2))
            for name in ("backdrop", "neighbour", "occluder")
            if (sprite := getattr(self, name))
        }
        return replace(self, pose=augment.nudged(self.pose, rng), **sprites)

    def truth(self, cutout: Cutout) -> np.ndarray:
        return bounds(self.pose.forward(cutout.outline, cutout.extent.ravel()))

    def render(self, cutout: Cutout, window: np.ndarray, size: int) -> View:
        truth = self.truth(cutout)
        crop, mask = self.pose.render(cutout, window, size)
        box = ((truth - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)).clip(0, 1)
        if mask is not None and (self.backdrop or self.neighbour):
            behind = self.backdrop.render(truth, window, size, tile=True)[0] if self.backdrop else crop
            if self.neighbour:
                behind = augment.blend(behind, *self.neighbour.render(truth, window, size))  # type: ignore[arg-type]
            crop = augment.blend(behind, crop, mask)
        if self.occluder is None:
            return View(crop, box, mask)
        pixels, cover = self.occluder.render(truth, window, size)
        assert cover is not None
        if mask is not None:
            visible = cv2.subtract(mask, cover)
            if cv2.sumElems(visible)[0] <= 0.4 * cv2.sumElems(mask)[0]:
                return View(crop, box, mask)
            whole, left = (np.array(cv2.boundingRect((m > 100).astype(np.uint8))) for m in (mask, visible))
            hidden = (left - whole) * (not self.amodal)
            box, mask = box + np.concatenate([hidden[:2], hidden[:2] + hidden[2:]]) / size, visible
        return View(augment.blend(crop, pixels, cover), box, mask)


def stage(target: Cutout, pose: Pose, others: list[Cutout], rng: Rng) -> Scene:
    """A random scene, whose sprites come from `others` and from the target itself."""
    masked, shapes = target.mask is not None, [other for other in others if other.mask is not None]

    def sprite(cutout: Cutout, distance: tuple[float, float], scale: tuple[float, float]) -> Sprite:
        angle, turn = rng.uniform(0, 2 * np.pi), augment.random_pose(rng, 0.3, float(rng.choice((-1, 1))))
        place = rng.uniform(*distance) * np.array([np.cos(angle), np.sin(angle)])
        return Sprite(cutout, turn, place, rng.uniform(*scale))

    def rival(distance: tuple[float, float], scale: tuple[float, float]) -> Sprite | None:
        if masked and rng.random() < DISTRACTORS:  # far enough off that the window, too, says which is meant
            return sprite(augment.distractor_of(target, rng), (0.45, 0.95), (0.75, 1.15))
        return sprite(shapes[rng.integers(len(shapes))], distance, scale) if shapes else None

    backdrop = neighbour = occluder = None
    if others and masked and rng.random() < BACKDROPS:
        backdrop = sprite(others[rng.integers(len(others))], (0, 0.8), (1.3, 2.6))
    if masked and rng.random() < NEIGHBOURS:
        neighbour = rival((0.3, 0.9), (0.6, 1.2))
    if rng.random() < OCCLUDERS:
        occluder = rival((0.3, 0.8), (0.4, 1.0) if masked else (0.3, 0.6))
    elif others and rng.random() < BARS:
        occluder = sprite(augment.bars_of(others[rng.integers(len(others))], rng), (0, 0.2), (1.0, 1.5))
    return Scene(pose, backdrop, neighbour, occluder, rng.random() < AMODAL)
