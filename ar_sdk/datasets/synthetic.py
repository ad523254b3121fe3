"""A made-up clip with exact ground truth, and a deliberately simple tracker, for the demo, the benchmark and tests."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box

SIZE = (854, 480)


class Shot(NamedTuple):
    pixels: np.ndarray
    box: Box
    mask: np.ndarray


def _texture(rng: np.random.Generator, colours: list[tuple[int, int, int]], size: tuple[int, int]) -> np.ndarray:
    """Clouds of noise at several scales, coloured from a gradient."""
    noise = sum(
        cv2.resize(rng.normal(size=(n, 2 * n)), size, interpolation=cv2.INTER_CUBIC) / n**0.6 for n in (4, 12, 36, 108)
    )
    levels = cv2.normalize(np.asarray(noise), None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)  # type: ignore[call-overload]
    palette = cv2.resize(np.array([colours], np.uint8), (256, 1))[0]
    return palette[levels]


def _fish(phase: float) -> np.ndarray:
    """An outline (points, 2) about one unit long, whose tail beats with `phase`."""
    along = np.array([-0.5, -0.45, -0.35, -0.2, -0.1, 0.0, 0.08, 0.2, 0.3, 0.38, 0.5])
    half = np.array([0.02, 0.1, 0.18, 0.23, 0.3, 0.29, 0.18, 0.11, 0.06, 0.13, 0.24])
    spine = 0.12 * np.sin(phase - 4 * along) * (along + 0.5) ** 2
    return np.vstack([np.stack([-along, spine - half], 1), np.stack([-along, spine + half], 1)[::-1]])


def clip(frames: int = 90, seed: int = 0) -> Iterator[Shot]:
    """A fish that swims across a sea bed, turning and coming closer. Past 90 frames it swims back."""
    rng = np.random.default_rng(seed)
    bed = _texture(rng, [(8, 40, 70), (20, 95, 120), (70, 140, 130), (150, 175, 140)], (SIZE[0] + 100, SIZE[1]))
    for _ in range(25):
        centre, axes = rng.integers(0, bed.shape[1::-1]).tolist(), rng.integers(6, 30, 2).tolist()
        cv2.ellipse(
            bed, centre, axes, 0, 0, 360, (rng.uniform(0.5, 1.4) * np.array([60, 100, 105])).tolist(), -1, cv2.LINE_AA
        )
    bed = cv2.GaussianBlur(bed, (0, 0), 1.2)
    skin = _texture(rng, [(150, 40, 10), (240, 110, 20), (255, 190, 70)], (256, 256))
    for x in (90, 140, 185):
        cv2.ellipse(skin, (x - 40, 128), (40, 110), 0, -70, 70, (250, 245, 235), 11, cv2.LINE_AA)
    cv2.circle(skin, (222, 116), 8, (15, 15, 25), -1, cv2.LINE_AA)
    for index in range(frames):
        t = 1 - abs(index / 90 % 2 - 1)
        length, angle = 110 + 150 * t, 0.65 * np.sin(7 * t)
        turn = length * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        centre = np.array([150 + 520 * t, 290 - 60 * np.cos(7 * t)])
        alpha = np.zeros(SIZE[::-1], np.uint8)
        cv2.fillPoly(
            alpha, [np.rint(16 * (_fish(0.5 * index) @ turn.T + centre)).astype(np.int32)], (255,), cv2.LINE_AA, 4
        )
        placing = np.hstack([turn / 256, (centre - turn.sum(1) / 2)[:, None]])
        fish, weight = cv2.warpAffine(skin, placing, SIZE, borderMode=cv2.BORDER_REFLECT), alpha / np.float32(255)
        pixels = cv2.blendLinear(fish, bed[:, round(100 * t) :][:, : SIZE[0]], weight, 1 - weight)
        mask = alpha > 127
        yield Shot(pixels, Box(*map(float, cv2.boundingRect(mask.view(np.uint8)))), mask)


class TemplateTracker:
    """Matches a slowly updated copy of the first box. Like many simple trackers, it never changes the box's size."""

    def initialize(self, frame: np.ndarray, box: Box) -> None:
        self._centre, self._size = box.centre, (round(box.w), round(box.h))
        self._template = cv2.getRectSubPix(frame, self._size, self._centre).astype(np.float32)

    def track(self, frame: np.ndarray) -> Box:
        (w, h), reach = self._size, 20
        window = cv2.getRectSubPix(frame, (w + 2 * reach, h + 2 * reach), self._centre).astype(np.float32)
        x, y = cv2.minMaxLoc(cv2.matchTemplate(window, self._template, cv2.TM_CCOEFF_NORMED))[3]
        self._centre = self._centre[0] + x - reach, self._centre[1] + y - reach
        self._template += 0.15 * (window[y : y + h, x : x + w] - self._template)
        return Box.from_centre(*self._centre, float(w), float(h))
