"""Runs one sequence, with or without refinement. Each run is stored under a key made of all that decides it."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ar_sdk.adapters.wrapping import create
from ar_sdk.core.boxes import Box
from ar_sdk.datasets.sequences import Sequence
from ar_sdk.formats.reading import read_annotations
from ar_sdk.io.atomic import replacing
from ar_sdk.io.video import Source
from ar_sdk.models.registry import packaged
from ar_sdk.refinement.refiner import MultiRefiner, Refiner
from ar_sdk.refinement.replay import refine_stored

Item = TypeVar("Item")


@dataclass(frozen=True)
class Setup:
    """A tracker to run, or a folder of its stored results; and the refiner's arguments, unless it runs alone."""

    tracker: str | None
    results: Path | None
    weights: Path | None
    feedback: bool
    device: str
    refiner: dict[str, Any] | None

    @property
    def variants(self) -> dict[str, "Setup"]:
        alone = {} if self.tracker == "follow" else {"before": replace(self, refiner=None, feedback=False)}
        return alone | {"after": self}


class Run(NamedTuple):
    boxes: np.ndarray  # (frames, 4); NaN where stored results have none
    seconds: float  # not counting the reading of frames


class Outcome(NamedTuple):
    sequence: Sequence
    truth: np.ndarray
    runs: dict[str, Run]  # by variant


def stamps(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """What changes when one of these files, or a file directly in one of these folders, does."""
    files = (file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file())
    return [(str(file.resolve()), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]


@cache
def _own_digest() -> str:
    """Of our code and weights, so that an upgrade does not inherit results."""
    package, adapters = Path(__file__).parents[1], packaged("").parent / "adapters"
    files = sorted({*package.rglob("*.py"), *adapters.rglob("*.py"), *packaged("").glob("*.safetensors")})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def run_key(settings: object, inputs: Iterable[Path]) -> str:
    return hashlib.sha256(repr((_own_digest(), settings, stamps(inputs))).encode()).hexdigest()[:24]


def _stored_results(folder: Path, name: str) -> Path:
    """Where pytracking, pysot, got10k and vot-toolkit put a sequence's boxes. `folder` may be the file itself."""
    places = [folder, folder / f"{name}.txt", folder / name / f"{name}_001.txt", folder / f"{name}.csv"]
    places += [folder / f"{name.replace('.', mark)}.txt" for mark in "-_"]  # OTB's Jogging.1
    if path := next(filter(Path.is_file, places), None):
        return path
    raise FileNotFoundError(f"{places[1]} is missing: each sequence's results go in NAME.txt or NAME/NAME_001.txt.")


def _track(setup: Setup, source: Source, first: Box) -> Run:
    assert setup.tracker
    refiner = Refiner(**setup.refiner) if setup.refiner else None
    tracking, boxes, seconds = (
        create(setup.tracker, refiner, setup.feedback, setup.weights, setup.device),
        list[Box](),
        0.0,
    )
    for picture in source:
        began = time.perf_counter()
        if boxes:
            boxes.append(tracking.advance(picture.pixels).box or boxes[-1])
        else:
            tracking.start(picture.pixels, first)
            boxes.append(first)
        seconds += time.perf_counter() - began
    return Run(np.array(boxes), seconds)


def _replay(setup: Setup, source: Source, results: Path, first: Box) -> Run:
    file, seconds = read_annotations(results), 0.0
    file.change(0, first)  # VOT's files have a status there
    if setup.refiner:
        seconds = sum(spent for _, _, spent in refine_stored(source, file, MultiRefiner(**setup.refiner), masks=False))
    return Run(file.table["box"].copy(), seconds)


def _run(setup: Setup, sequence: Sequence, truth: np.ndarray, folder: Path) -> Run:
    source, first = sequence.source(), Box(*truth[0].tolist())
    results = _stored_results(setup.results, sequence.name) if setup.results else None
    module = find_spec(setup.tracker.partition(":")[0]) if setup.tracker and ":" in setup.tracker else None
    named = [results, setup.weights, module and module.origin, setup.refiner and setup.refiner["model"]]
    key = run_key((setup, first), [*(source.images or [source.path]), *(Path(name) for name in named if name)])
    path = folder / f"{sequence.name}.{key}.json"
    if path.exists():
        stored = json.loads(path.read_text())
        return Run(np.array(stored["boxes"], float), stored["seconds"])
    run = _replay(setup, source, results, first) if results else _track(setup, source, first)
    with replacing(path) as temporary:
        temporary.write_text(json.dumps({"boxes": run.boxes.tolist(), "seconds": run.seconds}))
    return run


def evaluate(setup: Setup, folder: Path, sequence: Sequence) -> Outcome:
    truth, frames = sequence.boxes(), len(sequence.source().images)
    if np.isnan(truth[0]).any():
        raise ValueError(f"{sequence.truth}: the object is absent from the first frame, so a tracker cannot start.")
    withheld = sequence.server and len(truth) == 1
    if not withheld and (truth[:, 2] > 0).sum() < 2:
        raise ValueError(f"{sequence.truth} has no box after the first, so there is nothing to measure.")
    if not withheld and frames not in (0, len(truth)):
        raise ValueError(f"{sequence.truth} has {len(truth)} boxes, but {sequence.frames} has {frames} frames.")
    runs = {name: _run(variant, sequence, truth, folder) for name, variant in setup.variants.items()}
    if not withheld and (length := len(runs["after"].boxes)) != len(truth):
        raise ValueError(f"{sequence.truth} has {len(truth)} boxes, but {sequence.frames} has {length} frames.")
    return Outcome(sequence, truth, runs)


def _attempt(work: Callable[[Item], Any], item: Item) -> tuple[Item, Any]:
    try:
        return item, work(item)
    except Exception as error:  # a host tracker can raise anything, and the other sequences must go on
        return item, f"{type(error).__name__}: {error}"


def spread(work: Callable[[Item], Any], items: list[Item], jobs: int, backend: str) -> list[tuple[Item, Any]]:
    """Each item with what `work` returned for it, or with its error as a string. `backend` is loky, ray or dask."""
    import joblib
    from tqdm import tqdm

    if backend == "ray":
        from ray.util.joblib import register_ray

        register_ray()
    calls = (joblib.delayed(partial(_attempt, work))(item) for item in items)
    with joblib.parallel_config(backend, n_jobs=jobs):
        # Ray's back end cannot hand results over as they come.
        results = joblib.Parallel(return_as="list" if backend == "ray" else "generator", batch_size=1)(calls)
        return list(tqdm(results, total=len(items), unit="sequence", leave=False))
