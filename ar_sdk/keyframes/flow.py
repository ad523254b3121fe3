"""How the pixels in a box move from one frame to the next. It knows nothing of objects, so it errs in other ways."""

from typing import NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.crops import crop
from ar_sdk.keyframes.views import View

SIZE, WINDOW = 64, 4 / 3
SAMPLED = np.s_[11:54:6, 11:54:6]
PIXELS = np.stack(np.meshgrid(np.arange(SIZE), np.arange(SIZE)), -1)[SAMPLED].reshape(-1, 2)
POINTS = WINDOW * ((PIXELS + 0.5) / SIZE - 0.5)
"""From the box's centre, in units of its sides."""
CENTRAL = np.exp(-4 * np.square(POINTS).sum(1))


class Patch(NamedTuple):
    box: Box
    pixels: np.ndarray


def cut_patch(view: View, box: Box) -> Patch:
    pixels = cv2.cvtColor(crop(view.frame, view.inwards(box.scaled(WINDOW)), SIZE), cv2.COLOR_RGB2GRAY)
    pixels = cv2.convertScaleAbs(pixels, alpha=100 / (cv2.mean(pixels)[0] + 1))
    return Patch(box, cv2.flip(pixels, 1) if view.mirrored else pixels)


def motion(before: Patch, after: Patch) -> tuple[float, ...]:
    """The shift in pixels and the growth of what is in `before`'s box, across and down, and its points' scatter."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(1)
    field = flow.calc(before.pixels, after.pixels, None)  # type: ignore[call-overload]
    moved = POINTS + field[SAMPLED].reshape(-1, 2) * (WINDOW / SIZE)
    size = np.array(before.box[2:])
    moves = (moved * after.box[2:] + after.box.centre - before.box.centre) / size - POINTS
    residuals = moves - moves.mean(0)
    for _ in range(3):  # least squares, in which the points that move with most others count for more
        errors = np.square(residuals).sum(1)
        scatter = np.sort(errors)[len(errors) // 2] + 1e-9
        weights = CENTRAL / (errors + scatter)
        weights /= weights.sum()
        middle, mean = weights @ POINTS, weights @ moves
        points, about = POINTS - middle, moves - mean
        growth = weights @ (points * about) / (weights @ np.square(points))
        residuals = about - growth * points
    return (*(mean - growth * middle) * size, *growth, scatter**0.5)
