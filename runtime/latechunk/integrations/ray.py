"""A Ray Data stage: `dataset.map_batches(EmbedChunks, batch_format="pyarrow", ...)`, one engine an actor."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pyarrow as pa

from latechunk.corpus.job import stored
from latechunk.corpus.records import Fields
from latechunk.corpus.store import to_table
from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError
from latechunk.options import Settings
from latechunk.planning import raising


class EmbedChunks:
    """A row for each document in; a row for each chunk out, with the columns of `latechunk embed`."""

    def __init__(
        self,
        model: str,
        backend: str = "auto",
        precision: str | None = None,
        threads: int = 1,
        fields: Fields = Fields(),  # noqa: B008 - it is frozen
        **settings: Unpack[Settings],
    ) -> None:
        if precision == "fast":
            raise LatechunkError("each machine would choose its own 'fast' precision: name one for the whole cluster")
        self._embedder = Embedder.load(model, backend, precision, threads)
        self._fields, self._settings = replace(fields, id=fields.id or "id"), settings

    def __call__(self, batch: pa.Table) -> pa.Table:
        columns = self._fields.among(batch.column_names, Path("the dataset"))
        documents = list(raising(columns.document(row, 0, "the dataset") for row in batch.to_pylist()))
        results = self._embedder.embed(documents, **self._settings)
        return to_table(list(map(stored, documents, results)), self._embedder.options(**self._settings))
