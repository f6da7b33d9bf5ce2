"""Every combination of the settings asked for, beside the baselines."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from latechunk.documents import Document
from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError
from latechunk.options import DEFAULT_CHUNK_SIZE, Options
from latechunk.running import chunk_means
from latechunk.vectors import DTYPES, similarity
from latechunk.weights import Array
from latechunk_bench.retrieval import metrics
from latechunk_bench.retrieval.encoding import Encoding, encode, finished
from latechunk_bench.retrieval.labels import LabelledSet, titled_text
from latechunk_bench.retrieval.lexical import rank_lexically
from latechunk_bench.retrieval.rankings import Chunks, Ranking, block_width, fused, rank
from latechunk_bench.retrieval.situating import Endpoint

_FUSION_DEPTH = 100
_QUERIES_AT_ONCE = 4096


@dataclass(frozen=True)
class Grid:
    """None means the model's default."""

    contexts: Sequence[str]
    windows: Sequence[int | None]
    chunk_sizes: Sequence[int]
    dimensions: Sequence[int | None]
    dtypes: Sequence[str]
    headings: Sequence[bool]
    baselines: Sequence[str]
    cuts: Sequence[int]


@dataclass(frozen=True)
class Setting:
    """None means that a field does not apply."""

    method: str  # a context, "document", "contextual-retrieval" or "bm25"
    chunk_size: int | None = None
    window: int | None = None
    headings: bool = False
    dimensions: int | None = None
    dtype: str | None = None
    with_bm25: bool = False

    @property
    def name(self) -> str:
        parts = [
            self.method + " + bm25" * self.with_bm25,
            self.chunk_size and f"chunks {self.chunk_size}",
            self.window and f"window {self.window}",
            self.headings and "headings",
            self.dtype and f"{self.dimensions} {self.dtype}",
        ]
        return ", ".join(str(part) for part in parts if part)


@dataclass
class Sweep:
    embedder: Embedder
    labelled: LabelledSet
    grid: Grid
    endpoint: Endpoint | None = None
    show_progress: bool = False
    _points: dict[Setting, dict[str, Array]] = field(default_factory=dict)

    def run(self) -> dict[str, Any]:
        grid, embedder = self.grid, self.embedder
        pairs = product(grid.dimensions, grid.dtypes)
        forms = list(dict.fromkeys(embedder.options(dimensions=width, dtype=dtype) for width, dtype in pairs))
        self._readings(DEFAULT_CHUNK_SIZE)  # a bad window is refused before any work
        queries = self._query_means()
        chunked = self._chunked()
        with tempfile.TemporaryDirectory(prefix="latechunk-eval-") as scratch:
            encodings = {
                setting: Encoding(documents, options, Path(scratch, str(number)))
                for number, (setting, documents, options) in enumerate(self._encodings(chunked))
            }
            tokens = encode(embedder, list(encodings.values()), self.show_progress)
            lexical = {size: self._lexical(size, own) for size, own in chunked.items() if "bm25" in grid.baselines}
            for base, encoding in encodings.items():
                source = encoding.documents if base.method == "document" else chunked[base.chunk_size]
                chunks = Chunks.of([document.spans or [] for document in source])
                for form in forms:
                    setting = replace(base, dimensions=form.dimensions, dtype=form.dtype)
                    rankings = self._rank(queries, encoding, form, chunks)
                    self._score(setting, rankings, chunks)
                    if lexical and form == forms[0] and base.method != "document":
                        both = list(map(fused, rankings, lexical[base.chunk_size]))
                        self._score(replace(setting, with_bm25=True), both, chunks)
        first = Setting("none", next(iter(chunked)), dimensions=forms[0].dimensions, dtype=forms[0].dtype)
        return {
            "set": self.labelled.name,
            "documents": len(self.labelled.documents),
            "queries": len(self.labelled.queries),
            "queries_with_evidence": sum(bool(query.evidence) for query in self.labelled.queries),
            "backend": embedder.backend.name,
            "precision": embedder.backend.precision,
            "tokens": tokens,
            "metric": _main_metric(self._points[first]),
            "rows": [self._row(setting, first) for setting in sorted(self._points, key=_baselines_last)],
        }

    def _query_means(self) -> Array:
        queries, parts = self.labelled.queries, []
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            named = [(f"query {query.id!r}", query.text) for query in queries[start : start + _QUERIES_AT_ONCE]]
            parts += chunk_means(self.embedder.backend, self.embedder.plan_named_queries(named), "query")
        return np.concatenate(parts)

    def _chunked(self) -> dict[int | None, list[Document]]:
        """The documents with their spans at each chunk size, so that every method ranks the same chunks."""
        documents = self.labelled.documents
        if all(document.spans is not None for document in documents):
            if len(self.grid.chunk_sizes) > 1:
                raise LatechunkError(f"{self.labelled.name} comes with its own chunks, so no chunk size can be swept")
            chunked: dict[int | None, list[Document]] = {None: documents}
        else:
            chunked = {}
            for size in self.grid.chunk_sizes:
                plans = self.embedder.stream_plans(documents, self.embedder.options(context="late", chunk_size=size))
                chunked[size] = [replace(each, spans=plan.spans) for each, plan in zip(documents, plans, strict=True)]
        if not all(any(document.spans for document in own) for own in chunked.values()):
            raise LatechunkError(f"the documents of {self.labelled.name} have no text")
        return chunked

    def _readings(self, size: int) -> list[Options]:
        """Chunks alone come first: every other setting is compared with them."""
        readings = [self.embedder.options(context="none", chunk_size=size)]
        for context, window, headings in product(self.grid.contexts, self.grid.windows, self.grid.headings):
            if context != "none":
                readings.append(
                    self.embedder.options(context=context, chunk_size=size, window=window, headings=headings)
                )
        return list(dict.fromkeys(readings))

    def _encodings(
        self, chunked: dict[int | None, list[Document]]
    ) -> Iterator[tuple[Setting, list[Document], Options]]:
        alone = self.embedder.options(context="none")
        for size, documents in chunked.items():
            for options in self._readings(size or DEFAULT_CHUNK_SIZE):
                window = None if options.context == "none" else options.window
                yield Setting(options.context, size, window, options.headings), documents, options
            if sentences := self.endpoint.sentences(documents) if self.endpoint else self.labelled.sentences:
                yield Setting("contextual-retrieval", size), list(map(_situated, documents, sentences)), alone
        if "document" in self.grid.baselines:
            texts = ((each.id, titled_text(each)) for each in self.labelled.documents)
            yield Setting("document"), [Document.from_chunks([text], id=name) for name, text in texts], alone

    @property
    def _depth(self) -> int:
        return max(_FUSION_DEPTH, *self.grid.cuts)

    def _lexical(self, size: int | None, documents: list[Document]) -> list[Ranking]:
        chunks = Chunks.of([document.spans or [] for document in documents])
        texts = (text for document in documents for text in _chunk_texts(document))
        rankings = rank_lexically(texts, chunks, self.labelled.queries, self._depth)
        self._score(Setting("bm25", size), rankings, chunks)
        return rankings

    def _rank(self, query_means: Array, encoding: Encoding, form: Options, chunks: Chunks) -> list[Ranking]:
        backend = self.embedder.backend
        queries = finished(backend, query_means, form)
        blocks = (similarity(queries, block) for block in encoding.vectors(backend, form, block_width(len(queries))))
        return rank(blocks, chunks, [query.home for query in self.labelled.queries], self._depth)

    def _score(self, setting: Setting, rankings: list[Ranking], chunks: Chunks) -> None:
        ranked = None if setting.method == "document" else chunks
        self._points[setting] = metrics.set_scores(self.labelled, rankings, ranked, self.grid.cuts)

    def _row(self, setting: Setting, first: Setting) -> dict[str, Any]:
        points, row = self._points[setting], {"name": setting.name, **asdict(setting)}
        if setting.dtype and setting.dimensions:
            columns = self.embedder.options(dtype=setting.dtype, dimensions=setting.dimensions).columns
            row["bytes"] = columns * np.dtype(DTYPES[setting.dtype]).itemsize
        row["scores"] = {name: float(values.mean()) for name, values in points.items()}
        # A row differs from the one that it is compared with in one respect: its form, its method or its chunks.
        first_form = replace(setting, dimensions=first.dimensions, dtype=first.dtype)
        candidates = (first_form, replace(first, chunk_size=setting.chunk_size), first)
        if other := next((each for each in candidates if each != setting and each in self._points), None):
            metric = _main_metric(points)
            ours, theirs = points[metric], self._points[other][metric]
            change = {"points": float((ours - theirs).mean()), "interval": metrics.paired_interval(ours, theirs)}
            row["change"] = {"from": other.name, "metric": metric, **change}
        return row


def _baselines_last(setting: Setting) -> tuple[bool, bool]:
    return setting.method in ("bm25", "document"), setting.with_bm25


def _main_metric(points: dict[str, Array]) -> str:
    return metrics.CHUNK_NDCG if metrics.CHUNK_NDCG in points else metrics.DOCUMENT_NDCG


def _chunk_texts(document: Document) -> list[str]:
    return [document.text[start:end] for start, end in document.spans or []]


def _situated(document: Document, sentences: list[str] | str) -> Document:
    chunks = _chunk_texts(document)
    own = [sentences] * len(chunks) if isinstance(sentences, str) else sentences
    texts = (f"{sentence}\n\n{chunk}" if sentence else chunk for sentence, chunk in zip(own, chunks, strict=True))
    return Document.from_chunks(texts, id=document.id)
