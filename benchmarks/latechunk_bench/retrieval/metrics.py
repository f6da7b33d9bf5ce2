"""The scores of one ranking, and the interval of a difference between two settings."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from latechunk.documents import Span
from latechunk.weights import Array
from latechunk_bench.retrieval.labels import LabelledSet, Query
from latechunk_bench.retrieval.rankings import Chunks, Ranking

CHUNK_NDCG, DOCUMENT_NDCG, WITHIN_NDCG = "chunk nDCG@10", "document nDCG@10", "within-document nDCG@10"
_NDCG_DEPTH = 10
_EVIDENCE_DOCUMENTS = 10  # evidence counts only if its document is among this many
_RESAMPLES = 2000


def ndcg(ranked: Sequence[int], gains: Mapping[int, float]) -> float:
    """With linear gains, as trec_eval has it."""

    def discounted(values: Sequence[float]) -> float:
        return sum(value / math.log2(place + 2) for place, value in enumerate(values[:_NDCG_DEPTH]))

    found = discounted([gains.get(item, 0) for item in ranked[:_NDCG_DEPTH]])
    return found and found / discounted(sorted(gains.values(), reverse=True))


def recall(ranked: Sequence[int], gains: Mapping[int, float]) -> float:
    return sum(item in gains for item in ranked) / max(1, len(gains))


def _lies_in(span: Span, kept: list[Span], text: str) -> bool:
    """Whether the kept chunks hold all of a span but its white space, which no chunk may hold."""
    position, end = span
    for start, stop in [*sorted(kept), (end, end)]:
        if text[position : min(start, end)].strip():
            return False
        position = max(position, stop)
    return True


def query_scores(
    query: Query, ranking: Ranking, chunks: Chunks | None, text: str, cuts: Sequence[int]
) -> dict[str, float]:
    """`text` is the query's own document's. Without `chunks`, only documents were ranked."""
    scores = {DOCUMENT_NDCG: ndcg(ranking.documents, query.gains)}
    for cut in cuts:
        scores[f"document recall@{cut}"] = share = recall(ranking.documents[:cut], query.gains)
        scores[f"Document@{cut}"] = float(share > 0)
    if chunks is None or not query.answers:
        return scores

    answers = {chunk: 1 for answer in query.answers for chunk in chunks.overlapping(*answer)}
    scores |= {CHUNK_NDCG: ndcg(ranking.chunks, answers), WITHIN_NDCG: ndcg(ranking.within, answers)}
    best_answer = next((chunk for chunk in ranking.within if chunk in answers), None)
    others = [chunk for chunk in ranking.within[: max(cuts) + 1] if chunk != best_answer]
    for cut in cuts:
        scores[f"chunk recall@{cut}"] = share = recall(ranking.chunks[:cut], answers)
        scores[f"Answer@{cut}"] = float(share > 0)
        if query.evidence:
            kept = chunks.spans[others[:cut]].tolist() if query.home in ranking.documents[:_EVIDENCE_DOCUMENTS] else []
            recovered = [any(_lies_in(span, kept, text) for span in group) for group in query.evidence]
            scores[f"Evidence Recall@{cut}"] = sum(recovered) / len(recovered)
            scores[f"All-Evidence@{cut}"] = float(all(recovered))
    return scores


def set_scores(
    labelled: LabelledSet, rankings: Sequence[Ranking], chunks: Chunks | None, cuts: Sequence[int]
) -> dict[str, Array]:
    """For each metric, the points (0 to 100) of every query that it applies to."""
    columns = defaultdict(list)
    for query, ranking in zip(labelled.queries, rankings, strict=True):
        text = "" if query.home is None else labelled.documents[query.home].text
        for name, score in query_scores(query, ranking, chunks, text, cuts).items():
            columns[name].append(100 * score)
    return {name: np.array(points) for name, points in columns.items()}


def paired_interval(points: Array, others: Array) -> tuple[float, float]:
    """The 95% percentile-bootstrap interval of the mean difference, drawing the same queries for both."""
    generator, differences = np.random.default_rng(0), points - others
    means = [generator.choice(differences, len(differences)).mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high
