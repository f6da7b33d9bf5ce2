"""OpenVINO on a CPU."""

import onnx_ir as ir

from latechunk import operations as ops
from latechunk_export.lowerings.fused_attention import FusedAttentionLowering
from latechunk_export.lowerings.graph import FLOAT


class OpenVinoLowering(FusedAttentionLowering):
    scan_carries_invariants = True

    def rotary(self, op: ops.Rotary, x: ir.Value) -> ir.Value:
        """As x·cos + rotate_half(x)·sin on `[sequences, heads, longest, size]`, the form that it fuses."""
        if op.rotated < op.head_size:
            return super().rotary(op, x)
        g, half, tables = self.g, op.rotated // 2, self.turns(op, self.steps)
        cos, sin = self.once(tables, lambda: [g.Unsqueeze(g.Concat(t, t, axis=1), [0, 1]) for t in tables])
        heads = self.by_head(self.cast(x, FLOAT), op.width // op.head_size, op.head_size)
        first, second = g.Slice(heads, [0], [half], [3], [1]), g.Slice(heads, [half], [2**63 - 1], [3], [1])
        turned = g.Add(g.Mul(heads, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))
        return g.Reshape(g.Transpose(turned, perm=[0, 2, 1, 3]), [-1, op.width])
