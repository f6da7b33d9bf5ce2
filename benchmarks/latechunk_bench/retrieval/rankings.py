"""Exhaustive rankings of chunks and documents, from scores that arrive a block at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from latechunk.documents import Span
from latechunk.ranking import Best, BestDocuments
from latechunk.weights import Array

BLOCK_SCORES = 1 << 23
_FUSION_OFFSET = 60  # the usual constant of reciprocal rank fusion


@dataclass(frozen=True, eq=False)
class Chunks:
    """All documents' chunks, end to end."""

    offsets: Array  # [documents + 1]
    spans: Array  # [chunks, 2]

    @classmethod
    def of(cls, spans: Sequence[Sequence[Span]]) -> "Chunks":
        flat = np.array([span for own in spans for span in own], np.int64).reshape(-1, 2)
        return cls(np.cumsum([0, *map(len, spans)]), flat)

    def __len__(self) -> int:
        return len(self.spans)

    def inside(self, document: int) -> slice:
        return slice(*self.offsets[document : document + 2].tolist())

    def overlapping(self, document: int, span: Span) -> list[int]:
        own = self.inside(document)
        starts, ends = self.spans[own].T
        return (own.start + np.flatnonzero(np.maximum(starts, span[0]) < np.minimum(ends, span[1]))).tolist()


@dataclass(frozen=True)
class Ranking:
    """One query's results, best first."""

    chunks: list[int]
    documents: list[int]
    within: list[int]  # all chunks of the query's own document


def block_width(queries: int) -> int:
    return min(8192, max(256, BLOCK_SCORES // queries))


def rank(blocks: Iterable[Array], chunks: Chunks, homes: Sequence[int | None], depth: int) -> list[Ranking]:
    """`blocks` are [queries, width] scores of successive chunks. A score of -inf is never retrieved."""
    best_chunks, best_documents = Best(len(homes), depth), BestDocuments(len(homes), depth)
    own = [slice(0, 0) if home is None else chunks.inside(home) for home in homes]
    firsts, stops = np.array([(each.start, each.stop) for each in own]).T
    own_scores: list[list[Array]] = [[np.zeros(0, np.float32)] for _ in homes]
    start = 0
    for scores in blocks:
        numbers = np.arange(start, start + scores.shape[1])
        best_chunks.add(scores, numbers)
        best_documents.add(scores, chunks.offsets.searchsorted(numbers, "right") - 1)
        for query in np.flatnonzero((firsts <= numbers[-1]) & (stops > start)).tolist():
            own_scores[query].append(scores[query, max(0, firsts[query] - start) : stops[query] - start].copy())
        start += len(numbers)

    def retrieved(best: Best, query: int) -> list[int]:
        return best.items[query][best.scores[query] > -np.inf].tolist()

    documents, rankings = best_documents.finish(), []
    for query, scores in enumerate(map(np.concatenate, own_scores)):
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > -np.inf)]
        rankings.append(
            Ranking(retrieved(best_chunks, query), retrieved(documents, query), (firsts[query] + order).tolist())
        )
    return rankings


def fused(first: Ranking, second: Ranking) -> Ranking:
    """Reciprocal rank fusion of each of the three lists."""

    def merged(*lists: list[int]) -> list[int]:
        scores = Counter[int]()
        for items in lists:
            scores.update({item: 1 / (_FUSION_OFFSET + place) for place, item in enumerate(items, 1)})
        return [item for item, _ in scores.most_common()]

    return Ranking(
        merged(first.chunks, second.chunks),
        merged(first.documents, second.documents),
        merged(first.within, second.within),
    )
