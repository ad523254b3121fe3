"""`ar-sdk eval`."""

import argparse
import sys
from pathlib import Path
from typing import get_args

from ar_sdk.cli import options
from ar_sdk.datasets.results import Results
from ar_sdk.datasets.sequences import find_sequences
from ar_sdk.evaluation import boxes, masks, summary
from ar_sdk.evaluation.runs import Tracker
from ar_sdk.evaluation.workers import Backend, Workers, choose


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("eval", help="measure a tracker with and without refinement")
    parser.add_argument("data", type=Path, metavar="DATA", help="a data set, a part of one, or one sequence's folder")
    parser.add_argument(
        "--out", type=Path, default=Path("ar-sdk-eval"), help="the folder to write (default: ar-sdk-eval)"
    )
    options.add_tracker(parser)
    parser.add_argument("--results", type=Path, metavar="DIR", help="a tracker's stored boxes, in place of running one")
    parser.add_argument(
        "--compare", nargs="*", metavar="MODEL", help="also try each trust setting, and these models, and advise"
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="reuse a module:function tracker's finished runs",
    )
    parser.add_argument(
        "--segment", action="store_true", help="score `ar-sdk segment`, or the masks in --results, by J&F"
    )
    parser.add_argument("--sequences", nargs="+", metavar="NAME", help="only these")
    parser.add_argument("--jobs", type=options.positive, default=1, help="sequences to run at once")
    parser.add_argument("--backend", choices=get_args(Backend), default="loky", help="joblib's (default: loky, local)")
    parser.add_argument("--address", help="a Ray or Dask cluster's; without it a local one is started")
    options.add_model(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if arguments.results and arguments.tracker != "follow":
        raise ValueError("--results stands in for a tracker: give one of --results and --tracker.")
    if arguments.segment and arguments.compare is not None:
        raise ValueError("--compare is for boxes: leave out --compare or --segment.")
    # A worker may start in another folder.
    data, out, results, weights = (
        path and path.resolve()
        for path in (arguments.data, arguments.out, arguments.results, arguments.tracker_weights)
    )
    workers = Workers(arguments.jobs, arguments.backend, arguments.address)
    settings = workers.share_cores(options.model_settings(arguments))
    if arguments.segment:
        videos = choose(masks.find_videos(data), arguments.sequences)
        figures, written = masks.evaluate(videos, results, settings, workers, out)
        print(masks.describe(figures))
    else:
        sequences = choose(find_sequences(data), arguments.sequences)
        tracker = Tracker(arguments.tracker, weights, not arguments.no_feedback, arguments.device, arguments.resume)
        host = Results(results) if results else tracker
        figures, written = boxes.evaluate(data, sequences, host, settings, arguments.compare, workers, out)
        print(*summary.describe(figures), sep="\n")
    for name, error in figures["failed"].items():
        print(f"{name} failed: {error}", file=sys.stderr)
    print(*(f"Wrote {path}" for path in written), sep="\n")
    return 1 if figures["failed"] else 0
