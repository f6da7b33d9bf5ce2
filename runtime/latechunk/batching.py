"""Packing windows into batches by token budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latechunk.text.plans import Window
from latechunk.weights import Array


@dataclass(frozen=True, eq=False)
class Batch:
    """Sequences end to end, without padding."""

    ids: Array  # [tokens]
    lengths: Array  # [sequences]
    spans: Array  # [rows, 2], into `ids`

    @classmethod
    def of(cls, windows: Sequence[Window]) -> "Batch":
        lengths = np.array([len(window.ids) for window in windows], np.int64)
        starts = np.cumsum(lengths) - lengths
        spans = [window.spans + start for window, start in zip(windows, starts, strict=True)]
        return cls(np.concatenate([window.ids for window in windows]), lengths, np.concatenate(spans))

    @property
    def positions(self) -> Array:
        """Each token's position in its own sequence."""
        return np.arange(len(self.ids)) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    @property
    def owners(self) -> Array:
        """Each span's sequence."""
        return self.lengths.cumsum()[:-1].searchsorted(self.spans[:, 0], "right")

    def by_token(self) -> "Batch":
        """The same sequences, with each token a span."""
        return Batch(self.ids, self.lengths, np.arange(len(self.ids))[:, None] + np.array([0, 1]))

    def halves(self) -> tuple["Batch", "Batch"]:
        """Two batches whose rows, end to end, are this one's: by sequences or, for one sequence, by spans."""
        if len(self.lengths) == 1:
            first, second = np.array_split(self.spans, 2)
            return Batch(self.ids, self.lengths, first), Batch(self.ids, self.lengths, second)
        count = len(self.lengths) // 2
        cut = self.lengths[:count].sum()
        early = self.spans[:, 0] < cut
        return (
            Batch(self.ids[:cut], self.lengths[:count], self.spans[early]),
            Batch(self.ids[cut:], self.lengths[count:], self.spans[~early] - cut),
        )

    def padded(self) -> tuple[Array, Array]:
        """ids as [sequences, longest], padded on the right, and spans into that matrix flattened."""
        real = np.arange(self.lengths.max()) < self.lengths[:, None]
        ids = np.zeros(real.shape, np.int64)
        ids[real] = self.ids
        starts = np.flatnonzero(real)[self.spans[:, 0]]
        return ids, np.stack([starts, starts + self.spans[:, 1] - self.spans[:, 0]], axis=1)


def tile_table(lengths: Array, size: int) -> Array:
    """A row for each run of `size` tokens: its sequence's first token and length, and its own position."""
    counts = -(-lengths // size)
    positions = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)) * size
    return np.column_stack([np.repeat(lengths.cumsum() - lengths, counts), np.repeat(lengths, counts), positions])


@dataclass(frozen=True)
class Budget:
    tokens: int  # a longer window runs alone
    sequences: int
    padded: bool = False  # every sequence costs as much as the batch's longest


def pack(lengths: Sequence[int], budget: Budget) -> list[list[int]]:
    """Indices into `lengths`, a list for each batch, longest first."""
    batches: list[list[int]] = []
    used = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        length = lengths[index]
        cost = lengths[batches[-1][0]] if batches and budget.padded else length
        if batches and used + cost <= budget.tokens and len(batches[-1]) < budget.sequences and cost <= 2 * length:
            batches[-1].append(index)
            used += cost
        else:
            batches.append([index])
            used = length
    return batches
