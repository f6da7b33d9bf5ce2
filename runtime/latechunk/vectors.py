"""Comparing vectors: similarity for search, and the gates that decide parity."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from latechunk.errors import LatechunkError
from latechunk.weights import Array

DTYPES = {"float32": np.float32, "int8": np.int8, "ubinary": np.uint8}
_BLOCK_VALUES = 1 << 22  # converted to float32 at a time


def unit_rows(vectors: Array) -> Array:
    """float32 rows of length 1; zero rows stay zero. uint8 rows are packed signs."""
    if vectors.dtype == np.uint8:
        signs = np.unpackbits(vectors, axis=-1).astype(np.float32) * 2 - 1
        rows = signs * vectors.any(axis=-1, keepdims=True)
    else:
        rows = vectors.astype(np.float32)
    rows /= np.maximum(np.sqrt(np.einsum("...d,...d->...", rows, rows)), 1e-12)[..., None]
    return rows


def similarity(queries: ArrayLike, vectors: ArrayLike) -> Array:
    """Cosine of every query with every vector, `[queries, vectors]`; a 1-D argument loses its axis.

    For ubinary that is the cosine of the signs, 1 - 2·hamming/bits. A zero vector scores 0.
    """
    left, right = np.asarray(queries), np.asarray(vectors)
    for name, side in (("queries", left), ("vectors", right)):
        if side.ndim not in (1, 2) or side.dtype.kind not in "fiu":
            raise LatechunkError(f"{name} must be a 1-D or 2-D array of numbers")
    if (left.dtype == np.uint8) != (right.dtype == np.uint8) or left.shape[-1] != right.shape[-1]:
        raise LatechunkError(
            f"cannot compare {left.dtype} queries of width {left.shape[-1]} with {right.dtype} vectors of "
            f"width {right.shape[-1]}: embed both with the same dtype and dimensions"
        )
    units = unit_rows(left)
    if right.ndim == 1:
        return units @ unit_rows(right)
    scores = np.empty((*left.shape[:-1], len(right)), np.float32)
    step = max(1, _BLOCK_VALUES // max(1, units.shape[-1]))
    for start in range(0, len(right), step):
        scores[..., start : start + step] = units @ unit_rows(right[start : start + step]).T
    return scores


def row_cosines(first: Array, second: Array) -> Array:
    """Cosine of matching rows, in float64. Two zero rows agree."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    cosines = (first * second).sum(axis=1) / np.maximum(lengths, 1e-300)
    return np.where(first.any(axis=1) | second.any(axis=1), cosines, 1.0)


@dataclass(frozen=True)
class Gate:
    """The lowest per-chunk cosines with PyTorch fp32 that a precision may have."""

    mean: float
    worst: float

    @classmethod
    def of(cls, precision: str) -> "Gate":
        return FP32_GATE if precision == "fp32" else REDUCED_GATE

    def passes(self, cosines: Array) -> bool:
        return bool(cosines.mean() >= self.mean and cosines.min() >= self.worst)


FP32_GATE = Gate(mean=0.9999, worst=0.9999)
REDUCED_GATE = Gate(mean=0.999, worst=0.995)
