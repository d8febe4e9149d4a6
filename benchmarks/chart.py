"""A bar chart of how many times faster we are than the fastest peer, beside each target."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .measure import Verdict
from .report import ratio_and_target

_MET, _MISSED, _INK = "#5b9bd5", "#f0a040", "#222222"


def draw(verdicts: Sequence[Verdict], path: Path) -> None:
    """Only valid rows with a target against a peer have a bar."""
    shown = [v for v in verdicts if v["goal"] == "faster" and v["margin"] and not v["faults"]]
    if not shown:
        raise ValueError("these results hold no ratio against a peer")
    ratios, targets = [v["ratio"] for v in shown], [v["target"] for v in shown]
    places = range(len(shown))
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(shown)), layout="constrained")
    ax = figure.subplots()

    # On a log scale from 1, twice as fast and half as fast are bars of the same length.
    colours = [_MET if v["margin"] >= 1 else _MISSED for v in shown]
    ax.barh(places, [ratio - 1 for ratio in ratios], 0.62, left=1, color=colours, zorder=2)
    ax.vlines(targets, [p - 0.42 for p in places], [p + 0.42 for p in places], _INK, lw=2, zorder=3)
    ax.axvline(1, color="#888888", lw=0.8)
    ax.set_xscale("log", base=2)
    ax.set_xlim(min(*ratios, 1) / 1.1, max(*ratios, *targets) * 1.1)
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x >= 1 else f"1/{1 / x:g}")
    ax.set_xlabel("Speed relative to the fastest peer (log scale)")
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_yticks(places, [v["name"] for v in shown])
    figures = ax.secondary_yaxis("right")
    figures.set_yticks(places, [f"{ratio_and_target(v)[0]} {v['best']}" for v in shown])
    for side in (ax, figures):
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
    ax.grid(axis="x", color="#e6e6e6")
    key = [
        Patch(color=_MET, label="target met"),
        Patch(color=_MISSED, label="target missed"),
        Line2D([], [], color=_INK, marker="|", ms=12, mew=2, ls="", label="target"),
    ]
    figure.legend(handles=key, loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "benchmarks"}):  # the same results, the same file
        figure.savefig(path, metadata={"Date": None})
