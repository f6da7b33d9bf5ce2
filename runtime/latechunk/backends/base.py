"""What every back end offers: token ids, lengths and spans in; one row for each span out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from latechunk.batching import Batch, Budget
from latechunk.bundle import WEIGHTS, Bundle, Variant
from latechunk.errors import LatechunkError
from latechunk.machine import memory_bytes
from latechunk.operations import Embed, Role
from latechunk.vectors import unit_rows
from latechunk.weights import Array

# "means" are the fp32 span means before the head.
type Output = Literal["means", "float32", "int8"]


@dataclass(frozen=True, eq=False)
class Rows:
    values: Array  # [spans, width]
    finite: Array  # [spans], taken before tanh and rounding could hide a NaN or an overflow


class Backend(ABC):
    name: ClassVar[str]
    precisions: ClassVar[tuple[str, ...]]
    budget: Budget
    on_gpu: ClassVar[bool] = False
    native: ClassVar[bool] = False  # walks the operation list, and so needs no graph

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        self.bundle, self.variant, self.threads = bundle, variant, threads
        self.precision = variant.precision

    @classmethod
    @abstractmethod
    def check_available(cls) -> None:
        """Raise a `LatechunkError` that says what is missing, if anything is."""

    @classmethod
    def default_precision(cls, bundle: Bundle) -> str:
        return "fp32"

    @classmethod
    def accepts(cls, bundle: Bundle, variant: Variant) -> bool:
        """Whether a variant for this target can run on this device and library version."""
        return True

    def check_batch(self, batch: Batch) -> None:
        """For native kernels, which check no index themselves."""
        for op in self.bundle.program.encoders["document"]:
            if isinstance(op, Embed):
                indices = batch.ids if op.index == "token" else batch.lengths - 1
                if indices.min() < 0 or indices.max() >= self.bundle.weights.tensors[op.table].shape[0]:
                    raise LatechunkError(f"a {op.index} is outside the model's table {op.table}")
        inside = 0 <= batch.spans.min() <= batch.spans.max() <= len(batch.ids) == batch.lengths.sum()
        if not inside or not 0 < batch.lengths.min() <= batch.lengths.max() <= self.bundle.recipe.position_limit:
            raise LatechunkError("a batch's lengths or spans do not match its tokens")

    @abstractmethod
    def environment(self) -> dict[str, str]:
        """The device and the library versions. A change in any of them repeats the self-check."""

    @abstractmethod
    def encode(self, batches: Sequence[Batch], role: Role, output: Output, dimensions: int) -> Iterator[Rows]:
        """Encoder, segment mean and, unless `output` is "means", the head."""

    @abstractmethod
    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        """The head alone, on fp32 span means."""


def fits_in_memory(bundle: Bundle, variant: Variant | None = None) -> bool:
    """Whether there is room for a second copy of the matrices, laid out for a CPU's kernels."""
    return bundle.files[variant.parts.get("int8", WEIGHTS) if variant else WEIGHTS].size < memory_bytes() / 2


def half_precision(bundle: Bundle) -> str:
    """A GPU's default: fp16 has more digits, and bf16 the range that some models need."""
    return "fp16" if bundle.fp16_safe else "bf16"


def graph_inputs(batch: Batch, padded: bool) -> dict[str, Array]:
    """A batch as the exported graphs take it."""
    if padded:
        ids, spans = batch.padded()
        return {"input_ids": ids, "lengths": batch.lengths, "spans": spans}
    return {"input_ids": batch.ids, "positions": batch.positions, "lengths": batch.lengths, "spans": batch.spans}


def keep_mask(bundle: Bundle, dimensions: int) -> Array:
    """The Matryoshka cut as the graphs take it: 1 for each dimension kept, so that shapes stay fixed."""
    return (np.arange(bundle.program.dimensions) < dimensions).astype(np.float32)


def cut_rows(values: Array, finite: Array, output: Output, dimensions: int) -> Rows:
    return Rows(values if output == "means" else values[:, :dimensions], finite)


def finish_on_host(bundle: Bundle, means: Array, projected: Array, output: Output, dimensions: int) -> Rows:
    """The end of the head in NumPy, for back ends whose rows are already in host memory."""
    finite = np.maximum(abs(means).max(axis=1), abs(projected).max(axis=1)) < 1e18
    if output == "means":
        return Rows(means, finite)
    cut = np.where(finite[:, None], projected[:, :dimensions], 0)
    if bundle.program.head.native_int8:
        bounded = np.tanh(cut)
    else:
        bounded = cut / np.maximum(abs(cut).max(axis=1, keepdims=True), 1e-30)
    return Rows(np.rint(127 * bounded).astype(np.int8) if output == "int8" else unit_rows(bounded), finite)
