"""`ar-sdk eval`."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ar_sdk.adapters.wrapping import create
from ar_sdk.cli import options
from ar_sdk.datasets.sequences import find_sequences
from ar_sdk.evaluation import report, runs, summary
from ar_sdk.io.atomic import replacing
from ar_sdk.refinement.refiner import Refiner


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("eval", help="measure a tracker with and without refinement")
    parser.add_argument("data", type=Path, metavar="DATA", help="a data set, a part of one, or one sequence's folder")
    parser.add_argument(
        "--out", type=Path, default=Path("ar-sdk-eval"), help="the folder to write (default: ar-sdk-eval)"
    )
    options.add_tracker(parser)
    parser.add_argument("--results", type=Path, metavar="DIR", help="a tracker's stored boxes, in place of running one")
    parser.add_argument(
        "--segment", action="store_true", help="score `ar-sdk segment`, or the masks in --results, by J&F"
    )
    parser.add_argument("--sequences", nargs="+", metavar="NAME", help="only these")
    parser.add_argument("--jobs", type=options.positive, default=1, help="sequences to run at once")
    parser.add_argument(
        "--backend", choices=("loky", "ray", "dask"), default="loky", help="joblib's (default: loky, local)"
    )
    parser.add_argument("--address", help="a Ray or Dask cluster's; without it a local one is started")
    options.add_model(parser)
    parser.set_defaults(run=run)


@contextmanager
def _cluster(arguments: argparse.Namespace) -> Iterator[None]:
    if arguments.backend != "loky" and find_spec({"ray": "ray", "dask": "distributed"}[arguments.backend]) is None:
        raise ImportError(
            f"That back end is not installed: pip install {'ray' if arguments.backend == 'ray' else 'distributed'}"
        )
    if arguments.backend == "dask":
        from distributed import Client

        local = {"n_workers": arguments.jobs, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
        with Client(arguments.address, **({} if arguments.address else local)):
            yield
    elif arguments.backend == "ray":
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        with ray.init(
            arguments.address, **({} if arguments.address else {"num_cpus": arguments.jobs, "include_dashboard": False})
        ):
            yield
    else:
        yield


def _spread(arguments: argparse.Namespace, work: Callable, items: list) -> tuple[list, dict[str, str]]:
    """What worked, and the errors of what did not, by name."""
    if unknown := set(arguments.sequences or ()) - {item.name for item in items}:
        raise ValueError(f"{arguments.data} has no sequence {min(unknown)!r}. Its first is {items[0].name!r}.")
    chosen = [item for item in items if not arguments.sequences or item.name in arguments.sequences]
    with _cluster(arguments):
        results = runs.spread(work, chosen, arguments.jobs, arguments.backend)
    failed = {item.name: result for item, result in results if isinstance(result, str)}
    for name, error in failed.items():
        print(f"{name} failed: {error}", file=sys.stderr)
    if len(failed) == len(chosen):
        raise ValueError("No sequence could be run, so nothing was written.")
    return [result for _, result in results if not isinstance(result, str)], failed


def _write(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8", "replace")
    print(f"Wrote {path}")


def _print(rows: Iterable[list[str]]) -> None:
    for title, *cells in rows:
        print(f"{title:22}" + "".join(f"{cell:>{8 if column < 3 else 17}}" for column, cell in enumerate(cells)))


def _boxes(arguments: argparse.Namespace, model: dict[str, Any]) -> dict[str, str]:
    sequences, tracker = find_sequences(arguments.data), None if arguments.results else arguments.tracker
    if arguments.results and arguments.results.is_file() and len(arguments.sequences or sequences) > 1:
        raise ValueError(f"{arguments.results} is one file, for several sequences: give the folder of their results.")
    refiner = Refiner(**model)  # what would fail for every sequence should fail once, now
    if tracker:
        create(tracker, refiner, weights=arguments.tracker_weights, device=arguments.device)
    model["model"], feedback = refiner.spec.model, not arguments.no_feedback
    setup = runs.Setup(tracker, arguments.results, arguments.tracker_weights, feedback, arguments.device, model)
    outcomes, failed = _spread(arguments, partial(runs.evaluate, setup, arguments.out / "runs"), sequences)
    settings = {
        "data": arguments.data.name,
        "tracker": tracker,
        "results": arguments.results and arguments.results.name,
    }
    settings |= {"model": refiner.spec.label, "feedback": feedback if tracker else None}
    figures = summary.summarise(outcomes, failed, settings)
    if figures["sequences"]:
        _print(summary.table(figures))
    if "worse" in figures:
        print(f"Got worse: {', '.join(figures['worse']) or 'none'}, of {len(figures['sequences'])} sequences.")
    _write(arguments.out / "results.json", json.dumps(figures, indent=1))
    _write(arguments.out / "report.html", report.render(figures, outcomes))
    for path in summary.write_submissions(outcomes, arguments.out):
        print(f"Wrote {path}")
    return failed


def _masks(arguments: argparse.Namespace, model: dict[str, Any]) -> dict[str, str]:
    from ar_sdk.evaluation import masks

    work = partial(masks.evaluate, arguments.results, model, arguments.out / "runs")
    scores, failed = _spread(arguments, work, masks.find_videos(arguments.data))
    figures = masks.summarise(scores, failed)
    rows = {**figures["sequences"], "Mean over objects": figures["mean"]}
    _print([["", "J&F", "J", "F", "Tracks"]])
    _print(
        [name, *(f"{row[key]:.1f}" for key in ("j_and_f", "j", "f")), str(row["tracks"])] for name, row in rows.items()
    )
    _write(arguments.out / "segmentation.json", json.dumps(figures, indent=1))
    return failed


def run(arguments: argparse.Namespace) -> int:
    if find_spec("joblib") is None:
        raise ImportError("joblib is not installed: install ar-sdk with its extra, as in pip install '.[eval]'.")
    if arguments.results and arguments.tracker != "follow":
        raise ValueError("--results stands in for a tracker: give one of --results and --tracker.")
    for name in ("data", "out", "results", "tracker_weights"):  # a worker may start in another folder
        setattr(arguments, name, (path := getattr(arguments, name)) and path.resolve())
    model = options.model_settings(arguments)
    if arguments.jobs > 1:
        model["threads"] = arguments.threads or max((os.cpu_count() or 1) // arguments.jobs, 1)
    return 1 if (_masks if arguments.segment else _boxes)(arguments, model) else 0
