"""Draws results on frames."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box
from ar_sdk.core.frames import ColorOrder, as_frame
from ar_sdk.core.results import Result, Segmentation

Colour = tuple[int, int, int]
REFINED: Colour = (0, 230, 118)
COARSE: Colour = (255, 82, 82)
COLOURS: list[Colour] = [REFINED, (41, 182, 246), (255, 202, 40), (224, 64, 251), (255, 112, 67), (24, 255, 255)]


def colour_of(id: int) -> Colour:
    return COLOURS[(id - 1) % len(COLOURS)]


def draw_box(image: np.ndarray, box: Any, colour: Colour, label: str = "", thickness: int | None = None) -> None:
    """Draw on `image` itself."""
    left, top, right, bottom = (round(min(max(value, -1e4), 1e5)) for value in Box(*map(float, box)).corners)
    thickness = thickness or max(round(max(image.shape) / 480), 1)
    cv2.rectangle(image, (left, top), (right - 1, bottom - 1), colour, thickness)
    if label:
        place = max(left, 0) + 2, max(top - 3 * thickness, 10 * thickness)
        cv2.putText(
            image, label, place, cv2.FONT_HERSHEY_SIMPLEX, 0.3 * thickness, colour, (thickness + 1) // 2, cv2.LINE_AA
        )


def draw_mask(image: np.ndarray, mask: np.ndarray, colour: Colour) -> None:
    """Tint `image` itself."""
    x, y, w, h = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    region, inside = image[y : y + h, x : x + w], mask[y : y + h, x : x + w]
    region[inside] = region[inside] * 0.6 + np.multiply(colour, 0.4)


class Mark(NamedTuple):
    """One object to paint. With no box, it is named as absent."""

    id: int
    box: Box | None
    coarse: Box | None = None
    mask: np.ndarray | None = None
    label: str = ""


def paint(pixels: np.ndarray, marks: Iterable[Mark]) -> np.ndarray:
    """A copy of an RGB frame with each object in its id's colour, and any coarse box in red."""
    image, absent = pixels.copy(), []
    for id, box, coarse, mask, label in marks:
        if mask is not None:
            draw_mask(image, mask, colour_of(id))
        if coarse is not None:
            draw_box(image, coarse, COARSE)
        if box is None:
            absent.append(label)
        else:
            draw_box(image, box, colour_of(id), label)
    if absent:
        scale = max(max(image.shape) / 960, 0.4)
        text, place = f"{', '.join(absent)} absent".strip(), (round(12 * scale), round(30 * scale))
        cv2.putText(image, text, place, cv2.FONT_HERSHEY_SIMPLEX, scale, COARSE, round(2 * scale), cv2.LINE_AA)
    return image


def draw(
    frame: Any, result: Result | Segmentation | Any, coarse_box: Any = None, *, color_order: ColorOrder = "rgb"
) -> np.ndarray:
    """A uint8 copy of the frame with a box, a `Result` or a `Segmentation` on it, and any coarse box in red."""
    image = np.array(as_frame(frame, color_order).rgb(), order="C")
    if coarse_box is not None:
        draw_box(image, coarse_box, COARSE)
    if isinstance(result, Segmentation):
        for each in result.objects:
            draw_mask(image, each.mask, colour_of(each.id))
            draw_box(image, each.box, colour_of(each.id), f"{each.id} {each.label or ''}")
    elif isinstance(result, Result):
        draw_mask(image, result.mask, REFINED)
        draw_box(image, result.box, REFINED, f"{result.score:.2f}" if result.present else "absent")
    else:
        draw_box(image, result, REFINED)
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if color_order == "bgr" else image
