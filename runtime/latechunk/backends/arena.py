"""Placing a native back end's intermediate values in one block of memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Activations:
    """One row for each token. Its place is counted in bytes a row, so one plan serves every batch size."""

    row_bytes: int


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def place(moments: Sequence[Iterable[Activations]]) -> tuple[dict[Activations, int], int]:
    """Offsets and their total, given the values in use at each moment. Dead values' places are reused."""
    used = [list(dict.fromkeys(moment)) for moment in moments]
    last_use = {value: index for index, values in enumerate(used) for value in values}
    offsets: dict[Activations, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    total = 0
    for index, values in enumerate(used):
        for value in values:
            if value not in offsets:
                if not free[value.row_bytes]:
                    free[value.row_bytes].append(total)
                    total += round_up(value.row_bytes, 64)
                offsets[value] = free[value.row_bytes].pop()
        for value in values:
            if last_use[value] == index:
                free[value.row_bytes].append(offsets[value])
    return offsets, total
