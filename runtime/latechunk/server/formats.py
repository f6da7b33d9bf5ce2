"""The wire formats of Perplexity, Voyage, Jina and OpenAI, as one kind of task and its answer."""

import base64
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from latechunk.errors import LatechunkError
from latechunk.operations import Role
from latechunk.weights import Array

# What each vendor's name for a vector type is made from.
_LIBRARY_DTYPES = {"float": "float32", "int8": "int8", "uint8": "int8"}  # all others are packed signs
_PERPLEXITY_TYPES = {"base64_int8": "int8", "base64_binary": "low bit first"}


@dataclass(frozen=True)
class Task:
    groups: list[list[str]] | list[str]  # lists of chunks, or whole texts for the server to split
    role: Role
    context: str | None  # None: the server's own setting
    nested: bool  # whether the answer keeps the groups
    wire_type: str
    base64: bool
    dimensions: int | None
    chunk_size: int | None = None

    @property
    def dtype(self) -> str:
        return _LIBRARY_DTYPES.get(self.wire_type, "ubinary")

    def answer(self, vectors: list[Array], texts: list[list[str]] | None) -> list[dict[str, Any]]:
        def entries(rows: Array, chunks: list[str] | None) -> list[dict[str, Any]]:
            return [
                {"object": "embedding", "index": index, "embedding": self._encoded(row)}
                | ({"text": chunks[index]} if chunks else {})
                for index, row in enumerate(rows)
            ]

        if not self.nested:
            return entries(np.concatenate(vectors), None)
        return [
            {"object": "list", "index": n, "data": entries(rows, texts[n] if texts else None)}
            for n, rows in enumerate(vectors)
        ]

    def _encoded(self, row: Array) -> str | list[float]:
        if self.wire_type == "uint8":
            row = (row.astype(np.int16) + 128).astype(np.uint8)
        elif self.wire_type == "binary":
            row = (row.astype(np.int16) - 128).astype(np.int8)
        elif self.wire_type == "low bit first":
            row = np.packbits(np.unpackbits(row), bitorder="little")
        return base64.b64encode(row.tobytes()).decode() if self.base64 else row.tolist()


class _Request(BaseModel):
    model_config = ConfigDict(strict=True)

    model: str | None = None  # any name is accepted; the answer names the model that ran
    input_type: Literal["query", "document"] | None = None
    dimensions: int | None = None
    encoding_format: Literal["float", "base64", "base64_int8", "base64_binary"] | None = None
    output_dimension: int | None = None
    output_dtype: Literal["float", "int8", "uint8", "binary", "ubinary"] | None = None

    def _task(self, groups: Any, role: Role, context: str | None, nested: bool, perplexity: bool, **more: Any) -> Task:
        encoding = self.encoding_format or ("base64_int8" if perplexity else "float")
        wire_type = _PERPLEXITY_TYPES.get(encoding) or self.output_dtype or "float"
        dimensions = self.output_dimension if self.dimensions is None else self.dimensions
        fields: dict[str, Any] = {
            "wire_type": wire_type,
            "base64": encoding != "float",
            "dimensions": dimensions,
        } | more
        return Task(groups, role, context, nested, **fields)


class ContextualRequest(_Request):
    """Perplexity's form has `input`, and Voyage's has `inputs`."""

    input: list[list[str]] | None = None
    inputs: list[list[str]] | list[str] | None = None
    enable_auto_chunking: bool = False
    chunk_size: int | None = None
    chunk_overlap: Literal[0] | None = None

    def task(self) -> Task:
        if (self.input is None) == (self.inputs is None):
            raise LatechunkError("give either input (Perplexity) or inputs (Voyage)")
        groups: list[Any] = list(self.input or self.inputs or [])
        role = self.input_type or "document"
        if self.enable_auto_chunking and role == "document":
            if any(isinstance(group, list) and len(group) != 1 for group in groups):
                raise LatechunkError("enable_auto_chunking takes one string for each document")
            groups = [group if isinstance(group, str) else group[0] for group in groups]
        else:
            groups = [[group] if isinstance(group, str) else group for group in groups]
        return self._task(groups, role, None, True, self.input is not None, chunk_size=self.chunk_size)


class EmbeddingsRequest(_Request):
    """OpenAI's form, with Jina's fields, and Perplexity's nested input."""

    input: str | list[str] | list[list[str]]
    late_chunking: bool = False
    task_name: Literal["retrieval.query", "retrieval.passage"] | None = Field(None, alias="task")
    embedding_type: Literal["float", "base64", "binary", "ubinary"] | None = None
    normalized: Literal[True] = True

    def task(self) -> Task:
        items: list[Any] = [self.input] if isinstance(self.input, str) else list(self.input)
        nested = bool(items) and isinstance(items[0], list)
        roles: dict[str | None, Role] = {"retrieval.query": "query", "retrieval.passage": "document"}
        role = self.input_type or roles.get(self.task_name) or ("document" if nested or self.late_chunking else "query")
        jina = {}
        if self.embedding_type:
            jina = {
                "wire_type": self.embedding_type.replace("base64", "float"),
                "base64": self.embedding_type == "base64",
            }
        context = None if nested else "late" if self.late_chunking else "none"
        perplexity = nested or (self.model or "").startswith("pplx")
        return self._task(items if nested or not items else [items], role, context, nested, perplexity, **jina)
