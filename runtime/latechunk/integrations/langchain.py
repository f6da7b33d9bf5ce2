"""LangChain embeddings that keep each document's chunks together."""

from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import islice
from typing import Unpack

from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError, require
from latechunk.integrations.grouping import embed_grouped
from latechunk.options import Settings

require("langchain", "the LangChain adapter", "langchain_core")
from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402


class LatechunkEmbeddings(Embeddings):  # type: ignore[misc]
    """Give this to a vector store, and index with `add_documents` here rather than the store's own."""

    def __init__(self, embedder: Embedder, **settings: Unpack[Settings]) -> None:
        self._embedder, self._settings, self._options = embedder, settings, embedder.options(**settings)
        self._prepared: ContextVar[deque[tuple[str, list[float]]]] = ContextVar("latechunk vectors")

    def embed_chunks(self, chunks: Sequence[Document], key: str = "source") -> list[list[float]]:
        """Chunks with the same `metadata[key]` are one document."""
        for number, chunk in enumerate(chunks):
            if key not in chunk.metadata:
                raise LatechunkError(f"chunk {number} has no metadata {key!r} to say which document it is from")
        texts, documents = [chunk.page_content for chunk in chunks], [chunk.metadata[key] for chunk in chunks]
        return embed_grouped(self._embedder, texts, documents, **self._settings)

    def add_documents(self, store: VectorStore, chunks: Sequence[Document], key: str = "source") -> list[str]:
        """The store asks `embed_documents` for bare texts, and is given the vectors made here."""
        if store.embeddings is not self:
            raise LatechunkError("the store must have been made with these embeddings")
        vectors = self.embed_chunks(chunks, key)
        token = self._prepared.set(deque(zip((chunk.page_content for chunk in chunks), vectors, strict=True)))
        try:
            return store.add_documents(list(chunks))
        finally:
            self._prepared.reset(token)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        prepared = self._prepared.get(deque())
        if texts == [text for text, _ in islice(prepared, len(texts))]:
            return [prepared.popleft()[1] for _ in texts]
        if self._options.context != "none":
            raise LatechunkError(
                "a flat list of texts does not say which chunks belong together: use "
                "LatechunkEmbeddings.add_documents(store, chunks), or context='none'"
            )
        return embed_grouped(self._embedder, texts, range(len(texts)), **self._settings)

    def embed_query(self, text: str) -> list[float]:
        return self._embedder.embed_queries([text], self._options.dtype, self._options.dimensions)[0].tolist()
