"""What the planner hands to the batcher."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latechunk.documents import Span
from latechunk.weights import Array


@dataclass(frozen=True, eq=False)
class Window:
    """One pass of the encoder. `spans[i]` are the tokens of `ids` that belong to chunk `chunks[i]`."""

    ids: Array  # [tokens]
    spans: Array  # [pieces, 2], none of them empty
    chunks: Array  # [pieces]


@dataclass(frozen=True, eq=False)
class Plan:
    """A document ready to run. A chunk's state is the mean over its tokens in all of the windows."""

    text: str
    spans: list[Span]  # each chunk's characters
    windows: list[Window]
    name: str  # for error messages
    id: str | None = None
    blended: bool = False  # then chunk numbers from len(spans) on are the same chunks, each read alone

    @property
    def chunks(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    @property
    def rows(self) -> int:
        return len(self.spans) * (1 + self.blended)

    @property
    def tokens(self) -> int:
        return sum(len(window.ids) for window in self.windows)


def joined_windows(readings: Sequence[tuple[int, list[Window]]]) -> list[Window]:
    """Several readings of a document, each as (chunks, windows), with their chunks numbered end to end.

    Windows with the same ids become one, so that the encoder reads them once.
    """
    alike: dict[bytes, list[Window]] = {}
    offset = 0
    for chunks, windows in readings:
        for window in windows:
            alike.setdefault(window.ids.tobytes(), []).append(Window(window.ids, window.spans, window.chunks + offset))
        offset += chunks
    return [
        Window(same[0].ids, np.concatenate([w.spans for w in same]), np.concatenate([w.chunks for w in same]))
        for same in alike.values()
    ]
