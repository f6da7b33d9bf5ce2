"""A batch as the kernels read it: one array of indices, padded to the batch's bucket."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from latechunk.backends.arena import round_up
from latechunk.backends.cuda.calls import ROW_MULTIPLE, Sizes
from latechunk.batching import Batch, tile_table
from latechunk.weights import Array


class Indices(NamedTuple):
    values: Array  # int32
    starts: dict[str, int]  # of each named part; all but the spans' are the same throughout a bucket


def bucket(batch: Batch) -> Sizes:
    """Rows grow in steps of about a sixteenth, so that few graphs serve all batches with little waste."""
    step = max(ROW_MULTIPLE, 1 << max(0, len(batch.ids).bit_length() - 5))
    rows = round_up(len(batch.ids), step)
    return Sizes(rows, 1 << (max(len(batch.lengths), rows // 1024) - 1).bit_length())


def packed_indices(batch: Batch, sizes: Sizes, tile_sizes: Iterable[int]) -> Indices:
    boundaries = np.full(sizes.sequences + 1, len(batch.ids))
    boundaries[: len(batch.lengths)] = batch.lengths.cumsum() - batch.lengths
    parts = {
        "token": (batch.ids, sizes.rows),
        "position": (batch.positions, sizes.rows),
        "boundaries": (boundaries, len(boundaries)),
        **{f"tiles{n}": (tile_table(batch.lengths, n).ravel(), 3 * sizes.tiles(n)) for n in tile_sizes},
        "spans": (batch.spans.ravel(), 2 * round_up(len(batch.spans), ROW_MULTIPLE)),
    }
    indices, end = Indices(np.zeros(sum(round_up(size, 4) for _, size in parts.values()), np.int32), {}), 0
    for name, (values, size) in parts.items():
        indices.values[end : end + len(values)] = values
        indices.starts[name], end = end, end + round_up(size, 4)
    return indices
