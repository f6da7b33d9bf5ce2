"""Result files of `bench` and `eval`. `docs/benchmarks.md` and `docs/eval.md` give the formats."""

from datetime import date
from pathlib import Path
from typing import Any

from latechunk.bundle import Bundle
from latechunk.errors import LatechunkError
from latechunk.files import read_json, write_json

FORMAT = 1


def save_result(path: Path, kind: str, model: str, bundle: Bundle, content: dict[str, Any]) -> None:
    """A local model is recorded by its folder's name alone, so that a result can be shared."""
    name = Path(model).resolve().name if Path(model).exists() else model
    heading = {"format": FORMAT, "kind": kind, "date": date.today().isoformat(), "model": name}
    write_json(path, heading | {"fingerprint": bundle.fingerprint} | content)


def load_result(path: Path) -> dict[str, Any]:
    result = read_json(path)
    if result.get("kind") not in ("bench", "eval"):
        raise LatechunkError(f"{path} was not written by `latechunk bench` or `latechunk eval`")
    if result.get("format") != FORMAT:
        raise LatechunkError(f"{path} has format {result.get('format')!r}, and this latechunk reads {FORMAT}")
    return result


def fastest(result: dict[str, Any], workload: str, peer: bool, exact: bool) -> tuple[str, float] | None:
    """The quickest engine that passes its gate on this workload; with `exact`, among those in fp32."""
    rates = [
        (row["engine"], row["measurements"][workload]["tokens_per_second"])
        for row in result["engines"]
        if row["peer"] == peer
        and (not exact or row["precision"] == "fp32")
        and row["measurements"].get(workload, {}).get("passes")
    ]
    return max(rates, key=lambda pair: pair[1], default=None)


def best_setting(result: dict[str, Any], with_bm25: bool = False) -> dict[str, Any]:
    """The row of an `eval` result with the highest main metric, among those that need no BM25 unless allowed."""
    rows = [row for row in result["rows"] if with_bm25 or not (row["with_bm25"] or row["method"] == "bm25")]
    return max(rows, key=lambda row: (row["scores"].get(result["metric"], -1), -row.get("bytes", 0)))
