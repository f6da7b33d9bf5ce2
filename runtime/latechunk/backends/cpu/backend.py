"""The `cpu` back end."""

import sys
import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Literal

import numpy as np

from latechunk.backends.arena import round_up
from latechunk.backends.base import Output, Rows, finish_on_host, fits_in_memory
from latechunk.backends.doubts import Sinks
from latechunk.backends.host import Guard, HostBackend
from latechunk.batching import Batch, Budget
from latechunk.bundle import Bundle, Variant
from latechunk.errors import LatechunkError, require
from latechunk.machine import processor_name
from latechunk.operations import Role, rotary_table
from latechunk.switches import Switch
from latechunk.weights import Array, WeightsFile

if TYPE_CHECKING:
    from latechunk.backends.cpu.engine import Engine


class NativeCpu(HostBackend):
    name = "cpu"
    native = sees_switches = True
    precisions = ("fp32", "int8")
    budget = Budget(tokens=2048, sequences=512)

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        from latechunk.backends.cpu.engine import Arena
        from latechunk.backends.cpu.matrices import Matrices
        from latechunk.backends.cpu.processor import Processor

        super().__init__(bundle, variant, threads)
        self._processor = Processor.detect()
        self.coarse = self.coarse and self._processor.vnni  # see `Steps`
        quantised = WeightsFile(bundle.folder / variant.parts["int8"]) if "int8" in variant.parts else None
        self._matrices = Matrices(bundle.weights, quantised, self._processor, spill=not fits_in_memory(bundle))
        self._arena = Arena()
        self._engines: dict[Hashable, Engine] = {}
        self._turns: dict[Hashable, Array] = {}
        self._lock = threading.Lock()
        self._engine("document")

    @classmethod
    def check_available(cls) -> None:
        if sys.platform != "linux":
            raise LatechunkError("the cpu back end runs on Linux only; use ort-cpu")
        require("jit", "the cpu back end", "llvmlite")
        from latechunk.backends.cpu.processor import Processor

        Processor.detect()

    def environment(self) -> dict[str, str]:
        import llvmlite

        return {
            "device": processor_name(),
            "features": " ".join(sorted(self._processor.features)),
            "llvmlite": llvmlite.__version__,
        }

    def run(self, batch: Batch, role: Role, output: Output, dimensions: int) -> Rows:
        return self.run_watching(batch, role, output, dimensions)[0]

    def run_watching(self, batch: Batch, role: Role, output: Output, dimensions: int) -> tuple[Rows, Sinks]:
        switches = self.guards.get(role, Guard()).switches
        gates = {switch: np.empty(len(batch.ids), np.float32) for switch in switches}
        rows = self.head(self._means(batch, role, 0, gates), output, dimensions)
        opened, undecided = np.zeros((2, len(batch.ids)), bool)
        for switch, gate in gates.items():
            undecided |= (switch.low < gate) & (gate < switch.high)
            opened |= gate >= switch.high
        return rows, Sinks(opened & ~undecided, undecided)

    def run_precisely(self, batch: Batch, role: Role, output: Output, dimensions: int) -> Rows:
        return self.head(self._means(batch, role, self.guards[role].depth, {}), output, dimensions)

    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        head, projected = self.bundle.program.head, means
        if head.layers and output != "means":
            count = len(means)
            padded = np.pad(means.astype(np.float32), [(0, self._processor.tile_rows), (0, 0)])
            projected = np.empty((count, self.bundle.program.dimensions), np.float32)
            given: dict[Hashable, Array] = {
                "means": padded,
                "result": projected,
                "spans": np.arange(count)[:, None] + [0, 1],
            }
            with self._lock:
                self._engine("head").run(count, round_up(count, 16), given, (0, 0, count))
        return finish_on_host(self.bundle, means, projected, output, dimensions)

    def _means(self, batch: Batch, role: Role, precise: int, gates: dict[Switch, Array]) -> Array:
        self.check_batch(batch)
        with self._lock:
            return self._run(self._engine(role, precise, tuple(gates)), batch, gates)

    def _run(self, engine: "Engine", batch: Batch, gates: dict[Switch, Array]) -> Array:
        from latechunk.backends.cpu import attention

        tiles, longest = (
            attention.tiles_with_slots(batch.lengths, attention.tile_size(self._processor)),
            batch.lengths.max(),
        )
        slots = round_up(len(batch.ids) + attention.KEY_ALIGNMENT * len(batch.lengths), 16)
        means = np.empty((len(batch.spans), self.bundle.program.hidden_size), np.float32)
        for key in engine.given:
            if isinstance(key, tuple) and len(self._turns.get(key, ())) < longest:
                self._turns[key] = rotary_table(*key, positions=round_up(int(longest), 512))  # type: ignore[misc]
        indices = {
            "token": batch.ids,
            "position": batch.positions,
            "spans": batch.spans,
            "tiles": tiles,
            "boundaries": np.concatenate([[0], batch.lengths.cumsum()]),
        }
        given: dict[Hashable, Array | int] = {name: np.ascontiguousarray(v, np.int64) for name, v in indices.items()}
        given |= [("slots", slots), ("result", means), *gates.items()]
        engine.run(len(batch.ids), slots, given | self._turns, (len(tiles), len(batch.lengths), len(batch.spans)))
        return means

    def _engine(self, part: Role | Literal["head"], precise: int = 0, switches: tuple[Switch, ...] = ()) -> "Engine":
        if (key := (part, precise, switches)) not in self._engines:
            from latechunk.backends.cpu.engine import Engine
            from latechunk.backends.cpu.steps import Given, Steps

            program, steps = self.bundle.program, Steps(self._matrices, precise, switches)
            if part == "head":  # its "spans" are single rows, which copies them out
                steps.span_means(steps.chain(program.head.layers, Given("means", 4 * program.hidden_size)))
            else:
                steps.span_means(steps.walk(program.encoders[part]))
            self._engines[key] = Engine(steps, self._processor, self.threads, self._arena)
        return self._engines[key]
