"""Running plans on a back end: batches in, one matrix of vectors for each plan out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from latechunk.backends.base import Backend, Output, Rows
from latechunk.batching import Batch, pack
from latechunk.blending import plan_means
from latechunk.errors import LatechunkError
from latechunk.operations import Role
from latechunk.options import Options
from latechunk.text.plans import Plan
from latechunk.weights import Array

type Pause = Callable[[], None] | None  # called between batches, to let other work in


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
        offsets = np.cumsum([0, *(plan.rows for plan in plans)])
        rows = [w.chunks + offset for plan, offset in zip(plans, offsets, strict=False) for w in plan.windows]
        pieces = np.bincount(np.concatenate([np.zeros(0, np.int64), *rows]), minlength=offsets[-1])
        return cls(plans, offsets, rows, pieces, pause)


def _check_finite(backend: Backend, plans: Sequence[Plan], offsets: Array, rows: Array, finite: Array) -> None:
    if not finite.all():
        plan = plans[int(offsets.searchsorted(rows[finite.argmin()], "right")) - 1]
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
        _check_finite(backend, layout.plans, layout.offsets, rows, result.finite)
        yield rows, batch, result.values


def chunk_means(backend: Backend, plans: Sequence[Plan], role: Role, pause: Pause = None) -> list[Array]:
    """[chunks, hidden] for each plan: a chunk's mean state over all the windows that hold a piece of it."""
    layout, program = _Layout.of(plans, pause), backend.bundle.program
    sums = np.zeros((len(layout.pieces), program.hidden_size), np.float32)
    counts = np.zeros((len(layout.pieces), 1), np.float32)
    for rows, batch, means in _encode(backend, layout, role, "means", program.dimensions):
        for row, mean, tokens in zip(rows.tolist(), means, np.diff(batch.spans).astype(np.float32), strict=True):
            sums[row] += mean * tokens
            counts[row] += tokens
    sums /= np.maximum(counts, 1)
    return list(map(plan_means, plans, np.split(sums, layout.offsets[1:-1])))


def run_head(backend: Backend, means: Array, options: Options) -> Rows:
    """Stored vectors from means. A zero mean is a chunk with no tokens, and stays zero."""
    vectors, finite = np.zeros((len(means), options.dimensions), _output(options)), np.ones(len(means), bool)
    if len(rows := np.flatnonzero(means.any(axis=1))):
        result = backend.head(means[rows], _output(options), options.dimensions)
        vectors[rows], finite[rows] = result.values, result.finite
    return Rows(_packed(vectors, options), finite)


def _output(options: Options) -> Output:
    return "int8" if options.dtype == "int8" else "float32"


def _packed(vectors: Array, options: Options) -> Array:
    return np.packbits(vectors > 0, axis=1) if options.dtype == "ubinary" else vectors


def run_plans(
    backend: Backend, plans: Sequence[Plan], role: Role, options: Options, pause: Pause = None
) -> list[Array]:
    layout, offsets = _Layout.of(plans, pause), np.cumsum([0, *(len(plan.spans) for plan in plans)])
    # The head is not linear, so the pieces of a chunk, and the parts of a blend, meet before it.
    if (layout.pieces > 1).any() or any(plan.blended for plan in plans):
        result = run_head(backend, np.concatenate(chunk_means(backend, plans, role, pause)), options)
        _check_finite(backend, plans, offsets, np.arange(offsets[-1]), result.finite)
        vectors = result.values
    else:
        vectors = np.zeros((offsets[-1], options.dimensions), _output(options))
        for rows, _, values in _encode(backend, layout, role, _output(options), options.dimensions):
            vectors[rows] = values
        vectors = _packed(vectors, options)
    return [vectors[start:end].copy() for start, end in pairwise(offsets)]
