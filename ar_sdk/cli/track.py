"""`ar-sdk track`."""

import argparse
import copy
import sys
import time
from pathlib import Path

import numpy as np

from ar_sdk.cli import options
from ar_sdk.cli.streaming import leave_a_core, progress
from ar_sdk.core.boxes import Box, as_box
from ar_sdk.formats.text import format_number
from ar_sdk.io.drawing import draw
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.video import Source
from ar_sdk.trackers.base import Tracked, Tracking
from ar_sdk.trackers.follower import Follower


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("track", help="follow one object through a video")
    options.add_input(parser)
    parser.add_argument(
        "--box", type=options.box, required=True, metavar="X,Y,W,H", help="the object in the first frame"
    )
    parser.add_argument("--out", type=Path, required=True, help="the text file to write: x,y,w,h for each frame")
    options.add_pictures(parser)
    options.add_tracker(parser)
    parser.add_argument("--no-refine", action="store_true", help="run the tracker alone")
    options.add_model(parser)
    parser.set_defaults(run=run)


def _start(tracking: Tracking, pixels: np.ndarray, box: Box, with_mask: bool) -> Tracked:
    box = as_box(box, pixels.shape[1::-1])
    tracking.start(pixels, box)
    # A copy gives the first mask, so that asking for masks does not change the boxes.
    verdict = copy.deepcopy(tracking.refiner).judge(pixels, box) if tracking.refiner and with_mask else None
    return Tracked(box, None, verdict and verdict._replace(box=box))


def run(arguments: argparse.Namespace) -> None:
    if arguments.masks and arguments.no_refine:
        raise ValueError("Masks come from the refiner: leave out --masks or --no-refine.")
    source, box = Source(arguments.input), arguments.box
    leave_a_core(arguments, source)
    tracking = options.make_tracker(arguments, not arguments.no_refine)
    began = time.perf_counter()
    with (
        Outputs(source, arguments.out, arguments.video, arguments.masks, Path(arguments.model)) as outputs,
        progress(source.read_ahead(), source) as pictures,
    ):
        for picture in pictures:
            pixels, name = picture.pixels, picture.name
            tracked = tracking.advance(pixels) if outputs.frames else _start(tracking, pixels, box, bool(outputs.masks))
            box, result = tracked.box or box, None  # a frame without a box repeats the last one
            if outputs.masks:
                if tracked.verdict and tracking.refiner:
                    result = tracking.refiner.with_mask(pixels, tracked.verdict)
                outputs.masks.write(name, result.mask if result else np.zeros(pixels.shape[:2], bool))
            if outputs.video:
                coarse = None if isinstance(tracking, Follower) else tracked.coarse
                outputs.video.write(draw(pixels, result or box, coarse), picture)
            if outputs.text:
                outputs.text.write(",".join(map(format_number, box)) + "\n")
            outputs.frames += 1
    rate = outputs.frames / (time.perf_counter() - began)
    print(f"Tracked {outputs.frames} frames at {rate:.0f} a second. Wrote {arguments.out}", file=sys.stderr)
