"""Texts to measure on."""

import random
import re
from bisect import bisect_right

from latechunk.documents import Document
from latechunk.planning import Planning
from latechunk_export import samples

_DOCUMENTS_FOR_A_GPU = 256


def text_of_length(planner: Planning, source: str, tokens: int) -> str:
    """The longest start of `source`, repeated as needed, that one window of `tokens` reads whole."""

    def overflows(characters: int) -> bool:
        (plan,) = planner.plan([text[:characters]], context="late", window=tokens)
        return len(plan.windows) > 1

    text = source
    while len(text) < tokens * 16:
        text += "\n\n" + source
    text = text[: tokens * 16]
    return text[: max(1, bisect_right(range(tokens * 16), False, key=overflows) - 1)]


def built_in_corpus(gpu: bool = False) -> list[Document]:
    """Documents of mixed lengths, from the project's sample sentences in a seeded order."""
    generator = random.Random(0)
    sentences = re.split(r"(?<=[.?])\s+", " ".join([samples.ENGLISH, *samples.CALIBRATION[:3]]))
    counts = [3, 6, 10, 15, 25, 40, 70, 160]
    if gpu:  # enough to keep one busy, spread evenly over the same range on a log scale
        counts = [round(3 * (160 / 3) ** generator.random()) for _ in range(_DOCUMENTS_FOR_A_GPU)]
    return [Document(" ".join(generator.choices(sentences, k=count))) for count in counts]
