"""The fused operators that ONNX Runtime has on both its CPU and its CUDA provider."""

from abc import abstractmethod

import onnx_ir as ir

from latechunk import operations as ops
from latechunk_export.lowerings.base import Lowering
from latechunk_export.lowerings.graph import CONTRIB, FLOAT, INT32


class OrtLowering(Lowering):
    opset = 23

    @abstractmethod
    def boundaries(self) -> ir.Value:
        """int64 `[sequences + 1]`: the row at which each sequence starts, then the number of rows."""

    def _boundaries(self) -> ir.Value:
        return self.once("boundaries", lambda: self.g.Cast(self.boundaries(), to=INT32))

    def silu(self, x: ir.Value) -> ir.Value:
        return self.g.QuickGelu(x, alpha=1.0, domain=CONTRIB)

    def rotary(self, op: ops.Rotary, x: ir.Value) -> ir.Value:
        g, tables = self.g, self.turns(op, self.positions)
        cos, sin = self.once(tables, lambda: [g.Unsqueeze(table, [0]) for table in tables])
        row, heads = g.Unsqueeze(self.cast(x, FLOAT), [0]), op.width // op.head_size
        return g.Squeeze(g.RotaryEmbedding(row, cos, sin, num_heads=heads, rotary_embedding_dim=op.rotated), [0])

    def causal_convolution(self, op: ops.CausalConvolution, x: ir.Value) -> ir.Value:
        g, taps, boundaries = self.g, self.bundle.weights[op.weight].shape[2], self._boundaries()
        before = self.once(
            (op.width, taps), lambda: g.ConstantOfShape(g.dims(g.Sub(g.Shape(boundaries), 1), op.width, taps - 1))
        )
        inputs = (self.cast(x, FLOAT), self.weight(op.weight), boundaries, None, before)
        return g.VarlenCausalConvWithState(*inputs, activation="silu", outputs=2, domain=CONTRIB)

    def gated_delta(self, op: ops.GatedDelta, *inputs: ir.Value) -> ir.Value:
        g = self.g
        q, k, v, a, b = (self.cast(x, FLOAT) for x in inputs)
        q, k = (g.Reshape(x, [0, op.key_heads, op.key_size]) for x in (q, k))
        v, rates = g.Reshape(v, [0, op.heads, op.value_size]), (self.weight(op.log_rate), self.weight(op.rate_bias))
        gates = {"qk_l2_norm": 1, "gate_activation": "softplus", "beta_activation": "sigmoid"}
        mixed = g.GatedDeltaNet(q, k, v, self._boundaries(), a, b, None, *rates, **gates, domain=CONTRIB)
        return g.Reshape(mixed, [0, op.width])
