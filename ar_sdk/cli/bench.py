"""`ar-sdk bench`."""

import argparse
import json
from functools import partial
from itertools import chain
from pathlib import Path

from ar_sdk.cli import options
from ar_sdk.io.atomic import replacing

GROUPS = ("core", "crowd", "trackers", "frames", "busy", "start", "video", "cuda")


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("bench", help="time every interface against a baseline from the same run")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--seconds", type=float, default=2.0, help="time to spend on each row (default: 2)")
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        default=[],
        metavar="DIR",
        help="use clips from these data sets, as eval reads them",
    )
    parser.add_argument(
        "--nano", type=Path, metavar="DIR", help="also time OpenCV's NanoTrack, from its ONNX files here"
    )
    parser.add_argument("--official", type=Path, metavar="FILE", help="also time an official checkpoint")
    parser.add_argument("--sam", action="store_true", help="also time tracking with precise, against whole-frame SAM")
    parser.add_argument("--segment", type=Path, metavar="INPUT", help="also time the segmenter on this video")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options.add_model(parser, trust=False)
    parser.set_defaults(run=partial(run, commands))


def run(commands: options.Commands, arguments: argparse.Namespace) -> None:
    from ar_sdk.bench import speed_sam
    from ar_sdk.bench.footage import Footage
    from ar_sdk.bench.speed import Bench

    def run_command(words: list[str]) -> None:
        parsed = commands.choices[words[0]].parse_args(words[1:])
        parsed.run(parsed)

    bench, rows = Bench(options.model_settings(arguments), arguments.seconds, Footage(arguments.data), run_command), []
    spec = bench.refiner.spec
    print(f"{spec.label} on {bench.device}, {spec.threads} threads, {bench.footage}, in ms")
    print(f"{'':34}{'median':>9}{'mean':>9}{'99th':>9}{'baseline':>10}{'speed':>8}")
    groups = [getattr(bench, name)() for name in arguments.only]
    groups += [bench.nano(arguments.nano)] if arguments.nano else []
    groups += [bench.official(arguments.official)] if arguments.official else []
    groups += [speed_sam.tracking(bench)] if arguments.sam else []
    groups += [speed_sam.segmenting(bench, arguments.segment)] if arguments.segment else []
    for row in chain(*groups):
        print(
            f"{row.case:34}{row.median:9.2f}{row.mean:9.2f}{row.p99:9.2f}"
            f"{row.baseline_mean:10.2f}{row.speed:7.2f}x  {row.baseline}",
            flush=True,
        )
        rows.append(row._asdict() | {"speed": row.speed})
    if arguments.json:
        with replacing(arguments.json) as temporary:
            temporary.write_text(json.dumps(rows, indent=1))
