"""The best chunks of an embedded corpus for one query, by document."""

from dataclasses import dataclass

import numpy as np

from latechunk.corpus.store import StoredCorpus
from latechunk.ranking import BestDocuments
from latechunk.vectors import similarity
from latechunk.weights import Array


@dataclass(frozen=True)
class Hit:
    doc_id: str
    chunk: int
    start: int
    end: int
    text: str
    score: float


def search(corpus: StoredCorpus, query: Array, documents: int, chunks: int) -> list[list[Hit]]:
    """For each of the best `documents`, its best `chunks`. The file is read once, a batch at a time."""
    best = BestDocuments(1, documents)
    hits: dict[int, list[Hit]] = {}
    number, last_id = -1, None
    for batch, vectors in corpus.batches():
        ids = batch["doc_id"].to_numpy(zero_copy_only=False)
        numbers = number + np.cumsum(np.concatenate([[ids[0] != last_id], ids[1:] != ids[:-1]]))
        number, last_id = numbers[-1], ids[-1]
        scores = similarity(query, vectors)
        best.add(scores[None], numbers)
        hits = {contender: hits.get(contender, []) for contender in best.contenders()}
        for contender, found in hits.items():
            first, stop = numbers.searchsorted([contender, contender + 1])
            for row in first + np.argsort(-scores[first:stop], kind="stable")[:chunks]:
                cells = (batch[name][row].as_py() for name in ("doc_id", "chunk", "start", "end", "text"))
                found.append(Hit(*cells, score=float(scores[row])))  # type: ignore[misc]
            found[:] = sorted(found, key=lambda hit: -hit.score)[:chunks]
    return [hits[document] for document in best.finish().items[0].tolist()]
