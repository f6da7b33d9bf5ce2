"""From the operation list to kernel calls, with the weights laid out for them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from latechunk import operations as ops
from latechunk.backends.arena import Activations
from latechunk.backends.cpu import attention, delta_rule, products, rows
from latechunk.backends.cpu.compiler import Definition
from latechunk.backends.cpu.matrices import Matrices
from latechunk.backends.cpu.processor import VALUE_BYTES, Format
from latechunk.switches import Switch
from latechunk.weights import Array


@dataclass(frozen=True)
class Given:
    """An array or a number that each batch supplies. With `row_bytes` it has a row for each token."""

    name: Hashable
    row_bytes: int = 0


type Operand = Activations | Given | Array | None
# How a step divides into tasks. "rows" and "product" work on any block of rows, and a product can also
# divide its columns. The others have `each` tasks for each tile, sequence or span.
type Division = Literal["rows", "product", "tiles", "sequences", "spans"]


@dataclass(frozen=True, eq=False)
class Step:
    kernel: Definition
    operands: tuple[Operand, ...]
    division: Division = "rows"
    each: int = 1
    reads_other_rows: bool = False


class Steps(ops.Interpreter[Activations | Given]):
    """With int8 weights, the first `precise` operations use int16 products and fp32 attention instead.

    Without VNNI all of them do: the older int8 instruction saturates, and made exact it is slower than int16.

    Each token's gate at a switch goes to the array that is given under that switch.
    """

    def __init__(self, matrices: Matrices, precise: int = 0, switches: Sequence[Switch] = ()) -> None:
        self._matrices, self._weights, self._processor = matrices, matrices.weights, matrices.processor
        self._precise, self._switches = precise, switches
        self._rounded: dict[object, Activations] = {}
        self.steps: list[Step] = []
        self.work_bytes = 0  # of each thread's own memory

    @property
    def _reduced(self) -> bool:
        return self._matrices.quantised is not None and self._processor.vnni and self.index >= self._precise

    def _rows(self, kernel: Callable[..., None], width: int, *fixed: Hashable, on: tuple[Operand, ...]) -> Activations:
        out = Activations(4 * width)
        reaches = kernel is rows.causal_convolution
        self.steps.append(Step((kernel, (width, *fixed)), (out, *on), reads_other_rows=reaches))
        return out

    def _weight(self, name: str | None) -> Array | None:
        return None if name is None else self._weights.copy(name)

    def embed(self, op: ops.Embed) -> Activations:
        return self._rows(rows.gather, op.width, on=(self._weights[op.table], Given(op.index, 8)))

    def linear(self, op: ops.Linear, x: Activations | Given) -> Activations:
        inputs, out = self._weights.tensors[op.weight].shape[1], Activations(4 * op.width)
        form: Format = "fp32"
        if (factors := self._matrices.factors(op.weight)) is not None:
            form, quantise = ("int8", rows.quantise) if self._reduced else ("int16", rows.quantise_finely)
            if (x, form) not in self._rounded:
                self._rounded[x, form] = Activations(inputs * VALUE_BYTES[form] + rows.SCALE_BYTES)
                self.steps.append(Step((quantise, (inputs,)), (self._rounded[x, form], x, factors)))
                self.work_bytes = max(self.work_bytes, 4 * inputs)
            x = self._rounded[x, form]
        bias, (weight, *extra) = self._weight(op.bias), self._matrices.packed(op.weight, form)
        operands = (out, x, weight, bias, *extra)
        self.steps.append(Step((products.linear, (form, inputs, op.width, bias is not None)), operands, "product"))
        return out

    def norm(self, op: ops.Norm, x: Operand) -> Activations:
        fixed = (op.size, op.centre, bool(op.bias), op.epsilon)
        return self._rows(rows.norm, op.width, *fixed, on=(x, self._weight(op.weight), self._weight(op.bias)))

    def activation(self, op: ops.Activation, x: Operand) -> Activations:
        for switch in self._switches:
            if switch.operation == self.index:
                self.steps.append(Step((rows.column, (op.width, switch.channel)), (Given(switch, 4), x)))
        return self._rows(rows.elementwise, op.width, op.function, 1, on=(x,))

    def add(self, op: ops.Add | ops.Multiply, x: Operand, y: Operand) -> Activations:
        return self._rows(rows.elementwise, op.width, op.kind, 2, on=(x, y))

    multiply = add

    def rotary(self, op: ops.Rotary, x: Operand) -> Activations:
        on = (x, Given("position", 8), Given((op.rotated, op.theta)))
        return self._rows(rows.rotary, op.width, op.head_size, op.rotated, on=on)

    def causal_convolution(self, op: ops.CausalConvolution, x: Operand) -> Activations:
        by_lag = self._weights[op.weight][:, 0, ::-1].T.copy()
        return self._rows(rows.causal_convolution, op.width, len(by_lag), on=(x, Given("position", 8), by_lag))

    def attention(self, op: ops.Attention, q: Operand, k: Operand, v: Operand) -> Activations:
        reduced = self._reduced and "avx512bf16" in self._processor.features and op.head_size % 2 == 0
        form, size = "bf16" if reduced else "fp32", op.head_size
        keys, values = (Activations(op.key_heads * size * (2 if reduced else 4)) for _ in range(2))
        out, batch = Activations(4 * op.width), (Given("tiles"), Given("slots"))
        bias, reach = self._weight(op.slopes), None
        if op.relative:
            table = self._weights[op.relative]
            bias, reach = attention.relative_table(table, self._processor), table.shape[1] // 2
        fixed = (form, op.heads, op.key_heads, size, op.window, bool(op.slopes), reach)
        self.steps += [
            Step(
                (attention.pack_keys, (form, op.key_heads, size)), (keys, values, k, v, *batch), "tiles", op.key_heads
            ),
            Step((attention.attend, fixed), (out, q, keys, values, *batch, bias), "tiles", op.heads),
        ]
        self.work_bytes = max(self.work_bytes, attention.work_bytes(self._processor, size))
        return out

    def gated_delta(self, op: ops.GatedDelta, *inputs: Operand) -> Activations:
        out, strip = Activations(4 * op.width), delta_rule.strip_size(op.value_size)
        rates = np.concatenate([-np.exp(self._weights[op.log_rate]), self._weights[op.rate_bias]])
        kernel = (delta_rule.gated_delta, (op.heads, op.key_heads, op.key_size, op.value_size))
        self.steps.append(Step(kernel, (out, *inputs, Given("boundaries"), rates), "sequences", op.width // strip))
        self.work_bytes = max(self.work_bytes, 4 * op.key_size * strip)
        return out

    def span_means(self, x: Activations | Given) -> None:
        self.steps.append(Step((rows.span_mean, (x.row_bytes // 4,)), (Given("result"), x, Given("spans")), "spans"))
