"""Gathers the runs into the figures that `ar-sdk eval` prints and stores, and into the benchmarks' submission files."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ar_sdk.evaluation.metrics import Scores, interval, score, success_curve
from ar_sdk.evaluation.runs import Outcome
from ar_sdk.io.atomic import replacing

FORMAT = "ar-sdk-results/1"
HARM = 2.0
"""A sequence that loses more success than this got worse."""
TITLES = dict(zip(Scores._fields, ("Success", "Precision", "Normalised precision", "Average overlap"), strict=True))


def summarise(outcomes: list[Outcome], failed: dict[str, str], settings: dict[str, Any]) -> dict[str, Any]:
    """Every sequence counts alike. Those whose truth a server withholds are not scored."""
    scored = [outcome for outcome in outcomes if len(outcome.truth) > 1]
    sequences = {
        each.sequence.name: {name: score(run.boxes, each.truth)._asdict() for name, run in each.runs.items()}
        for each in scored
    }
    summary: dict[str, Any] = {"format": FORMAT, "settings": settings, "sequences": sequences, "failed": failed}
    for name in scored[0].runs if scored else ():
        runs = [outcome.runs[name] for outcome in scored]
        seconds = sum(run.seconds for run in runs)
        summary[name] = {
            measure: float(np.mean([row[name][measure] for row in sequences.values()])) for measure in TITLES
        }
        summary[name]["frames_per_second"] = sum(len(run.boxes) for run in runs) / seconds if seconds else None
        summary[name]["success_curve"] = np.mean(
            [success_curve(o.runs[name].boxes, o.truth) for o in scored], 0
        ).tolist()
    if "before" in summary:
        gains = {m: np.array([row["after"][m] - row["before"][m] for row in sequences.values()]) for m in TITLES}
        summary["gain"] = {
            m: {"mean": float(values.mean()), "interval": interval(values)} for m, values in gains.items()
        }
        summary["worse"] = [
            name for gain, name in sorted(zip(gains["success"], sequences, strict=True)) if gain < -HARM
        ]
    return summary


def table(summary: dict[str, Any]) -> Iterator[list[str]]:
    """The headline figures as rows of text, under a row of headings."""
    variants = [name for name in ("before", "after") if name in summary]
    yield ["", *map(str.capitalize, variants), *["Gain", "95% interval"] * ("gain" in summary)]
    for measure, title in TITLES.items():
        row = [title, *(f"{summary[name][measure]:.1f}" for name in variants)]
        if gain := summary.get("gain", {}).get(measure):
            row += [f"{gain['mean']:+.1f}", "{:+.1f} to {:+.1f}".format(*gain["interval"]) if gain["interval"] else ""]
        yield row
    rates = (summary[name]["frames_per_second"] for name in variants)
    yield ["Frames a second", *(f"{rate:.0f}" if rate else "" for rate in rates)]


def write_submissions(outcomes: list[Outcome], folder: Path) -> Iterator[Path]:
    """One archive of the refined boxes for each server that scores some of the sequences."""
    for server in sorted({each.sequence.server for each in outcomes if each.sequence.server}):
        path = folder / f"{server}-submission.zip"
        with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
            for sequence, _, runs in (each for each in outcomes if each.sequence.server == server):
                name, (boxes, seconds) = sequence.name, runs["after"]
                with archive.open(f"{name}/{name}_001.txt" if server == "got10k" else f"{name}.txt", "w") as file:
                    np.savetxt(file, np.nan_to_num(boxes), "%.3f", ",")
                if server == "got10k":
                    archive.writestr(f"{name}/{name}_time.txt", f"{seconds / len(boxes):.8f}\n" * len(boxes))
        yield path
