"""Host memory and Triton's interpreter in place of a GPU (`TRITON_INTERPRET=1`). For tests: it is slow."""

import ctypes
import math
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any, Self

import numpy as np
import triton
from triton.runtime import interpreter

from latechunk.backends.cuda.calls import STORAGE, Call, Product, Sizes, Tensor, narrowed, widened
from latechunk.weights import Array

_TYPE_NAMES = {
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8e4nv": "float8e4nv",
    "i32": "int32",
    "i8": "int8",
}


class _Pointer:
    """Enough of a tensor for the interpreter, which copies arguments to the host and back."""

    def __init__(self, address: int, dtype: str) -> None:
        self._address, self.dtype = address, _TYPE_NAMES[dtype]

    def data_ptr(self) -> int:
        return self._address

    def _itself(self, *_: object, **__: object) -> Self:
        return self

    untyped_storage = cpu = new_empty = set_ = storage_offset = size = stride = copy_ = _itself


@cache
def _allow_run_time_ranges() -> None:
    """The interpreter's `int(array)` on a one-element array is an error from NumPy 2.4 on."""
    original = interpreter._patch_lang_tensor

    def patch(tensor: Any, scope: Any) -> None:
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch


def view(address: int, shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


class HostDevice:
    capability = 90  # whose tile sizes are used

    def __init__(self) -> None:
        _allow_run_time_ranges()
        self._memory: dict[str, Array] = {}

    def environment(self) -> dict[str, str]:
        return {"device": "Triton's interpreter", "triton": triton.__version__}

    def begin(self) -> None:
        """Nothing here runs in the background."""

    wait = begin

    def prepare(self, call: Call) -> None:
        """Nothing here is compiled."""

    def store(self, blocks: Iterable[Array], rows: int) -> int:
        return self.upload(str(len(self._memory)), np.concatenate(list(blocks)))

    def reserve(self, name: str, size: int) -> int:
        return self.upload(name, np.full(size, 0xFF, np.uint8))  # NaN, so that a stray read shows

    def upload(self, name: str, values: Array) -> int:
        self._memory[name] = memory = np.array(values, order="C")
        return memory.ctypes.data

    def run(self, call: Call, addresses: list[int | None], sizes: Sizes) -> None:
        with np.errstate(all="ignore"):  # spare rows hold junk
            if isinstance(call, Product):
                return _multiply(call, addresses, sizes.rows)
            pointers = [t and a and _Pointer(a, t.dtype) for t, a in zip(call.tensors, addresses, strict=True)]
            call.kernel[call.grid(sizes)](*pointers, **call.constants, CHAINED=False)

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        work()

    def download(self, wanted: dict[str, tuple[tuple[int, ...], Any]]) -> Callable[[], list[Array]]:
        copies = [view(self._memory[name].ctypes.data, *form).copy() for name, form in wanted.items()]
        return lambda: copies


def _multiply(call: Product, addresses: list[int | None], rows: int) -> None:
    def read(tensor: Tensor | None, address: int | None, count: int, absent: int) -> Any:
        if tensor is None or address is None:
            return np.float32(absent)
        stored = view(address, (count, tensor.stride), STORAGE[tensor.dtype])
        return widened(stored[:, : tensor.width], tensor.dtype)

    counts, absent = (rows, call.out.width, 1, rows, 1), (0, 0, 0, 1, 1)
    x, weight, bias, row_scales, column_scales = map(read, call.tensors[1:], addresses[1:], counts, absent)
    result = np.dot(x, weight.T) * row_scales * column_scales + bias
    view(addresses[0] or 0, result.shape, STORAGE[call.out.dtype])[...] = narrowed(result, call.out.dtype)
