"""ONNX Runtime's CUDA provider: padded batches on its fused attention and delta-rule operators."""

import onnx_ir as ir

from latechunk import operations as ops
from latechunk_export.lowerings.ort import OrtLowering
from latechunk_export.lowerings.padded import PaddedLowering


class OrtCudaLowering(OrtLowering, PaddedLowering):
    opset = 24

    def boundaries(self) -> ir.Value:
        return self.g.Mul(self.g.Range(0, self.g.Squeeze(self.g.Add(self.count, 1)), 1), self.longest)

    def global_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        # Lengths in place of a mask let the provider use flash attention.
        key_width = op.key_heads * op.head_size
        inputs = (self.sequences(q, op.width), self.sequences(k, key_width), self.sequences(v, key_width))
        attended = self.g.Attention(
            *inputs, None, None, None, self.lengths, q_num_heads=op.heads, kv_num_heads=op.key_heads
        )
        return self.g.Reshape(attended, [-1, op.width])

    def masked_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value, visible: ir.Value) -> ir.Value:
        return self.g.Attention(q, k, v, visible)
