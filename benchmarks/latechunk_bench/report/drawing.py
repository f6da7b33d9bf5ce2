"""A line chart as SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

# Users' names stay text, and the same result always gives the same file.
_SETTINGS: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "latechunk", "font.size": 9}
_OWN = ("#0b5fa5", "#00916e", "#6a3fb5", "#4aa3df", "#2f4858", "#58b368", "#9b72cf", "#0a9396")
_RIVALS = ("#c1440e", "#e09f3e", "#9e2a2b", "#8d6e63", "#d6679b", "#777777", "#b08900", "#e76f51")


@dataclass(frozen=True)
class Line:
    label: str
    points: list[tuple[float, float, bool]]  # x, y, and False for a cross in place of a dot
    rival: bool  # a peer or a baseline, drawn dashed


def draw(lines: Sequence[Line], x_label: str, y_label: str, logarithmic_y: bool) -> str | None:
    if not (lines := [line for line in lines if line.points]):
        return None
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(7.4, 3.4), layout="constrained")
        axes = figure.subplots()
        for rival, colours, style, width in ((False, _OWN, "-", 2.2), (True, _RIVALS, "--", 1.2)):
            for number, line in enumerate(line for line in lines if line.rival == rival):
                colour, (xs, ys, _) = colours[number % len(colours)], zip(*sorted(line.points), strict=True)
                axes.plot(xs, ys, style, color=colour, linewidth=width, label=line.label)
                for x, y, passes in line.points:
                    axes.plot(x, y, "o" if passes else "x", color=colour, markersize=4 if passes else 7)
        ticks = sorted({x for line in lines for x, _, _ in line.points})
        axes.set(xscale="log", xlabel=x_label, ylabel=y_label, xticks=ticks)
        if any(after < 1.5 * before for before, after in pairwise(ticks)):
            axes.tick_params(axis="x", labelrotation=60)
        if logarithmic_y:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            axis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right upper", frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return text.getvalue()
