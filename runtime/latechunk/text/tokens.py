"""Tokenising, and the mapping from character spans to token spans."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Encoding, Tokenizer

from latechunk.errors import LatechunkError, first_line
from latechunk.weights import Array


@dataclass(frozen=True)
class Tokens:
    ids: Array
    starts: Array  # code points; neither these nor the ends ever decrease
    ends: Array

    def after(self, character: int) -> tuple[Array, "Tokens"]:
        """The ids wholly before `character`, and the other tokens with offsets counted from there."""
        count = int(self.ends.searchsorted(character, "right")) if character else 0
        rest = Tokens(self.ids[count:], self.starts[count:] - character, self.ends[count:] - character)
        return self.ids[:count], rest

    def spans(self, characters: Sequence[tuple[int, int]]) -> Array:
        """[chunks, 2]: from the first to the last token that overlaps each span; (0, 0) if none does."""
        wanted = np.array(characters, np.int64).reshape(-1, 2)
        solid = np.flatnonzero(self.ends > self.starts)  # trimmed white space has no characters
        first = self.ends[solid].searchsorted(wanted[:, 0], "right")
        stop = self.starts[solid].searchsorted(wanted[:, 1], "left")
        found = (first < stop) & (wanted[:, 0] < wanted[:, 1])
        spans = np.zeros_like(wanted)
        spans[found, 0] = solid[first[found]]
        spans[found, 1] = solid[stop[found] - 1] + 1
        return spans


class TextTokenizer:
    """A `tokenizer.json` that never cuts, pads, adds special tokens or reads typed ones as special."""

    def __init__(self, path: Path, separator: int | None) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises plain Exception
            raise LatechunkError(f"cannot read the tokenizer {path}: {first_line(error)}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # Chunks are joined by a stand-in that no text can contain, and its id is swapped for the
        # separator's afterwards. The real separator may be special, and so cannot be typed.
        self.boundary = f"<|{secrets.token_hex(8)}|>"
        self._swap: tuple[int, int] | None = None
        if separator is not None:
            real = self._tokenizer.get_added_tokens_decoder().get(separator, AddedToken(""))
            stand_in = AddedToken(self.boundary, lstrip=real.lstrip, rstrip=real.rstrip, normalized=False)
            self._tokenizer.add_tokens([stand_in])
            self._swap = (self._tokenizer.token_to_id(self.boundary), separator)
        self._tokenizer.encode_special_tokens = True

    def ids(self, texts: Sequence[str]) -> list[Array]:
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [self._ids(encoding) for encoding in encodings]

    def tokens(self, texts: Sequence[str]) -> list[Tokens]:
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return [self._tokens(encoding) for encoding in encodings]

    def _ids(self, encoding: Encoding) -> Array:
        ids = np.array(encoding.ids, np.int64)
        if self._swap:
            ids[ids == self._swap[0]] = self._swap[1]
        return ids

    def _tokens(self, encoding: Encoding) -> Tokens:
        offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64, 2 * len(encoding))
        starts = np.minimum.accumulate(offsets[-2::-2])[::-1]
        return Tokens(self._ids(encoding), starts, np.maximum.accumulate(offsets[1::2]))
