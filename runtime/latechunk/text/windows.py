"""Laying windows over a document's tokens. Pure arithmetic on token spans."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from latechunk.weights import Array


@dataclass(frozen=True)
class Stretch:
    """Tokens `start:end` of a document, and the pieces `(start, end, chunk)` pooled from them."""

    start: int
    end: int
    pieces: list[tuple[int, int, int]]


def lay_windows(
    spans: Array, total: int, room_at: Callable[[int], int], overlap: int, read_gaps: bool
) -> Iterator[Stretch]:
    """Cover every span's tokens exactly once.

    `room_at(token)` is how many tokens fit in a window whose first pooled token is `token`. A chunk
    that fits a window is never divided. Up to `overlap` tokens before the first pooled one are read as
    context, from a chunk boundary where one lies within them. With `read_gaps`, a window also reads on
    through text that belongs to no chunk.
    """
    pending = sorted((start, end, chunk) for chunk, (start, end) in enumerate(spans.tolist()) if start < end)
    boundaries = sorted({0, *(start for start, _, _ in pending)})
    opening = True
    while pending:
        first, first_end, _ = pending[0]
        room = room_at(first)
        if opening and first_end <= room:
            start = 0
        else:
            needed = first_end - first if first_end - first <= room else max(1, room // 4)
            start = max(0, first - min(overlap, room - needed))
            index = bisect_left(boundaries, start)
            if index < len(boundaries) and boundaries[index] < first:
                start = boundaries[index]
        opening = False

        limit = start + room
        pieces, later = [], []
        while pending and pending[0][0] < limit:
            piece = piece_start, piece_end, chunk = heapq.heappop(pending)
            if piece_end <= limit:
                pieces.append(piece)
            elif piece_end - piece_start > room:
                pieces.append((piece_start, limit, chunk))
                later.append((limit, piece_end, chunk))
            else:
                later.append(piece)
        for piece in later:
            heapq.heappush(pending, piece)

        end = max(piece_end for _, piece_end, _ in pieces)
        if read_gaps:
            end = max(end, min(limit, pending[0][0] if pending else total))
        yield Stretch(start, end, pieces)
