"""Turning a row of a table into a document."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from latechunk.documents import Document, as_document, check_text
from latechunk.errors import DocumentError, LatechunkError

_LOOKS_LIKE_ID = re.compile(r"(^|[ _-])(id|ID|Id)$|[a-z]I[dD]$|^(?i:docid|uid|uuid|guid)$")


@dataclass(frozen=True)
class Fields:
    """The user's names for a table's columns; None means the default name."""

    id: str | None = None
    text: str | None = None
    chunks: str | None = None
    title: str | None = None
    spans: str | None = None

    def content_names(self) -> list[str]:
        """The columns that may hold a document's text."""
        return [name for name in (self.text, self.chunks) if name] or ["text", "chunks"]

    def has_content(self, columns: Iterable[str]) -> bool:
        return any(find_column(columns, name) for name in self.content_names())

    def among(self, columns: list[str], path: Path) -> "Columns":
        def missing(wanted: str, advice: str) -> LatechunkError:
            return LatechunkError(f"{path} has no column {wanted}, only {', '.join(map(repr, columns[:20]))}: {advice}")

        found = {}
        for role, name in vars(self).items():
            ignored = name == "" or (role in ("text", "chunks") and (name or role) not in self.content_names())
            column = None if ignored else find_column(columns, name or role)
            if name and column is None:
                raise missing(repr(name), f"check --{role}-field")
            if column is not None:
                found[role] = column
        if "text" not in found and "chunks" not in found:
            raise missing("'text' or 'chunks'", "name it with --text-field or --chunks-field")
        if "id" not in found and self.id is None and any(_LOOKS_LIKE_ID.search(c.strip()) for c in columns):
            raise missing("'id'", "name it with --id-field, or give --id-field '' to number the rows")
        return Columns(found, path)


def find_column(columns: Iterable[str], name: str) -> str | None:
    """The column called `name`, failing that in another letter case or with spaces around it."""
    similar = [column for column in columns if column.strip().casefold() == name.strip().casefold()]
    return name if name in similar else next(iter(similar), None)


@dataclass(frozen=True)
class Columns:
    names: dict[str, str]  # role -> column
    path: Path

    def document(self, row: Mapping[str, object], number: int, place: str) -> Document | DocumentError:
        """`number` counts the file's records from 1; `place` says where this one is, for errors."""
        values = {
            role: row.get(column if column in row else find_column(row, column) or column)
            for role, column in self.names.items()
        }
        try:
            name = identifier(values["id"]) if "id" in values else f"{path_id(self.path)}:{number}"
            place = f"{place}, document {name!r}"
            title = values.get("title")
            title = None if title in (None, "") else str(title) if isinstance(title, int | float) else title
            chunks, spans = _listed(values.get("chunks"), "chunks"), _listed(values.get("spans"), "spans")
            if chunks is not None and (chunks or not values.get("text")):
                document = Document.from_chunks(chunks)
            elif values.get("text") is None:
                raise DocumentError("it has no text")
            else:
                document = Document(check_text(values["text"], "the text"), spans)
            return as_document(replace(document, id=name, title=title))  # type: ignore[arg-type]
        except DocumentError as error:
            return DocumentError(f"{place}: {error}")


def path_id(path: Path) -> str:
    return path.as_posix().encode(errors="backslashreplace").decode()


def identifier(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # a column of whole numbers with gaps
        value = int(value)
    if value is None or isinstance(value, list | dict) or not str(value).strip():
        raise DocumentError("it has no id")
    return check_text(str(value).strip(), "the id")


def _listed(value: object, role: str) -> list[Any] | None:
    """A list, which a CSV cell gives as JSON."""
    if value is None or value == "":
        return None
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    if not isinstance(value, list):
        raise DocumentError(f"its {role} are not a list")
    return value
