"""Weights that are read a block of rows at a time, so that export never holds a whole matrix."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from latechunk.bundle import FileRecord
from latechunk.errors import LatechunkError
from latechunk.weights import STORAGE_TYPES, Array, WeightsFile

_BLOCK_VALUES = 1 << 21
_ALIGNMENT = 64


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    read: Callable[[Array], Array]  # row numbers -> those rows
    dtype: str = "F32"

    @classmethod
    def stored(cls, file: WeightsFile, name: str) -> "Tensor":
        dtype = file.tensors[name].dtype
        if dtype not in ("F64", "F32", "F16", "BF16") or not file.tensors[name].shape:
            raise LatechunkError(f"the weight {name} in {file.path} is {dtype}, not an array of 16- to 64-bit floats")
        values = file[name].view(ml_dtypes.bfloat16) if dtype == "BF16" else file[name]
        return cls(name, values.shape, lambda rows: values[rows].astype(np.float32, copy=False))

    @classmethod
    def of(cls, name: str, values: Array, dtype: str = "F32") -> "Tensor":
        stored = values.astype(STORAGE_TYPES[dtype])
        return cls(name, stored.shape, lambda rows: stored[rows], dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(STORAGE_TYPES[self.dtype]).itemsize

    def whole(self) -> Array:
        return self.read(np.arange(self.shape[0]))

    def rows(self, numbers: Array, label: str) -> "Tensor":
        return Tensor(f"{self.name}[{label}]", (len(numbers), *self.shape[1:]), lambda rows: self.read(numbers[rows]))

    def split(self, *sizes: int) -> list["Tensor"]:
        """Consecutive runs of rows."""
        if sum(sizes) != self.shape[0]:
            raise LatechunkError(f"the weight {self.name} has {self.shape[0]} rows; the config implies {sum(sizes)}")
        ends = np.cumsum(sizes)
        return [
            self.rows(np.arange(end - size, end), f"{end - size}:{end}") for size, end in zip(sizes, ends, strict=True)
        ]

    def plus(self, addend: Array | float, label: str) -> "Tensor":
        return Tensor(f"{self.name}+{label}", self.shape, lambda rows: self.read(rows) + addend)

    def blocks(self) -> Iterator[Array]:
        step = max(1, _BLOCK_VALUES // math.prod(self.shape[1:]))
        for start in range(0, self.shape[0], step):
            yield self.read(np.arange(start, min(start + step, self.shape[0])))


def write_weights(path: Path, tensors: Iterable[Tensor]) -> FileRecord:
    """Stream tensors into a safetensors file, refusing any value that is not finite."""
    # The format allows no gaps, so alignment comes from the order: odd sizes go last.
    ordered = sorted(tensors, key=lambda tensor: -math.gcd(tensor.size, _ALIGNMENT))
    entries, offset = {}, 0
    for tensor in ordered:
        entries[tensor.name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.size],
        }
        offset += tensor.size
    header = json.dumps(entries).encode()
    header += b" " * (-(len(header) + 8) % _ALIGNMENT)
    header = len(header).to_bytes(8, "little") + header
    checksum = hashlib.sha256(header)
    with path.open("wb") as file:
        file.write(header)
        for tensor in ordered:
            for block in tensor.blocks():
                if not np.isfinite(block).all():
                    raise LatechunkError(f"the weight {tensor.name} holds a NaN or an infinity")
                data = np.ascontiguousarray(block, STORAGE_TYPES[tensor.dtype]).data
                checksum.update(data)
                file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return FileRecord(len(header) + offset, checksum.hexdigest())
