"""The Markdown heading path at any point of a text."""

import re
from bisect import bisect_right
from itertools import pairwise


class Outline:
    def __init__(self, text: str) -> None:
        from markdown_it import MarkdownIt  # only `headings=True` pays for this import

        line_starts = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text))]
        self._starts = [-1]
        self._paths = [""]
        trail: list[tuple[str, str]] = []  # (tag, title), outermost first
        for token, inline in pairwise(MarkdownIt().disable("inline").parse(text)):
            if token.type == "heading_open" and token.map:
                trail = [*(entry for entry in trail if entry[0] < token.tag), (token.tag, inline.content)]
                self._starts.append(line_starts[token.map[0]])
                self._paths.append(" > ".join(title for _, title in trail))

    def path(self, character: int) -> str:
        return self._paths[bisect_right(self._starts, max(character, 0)) - 1]
