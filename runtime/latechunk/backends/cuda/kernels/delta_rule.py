"""The gated delta rule, `CHUNK` tokens at a time, with an fp32 state. Each head of q and k has unit length.

With G the running sum of a chunk's log decays, D[i, j] = exp(G[i] - G[j]) for i ≥ j, and A the strictly
lower part of β·kkᵀ∘D, `prepare_chunks` makes the matrices that need no state, for all chunks at once:
writes = (I + A)⁻¹·β and reads = qkᵀ∘D. `carry_state` then passes the state S along each sequence.
"""

import triton
import triton.language as tl

from latechunk.backends.cuda.kernels.common import await_inputs, dot, load, narrow, sigmoid, store


@triton.jit
def _heads(x, rows, real, head, HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    channels = tl.arange(0, BLOCK)[None, :]
    return tl.load(
        x + (rows * KEY_HEADS + head // (HEADS // KEY_HEADS)) * SIZE + channels, real & (channels < SIZE), 0.0
    )


@triton.jit
def prepare_chunks(
    writes, reads, decays, q, k, a, b, rates, tiles, A_STRIDE: tl.constexpr, B_STRIDE: tl.constexpr,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, CHUNK: tl.constexpr, LEVELS: tl.constexpr,
    BLOCK: tl.constexpr, CHAINED: tl.constexpr,
):  # fmt: skip
    """`decays` gets each token's decay since its chunk's start and until its end. CHUNK is 2^LEVELS."""
    await_inputs(CHAINED)
    tile, head = tiles + 3 * (tl.program_id(0) // HEADS), tl.program_id(0) % HEADS
    origin, length, first = tl.load(tile).to(tl.int64), tl.load(tile + 1), tl.load(tile + 2)
    if length == 0:
        return
    rows, real = origin + first + tl.arange(0, CHUNK), first + tl.arange(0, CHUNK) < length
    keys = _heads(k, rows[:, None], real[:, None], head, HEADS, KEY_HEADS, SIZE, BLOCK)
    queries = _heads(q, rows[:, None], real[:, None], head, HEADS, KEY_HEADS, SIZE, BLOCK)

    shifted = load(a + rows * A_STRIDE + head, real) + tl.load(rates + HEADS + head)
    beta = tl.where(real, sigmoid(load(b + rows * B_STRIDE + head, real)), 0.0)
    small = tl.exp(-tl.abs(shifted))  # 1 + small would lose a tiny one
    softplus = tl.where(shifted < 0, 0.0, shifted) + tl.where(small < 1e-3, small * (1 - small / 2), tl.log(1 + small))
    log_decay = tl.where(real, tl.load(rates + head) * softplus, 0.0)
    # exp(-20) already erases the state, and a larger step would cost the running sum its digits.
    log_decay = tl.where(log_decay < -20, -20.0, log_decay)
    running, cells = tl.cumsum(log_decay, 0), rows * HEADS + head
    store(decays + 2 * cells, tl.exp(running), real)
    store(decays + 2 * cells + 1, tl.exp(tl.sum(log_decay) - running), real)

    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    between, places = tl.where(i >= j, tl.exp(running[:, None] - running[None, :]), 0.0), cells[:, None] * CHUNK + j
    store(reads + places, dot(queries, tl.trans(keys)) * between, real[:, None])
    # These entries are at most about 1, so fp16's extra digits serve a bf16 model too.
    fine: tl.constexpr = tl.float32 if keys.dtype == tl.float32 else tl.float16
    lower = dot(keys, tl.trans(keys)) * between * -beta[:, None]
    # The inverted diagonal blocks double in size. The shorter power series cancels when keys repeat.
    inverse = tl.where(i == j, 1.0, tl.where((i == j + 1) & (i % 2 == 1), lower, 0.0))
    lower = tl.where(i > j, lower, 0.0).to(fine)
    for level in tl.static_range(1, LEVELS):
        corner, blocks = tl.where((i ^ j) >> level == 1, lower, 0.0).to(fine), inverse.to(fine)
        inverse = dot(blocks, dot(corner, blocks).to(fine), inverse)
    store(writes + places, inverse * beta[None, :], real[:, None])


@triton.jit
def carry_state(
    out, writes, reads, decays, q, k, v, boundaries, V_STRIDE: tl.constexpr,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, VALUE_SIZE: tl.constexpr, CHUNK: tl.constexpr,
    BLOCK: tl.constexpr, STRIP: tl.constexpr, STAGES: tl.constexpr, CHAINED: tl.constexpr,
):  # fmt: skip
    """A program takes one sequence, one head and a strip of its values.

    All is transposed, values down and tokens across. Each product's left side is then the last one's result, which
    stays in registers, and its right side does not depend on the state, so that it is loaded ahead.
    """
    await_inputs(CHAINED)
    strips: tl.constexpr = (VALUE_SIZE + STRIP - 1) // STRIP
    half: tl.constexpr = k.dtype.element_ty
    head, sequence = tl.program_id(0) // strips, boundaries + tl.program_id(1)
    first, stop = tl.load(sequence), tl.load(sequence + 1)
    j, channels = tl.arange(0, CHUNK)[None, :], tl.program_id(0) % strips * STRIP + tl.arange(0, STRIP)[None, :]
    state = tl.zeros((STRIP, BLOCK), tl.float32)
    for start in tl.range(first, stop, CHUNK, num_stages=STAGES):
        rows = (start + tl.arange(0, CHUNK)).to(tl.int64)[:, None]
        real, cells, across = rows < stop, rows * HEADS + head, (start + tl.arange(0, CHUNK)).to(tl.int64)
        inside, own_decays = real & (channels < VALUE_SIZE), decays + 2 * (across * HEADS + head)
        since_start, until_end = load(own_decays, across < stop)[None, :], load(own_decays + 1, across < stop)[None, :]
        whole = tl.load(decays + 2 * (tl.minimum(start + CHUNK, stop).to(tl.int64) - 1) * HEADS + 2 * head)
        keys = _heads(k, rows, real, head, HEADS, KEY_HEADS, SIZE, BLOCK)
        queries = _heads(q, rows, real, head, HEADS, KEY_HEADS, SIZE, BLOCK)
        values = tl.trans(load(v + rows * V_STRIDE + head * VALUE_SIZE + channels, inside))

        before = narrow(state, half)
        missed = narrow(values - since_start * dot(before, tl.trans(keys)), half)
        output = since_start * dot(before, tl.trans(queries))
        written = dot(missed, tl.trans(tl.load(writes + cells * CHUNK + j, real, 0.0)))
        output = dot(narrow(written, half), tl.trans(tl.load(reads + cells * CHUNK + j, real, 0.0)), output)
        state = dot(narrow(written * until_end, half), keys, state * whole)
        store(out + cells * VALUE_SIZE + channels, tl.trans(output * SIZE**-0.5), inside)
