"""`ar-sdk refine`."""

import argparse
import sys
from pathlib import Path

from ar_sdk.cli import options
from ar_sdk.cli.streaming import leave_a_core, progress
from ar_sdk.formats.writing import writing
from ar_sdk.io.video import Source
from ar_sdk.refinement.refiner import MultiRefiner
from ar_sdk.refinement.replay import describe_changes, refine_stored, write_pictures


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("refine", help="tighten stored boxes, with no tracker")
    options.add_input(parser)
    options.add_boxes(parser, "a tracker's results or rough annotations, for one object or many")
    parser.add_argument("--out", type=Path, required=True, help="the file to write, in the same format; - prints it")
    options.add_pictures(parser)
    options.add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    source = Source(arguments.input)
    file = options.read_boxes(arguments, source)
    if not file.numbered:
        leave_a_core(arguments, source)
    refiner: MultiRefiner = MultiRefiner(**options.model_settings(arguments))
    frames = refine_stored(source, file, refiner, bool(arguments.masks) or file.needs_masks, ahead=True)
    with (
        writing(file, source, arguments.out, arguments.video, arguments.masks, Path(arguments.model)) as outputs,
        progress(frames, source) as bar,
    ):
        write_pictures(bar, file, outputs)
    print(f"{describe_changes(file)} Wrote {arguments.out}", file=sys.stderr)
