"""Gaps with known truth for fitting `fill`'s smoother: stretches of real sequences, made harder and less familiar."""

import copy
import math
from collections.abc import Iterator

import cv2
import numpy as np

from ar_sdk.core.boxes import Box, overlaps
from ar_sdk.core.crops import resample
from ar_sdk.core.frames import as_frame
from ar_sdk.engines.base import Engine
from ar_sdk.io.video import Source
from ar_sdk.keyframes.gaps import Gap, cross, find_gaps

LENGTHS, LENGTH_SHARES = (4, 10, 18, 30, 60), (0.1, 0.4, 0.1, 0.34, 0.06)
FRAMES = 30
"""About this many frames of each scene are swept."""


def _smoothed(boxes: np.ndarray, frames: float) -> np.ndarray:
    return cv2.GaussianBlur(boxes, (1, 0), 0, sigmaY=frames, borderType=cv2.BORDER_REPLICATE)


def _drawn(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The boxes as another person might draw them: loose or round a part, with sizes that are seldom changed."""
    centres, sizes = truth[:, :2] + truth[:, 2:] / 2, truth[:, 2:]
    if rng.random() < 0.3:
        centres, sizes = centres + rng.normal(0, 0.07, 2) * sizes, sizes * np.exp(rng.normal(0, 0.18, 2))
    if rng.random() < 0.15:
        sizes = _smoothed(sizes, 6)
    return np.hstack([centres - sizes / 2, sizes])


def _straightened(truth: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Boxes that move as evenly as a pedestrian's, and the shift of each frame that puts the object in them."""
    even, sizes = _smoothed(truth, 1.5), _smoothed(truth[:, 2:], 20)
    if np.median(overlaps(truth * [0, 0, 1, 1], np.hstack([0 * sizes, sizes]))) < 0.75:
        return truth, np.zeros((len(truth), 2))
    centres, side = even[:, :2] + even[:, 2:] / 2, math.sqrt(sizes.mean(0).prod())
    speeds = rng.normal(0, [0.02, 0.004]) + rng.normal(0, rng.uniform(0, 0.002), centres.shape).cumsum(0)
    path = side * speeds.cumsum(0)
    path += centres.mean(0) - path.mean(0)
    return np.hstack([path - sizes / 2, sizes]), path - centres


def _occlude(pictures: list[np.ndarray], truth: np.ndarray, rng: np.random.Generator) -> list[Box]:
    """Move a look-alike, some background or a plain patch across the object, and return its boxes."""
    middle, kind = int(rng.uniform(0.25, 0.75) * len(truth)), rng.integers(4)
    x, y, w, h = truth[middle]
    size = np.ceil(np.array([w, h]) * rng.uniform((0.5, 0.8), (1.6, 1.6))).astype(int).tolist()
    picture, source = as_frame(pictures[0]), Box(*truth[0])
    if kind == 2:
        source = Box(*rng.uniform(0, 0.7, 2) * picture.size, *0.3 * np.array(picture.size))
    sprite, mask = resample(picture, source, size, 1)[:, ::-1], np.ones(size[::-1], np.uint8)
    if kind == 3:
        sprite[:] = rng.integers(0, 256, 3) if rng.random() < 0.5 else rng.choice([0, 128])
    elif rng.random() < 0.7:
        mask = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, size)
    own = (truth[-1, :2] - truth[0, :2]) / len(truth) * (rng.random() < 0.6)
    velocity, boxes = own + rng.choice([-1, 1]) * rng.uniform(1.5, 5) * np.array([w, 0]) / len(truth), []
    start = np.array([x + w / 2, y + h / 2 + rng.normal(0, 0.15) * h]) - np.array(size) / 2
    for index, pixels in enumerate(pictures):
        left, top = (start + (index - middle) * velocity).round().astype(int).tolist()
        place = pixels[max(top, 0) : max(top + size[1], 0), max(left, 0) : max(left + size[0], 0)]
        shown = np.s_[max(-top, 0) :, max(-left, 0) :], np.s_[: place.shape[0], : place.shape[1]]
        np.copyto(place, sprite[shown[0]][shown[1]], where=mask[shown[0]][shown[1]][..., None] > 0)
        boxes.append(Box(left, top, *size))
    return boxes


def _hide(pictures: list[np.ndarray], truth: np.ndarray, rng: np.random.Generator) -> None:
    """Cover the object or the whole frame with a colour or with noise, in some frames or in all."""
    first, last = sorted(rng.integers(0, len(truth), 2)) if rng.random() < 0.6 else (0, len(truth))
    scale, colour = float(rng.choice([1.1, 1.5, 1000])), rng.choice([0, 128, rng.integers(256)])
    cover = rng.integers(0, 256, pictures[0].shape, np.uint8) if rng.random() < 0.25 else 0 * pictures[0] + colour
    for pixels, box in zip(pictures[first:last], truth[first:last], strict=True):
        left, top, right, bottom = (max(round(side), 0) for side in Box(*box).scaled(scale).corners)
        pixels[top:bottom, left:right] = cover[top:bottom, left:right]


def _frames(source: Source, numbers: np.ndarray, shifts: np.ndarray, scale: float) -> Iterator[np.ndarray]:
    for picture, shift in zip(Source([source.images[number] for number in numbers]), shifts, strict=True):
        size = [round(side * scale) for side in picture.frame.size]
        pixels = cv2.resize(picture.pixels, size, interpolation=cv2.INTER_AREA if scale <= 0.5 else cv2.INTER_LINEAR)
        matrix = np.hstack([np.eye(2), (shift * scale)[:, None]])
        yield cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE) if shift.any() else pixels


def record(
    engine: Engine, source: Source, truth: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[Gap, np.ndarray]]:
    """One random scene's swept gaps, each with the true boxes from its start to its end."""
    length, stride = int(rng.choice(LENGTHS, p=LENGTH_SHARES)), rng.choice([1, 1, 1, 2, 3])
    numbers = np.arange(len(truth))[rng.integers(stride) :: stride][:: rng.choice([1, -1])]
    numbers = numbers[rng.integers(max(len(numbers) - 3 * length - FRAMES, length)) :][: 4 * length + FRAMES + 1]
    if len(numbers) <= length or np.isnan(truth[numbers]).any():
        return
    boxes, shifts = _drawn(truth[numbers], rng), np.zeros((len(numbers), 2))
    if straight := rng.random() < 0.25:
        boxes, shifts = _straightened(boxes, rng)
    count, total = min(max(FRAMES // length, 1), 3, (len(numbers) - 1) // length), (len(numbers) - 1) // length
    first = length * int(rng.integers(total - count + 1))
    swept = slice(first, first + count * length + 1)

    side = math.sqrt(boxes[swept, 2:].prod(1).min())
    scale = min(1, (rng.uniform(18, 40) if rng.random() < 0.2 else 110) / side)
    pictures, boxes = list(_frames(source, numbers[swept], shifts[swept], scale)), boxes * scale
    if not straight and rng.random() < 0.7:  # the network may have been trained on this sequence
        pictures, boxes = [cv2.transpose(each) for each in pictures], boxes[:, [1, 0, 3, 2]]
    if rng.random() < 0.4:
        pictures = [cv2.cvtColor(each, cv2.COLOR_RGB2BGR) for each in pictures]
    if not all(Box(*box).touches(pictures[0].shape[1::-1]) for box in boxes[swept]):
        return

    marks = range(len(boxes))[swept if rng.random() < 0.15 else slice(None)][::length]
    keyframes: dict[int, Box | None] = {mark - first: Box(*boxes[mark].tolist()) for mark in marks}
    gaps = [gap for gap in find_gaps(0, keyframes) if 0 <= gap.start < count * length]
    boxes, occluded = boxes[swept], rng.random() < (0.7 if straight else 0.15)
    if occluded:
        others = _occlude(pictures, boxes, rng)
        if rng.random() < 0.6:
            gaps += [Gap(1, gap.start, gap.end, others[gap.start], others[gap.end]) for gap in gaps]
    elif rng.random() < 0.12:
        for gap in gaps:
            _hide(pictures[gap.start + 1 : gap.end], boxes[gap.start + 1 : gap.end], rng)
    elif rng.random() < 0.08:
        gaps = [Gap(0, gap.start, gap.end, gap.first, None) for gap in gaps]
    for gap in cross(engine, map(as_frame, pictures), gaps):
        if gap.id == 0:
            gap.forward.template = gap.backward.template = None
            yield copy.copy(gap), boxes[gap.start : gap.end + 1]
