"""The gated delta rule in standard operators, a block of tokens at a time, in fp32.

Within a block, let G be the running sum of the log decays, D[i, j] = exp(G[i] - G[j]) for i ≥ j, and
A the strictly lower part of β·kkᵀ∘D. From the state S at the block's start:

    u = (I + A)⁻¹ · β(v - exp(G)·k·S)           what each token writes
    o = exp(G)·q·S + (qkᵀ∘D)·u
    S ← exp(G[last])·S + (exp(G[last] - G)·k)ᵀ·u

Padding comes after a sequence's real tokens, so it never reaches them.
"""

from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from latechunk.operations import GatedDelta
from latechunk_export.lowerings.graph import FLOAT, Graph, typed

if TYPE_CHECKING:
    from latechunk_export.lowerings.padded import PaddedLowering

_BLOCK = 64
_ROWS, _COLUMNS = np.indices((_BLOCK, _BLOCK))


def chunked_delta_rule(
    lowering: "PaddedLowering", op: GatedDelta, q: ir.Value, k: ir.Value, v: ir.Value, a: ir.Value, b: ir.Value
) -> ir.Value:
    g, group = lowering.g, op.heads // op.key_heads

    def blocked(x: ir.Value, size: int) -> ir.Value:
        """[blocks, sequences, heads, block, size]."""
        return g.Transpose(lowering.blocks(x, _BLOCK, op.heads, size), perm=[1, 0, 3, 2, 4])

    def unit_heads(x: ir.Value, scale: float) -> ir.Value:
        x = g.Reshape(x, [0, op.key_heads, op.key_size])
        x = g.Mul(x, g.Div(scale, g.Sqrt(g.Add(g.ReduceSum(g.Mul(x, x), [2]), 1e-6))))
        if group > 1:
            x = g.Gather(x, np.arange(op.heads) // group, axis=1)
        return blocked(x, op.key_size)

    def transposed(x: ir.Value) -> ir.Value:
        return g.Transpose(x, perm=[0, 1, 3, 2])

    def step(
        state: ir.Value, q: ir.Value, k: ir.Value, v: ir.Value, log_decay: ir.Value, beta: ir.Value
    ) -> list[ir.Value]:
        # gaps[i, j] sums the log decays of tokens j+1..i directly. As a difference of running sums it
        # would lose its digits after one large decay.
        through = (_ROWS >= _COLUMNS).astype(np.float32)
        gaps = g.MatMul(through, g.Mul(log_decay, (_ROWS > _COLUMNS).astype(np.float32)))
        decays = g.Mul(g.Exp(gaps), through)
        since_start = g.Exp(g.MatMul(through, log_decay))
        until_end = transposed(g.Slice(decays, [_BLOCK - 1], [_BLOCK], [2]))

        inverse = _unit_lower_inverse(g, g.Mul(g.Mul(g.MatMul(k, transposed(k)), decays), beta))
        written = g.MatMul(inverse, g.Mul(g.Sub(v, g.Mul(g.MatMul(k, state), since_start)), beta))
        within = g.MatMul(g.Mul(g.MatMul(q, transposed(k)), decays), written)
        output = g.Add(g.Mul(g.MatMul(q, state), since_start), within)
        kept = g.Mul(state, g.Slice(since_start, [_BLOCK - 1], [_BLOCK], [2]))
        return [typed(g.Add(kept, g.MatMul(transposed(g.Mul(k, until_end)), written)), FLOAT), typed(output, FLOAT)]

    shifted = g.Add(a, lowering.weight(op.rate_bias))
    softplus = g.Add(g.Relu(shifted), g.Softplus(g.Neg(g.Abs(shifted))))  # this form cannot overflow
    log_decay = g.Mul(softplus, -np.exp(lowering.bundle.weights[op.log_rate]))
    inputs = [
        unit_heads(q, op.key_size**-0.5),
        unit_heads(k, 1.0),
        blocked(v, op.value_size),
        blocked(log_decay, 1),
        blocked(g.Sigmoid(b), 1),
    ]
    empty = g.Expand(0.0, g.dims(lowering.count, op.heads, op.key_size, op.value_size))
    body = g.body([g.parameter(FLOAT) for _ in range(1 + len(inputs))], step)
    _, outputs = g.node("Scan", empty, *inputs, outputs=2, body=body, num_scan_inputs=len(inputs))
    return lowering.unblock(g.Transpose(outputs, perm=[1, 0, 3, 2, 4]), op.width)


def _unit_lower_inverse(g: Graph, matrix: ir.Value) -> ir.Value:
    """(I + the strictly lower part of `matrix`)⁻¹, by doubling the size of the inverted diagonal blocks.

    The shorter series (I - A)(I + A²)(I + A⁴)… cancels catastrophically when keys repeat.
    """

    def corners(size: int) -> ir.Value:
        below = (_ROWS // size == _COLUMNS // size + 1) & (_ROWS // size % 2 == 1)
        return g.Mul(matrix, below.astype(np.float32))

    inverse = g.Sub(np.eye(_BLOCK, dtype=np.float32), corners(1))
    for level in range(1, _BLOCK.bit_length() - 1):
        inverse = g.Sub(inverse, g.MatMul(g.MatMul(inverse, corners(1 << level)), inverse))
    return inverse
