"""`ar-sdk segment`."""

import argparse
import sys
from pathlib import Path

from ar_sdk.cli import options
from ar_sdk.cli.streaming import progress
from ar_sdk.formats.text import format_number
from ar_sdk.io import drawing
from ar_sdk.io.outputs import Outputs
from ar_sdk.io.video import Source


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("segment", help="find and segment the prominent objects, with no first box")
    options.add_input(parser)
    options.add_pictures(parser)
    parser.add_argument("--out", type=Path, help="also write the boxes, in MOT format")
    parser.add_argument(
        "--classes", nargs="+", metavar="NAME", help="only these of COCO's classes, such as person or car"
    )
    parser.add_argument("--max-objects", type=options.positive, default=20, help="the most ids (default: 20)")
    parser.add_argument("--threshold", type=float, default=0.3, help="the score that a new object needs (default: 0.3)")
    parser.add_argument(
        "--detect-every", type=options.positive, default=8, help="frames between detections (default: 8)"
    )
    options.add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if not (arguments.masks or arguments.video or arguments.out):
        raise ValueError("There is nothing to write: give --masks DIR, --video FILE or --out FILE.")
    source = Source(arguments.input)
    from ar_sdk.segmentation.segmenter import Segmenter

    settings = {name: getattr(arguments, name) for name in ("classes", "max_objects", "threshold", "detect_every")}
    segmenter, ids = Segmenter(**options.model_settings(arguments), **settings), set()
    with (
        Outputs(source, arguments.out, arguments.video, arguments.masks) as outputs,
        progress(source.read_ahead(), source) as pictures,
    ):
        for picture in pictures:
            pixels, name = picture.pixels, picture.name
            found = segmenter.segment(pixels)
            ids |= {each.id for each in found.objects}
            if outputs.masks:
                outputs.masks.write(name, found.labels)
            if outputs.video:
                outputs.video.write(drawing.draw(pixels, found), picture)
            if outputs.text:
                # MOT counts frames, and pixels, from 1.
                rows = (
                    (each.id, (each.box.x + 1, each.box.y + 1, *each.box[2:], each.score)) for each in found.objects
                )
                lines = (
                    f"{outputs.frames + 1},{id},{','.join(map(format_number, values))},-1,-1,-1\n"
                    for id, values in rows
                )
                outputs.text.write("".join(lines))
            outputs.frames += 1
    print(f"Found {len(ids)} objects in {outputs.frames} frames.", file=sys.stderr)
