"""Putting a framework's flat list of chunks back into documents."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Unpack

from latechunk.embedder import Embedder
from latechunk.options import Settings


def embed_grouped(
    embedder: Embedder, texts: Sequence[str], documents: Sequence[Hashable], **settings: Unpack[Settings]
) -> list[list[float]]:
    """A vector for each text, read with the other texts of its document in the order given."""
    members: dict[Hashable, list[int]] = defaultdict(list)
    for index, document in enumerate(documents):
        members[document].append(index)
    results = embedder.stream(([texts[index] for index in indices] for indices in members.values()), **settings)
    vectors = {
        index: vector
        for indices, result in zip(members.values(), results, strict=True)
        for index, vector in zip(indices, result.vectors.tolist(), strict=True)
    }
    return [vectors[index] for index in range(len(texts))]
