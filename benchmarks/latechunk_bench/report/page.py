"""Filling in the page."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from latechunk.errors import LatechunkError
from latechunk_bench.report.charts import against_length
from latechunk_bench.results import fastest

_CHARTS: dict[str, Callable[[dict[str, Any]], float | None]] = {
    "tokens a second": lambda measured: measured["tokens_per_second"],
    "median latency, ms": lambda measured: 1e3 * measured["seconds"]["p50"],
    "peak host memory, MB": lambda measured: measured["host_bytes"] / 1e6,
    "peak device memory, MB": lambda measured: (measured["device_bytes"] or 0) / 1e6,
}


def first_chart(result: dict[str, Any]) -> str:
    chart = against_length(result, *next(iter(_CHARTS.items())))
    if chart is None:
        raise LatechunkError("the result has no single-document workload to draw")
    return chart


def _charts(result: dict[str, Any]) -> dict[str, str]:
    drawn = {label: against_length(result, label, value) for label, value in _CHARTS.items()}
    return {label: base64.b64encode(svg.encode()).decode() for label, svg in drawn.items() if svg}


def render(results: list[dict[str, Any]], prices: dict[str, float]) -> str:
    """`prices` are for an hour of each device."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = lambda value, digits=0: "–" if value is None else f"{value:,.{digits}f}"
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(results=results, prices=prices, fastest=fastest, charts=_charts)
