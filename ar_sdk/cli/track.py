"""`ar-sdk track`."""

import argparse
import sys
import time
from functools import partial
from pathlib import Path
from typing import get_args

from ar_sdk.cli import options
from ar_sdk.cli.streaming import add_span, leave_a_core, open_source, progress
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.selection import select_boxes
from ar_sdk.trackers import runs
from ar_sdk.trackers.loop import Loop
from ar_sdk.trackers.recording import OutFormat, Recorder, choose_format


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("track", help="follow objects through a video")
    options.add_input(parser)
    parser.add_argument(
        "--box",
        type=options.box,
        action="append",
        metavar="X,Y,W,H",
        help="an object in the first frame; give it once for each object",
    )
    parser.add_argument("--select", action="store_true", help="draw the first boxes in a window")
    options.add_boxes(parser, "MOT rows on some frames, which start, renew and end objects", required=False)
    parser.add_argument("--out", type=Path, required=True, help="the text file to write, or - for standard output")
    parser.add_argument(
        "--out-format",
        choices=get_args(OutFormat),
        help="mot and jsonl have scores (default: jsonl for a .jsonl file, else xywh for one object and mot for many)",
    )
    options.add_pictures(parser)
    add_span(parser)
    options.add_tracker(parser)
    parser.add_argument("--no-refine", action="store_true", help="run the tracker alone")
    options.add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if sum(map(bool, (arguments.box, arguments.select, arguments.boxes))) != 1:
        raise ValueError("Say what to follow with one of --box X,Y,W,H, --select and --boxes FILE.")
    if arguments.masks and arguments.no_refine:
        raise ValueError("Masks come from the refiner: leave out --masks or --no-refine.")
    source, masks = open_source(arguments), bool(arguments.masks)
    file = options.read_boxes(arguments, source) if arguments.boxes else None
    if file is None and len(arguments.box or ()) < 2:
        leave_a_core(arguments, source)
    loop = Loop(partial(options.make_tracker, arguments, not arguments.no_refine), sparse=file is not None)
    if file is None:
        boxes = arguments.box or select_boxes(source.first.pixels)
        ids, steps = [*range(1, len(boxes) + 1)], runs.from_first_boxes(loop, source.read_ahead(), boxes, masks)
    else:
        ids, steps = file.table["id"].tolist(), runs.between_rows(loop, source.read_ahead(), file, masks)
    format = choose_format(arguments.out_format, arguments.out, many=file is not None or len(ids) > 1)
    inputs = filter(None, (Path(arguments.model), arguments.boxes, arguments.tracker_weights))
    began = time.perf_counter()
    with (
        Outputs(source, arguments.out, arguments.video, arguments.masks, *inputs) as outputs,
        progress(steps, source) as bar,
    ):
        recorder = Recorder(outputs, format, ids)
        for picture, sightings in bar:
            recorder.add(picture, sightings)
    rate = outputs.frames / (time.perf_counter() - began)
    dropped = f", and dropped {source.dropped} to keep up" if source.dropped else ""
    print(f"Tracked {outputs.frames} frames at {rate:.0f} a second{dropped}. Wrote {arguments.out}", file=sys.stderr)
