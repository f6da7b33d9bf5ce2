"""Windows in which chunks are read together with their document."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from latechunk.documents import Span
from latechunk.errors import DocumentError
from latechunk.options import Options
from latechunk.text.headings import Outline
from latechunk.text.plans import Window
from latechunk.text.recipe import Recipe
from latechunk.text.tokens import TextTokenizer, Tokens
from latechunk.text.windows import Stretch, lay_windows
from latechunk.weights import Array

_TITLE_END = "\n\n"
_NO_IDS = np.zeros(0, np.int64)
# The first word after a prefix can take a few more tokens than it does after a separator.
_RETOKENISING_SLACK = 4


@dataclass(frozen=True)
class Reading:
    """A document as the model reads it: `preamble + body`, with the chunks at `spans` of the body."""

    preamble: str
    body: str
    spans: list[Span]


class LateWindows:
    def __init__(self, recipe: Recipe, tokenizer: TextTokenizer, options: Options) -> None:
        self._recipe, self._tokenizer, self._options = recipe, tokenizer, options
        self._separated = recipe.separator is not None
        self._label_end = tokenizer.boundary if self._separated else _TITLE_END
        self._lead = np.array(recipe.lead(recipe.document), np.int64)
        self._closing = np.array(recipe.closing, np.int64)

    def preamble(self, title: str | None) -> str:
        return self._recipe.document.prefix + (title + self._label_end if title and title.strip() else "")

    def separated(self, preamble: str, chunks: list[str]) -> Reading:
        spans, position = [], 0
        for chunk in chunks:
            spans.append((position, position + len(chunk)))
            position += len(chunk) + len(self._tokenizer.boundary)
        return Reading(preamble, self._tokenizer.boundary.join(chunks), spans)

    def windows(self, reading: Reading, tokens: Tokens, headings: bool) -> list[Window]:
        """`tokens` are those of the preamble and body as one string."""
        preamble_ids, body = tokens.after(len(reading.preamble))
        spans = body.spans(reading.spans)
        head = np.concatenate([self._lead, preamble_ids])
        window = self._options.window
        room = window - len(head) - len(self._closing)
        if len(body.ids) <= room:
            chunks = np.flatnonzero(spans[:, 1])
            ids = np.concatenate([head, body.ids, self._closing])
            return [Window(ids, spans[chunks] + len(head), chunks)] if len(chunks) else []
        if room < window // 4:
            raise DocumentError(
                f"the title, prefix and special tokens take {window - room} of the window's {window} tokens: "
                "shorten the title or use a larger window"
            )

        slack = min(_RETOKENISING_SLACK, room // 4) if self._separated else 0
        outline = Outline(self._as_markdown(reading.body)) if headings else None
        opening = min(spans[spans[:, 1] > 0, 0].tolist(), default=0)

        @cache
        def heading_ids(token: int) -> Array:
            path = outline.path(int(body.ends[token]) - 1) if outline and token != opening else ""
            if not path or room < 4:
                return _NO_IDS
            return self._tokenizer.ids([path + self._label_end])[0][-(room // 4) :]

        def room_at(token: int) -> int:
            return room - len(heading_ids(token)) - (slack if token != opening else 0)

        windows = []
        for stretch in lay_windows(spans, len(body.ids), room_at, self._options.overlap, not self._separated):
            label = heading_ids(stretch.pieces[0][0])
            pieces = np.array(stretch.pieces)
            ids = np.concatenate([head, label, body.ids[stretch.start : stretch.end], self._closing])
            cut = Window(ids, pieces[:, :2] + len(head) + len(label) - stretch.start, pieces[:, 2])
            if self._separated and stretch.start and not len(label):
                cut = self._retokenised(reading, body, spans, stretch) or cut
            windows.append(cut)
        return windows

    def _as_markdown(self, body: str) -> str:
        boundary = self._tokenizer.boundary
        return body.replace(boundary, "\n" * len(boundary))

    def _retokenised(self, reading: Reading, body: Tokens, spans: Array, stretch: Stretch) -> Window | None:
        """A later window as the vendor's recipe would encode its chunks, prefix joined to first word.

        None if that does not fit, or if the window holds part of a chunk, whose tokens must stay as cut.
        """
        if any(spans[chunk].tolist() != [start, end] for start, end, chunk in stretch.pieces):
            return None
        chunks = np.array([chunk for _, _, chunk in stretch.pieces])
        first = int(chunks[0])
        while first and (spans[first - 1, 1] > stretch.start or not spans[first - 1, 1]):
            first -= 1
        while spans[first, 1] <= stretch.start:
            first += 1
        start = reading.spans[first][0]
        if spans[first, 0] < stretch.start:
            start = int(body.starts[stretch.start])
        text = reading.preamble + reading.body[start : reading.spans[chunks[-1]][1]]
        (tokens,) = self._tokenizer.tokens([text])
        shift = len(reading.preamble) - start
        pooled = tokens.spans([(reading.spans[c][0] + shift, reading.spans[c][1] + shift) for c in chunks])
        ids = np.concatenate([self._lead, tokens.ids, self._closing])
        if len(ids) > self._options.window or not pooled[:, 1].all():
            return None
        return Window(ids, pooled + len(self._lead), chunks)


def check_in_order(spans: list[Span]) -> None:
    """Separator models read the chunks one after another, with nothing else between them."""
    filled = [(number, span) for number, span in enumerate(spans) if span[0] < span[1]]
    for (_, before), (number, span) in pairwise(filled):
        if span[0] < before[1]:
            raise DocumentError(
                f"span {number}, {span}, overlaps or precedes {before}; a model with a chunk separator "
                "needs its spans in order and apart"
            )
