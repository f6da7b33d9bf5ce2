"""Memory-mapped access to a safetensors file.

The `safetensors` package copies each tensor and hides the byte offsets, which ONNX graphs need in
order to point into the same file.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latechunk.errors import LatechunkError

type Array = NDArray[Any]

# NumPy has no bfloat16, so those tensors come back as their bits.
STORAGE_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I8": "i1"}
_LARGEST_HEADER = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class StoredTensor:
    dtype: str
    shape: tuple[int, ...]
    offset: int  # from the start of the file
    size: int


class WeightsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.mapped = np.memmap(path, np.uint8, mode="r")
            self.tensors = self._read_header()
        except OSError as error:
            raise LatechunkError(f"cannot read the weights file {path}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise LatechunkError(f"the weights file {path} is damaged: {error}") from error

    def _read_header(self) -> dict[str, StoredTensor]:
        data_start = 8 + int.from_bytes(self.mapped[:8].tobytes(), "little")
        if data_start > min(len(self.mapped), _LARGEST_HEADER):
            raise ValueError("it has no safetensors header")
        header = json.loads(self.mapped[8:data_start].tobytes())
        header.pop("__metadata__", None)
        tensors = {}
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            if not 0 <= start <= end <= len(self.mapped) - data_start:
                raise ValueError(f"it ends before the tensor {name} does")
            tensor = StoredTensor(entry["dtype"], tuple(entry["shape"]), data_start + start, end - start)
            storage = STORAGE_TYPES.get(tensor.dtype)
            if storage and tensor.size != math.prod(tensor.shape) * np.dtype(storage).itemsize:
                raise ValueError(f"the size of the tensor {name} does not match its shape")
            tensors[name] = tensor
        return tensors

    def copy(self, name: str) -> Array:
        """Read without the mapping, whose pages would go on counting as this process's memory."""
        tensor = self.tensors[name]
        values = np.fromfile(self.path, STORAGE_TYPES[tensor.dtype], math.prod(tensor.shape), offset=tensor.offset)
        return values.reshape(tensor.shape)

    def __getitem__(self, name: str) -> Array:
        tensor = self.tensors[name]
        return np.ndarray(tensor.shape, STORAGE_TYPES[tensor.dtype], self.mapped, tensor.offset)
