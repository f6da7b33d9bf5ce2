"""Standard operators only, on batches padded on the right. This is the `onnx` target.

No tokens-by-tokens matrix is stored: windowed attention works on blocks and their neighbours, and all
other attention scans over blocks of queries.
"""

import numpy as np
import onnx_ir as ir

from latechunk import operations as ops
from latechunk_export.lowerings.base import Lowering
from latechunk_export.lowerings.delta_rule import chunked_delta_rule
from latechunk_export.lowerings.graph import BOOL, FLOAT, INT64, typed

_QUERY_BLOCK = 128
_HIDDEN = -1e30


class PaddedLowering(Lowering):
    scan_carries_invariants = False  # for an engine whose Scan bodies cannot read the outer graph

    def declare_sequences(self) -> None:
        g = self.g
        ids = g.input("input_ids", INT64, ["sequences", "longest"])
        self.lengths = g.input("lengths", INT64, ["sequences"])
        self.count, self.longest = (g.Gather(g.Shape(ids), [axis]) for axis in (0, 1))
        self.steps = g.Range(0, g.Squeeze(self.longest), 1)
        self.ids = g.Reshape(ids, [-1])
        self.positions = g.Reshape(g.Expand(self.steps, g.Shape(ids)), [-1])

    def sequences(self, x: ir.Value, *inner: int) -> ir.Value:
        """`[rows, width]` as `[sequences, longest, *inner]`."""
        return self.g.Reshape(x, self.g.dims(self.count, self.longest, *inner))

    def block_count(self, size: int) -> ir.Value:
        return self.once(("blocks", size), lambda: self.g.Div(self.g.Add(self.longest, size - 1), size))

    def blocks(self, x: ir.Value, size: int, *inner: int, margin: int = 0) -> ir.Value:
        """`[rows, width]` as `[sequences, blocks, size, *inner]`, with `margin` zero blocks on each side."""
        g, blocks = self.g, self.block_count(size)
        after = g.Add(g.Sub(g.Mul(blocks, size), self.longest), margin * size)
        padded = g.Pad(self.sequences(x, int(np.prod(inner))), g.dims(0, margin * size, 0, 0, after, 0))
        return g.Reshape(padded, g.dims(self.count, g.Add(blocks, 2 * margin), size, *inner))

    def unblock(self, x: ir.Value, width: int) -> ir.Value:
        """The inverse of `blocks`."""
        g = self.g
        return g.Reshape(g.Slice(g.Reshape(x, g.dims(self.count, -1, width)), [0], self.longest, [1]), [-1, width])

    def real_keys(self) -> ir.Value:
        """bool `[sequences, 1, 1, longest]`."""
        return self.once("real keys", lambda: self.g.Less(self.steps, self.g.Reshape(self.lengths, [-1, 1, 1, 1])))

    def rotary(self, op: ops.Rotary, x: ir.Value) -> ir.Value:
        g, half = self.g, op.rotated // 2
        cos, sin = (g.Unsqueeze(table, [1]) for table in self.turns(op, self.steps))
        heads = self.sequences(self.cast(x, FLOAT), op.width // op.head_size, op.head_size)
        first, second = g.Slice(heads, [0], [half], [3]), g.Slice(heads, [half], [op.rotated], [3])
        parts = [g.Sub(g.Mul(first, cos), g.Mul(second, sin)), g.Add(g.Mul(second, cos), g.Mul(first, sin))]
        if op.rotated < op.head_size:
            parts.append(g.Slice(heads, [op.rotated], [op.head_size], [3]))
        return g.Reshape(g.Concat(*parts, axis=3), [-1, op.width])

    def attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        q, k, v = (self.cast(x, self.product_type) for x in (q, k, v))
        if op.window is not None:
            return typed(self._windowed(op, op.window, q, k, v), self.product_type)
        return typed(
            self.scanned_attention(op, q, k, v) if op.biased else self.global_attention(op, q, k, v), self.product_type
        )

    def global_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        return self.scanned_attention(op, q, k, v)

    def by_head(self, x: ir.Value, heads: int, size: int) -> ir.Value:
        """`[rows, width]` as `[sequences, heads, longest, size]`."""
        return self.g.Transpose(self.sequences(x, heads, size), perm=[0, 2, 1, 3])

    def masked_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value, visible: ir.Value) -> ir.Value:
        """On `[batch, heads, tokens, size]`, with a bool mask."""
        return self._spelled_out(op, q, self.g.Transpose(k, perm=[0, 1, 3, 2]), v, visible)

    def _spelled_out(
        self,
        op: ops.Attention,
        q: ir.Value,
        k_transposed: ir.Value,
        v: ir.Value,
        visible: ir.Value,
        bias: ir.Value | None = None,
    ) -> ir.Value:
        g = self.g
        q = g.Mul(q, g.constant(op.head_size**-0.5, self.product_type))  # first, so that fp16 scores stay finite
        scores = self.cast(typed(g.MatMul(q, k_transposed), self.product_type), FLOAT)
        scores = g.Where(visible, scores if bias is None else g.Add(scores, bias), _HIDDEN)
        return g.MatMul(self.cast(g.Softmax(scores, axis=-1), self.product_type), v)

    def _windowed(self, op: ops.Attention, window: int, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        """Each block of `window` queries attends to its own block of keys and the two beside it."""
        g, blocks = self.g, self.block_count(window)
        assert op.heads == op.key_heads, "no architecture has both grouped heads and a window"

        def folded(x: ir.Value, tokens: int) -> ir.Value:
            return g.Transpose(g.Reshape(x, [-1, tokens, op.heads, op.head_size]), perm=[0, 2, 1, 3])

        def with_neighbours(x: ir.Value) -> ir.Value:
            x = self.blocks(x, window, op.width, margin=1)
            return folded(g.Concat(*(g.Slice(x, [i], g.Add(blocks, i), [1]) for i in range(3)), axis=2), 3 * window)

        def visible() -> ir.Value:
            offsets = np.arange(-window, 2 * window)
            distances = offsets - np.arange(window)[:, None]
            keys = g.Add(g.Reshape(g.Mul(g.Range(0, g.Squeeze(blocks), 1), window), [-1, 1]), offsets)
            real = g.And(g.Greater(keys, -1), g.Less(keys, g.Reshape(self.lengths, [-1, 1, 1])))
            # A padding query sees itself, so that no row of scores is wholly hidden.
            return g.Or(g.And(g.Reshape(real, [-1, 1, 1, 3 * window]), abs(distances) <= window), distances == 0)

        mask = self.once(("window", window), visible)
        queries = folded(self.blocks(q, window, op.width), window)
        attended = self.masked_attention(op, queries, with_neighbours(k), with_neighbours(v), mask)
        return self.unblock(g.Transpose(attended, perm=[0, 2, 1, 3]), op.width)

    def scanned_attention(self, op: ops.Attention, q: ir.Value, k: ir.Value, v: ir.Value) -> ir.Value:
        g, group, block = self.g, op.heads // op.key_heads, _QUERY_BLOCK
        assert group == 1 or not op.biased, "no architecture has both grouped heads and a bias"
        # The query heads that share a key head become more queries of that head:
        # [blocks, sequences, key heads, group · block, size].
        queries = g.Transpose(self.blocks(q, block, op.key_heads, group, op.head_size), perm=[1, 0, 3, 4, 2, 5])
        queries = g.Reshape(queries, [0, 0, op.key_heads, group * block, op.head_size])
        keys = g.Transpose(self.sequences(k, op.key_heads, op.head_size), perm=[0, 2, 3, 1])
        values, visible = self.by_head(v, op.key_heads, op.head_size), self.real_keys()

        invariants = [keys, values, visible, self.steps]
        types = [self.product_type, self.product_type, BOOL, INT64] if self.scan_carries_invariants else []

        def attend_block(first: ir.Value, *rest: ir.Value) -> list[ir.Value]:
            *carried, block_queries = rest
            keys, values, visible, steps = carried or invariants
            bias = None
            if op.biased:
                bias = self.distance_bias(op, g.Sub(steps, g.Add(first, np.arange(block)[:, None])))
            attended = self._spelled_out(op, block_queries, keys, values, visible, bias)
            unchanged = [typed(g.Identity(value), dtype) for value, dtype in zip(carried, types, strict=True)]
            return [typed(g.Add(first, block), INT64), *unchanged, typed(attended, self.product_type)]

        body = g.body([g.parameter(INT64, [1]), *map(g.parameter, [*types, self.product_type])], attend_block)
        inputs = [g.constant([0]), *invariants[: len(types)], queries]
        attended = g.node("Scan", *inputs, outputs=len(inputs), body=body, num_scan_inputs=1)[-1]
        attended = g.Reshape(attended, [0, 0, op.heads, block, op.head_size])
        return self.unblock(g.Transpose(attended, perm=[1, 0, 3, 2, 4]), op.width)

    def causal_convolution(self, op: ops.CausalConvolution, x: ir.Value) -> ir.Value:
        g, taps = self.g, self.bundle.weights[op.weight][:, 0].T
        padded = g.Pad(self.sequences(self.cast(x, FLOAT), op.width), [0, len(taps) - 1, 0, 0, 0, 0])
        terms = [g.Mul(g.Slice(padded, [j], g.Add(self.longest, j), [1]), tap.copy()) for j, tap in enumerate(taps)]
        return g.Reshape(self.silu(g.Sum(*terms)), [-1, op.width])

    def gated_delta(self, op: ops.GatedDelta, *inputs: ir.Value) -> ir.Value:
        return chunked_delta_rule(self, op, *(self.cast(x, FLOAT) for x in inputs))
