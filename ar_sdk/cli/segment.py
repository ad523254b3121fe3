"""`ar-sdk segment`."""

import argparse
import sys
from collections import Counter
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
    parser.add_argument("--out", type=Path, help="also write the boxes and classes, in MOT format")
    parser.add_argument(
        "--classes", nargs="+", metavar="NAME", help="only these of COCO's classes, such as person or car"
    )
    parser.add_argument(
        "--max-objects", type=options.positive, default=20, help="the most objects at one time (default: 20)"
    )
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
    from ar_sdk.networks.detector import Detr
    from ar_sdk.segmentation.segmenter import Segmenter

    settings = {name: getattr(arguments, name) for name in ("classes", "max_objects", "threshold", "detect_every")}
    segmenter, labels = Segmenter(**options.model_settings(arguments), **settings), dict[int, str | None]()
    assert isinstance(segmenter.detector, Detr)
    numbers: dict[str | None, int] = {None: -1} | {label: number for number, label in segmenter.detector.labels.items()}
    with (
        Outputs(source, arguments.out, arguments.video, arguments.masks, Path(arguments.model)) as outputs,
        progress(source.read_ahead(), source) as pictures,
    ):
        for picture in pictures:
            found = segmenter.segment(picture.pixels)
            labels |= {each.id: each.label for each in found.objects}
            if outputs.masks:
                outputs.masks.write(picture.name, found.labels)
            if outputs.video:
                outputs.video.write(drawing.draw(picture.pixels, found), picture)
            if outputs.text:
                rows = (
                    Annotation(picture.number, each.id, each.box, score=each.score, category=numbers[each.label])
                    for each in found.objects
                )
                outputs.text.write("".join(map(mot_line, rows)))
            outputs.frames += 1
    print(f"Found {len(labels)} objects in {outputs.frames} frames.", file=sys.stderr)
    for label, count in Counter(labels.values()).most_common():
        print(f"  {label or 'unnamed'} (class {numbers[label]}): {count}", file=sys.stderr)
