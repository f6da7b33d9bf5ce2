"""Keeping a GPU busy: the next batch is prepared and queued while the last one runs."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from latechunk.backends.base import Rows
from latechunk.backends.gpu import OutOfMemory
from latechunk.batching import Batch

type Collect = Callable[[], Rows]  # waits for a queued batch
SLOTS = 2


def run_pipelined(
    batches: Sequence[Batch], fits: Callable[[Batch], bool], launch: Callable[[Batch, int], Collect]
) -> list[Rows]:
    """`launch(batch, slot)` queues a batch on the buffers of one of `SLOTS` slots.

    A batch that does not fit, or runs out of memory as it is queued, is halved and tried again.
    """
    parts: list[list[Rows]] = [[] for _ in batches]
    waiting = deque(enumerate(batches))
    running: deque[tuple[int, Collect]] = deque()
    launched = 0
    while waiting or running:
        if len(running) == SLOTS or not waiting:
            number, collect = running.popleft()
            parts[number].append(collect())
            continue
        number, batch = waiting.popleft()
        try:
            if fits(batch):
                running.append((number, launch(batch, launched % SLOTS)))
                launched += 1
                continue
        except OutOfMemory as error:
            if len(batch.lengths) == 1:
                raise OutOfMemory(
                    f"{error} on one window of {len(batch.ids):,} tokens: use a smaller window"
                ) from error
        waiting.extendleft((number, half) for half in reversed(batch.halves()))
    return [joined(rows) for rows in parts]


def joined(parts: Sequence[Rows]) -> Rows:
    return Rows(np.concatenate([part.values for part in parts]), np.concatenate([part.finite for part in parts]))
