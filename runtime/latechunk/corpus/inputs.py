"""Reading documents from text files, folders, JSON Lines, CSV and Parquet."""

import codecs
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from latechunk.corpus.delimited import read_delimited
from latechunk.corpus.records import Fields, find_column, path_id
from latechunk.corpus.store import METADATA_KEY
from latechunk.corpus.text_files import json_records, open_text
from latechunk.documents import MAX_CHARACTERS, Document
from latechunk.errors import DocumentError, LatechunkError, first_line

_TEXT = (".txt", ".text", ".md", ".markdown", ".rst")
_JSON_LINES = (".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv")
_PARQUET = (".parquet",)
_NOT_READ = (".json", ".pdf", ".rtf", ".doc", ".docx", ".xls", ".xlsx", ".ods", ".gz", ".zip")
_RECORDS_FOR_FIELDS = 100  # JSON Lines has no header, so this many records show its fields

Records = Iterator[Document | DocumentError]


@dataclass
class Inputs:
    """Iterating gives each document, or the error of a bad record. A file that is wrong as a whole raises."""

    paths: Sequence[Path]
    fields: Fields = field(default_factory=Fields)
    encoding: str = "utf-8"
    passed_over: set[Path] = field(default_factory=set)  # files of other kinds, found in folders

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError as error:
            raise LatechunkError(f"the encoding {self.encoding!r} is not known") from error
        for path in self.paths:
            if not (path.is_file() or path.is_dir()):
                raise LatechunkError(f"{path} {'is not a file or folder' if path.exists() else 'does not exist'}")

    def __iter__(self) -> Records:
        for path in self.paths:
            yield from self._folder(path) if path.is_dir() else self._file(path)

    def _folder(self, folder: Path) -> Records:
        def fail(error: OSError) -> None:
            raise error

        for parent, folders, names in os.walk(folder, onerror=fail):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                suffix = path.suffix.lower()
                if suffix in _TEXT:
                    try:
                        yield self._text(path)
                    except LatechunkError as error:
                        yield DocumentError(str(error))
                elif suffix in (*_JSON_LINES, *_DELIMITED) or (suffix in _PARQUET and not _is_output(path)):
                    yield from self._file(path)
                elif suffix not in _PARQUET:
                    self.passed_over.add(path)

    def _file(self, path: Path) -> Records:
        suffix = path.suffix.lower()
        if suffix in _NOT_READ:
            raise LatechunkError(f"{path}: {suffix} files are not read; save it as text, JSON Lines, CSV or Parquet")
        if suffix in _PARQUET:
            yield from self._parquet(path)
        elif suffix in (*_JSON_LINES, *_DELIMITED):
            with open_text(path, self.encoding) as file:
                yield from (
                    read_delimited(file, path, self.fields) if suffix in _DELIMITED else self._json_lines(file, path)
                )
        else:
            yield self._text(path)

    def _text(self, path: Path) -> Document:
        with open_text(path, self.encoding) as file:
            text = file.read(MAX_CHARACTERS + 1)
        if "\0" in text:
            raise LatechunkError(f"{path} is not text: it holds NUL bytes (for UTF-16, give --encoding)")
        if len(text) > MAX_CHARACTERS:
            raise LatechunkError(f"{path} is over the limit of {MAX_CHARACTERS:,} characters for one document")
        return Document(text, id=path_id(path))

    def _json_lines(self, file: TextIO, path: Path) -> Records:
        records = json_records(file, path)
        first = list(islice(records, _RECORDS_FOR_FIELDS))
        if not first:
            return
        keys = list(dict.fromkeys(key for _, record in first if isinstance(record, dict) for key in record))
        if not keys:
            raise LatechunkError(f"{path} is not JSON Lines, which has one whole object on each line")
        self.fields.among(keys, path)
        # An optional field may first appear much later.
        columns = self.fields.among(
            [*keys, *(n for n in ("text", "chunks", "title", "spans") if not find_column(keys, n))], path
        )
        for number, (place, record) in enumerate(chain(first, records), 1):
            yield columns.document(record, number, place) if isinstance(record, dict) else record

    def _parquet(self, path: Path) -> Records:
        with _open_parquet(path) as file:
            columns = self.fields.among(file.schema_arrow.names, path)
            for number, row in enumerate(_parquet_rows(file, list(set(columns.names.values()))), 1):
                yield columns.document(row, number, f"{path} row {number}")


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The place and the cells of each row of Parquet or JSON Lines. A bad one raises."""
    if path.suffix.lower() in _PARQUET:
        with _open_parquet(path) as table:
            yield from ((f"{path} row {number}", row) for number, row in enumerate(_parquet_rows(table, None), 1))
        return
    with open_text(path) as file:
        for place, record in json_records(file, path):
            if isinstance(record, DocumentError):
                raise record
            yield place, record


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise LatechunkError(f"cannot read {path} as Parquet: {first_line(error)}") from error


def _parquet_rows(file: pq.ParquetFile, columns: list[str] | None) -> Iterator[dict[str, Any]]:
    return (row for batch in file.iter_batches(256, columns=columns, use_threads=False) for row in batch.to_pylist())


def _is_output(path: Path) -> bool:
    try:
        return METADATA_KEY in (pq.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False
