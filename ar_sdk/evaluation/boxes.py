"""Evaluates boxes over a data set, and writes the figures, the report and the benchmarks' submission files."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ar_sdk.datasets.results import Results
from ar_sdk.datasets.sequences import Sequence
from ar_sdk.evaluation import report
from ar_sdk.evaluation.runs import Evaluation, Outcome, Settings, Tracker
from ar_sdk.evaluation.summary import Summary, summarise
from ar_sdk.evaluation.workers import Workers
from ar_sdk.io.atomic import replacing
from ar_sdk.refinement.mixer import Trust
from ar_sdk.refinement.refiner import Refiner


def _candidates(settings: Settings, compare: list[str] | None, has_host: bool) -> dict[str, Settings]:
    """The user's settings and then the others to compare, each under the options that choose it."""
    trusts = dict.fromkeys([settings["trust"], *(get_args(Trust) if has_host and compare is not None else ())])
    candidates = {}
    for model in dict.fromkeys([settings["model"], *(compare or ())]):
        spec = Refiner(**settings | {"model": model}).spec  # what would fail for every sequence should fail once, now
        for trust in trusts:
            label = f"--model {model}" + f" --trust {trust}" * has_host
            candidates[label] = settings | {"model": spec.model, "trust": trust}
    return candidates


def evaluate(
    data: Path,
    sequences: list[Sequence],
    host: Tracker | Results,
    settings: Settings,
    compare: list[str] | None,
    workers: Workers,
    out: Path,
) -> tuple[Summary, list[Path]]:
    """The figures, and the files that were written. With `compare`, each trust is tried, and these models too."""
    if isinstance(host, Results) and not host.path.is_dir() and len(sequences) > 1:
        raise ValueError(f"{host.path} is one file, for several sequences: give the folder of their results.")
    has_host = isinstance(host, Results) or host.name != "follow"
    candidates = _candidates(settings, compare, has_host)
    labels = dict(zip(["after", *list(candidates)[1:]], candidates, strict=True))
    variants: dict[str, Settings | None] = {name: candidates[label] for name, label in labels.items()}
    if isinstance(host, Tracker):
        host.create(settings)
    if has_host:
        variants = {"before": None} | variants
    outcomes, failed = workers.map(Evaluation(host, variants, out / "runs"), sequences)
    if any(each.truth is not None for each in outcomes):
        apart = "It has many objects, and other sequences have one: evaluate it apart from them."
        failed |= {each.sequence.name: apart for each in outcomes if each.truth is None}
        outcomes = [each for each in outcomes if each.truth is not None]
    shown: dict[str, Any] = {
        "data": data.name,
        "tracker": host.name if isinstance(host, Tracker) else None,
        "results": host.path.name if isinstance(host, Results) else None,
        "model": Refiner(**settings).spec.label,
        "trust": settings["trust"] if has_host else None,
        "feedback": host.feedback if isinstance(host, Tracker) else None,
    }
    summary = summarise(outcomes, failed, shown, labels)
    texts = {out / "results.json": json.dumps(summary, indent=1), out / "report.html": report.render(summary, outcomes)}
    for path, text in texts.items():
        with replacing(path) as temporary:
            temporary.write_text(text, "utf-8", "replace")
    return summary, [*texts, *_write_submissions(outcomes, out)]


def _write_submissions(outcomes: list[Outcome], folder: Path) -> Iterator[Path]:
    """One archive of the refined boxes for each server that scores some of the sequences."""
    for server in sorted({each.sequence.server for each in outcomes if each.sequence.server}):
        path = folder / f"{server}-submission.zip"
        with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
            for outcome in (each for each in outcomes if each.sequence.server == server):
                name, (boxes, seconds) = outcome.sequence.name, outcome.runs["after"]
                with archive.open(f"{name}/{name}_001.txt" if server == "got10k" else f"{name}.txt", "w") as file:
                    np.savetxt(file, np.nan_to_num(boxes), "%.3f", ",")
                if server == "got10k":
                    archive.writestr(f"{name}/{name}_time.txt", f"{seconds / len(boxes):.8f}\n" * len(boxes))
        yield path
