"""The BM25 baseline."""

import unicodedata
from collections.abc import Iterable
from itertools import pairwise

import bm25s
import numpy as np
import regex

from latechunk_bench.retrieval.labels import Query
from latechunk_bench.retrieval.rankings import BLOCK_SCORES, Chunks, Ranking, block_width, rank

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = regex.compile(rf"(?V1)([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)")


def terms(text: str) -> list[str]:
    """Words, unstemmed. Scripts without spaces give their characters and pairs of characters."""
    found = []
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [word] if word else [*unspaced, *map("".join, pairwise(unspaced))]
    return found


def rank_lexically(texts: Iterable[str], chunks: Chunks, queries: list[Query], depth: int) -> list[Ranking]:
    vocabulary = {"": 0}  # which keeps a chunk without words from having no length
    corpus = [[vocabulary.setdefault(term, len(vocabulary)) for term in terms(text) or [""]] for text in texts]
    index = bm25s.BM25()
    index.index((corpus, vocabulary), show_progress=False)
    rankings, step = [], max(1, BLOCK_SCORES // len(chunks))
    for first in range(0, len(queries), step):
        group = queries[first : first + step]
        scores = np.stack([index.get_scores_from_ids(index.get_tokens_ids(terms(query.text))) for query in group])
        scores[scores <= 0] = -np.inf  # no word in common
        width = block_width(len(group))
        blocks = np.split(scores, range(width, len(chunks), width), axis=1)
        rankings += rank(blocks, chunks, [query.home for query in group], depth)
    return rankings
