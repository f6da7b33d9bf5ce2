"""Which charts a result has."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from latechunk.options import CONTEXTS
from latechunk_bench.report.drawing import Line, draw

_SPEED: dict[str, Callable[[dict[str, Any]], float | None]] = {
    "tokens a second": lambda measured: measured["tokens_per_second"],
    "median latency, ms": lambda measured: 1e3 * measured["seconds"]["p50"],
    "peak host memory, MB": lambda measured: measured["host_bytes"] / 1e6,
    "peak device memory, MB": lambda measured: (measured["device_bytes"] or 0) / 1e6,
}
_QUALITY = {"bytes": "bytes a vector, at most", "chunk_size": "chunk size, tokens", "window": "window, tokens"}


def charts(result: dict[str, Any]) -> dict[str, str]:
    """SVG by what it shows."""
    if result["kind"] == "eval":
        drawn = {label: _quality(result, key, label) for key, label in _QUALITY.items()}
    else:
        drawn = {label: _speed(result, label, value) for label, value in _SPEED.items()}
    return {label: svg for label, svg in drawn.items() if svg}


def _speed(result: dict[str, Any], label: str, value: Callable[[dict[str, Any]], float | None]) -> str | None:
    """One line an engine over the single-document workloads."""
    shapes = [each for each in result["workloads"] if each["kind"] == "shape" and each["documents"] == 1]
    lines = []
    for row in result["engines"]:
        measured = ((shape["length"], row["measurements"].get(shape["name"], {})) for shape in shapes)
        points = [(x, y, each["passes"]) for x, each in measured if "seconds" in each and (y := value(each))]
        lines.append(Line(row["engine"], points, row["peer"]))
    return draw(lines, "tokens in the document", label, logarithmic_y=True)


def _quality(result: dict[str, Any], key: str, label: str) -> str | None:
    """One line a method. A point is the method's best over the settings that are not on the axis."""
    rows = [row for row in result["rows"] if result["metric"] in row["scores"] and not row["with_bm25"]]
    swept = {row[key] for row in rows if row.get(key)}
    best = defaultdict[str, dict[int, float]](dict)
    for row in rows:
        scores = best[row["method"]]
        for x in [row[key]] if row.get(key) else swept:  # a method that the setting does not touch is level
            scores[x] = max(scores.get(x, 0), row["scores"][result["metric"]])
    for scores in best.values() if key == "bytes" else []:  # a budget, which a smaller vector also meets
        scores |= {most: max(y for x, y in scores.items() if x <= most) for most in scores}
    lines = [
        Line(method, [(x, y, True) for x, y in scores.items()], rival=method == "none" or method not in CONTEXTS)
        for method, scores in best.items()
    ]
    return draw(lines, label, result["metric"], logarithmic_y=False) if len(swept) > 1 else None
