"""Filling in the page."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from latechunk.errors import LatechunkError
from latechunk_bench.report.charts import charts
from latechunk_bench.results import best_setting, fastest


def first_chart(result: dict[str, Any]) -> str:
    if not (drawn := charts(result)):
        raise LatechunkError("the result has nothing to draw: it needs single documents, or a setting that was swept")
    return next(iter(drawn.values()))


def _images(result: dict[str, Any]) -> dict[str, str]:
    return {label: base64.b64encode(svg.encode()).decode() for label, svg in charts(result).items()}


def _device_name(hardware: dict[str, Any]) -> str:
    """A virtual machine gives several generations of processor one name, so a CPU's best instructions are added."""
    on_cpu = hardware["device"].startswith(hardware["processor"])
    best = [name for name in ("AVX512BF16", "AVX512VNNI", "AVX512F", "AVX2") if on_cpu and name in hardware["features"]]
    return ", ".join([hardware["device"], *best[:1]])


def _metric_order(result: dict[str, Any]) -> list[str]:
    """The main metric, the other nDCGs, and then each of the rest by its K."""

    def place(metric: str) -> tuple[bool, bool, str, int]:
        name, _, cut = metric.partition("@")
        return metric != result["metric"], "nDCG" not in name, name, int(cut)

    return sorted(result["rows"][0]["scores"], key=place)


def render(results: list[dict[str, Any]], prices: dict[str, float]) -> str:
    """`prices` are for an hour of each device."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = lambda value, digits=0: "–" if value is None else f"{value:,.{digits}f}"
    return environment.get_template("page.html").render(
        speeds=[result for result in results if result["kind"] == "bench"],
        qualities=[result for result in results if result["kind"] == "eval"],
        prices=prices,
        device_name=_device_name,
        fastest=fastest,
        best_setting=best_setting,
        metric_order=_metric_order,
        charts=_images,
    )
