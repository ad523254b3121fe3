"""Draws media/gain-against-time.svg from the table in speed.md. It needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
COLOURS = {"VitTrack's boxes, refined": "#00875a", "ar-sdk alone": "#0b69c7", "Another tracker": "#6b6b6b"}


def rows() -> list[list[str]]:
    section = (DOCS / "speed.md").read_text(encoding="utf-8").split("## Gain against time\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [[cell.replace("`", "").strip() for cell in line.strip("|").split("|")] for line in lines]


def draw() -> plt.Figure:
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.axhline(0, color="#bbbbbb", linewidth=1)
    axes.annotate("VitTrack", (0.99, 0), xycoords=("axes fraction", "data"), ha="right", va="bottom", color="#6b6b6b")
    for kind, colour in COLOURS.items():
        points = [
            (float(time), float(gain.replace("\N{MINUS SIGN}", "-")), name)
            for each, name, gain, time in rows()
            if each == kind
        ]
        times, gains, _ = zip(*points, strict=True)
        axes.plot(times, gains, "o-" if "refined" in kind else "o", color=colour, label=kind)
        for time, gain, name in points:
            axes.annotate(
                name,
                (time, gain),
                (0, -15 if "alone" not in kind else 8),
                textcoords="offset points",
                color=colour,
                ha="center",
            )
    axes.set(xscale="log", xlabel="Mean time for a frame on one CPU core, ms", ylabel="Gain in average overlap")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure


if __name__ == "__main__":
    with plt.rc_context({"svg.hashsalt": "ar-sdk", "svg.fonttype": "none"}):  # the same table gives the same file
        draw().savefig(DOCS / "media/gain-against-time.svg", metadata={"Date": None})
