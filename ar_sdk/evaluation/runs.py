"""Runs and scores one sequence, without refinement and with each refiner that is to be compared."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ar_sdk.adapters.wrapping import create
from ar_sdk.core.boxes import Box
from ar_sdk.datasets.results import Results, read_results
from ar_sdk.datasets.sequences import Sequence
from ar_sdk.evaluation import hota, metrics
from ar_sdk.evaluation.store import run_key
from ar_sdk.formats.annotations import NO_ID, Annotation, Annotations
from ar_sdk.formats.reading import read_annotations
from ar_sdk.io.atomic import replacing
from ar_sdk.io.video import Source
from ar_sdk.refinement.refiner import MultiRefiner, Refiner
from ar_sdk.refinement.replay import check_length, refine_stored
from ar_sdk.trackers.base import Tracking
from ar_sdk.trackers.loop import Loop

Settings = dict[str, Any]
"""A refiner's arguments."""


@dataclass(frozen=True)
class Tracker:
    """A tracker to run, by any name that `--tracker` takes."""

    name: str = "follow"
    weights: Path | None = None
    feedback: bool = True
    device: str = "auto"
    resume: bool = False
    """Whether to resume a user's own tracker, which may depend on files that we cannot know of."""

    def create(self, settings: Settings | None) -> Tracking:
        return create(self.name, Refiner(**settings) if settings else None, self.feedback, self.weights, self.device)


class Run(NamedTuple):
    boxes: np.ndarray  # for each frame of one object, with NaN for none; or for each row of many objects' results
    seconds: float  # not counting the reading of frames


class Outcome(NamedTuple):
    sequence: Sequence
    frames: int
    runs: dict[str, Run]  # by variant
    tallies: dict[str, np.ndarray]  # the same; empty where a server withholds the truth
    truth: np.ndarray | None  # one object's; None for many
    note: str | None = None


def _track(tracker: Tracker, settings: Settings | None, source: Source, first: Box) -> Run:
    loop = Loop(partial(tracker.create, settings))
    boxes = [loop.step(each.frame, {1: first} if each.number == source.start else None)[1].box for each in source]
    return Run(np.vstack([np.full((source.start, 4), np.nan), boxes]), loop.seconds)


def _replay(stored: Annotations, settings: Settings, source: Source) -> Run:
    rows = stored.copy()
    seconds = sum(spent for _, _, spent in refine_stored(source, rows, MultiRefiner(**settings), masks=False))
    return Run(rows.table["box"].copy(), seconds)


@dataclass(frozen=True)
class Evaluation:
    """Called with a sequence, it gives that sequence's outcome."""

    host: Tracker | Results
    variants: dict[str, Settings | None]
    """None stands for the host alone."""
    folder: Path
    """Where finished runs are kept."""

    def __call__(self, sequence: Sequence) -> Outcome:
        source = sequence.source()
        frames = len(source.images or source.names() or ())
        if (truth := sequence.many_objects()) is None:
            return self._one_object(sequence, frames)
        if not isinstance(self.host, Results):
            raise ValueError(f"{sequence.truth} has many objects: give a multi-object tracker's output in --results.")
        tracks = read_annotations(self.host.find(sequence))
        for file in (truth, tracks):
            check_length(source, file, frames)
            if not file.numbered or (file.table["id"] == NO_ID).any():
                raise ValueError(f"{file.path} has boxes without a track's id, which HOTA needs.")
        runs = self._replays(sequence, tracks)
        tallies = {name: hota.tally(sequence.name, truth, tracks, run.boxes) for name, run in runs.items()}
        return Outcome(sequence, frames, runs, tallies, None)

    def _one_object(self, sequence: Sequence, frames: int) -> Outcome:
        truth, note, start = sequence.boxes(frames), None, 0
        withheld = sequence.server is not None and len(truth) == 1
        if withheld:
            truth = np.pad(truth, ((0, frames - 1), (0, 0)), constant_values=np.nan)
        if len(truth) != frames:
            raise ValueError(f"{sequence.truth} has {len(truth)} boxes, but {sequence.frames} has {frames} frames.")
        if isinstance(self.host, Results):
            boxes, start, note = read_results(path := self.host.find(sequence), sequence, truth)
        truth[:start] = np.nan
        labelled = np.flatnonzero(truth[:, 2] > 0)
        if len(labelled) < 2 - withheld:
            raise ValueError(f"{sequence.truth} has no box after the first, so there is nothing to measure.")
        first = int(labelled[0])
        if isinstance(self.host, Results):
            boxes[:first], boxes[first] = np.nan, truth[first]  # as the toolkits do; VOT's files have a status there
            rows = (Annotation(i, 1, Box(*box) if box[2] > 0 else None) for i, box in enumerate(boxes.tolist()))
            runs = self._replays(sequence, Annotations(path, rows))
        else:
            runs = self._tracks(sequence, self.host, first, Box(*truth[first].tolist()))
        tallies = {} if withheld else {name: metrics.tally(run.boxes, truth) for name, run in runs.items()}
        return Outcome(sequence, frames, runs, tallies, truth, note)

    def _replays(self, sequence: Sequence, stored: Annotations) -> dict[str, Run]:
        source, digest = sequence.source(), hashlib.sha256(stored.table.tobytes()).hexdigest()
        return {
            name: self._resumed(sequence, partial(_replay, stored, settings, source), settings, digest)
            if settings
            else Run(stored.table["box"].copy(), 0.0)
            for name, settings in self.variants.items()
        }

    def _tracks(self, sequence: Sequence, tracker: Tracker, start: int, first: Box) -> dict[str, Run]:
        is_users = ":" in tracker.name
        module = find_spec(tracker.name.partition(":")[0]) if is_users else None
        cause = tracker.name, tracker.feedback, tracker.device, start, first
        return {
            name: self._resumed(
                sequence,
                partial(_track, tracker, settings, sequence.source(start), first),
                settings,
                cause,
                files=(tracker.weights, module.origin if module else None),
                fresh=is_users and not tracker.resume,
            )
            for name, settings in self.variants.items()
        }

    def _resumed(
        self,
        sequence: Sequence,
        work: Callable[[], Run],
        settings: Settings | None,
        cause: object,
        files: tuple[Path | str | None, ...] = (),
        fresh: bool = False,
    ) -> Run:
        """The stored run that had these settings, this cause and these files, or else a new one."""
        source = sequence.source()
        inputs = [*(source.images or [source.path]), *files, settings["model"] if settings else None]
        path = self.folder / f"{sequence.name}.{run_key((settings, cause), inputs)}.npz"
        if path.exists() and not fresh:
            with np.load(path) as stored:
                return Run(stored["boxes"], float(stored["seconds"]))
        run = work()
        with replacing(path) as temporary:
            np.savez_compressed(temporary, boxes=run.boxes, seconds=run.seconds)
        return run
