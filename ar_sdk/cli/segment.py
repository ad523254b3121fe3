"""`ar-sdk segment`."""

import argparse
import sys
from pathlib import Path

from ar_sdk.cli import options
from ar_sdk.cli.streaming import add_span, open_source, progress
from ar_sdk.formats.annotations import Annotation
from ar_sdk.formats.text import mot_line
from ar_sdk.io import drawing
from ar_sdk.io.outputs import Outputs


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
    add_span(parser)
    options.add_model(parser, trust=False)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if not (arguments.masks or arguments.video or arguments.out):
        raise ValueError("There is nothing to write: give --masks DIR, --video FILE or --out FILE.")
    source = open_source(arguments)
    from ar_sdk.segmentation.segmenter import Segmenter

    settings = {name: getattr(arguments, name) for name in ("classes", "max_objects", "threshold", "detect_every")}
    segmenter, ids = Segmenter(**options.model_settings(arguments), **settings), set()
    with (
        Outputs(source, arguments.out, arguments.video, arguments.masks, Path(arguments.model)) as outputs,
        progress(source.read_ahead(), source) as pictures,
    ):
        for picture in pictures:
            found = segmenter.segment(picture.pixels)
            ids |= {each.id for each in found.objects}
            if outputs.masks:
                outputs.masks.write(picture.name, found.labels)
            if outputs.video:
                outputs.video.write(drawing.draw(picture.pixels, found), picture)
            if outputs.text:
                rows = (Annotation(picture.number, each.id, each.box, score=each.score) for each in found.objects)
                outputs.text.write("".join(map(mot_line, rows)))
            outputs.frames += 1
    print(f"Found {len(ids)} objects in {outputs.frames} frames.", file=sys.stderr)
