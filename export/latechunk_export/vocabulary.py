"""Preparing a checkpoint's `tokenizer.json` for a bundle."""

import json

from tokenizers import Tokenizer

from latechunk.errors import LatechunkError, first_line
from latechunk.files import read_json
from latechunk.text.recipe import Prompt
from latechunk_export.checkpoint import Checkpoint


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint, lower_case: bool) -> None:
        self._path = checkpoint.encoder_folder / "tokenizer.json"
        self._content = read_json(self._path) | {"truncation": None, "padding": None}
        if lower_case:
            steps = [{"type": "Lowercase"}, *filter(None, [self._content.get("normalizer")])]
            self._content["normalizer"] = {"type": "Sequence", "normalizers": steps}
        try:
            self._tokenizer = Tokenizer.from_str(json.dumps(self._content))
        except Exception as error:  # the library raises plain Exception
            raise LatechunkError(f"cannot read the tokenizer {self._path}: {first_line(error)}") from error
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {token.content: id_ for id_, token in added.items() if token.special}

    def check_fits(self, rows: int) -> None:
        if (highest := max(self._tokenizer.get_vocab().values())) >= rows:
            raise LatechunkError(f"{self._path} has the token id {highest}, but the model embeds only {rows} tokens")

    def separator(self, token: str) -> int:
        if (found := self._tokenizer.token_to_id(token)) is None:
            raise LatechunkError(f"the separator {token!r} is not a token of {self._path}")
        return found

    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before and after a text."""
        encoding = self._tokenizer.encode("a")
        text = [index for index, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        if not text or any(encoding.type_ids):
            raise LatechunkError(f"{self._path} frames a text in a way that is not supported")
        return encoding.ids[: text[0]], encoding.ids[text[-1] + 1 :]

    def prompt(self, prefix: str) -> Prompt:
        """A prefix that opens with a special token means that token, which typed text never gives."""
        marker = max((token for token in self._special if prefix.startswith(token)), key=len, default=None)
        return Prompt(prefix) if marker is None else Prompt(prefix.removeprefix(marker), self._special[marker])

    def to_json(self) -> str:
        content = dict(self._content)
        if isinstance(pieces := content["model"].get("vocab"), list):
            # A Unigram model lists its special tokens as ordinary pieces too, and would find them in
            # typed text. Renamed, they keep their ids and scores but match nothing.
            renamed = [[f"\0 {piece}" if piece in self._special else piece, score] for piece, score in pieces]
            content["model"] = content["model"] | {"vocab": renamed}
            content["added_tokens"] = [
                token | {"content": f"\0 {token['content']}"} if token["special"] else token
                for token in content["added_tokens"]
            ]
        return json.dumps(content, ensure_ascii=False)
