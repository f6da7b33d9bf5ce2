"""A LlamaIndex embedding that keeps each document's nodes together."""

import asyncio
from collections.abc import Sequence
from typing import Any, Unpack

from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError, require
from latechunk.integrations.grouping import embed_grouped
from latechunk.options import Settings

require("llama-index", "the LlamaIndex adapter", "llama_index")
from llama_index.core.base.embeddings.base import BaseEmbedding  # noqa: E402
from llama_index.core.schema import BaseNode, MetadataMode  # noqa: E402


class LatechunkEmbedding(BaseEmbedding):  # type: ignore[misc]
    """Use it as the `embed_model`, and also as the last of the `transformations`, where it sees nodes."""

    _embedder: Embedder
    _settings: Settings

    def __init__(self, embedder: Embedder, **settings: Unpack[Settings]) -> None:
        # Pipelines cache by this name, so it holds all that decides a vector.
        name = f"{embedder.bundle.fingerprint} {embedder.backend.precision} {embedder.options(**settings)}"
        super().__init__(model_name=name)
        self._embedder, self._settings = embedder, settings

    def __call__(self, nodes: Sequence[BaseNode], **_: Any) -> Sequence[BaseNode]:
        texts = [node.get_content(MetadataMode.NONE) for node in nodes]
        documents = [node.ref_doc_id or node.node_id for node in nodes]
        for node, vector in zip(nodes, embed_grouped(self._embedder, texts, documents, **self._settings), strict=True):
            node.embedding = vector
        return nodes

    async def acall(self, nodes: Sequence[BaseNode], **_: Any) -> Sequence[BaseNode]:
        return await asyncio.to_thread(self, nodes)

    def _get_text_embedding(self, text: str) -> list[float]:
        if self._embedder.options(**self._settings).context != "none":
            raise LatechunkError(
                "a bare text does not say which document it is from: add this embedding to the "
                "transformations, or use context='none'"
            )
        return embed_grouped(self._embedder, [text], [0], **self._settings)[0]

    def _get_query_embedding(self, query: str) -> list[float]:
        options = self._embedder.options(**self._settings)
        return self._embedder.embed_queries([query], options.dtype, options.dimensions)[0].tolist()

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await asyncio.to_thread(self._get_query_embedding, query)
