"""From documents and queries to plans."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from latechunk.documents import Document, Span
from latechunk.errors import DocumentError
from latechunk.options import Options
from latechunk.text.late import LateWindows, Reading, check_in_order
from latechunk.text.plans import Plan, Window, joined_windows
from latechunk.text.recipe import Prompt, Recipe
from latechunk.text.splitting import split
from latechunk.text.tokens import TextTokenizer, Tokens

_ONE_CHUNK = np.zeros(1, np.int64)
# No vocabulary averages this many characters a token, so a longer query is refused untokenised.
_MOST_CHARACTERS_A_TOKEN = 128


class Planner:
    def __init__(self, recipe: Recipe, tokenizer: TextTokenizer, options: Options) -> None:
        self._recipe, self._tokenizer, self._options = recipe, tokenizer, options
        self._late = LateWindows(recipe, tokenizer, options)
        self._single = LateWindows(recipe, tokenizer, options.for_chunks_alone(recipe))

    def documents(self, named: Sequence[tuple[str, Document]]) -> Iterator[Plan | DocumentError]:
        """A plan, or the reason why there is none, for each document. All are tokenised together."""
        documents = [document for _, document in named]
        late, alone = self._options.context != "none", self._options.context != "late"
        read_whole = late and self._recipe.separator is None
        preambles = [self._late.preamble(document.title) for document in documents]
        texts = {
            index: (preambles[index] if read_whole else "") + document.text
            for index, document in enumerate(documents)
            if read_whole or document.spans is None
        }
        whole = dict(zip(texts, self._tokenizer.tokens(list(texts.values())), strict=True))

        chunk_spans: list[list[Span]] = []
        for index, document in enumerate(documents):
            if document.spans is not None:
                chunk_spans.append(list(document.spans))
            else:
                _, body = whole[index].after(len(preambles[index]) if read_whole else 0)
                chunk_spans.append(split(document.text, body, self._options.chunk_size))

        def chunks(index: int) -> list[str]:
            return [documents[index].text[start:end] for start, end in chunk_spans[index]]

        indices, prefix = range(len(documents)), self._late.preamble(None)
        if read_whole:
            together = [(Reading(preambles[n], documents[n].text, chunk_spans[n]), whole[n]) for n in indices]
        else:
            together = self._tokenised([self._late.separated(preambles[n], chunks(n)) for n in indices if late])
        apart = iter(
            self._tokenised([Reading(prefix, text, [(0, len(text))]) for n in indices if alone for text in chunks(n)])
        )

        for index, ((name, document), spans) in enumerate(zip(named, chunk_spans, strict=True)):
            own, readings = list(islice(apart, len(spans))), []
            try:
                if late and not read_whole:
                    check_in_order(spans)
                if late:
                    readings.append((len(spans), self._late.windows(*together[index], self._options.headings)))
                if alone:
                    readings.append((len(spans), self._alone(own)))
            except DocumentError as error:
                yield DocumentError(f"{name}: {error}")
            else:
                windows = joined_windows(readings) if late and alone else readings[0][1]
                yield Plan(document.text, spans, windows, name, document.id, blended=late and alone)

    def _tokenised(self, readings: list[Reading]) -> list[tuple[Reading, Tokens]]:
        return list(zip(readings, self._tokenizer.tokens([r.preamble + r.body for r in readings]), strict=True))

    def _alone(self, chunks: list[tuple[Reading, Tokens]]) -> list[Window]:
        """Each chunk as a document of its own."""
        unpooled = self._unpooled(self._recipe.document)
        windows = []
        for chunk, (reading, tokens) in enumerate(chunks):
            own = self._single.windows(reading, tokens, headings=False)
            if own and self._recipe.separator is None:
                # A sentence embedding also averages the special tokens and the prefix.
                own[-1].spans[0, 1] = len(own[-1].ids)
                own[0].spans[0, 0] = min(unpooled, own[0].spans[0, 1] - 1)
            windows += [Window(window.ids, window.spans, window.chunks + chunk) for window in own]
        return windows

    def queries(self, named: Sequence[tuple[str, str]]) -> list[Plan]:
        recipe, limit = self._recipe, self._recipe.position_limit
        for name, text in named:
            if len(text) > limit * _MOST_CHARACTERS_A_TOKEN:
                raise DocumentError(f"{name} has {len(text):,} characters; the model reads {limit:,} tokens")
        lead, closing = np.array(recipe.lead(recipe.query), np.int64), np.array(recipe.closing, np.int64)
        unpooled = self._unpooled(recipe.query)
        plans = []
        bodies = self._tokenizer.ids([recipe.query.prefix + text for _, text in named])
        for (name, text), body in zip(named, bodies, strict=True):
            ids = np.concatenate([lead, body, closing])
            if len(ids) > limit:
                raise DocumentError(f"{name} has {len(ids):,} tokens; the model reads at most {limit:,}")
            windows = [Window(ids, np.array([[unpooled, len(ids)]]), _ONE_CHUNK)] if len(ids) > unpooled else []
            plans.append(Plan(text, [(0, len(text))], windows, name))
        return plans

    def _unpooled(self, prompt: Prompt) -> int:
        """How many leading tokens a sentence embedding leaves out, as sentence-transformers counts them."""
        if self._recipe.pool_prompt or prompt == Prompt():
            return 0
        return len(self._recipe.lead(prompt)) + len(self._tokenizer.ids([prompt.prefix])[0])
