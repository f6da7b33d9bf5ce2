"""Placing a native back end's intermediate values in one block of memory."""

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
    live: dict[int, int] = {}  # start -> end
    total = 0
    for index, values in enumerate(used):
        for value in values:
            if value not in offsets:
                size, start = round_up(value.row_bytes, 64), 0
                for taken in sorted(live):  # the first gap that is wide enough
                    if start + size <= taken:
                        break
                    start = live[taken]
                offsets[value], live[start], total = start, start + size, max(total, start + size)
        for value in values:
            if last_use[value] == index:
                del live[offsets[value]]
    return offsets, total
