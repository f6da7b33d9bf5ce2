"""Splitting a whole text into chunks, in any script.

This works on the offsets of the document's one tokenisation. Splitter libraries tokenise each
candidate chunk again, which costs several times as much and counts tokens out of context.
"""

from bisect import bisect_right

import regex

from latechunk.documents import Span
from latechunk.text.tokens import Tokens

_CLOSERS = r"""[\p{Pe}\p{Pf}"']*+"""
_ABBREVIATION = r"\b(?:\p{Lu}|Mrs?|Ms|Dr|Prof|St|Figs?|No|al|vs|e\.g|i\.e)\."
_PARAGRAPH_END = regex.compile(r"\n[^\S\n]*+\n|[\f\u2029]")
_SENTENCE_END = regex.compile(
    # ASCII marks also occur inside numbers and names, so they need a space and no lower case after.
    rf"\p{{STerm}}++(?:(?<![.!?．]){_CLOSERS}|(?<!{_ABBREVIATION}){_CLOSERS}(?=\s++\P{{Ll}}))"
)
_LESSER_BREAKS = [regex.compile(rf"(?r){pattern}") for pattern in (r"\n", r"\s|(?<=[，、；：\u200b])")]
_VISIBLE = regex.compile(r"[^\s\x1c-\x1f]")  # the complement of str.isspace
_GRAPHEME = regex.compile(r"\X")


def split(text: str, tokens: Tokens, size: int) -> list[Span]:
    """Spans of at most `size` tokens that hold all of the text but the white space between them.

    A chunk ends at its last paragraph break, else sentence end, else line break, else word break,
    else grapheme. Only a single grapheme of more than `size` tokens makes a longer chunk.
    """
    paragraphs: list[int] = []
    sentences: list[int] = []
    if len(tokens.ids) > size:
        paragraphs = [match.start() for match in _PARAGRAPH_END.finditer(text)]
        sentences = sorted(paragraphs + [match.end() for match in _SENTENCE_END.finditer(text)])
    spans = []
    end = 0
    while visible := _VISIBLE.search(text, end):
        start = visible.start()
        first = int(tokens.ends.searchsorted(start, "right"))
        if first + size >= len(tokens.ids):
            end = len(text)
        else:
            limit = max(start, int(tokens.starts[first + size]))
            # A break in the first quarter, as after a heading, is taken only if nothing better follows.
            quarter = max(start, int(tokens.starts[first + size // 4]))
            end = (
                _last_between(paragraphs, quarter, limit)
                or _last_between(sentences, start, limit)
                or _lesser_break(text, start, quarter, limit)
            )
        spans.append((start, start + len(text[start:end].rstrip())))
    return spans


def paragraph_ends_between(text: str, before: Span, after: Span) -> bool:
    """White space at a span's edge counts as lying between the two."""
    start = before[0] + len(text[slice(*before)].rstrip())
    end = after[1] - len(text[slice(*after)].lstrip())
    return start < end and _PARAGRAPH_END.search(text, start, end) is not None


def _last_between(breaks: list[int], after: int, limit: int) -> int | None:
    index = bisect_right(breaks, limit)
    return breaks[index - 1] if index and breaks[index - 1] > after else None


def _lesser_break(text: str, start: int, quarter: int, limit: int) -> int:
    for pattern in _LESSER_BREAKS:
        match = pattern.search(text, quarter + 1, limit + 1)
        if match and quarter < match.start() <= limit:
            return match.start()
    end = start
    for grapheme in _GRAPHEME.finditer(text, start):
        if grapheme.end() > limit and end > start:
            break
        end = grapheme.end()
    return end
