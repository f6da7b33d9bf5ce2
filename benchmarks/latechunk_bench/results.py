"""Result files of `bench`. `docs/benchmarks.md` gives the format."""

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
    if result.get("kind") != "bench":
        raise LatechunkError(f"{path} was not written by `latechunk bench`")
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
