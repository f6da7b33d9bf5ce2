"""TensorRT: padded batches on the forms of `Attention` that it fuses.

It silently drops `nonpad_kv_seqlen` and ignores window attributes, and it stores any mask in full. So
padding is a `[sequences, 1, 1, keys]` mask, and windows are blocks.
"""

import onnx_ir as ir

from latechunk import operations as ops
from latechunk_export.lowerings.padded import PaddedLowering


class TensorRtLowering(PaddedLowering):
    opset = 23

    def global_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        k, v = (self.by_head(x, op.key_heads, op.head_size) for x in (k, v))
        attended = self.masked_attention(op, self.by_head(q, op.heads, op.head_size), k, v, self.real_keys())
        return self.g.Reshape(self.g.Transpose(attended, perm=[0, 2, 1, 3]), [-1, op.width])

    def masked_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value, visible: ir.Value) -> ir.Value:
        return self.g.Attention(q, k, v, visible)

    def segment_mean(self, states: ir.Value, spans: ir.Value) -> ir.Value:
        return self.centred_segment_mean(states, spans)
