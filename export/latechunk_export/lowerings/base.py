"""What all ONNX targets spell alike: the token-wise operations, the segment mean and the head.

Values are `[rows, width]`, where the rows are packed tokens or a padded batch flattened. In a 16-bit
graph only matrix products and attention run in 16 bits; the residual stream and all else stay fp32.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import ClassVar

import numpy as np
import onnx_ir as ir

from latechunk import operations as ops
from latechunk.bundle import Bundle
from latechunk.weights import Array
from latechunk_export.lowerings.graph import BOOL, FLOAT, INT64, Graph, Operand, typed

_PRODUCT_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}


class Lowering(ops.Interpreter[ir.Value], ABC):
    """Builds one graph. Call `encoder` or `head` once."""

    opset: ClassVar[int] = 20
    ids: ir.Value  # [rows]
    positions: ir.Value  # [rows]

    def __init__(self, bundle: Bundle, precision: str) -> None:
        self.bundle, self.g = bundle, Graph(self.opset)
        self.precision, self.product_type = precision, _PRODUCT_TYPES.get(precision, FLOAT)
        self._made: dict[Hashable, object] = {}

    @abstractmethod
    def declare_sequences(self) -> None:
        """Add the inputs that describe the batch, and set `ids` and `positions`."""

    def encoder(self, role: ops.Role) -> bytes:
        program = self.bundle.program
        self.declare_sequences()
        spans = self.g.input("spans", INT64, ["spans", 2])
        means = self.segment_mean(self.cast(self.walk(program.encoders[role]), FLOAT), spans)
        self.g.output("means", means, FLOAT, ["spans", program.hidden_size])
        return self._finish(means)

    def head(self) -> bytes:
        return self._finish(self.g.input("means", FLOAT, ["spans", self.bundle.program.hidden_size]))

    def _finish(self, means: ir.Value) -> bytes:
        g, head, width = self.g, self.bundle.program.head, self.bundle.program.dimensions
        keep = g.input("keep", FLOAT, [width])
        self.product_type = FLOAT
        projected = self.chain(head.layers, means)
        # A sum of magnitudes is finite only if every term is, and NaN fails the comparison.
        total = g.Add(*(g.ReduceSum(g.Abs(x), [1], keepdims=0) for x in (means, projected)))
        g.output("finite", g.Less(total, 1e18), BOOL, ["spans"])  # above this the squares overflow

        cut = g.Mul(g.Tanh(projected) if head.native_int8 else projected, keep)
        length = g.Sqrt(g.ReduceSum(g.Mul(cut, cut), [1]))
        g.output("float32", g.Div(cut, g.Max(length, 1e-12)), FLOAT, ["spans", width])
        bounded = cut if head.native_int8 else g.Div(cut, g.Max(g.ReduceMax(g.Abs(cut), [1]), 1e-30))
        quantised = g.Cast(g.Round(g.Mul(bounded, 127.0)), to=ir.DataType.INT8)
        g.output("int8", quantised, ir.DataType.INT8, ["spans", width])
        return g.to_bytes()

    def segment_mean(self, states: ir.Value, spans: ir.Value) -> ir.Value:
        """Differences of running sums, in float64 so that a late span keeps all of its digits."""
        return self.g.Cast(
            self.span_means(self.g.Cast(states, to=ir.DataType.DOUBLE), spans, ir.DataType.DOUBLE), to=FLOAT
        )

    def span_means(self, states: ir.Value, spans: ir.Value, dtype: ir.DataType) -> ir.Value:
        g = self.g
        starts, ends = (g.Gather(spans, side, axis=1) for side in (0, 1))
        running = g.CumSum(states, 0)
        sums = g.Add(g.Sub(g.Gather(running, g.Sub(ends, 1)), g.Gather(running, starts)), g.Gather(states, starts))
        return g.Div(sums, g.Unsqueeze(g.Cast(g.Sub(ends, starts), to=dtype), [1]))

    def once[Made](self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Values that many layers share."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[return-value]

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        """`x` as `dtype`. A value whose type was never set is fp32."""
        if (x.dtype or FLOAT) == dtype:
            return x
        return self.once((x, dtype), lambda: typed(self.g.Cast(x, to=dtype), dtype))

    def weight(self, name: str, dtype: ir.DataType = FLOAT) -> ir.Value:
        """Every variant points into the same fp32 file; engines fold the cast when they load."""
        return self.cast(self.g.stored(self.bundle.weights, name), dtype)

    def embed(self, op: ops.Embed) -> ir.Value:
        return self.g.Gather(self.weight(op.table), self.ids if op.index == "token" else self.positions)

    def linear(self, op: ops.Linear, x: ir.Value) -> ir.Value:
        dtype = self.product_type
        bias = [self.weight(op.bias, dtype)] if op.bias else []
        return typed(self.g.Gemm(self.cast(x, dtype), self.weight(op.weight, dtype), *bias, transB=1), dtype)

    def norm(self, op: ops.Norm, x: ir.Value) -> ir.Value:
        g, x = self.g, self.cast(x, FLOAT)
        if op.centre:
            bias = self.weight(op.bias) if op.bias else np.zeros(op.size, np.float32)
            return g.LayerNormalization(x, self.weight(op.weight), bias, axis=-1, epsilon=op.epsilon)
        if op.size == op.width:
            return self.rms_norm(x, self.weight(op.weight), op.epsilon)
        heads = g.Reshape(x, [0, op.width // op.size, op.size])
        return g.Reshape(self.rms_norm(heads, self.weight(op.weight), op.epsilon), [0, op.width])

    def rms_norm(self, x: ir.Value, weight: ir.Value, epsilon: float) -> ir.Value:
        g = self.g
        if self.opset >= 23:
            return g.RMSNormalization(x, weight, axis=-1, epsilon=epsilon)
        return g.Mul(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), epsilon))), weight)

    def activation(self, op: ops.Activation, x: ir.Value) -> ir.Value:
        g, x = self.g, self.cast(x, FLOAT)
        if op.function == "silu":
            return self.silu(x)
        if op.function in ("gelu", "gelu_tanh"):
            return g.Gelu(x, approximate="none" if op.function == "gelu" else "tanh")
        return g.node(op.function.capitalize(), x)[0]

    def silu(self, x: ir.Value) -> ir.Value:
        return self.g.Mul(x, self.g.Sigmoid(x))

    def add(self, op: ops.Add, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.g.Add(self.cast(x, FLOAT), self.cast(y, FLOAT))

    def multiply(self, op: ops.Multiply, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.g.Mul(self.cast(x, FLOAT), self.cast(y, FLOAT))

    def turns(self, op: ops.Rotary, positions: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Cosines and sines, `[positions, rotated / 2]`, from fp32 angles as in the trained model."""

        def make() -> tuple[ir.Value, ir.Value]:
            g = self.g
            angles = g.Mul(g.Unsqueeze(g.Cast(positions, to=FLOAT), [1]), ops.rotary_rates(op.rotated, op.theta))
            return g.Cos(angles), g.Sin(angles)

        return self.once((op.rotated, op.theta), make)

    def distance_bias(self, op: ops.Attention, distances: Operand) -> ir.Value:
        """`[heads, queries, keys]` for int64 `distances` `[queries, keys]`, key minus query."""
        g = self.g
        if op.slopes:
            slopes: Array = -self.bundle.weights[op.slopes].reshape(-1, 1, 1)
            return g.Mul(g.Abs(g.Cast(distances, to=FLOAT)), slopes)
        assert op.relative
        reach = self.bundle.weights[op.relative].shape[1] // 2
        return g.Gather(self.weight(op.relative), g.Add(g.Max(g.Min(distances, reach), -reach), reach), axis=1)
