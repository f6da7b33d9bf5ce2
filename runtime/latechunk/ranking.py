"""Exhaustive ranking a block at a time, in memory that does not grow with the corpus."""

import numpy as np

from latechunk.weights import Array


class Best:
    """Each query's `count` best items among the blocks seen so far. Ties go to the earlier item."""

    def __init__(self, queries: int, count: int) -> None:
        self._count = count
        self.scores: Array = np.zeros((queries, 0), np.float32)
        self.items: Array = np.zeros((queries, 0), np.int64)

    def add(self, scores: Array, items: Array) -> None:
        """`scores` is [queries, block], for the increasing numbers `items`."""
        if self.scores.shape[1] == self._count:
            # Few scores of a later block beat the worst one kept, so only those are gathered and sorted.
            queries, columns = np.nonzero(scores > self.scores[:, -1:])
            slots = np.arange(len(queries)) - np.searchsorted(queries, queries)
            shape = (len(scores), int(slots.max(initial=-1)) + 1)
            new_scores, new_items = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64)
            new_scores[queries, slots], new_items[queries, slots] = scores[queries, columns], items[columns]
        else:
            new_scores, new_items = scores, np.broadcast_to(items, scores.shape)
        scores, items = np.hstack([self.scores, new_scores]), np.hstack([self.items, new_items])
        order = np.argsort(-scores, axis=1, kind="stable")[:, : self._count]
        self.scores, self.items = np.take_along_axis(scores, order, 1), np.take_along_axis(items, order, 1)


class BestDocuments:
    """Ranks documents by their best chunk (MaxSim). A document's chunks must arrive together."""

    def __init__(self, queries: int, count: int) -> None:
        self._best = Best(queries, count)
        self._open: tuple[Array, Array] | None = None  # the last document may go on in the next block

    def add(self, scores: Array, documents: Array) -> None:
        """`scores` is [queries, chunks], and `documents` the number of each chunk's document."""
        firsts = np.flatnonzero(np.diff(documents, prepend=-1))
        maxima, numbers = np.maximum.reduceat(scores, firsts, axis=1), documents[firsts]
        if self._open and self._open[1][0] == numbers[0]:
            maxima[:, :1] = np.maximum(maxima[:, :1], self._open[0])
        elif self._open:
            self._best.add(*self._open)
        self._best.add(maxima[:, :-1], numbers[:-1])
        self._open = (maxima[:, -1:].copy(), numbers[-1:])

    def contenders(self) -> set[int]:
        """The documents that can still be in some query's result."""
        return {*self._best.items.ravel().tolist(), *(self._open[1].tolist() if self._open else [])}

    def finish(self) -> Best:
        if self._open:
            self._best.add(*self._open)
            self._open = None
        return self._best
