"""The public entry point."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TypedDict, TypeVar, Unpack

import numpy as np

from latechunk.backends import open_backend
from latechunk.backends.base import Backend
from latechunk.bundle import TOKENIZER
from latechunk.documents import Document, DocumentLike, EmbeddedDocument, as_document, check_text
from latechunk.errors import DocumentError, LatechunkError
from latechunk.loading import Declarations, find_bundle
from latechunk.options import Options, resolve_options
from latechunk.running import run_plans
from latechunk.text.planner import Planner
from latechunk.text.plans import Plan
from latechunk.text.tokens import TextTokenizer
from latechunk.vectors import DTYPES
from latechunk.weights import Array

# Documents are read ahead in groups of about eight batches, at four characters a token.
_CHARACTERS_AHEAD_A_BUDGET_TOKEN = 32
_DOCUMENTS_AHEAD = 1024

Item = TypeVar("Item")


class Settings(TypedDict, total=False):
    """The keywords of `embed`, `stream` and `plan`. `docs/python.md` describes them."""

    dtype: str
    dimensions: int | None
    context: str
    chunk_size: int
    window: int | None
    overlap: int | None
    headings: bool


class Embedder:
    """A model on one back end. Make one with `Embedder.load`; threads may share it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.bundle = backend.bundle
        self._tokenizer = TextTokenizer(self.bundle.folder / TOKENIZER, self.bundle.recipe.separator)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        backend: str = "auto",
        precision: str | None = None,
        threads: int | None = None,
        **declarations: Unpack[Declarations],
    ) -> "Embedder":
        """Open a bundle folder, or a checkpoint (folder or hub name), which is exported once."""
        return cls(open_backend(find_bundle(model, declarations), backend, precision, threads))

    @property
    def dimensions(self) -> int:
        return self.bundle.program.dimensions

    def options(self, **settings: Unpack[Settings]) -> Options:
        """The settings with this model's defaults filled in."""
        return resolve_options(self.bundle, **settings)

    def embed(self, documents: Iterable[DocumentLike], **settings: Unpack[Settings]) -> list[EmbeddedDocument]:
        """Chunk vectors for each document: a whole text, a list of chunks or a `Document`."""
        options = self.options(**settings)
        # Planning all of them first reports a bad document before any time is spent on the model.
        groups = [list(_raising(group)) for group in self.plan_groups(documents, options)]
        return [result for plans in groups for result in self.run(plans, options)]

    def stream(self, documents: Iterable[DocumentLike], **settings: Unpack[Settings]) -> Iterator[EmbeddedDocument]:
        """As `embed`, lazily and in order. A bad document raises after all before it were yielded."""
        options = self.options(**settings)
        return _raising(self.outcomes(_checked_iterable(documents, "documents"), options))

    def plan(self, documents: Iterable[DocumentLike], **settings: Unpack[Settings]) -> list[Plan]:
        """Each document's chunks and windows, without running the model."""
        groups = self.plan_groups(documents, self.options(**settings))
        return [plan for group in groups for plan in _raising(group)]

    def embed_queries(self, queries: Iterable[str], dtype: str = "float32", dimensions: int | None = None) -> Array:
        """`[queries, dimensions]`: the model's own sentence embedding, with its query prefix."""
        options = self.options(dtype=dtype, dimensions=dimensions)
        empty = np.zeros((0, options.columns), DTYPES[dtype])
        return np.concatenate([empty, *run_plans(self.backend, self.plan_queries(queries), "query", options)])

    def plan_queries(self, queries: Iterable[str]) -> list[Plan]:
        named = [
            (name := f"query {number}", check_text(query, name))
            for number, query in enumerate(_checked_iterable(queries, "queries"))
        ]
        return Planner(self.bundle.recipe, self._tokenizer, self.options()).queries(named)

    def run(self, plans: list[Plan], options: Options) -> list[EmbeddedDocument]:
        return [
            EmbeddedDocument(vectors, plan.spans, plan.text, options.context, plan.id)
            for plan, vectors in zip(plans, run_plans(self.backend, plans, "document", options), strict=True)
        ]

    def outcomes(
        self, documents: Iterable[DocumentLike], options: Options
    ) -> Iterator[EmbeddedDocument | DocumentError]:
        """As `stream`, but a bad document yields its error and the rest go on."""
        for group in self.plan_groups(documents, options):
            results = iter(self.run([plan for plan in group if isinstance(plan, Plan)], options))
            yield from (next(results) if isinstance(plan, Plan) else plan for plan in group)

    def plan_groups(self, documents: Iterable[DocumentLike], options: Options) -> Iterator[list[Plan | DocumentError]]:
        planner = Planner(self.bundle.recipe, self._tokenizer, options)
        most_characters = self.backend.budget.tokens * _CHARACTERS_AHEAD_A_BUDGET_TOKEN
        for group in _groups(_checked_iterable(documents, "documents"), most_characters):
            plans = planner.documents([item for item in group if not isinstance(item, DocumentError)])
            yield [item if isinstance(item, DocumentError) else next(plans) for item in group]


def _groups(items: Iterable[object], most_characters: int) -> Iterator[list[tuple[str, Document] | DocumentError]]:
    group: list[tuple[str, Document] | DocumentError] = []
    characters = 0
    try:
        for number, item in enumerate(items):
            name = f"document {item.id!r}" if isinstance(item, Document) and item.id else f"document {number}"
            try:
                document = as_document(item)
                group.append((name, document))
                characters += len(document.text)
            except DocumentError as error:
                group.append(DocumentError(f"{name}: {error}"))
            if characters >= most_characters or len(group) >= _DOCUMENTS_AHEAD:
                yield group
                group, characters = [], 0
    except Exception:  # the caller's iterable failed: what it had given is still embedded
        yield group
        raise
    if group:
        yield group


def _checked_iterable(items: Iterable[Item], name: str) -> Iterable[Item]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise LatechunkError(f"{name} must be a list, not one {type(items).__name__}: wrap a single one in [ ]")
    return items


def _raising(outcomes: Iterable[Item | DocumentError]) -> Iterator[Item]:
    for outcome in outcomes:
        if isinstance(outcome, DocumentError):
            raise outcome
        yield outcome
