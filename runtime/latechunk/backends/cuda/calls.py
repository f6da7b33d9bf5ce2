"""The two kinds of work that a device runs, and the number formats that they use."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from latechunk.backends.arena import Activations
from latechunk.weights import Array

# By Triton's names. bf16 and fp8 are held as their bits.
STORAGE = {"fp32": "f4", "fp16": "f2", "bf16": "u2", "fp8e4nv": "u1", "i32": "i4", "i8": "i1"}
FP8, FP8_LARGEST = "fp8e4nv", 448
ROW_MULTIPLE = 64


@dataclass(frozen=True, eq=False)
class Tensor:
    """Somewhere in the arena, at a fixed address, or one of the arrays named by each batch."""

    place: Activations | int | str
    dtype: str
    width: int = 0
    whole_width: int = 0  # where this is a run of columns in a wider tensor
    skipped_bytes: int = 0

    @classmethod
    def new(cls, width: int, dtype: str) -> "Tensor":
        return cls(Activations(width * np.dtype(STORAGE[dtype]).itemsize), dtype, width)

    @property
    def stride(self) -> int:
        return self.whole_width or self.width

    def columns(self, first: int, width: int) -> "Tensor":
        return Tensor(self.place, self.dtype, width, self.stride, first * np.dtype(STORAGE[self.dtype]).itemsize)


@dataclass(frozen=True)
class Sizes:
    """A bucket: every batch that rounds up to it runs the same launches."""

    rows: int
    sequences: int = 0

    def tiles(self, size: int) -> int:
        return -(-self.rows // size) + self.sequences


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Any
    tensors: tuple[Tensor | None, ...]
    constants: dict[str, Hashable]
    grid: Callable[[Sizes], tuple[int, ...]]
    warps: int = 4
    stages: int = 2

    @property
    def name(self) -> str:
        return self.kernel.fn.__name__


@dataclass(frozen=True, eq=False)
class Product:
    """out = x·weightᵀ + bias, where fp8 operands carry a scale for each of their rows."""

    out: Tensor
    x: Tensor
    weight: Tensor
    bias: Tensor | None = None
    row_scales: Tensor | None = None
    column_scales: Tensor | None = None
    name: ClassVar[str] = "product"

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return self.out, self.x, self.weight, self.bias, self.row_scales, self.column_scales


type Call = Launch | Product


def power_of_two(size: int) -> int:
    """A tile's side: 16 is the least that Triton multiplies."""
    return max(16, 1 << (size - 1).bit_length())


def _fp8_values() -> Array:
    """The 127 finite non-negative e4m3 numbers, in the order of their bits."""
    exponent, mantissa = np.divmod(np.arange(127), 8)
    return np.where(exponent, (8 + mantissa) * 2.0 ** (exponent - 10), mantissa * 2.0**-9).astype(np.float32)


def narrowed(values: Array, dtype: str) -> Array:
    """fp32 rounded to the nearest value of `dtype`."""
    if dtype == "bf16":
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    if dtype == FP8:
        steps = _fp8_values()
        return (np.searchsorted((steps[1:] + steps[:-1]) / 2, abs(values)) | (values < 0) << 7).astype(np.uint8)
    return np.ascontiguousarray(values, STORAGE[dtype])


def widened(values: Array, dtype: str) -> Array:
    if dtype == "bf16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    if dtype == FP8:
        return np.append(_fp8_values(), np.float32("nan"))[values & 127] * np.where(values & 128, -1, 1).astype(
            np.float32
        )
    return values.astype(np.float32)
