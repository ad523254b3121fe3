"""Builds training batches. Each is a function of the seed and its number alone, so a resumed run sees the same data."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ar_sdk.config import GRID, Config
from ar_sdk.training import augment
from ar_sdk.training.augment import Cutout, Pose, Rng, bounds
from ar_sdk.training.datasets import Track

PAPER_GAP = 50
"""The paper's two frames are fewer than this many apart."""
MOMENTS = 3
STRANGERS = 0.22
"""The share of crops that get another object's reference. A real object can turn until it matches its own no better."""
CACHED_FRAMES = 8192


class Batch(NamedTuple):
    """Every crop is searched, and serves as another's reference, so the backbone sees each only once."""

    crops: Tensor  # (N, side, side, 3) uint8
    boxes: Tensor  # (N, 4): the truth
    present: Tensor  # (N,): whether the referenced object is in the crop
    boxed: Tensor  # (N,): whether the box is round some object: that one, or a stranger where the tracker says it is
    masks: Tensor  # (N, side, side) uint8
    masked: Tensor  # (N,): whether the mask is known
    references: Tensor  # (N,): the crop that is this one's reference
    blur: Tensor  # (N, 1, GRID, GRID): how much of each reference cell is swapped for a stranger's
    searched: Tensor  # the crops that are searched


class View(NamedTuple):
    crop: np.ndarray
    box: np.ndarray
    mask: np.ndarray | None
    whole: bool = False  # whether it could be boxed without a reference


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
        sides, own = truth[2:] - truth[:2], bounds(self.cutout.outline)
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
    frame_edge: int | None = None  # the side at which the target is leaving the frame

    def truth(self, cutout: Cutout) -> np.ndarray:
        return bounds(self.pose.forward(cutout.outline, bounds(cutout.outline)))

    def render(self, cutout: Cutout, window: np.ndarray, size: int) -> View:
        truth = self.truth(cutout)
        crop, mask = self.pose.render(cutout, window, size)
        box = ((truth - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)).clip(0, 1)
        if mask is not None and (self.backdrop or self.neighbour):
            behind = self.backdrop.render(truth, window, size, tile=True)[0] if self.backdrop else crop
            if self.neighbour:
                behind = augment.blend(behind, *self.neighbour.render(truth, window, size))  # type: ignore[arg-type]
            crop = augment.blend(behind, crop, mask)
        cover = None
        if self.occluder:
            pixels, cover = self.occluder.render(truth, window, size)
        elif self.frame_edge is not None:
            side, pixels, cover = self.frame_edge, np.zeros_like(crop), np.zeros((size, size), np.uint8)
            line = round(size * (0.7 * box[side] + 0.3 * box[side - 2]))
            (cover if side % 2 else cover.T)[slice(line) if side < 2 else slice(line, None)] = 255
        if cover is None:
            return View(crop, box, mask)
        if mask is not None:
            visible = cv2.subtract(mask, cover)
            if visible.sum() <= 0.4 * mask.sum():
                return View(crop, box, mask)
            whole, left = (np.array(cv2.boundingRect((m > 100).astype(np.uint8))) for m in (mask, visible))
            hidden = left - whole
            box, mask = box + np.concatenate([hidden[:2], hidden[:2] + hidden[2:]]) / size, visible
        return View(augment.blend(crop, pixels, cover), box, mask)


class Batches(Dataset[Batch]):
    """Batch number i of an endless stream. `objects` are drawn for each, from `sources` in proportion to `weights`."""

    def __init__(
        self, sources: list[list[Track]], weights: list[float], config: Config, objects: int, seed: int
    ) -> None:
        self.sources, self.weights = sources, np.divide(weights, sum(weights))
        self.config, self.objects, self.seed = config, objects, seed
        self.by_image: dict[object, list[Track]] = defaultdict(list)
        for track in (track for source in sources for track in source if len(track.sightings) == 1):
            self.by_image[track.sightings[0].image].append(track)

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng([self.seed, number])
        drawn = [self._draw(rng) for _ in range(self.objects)]
        views: list[View] = []
        links: list[tuple[int, float]] = []  # each crop's reference, and the chance that it is blurred
        owners: list[int] = []  # which object is in each crop; negative for one that has no reference in the batch
        for count, (track, cutouts) in enumerate(drawn):
            at = len(views)
            if self.config.design == "paper":
                views += self._paper_pair(cutouts, rng)
                links += [(at, 0.0)] * 2
                owners += [count] * 2
                continue
            others = [other[0] for other_track, other in drawn if other_track.scene != track.scene]
            # A still matches a copy of itself far better than a real object matches its own past.
            chance = 0.5 if len(track.sightings) == 1 else 0.25
            views += self._moments(cutouts, others, rng)
            links += [(at + (index + 1) % MOMENTS, chance) for index in range(MOMENTS)]
            owners += [count] * MOMENTS
            if count % 2:
                views.append(self._miss(track, cutouts[1], others, rng))
                links.append((at, chance))
                owners.append(-1)
        references, chances = map(np.array, zip(*links, strict=True))
        owner, boxed = np.array(owners), np.array([view.box[2] > view.box[0] for view in views])
        for row in np.flatnonzero([view.whole for view in views]):
            if rng.random() < STRANGERS and len(strangers := np.flatnonzero((owner >= 0) & (owner != owner[row]))):
                references[row] = rng.choice(strangers)
        present = owner == owner[references]
        amounts = rng.uniform(0.2, 1.1, len(views)) * (rng.random(len(views)) < chances)
        blur = amounts[:, None, None, None] * rng.uniform(0.4, 1.2, (len(views), 1, GRID // 2, GRID // 2))
        blank = np.zeros(views[0].crop.shape[:2], np.uint8)
        arrays = (
            np.stack([view.crop for view in views]),
            np.array([view.box for view in views], np.float32),
            present,
            boxed,
            np.stack([blank if view.mask is None else view.mask for view in views]),
            np.array([view.mask is not None for view in views]) | ~boxed,
            references,
            blur.clip(0, 0.85).repeat(2, 2).repeat(2, 3).astype(np.float32),
            np.flatnonzero(references != np.arange(len(views))),
        )
        return Batch(*map(torch.from_numpy, arrays))

    def _draw(self, rng: Rng) -> tuple[Track, list[Cutout]]:
        """An object at MOMENTS moments."""
        for _ in range(100):
            source = self.sources[rng.choice(len(self.sources), p=self.weights)]
            track = source[rng.integers(len(source))]
            length = len(track.sightings)
            if length == 1:
                cutouts = [augment.cut_out(track.sightings[0], self.config.crop * rng.uniform(0.55, 1.0))] * MOMENTS
            else:
                start, gap = int(rng.integers(length)), PAPER_GAP if self.config.design == "paper" else 3 * PAPER_GAP
                frames = [start, *rng.integers(max(start - gap + 1, 0), min(start + gap, length), MOMENTS - 1)]
                cutouts = [_cached_cut_out(track.sightings[frame], self.config.crop * 0.7) for frame in frames]
            found = [cutout for cutout in cutouts if cutout]
            # An object that fills its image teaches only where the padding starts.
            if len(found) == MOMENTS and (found[0].filled < 0.55 or rng.random() < 0.25):
                return track, found
        raise ValueError("100 objects in a row had an empty label, or a mask of another size than its image.")

    def _paper_pair(self, cutouts: list[Cutout], rng: Rng) -> list[View]:
        scene, size = Scene(Pose()), self.config.crop
        reference = scene.render(cutouts[0], augment.window_round(scene.truth(cutouts[0])), size)
        return [reference, scene.render(cutouts[1], augment.paper_window(scene.truth(cutouts[1]), rng), size)]

    def _moments(self, cutouts: list[Cutout], others: list[Cutout], rng: Rng) -> list[View]:
        still = all(cutout is cutouts[0] for cutout in cutouts)
        if part := still and rng.random() < 0.1:
            cutouts = [augment.part_of(cutouts[0], rng)] * MOMENTS
        masked = cutouts[0].mask is not None
        # Without a mask, a large turn would leave the box unknown.
        amount = (1.0 if still else 0.5) if masked else 0.3 if still else 0.15
        resolution, grey = rng.uniform(0.25, 0.7) if rng.random() < 0.25 else 1.0, rng.random() < 0.07
        mirror, views = float(rng.choice((-1, 1))), []
        for cutout in cutouts:
            pose = augment.random_pose(rng, amount, mirror if rng.random() < 0.8 else -mirror)
            if masked and rng.random() < 0.1:
                pose = replace(pose, angle=rng.uniform(-np.pi, np.pi))
            scene = self._stage(pose, masked, others, rng)
            view = scene.render(cutout, augment.tracker_window(scene.truth(cutout), rng), self.config.crop)
            crop = augment.degrade(augment.relight(view.crop, rng), rng, resolution, grey)
            views.append(view._replace(crop=crop, whole=not part and (still or masked)))
        return views

    def _stage(self, pose: Pose, masked: bool, others: list[Cutout], rng: Rng) -> Scene:
        shapes = [other for other in others if other.mask is not None]

        def sprite(
            chance: float, pool: list[Cutout], distance: tuple[float, float], scale: tuple[float, float]
        ) -> Sprite | None:
            if not pool or rng.random() >= chance:
                return None
            angle = rng.uniform(0, 2 * np.pi)
            place = rng.uniform(*distance) * np.array([np.cos(angle), np.sin(angle)])
            return Sprite(pool[rng.integers(len(pool))], augment.random_pose(rng, 0.3, 1.0), place, rng.uniform(*scale))

        return Scene(
            pose,
            backdrop=sprite(0.3 * masked, others, (0, 0.8), (1.3, 2.6)),
            neighbour=sprite(0.25 * masked, shapes, (0.3, 0.9), (0.6, 1.2)),
            occluder=sprite(0.2, shapes, (0.3, 0.8), (0.4, 1.0) if masked else (0.3, 0.6)),
            frame_edge=int(rng.integers(4)) if masked and rng.random() < 0.05 else None,
        )

    def _miss(self, track: Track, cutout: Cutout, others: list[Cutout], rng: Rng) -> View:
        """A window without the object: on another object of the same image or batch, or on the background near it."""
        scene, own = Scene(Pose()), track.sightings[0]
        apart = [
            other.sightings[0]
            for other in self.by_image.get(own.image, ())
            if own.box and (box := other.sightings[0].box) and box.scaled(2).iou(own.box) == 0
        ]
        scale = np.exp(rng.normal(-0.3, 0.25, (8, 2)))
        shifts = (
            rng.permuted([[1, rng.random()]] * 8, axis=1)
            * rng.choice((-1, 1), (8, 2))
            * (scale + rng.uniform(0.4, 0.7))
        )
        low, high = bounds(cutout.outline).reshape(2, 2)
        centres = (low + high) / 2 + shifts * (high - low)
        on_image = ((centres > 0) & (centres < cutout.image.shape[1::-1])).all(1)
        sibling = augment.cut_out(apart[rng.integers(len(apart))], self.config.crop * 0.7) if apart else None
        if sibling:
            cutout, window = sibling, augment.tracker_window(scene.truth(sibling), rng)
        elif on_image.any() or not others:
            window = augment.window_round(scene.truth(cutout), shifts[on_image.argmax()], scale[on_image.argmax()])
        else:
            cutout = augment.part_of(others[rng.integers(len(others))], rng)
            window = augment.tracker_window(scene.truth(cutout), rng)
        view = scene.render(cutout, window, self.config.crop)
        resolution = rng.uniform(0.25, 0.7) if rng.random() < 0.25 else 1.0
        crop = augment.degrade(augment.relight(view.crop, rng), rng, resolution, grey=rng.random() < 0.07)
        return view._replace(crop=crop) if sibling else View(crop, np.zeros(4), None)


_cached_cut_out = lru_cache(CACHED_FRAMES)(augment.cut_out)
