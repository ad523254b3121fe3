"""Builds training batches. Each is a function of the seed and its number alone, so a resumed run sees the same data."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ar_sdk.models.config import GRID, Config
from ar_sdk.training import augment
from ar_sdk.training.augment import Cutout, Pose, Rng
from ar_sdk.training.datasets import Track
from ar_sdk.training.scenes import Scene, View, stage

PAPER_GAP = 50
"""The paper's two frames are fewer than this many apart."""
MOMENTS = 3
STRANGERS = 0.22
"""The share of crops that get another object's reference. A real object can turn until it matches its own no better."""
PARTS, ROUGH = 0.05, 0.03
"""The share of stills whose box is round a part of the object, and roughly round the whole."""
OVERFLOWS = 0.1
"""The share of crops whose object is partly off the frame."""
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


class Batches(Dataset[Batch]):
    """Batch number i of an endless stream. `objects` are drawn for each, from `sources` in proportion to `weights`."""

    def __init__(
        self, sources: list[list[Track]], weights: list[float], config: Config, objects: int, seed: int
    ) -> None:
        self.sources, self.weights = sources, np.divide(weights, sum(weights))
        self.config, self.objects, self.seed = config, objects, seed
        self.by_image: dict[object, list[Track]] = defaultdict(list)
        for track in (track for source in sources for track in source if len(track.annotations) == 1):
            self.by_image[track.annotations[0].image].append(track)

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
            chance = 0.5 if len(track.annotations) == 1 else 0.25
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
            length = len(track.annotations)
            if length == 1:
                cutouts = [augment.cut_out(track.annotations[0], self.config.crop * rng.uniform(0.55, 1.0))] * MOMENTS
            else:
                start, gap = int(rng.integers(length)), PAPER_GAP if self.config.design == "paper" else 3 * PAPER_GAP
                frames = [start, *rng.integers(max(start - gap + 1, 0), min(start + gap, length), MOMENTS - 1)]
                cutouts = [_cached_cut_out(track.annotations[frame], self.config.crop * 0.7) for frame in frames]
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
        chance = rng.random()
        if drawn := still and chance < PARTS + ROUGH:
            cutouts = [(augment.part_of if chance < PARTS else augment.roughly)(cutouts[0], rng)] * MOMENTS
        outlined = cutouts[0].mask is not None and not drawn
        # Unless the box follows a mask, a large turn would leave it unknown.
        amount = (1.0 if still else 0.5) if outlined else 0.3 if still else 0.15
        resolution, grey = rng.uniform(0.25, 0.7) if rng.random() < 0.25 else 1.0, rng.random() < 0.07
        mirror, views = float(rng.choice((-1, 1))), []
        for cutout in cutouts:
            pose = augment.random_pose(rng, amount, mirror if rng.random() < 0.8 else -mirror)
            if outlined and rng.random() < 0.1:
                pose = replace(pose, angle=rng.uniform(-np.pi, np.pi))
            if not drawn and rng.random() < OVERFLOWS:  # the frame's edges are level
                cutout, scene = augment.overflowing(cutout, rng), Scene(Pose(mirror=pose.mirror))
            else:
                scene = stage(cutout, pose, others, rng)
            view = scene.render(cutout, augment.tracker_window(scene.truth(cutout), rng), self.config.crop)
            crop = augment.degrade(augment.relight(view.crop, rng), rng, resolution, grey)
            views.append(view._replace(crop=crop, whole=not drawn and (still or outlined)))
        return views

    def _miss(self, track: Track, cutout: Cutout, others: list[Cutout], rng: Rng) -> View:
        """A window without the object: on another object of the same image or batch, or on the background near it."""
        scene, own = Scene(Pose()), track.annotations[0]
        apart = [
            other.annotations[0]
            for other in self.by_image.get(own.image, ())
            if own.box and (box := other.annotations[0].box) and box.scaled(2).iou(own.box) == 0
        ]
        scale = np.exp(rng.normal(-0.3, 0.25, (8, 2)))
        shifts = (
            rng.permuted([[1, rng.random()]] * 8, axis=1)
            * rng.choice((-1, 1), (8, 2))
            * (scale + rng.uniform(0.4, 0.7))
        )
        low, high = cutout.extent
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
