"""Reading a labelled set: latechunk's own layout, a BEIR folder or ConTEB's tables."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from latechunk.corpus.inputs import read_rows
from latechunk.corpus.records import Fields, find_column, identifier
from latechunk.corpus.text_files import open_text
from latechunk.documents import Document, Span, check_text, checked_span
from latechunk.errors import DocumentError, LatechunkError
from latechunk_bench.retrieval.labels import LabelledSet, Query

Row = Mapping[str, Any]


def read_set(folder: Path, split: str | None = None, sentence_field: str | None = None) -> LabelledSet:
    if (folder / "corpus.jsonl").is_file():
        beir = (folder / "qrels").is_dir()
        documents, sentences = _corpus(folder / "corpus.jsonl", "_id" if beir else "id", sentence_field)
        queries = _beir_queries(folder, split, documents) if beir else _span_queries(folder, documents)
    elif (folder / "documents").is_dir() and (folder / "queries").is_dir():
        documents, sentences, queries = _conteb(folder, split, sentence_field)
    else:
        raise LatechunkError(f"{folder} is not a labelled set: it has no corpus.jsonl, nor documents/ and queries/")
    if not queries:
        raise LatechunkError(f"{folder} has no labelled query")
    return LabelledSet(folder.resolve().name, documents, queries, sentences if sentence_field else None)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except DocumentError as error:
        raise LatechunkError(f"{place}: {error}") from error


def _cell(row: Row, name: str, needed: bool = True) -> Any:
    value = row.get(find_column(row, name) or name)
    if value is None and needed:
        raise DocumentError(f"it has no {name!r}")
    return value


def _question(row: Row, name: str) -> str:
    if not check_text(text := _cell(row, name), f"its {name}").strip():
        raise DocumentError(f"its {name} is empty")
    return text


def _identified(path: Path, field: str, kind: str) -> Iterator[tuple[str, str, Row]]:
    """(id, place, row), with no id twice."""
    seen = set()
    for place, row in read_rows(path):
        with _at(place):
            if (name := identifier(_cell(row, field))) in seen:
                raise DocumentError(f"the {kind} id {name!r} is used twice")
        seen.add(name)
        yield name, f"{place}, {kind} {name!r}", row


def _corpus(path: Path, id_field: str, sentence_field: str | None) -> tuple[list[Document], list[list[str] | str]]:
    documents, sentences = [], []
    for number, (_, place, row) in enumerate(_identified(path, id_field, "document"), 1):
        document = Fields(id=id_field).among(list(row), path).document(row, number, place.rpartition(", document")[0])
        if isinstance(document, DocumentError):
            raise document
        documents.append(document)
        if sentence_field:
            with _at(place):
                sentences.append(_sentences(_cell(row, sentence_field), sentence_field, document))
    return documents, sentences


def _sentences(value: object, field: str, document: Document) -> list[str] | str:
    if not isinstance(value, list):
        return check_text(value, f"its {field}")
    if document.spans is None or len(value) != len(document.spans):
        raise DocumentError(f"its {field} is a list, so the document needs as many chunks or spans")
    return [check_text(sentence, f"an entry of its {field}") for sentence in value]


def _spans(value: object, what: str, text: str) -> list[Span]:
    if not isinstance(value, list) or not value:
        raise DocumentError(f"{what} must be a list of [start, end] pairs, with at least one")
    try:
        spans = [checked_span(span, number, len(text)) for number, span in enumerate(value)]
    except DocumentError as error:
        raise DocumentError(f"in {what}, {error}") from error
    for start, end in spans:
        if not text[start:end].strip():
            raise DocumentError(f"in {what}, the span ({start}, {end}) is blank")
    return spans


def _numbers(documents: list[Document]) -> dict[str | None, int]:
    return {document.id: number for number, document in enumerate(documents)}


def _find(known: Mapping[Any, Any], name: str, kind: str) -> Any:
    if name not in known:
        raise DocumentError(f"the {kind} {name!r} is not in the set")
    return known[name]


def _span_queries(folder: Path, documents: list[Document]) -> list[Query]:
    numbers, queries = _numbers(documents), []
    for name, place, row in _identified(folder / "queries.jsonl", "id", "query"):
        with _at(place):
            number = _find(numbers, identifier(_cell(row, "doc_id")), "document")
            text, groups = documents[number].text, _cell(row, "evidence", needed=False)
            if not isinstance(groups, list | None):
                raise DocumentError("its evidence must be a list of groups")
            answers = [(number, span) for span in _spans(_cell(row, "answers"), "its answers", text)]
            evidence = [_spans(group, f"evidence group {n}", text) for n, group in enumerate(groups or [])]
            queries.append(Query(name, _question(row, "text"), {number: 1}, answers, evidence))
    return queries


def _of_split(paths: list[Path], split: str | None, folder: Path) -> list[Path]:
    """Files are named `SPLIT.tsv` or `SPLIT-00000-of-00001.parquet`. The default is test, or the only one."""
    splits = defaultdict(list)
    for path in sorted(paths):
        splits[path.stem.partition("-")[0]].append(path)
    chosen = split or (next(iter(splits)) if len(splits) == 1 else "test")
    if chosen not in splits:
        raise LatechunkError(f"{folder} has no split {chosen!r}, only {', '.join(splits) or 'none'}: give --split")
    return splits[chosen]


def _judgements(path: Path) -> Iterator[tuple[str, str, str, float]]:
    """(place, query, document, score) from a table whose header is optional."""
    with open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            separator = next((each for each in "\t,;" if each in line), " ")
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator), []) if cell.strip()]
            if not cells or cells[0].casefold().replace("_", "-") == "query-id":
                continue
            place = f"{path} line {line_number}, query {cells[0]!r}"
            try:
                query, document, score = cells
                if not math.isfinite(float(score)):
                    raise ValueError
            except ValueError:
                raise LatechunkError(f"{place}: a label is a query id, a document id and a number") from None
            yield place, query, document, float(score)


def _beir_queries(folder: Path, split: str | None, documents: list[Document]) -> list[Query]:
    rows = {name: (place, row) for name, place, row in _identified(folder / "queries.jsonl", "_id", "query")}
    numbers, scores = _numbers(documents), defaultdict[str, dict[int, float]](dict)
    for path in _of_split(list((folder / "qrels").glob("*.tsv")), split, folder / "qrels"):
        for place, query, document, score in _judgements(path):
            with _at(place):
                _find(rows, query, "query")
                if scores[query].setdefault(_find(numbers, document, "document"), score) != score:
                    raise DocumentError(f"the document {document!r} has two different scores")
    queries = []
    for name, judged in scores.items():
        if gains := {number: score for number, score in judged.items() if score > 0}:
            with _at(rows[name][0]):
                queries.append(Query(name, _question(rows[name][1], "text"), gains))
    return queries


def _table(folder: Path, split: str | None) -> Iterator[tuple[str, Row]]:
    files = [path for path in folder.iterdir() if path.suffix in (".parquet", ".jsonl")]
    for path in _of_split(files, split, folder):
        yield from read_rows(path)


def _conteb(
    folder: Path, split: str | None, sentence_field: str | None
) -> tuple[list[Document], list[list[str] | str], list[Query]]:
    """A chunk's id is its document's, an underscore and its position."""
    parts = defaultdict[str, dict[int, tuple[str, str, str]]](dict)
    for place, row in _table(folder / "documents", split):
        with _at(place):
            name = identifier(_cell(row, "chunk_id"))
            document, _, position = name.rpartition("_")
            if not document or not position.isdecimal() or int(position) in parts[document]:
                raise DocumentError(f"the chunk id {name!r} is used twice, or is not DOCUMENT_NUMBER")
            sentence = check_text(_cell(row, sentence_field), f"its {sentence_field}") if sentence_field else ""
            parts[document][int(position)] = (name, check_text(_cell(row, "chunk"), "its chunk"), sentence)

    documents: list[Document] = []
    sentences: list[list[str] | str] = []
    places: dict[str, tuple[int, Span]] = {}
    for number, (document, chunks) in enumerate(parts.items()):
        names, texts, own_sentences = zip(*(chunks[position] for position in sorted(chunks)), strict=True)
        documents.append(Document.from_chunks(texts, id=document))
        sentences.append(list(own_sentences))
        places |= {name: (number, span) for name, span in zip(names, documents[-1].spans or [], strict=True)}

    queries = []
    for place, row in _table(folder / "queries", split):
        with _at(place):
            text = _question(row, "query")
        with _at(f"{place}, query {text[:60]!r}"):
            labels = _cell(row, "chunk_ids", needed=False) or _cell(row, "chunk_id")
            answers = [
                _find(places, identifier(n), "chunk") for n in (labels if isinstance(labels, list) else [labels])
            ]
            if not answers:
                raise DocumentError("it names no chunk")
        queries.append(Query(text[:60], text, {number: 1 for number, _ in answers}, answers))
    return documents, sentences, queries
