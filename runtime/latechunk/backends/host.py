"""Back ends on a CPU, which give a sequence more precision when its spans are too short to average out rounding.

The choice reads only the sequence's own tokens and spans, so it is the same in any batch.
"""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from latechunk.backends.base import Backend, Output, Rows
from latechunk.backends.doubts import Sinks, in_doubt, likely_in_doubt
from latechunk.batching import Batch
from latechunk.bundle import Bundle, Variant
from latechunk.operations import Role
from latechunk.switches import Switch
from latechunk.weights import Array


@dataclass(frozen=True)
class Guard:
    """When one encoder's reduced precision is not enough. `guarding.py` measures it."""

    shortest: int = 1  # a sequence with a shorter span runs precisely
    switches: tuple[Switch, ...] = ()  # one with too many tokens undecided at these runs again, precisely
    depth: int = 0  # how many operations, from the first, must be precise then


class HostBackend(Backend):
    sees_switches: ClassVar[bool] = False

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        super().__init__(bundle, variant, threads)
        self.coarse = self.precision != "fp32"  # whether it may need guards
        self.guards: dict[Role, Guard] = {}
        self.trusted = True  # false if it needs guards and has nothing more precise to turn to
        self.open_precise: Callable[[], Backend] | None = None  # the same back end in fp32
        self._precise: Backend | None = None
        self._opening_precise = threading.Lock()

    @abstractmethod
    def run(self, batch: Batch, role: Role, output: Output, dimensions: int) -> Rows:
        """One batch in this back end's own precision."""

    def run_watching(self, batch: Batch, role: Role, output: Output, dimensions: int) -> tuple[Rows, Sinks]:
        """As `run`, with what the guard's switches made of each token."""
        return self.run(batch, role, output, dimensions), Sinks(*np.zeros((2, len(batch.ids)), bool))

    def run_precisely(self, batch: Batch, role: Role, output: Output, dimensions: int) -> Rows:
        assert self.open_precise
        with self._opening_precise:
            self._precise = self._precise or self.open_precise()
        return next(self._precise.encode([batch], role, output, dimensions))

    def encode(self, batches: Sequence[Batch], role: Role, output: Output, dimensions: int) -> Iterator[Rows]:
        role = self.bundle.program.encoder_for(role)
        run = self._run_guarded if role in self.guards else self.run
        return (run(batch, role, output, dimensions) for batch in batches)

    def _run_guarded(self, batch: Batch, role: Role, output: Output, dimensions: int) -> Rows:
        self.check_batch(batch)
        guard, owners = self.guards[role], batch.owners
        precise = likely_in_doubt(batch) if guard.switches else np.zeros(len(batch.lengths), bool)  # for each sequence
        precise[owners[np.diff(batch.spans)[:, 0] < guard.shortest]] = True
        parts = []
        if (spans := ~precise[owners]).any():
            reduced = _only(batch, ~precise)
            rows, sinks = self.run_watching(reduced, role, output, dimensions)
            precise[owners[spans][in_doubt(reduced, sinks)]] = True
            parts.append((spans, rows))
        if precise.any():
            parts.append((precise[owners], self.run_precisely(_only(batch, precise), role, output, dimensions)))
        values = np.empty_like(parts[0][1].values, shape=(len(owners), parts[0][1].values.shape[1]), order="C")
        finite = np.empty(len(owners), bool)
        for spans, rows in parts:
            values[spans], finite[spans] = rows.values, rows.finite
        return Rows(values, finite)


def _only(batch: Batch, sequences: Array) -> Batch:
    owners, dropped_before = batch.owners, (batch.lengths * ~sequences).cumsum()
    spans = (batch.spans - dropped_before[owners, None])[sequences[owners]]
    return Batch(batch.ids[np.repeat(sequences, batch.lengths)], batch.lengths[sequences], spans)
