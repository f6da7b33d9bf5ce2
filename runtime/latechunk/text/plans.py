"""What the planner hands to the batcher."""

from dataclasses import dataclass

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

    @property
    def tokens(self) -> int:
        return sum(len(window.ids) for window in self.windows)
