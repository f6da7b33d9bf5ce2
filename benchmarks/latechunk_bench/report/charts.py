"""Charts as SVG."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

# Users' names stay text, and the same result always gives the same file.
_SETTINGS: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "latechunk", "font.size": 9}
_OWN = ("#0b5fa5", "#00916e", "#6a3fb5", "#4aa3df", "#2f4858", "#58b368", "#9b72cf", "#0a9396")
_PEERS = ("#c1440e", "#e09f3e", "#9e2a2b", "#8d6e63", "#d6679b", "#777777", "#b08900", "#e76f51")


def against_length(result: dict[str, Any], label: str, value: Callable[[dict[str, Any]], float | None]) -> str | None:
    """One line an engine over the single-document workloads. A cross marks a point that fails its gate."""
    shapes = [each for each in result["workloads"] if each["kind"] == "shape" and each["documents"] == 1]
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(7.4, 3.4), layout="constrained")
        axes = figure.subplots()
        for peer, colours in ((False, _OWN), (True, _PEERS)):
            for number, row in enumerate(row for row in result["engines"] if row["peer"] == peer):
                measured = ((shape["length"], row["measurements"].get(shape["name"], {})) for shape in shapes)
                points = [(x, y, each["passes"]) for x, each in measured if "seconds" in each and (y := value(each))]
                if points:
                    colour, (xs, ys, _) = colours[number % len(colours)], zip(*points, strict=True)
                    axes.plot(
                        xs, ys, "--" if peer else "-", color=colour, linewidth=1.2 if peer else 2.2, label=row["engine"]
                    )
                    for x, y, passes in points:
                        axes.plot(x, y, "o" if passes else "x", color=colour, markersize=4 if passes else 7)
        if not axes.lines:
            return None
        axes.set(
            xscale="log",
            yscale="log",
            xlabel="tokens in the document",
            ylabel=label,
            xticks=[s["length"] for s in shapes],
        )
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            axis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return text.getvalue()
