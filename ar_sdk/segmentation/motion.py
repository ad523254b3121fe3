"""Motion saliency: optical flow, less the camera's own motion."""

from collections.abc import Iterable

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import reframe, resample, to_frame, to_window
from ar_sdk.core.frames import Frame
from ar_sdk.segmentation.patches import Patch

AREA = 240 * 427
NOISE = 0.6
"""In pixels of the thumbnail: residual motion up to this is taken for the flow's own error."""
MIN_BLOB, MAX_BLOB = 0.003, 0.3
"""The shares of the frame between which a moving region may be an object."""


def thumbnail(frame: Frame) -> np.ndarray:
    scale = (AREA / (frame.size[0] * frame.size[1])) ** 0.5
    size = max(round(frame.size[0] * scale), 32), max(round(frame.size[1] * scale), 32)
    return cv2.cvtColor(resample(frame, Box(0, 0, *frame.size), size, 1 + (scale < 0.4)), cv2.COLOR_RGB2GRAY)


def places(image: np.ndarray) -> np.ndarray:
    """Each pixel's own x and y: (H, W, 2)."""
    return np.indices(image.shape, np.float32)[::-1].transpose(1, 2, 0).copy()


def flow(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """From each pixel of one grey image to where it was in the other."""
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(current, previous, None)  # type: ignore[call-overload]


def warp(image: np.ndarray, there: np.ndarray) -> np.ndarray:
    return cv2.remap(image, there[..., 0], there[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


class Motion:
    """How surely each pixel of the current frame moves against the background, from 0 to 1."""

    def __init__(self, previous: np.ndarray | None, current: np.ndarray, frame_size: tuple[int, int]) -> None:
        self.frame, self.saliency = Box(0, 0, *frame_size), np.zeros(current.shape, np.float32)
        self.known, self._explained = previous is not None, np.zeros(current.shape, np.float32)
        if previous is None:
            return
        here = places(current)
        there = here + flow(current, previous)
        camera, _ = cv2.findHomography(
            here[4::8, 4::8].reshape(-1, 2), there[4::8, 4::8].reshape(-1, 2), cv2.RANSAC, 1.0
        )
        if camera is None:
            return
        expected = cv2.perspectiveTransform(here, camera)
        residual = np.linalg.norm(there - expected, axis=2)
        # Where a surface is flat the flow is a guess, so ask too that the camera's motion fails to explain the pixels.
        changed = cv2.absdiff(current, warp(previous, expected))
        evidence = (cv2.blur(changed.astype(np.float32), (15, 15)) / 5).clip(0, 1)
        self._explained = changed - 2 * cv2.absdiff(current, warp(previous, there)).astype(np.float32)
        inside = ((expected >= 0) & (expected < current.shape[::-1])).all(2)
        floor = NOISE + 2 * float(np.median(residual))
        self.saliency = (residual / floor - 1).clip(0, 1) * evidence * inside

    def _mean(self, box: Box) -> tuple[float, int]:
        corners = np.multiply(to_window(box, self.frame), self.saliency.shape[::-1] * 2).round().clip(0).astype(int)
        region = self.saliency[corners[1] : corners[3], corners[0] : corners[2]]
        return float(region.sum()), region.size

    def of(self, box: Box) -> float:
        """How much more the box moves than the ring round it. Parallax moves both alike."""
        (inner, inner_size), (outer, outer_size) = self._mean(box), self._mean(box.scaled(1.8))
        return max(inner / max(inner_size, 1) - (outer - inner) / max(outer_size - inner_size, 1), 0.0)

    def discount(self, patches: Iterable[Patch]) -> None:
        """Leave out the motion of objects that are followed already, which would pass for that of those behind them."""
        known = np.zeros_like(self.saliency)
        for patch in patches:
            mask = patch.mask.view(np.uint8)
            known += reframe(mask, patch.box, self.frame, known.shape[::-1], cv2.BORDER_CONSTANT)
        self.saliency[cv2.dilate(known, np.ones((15, 15), np.uint8)) > 0] = 0

    def carries(self, patch: Patch) -> bool:
        """Whether most of the mask moves, and takes its looks along. Light and ripples change theirs instead."""
        side = 64
        inside = (patch.over(patch.box, side) > 0.5).view(np.uint8)
        saliency, explained = (
            cv2.mean(reframe(each, self.frame, patch.box, (side, side)), inside)[0]
            for each in (self.saliency, self._explained)
        )
        return saliency > 0.6 and explained > 0

    def regions(self) -> list[Box]:
        """The boxes of moving regions that stand clear of the frame's edge."""
        moving = cv2.morphologyEx((self.saliency > 0.5).view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        height, width = moving.shape
        return [
            to_frame([x / width, y / height, (x + w) / width, (y + h) / height], self.frame)
            for x, y, w, h, area in cv2.connectedComponentsWithStats(moving)[2][1:].tolist()
            if MIN_BLOB < area / moving.size < MAX_BLOB and min(x, y, width - x - w, height - y - h) > 4
        ]
