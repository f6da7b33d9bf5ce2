"""Texts of a wanted length in tokens."""

from bisect import bisect_right

from latechunk.embedder import Embedder


def text_of_length(embedder: Embedder, source: str, tokens: int) -> str:
    """The longest start of `source`, repeated as needed, that one window of `tokens` reads whole."""

    def overflows(characters: int) -> bool:
        (plan,) = embedder.plan([text[:characters]], context="late", window=tokens)
        return len(plan.windows) > 1

    text = source
    while len(text) < tokens * 16:
        text += "\n\n" + source
    return text[: max(1, bisect_right(range(tokens * 16), False, key=overflows) - 1)]
