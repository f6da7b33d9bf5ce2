"""The jobs that are timed, and the arithmetic that each one needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latechunk import operations as ops
from latechunk.bundle import Bundle
from latechunk.documents import Document
from latechunk.planning import Planning
from latechunk.text.plans import Plan
from latechunk.weights import Array
from latechunk_bench.texts import text_of_length

_QUERIES = 100


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str  # "queries" (one call each), "shape" or "corpus"
    texts: list[Document]
    window: int | None
    tokens: int
    operations: float  # multiplications and additions in matrix products
    length: int = 0  # of each document, for a shape
    batch: int = 0


def _size(bundle: Bundle, plans: Sequence[Plan]) -> tuple[int, float]:
    lengths = np.array([len(window.ids) for plan in plans for window in plan.windows], np.float64)
    return int(lengths.sum()), arithmetic(bundle, lengths)


def arithmetic(bundle: Bundle, lengths: Array) -> float:
    """Multiplications and additions in the products and attention of sequences of these lengths."""
    total = 0.0
    for op in bundle.program.encoders["document"]:
        if isinstance(op, ops.Linear):
            total += 2 * lengths.sum() * bundle.weights[op.weight].size
        elif isinstance(op, ops.Attention):
            keys = lengths if op.window is None else np.minimum(lengths, 2 * op.window + 1)
            total += 4 * op.width * (lengths * keys).sum()
    return total


def make_workloads(planner: Planning, corpus: list[Document], shapes: Sequence[tuple[int, int]]) -> list[Workload]:
    """Queries and documents of exact lengths are cut from the corpus's own text."""
    bundle, source = planner.bundle, "\n\n".join(document.text for document in corpus)[:2_000_000]

    def starting_at(share: float) -> str:
        start = source.find(" ", int(share * len(source))) + 1
        return source[start:] + "\n\n" + source[:start]

    queries = [Document(" ".join(starting_at(n / _QUERIES)[:200].split()[: 5 + n % 9])[:80]) for n in range(_QUERIES)]
    size = _size(bundle, planner.plan_queries([query.text for query in queries]))
    workloads = [Workload("queries", "queries", queries, None, *size)]
    for length, batch in shapes:
        if length <= bundle.recipe.position_limit:
            texts = [Document(text_of_length(planner, starting_at((n + 0.5) / batch), length)) for n in range(batch)]
            size = _size(bundle, planner.plan(texts, context="late", window=length))
            workloads.append(Workload(f"{length}x{batch}", "shape", texts, length, *size, length, batch))
    return [
        *workloads,
        Workload("corpus", "corpus", corpus, None, *_size(bundle, planner.plan(corpus, context="late"))),
    ]
