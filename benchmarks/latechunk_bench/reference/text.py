"""The text recipes again, on transformers' tokenizer, sharing no code with the runtime."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import transformers
from tokenizers import models, normalizers

from latechunk.text.recipe import Prompt, Recipe


@dataclass(frozen=True)
class Pass:
    """One sequence, and for each chunk that it serves the positions to pool."""

    ids: list[int]
    members: dict[int, list[int]]


class ReferenceText:
    def __init__(self, folder: Path, recipe: Recipe, standard: bool) -> None:
        self._recipe = recipe
        if standard and (folder / "tokenizer_config.json").exists():
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        else:
            self._tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
        self._framed = bool(recipe.opening or recipe.closing)
        self._opening = self._tokenizer("a", add_special_tokens=self._framed).sequence_ids().index(0)
        self._special = {id_ for id_, token in self._tokenizer.added_tokens_decoder.items() if token.special}
        backend = self._tokenizer.backend_tokenizer
        settings = folder / "sentence_bert_config.json"
        if settings.exists() and json.loads(settings.read_bytes()).get("do_lower_case"):
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
        if isinstance(backend.model, models.Unigram):  # it would find typed special tokens among its pieces
            model = json.loads(backend.to_str())["model"]
            pieces = [
                (f"\0{n}" if n in self._special else piece, score) for n, (piece, score) in enumerate(model["vocab"])
            ]
            backend.model = models.Unigram(pieces, model["unk_id"], model.get("byte_fallback", False))

    def _encode(self, prompt: Prompt, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """ids, and offsets counted from the start of `text`. Special tokens cover no characters."""
        encoded = self._tokenizer(
            prompt.prefix + text,
            add_special_tokens=self._framed,
            split_special_tokens=True,
            return_offsets_mapping=True,
        )
        ids = encoded["input_ids"]
        offsets = [(a - len(prompt.prefix), b - len(prompt.prefix)) for a, b in encoded["offset_mapping"]]
        if prompt.marker is not None:
            ids.insert(self._opening, prompt.marker)
            offsets.insert(self._opening, (0, 0))
        return ids, offsets

    def sentence(self, prompt: Prompt, text: str, chunk: int = 0) -> Pass:
        ids, _ = self._encode(prompt, text)
        skipped = 0
        if not self._recipe.pool_prompt and prompt != Prompt():
            skipped = len(self._encode(prompt, "")[0]) - len(self._recipe.closing)
        return Pass(ids, {chunk: list(range(skipped, len(ids)))})

    def alone(self, text: str, chunk: int) -> Pass:
        in_context = self.document(text, [(0, len(text))], None)
        if self._recipe.separator is None and in_context.members[0]:
            return self.sentence(self._recipe.document, text, chunk)
        return Pass(in_context.ids, {chunk: in_context.members[0]})

    def document(self, text: str, spans: list[tuple[int, int]], title: str | None) -> Pass:
        titles = [title] if title and title.strip() else []
        if self._recipe.separator is None:
            lead = "".join(f"{title}\n\n" for title in titles)
            ids, offsets = self._encode(self._recipe.document, lead + text)
            return Pass(ids, _members(offsets, [(start + len(lead), end + len(lead)) for start, end in spans]))
        chunks = titles + [text[start:end] for start, end in spans]
        whole = self._by_runs(chunks) if self._recipe.separator in self._special else self._joined(chunks)
        return Pass(
            whole.ids, {chunk - len(titles): found for chunk, found in whole.members.items() if chunk >= len(titles)}
        )

    def _joined(self, chunks: list[str]) -> Pass:
        separator = self._tokenizer.convert_ids_to_tokens(self._recipe.separator)
        ends = np.cumsum([len(chunk) + len(separator) for chunk in chunks]) - len(separator)
        ids, offsets = self._encode(self._recipe.document, separator.join(chunks))
        return Pass(ids, _members(offsets, [(end - len(chunk), end) for chunk, end in zip(chunks, ends, strict=True)]))

    def _by_runs(self, chunks: list[str]) -> Pass:
        """A special separator divides the text before it is tokenised, so each chunk is encoded alone."""
        assert self._recipe.separator is not None
        first = self._joined(chunks[:1])
        cut = len(first.ids) - len(self._recipe.closing)
        ids, members = first.ids[:cut], first.members
        for number, chunk in enumerate(chunks[1:], 1):
            own = self._tokenizer(chunk, add_special_tokens=False, split_special_tokens=True)["input_ids"]
            members[number] = list(range(len(ids) + 1, len(ids) + 1 + len(own)))
            ids += [self._recipe.separator, *own]
        return Pass(ids + first.ids[cut:], members)


def _members(offsets: list[tuple[int, int]], spans: list[tuple[int, int]]) -> dict[int, list[int]]:
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    members = {}
    for chunk, (start, end) in enumerate(spans):
        touching = np.flatnonzero(np.minimum(ends, end) > np.maximum(starts, start))
        members[chunk] = list(range(touching[0], touching[-1] + 1)) if len(touching) else []
    return members
