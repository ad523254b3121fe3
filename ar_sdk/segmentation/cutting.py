"""SAM 2.1's masks of a frame's objects. Neighbours share one encoding of the image, which is most of the cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop, to_window
from ar_sdk.core.frames import Frame
from ar_sdk.engines.sam import SamFeatures, mask_box
from ar_sdk.engines.sam_backends import SIZE, SamBackend
from ar_sdk.segmentation.patches import CERTAIN, Patch, tidied
from ar_sdk.segmentation.proposals import covered

CONTEXT = 1.6
AMPLE, ENOUGH = 72, 20
"""In pixels of SAM's input. Objects share a window if that leaves each ample, and beyond two windows if enough."""
BIAS = 0.7
"""Added to the logits of a prompted mask. On an input this small, SAM leaves out what it is unsure of."""
WHOLE, PART = 0.8, 1.3
"""A remembered mask is a part if its box covers less of the detector's, and a prompt makes it this much larger."""
SURE = 1.5
"""The logit from which a prompted mask adds to a remembered one."""
JOINT = np.ones((5, 5), np.uint8)
MIN_QUALITY = 0.6
RECALLS = 2
"""How many objects SAM's memory is asked about in a frame. Each costs two thirds of an encoding."""


@dataclass
class SamMemory:
    """What SAM saw of an object in one frame. Most are never used, so each is encoded only when it is."""

    features: SamFeatures
    encoded: Sequence[np.ndarray] | None = None

    def encode(self, run: SamBackend) -> Sequence[np.ndarray]:
        self.encoded = self.encoded or run("memorise", *self.features)
        return self.encoded


class Cut(NamedTuple):
    patch: Patch
    memory: SamMemory | None = None
    mended: bool = False  # whether the earlier memories were of a part


class Reading(NamedTuple):
    logits: np.ndarray  # (side, side), over the window
    quality: float
    token: np.ndarray


class _Group(NamedTuple):
    window: Box
    smallest: float  # the least area of a box in it

    @property
    def detail(self) -> float:
        """The side of the smallest object in SAM's input, which squeezes a long window along its length."""
        area = max(self.window.w * self.window.h, max(self.window[2:]) ** 2 / 2.5)
        return SIZE * math.sqrt(self.smallest / area)

    def join(self, other: "_Group") -> "_Group":
        corners = np.array([self.window.corners, other.window.corners])
        window = Box.from_corners(*corners.min(0)[:2].tolist(), *corners.max(0)[2:].tolist())
        return _Group(window, min(self.smallest, other.smallest))


def plan_windows(boxes: Sequence[Box], frame_size: tuple[int, int]) -> list[Box]:
    """Few windows that hold all the boxes, each with some of its surroundings."""
    groups = []
    for box in boxes:
        w, h = max(box.w**0.7 * box.h**0.3, 0.85 * box.w), max(box.h**0.7 * box.w**0.3, 0.85 * box.h)
        window = Box.from_centre(*box.centre, w, h).scaled(CONTEXT).intersection(Box(0, 0, *frame_size))
        groups.append(_Group(window, box.w * box.h))
    while len(groups) > 1:
        one, other = max(combinations(groups, 2), key=lambda pair: pair[0].join(pair[1]).detail)
        if (joined := one.join(other)).detail < (ENOUGH if len(groups) > 2 else AMPLE):
            break
        groups = [each for each in groups if each is not one and each is not other] + [joined]
    return [each.window for each in groups]


def _is_in(patch: Patch, box: Box) -> bool:
    """Whether the mask is of what is in the box, or of a part of that."""
    return patch.area > 0 and (patch.box.iou(box) > 0.5 or covered(patch.box, box) > 0.8)


def _extended(logits: np.ndarray, others: np.ndarray) -> np.ndarray:
    """One mask with as much of another as is broadly joined to it. What only touches it is some other thing."""
    both = np.maximum(logits, others)
    cores = cv2.connectedComponents(cv2.erode((both > 0).view(np.uint8), JOINT))[1]
    joined = np.isin(cores, cores[logits > 0]) & (cores > 0)
    return np.where(cv2.dilate(joined.view(np.uint8), JOINT, iterations=2), both, logits)


class Cutter:
    """For one frame. `boxes` are where masks may be wanted, and a window is encoded only when one is."""

    def __init__(self, run: SamBackend, frame: Frame, boxes: Sequence[Box]) -> None:
        self._run, self._frame, self._windows = run, frame, plan_windows(boxes, frame.size)
        self._maps: dict[Box, list[np.ndarray]] = {}
        self.recalls = RECALLS  # that are left

    def _view(self, box: Box) -> tuple[Box, list[np.ndarray]]:
        """The closest view that holds the box."""
        holding = [each for each in self._windows if covered(box, each) > 0.98]
        window = min(holding or plan_windows([box], self._frame.size), key=lambda each: each.w * each.h)
        if window not in self._maps:
            self._maps[window] = self._run("encode", crop(self._frame, window, SIZE))
        return window, self._maps[window]

    def _paste(self, reading: Reading, box: Box) -> Cut:
        """From a reading of the box's view."""
        (window, maps), logits = self._view(box), tidied(reading.logits.astype(np.float32))
        memory = SamMemory(SamFeatures(maps[-1], 10 * logits[None], reading.token[None]))
        return Cut(Patch.of_logits(logits, window, self._frame.size, min(max(reading.quality, 0.0), 1.0)), memory)

    def _remembered(self, box: Box, memories: Sequence[SamMemory]) -> Reading | None:
        self.recalls -= 1
        fine, middle, top = self._view(box)[1]
        attended = self._run("attend", top, *(part for each in memories for part in each.encode(self._run)))
        logits, quality, tokens, presence = (each[0] for each in self._run("decode", fine, middle, *attended))
        best = quality.argmax()
        return Reading(logits[best], float(quality[best]), tokens[best]) if presence > 0.5 else None

    def _prompted(self, box: Box, expected: Patch | None) -> Reading:
        """SAM's readings range from a part to the whole. Favour those that reach the box's sides, and are expected."""
        window, maps = self._view(box)
        corners = np.array(to_window(box, window), np.float32)
        logits, quality, tokens = (each[0] for each in self._run("prompt", *maps, corners))
        side = logits.shape[-1]
        left, top, right, bottom = np.multiply(to_window(box.scaled(1.08), window), side)
        steps = np.arange(side)
        inside = ((steps > top - 1) & (steps < bottom))[:, None] & (steps > left - 1) & (steps < right)
        masks = (logits > 0) & inside
        fits = np.array([found.iou(box) if (found := mask_box(each, window)) else 0 for each in logits])
        crispness = (logits > 1).sum((1, 2)) / np.maximum((logits > -1).sum((1, 2)), 1)
        merits = fits + crispness + 0.5 * quality + 0.3 * masks.sum((1, 2)) / inside.sum()
        if expected:
            prior = expected.over(window, side) > 0.5
            merits += (masks & prior).sum((1, 2)) / np.maximum((masks | prior).sum((1, 2)), 1)
        weights, best = np.exp(8 * (merits - merits.max())), merits.argmax()
        blend = np.where(inside, np.average(logits, 0, weights) + BIAS, -CERTAIN)
        return Reading(blend, float(quality[best]), tokens[best])

    def recall(self, box: Box, memories: Sequence[SamMemory]) -> Cut | None:
        """The object of a first and a recent memory, if it is near the box."""
        found = self._remembered(box, memories)
        return found and self._paste(found, box)

    def cut(self, box: Box, expected: Patch | None = None, memories: Sequence[SamMemory] = ()) -> Cut:
        """The whole of what is in the box. The memories draw it better than a prompt does, if they find it there."""
        found = self._remembered(box, memories) if memories and self.recalls > 0 else None
        recalled = self._paste(found, box) if found and found.quality > MIN_QUALITY else None
        if not (found and recalled and _is_in(recalled.patch, box)):
            return self._paste(self._prompted(box, expected), box)
        if covered(box, recalled.patch.box) > WHOLE:
            return recalled
        more = _extended(found.logits, self._prompted(box, None).logits - BIAS - SURE)
        whole = self._paste(found._replace(logits=more), box)
        return whole._replace(mended=True) if whole.patch.area > PART * recalled.patch.area else recalled

    def adopt(self, patch: Patch) -> Cut:
        """A mask from elsewhere, with a memory of it."""
        memory, (window, _) = self.cut(patch.box, patch).memory, self._view(patch.box)
        assert memory
        logits = CERTAIN * (patch.over(window, memory.features.logits.shape[-1])[None] - 0.5)
        return Cut(patch, SamMemory(memory.features._replace(logits=logits)))
