"""Writing a model's int8 weights. `latechunk.quantised` gives the scheme.

Mean pooling averages away the rounding of activations, but not that of weights, which is the same for
every token. So weights are rounded a column at a time, and each column's error is made up by the later
ones along the directions that calibration text really takes (GPTQ: Frantar et al., 2022).
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from latechunk import operations as ops
from latechunk.batching import Batch
from latechunk.bundle import TOKENIZER, Bundle
from latechunk.evaluation import Evaluator
from latechunk.quantised import FACTORS, SCALES, VALUES, hadamard, rotation_size
from latechunk.text.tokens import TextTokenizer
from latechunk.weights import Array
from latechunk_export import samples
from latechunk_export.probes import sample_batch
from latechunk_export.tensors import Tensor, write_weights

_NARROWEST = 64  # smaller layers, such as the delta rule's gates, cost little and stay fp32
_COLUMN_BLOCK = 32


class _Quantiser(Evaluator):
    """Runs the calibration text in fp32, and rounds each layer's weights when it has seen their input."""

    def __init__(self, bundle: Bundle, batch: Batch, operations: list[ops.Operation], spill: Path) -> None:
        super().__init__(bundle.weights, batch)
        self.tensors: list[Tensor] = []
        self._spill = spill
        self._readers: dict[int, list[Tensor]] = defaultdict(list)
        for op in operations:
            if isinstance(op, ops.Linear) and op.width >= _NARROWEST and bundle.weights[op.weight].shape[1] % 4 == 0:
                self._readers[op.inputs[0]].append(Tensor.stored(bundle.weights, op.weight))

    def linear(self, op: ops.Linear, x: Array) -> Array:
        if weights := self._readers.pop(op.inputs[0], None):
            factors = _factors(x, weights)
            feedback = _error_feedback(_rotated(x * factors))
            for weight in weights:
                self._round(weight, factors, feedback)
        return super().linear(op, x)

    def _round(self, weight: Tensor, factors: Array, feedback: Array) -> None:
        scales, path = [], self._spill / str(len(self.tensors))
        with path.open("wb") as file:
            for block in weight.blocks():
                block = _rotated(block / (factors * rotation_size(len(factors))))
                scales.append(np.maximum(abs(block).max(axis=1), 1e-30) / 127)
                file.write(_rounded(block / scales[-1][:, None], feedback).tobytes())
        values = np.memmap(path, np.int8, "r", shape=weight.shape)
        self.tensors += [
            Tensor(weight.name + VALUES, weight.shape, values.__getitem__, "I8"),
            Tensor.of(weight.name + SCALES, np.concatenate(scales)),
            Tensor.of(weight.name + FACTORS, factors),
        ]


def write_int8_weights(bundle: Bundle, path: Path) -> None:
    tokenizer = TextTokenizer(bundle.folder / TOKENIZER, bundle.recipe.separator)
    tensors: list[Tensor] = []
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as spill:
        for role, operations in bundle.program.encoders.items():
            batch = sample_batch(tokenizer, bundle.recipe, role, dict.fromkeys(samples.CALIBRATION, 160))
            (folder := Path(spill, role)).mkdir()
            quantiser = _Quantiser(bundle, batch, operations, folder)
            quantiser.walk(operations)
            tensors += quantiser.tensors
        write_weights(path, tensors)


def _factors(x: Array, weights: list[Tensor]) -> Array:
    """Rounding noise is the product of both sides' lengths, which is least when their channels match."""
    input_sizes = np.linalg.norm(x, axis=0)
    weight_sizes = np.sqrt(sum(np.square(block).sum(axis=0) for weight in weights for block in weight.blocks()))
    # The floor keeps a channel that the calibration text left quiet from being blown up by other text.
    inputs, columns = (np.maximum(sizes, 0.5 * np.median(sizes) + 1e-20) for sizes in (input_sizes, weight_sizes))
    factors = np.sqrt(columns / inputs)
    return factors / np.median(factors)


def _rotated(rows: Array) -> Array:
    size = rotation_size(rows.shape[1])
    return (rows.reshape(-1, size) @ hadamard(size)).reshape(rows.shape)


def _error_feedback(x: Array) -> Array:
    """Upper triangular U with a unit diagonal, such that the inputs' second moment is U·D·Uᵀ."""
    x = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-20)  # a few huge tokens must not decide it
    moment = x.T @ x
    # The text has fewer tokens than there are channels, so every unseen direction keeps some weight.
    moment[np.diag_indices_from(moment)] += 0.5 * moment.diagonal().mean() + 1e-20
    upper = np.linalg.cholesky(moment[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray(upper / upper.diagonal())


def _rounded(weight: Array, feedback: Array) -> Array:
    columns = np.ascontiguousarray(weight.T)
    errors = np.empty_like(columns)
    for start in range(0, len(columns), _COLUMN_BLOCK):
        targets = (
            columns[start : start + _COLUMN_BLOCK] + feedback[:start, start : start + _COLUMN_BLOCK].T @ errors[:start]
        )
        for column, target in enumerate(targets, start):
            rounded = np.rint(target + feedback[start:column, column] @ errors[start:column]).clip(-127, 127)
            errors[column], columns[column] = columns[column] - rounded, rounded
    return columns.T.astype(np.int8)
