"""TensorRT. It silently drops `nonpad_kv_seqlen` and ignores window attributes, so neither is used."""

import onnx_ir as ir

from latechunk import operations as ops
from latechunk_export.lowerings.fused_attention import FusedAttentionLowering


class TensorRtLowering(FusedAttentionLowering):
    def global_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        if any(isinstance(each, ops.GatedDelta) for each in self.bundle.program.encoders["document"]):
            # TensorRT-RTX 1.7 crashes, or finds no kernel, when a fused attention feeds a later loop.
            return self.scanned_attention(op, q, k, v)
        return super().global_attention(op, q, k, v)
