"""The unfinished work of a corpus job, in SQLite beside its output, so that a killed job can go on."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from latechunk.corpus.store import StoredDocument
from latechunk.errors import LatechunkError
from latechunk.options import Options
from latechunk.vectors import DTYPES

# `wanted` is this run's corpus. `done` outlives a run and is keyed by content, so a renamed or repeated
# document is not embedded again; `space` keeps other models' and options' vectors apart.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
DROP TABLE IF EXISTS wanted;
CREATE TABLE wanted (position INTEGER PRIMARY KEY, id TEXT UNIQUE, hash TEXT, characters INTEGER);
CREATE INDEX wanted_by_hash ON wanted (hash);
CREATE TABLE IF NOT EXISTS done (space TEXT, hash TEXT, chunks TEXT, vectors BLOB, UNIQUE (space, hash));
"""


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)

    def want(self, name: str, content_hash: str, characters: int) -> None:
        try:
            self._db.execute("INSERT INTO wanted VALUES (NULL, ?, ?, ?)", (name, content_hash, characters))
        except sqlite3.IntegrityError as error:
            raise LatechunkError(f"the document id {name!r} appears twice in the input") from error

    def commit(self) -> None:
        self._db.commit()

    def keep(self, space: str, documents: Iterable[StoredDocument]) -> None:
        """Store those of the documents that are wanted: all of them or, on any failure, none."""
        rows = ((space, d.hash, json.dumps([d.spans, d.chunks]), d.vectors.tobytes(), d.hash) for d in documents)
        with self._db:
            self._db.executemany(
                "INSERT OR IGNORE INTO done SELECT ?, ?, ?, ? WHERE EXISTS (SELECT 1 FROM wanted WHERE hash = ?)", rows
            )

    def is_pending(self, space: str, name: str, content_hash: str) -> bool:
        """Whether this document is the first with its content, and that content has no vectors yet."""
        first = self._db.execute(
            "SELECT id FROM wanted WHERE hash = ? ORDER BY position LIMIT 1", (content_hash,)
        ).fetchone()
        if first is None:
            raise LatechunkError(f"document {name!r} changed while the job ran: run the same command again")
        return first[0] == name and not self.is_done(space, content_hash)

    def is_done(self, space: str, content_hash: str) -> bool:
        return bool(
            self._db.execute("SELECT 1 FROM done WHERE space = ? AND hash = ?", (space, content_hash)).fetchone()
        )

    def missing(self, space: str) -> tuple[int, int]:
        """How many wanted documents have no vectors, and their characters."""
        return self._db.execute(
            "SELECT count(*), coalesce(sum(characters), 0) FROM wanted "
            "WHERE NOT EXISTS (SELECT 1 FROM done WHERE space = ? AND done.hash = wanted.hash)",
            (space,),
        ).fetchone()

    def documents(self, space: str, options: Options) -> Iterator[StoredDocument]:
        """The finished documents, in the input's order."""
        for name, content_hash, chunks, vectors in self._db.execute(
            "SELECT id, wanted.hash, chunks, vectors FROM wanted CROSS JOIN done "
            "ON space = ? AND done.hash = wanted.hash ORDER BY position",
            (space,),
        ):
            spans, texts = json.loads(chunks)
            matrix = np.frombuffer(vectors, DTYPES[options.dtype]).reshape(-1, options.columns)
            yield StoredDocument(name, content_hash, spans, texts, matrix)

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM done LIMIT 1").fetchone() is None

    def close(self) -> None:
        self._db.close()
