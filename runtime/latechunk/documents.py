"""What callers hand in and get back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from latechunk.errors import DocumentError
from latechunk.weights import Array

type Span = tuple[int, int]

# Tokenising takes over 100 bytes of memory a character. The longest novels have under 10 million.
MAX_CHARACTERS = 50_000_000


@dataclass(frozen=True)
class Document:
    """A text with optional chunk `spans` (code points), a `title` read as context, and an `id`."""

    text: str
    spans: Sequence[Span] | None = None
    title: str | None = None
    id: str | None = None

    @classmethod
    def from_chunks(cls, chunks: Iterable[str], title: str | None = None, id: str | None = None) -> "Document":
        """Join chunks into one text, with one space where neither side has white space."""
        parts: list[str] = []
        spans = []
        length = 0
        for number, chunk in enumerate(chunks):
            if not isinstance(chunk, str):
                raise DocumentError(f"chunk {number} is {type(chunk).__name__}, not a string")
            if chunk:
                if parts and not parts[-1][-1].isspace() and not chunk[0].isspace():
                    parts.append(" ")
                    length += 1
                parts.append(chunk)
            spans.append((length, length + len(chunk)))
            length += len(chunk)
        return cls("".join(parts), spans, title, id)


type DocumentLike = str | Sequence[str] | Document


@dataclass(frozen=True, eq=False)
class EmbeddedDocument:
    """One row of `vectors` for each of `spans`, which index `text`."""

    vectors: Array
    spans: list[Span]
    text: str
    context: str
    id: str | None = None

    @property
    def chunks(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]


def check_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise DocumentError(f"{name} is {type(text).__name__}, not a string")
    if len(text) > MAX_CHARACTERS:
        raise DocumentError(f"{name} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DocumentError(f"{name} has a lone surrogate at character {error.start}") from error
    return text


def as_document(item: object) -> Document:
    """Any accepted form of a document, checked."""
    if isinstance(item, str):
        item = Document(item)
    elif isinstance(item, Sequence | np.ndarray) and not isinstance(item, bytes):
        item = Document.from_chunks(item)
    if not isinstance(item, Document):
        raise DocumentError(f"it is {type(item).__name__}, not a string, a list of strings or a Document")
    check_text(item.text, "the text")
    if item.title is not None:
        check_text(item.title, "the title")
    if item.spans is None:
        return item
    if not isinstance(item.spans, Iterable):
        raise DocumentError("the spans are not a list of (start, end) pairs")
    spans = [checked_span(span, number, len(item.text)) for number, span in enumerate(item.spans)]
    return Document(item.text, spans, item.title, item.id)


def checked_span(span: object, number: int, length: int) -> Span:
    ends = list(span) if isinstance(span, Iterable) and not isinstance(span, Mapping) else []
    if len(ends) != 2 or not all(isinstance(end, Integral) for end in ends):
        raise DocumentError(f"span {number} is {span!r}, not a pair of whole numbers")
    start, end = map(int, ends)
    if start > end:
        raise DocumentError(f"span {number}, ({start}, {end}), ends before it starts")
    if start < 0 or end > length:
        raise DocumentError(f"span {number}, ({start}, {end}), is outside the text of {length} characters")
    return start, end
