"""The evaluation as one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Iterable
from html import escape
from itertools import islice
from typing import Any

import cv2
import numpy as np

from ar_sdk.core.boxes import Box, overlaps
from ar_sdk.core.crops import crop, to_window
from ar_sdk.core.frames import as_frame
from ar_sdk.evaluation.metrics import OVERLAPS
from ar_sdk.evaluation.runs import Outcome
from ar_sdk.evaluation.summary import HARM, table
from ar_sdk.io import drawing
from ar_sdk.io.images import read_image

FRAMES_SHOWN = 4
SIDE = 300
TRUTH = (255, 214, 0)
COLOURS = {"before": "#d32f2f", "after": "#00874a"}
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f23; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #dde1e5 }
td:first-child, th:first-child { text-align: left; padding-left: 0; overflow-wrap: anywhere }
.row { display: flex; flex-wrap: wrap; gap: 1rem 2rem; align-items: center }
.frames { display: grid; grid-template-columns: repeat(auto-fill, minmax(13rem, 1fr)); gap: 1rem }
figure { margin: 0 } img { width: 100% } figcaption { font-size: 13px; overflow-wrap: anywhere }
svg { width: 24rem; max-width: 100%; font-size: 11px } li { white-space: pre-wrap }
"""


def _table(rows: Iterable[list[str]]) -> str:
    lines = ("".join(f"<{'td' if i else 'th'}>{escape(cell)}" for cell in row) for i, row in enumerate(rows))
    return f"<table><tr>{'<tr>'.join(lines)}</table>"


def _plot(summary: dict[str, Any]) -> str:
    parts = ['<text x="190" y="256" text-anchor="middle">Overlap threshold</text>']
    parts.append('<text transform="translate(9 120) rotate(-90)" text-anchor="middle">Frames above it, %</text>')
    for i in range(6):
        x, y = 40 + 60 * i, 220 - 40 * i
        parts.append(f'<path d="M40 {y}h300M{x} 20v200" stroke="#dde1e5"/>')
        parts.append(f'<text x="35" y="{y + 4}" text-anchor="end">{20 * i}</text>')
        parts.append(f'<text x="{x}" y="236" text-anchor="middle">{i / 5:g}</text>')
    for row, name in enumerate(name for name in COLOURS if name in summary):
        curve = zip(OVERLAPS, summary[name]["success_curve"], strict=True)
        points = " ".join(f"{40 + 300 * x:.0f},{220 - 2 * y:.1f}" for x, y in curve)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[name]}" stroke-width="2.5"/>')
        parts.append(
            f'<text x="48" y="{196 + 16 * row}" fill="{COLOURS[name]}">{name} {summary[name]["success"]:.1f}</text>'
        )
    return f'<svg viewBox="0 0 350 262" role="img" aria-label="Success plot">{"".join(parts)}</svg>'


def _merit(outcome: Outcome) -> np.ndarray:
    """Each frame's gain in IoU, or its IoU if there is no unrefined run. NaN where it is not scored."""
    before, after = (
        overlaps(outcome.runs[name].boxes, outcome.truth) if name in outcome.runs else 0 for name in COLOURS
    )
    return np.where((outcome.truth[:, 2] > 0) & (np.arange(len(outcome.truth)) > 0), after - before, np.nan)


def _figure(outcome: Outcome, index: int) -> str:
    source, truth = outcome.sequence.source(), Box(*outcome.truth[index])
    pixels = read_image(source.images[index]) if source.images else next(islice(source, index, None)).pixels
    window = Box.from_centre(*truth.centre, *[2.2 * max(truth.w, truth.h)] * 2)
    image, figures = crop(as_frame(pixels), window, SIDE), []
    boxes = {name: Box(*run.boxes[index]) for name, run in outcome.runs.items()}
    for name, box in {"truth": truth, **boxes}.items():
        colour = {"truth": TRUTH, "before": drawing.COARSE, "after": drawing.REFINED}[name]
        if box.w > 0:
            drawing.draw_box(image, Box.from_corners(*np.multiply(to_window(box, window), SIDE)), colour, thickness=2)
        figures += [f"{name} {box.iou(truth) if box.w > 0 else 0:.2f}"] * (name != "truth")
    data = base64.b64encode(cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()).decode()
    caption = escape(f"{outcome.sequence.name}, frame {index + 1}: IoU {', '.join(figures)}")
    return (
        f'<figure><img alt="{caption}" src="data:image/jpeg;base64,{data}"><figcaption>{caption}</figcaption></figure>'
    )


def _gallery(outcomes: list[Outcome], sign: int) -> str:
    """The most extreme frame of each of the most extreme sequences."""
    merits = sorted(((sign * _merit(each), each) for each in outcomes), key=lambda pair: -np.nanmax(pair[0]))
    return (
        f"<div class=frames>{''.join(_figure(each, int(np.nanargmax(m))) for m, each in merits[:FRAMES_SHOWN])}</div>"
    )


def render(summary: dict[str, Any], outcomes: list[Outcome]) -> str:
    scored = [each for each in outcomes if each.sequence.name in summary["sequences"]]
    settings = ", ".join(f"{name} {value}" for name, value in summary["settings"].items() if value is not None)
    body = ["<h1>ar-sdk evaluation</h1>", f"<p>{len(scored)} sequences scored. Settings: {escape(settings)}.</p>"]
    if summary["failed"]:
        items = "".join(f"<li>{escape(f'{name}: {error}')}</li>" for name, error in summary["failed"].items())
        body.append(f"<h2>Sequences that could not be run</h2><ul>{items}</ul>")
    if scored:
        body.append(f"<div class=row>{_table(table(summary))}{_plot(summary)}</div>")
        if "worse" in summary:
            body.append(
                f"<p>Lost over {HARM:g} points of success: {escape(', '.join(summary['worse']) or 'none')}.</p>"
            )
        body += [
            "<h2>Best frames</h2><p>Yellow is the truth, red is before, and green is after.</p>",
            _gallery(scored, 1),
        ]
        body += ["<h2>Worst frames</h2>", _gallery(scored, -1), "<h2>Success in each sequence</h2>"]
        rows = [
            [name, *(f"{each['success']:.1f}" for each in row.values())] for name, row in summary["sequences"].items()
        ]
        body.append(_table([["Sequence", *map(str.capitalize, scored[0].runs)], *rows]))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>ar-sdk evaluation</title><style>{STYLE}</style>{''.join(body)}</html>"
    )
