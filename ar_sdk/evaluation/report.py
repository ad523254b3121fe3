"""The evaluation as one HTML page that needs no other file, no script and no network."""

import base64
from importlib import resources
from typing import Any, NamedTuple

import cv2
import numpy as np

from ar_sdk.core.boxes import Box, overlaps
from ar_sdk.core.crops import crop, to_window
from ar_sdk.evaluation.runs import Outcome
from ar_sdk.evaluation.summary import HARM, Summary, comparison_table, headline_table, protocol_of
from ar_sdk.io import drawing

FRAMES_SHOWN = 4
SIDE = 300
TRUTH = (255, 214, 0)
COLOURS = {"before": drawing.COARSE, "after": drawing.REFINED}


class Example(NamedTuple):
    """One frame, cut to its object, with the boxes drawn."""

    sequence: str
    frame: int
    overlaps: dict[str, float]
    jpeg: str  # in base 64


def _merit(outcome: Outcome, truth: np.ndarray) -> np.ndarray:
    """Each frame's gain in IoU, or its IoU if there is no unrefined run. NaN where it is not scored."""
    before, after = (overlaps(outcome.runs[name].boxes, truth) if name in outcome.runs else 0 for name in COLOURS)
    return np.where((truth[:, 2] > 0) & (np.cumsum(truth[:, 2] > 0) > 1), after - before, np.nan)


def _example(outcome: Outcome, index: int, truth: Box) -> Example:
    window = Box.from_centre(*truth.centre, *[2.2 * max(truth.w, truth.h)] * 2)
    image = crop(next(iter(outcome.sequence.source(index))).frame, window, SIDE)
    boxes = {name: Box(*outcome.runs[name].boxes[index]) for name in COLOURS if name in outcome.runs}
    for box, colour in [(truth, TRUTH), *((box, COLOURS[name]) for name, box in boxes.items() if box.w > 0)]:
        drawing.draw_box(image, Box.from_corners(*np.multiply(to_window(box, window), SIDE)), colour, thickness=2)
    jpeg = base64.b64encode(cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()).decode()
    ious = {name: box.iou(truth) if box.w > 0 else 0 for name, box in boxes.items()}
    return Example(outcome.sequence.name, index + 1, ious, jpeg)


def _gallery(outcomes: list[Outcome], sign: int) -> list[Example]:
    """The most extreme frame of each of the most extreme sequences that have one object."""
    peaks = []
    for each in outcomes:
        if each.tallies and each.truth is not None:
            index = int(np.nanargmax(merit := sign * _merit(each, each.truth)))
            peaks.append((merit[index], each, index, Box(*each.truth[index])))
    return [_example(*peak[1:]) for peak in sorted(peaks, key=lambda peak: -peak[0])[:FRAMES_SHOWN]]


def render(summary: Summary, outcomes: list[Outcome]) -> str:
    import jinja2

    values: dict[str, Any] = {"summary": summary, "harm": HARM}
    if summary["sequences"]:
        values |= {
            "protocol": protocol_of(summary),
            "headline": list(headline_table(summary)),
            "comparison": list(comparison_table(summary)),
            "galleries": {"Best": _gallery(outcomes, 1), "Worst": _gallery(outcomes, -1)},
        }
    source = (resources.files("ar_sdk.evaluation") / "report.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(values)
