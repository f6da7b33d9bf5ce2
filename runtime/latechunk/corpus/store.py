"""The embedded corpus: a Parquet file with one row for each chunk. `docs/corpus.md` gives the format."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from latechunk.documents import Span
from latechunk.errors import LatechunkError, first_line
from latechunk.files import digest, replacing
from latechunk.options import Options
from latechunk.vectors import DTYPES
from latechunk.weights import Array

FORMAT = 1
METADATA_KEY = b"latechunk"
_GROUP_BYTES = 8 << 20


@dataclass(frozen=True)
class Provenance:
    """What made a file's vectors."""

    model: str  # a bundle or checkpoint folder, or a hub name
    declared: dict[str, str]
    fingerprint: str
    backend: str
    precision: str
    options: Options
    corpus: str = ""  # a hash of the documents and their order
    skipped: int = 0  # bad records that have no rows

    @property
    def space(self) -> str:
        """Equal only where two runs' vectors may share a file."""
        return digest(self.fingerprint, self.precision, asdict(self.options))


@dataclass(frozen=True, eq=False)
class StoredDocument:
    id: str
    hash: str  # of the text, spans and title
    spans: list[Span]
    chunks: list[str]
    vectors: Array


def schema(options: Options) -> pa.Schema:
    vector = pa.list_(pa.from_numpy_dtype(DTYPES[options.dtype]), options.columns)
    types = {"doc_id": pa.string(), "chunk": pa.int32(), "start": pa.int64(), "end": pa.int64(), "text": pa.string()}
    return pa.schema({**types, "vector": vector, "doc_hash": pa.string()})


def to_table(documents: list[StoredDocument], options: Options) -> pa.Table:
    spans = np.array([span for document in documents for span in document.spans], np.int64).reshape(-1, 2)
    values = np.concatenate([np.zeros(0, DTYPES[options.dtype]), *(d.vectors.ravel() for d in documents)])
    columns = [
        [document.id for document in documents for _ in document.spans],
        [chunk for document in documents for chunk in range(len(document.spans))],
        spans[:, 0],
        spans[:, 1],
        [text for document in documents for text in document.chunks],
        pa.FixedSizeListArray.from_arrays(values, options.columns),
        [document.hash for document in documents for _ in document.spans],
    ]
    return pa.table(columns, schema=schema(options))


def write_corpus(path: Path, provenance: Provenance, documents: Iterable[StoredDocument]) -> None:
    options = provenance.options
    described = schema(options).with_metadata({METADATA_KEY: json.dumps({"format": FORMAT, **asdict(provenance)})})
    # A dictionary suits only the columns that repeat, and slows the others.
    with replacing(path) as draft, pq.ParquetWriter(draft, described, use_dictionary=["doc_id", "doc_hash"]) as writer:
        group: list[StoredDocument] = []
        size = 0
        for document in documents:
            group.append(document)
            size += document.vectors.nbytes + sum(map(len, document.chunks)) + 512
            if size >= _GROUP_BYTES:
                writer.write_table(to_table(group, options))
                group, size = [], 0
        if group:
            writer.write_table(to_table(group, options))


class StoredCorpus:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            metadata = pq.read_schema(path).metadata or {}
        except (pa.ArrowException, OSError) as error:
            raise LatechunkError(f"cannot read {path} as Parquet: {first_line(error)}") from error
        if METADATA_KEY not in metadata:
            raise LatechunkError(f"{path} was not written by `latechunk embed`")
        content = json.loads(metadata[METADATA_KEY])
        if (found := content.pop("format")) != FORMAT:
            raise LatechunkError(f"{path} has format {found!r}, and this latechunk reads {FORMAT}: upgrade latechunk")
        self.provenance = Provenance(**content | {"options": Options(**content["options"])})

    def batches(self) -> Iterator[tuple[pa.RecordBatch, Array]]:
        """Rows in file order, with their vectors as a matrix."""
        try:
            with pq.ParquetFile(self.path, pre_buffer=False) as file:
                for group in range(file.num_row_groups):
                    for batch in file.iter_batches(8192, row_groups=[group], use_threads=False):
                        yield batch, batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
        except (pa.ArrowException, OSError) as error:
            raise LatechunkError(f"{self.path} is damaged: {first_line(error)}") from error

    def documents(self) -> Iterator[StoredDocument]:
        def rows(batch: pa.RecordBatch, vectors: Array) -> Iterator[tuple[Any, ...]]:
            names = ("doc_id", "doc_hash", "start", "end", "text")
            return zip(*(batch[name].to_pylist() for name in names), vectors, strict=True)

        every_row = chain.from_iterable(rows(*pair) for pair in self.batches())
        for (name, content_hash), group in groupby(every_row, key=lambda row: row[:2]):
            _, _, starts, ends, texts, vectors = zip(*group, strict=True)
            yield StoredDocument(
                name, content_hash, list(zip(starts, ends, strict=True)), list(texts), np.stack(vectors)
            )
