"""Contextual chunk embeddings without PyTorch."""

from latechunk.documents import Document, EmbeddedDocument
from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError
from latechunk.vectors import similarity

__all__ = ["Document", "EmbeddedDocument", "Embedder", "LatechunkError", "similarity"]
