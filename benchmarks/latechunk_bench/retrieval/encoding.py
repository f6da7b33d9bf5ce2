"""Running the encoder once for all settings. The means go to disk, and each head reads them from there."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from latechunk.backends.base import Backend
from latechunk.blending import plan_means
from latechunk.corpus.progress import Progress
from latechunk.documents import Document
from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError
from latechunk.options import Options
from latechunk.running import chunk_means, run_head
from latechunk.text.plans import Plan, joined_windows
from latechunk.weights import Array

_GROUP_TOKENS = 65_536


@dataclass(frozen=True, eq=False)
class Encoding:
    """One way to read the set's documents, and the file that gets its `[chunks, hidden]` fp32 means."""

    documents: list[Document]
    options: Options
    path: Path

    def vectors(self, backend: Backend, options: Options, rows: int) -> Iterator[Array]:
        hidden = backend.bundle.program.hidden_size
        with self.path.open("rb") as file:
            while len(means := np.fromfile(file, np.float32, rows * hidden)):
                yield finished(backend, means.reshape(-1, hidden), options)


def finished(backend: Backend, means: Array, options: Options) -> Array:
    result = run_head(backend, means, options)
    if not result.finite.all():
        raise LatechunkError(f"the model's head gave NaN or overflowed on {backend.name} in {backend.precision}")
    return result.values


def encode(embedder: Embedder, encodings: Sequence[Encoding], show_progress: bool) -> int:
    """Windows that several settings share run once. Gives the number of tokens that ran."""
    plans = [embedder.stream_plans(encoding.documents, encoding.options) for encoding in encodings]
    tokens, characters = 0, sum(len(document.text) for document in encodings[0].documents)
    with ExitStack() as stack:
        files = [stack.enter_context(encoding.path.open("wb")) for encoding in encodings]
        progress = stack.enter_context(Progress(characters, show_progress))
        for group in _groups(zip(*plans, strict=True)):
            merged = [whole for whole, _ in group]
            for (_, parts), means in zip(group, chunk_means(embedder.backend, merged, "document"), strict=True):
                own = np.split(means, np.cumsum([plan.rows for plan in parts])[:-1])
                for file, plan, rows in zip(files, parts, own, strict=True):
                    file.write(plan_means(plan, rows).tobytes())
            progress.advance(merged)
            tokens += sum(plan.tokens for plan in merged)
    return tokens


def _groups(documents: Iterator[tuple[Plan, ...]]) -> Iterator[list[tuple[Plan, tuple[Plan, ...]]]]:
    """Each document's plans, with one plan that has the rows of them all."""
    group, tokens = [], 0
    for parts in documents:
        windows = joined_windows([(plan.rows, plan.windows) for plan in parts])
        whole = Plan(parts[0].text, [(0, 0)] * sum(plan.rows for plan in parts), windows, parts[0].name)
        group.append((whole, parts))
        if (tokens := tokens + whole.tokens) >= _GROUP_TOKENS:
            yield group
            group, tokens = [], 0
    if group:
        yield group
