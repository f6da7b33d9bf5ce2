"""Timing engines in turn on each workload, with their parity beside each figure."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from latechunk.errors import LatechunkError
from latechunk.machine import memory_bytes
from latechunk.vectors import Gate, row_cosines
from latechunk.weights import Array
from latechunk_bench.speed.engines import Engine, Setup
from latechunk_bench.speed.worker import Turn, Worker
from latechunk_bench.speed.workloads import Workload

_SETTLE_SECONDS = 0.1  # for the last engine's threads to stop spinning
_WAITING_SHARE = 0.35  # of the machine's memory
_LONG_TURN_SECONDS = 3
_CONTENDER = 1.4  # on a long job, an engine further than this behind its group's best is timed once


@dataclass
class Suite:
    engines: list[Engine]
    reference: Engine  # PyTorch in fp32; one of `engines`
    setup: Setup
    rounds: int
    native_int8: bool
    product_rates: dict[str, float]
    say: Callable[[str], None]
    _queries: dict[Engine, Array] = field(default_factory=dict)

    def run(self, workloads: list[Workload]) -> list[dict[str, Any]]:
        """A row for each engine. The first workload must be the queries."""
        rows: dict[Engine, dict[str, Any]] = {}
        workers = [Worker(engine, self.setup) for engine in self.engines]
        try:
            for worker in workers:
                engine = worker.engine
                rows[engine] = {
                    "engine": engine.name,
                    "peer": engine.is_peer,
                    "precision": engine.precision,
                    "measurements": {},
                }
                try:
                    if not engine.is_peer:
                        worker.start()  # builds and checks its variant, which later loads do not repeat
                    rows[engine]["load_seconds"] = worker.start()
                except LatechunkError as error:
                    rows[engine]["error"] = str(error)
                    self.say(f"{engine.name}: {error}")
                _make_room(workers)
            ready = [worker for worker in workers if "error" not in rows[worker.engine]]
            for workload in workloads:
                for engine, measurement in self._measure(ready, workload).items():
                    rows[engine]["measurements"][workload.name] = measurement
                    self.say(_line(workload, engine, measurement))
        finally:
            for worker in workers:
                worker.stop()
        return list(rows.values())

    def _measure(self, workers: list[Worker], workload: Workload) -> dict[Engine, dict[str, Any]]:
        turns: dict[Engine, list[Turn]] = {worker.engine: [] for worker in workers}
        errors: dict[Engine, str] = {}
        integers: dict[Engine, Array] = {}
        for number in range(self.rounds):
            for worker in workers[:: -1 if number % 2 else 1]:  # so that a drift favours none
                engine = worker.engine
                wants_integers = self.native_int8 and number == 1  # they cost the same as floats
                if engine in errors or (number and not wants_integers and not self._worth_repeating(engine, turns)):
                    continue
                time.sleep(_SETTLE_SECONDS)
                try:
                    turns[engine].append(turn := worker.run(workload, "int8" if wants_integers else "float32"))
                except LatechunkError as error:
                    errors[engine] = str(error)
                    continue
                if wants_integers:
                    integers[engine] = turn.vectors
                _make_room(workers)
        if workload.kind == "queries":
            self._queries = {engine: each[0].vectors for engine, each in turns.items() if each}
        return {
            engine: {"error": errors[engine]}
            if engine in errors
            else self._figures(workload, engine, each) | self._parity(engine, turns, integers)
            for engine, each in turns.items()
        }

    def _worth_repeating(self, engine: Engine, turns: dict[Engine, list[Turn]]) -> bool:
        def typical(other: Engine) -> float:
            return median(seconds for turn in turns[other] for seconds in turn.seconds)

        group = [
            other
            for other, each in turns.items()
            if each
            and (other.is_peer, other.precision == "fp32") == (engine.is_peer, engine.precision == "fp32")
            and (other == engine or self._parity(other, turns, {})["passes"])
        ]
        return typical(engine) < max(_LONG_TURN_SECONDS, _CONTENDER * min(map(typical, group)))

    def _figures(self, workload: Workload, engine: Engine, turns: list[Turn]) -> dict[str, Any]:
        seconds = np.array([each for turn in turns for each in turn.seconds])
        p50, p95, p99 = np.percentile(seconds, [50, 95, 99]).tolist()
        whole = seconds.mean() * len(workload.texts) if workload.kind == "queries" else p50
        rate = self.product_rates.get(engine.arithmetic)
        return {
            "tokens_per_second": workload.tokens / whole,
            "seconds": {
                "p50": p50,
                "p95": p95,
                "p99": p99,
                "least": seconds.min(),
                "most": seconds.max(),
                "count": len(seconds),
            },
            "product_share": rate and workload.operations / whole / rate,
            "host_bytes": max(turn.host_bytes for turn in turns),
            "device_bytes": max(turn.device_bytes or 0 for turn in turns) or None,
        }

    def _parity(self, engine: Engine, turns: dict[Engine, list[Turn]], integers: dict[Engine, Array]) -> dict[str, Any]:
        if not turns.get(self.reference):
            return {"parity": None, "passes": False}
        pair = (engine, self.reference)
        found, expected = vectors = [turns[each][0].vectors for each in pair]
        cosines = row_cosines(found, expected)
        if not self.native_int8:
            integers = {
                e: np.rint(127 * v / np.maximum(abs(v).max(1, keepdims=True), 1e-30))
                for e, v in zip(pair, vectors, strict=True)
            }
        steps = (
            int(abs(integers[engine].astype(int) - integers[self.reference]).max())
            if set(pair) <= set(integers)
            else None
        )
        agreement = None
        if len(expected) > 10 and set(pair) <= set(self._queries):
            ours, theirs = (np.argsort(-self._queries[e] @ v.T)[:, :10] for e, v in zip(pair, vectors, strict=True))
            agreement = (ours[:, :, None] == theirs[:, None, :]).any(axis=2).mean()
        parity = {"mean": cosines.mean(), "worst": cosines.min(), "int8_steps": steps, "top10": agreement}
        return {"parity": parity, "passes": Gate.of(engine.precision).passes(cosines)}


def _make_room(workers: list[Worker]) -> None:
    """Stop the largest waiting engines, which would starve the one that runs. They start again when needed."""
    while sum(held := [worker.resident_bytes() for worker in workers]) > _WAITING_SHARE * memory_bytes():
        workers[held.index(max(held))].stop()


def _line(workload: Workload, engine: Engine, measurement: dict[str, Any]) -> str:
    start = f"{workload.name:<10}{engine.name:<28}"
    if "error" in measurement:
        return start + measurement["error"]
    parity = measurement["parity"]
    cosines = f"cosine {parity['mean']:.5f} / {parity['worst']:.5f}" if parity else "no reference"
    figures = (
        f"{measurement['tokens_per_second']:>10,.0f} tokens/s {measurement['host_bytes'] / 1e6:>7,.0f} MB  {cosines}"
    )
    return start + figures + ("" if measurement["passes"] else "  FAILS ITS GATE")
