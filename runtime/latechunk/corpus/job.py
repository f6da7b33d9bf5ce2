"""A corpus job: check the input, embed what has no vectors yet, then write the output whole."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock, Timeout

from latechunk.corpus.journal import Journal
from latechunk.corpus.progress import Progress
from latechunk.corpus.store import Provenance, StoredCorpus, StoredDocument, write_corpus
from latechunk.documents import Document, EmbeddedDocument
from latechunk.embedder import Embedder
from latechunk.errors import DocumentError, LatechunkError
from latechunk.files import digest, remove_drafts
from latechunk.text.plans import Plan


@dataclass
class Summary:
    documents: int = 0  # in the output
    embedded: int = 0  # by this run
    skipped: int = 0
    blank: int = 0  # among `documents`


def content_hash(document: Document) -> str:
    return digest(document.text, document.spans, document.title)


def stored(document: Document, result: EmbeddedDocument) -> StoredDocument:
    return StoredDocument(str(document.id), content_hash(document), result.spans, result.chunks, result.vectors)


@dataclass
class Job:
    inputs: Iterable[Document | DocumentError]  # read twice
    output: Path
    load: Callable[[], tuple[Embedder, Provenance]]  # called once the input is known to be usable
    on_bad_record: Callable[[DocumentError], None]
    show_progress: bool = False
    summary: Summary = field(default_factory=Summary)

    def run(self) -> Summary:
        with self._journal() as journal:
            previous = self._previous_output()
            corpus = self._scan(journal)
            embedder, provenance = self.load()
            provenance = replace(provenance, corpus=corpus, skipped=self.summary.skipped)
            if previous and previous.provenance == provenance:
                return self.summary
            if previous and previous.provenance.space == provenance.space:
                journal.keep(provenance.space, previous.documents())
            self._embed(journal, embedder, provenance)
            refused, _ = journal.missing(provenance.space)
            self.summary.documents -= refused
            self.summary.skipped += refused
            if not self.summary.documents:
                raise LatechunkError("no document of the input could be embedded")
            provenance = replace(provenance, skipped=self.summary.skipped)
            write_corpus(self.output, provenance, journal.documents(provenance.space, provenance.options))
        return self.summary

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        """The journal, held by this run alone. It is removed once it has nothing more to offer."""
        path = self.output.with_name(f".{self.output.name}.journal")
        self.output.parent.mkdir(parents=True, exist_ok=True)
        finished = False
        try:
            with FileLock(self.output.with_name(f".{self.output.name}.lock"), timeout=0):
                remove_drafts(self.output)
                try:
                    with closing(Journal(path)) as journal:
                        try:
                            yield journal
                        except LatechunkError:
                            finished = journal.is_empty()
                            raise
                    finished = True
                finally:
                    if finished:
                        path.unlink()
        except Timeout as error:
            raise LatechunkError(f"another latechunk run is writing {self.output}") from error
        except sqlite3.OperationalError as error:
            raise LatechunkError(
                f"cannot write {self.output}: {error}; finished work is kept, so run the same command again"
            ) from error
        except sqlite3.DatabaseError as error:
            raise LatechunkError(f"{path} is damaged ({error}): delete it to start again") from error

    def _previous_output(self) -> StoredCorpus | None:
        if not self.output.exists() or (self.output.is_file() and not self.output.stat().st_size):
            return None
        try:
            return StoredCorpus(self.output)
        except LatechunkError as error:
            raise LatechunkError(f"{error}; it will not be replaced, so remove it or name another output") from error

    def _scan(self, journal: Journal) -> str:
        corpus = hashlib.sha256()
        for record in self.inputs:
            if isinstance(record, DocumentError):
                self.on_bad_record(record)
                self.summary.skipped += 1
            else:
                journal.want(str(record.id), content := content_hash(record), len(record.text))
                corpus.update(f"{record.id}\0{content}".encode())
                self.summary.documents += 1
                self.summary.blank += not record.text.strip()
        journal.commit()
        if not self.summary.documents:
            raise LatechunkError("the input holds no usable document")
        if self.summary.blank == self.summary.documents:
            raise LatechunkError("every document of the input is blank: check which column holds the text")
        return corpus.hexdigest()[:32]

    def _embed(self, journal: Journal, embedder: Embedder, provenance: Provenance) -> None:
        space, options = provenance.space, provenance.options
        running: dict[str | None, Document] = {}

        def pending() -> Iterator[Document]:
            for record in self.inputs:
                if isinstance(record, Document) and journal.is_pending(space, str(record.id), content_hash(record)):
                    running[record.id] = record
                    yield record

        with Progress(journal.missing(space)[1], self.show_progress) as progress:
            # Work is kept a whole group at a time. A resumed run then forms the same batches as an
            # unbroken one, and so gives the same bits.
            for group, outcomes in embedder.run_groups(pending(), options):
                for error in outcomes:
                    if isinstance(error, DocumentError):
                        self.on_bad_record(error)
                results = [result for result in outcomes if isinstance(result, EmbeddedDocument)]
                journal.keep(space, [stored(running.pop(result.id), result) for result in results])
                self.summary.embedded += len(results)
                progress.advance([plan for plan in group if isinstance(plan, Plan)])
