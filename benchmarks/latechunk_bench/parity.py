"""Comparing an embedder with the reference, chunk by chunk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from latechunk.documents import Document
from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError
from latechunk.options import Settings
from latechunk.vectors import row_cosines
from latechunk.weights import Array
from latechunk_bench.reference import Reference
from latechunk_bench.texts import text_of_length
from latechunk_export import samples


@dataclass(frozen=True, eq=False)
class Comparison:
    label: str
    cosines: Array  # one for each chunk
    int8_steps: int  # the largest difference between int8 values
    worst: str  # which chunk has the lowest cosine


def compare_documents(
    embedder: Embedder, reference: Reference, label: str, documents: Sequence[Document], **settings: Unpack[Settings]
) -> Comparison:
    options, plans = embedder.options(**settings), embedder.plan(documents, **settings)
    expected = np.concatenate([reference.document(p, d.title, options) for p, d in zip(plans, documents, strict=True)])
    floats, integers = (
        np.concatenate([result.vectors for result in embedder.embed(documents, **settings | {"dtype": dtype})])
        for dtype in ("float32", "int8")
    )
    names = [f"{plan.name}, chunk {chunk}" for plan in plans for chunk in range(len(plan.spans))]
    return _comparison(reference, label, expected, floats, integers, names)


def compare_queries(embedder: Embedder, reference: Reference, queries: Sequence[str]) -> Comparison:
    floats, integers = (embedder.embed_queries(queries, dtype) for dtype in ("float32", "int8"))
    names = [f"query {number}" for number in range(len(queries))]
    return _comparison(reference, "queries", reference.queries(queries), floats, integers, names)


def _comparison(
    reference: Reference, label: str, expected: Array, floats: Array, integers: Array, names: list[str]
) -> Comparison:
    if not names:
        raise LatechunkError("the documents have no chunks to compare")
    dimensions = floats.shape[1]
    cosines = row_cosines(floats, reference.finish(expected, "float32", dimensions))
    steps = abs(integers.astype(np.int64) - reference.finish(expected, "int8", dimensions)).max()
    return Comparison(label, cosines, int(steps), names[int(cosines.argmin())])


def built_in_comparisons(embedder: Embedder, reference: Reference, longest: int) -> Iterator[Comparison]:
    """Four scripts and code, from one token up to `longest`, in every form of input."""
    texts = [Document(text) for text in samples.DOCUMENTS]
    window = min(embedder.bundle.recipe.position_limit, longest)
    yield compare_queries(embedder, reference, samples.QUERIES)
    yield compare_documents(
        embedder, reference, "whole texts, batched", texts, context="late", chunk_size=24, window=window
    )
    yield compare_documents(
        embedder, reference, "one text alone", texts[3:4], context="late", chunk_size=24, window=window
    )
    own = [
        Document.from_chunks(["The first chunk.", "", " a second [SEP] one ", samples.CHINESE[:20]], title="A title"),
        Document(samples.ENGLISH[:200], [(0, 1), (3, 14), (40, 40), (60, 200)]),
    ]
    yield compare_documents(embedder, reference, "given chunks and spans", own, context="late", window=window)
    yield compare_documents(
        embedder, reference, "each chunk alone", texts, context="none", chunk_size=48, window=window
    )
    long = [*texts, Document(samples.ENGLISH, [(0, len(samples.ENGLISH))], title="One chunk")]
    yield compare_documents(
        embedder, reference, "across windows", long, context="late", chunk_size=16, window=min(window, 64)
    )
    filled = Document(text_of_length(embedder, " ".join(samples.DOCUMENTS), window))
    yield compare_documents(
        embedder, reference, f"one window of {window:,} tokens", [filled], context="late", window=window
    )
