"""Planning for one bundle: checking the caller's input and reading it ahead in groups."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Unpack

from latechunk.bundle import TOKENIZER, Bundle
from latechunk.documents import Document, DocumentLike, as_document, check_text
from latechunk.errors import DocumentError, LatechunkError
from latechunk.options import Options, Settings, resolve_options
from latechunk.text.planner import Planner
from latechunk.text.plans import Plan
from latechunk.text.tokens import TextTokenizer

_DOCUMENTS_AHEAD = 1024

type Unplanned = list[tuple[str, Document] | DocumentError]


class Planning:
    """All of an `Embedder` that needs no back end."""

    def __init__(self, bundle: Bundle, characters_ahead: int = 65_536) -> None:
        self.bundle, self._characters_ahead = bundle, characters_ahead
        self._tokenizer = TextTokenizer(bundle.folder / TOKENIZER, bundle.recipe.separator)

    @property
    def dimensions(self) -> int:
        return self.bundle.program.dimensions

    def options(self, **settings: Unpack[Settings]) -> Options:
        """The settings with this model's defaults filled in."""
        return resolve_options(self.bundle, **settings)

    def plan(self, documents: Iterable[DocumentLike], **settings: Unpack[Settings]) -> list[Plan]:
        """Each document's chunks and windows, without running the model."""
        return list(self.stream_plans(documents, self.options(**settings)))

    def stream_plans(self, documents: Iterable[DocumentLike], options: Options) -> Iterator[Plan]:
        """Lazily and in order. A bad document raises."""
        return raising(plan for group in self.plan_groups(documents, options) for plan in group)

    def plan_queries(self, queries: Iterable[str]) -> list[Plan]:
        names = ((f"query {number}", query) for number, query in enumerate(checked_iterable(queries, "queries")))
        return self.plan_named_queries([(name, check_text(query, name)) for name, query in names])

    def plan_named_queries(self, named: list[tuple[str, str]]) -> list[Plan]:
        """Each query comes with its name for error messages."""
        return Planner(self.bundle.recipe, self._tokenizer, self.options()).queries(named)

    def plan_groups(self, documents: Iterable[DocumentLike], options: Options) -> Iterator[list[Plan | DocumentError]]:
        """Lazily, enough documents at a time to fill several batches. A bad document gives its error."""
        return (self.plan_group(group, options) for group in read_groups(documents, repeat(self._characters_ahead)))

    def plan_group(self, group: Unplanned, options: Options) -> list[Plan | DocumentError]:
        planner = Planner(self.bundle.recipe, self._tokenizer, options)
        plans = planner.documents([item for item in group if not isinstance(item, DocumentError)])
        return [item if isinstance(item, DocumentError) else next(plans) for item in group]


def read_groups(items: Iterable[object], sizes: Iterator[int]) -> Iterator[Unplanned]:
    """Checked and named documents, in groups of about as many characters as each of `sizes` in turn."""
    group: Unplanned = []
    characters, most_characters = 0, next(sizes)
    items = checked_iterable(items, "documents")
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
                group, characters, most_characters = [], 0, next(sizes)
    except Exception:  # the caller's iterable failed: what it had given is still embedded
        yield group
        raise
    if group:
        yield group


def checked_iterable[Item](items: Iterable[Item], name: str) -> Iterable[Item]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise LatechunkError(f"{name} must be a list, not one {type(items).__name__}: wrap a single one in [ ]")
    return items


def raising[Item](outcomes: Iterable[Item | DocumentError]) -> Iterator[Item]:
    for outcome in outcomes:
        if isinstance(outcome, DocumentError):
            raise outcome
        yield outcome
