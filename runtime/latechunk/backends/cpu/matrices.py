"""A model's matrices in the layout of `products.linear`, each made once for all engines."""

import tempfile
from contextlib import suppress

import numpy as np

from latechunk.backends.cpu.processor import Format, Processor
from latechunk.backends.cpu.products import pack_weight
from latechunk.files import cache_folder
from latechunk.quantised import FACTORS, SCALES, VALUES, int16_rows
from latechunk.weights import Array, WeightsFile


class Matrices:
    """With `spill`, int16 matrices are kept in files, so that a model which fits in memory only as int8 still runs."""

    def __init__(self, weights: WeightsFile, quantised: WeightsFile | None, processor: Processor, spill: bool) -> None:
        self.weights, self.quantised, self.processor = weights, quantised, processor
        self._spill = spill
        self._packed: dict[tuple[str, Format], tuple[Array, ...]] = {}

    def factors(self, name: str) -> Array | None:
        """None for a matrix that stays fp32."""
        if self.quantised and name + FACTORS in self.quantised.tensors:
            return self.quantised.copy(name + FACTORS)
        return None

    def packed(self, name: str, form: Format) -> tuple[Array, ...]:
        """The matrix, then the operands that its form needs after the bias."""
        if (name, form) not in self._packed:
            values, *extra = self._read(name, form)
            matrix = pack_weight(values, self.processor)
            self._packed[name, form] = (_mapped(matrix) if self._spill and form == "int16" else matrix, *extra)
        return self._packed[name, form]

    def _read(self, name: str, form: Format) -> tuple[Array, ...]:
        if form == "fp32" or not self.quantised:
            return (self.weights.copy(name),)
        if form == "int16":
            return int16_rows(self.weights.copy(name) / self.quantised.copy(name + FACTORS))
        values = self.quantised.copy(name + VALUES)
        offsets = np.pad(-128 * values.sum(axis=1, dtype=np.int32), (0, self.processor.lanes))
        return values, self.quantised.copy(name + SCALES), offsets


def _mapped(matrix: Array) -> Array:
    """The same values in a file with no name, whose pages the system can drop."""
    with suppress(OSError), tempfile.TemporaryFile(dir=cache_folder()) as file:
        matrix.tofile(file)
        return np.memmap(file, matrix.dtype, "r", shape=matrix.shape)
    return matrix
