"""A model of a config's real shape whose weights take no memory and no disk, for timing and compiling."""

import zlib
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from latechunk.operations import Embed, Head, Program
from latechunk.weights import Array
from latechunk_bench.random_weights import tensor_shapes
from latechunk_export.architectures import ARCHITECTURES, recognise
from latechunk_export.checkpoint import Config, Weights
from latechunk_export.tensors import Tensor

_POOL = 1 << 20


@cache
def _pool(fan_in: int) -> Array:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32) * np.float32(fan_in**-0.5)


def _values(name: str, shape: tuple[int, ...], fan_in: int) -> Array:
    """Rows are overlapping runs of one random array. Zeros would run faster than real weights do."""
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    start = zlib.crc32(name.encode()) % (_POOL // 2)
    return sliding_window_view(_pool(fan_in)[start:], int(np.prod(shape[1:])))[: shape[0]].reshape(shape)


class _Arrays(dict[str, Array]):
    @property
    def tensors(self) -> "_Arrays":
        return self


def stand_in_bundle(config: dict[str, Any]) -> Any:
    """As much of a `Bundle` as a native back end reads. It has no projection, tokenizer or probes."""
    here = Path()
    architecture = recognise(Config(config, here))
    shapes = tensor_shapes(architecture, config) | {"contextual_projection.weight": (1, 1)}

    class Shapes(Weights):
        def __truediv__(self, name: str | int) -> "Shapes":
            return Shapes(self._files, here, f"{self._prefix}{name}.")

        def __getitem__(self, name: str) -> Tensor:
            shape = shapes[self._prefix + name]
            return Tensor(self._prefix + name, shape, lambda rows: np.zeros((len(rows), *shape[1:]), np.float32))

    files: Any = shapes
    checkpoint: Any = SimpleNamespace(
        config=Config(config, here),
        weights=Shapes(files, here),
        declared={},
        folder=here,
        settings=lambda path: Config({}, path),
    )
    encoder = ARCHITECTURES[architecture].build(checkpoint)
    operations, tensors = encoder.network.operations, encoder.network.tensors
    tables = {op.table for op in operations if isinstance(op, Embed)}
    return SimpleNamespace(
        program=Program({"document": operations}, Head(native_int8=encoder.native_int8)),
        weights=_Arrays({n: _values(n, t.shape, 1 if n in tables else t.shape[-1]) for n, t in tensors.items()}),
        recipe=SimpleNamespace(position_limit=encoder.position_limit),
        fp16_safe=encoder.fp16_safe,
    )
