"""Padded batches on the standard `Attention` operator, for compilers that fuse it.

They store any mask in full, so padding is a `[sequences, 1, 1, keys]` mask and windows are blocks.
"""

import onnx_ir as ir

from latechunk import operations as ops
from latechunk_export.lowerings.graph import FLOAT
from latechunk_export.lowerings.padded import PaddedLowering


class FusedAttentionLowering(PaddedLowering):
    opset = 23

    def global_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        k, v = (self.by_head(x, op.key_heads, op.head_size) for x in (k, v))
        attended = self.masked_attention(op, self.by_head(q, op.heads, op.head_size), k, v, self.real_keys())
        return self.g.Reshape(self.g.Transpose(attended, perm=[0, 2, 1, 3]), [-1, op.width])

    def masked_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value, visible: ir.Value) -> ir.Value:
        return self.g.Attention(q, k, v, visible)

    def segment_mean(self, states: ir.Value, spans: ir.Value) -> ir.Value:
        """They have no float64. Taking out the common mean keeps the fp32 running sums small."""
        centre = self.g.ReduceMean(states, [0])
        return self.g.Add(self.span_means(self.g.Sub(states, centre), spans, FLOAT), centre)
