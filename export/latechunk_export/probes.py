"""The inputs and fp32 vectors with which a bundle checks each back end."""

from pathlib import Path
from typing import Any

import numpy as np

from latechunk.batching import Batch
from latechunk.bundle import TOKENIZER, WEIGHTS
from latechunk.errors import LatechunkError
from latechunk.evaluation import Evaluator
from latechunk.operations import Attention, Program, Role
from latechunk.text.plans import Window
from latechunk.text.recipe import Recipe
from latechunk.text.tokens import TextTokenizer
from latechunk.vectors import unit_rows
from latechunk.weights import WeightsFile
from latechunk_export import samples

_LONG_PROBE = 200  # tokens: past several attention tiles and delta-rule blocks
_SPAN = 24


def sample_batch(tokenizer: TextTokenizer, recipe: Recipe, role: Role, texts: dict[str, int]) -> Batch:
    """A sequence for each text, of at most its number of tokens, divided evenly into spans."""
    prompt = recipe.query if role == "query" else recipe.document
    lead = recipe.lead(prompt)
    room = recipe.position_limit - len(lead) - len(recipe.closing)
    windows = []
    for body, size in zip(tokenizer.ids([prompt.prefix + text for text in texts]), texts.values(), strict=True):
        ids = np.array([*lead, *body[: min(size, room)], *recipe.closing], np.int64)
        edges = np.linspace(0, len(ids), max(1, len(ids) // _SPAN) + 1).astype(np.int64)
        if len(ids):
            windows.append(Window(ids, np.stack([edges[:-1], edges[1:]], axis=1), np.arange(len(edges) - 1)))
    return Batch.of(windows)


def make_probes(folder: Path, recipe: Recipe, program: Program) -> dict[str, Any]:
    tokenizer, weights = TextTokenizer(folder / TOKENIZER, recipe.separator), WeightsFile(folder / WEIGHTS)
    probes: dict[str, Any] = {}
    for role, operations in program.encoders.items():
        # A ragged batch whose first sequence is longer than any local attention window.
        reach = max((op.window or 0 for op in operations if isinstance(op, Attention)), default=0)
        texts = {samples.ENGLISH * (1 + reach // 64): max(_LONG_PROBE, 2 * reach + 8), samples.CHINESE: 37}
        batch = sample_batch(
            tokenizer, recipe, role, texts | dict.fromkeys([*samples.DOCUMENTS[2:], samples.QUERIES[0]], 30)
        )
        evaluator = Evaluator(weights, batch)
        with np.errstate(all="ignore"):
            states = evaluator.walk(operations)
            means = np.stack([states[start:end].mean(axis=0) for start, end in batch.spans])
            projected = evaluator.chain(program.head.layers, means)
        if not np.isfinite(projected).all():
            raise LatechunkError("the checkpoint's weights give NaN or overflow in fp32 on ordinary text")
        if program.head.native_int8:
            bounded = np.tanh(projected)
        else:
            bounded = projected / np.maximum(abs(projected).max(axis=1, keepdims=True), 1e-30)
        probes[role] = {
            "ids": batch.ids.tolist(),
            "lengths": batch.lengths.tolist(),
            "spans": batch.spans.tolist(),
            "means": means.tolist(),
            "vectors": unit_rows(bounded).tolist(),
            "int8": np.rint(127 * bounded).astype(int).tolist(),
        }
    return probes
