"""Reference vectors for documents and queries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from latechunk.bundle import Bundle
from latechunk.options import Options
from latechunk.text.plans import Plan
from latechunk.weights import Array
from latechunk_bench.reference.backbones import load_model
from latechunk_bench.reference.head import load_head
from latechunk_bench.reference.text import Pass, ReferenceText
from latechunk_bench.sources import encoder_folder


class Reference:
    """Results are unquantised and uncut: after the projection, and before any `tanh`."""

    def __init__(self, bundle: Bundle, checkpoint: Path) -> None:
        self._bundle = bundle
        self.folder = encoder_folder(checkpoint)
        standard = bundle.architecture in ("bert", "mpnet", "modernbert")
        self._text = ReferenceText(self.folder, bundle.recipe, standard)
        self._head = load_head(checkpoint, bundle.source["declared"].get("head"), bundle.program.head.native_int8)
        self._models: dict[str, Any] = {}

    def _states(self, ids: list[int], role: Any) -> Any:
        role = self._bundle.program.encoder_for(role)
        if role not in self._models:
            self._models[role] = load_model(self._bundle.architecture, self.folder, role)
        return self._models[role](input_ids=torch.tensor([ids])).last_hidden_state[0]

    def queries(self, queries: Sequence[str]) -> Array:
        passes = [self._text.sentence(self._bundle.recipe.query, query, n) for n, query in enumerate(queries)]
        return self._pool(passes, len(queries), "query")

    def document(self, plan: Plan, title: str | None, options: Options) -> Array:
        """Takes only the chunks' characters from the plan, unless the document needs several windows."""
        if options.context == "none":
            passes = [self._text.alone(plan.text[start:end], n) for n, (start, end) in enumerate(plan.spans)]
        else:
            passes = [self._text.document(plan.text, plan.spans, title)] if plan.spans else []
        if any(len(each.ids) > options.window for each in passes):
            passes = [
                Pass(
                    w.ids.tolist(),
                    {int(chunk): list(range(*span)) for chunk, span in zip(w.chunks, w.spans, strict=True)},
                )
                for w in plan.windows
            ]
        return self._pool(passes, len(plan.spans), "document")

    def _pool(self, passes: list[Pass], chunks: int, role: str) -> Array:
        vectors = np.zeros((chunks, self._bundle.program.dimensions), np.float32)
        pooled: dict[int, list[Any]] = {}
        with torch.inference_mode():
            for each in passes:
                if any(each.members.values()):
                    states = self._states(each.ids, role)
                    for chunk, members in each.members.items():
                        if members:
                            pooled.setdefault(chunk, []).append(states[members])
            for chunk, parts in pooled.items():
                vector = torch.cat(parts).mean(dim=0)
                for step in self._head:
                    vector = step(vector)
                vectors[chunk] = vector.numpy()
        return vectors

    def finish(self, vectors: Array, dtype: str = "float32", dimensions: int | None = None) -> Array:
        """The vectors as `embed` should return them."""
        native = self._bundle.program.head.native_int8
        cut = (np.tanh(vectors) if native else vectors)[:, :dimensions]
        if dtype == "ubinary":
            return np.packbits(cut > 0, axis=1)
        if dtype == "int8":
            scale = 1 if native else np.maximum(abs(cut).max(axis=1, keepdims=True), 1e-30)
            return np.rint(127 * cut / scale).astype(np.int8)
        return cut / np.maximum(np.linalg.norm(cut, axis=1, keepdims=True), 1e-12)
