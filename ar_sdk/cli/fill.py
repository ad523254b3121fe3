"""`ar-sdk fill`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from ar_sdk.cli import options
from ar_sdk.cli.streaming import leave_a_core, progress
from ar_sdk.core.frames import Frame
from ar_sdk.formats.writing import writing
from ar_sdk.io.video import Source
from ar_sdk.keyframes.linking import link
from ar_sdk.keyframes.stored import Filling, write_pictures
from ar_sdk.refinement.refiner import Refiner
from ar_sdk.refinement.replay import check_length

SHOWN = 10
"""How many frames to review are printed."""


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("fill", help="draw tight boxes on every frame between your keyframes")
    options.add_input(parser)
    options.add_boxes(parser, "the keyframes: CVAT, Label Studio, COCO, MOT, CSV, or a folder of YOLO labels")
    parser.add_argument("--out", type=Path, required=True, help="the file to write, in the same format; - prints it")
    parser.add_argument("--scores", type=Path, metavar="CSV", help="also write each new box's score and review rank")
    options.add_pictures(parser)
    options.add_model(parser, trust=False)
    parser.set_defaults(run=run)


def _frames(source: Source) -> Iterator[Frame]:
    with progress(source.read_ahead(), source) as bar:
        yield from (picture.frame for picture in bar)


def run(arguments: argparse.Namespace) -> None:
    source = Source(arguments.input)
    length, file = len(source.times()), options.read_boxes(arguments, source)
    check_length(source, file, length)
    leave_a_core(arguments, source)
    engine = Refiner(**options.model_settings(arguments)).engine
    with writing(file, source, arguments.out, arguments.video, arguments.masks, Path(arguments.model)) as outputs:
        scores = outputs.file(arguments.scores) if arguments.scores else None
        link(engine, _frames(source), file)
        filling = Filling(file)
        for finished in filling.run(engine, _frames(source)):
            outputs.frames = finished
        outputs.frames = length
        if scores:
            scores.write(filling.score_table())
        if outputs.video or outputs.masks:
            with progress(source.read_ahead(), source) as bar:
                write_pictures(engine, bar, file, outputs)
    print(f"{filling.describe()} Wrote {arguments.out}", file=sys.stderr)
    if filling.advice:
        print("Another keyframe would help most at these frames, worst first:", file=sys.stderr)
    for _, frame, identity, score in sorted(filling.advice, reverse=True)[:SHOWN]:
        print(f"  frame {file.frame_name(frame)}, object {identity}, score {score:.2f}", file=sys.stderr)
