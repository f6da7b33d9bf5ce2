"""A labelled set, whatever layout it came in."""

from dataclasses import dataclass, field, replace

from latechunk.documents import Document, Span
from latechunk.errors import LatechunkError


@dataclass(frozen=True)
class Query:
    id: str
    text: str
    gains: dict[int, float]  # the right documents, by number
    answers: list[tuple[int, Span]] = field(default_factory=list)  # none where only documents are labelled
    evidence: list[list[Span]] = field(default_factory=list)  # groups of alternatives, in the `home` document

    @property
    def home(self) -> int | None:
        """The document that holds the first answer."""
        return self.answers[0][0] if self.answers else None


@dataclass(frozen=True)
class LabelledSet:
    name: str
    documents: list[Document]
    queries: list[Query]
    # For Contextual Retrieval: each document's sentence for every chunk, or one sentence for all of them.
    sentences: list[list[str] | str] | None = None

    def half(self, which: int) -> "LabelledSet":
        """Every second document from the first (1) or the second (2), with the queries about those alone."""
        first = which - 1
        queries = [
            replace(
                query,
                gains={number // 2: gain for number, gain in query.gains.items()},
                answers=[(number // 2, span) for number, span in query.answers],
            )
            for query in self.queries
            if all(number % 2 == first for number in query.gains)
        ]
        if not queries:
            raise LatechunkError(f"half {which} of {self.name} has no queries")
        sentences = self.sentences and self.sentences[first::2]
        return LabelledSet(f"{self.name}, half {which}", self.documents[first::2], queries, sentences)


def titled_text(document: Document) -> str:
    return "\n\n".join(filter(None, [document.title, document.text]))
