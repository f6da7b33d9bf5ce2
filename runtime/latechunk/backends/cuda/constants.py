"""Weights and tables, converted and sent to the device."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from latechunk.backends.cuda.calls import FP8, FP8_LARGEST, Tensor, narrowed
from latechunk.operations import rotary_table
from latechunk.weights import Array, WeightsFile

_BLOCK_VALUES = 1 << 20  # of a weight, converted and sent at a time

type Store = Callable[[Iterable[Array], int], int]  # blocks of rows and their total count -> an address


class Constants:
    def __init__(self, weights: WeightsFile, store: Store, positions: int, threads: int) -> None:
        self.weights, self._store, self._positions, self._threads = weights, store, positions, threads
        self._sent: dict[Hashable, Tensor] = {}

    def send(self, parts: Sequence[Array], dtype: str = "fp32") -> Tensor:
        """(Mapped) arrays, one under another. For fp8, each row is divided by its `fp8_scales`."""

        def convert(block: Array) -> Array:
            return narrowed(block / fp8_scales(block)[:, None] if dtype == FP8 else block, dtype)

        rows, step = sum(map(len, parts)), max(1, _BLOCK_VALUES // parts[0][0].size)
        blocks = [part[start : start + step] for part in parts for start in range(0, len(part), step)]
        with ThreadPoolExecutor(self._threads) as pool:
            address = self._store((map if dtype == "fp32" else pool.map)(convert, blocks), rows)
        return Tensor(address, dtype, rows if parts[0].ndim == 1 else parts[0].shape[-1])

    def named(self, name: str | None) -> Tensor | None:
        return None if name is None else self._once(name, lambda: self.weights[name])

    def turns(self, rotated: int, theta: float) -> Tensor:
        return self._once((rotated, theta), lambda: rotary_table(rotated, theta, self._positions))

    def _once(self, key: Hashable, make: Callable[[], Array]) -> Tensor:
        if key not in self._sent:
            self._sent[key] = self.send([make()])
        return self._sent[key]


def fp8_scales(matrix: Array) -> Array:
    return np.maximum(np.maximum(matrix.max(axis=1), -matrix.min(axis=1)), 1e-20) / FP8_LARGEST
