"""The public entry point."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Unpack

import numpy as np

from latechunk.backends import open_backend
from latechunk.backends.base import Backend
from latechunk.documents import DocumentLike, EmbeddedDocument
from latechunk.errors import DocumentError
from latechunk.loading import Declarations, find_bundle
from latechunk.options import Options, Settings
from latechunk.overlapping import overlapped
from latechunk.planning import Planning, Unplanned, checked_iterable, raising, read_groups
from latechunk.running import run_plans
from latechunk.text.plans import Plan
from latechunk.vectors import DTYPES
from latechunk.weights import Array

# Documents are read ahead in groups of this many batches. A killed corpus job loses the groups in progress,
# and a GPU that pads its batches needs many documents to sort by length.
_BATCHES_AHEAD_ON_CPU, _BATCHES_AHEAD_ON_GPU, _PADDED_BATCHES_AHEAD_ON_GPU = 2, 1, 8
_GROUPS_AT_ONCE = 4
_CHARACTERS_A_TOKEN = 4

type Group = list[Plan | DocumentError]


class Embedder(Planning):
    """A model on one back end. Make one with `Embedder.load`; threads may share it."""

    def __init__(self, backend: Backend) -> None:
        on_gpu = _PADDED_BATCHES_AHEAD_ON_GPU if backend.budget.padded else _BATCHES_AHEAD_ON_GPU
        batches = on_gpu if backend.on_gpu else _BATCHES_AHEAD_ON_CPU
        super().__init__(backend.bundle, batches * backend.budget.tokens * _CHARACTERS_A_TOKEN)
        self.backend = backend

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

    def embed(self, documents: Iterable[DocumentLike], **settings: Unpack[Settings]) -> list[EmbeddedDocument]:
        """Chunk vectors for each document: a whole text, a list of chunks or a `Document`."""
        return list(self.stream(documents, **settings))

    def stream(self, documents: Iterable[DocumentLike], **settings: Unpack[Settings]) -> Iterator[EmbeddedDocument]:
        """As `embed`, lazily and in order. A bad document raises after all before it were yielded."""
        groups = self.run_groups(checked_iterable(documents, "documents"), self.options(**settings), start_small=True)
        return raising(outcome for _, outcomes in groups for outcome in outcomes)

    def embed_queries(self, queries: Iterable[str], dtype: str = "float32", dimensions: int | None = None) -> Array:
        """`[queries, dimensions]`: the model's own sentence embedding, with its query prefix."""
        options = self.options(dtype=dtype, dimensions=dimensions)
        empty = np.zeros((0, options.columns), DTYPES[dtype])
        return np.concatenate([empty, *run_plans(self.backend, self.plan_queries(queries), "query", options)])

    def run_groups(
        self, documents: Iterable[DocumentLike], options: Options, start_small: bool = False
    ) -> Iterator[tuple[Group, list[EmbeddedDocument | DocumentError]]]:
        """Each group's plans with their outcomes. A bad document gives its error, and the rest go on.

        `start_small` sets a GPU to work sooner. Without it, a job resumed after any group forms the same batches.
        """

        def outcomes(unplanned: Unplanned) -> tuple[Group, list[EmbeddedDocument | DocumentError]]:
            return (group := self.plan_group(unplanned, options)), self._run(group, options)

        def size(unplanned: Unplanned) -> float:
            return sum(len(item[1].text) for item in unplanned if isinstance(item, tuple)) / full

        full = self._characters_ahead
        if not self.backend.on_gpu:  # the model needs every core
            return map(outcomes, read_groups(documents, repeat(full)))
        # Several groups are tokenised while the GPU runs another.
        sizes = chain((full // 4, full // 2) if start_small and not self.backend.budget.padded else (), repeat(full))
        return overlapped(outcomes, read_groups(documents, sizes), _GROUPS_AT_ONCE, size)

    def _run(self, group: Group, options: Options) -> list[EmbeddedDocument | DocumentError]:
        vectors = iter(run_plans(self.backend, [plan for plan in group if isinstance(plan, Plan)], "document", options))
        return [
            EmbeddedDocument(next(vectors), plan.spans, plan.text, options.context, plan.id)
            if isinstance(plan, Plan)
            else plan
            for plan in group
        ]
