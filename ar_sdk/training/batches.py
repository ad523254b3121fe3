"""Builds training batches. Each is a function of the seed and its number alone, so a resumed run sees the same data."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ar_sdk.core.boxes import Box
from ar_sdk.models.config import GRID, WINDOW, Config
from ar_sdk.training import augment
from ar_sdk.training.augment import Camera, Cutout, Pose, Rng
from ar_sdk.training.datasets import Annotation, Track
from ar_sdk.training.scenes import Scene, View, stage

PAPER_GAP = 50
"""The paper's two frames are fewer than this many apart."""
NEGATIVES = 0.12
"""The share of crops that get another object's templates. A real object can turn until it matches its own no better."""
PARTS, ROUGH = 0.07, 0.06
"""The share of stills whose box is round a part of the object, and of all objects whose box is roughly round it."""
OVERFLOWS = 0.08
"""The share of crops whose object is partly off the frame."""
NO_RECENT, PINNED, WRONG_RECENT, EXACT_RECENT = 0.25, 0.15, 0.08, 0.2
"""The share of crops with no recent template; with a trusted one from a moment ago; with a recent one of another
object; and with a recent one that is cut round the truth and not round the network's own answer."""
CACHED_FRAMES = 8192


class Batch(NamedTuple):
    """Every crop is searched, and serves as another's template, so the backbone sees each only once."""

    crops: Tensor  # (N, side, side, 3) uint8
    boxes: Tensor  # (N, 4): the truth
    present: Tensor  # (N,): whether the template's object is in the crop
    boxed: Tensor  # (N,): whether the box is round some object: that one, or another where the tracker says it is
    masks: Tensor  # (N, side, side) uint8
    masked: Tensor  # (N,): whether the mask is known
    mixup: Tensor  # (N, 1, GRID, GRID): how much of each trusted template's cell is swapped for another object's
    mistakes: Tensor  # (N, 1): the recent template's error, as a multiple of the network's own on that crop
    slips: Tensor  # (N, 4): and what is added to that, as a fraction of the crop
    trusted: Tensor  # (N,): the crop that gives this one's trusted template
    recent: Tensor  # (N,): and its recent one
    searched: Tensor  # the crops that are searched

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


class Sample(NamedTuple):
    """A crop, and the crops that give its templates."""

    view: View
    owner: int  # which object is in it; negative for one that gives no template
    trusted: int
    recent: int
    mixup: float = 0.0  # the chance of it


class Batches(Dataset[Batch]):
    """Batch number i of an endless stream. `objects` are drawn for each, from `sources` in proportion to `weights`."""

    def __init__(
        self, sources: list[list[Track]], weights: list[float], config: Config, objects: int, seed: int
    ) -> None:
        self.sources, self.weights = sources, np.divide(weights, sum(weights))
        self.config, self.objects, self.seed = config, objects, seed
        self.by_image: dict[Path, list[Annotation]] = defaultdict(list)
        for annotation in (each for source in sources for track in source for each in track.annotations):
            self.by_image[annotation.image].append(annotation)

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng([self.seed, number])
        drawn, samples = [self._draw(rng) for _ in range(self.objects)], list[Sample]()
        for owner, (track, annotation, cutouts) in enumerate(drawn):
            at = len(samples)
            if self.config.design == "paper":
                samples += [Sample(view, owner, at, at) for view in self._paper_pair(cutouts, rng)]
                continue
            others = [other[0] for other_track, _, other in drawn if other_track.scene != track.scene]
            camera = Camera.random(rng)
            # A still matches a copy of itself far better than a real object matches its own past.
            mixup = 0.5 if len(track.annotations) == 1 else 0.15
            cutouts, hugged = _convention(cutouts, rng)
            now, soon, far = self._moments(cutouts, hugged, others, camera, rng)
            for view, templates in ((now, (at + 2, at + 1)), (soon, (at + 2, at)), (far, (at, at + 1))):
                first, second = templates[::-1] if rng.random() < PINNED else templates
                samples.append(Sample(view, owner, first, second, mixup))
            if owner % 2:
                view, found = self._beside(annotation, cutouts[0], others, rng)
                view = view._replace(crop=camera.shoot(view.crop, rng))
                samples.append(Sample(view, owner if found else -1, at + 2, at + 1, mixup))
        if self.config.design == "paper":
            return _collate(samples, rng)._replace(searched=torch.arange(1, len(samples), 2))
        return _collate(_spoil(samples, rng), rng)

    def _draw(self, rng: Rng) -> tuple[Track, Annotation, list[Cutout]]:
        """An object now, a moment later and at some other time."""
        for _ in range(100):
            source = self.sources[rng.choice(len(self.sources), p=self.weights)]
            track = source[rng.integers(len(source))]
            length, gap = len(track.annotations), PAPER_GAP if self.config.design == "paper" else 3 * PAPER_GAP
            now = int(rng.integers(length))
            if length == 1:
                cutouts = [augment.cut_out(track.annotations[0], self.config.crop * rng.uniform(0.55, 1.0))] * 3
            else:
                far = rng.choice([i for i in range(max(now - gap + 1, 0), min(now + gap, length)) if i != now])
                soon = min(now + int(rng.integers(3)), length - 1) if length > 2 else now
                cutouts = [_cached_cut_out(track.annotations[i], self.config.crop * 0.7) for i in (now, soon, far)]
            found = [cutout for cutout in cutouts if cutout]
            # An object that fills its image teaches only where the padding starts.
            if len(found) == 3 and (found[0].filled < 0.55 or rng.random() < 0.25):
                return track, track.annotations[now], found
        raise ValueError("100 objects in a row had an empty label, or a mask of another size than its image.")

    def _paper_pair(self, cutouts: list[Cutout], rng: Rng) -> list[View]:
        scene, size = Scene(Pose()), self.config.crop
        template = scene.render(cutouts[0], augment.window_round(scene.truth(cutouts[0])), size)
        return [template, scene.render(cutouts[2], augment.paper_window(scene.truth(cutouts[2]), rng), size)]

    def _moments(
        self, cutouts: list[Cutout], hugged: bool, others: list[Cutout], camera: Camera, rng: Rng
    ) -> list[View]:
        still, outlined = cutouts[0].image is cutouts[2].image, hugged and cutouts[0].mask is not None
        # Unless the box follows a mask, a large turn would leave it unknown.
        amount = (1.0 if still else 0.5) if outlined else 0.3 if still else 0.15
        mirror, scenes, views = float(rng.choice((-1, 1))), [], []
        for cutout in cutouts[::2]:
            pose = augment.random_pose(rng, amount, mirror if rng.random() < (0.7 if still else 0.85) else -mirror)
            if outlined and rng.random() < 0.06:
                pose = replace(pose, angle=rng.uniform(-np.pi, np.pi))
            scenes.append(stage(cutout, pose, others, rng))
        for cutout, scene in zip(cutouts, (scenes[0], scenes[0].later(rng), scenes[1]), strict=True):
            if hugged and rng.random() < OVERFLOWS:  # the frame's edges are level
                cutout, scene = augment.overflowing(cutout, rng), Scene(Pose(mirror=scene.pose.mirror))
            view = scene.render(cutout, augment.tracker_window(scene.truth(cutout), rng), self.config.crop)
            views.append(view._replace(crop=camera.shoot(view.crop, rng), whole=hugged and (still or outlined)))
        return views

    def _beside(self, own: Annotation, cutout: Cutout, others: list[Cutout], rng: Rng) -> tuple[View, bool]:
        """A window that has slipped on to a neighbour or the background, and whether the object is still in it."""
        scene, size = Scene(Pose()), self.config.crop
        neighbours = [each for each in self.by_image[own.image] if each.box and own.box and each.box.iou(own.box) < 0.4]
        if neighbours and own.box and (other := neighbours[rng.integers(len(neighbours))]).box:
            shown = _share(own.box, other.box.scaled(WINDOW))
            sides = np.array(own.box[2:])
            shift, scale = np.subtract(other.box.centre, own.box.centre) / sides, other.box[2:] / sides
            if shown > 0.6 and scale.max() < 2:
                return scene.render(cutout, augment.window_round(scene.truth(cutout), shift, scale), size), True
            if shown < 0.25 and rng.random() < 0.8 and (neighbour := augment.cut_out(other, size * 0.7)):
                return scene.render(neighbour, augment.tracker_window(scene.truth(neighbour), rng), size), False
        scale = np.exp(rng.normal(-0.3, 0.25, (8, 2)))
        ways = rng.permuted([[1, rng.random()]] * 8, axis=1) * rng.choice((-1, 1), (8, 2))
        shifts, (low, high) = ways * (scale + rng.uniform(0.4, 0.7)), cutout.extent
        centres = (low + high) / 2 + shifts * (high - low)
        on_image = ((centres > 0) & (centres < cutout.image.shape[1::-1])).all(1)
        if on_image.any() or not others:
            window = augment.window_round(scene.truth(cutout), shifts[on_image.argmax()], scale[on_image.argmax()])
        else:
            cutout = augment.part_of(others[rng.integers(len(others))], rng)
            window = augment.tracker_window(scene.truth(cutout), rng)
        return View(scene.render(cutout, window, size).crop, np.zeros(4), None), False


def _share(box: Box, window: Box) -> float:
    inside = box.intersection(window)
    return inside.w * inside.h / (box.w * box.h)


def _convention(cutouts: list[Cutout], rng: Rng) -> tuple[list[Cutout], bool]:
    """The object as some labeller would box it, and whether that box hugs the whole of it."""
    chance = rng.random()
    if chance < ROUGH:
        return augment.roughly(cutouts, rng), False
    if chance < ROUGH + PARTS and cutouts[0] is cutouts[2]:
        return [augment.part_of(cutouts[0], rng)] * 3, False
    return cutouts, True


def _spoil(samples: list[Sample], rng: Rng) -> list[Sample]:
    """Give some crops no recent template, some a wrong one, and some only another object's."""
    spoiled = []
    for sample in samples:
        other, chance = samples[rng.integers(len(samples))], rng.random()
        if samples[other.trusted].owner == samples[sample.trusted].owner:
            other = sample
        if sample.view.whole and rng.random() < NEGATIVES:
            # Some keep their own recent template, as a tracker does that has long followed the wrong object.
            sample = sample._replace(
                trusted=other.trusted, recent=other.recent if rng.random() < 0.75 else sample.recent
            )
        if chance < NO_RECENT:
            sample = sample._replace(recent=sample.trusted)
        elif chance < NO_RECENT + WRONG_RECENT:
            sample = sample._replace(recent=other.recent)
        spoiled.append(sample)
    return spoiled


def _collate(samples: list[Sample], rng: Rng) -> Batch:
    views, count = [sample.view for sample in samples], len(samples)
    owner, trusted, recent, chances = map(np.array, list(zip(*samples, strict=True))[1:])
    boxed, blank = np.array([view.box[2] > view.box[0] for view in views]), np.zeros(views[0].crop.shape[:2], np.uint8)
    amounts = rng.uniform(0.2, 1.1, count) * (rng.random(count) < chances)
    mixup = amounts[:, None, None, None] * rng.uniform(0.4, 1.2, (count, 1, GRID // 2, GRID // 2))
    # Errors build up from frame to frame, so a recent template can be much further off than one pass is.
    mistaken = ((recent != trusted) & (rng.random(count) > EXACT_RECENT))[:, None]
    slips = rng.laplace(size=(count, 4)) * rng.choice((0.004, 0.015, 0.04), (count, 1), p=(0.4, 0.4, 0.2))
    arrays = (
        np.stack([view.crop for view in views]),
        np.array([view.box for view in views], np.float32),
        owner == owner[trusted],
        boxed,
        np.stack([blank if view.mask is None else view.mask for view in views]),
        np.array([view.mask is not None for view in views]) | ~boxed,
        mixup.clip(0, 0.85).repeat(2, 2).repeat(2, 3).astype(np.float32),
        (mistaken * rng.uniform(0.8, 2, (count, 1))).astype(np.float32),
        (mistaken * slips).astype(np.float32),
        trusted,
        recent,
        np.arange(count),
    )
    return Batch(*map(torch.from_numpy, arrays))


_cached_cut_out = lru_cache(CACHED_FRAMES)(augment.cut_out)
