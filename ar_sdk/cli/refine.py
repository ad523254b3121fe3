"""`ar-sdk refine`."""

import argparse
import csv
import io
import re
import sys
from pathlib import Path
from typing import get_args

import numpy as np

from ar_sdk.cli import options
from ar_sdk.cli.streaming import leave_a_core, progress
from ar_sdk.formats.box_files import NUMBER, BoxFile, Layout, read_box_file
from ar_sdk.io import drawing
from ar_sdk.io.masks import MAX_LABEL
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.video import Source
from ar_sdk.refinement.refiner import MultiRefiner
from ar_sdk.refinement.replay import Refined, refine_stored


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("refine", help="tighten stored boxes, with no tracker")
    options.add_input(parser)
    parser.add_argument("--boxes", type=Path, required=True, help="one object's boxes, a line a frame, or a MOT file")
    parser.add_argument("--out", type=Path, required=True, help="the file to write, with the same columns")
    parser.add_argument("--format", choices=get_args(Layout), help="what the numbers are, if the file does not show it")
    options.add_pictures(parser)
    options.add_model(parser)
    parser.set_defaults(run=run)


def _line(cells: list[str]) -> str:
    """One CSV line. Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    text = io.StringIO()
    safe = ["'" + cell if re.match(r"[=+\-@].", cell) and not NUMBER.fullmatch(cell) else cell for cell in cells]
    csv.writer(text, lineterminator="\n").writerow(safe)
    return text.getvalue()


def _labels(file: BoxFile) -> dict[int, int]:
    """Each id's index in the masks: the id itself, if all of them fit, and else its rank, counted round."""
    ids = sorted({row.id for row in file.rows})
    fit = ids[0] >= 1 and ids[-1] <= MAX_LABEL
    return {each: each if fit else 1 + rank % MAX_LABEL for rank, each in enumerate(ids)}


def _paint(pixels: np.ndarray, objects: list[Refined], many: bool) -> np.ndarray:
    image = pixels.copy()
    for row, box, result in objects:
        colour = drawing.colour_of(row.id)
        if result:
            drawing.draw_mask(image, result.mask, colour)
        drawing.draw_box(image, row.box, drawing.COARSE)
        drawing.draw_box(image, box, colour, str(row.id) if many else "")
    return image


def run(arguments: argparse.Namespace) -> None:
    source, file = Source(arguments.input), read_box_file(arguments.boxes, arguments.format)
    if not file.many:
        leave_a_core(arguments, source)
    refiner: MultiRefiner = MultiRefiner(**options.model_settings(arguments))
    masks = bool(arguments.masks) or file.convention == "polygon"
    frames = refine_stored(source, file, refiner, masks, ahead=True)
    labels, done, written = _labels(file), {}, 0
    with (
        Outputs(
            source, arguments.out, arguments.video, arguments.masks, arguments.boxes, Path(arguments.model)
        ) as outputs,
        progress(frames, source) as bar,
    ):
        assert outputs.text
        outputs.text.write(_line(file.header) if file.header else "")
        for picture, objects, _ in bar:
            if outputs.masks:
                image = np.zeros(picture.pixels.shape[:2], np.uint8)
                for row, _, result in sorted(objects, key=lambda each: -each.box.w * each.box.h):
                    image[result.mask if result else False] = labels[row.id]
                outputs.masks.write(picture.name, image)
            if outputs.video:
                outputs.video.write(_paint(picture.pixels, objects, file.many), picture)
            for row, box, result in objects:
                if box != row.box:
                    done[row.line] = file.cells_with(row, box, result.rotated_box if result else None)
            outputs.frames += 1
            while (
                written < len(file.rows) and (row := file.rows[written]).frame < outputs.frames
            ):  # in the file's order
                outputs.text.write(_line(done.pop(row.line, row.cells)))
                written += 1
    print(f"Refined {outputs.frames} frames. Wrote {arguments.out}", file=sys.stderr)
