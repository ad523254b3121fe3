"""Gathers the outcomes into the figures that `ar-sdk eval` stores, and puts them into tables and advice."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ar_sdk.evaluation.hota import HOTA
from ar_sdk.evaluation.metrics import MIN_SEQUENCES, ONE_PASS, Protocol, interval
from ar_sdk.evaluation.runs import Outcome

Summary = dict[str, Any]

FORMAT = "ar-sdk-results/1"
HARM = 2.0
"""A sequence that loses more than this, in the headline measure, got worse."""
NEGLIGIBLE = 0.5
"""A lead smaller than this is no reason to refine, or to change a setting."""


def protocol_of(summary: Summary) -> Protocol:
    return HOTA if "hota" in summary["after"] else ONE_PASS


def _gains(protocol: Protocol, before: np.ndarray, after: np.ndarray) -> dict[str, Any]:
    """From each sequence's tallies."""

    def gain(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return np.subtract(list(protocol.figures(new).values()), list(protocol.figures(old).values()))

    totals, enough = (before.sum(0), after.sum(0)), len(before) >= MIN_SEQUENCES
    others = [gain(totals[0] - old, totals[1] - new) for old, new in zip(before, after, strict=True) if enough]
    return {
        measure: {"mean": mean, "interval": interval(mean, np.array([row[column] for row in others]))}
        for column, (measure, mean) in enumerate(zip(protocol.titles, gain(*totals).tolist(), strict=True))
    }


def _variant(protocol: Protocol, scored: list[Outcome], name: str) -> dict[str, Any]:
    total, seconds = sum(each.tallies[name] for each in scored), sum(each.runs[name].seconds for each in scored)
    return protocol.figures(np.asarray(total)) | {
        "frames_per_second": sum(each.frames for each in scored) / seconds if seconds else None,
        f"{protocol.headline}_curve": protocol.curve(np.asarray(total)).tolist(),
    }


def _against_before(protocol: Protocol, scored: list[Outcome], name: str) -> dict[str, Any]:
    if "before" not in scored[0].runs:
        return {}
    before, after = (np.array([each.tallies[variant] for each in scored]) for variant in ("before", name))
    curves = zip(map(protocol.curve, before), map(protocol.curve, after), strict=True)
    changes = [float((new - old).mean()) for old, new in curves]
    ranked = sorted(zip(changes, (each.sequence.name for each in scored), strict=True))
    return {"gain": _gains(protocol, before, after), "worse": [each for change, each in ranked if change < -HARM]}


def summarise(
    outcomes: list[Outcome], failed: dict[str, str], settings: dict[str, Any], labels: dict[str, str]
) -> Summary:
    """`labels` has each refined variant's options. Sequences whose truth a server withholds are not scored."""
    scored = [each for each in outcomes if each.tallies]
    protocol = HOTA if scored and scored[0].truth is None else ONE_PASS
    summary: Summary = {
        "format": FORMAT,
        "settings": settings,
        "sequences": {
            each.sequence.name: {name: protocol.figures(tally) for name, tally in each.tallies.items()}
            for each in scored
        },
        "failed": failed,
        "notes": {each.sequence.name: each.note for each in outcomes if each.note},
    }
    if scored:
        summary |= {name: _variant(protocol, scored, name) for name in ("before", "after") if name in scored[0].runs}
        summary |= _against_before(protocol, scored, "after")
        summary["compared"] = {
            label: _variant(protocol, scored, name) | _against_before(protocol, scored, name)
            for name, label in labels.items()
        }
        summary["advice"] = _advice(summary)
    return summary


def _advice(summary: Summary) -> str | None:
    """What to use: the first setting that is as good as any and beats the host. The user's own setting is first."""
    protocol, compared = protocol_of(summary), summary["compared"]
    measure, title = protocol.headline, protocol.titles[protocol.headline].replace("Success", "success")
    scores = {label: row[measure] for label, row in compared.items()}
    top, host = max(scores, key=scores.__getitem__), summary.get("before", {}).get(measure, -np.inf)
    best = next((each for each in scores if scores[each] >= max(scores[top] - NEGLIGIBLE, host + NEGLIGIBLE)), None)
    if best is None:
        tried = f" at best, with {top}" if len(scores) > 1 else ", and --compare tries other settings"
        change = scores[top] - host
        return f"Refining does not help here: {title} changes by {change:+.1f}{tried}. Use the tracker's own boxes."
    if "before" not in summary:
        return f"Use {best}, whose {title} is {scores[best]:.1f}." if len(scores) > 1 else None
    rise, bounds = f"{title} rises by {scores[best] - host:.1f}", compared[best]["gain"][measure]["interval"]
    if bounds and bounds[0] <= 0:
        return f"Refining may not help: with {best}, {rise}, but the sequences differ so much that it may be chance."
    caution = "" if bounds else f" With fewer than {MIN_SEQUENCES} sequences, this may not hold on other video."
    return f"Refining helps here: use {best}, and {rise}.{caution}"


def _gain_cells(gain: dict[str, Any]) -> list[str]:
    return [f"{gain['mean']:+.1f}", "{:+.1f} to {:+.1f}".format(*gain["interval"]) if gain["interval"] else ""]


def _rate(row: dict[str, Any]) -> str:
    return f"{row['frames_per_second']:.0f}" if row["frames_per_second"] else ""


def headline_table(summary: Summary) -> Iterator[list[str]]:
    """Each measure before and after, as rows of text under a row of headings."""
    variants, has_gain = [name for name in ("before", "after") if name in summary], "gain" in summary
    yield ["", *map(str.capitalize, variants), *["Gain", "95% interval"] * has_gain]
    for measure, title in protocol_of(summary).titles.items():
        cells = [f"{summary[name][measure]:.1f}" for name in variants]
        yield [title, *cells, *(_gain_cells(summary["gain"][measure]) if has_gain else ())]
    yield ["Frames a second", *(_rate(summary[name]) for name in variants), *["", ""] * has_gain]


def comparison_table(summary: Summary) -> Iterator[list[str]]:
    """The headline measure under each setting."""
    protocol, has_gain = protocol_of(summary), "gain" in summary
    measure = protocol.headline
    yield ["Setting", protocol.titles[measure], *["Gain", "95% interval", "Got worse"] * has_gain, "Frames a second"]
    for label, row in summary["compared"].items():
        gain = [*_gain_cells(row["gain"][measure]), str(len(row["worse"]))] if has_gain else []
        yield [label, f"{row[measure]:.1f}", *gain, _rate(row)]


def aligned(rows: Iterable[list[str]]) -> str:
    """A table for a terminal."""
    table = list(rows)
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = (title.ljust(first) + "".join(map(str.rjust, cells, (w + 3 for w in widths))) for title, *cells in table)
    return "\n".join(map(str.rstrip, lines))


def describe(summary: Summary) -> Iterator[str]:
    """What the command prints, a paragraph at a time."""
    yield from (f"{name}: {note}" for name, note in summary["notes"].items())
    if summary["sequences"]:
        yield aligned(headline_table(summary))
        if "worse" in summary:
            yield f"Got worse: {', '.join(summary['worse']) or 'none'}, of {len(summary['sequences'])} sequences."
        if len(summary["compared"]) > 1:
            yield f"\n{aligned(comparison_table(summary))}\n"
        if summary["advice"]:
            yield summary["advice"]
