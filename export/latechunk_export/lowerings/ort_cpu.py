"""ONNX Runtime on a CPU: sequences packed end to end, on its fused operators.

Attention loops over tiles. A tile is some queries of one sequence with the keys that they can see, so
nothing is padded or masked between sequences, and its scores stay in the cache.
"""

import numpy as np
import onnx_ir as ir

from latechunk import operations as ops
from latechunk.bundle import INT8_WEIGHTS
from latechunk.quantised import FACTORS, SCALES, VALUES, hadamard, rotation_size
from latechunk.weights import Array, WeightsFile
from latechunk_export.lowerings.graph import BOOL, CONTRIB, FLOAT, INT64
from latechunk_export.lowerings.ort import OrtLowering

_TILE = 64  # queries, where attention has a window or a bias
_ZERO = np.array(128, np.uint8)
_HIDDEN = -1e30


class OrtCpuLowering(OrtLowering):
    def declare_sequences(self) -> None:
        g = self.g
        self.ids = g.input("input_ids", INT64, ["tokens"])
        self.positions = g.input("positions", INT64, ["tokens"])
        self._lengths = g.input("lengths", INT64, ["sequences"])
        self._ends = g.CumSum(self._lengths, 0)
        self._starts = g.Sub(self._ends, self._lengths)

    def boundaries(self) -> ir.Value:
        return self.g.Concat([0], self._ends, axis=0)

    def linear(self, op: ops.Linear, x: ir.Value) -> ir.Value:
        stored = (
            self.once("int8", lambda: WeightsFile(self.bundle.folder / INT8_WEIGHTS))
            if self.precision == "int8"
            else None
        )
        if stored is None or op.weight + VALUES not in stored.tensors:
            return super().linear(op, x)
        g = self.g
        rounded, token_scales = self.once(("rounded", x), lambda: self._rounded(x, stored[op.weight + FACTORS]))
        weight, scales = g.Transpose(g.stored(stored, op.weight + VALUES)), g.stored(stored, op.weight + SCALES)
        y = g.Mul(g.MatMulIntegerToFloat(rounded, weight, 1.0, scales, _ZERO, domain=CONTRIB), token_scales)
        return g.Add(y, self.weight(op.bias)) if op.bias else y

    def _rounded(self, x: ir.Value, factors: Array) -> tuple[ir.Value, ir.Value]:
        g, size = self.g, rotation_size(len(factors))
        rotated = g.MatMul(g.Reshape(g.Mul(x, np.array(factors)), [-1, size]), hadamard(size))
        rotated = g.Reshape(rotated, [-1, len(factors)])
        largest = g.Max(g.ReduceMax(rotated, [1]), g.Neg(g.ReduceMin(rotated, [1])), 1e-30)
        scales = g.Div(largest, 127.0)
        flat = g.Squeeze(scales, [1])
        return g.QuantizeLinear(rotated, flat, g.Expand(_ZERO, g.Shape(flat)), axis=0), scales

    def attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        g, group = self.g, op.heads // op.key_heads
        positional = op.window is not None or op.biased
        assert group == 1 or not positional, "no architecture has both grouped heads and a window or bias"
        tiles = self.once(
            ("tiles", positional, op.window), lambda: self._tiles(op.window) if positional else self._sequences()
        )
        band = self.once((op.window, op.slopes, op.relative), lambda: self._band(op)) if positional else None
        if group > 1:  # the query heads that share a key head become more queries of that head
            q = g.Transpose(g.Reshape(q, [0, op.key_heads, group, op.head_size]), perm=[0, 2, 1, 3])
        key_width = op.key_heads * op.head_size

        def attend_tile(number: ir.Value, going: ir.Value, done: ir.Value) -> list[ir.Value]:
            q_start, q_end, k_start, k_end = g.node("Split", g.Gather(tiles, number), outputs=4, num_outputs=4)
            inputs: list[ir.Value | None] = [
                g.Reshape(g.Slice(x, start, end, [0]), [1, -1, key_width])
                for x, start, end in ((q, q_start, q_end), (k, k_start, k_end), (v, k_start, k_end))
            ]
            if band:
                table, reach = band
                shift = g.Sub(reach, q_start)
                corner = g.dims(g.Sub(q_end, q_start), g.Add(k_end, shift))
                inputs += [None, None, g.Slice(table, g.dims(0, g.Add(k_start, shift)), corner, [2, 3])]
            # With no bias this is the flash kernel, which never holds a sequence's whole scores.
            attended = g.MultiHeadAttention(*inputs, num_heads=op.key_heads, scale=op.head_size**-0.5, domain=CONTRIB)
            return [g.Identity(going), g.SequenceInsert(done, attended)]

        parameters = [g.parameter(INT64, []), g.parameter(BOOL, []), g.parameter(FLOAT, sequence=True)]
        count = g.Squeeze(g.Shape(tiles, end=1))
        parts = g.Loop(count, np.array(True), g.SequenceEmpty(dtype=FLOAT), body=g.body(parameters, attend_tile))
        attended = g.ConcatFromSequence(parts, axis=1)
        if group > 1:
            attended = g.Transpose(g.Reshape(attended, [-1, group, op.key_heads, op.head_size]), perm=[0, 2, 1, 3])
        return g.Reshape(attended, [-1, op.width])

    def _longest(self) -> ir.Value:
        return self.once("longest", lambda: self.g.ReduceMax(self._lengths, keepdims=0))

    def _table(self, *columns: ir.Value) -> ir.Value:
        return self.g.Concat(*(self.g.Unsqueeze(column, [1]) for column in columns), axis=1)

    def _sequences(self) -> ir.Value:
        """One tile for each sequence: rows of (first query, end, first key, end)."""
        return self._table(self._starts, self._ends, self._starts, self._ends)

    def _tiles(self, window: int | None) -> ir.Value:
        g = self.g
        q_start = g.Squeeze(g.NonZero(g.Equal(g.Mod(self.positions, _TILE), 0)), [0])
        sequence = g.Sub(g.CumSum(g.Cast(g.Equal(g.Gather(self.positions, q_start), 0), to=INT64), 0), 1)
        k_start, k_end = g.Gather(self._starts, sequence), g.Gather(self._ends, sequence)
        q_end = g.Min(g.Add(q_start, _TILE), k_end)
        if window is not None:
            k_start, k_end = g.Max(k_start, g.Sub(q_start, window)), g.Min(k_end, g.Add(q_end, window))
        return self._table(q_start, q_end, k_start, k_end)

    def _band(self, op: ops.Attention) -> tuple[ir.Value, ir.Value]:
        """The bias of a tile's queries against keys from `reach` before it to `reach` after it.

        It depends on distance alone, so each tile's bias is a slice of this one table.
        """
        g, queries = self.g, np.arange(_TILE)[:, None]
        if op.window is not None:
            distances = np.arange(-op.window, _TILE + op.window) - queries
            mask = np.where(abs(distances) > op.window, _HIDDEN, 0).astype(np.float32)
            return g.constant(mask[None, None]), g.constant(op.window)
        reach = self._longest()
        keys = g.Range(g.Neg(reach), g.Add(reach, _TILE), 1)
        return g.Unsqueeze(self.distance_bias(op, g.Sub(keys, queries)), [0]), reach
