"""Running plans on a back end: batches in, one matrix of vectors for each plan out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from latechunk.backends.base import Backend, Output, Rows
from latechunk.batching import Batch, pack
from latechunk.errors import LatechunkError
from latechunk.operations import Role
from latechunk.options import Options
from latechunk.text.plans import Plan
from latechunk.weights import Array

Pause: TypeAlias = Callable[[], None] | None  # called between batches, to let other work in


@dataclass(frozen=True)
class _Layout:
    """Where each piece of each window goes among the chunks of all plans, laid end to end."""

    plans: Sequence[Plan]
    offsets: Array  # [plans + 1]
    rows: list[Array]  # for each window
    pieces: Array  # [chunks]: how many windows pool each chunk
    pause: Pause

    @classmethod
    def of(cls, plans: Sequence[Plan], pause: Pause) -> "_Layout":
        offsets = np.cumsum([0, *(len(plan.spans) for plan in plans)])
        rows = [w.chunks + offset for plan, offset in zip(plans, offsets, strict=False) for w in plan.windows]
        pieces = np.bincount(np.concatenate([np.zeros(0, np.int64), *rows]), minlength=offsets[-1])
        return cls(plans, offsets, rows, pieces, pause)

    def check(self, backend: Backend, rows: Array, finite: Array) -> None:
        if not finite.all():
            plan = self.plans[int(self.offsets.searchsorted(rows[finite.argmin()], "right")) - 1]
            advice = "" if backend.precision == "fp32" else "; use a wider precision"
            raise LatechunkError(
                f"{plan.name}: the model gave NaN or overflowed on {backend.name} in {backend.precision}{advice}"
            )


def _encode(
    backend: Backend, layout: _Layout, role: Role, output: Output, dimensions: int
) -> Iterator[tuple[Array, Batch, Array]]:
    """(rows, batch, values) for each batch."""
    windows = [window for plan in layout.plans for window in plan.windows]
    groups = pack([len(window.ids) for window in windows], backend.budget)
    batches = [Batch.of([windows[index] for index in group]) for group in groups]

    def results() -> Iterator[Rows]:
        if layout.pause is None:
            yield from backend.encode(batches, role, output, dimensions)
            return
        for batch in batches:
            yield from backend.encode([batch], role, output, dimensions)
            layout.pause()

    for group, batch, result in zip(groups, batches, results(), strict=True):
        rows = np.concatenate([layout.rows[index] for index in group])
        layout.check(backend, rows, result.finite)
        yield rows, batch, result.values


def _means(backend: Backend, layout: _Layout, role: Role) -> Array:
    """[chunks, hidden]: each chunk's mean state over all the windows that hold a piece of it."""
    program = backend.bundle.program
    sums = np.zeros((len(layout.pieces), program.hidden_size), np.float32)
    counts = np.zeros((len(layout.pieces), 1), np.float32)
    for rows, batch, means in _encode(backend, layout, role, "means", program.dimensions):
        tokens = np.diff(batch.spans).astype(np.float32)
        np.add.at(sums, rows, means * tokens)
        np.add.at(counts, rows, tokens)
    return sums / np.maximum(counts, 1)


def run_plans(
    backend: Backend, plans: Sequence[Plan], role: Role, options: Options, pause: Pause = None
) -> list[Array]:
    layout = _Layout.of(plans, pause)
    output: Output = "int8" if options.dtype == "int8" else "float32"
    vectors = np.zeros((len(layout.pieces), options.dimensions), output)
    if (layout.pieces > 1).any():  # the head is not linear, so the pieces of a chunk meet before it
        rows = np.flatnonzero(layout.pieces)
        result = backend.head(_means(backend, layout, role)[rows], output, options.dimensions)
        layout.check(backend, rows, result.finite)
        vectors[rows] = result.values
    else:
        for rows, _, values in _encode(backend, layout, role, output, options.dimensions):
            vectors[rows] = values
    if options.dtype == "ubinary":
        vectors = np.packbits(vectors > 0, axis=1)
    return [part.copy() for part in np.split(vectors, layout.offsets[1:-1])][: len(plans)]
