"""The gated delta rule, `CHUNK` tokens at a time, with an fp32 state.

With G the running sum of a chunk's log decays, D[i, j] = exp(G[i] - G[j]) for i ≥ j, and A the strictly
lower part of β·kkᵀ∘D, `prepare_chunks` makes the matrices that need no state, for all chunks at once:
writes = (I + A)⁻¹·β and reads = qkᵀ∘D. `carry_state` then passes the state S along each sequence.
"""

import triton
import triton.language as tl

from latechunk.backends.cuda.kernels.common import dot, load, sigmoid, store


@triton.jit
def _unit_heads(
    x, rows, real, head, HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr
):
    channels = tl.arange(0, BLOCK)[None, :]
    y = load(x + (rows * KEY_HEADS + head // (HEADS // KEY_HEADS)) * SIZE + channels, real & (channels < SIZE))
    return y * tl.rsqrt(tl.sum(y * y, 1, keep_dims=True) + 1e-6)


@triton.jit
def prepare_chunks(
    writes, reads, decays, q, k, a, b, rates, tiles,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, CHUNK: tl.constexpr, LEVELS: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """`decays` gets each token's decay since its chunk's start and until its end. CHUNK is 2^LEVELS."""
    tile, head = tiles + 3 * tl.program_id(0), tl.program_id(1)
    origin, length, first = tl.load(tile).to(tl.int64), tl.load(tile + 1), tl.load(tile + 2)
    i, j = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)[None, :]
    rows, real = origin + first + i, first + i < length
    cells = rows * HEADS + head

    shifted = load(a + cells, real) + tl.load(rates + HEADS + head)
    small = tl.exp(-tl.abs(shifted))  # 1 + small would lose a tiny one
    softplus = tl.maximum(shifted, 0.0) + tl.where(small < 1e-3, small * (1 - small / 2), tl.log(1 + small))
    log_decay = tl.where(real, tl.load(rates + head) * softplus, 0.0)
    beta = tl.where(real, sigmoid(load(b + cells, real)), 0.0)
    # Summed directly: as a difference of running sums, a gap would lose its digits after one large decay.
    gaps = tl.cumsum(tl.where(i > j, log_decay, 0.0), 0)
    between = tl.where(i >= j, tl.exp(gaps), 0.0)
    store(decays + 2 * cells, tl.exp(tl.sum(tl.where(i >= j, tl.trans(log_decay), 0.0), 1, keep_dims=True)), real)
    store(decays + 2 * cells + 1, tl.exp(tl.sum(tl.where(i < j, tl.trans(log_decay), 0.0), 1, keep_dims=True)), real)

    keys = _unit_heads(k, rows, real, head, HEADS, KEY_HEADS, SIZE, BLOCK)
    queries = _unit_heads(q, rows, real, head, HEADS, KEY_HEADS, SIZE, BLOCK)
    store(reads + cells * CHUNK + j, dot(queries, tl.trans(keys)) * between, real)
    lower = dot(keys, tl.trans(keys)) * between * beta
    # The inverted diagonal blocks double in size. The shorter power series cancels when keys repeat.
    inverse = tl.where(i == j, 1.0, tl.where((i == j + 1) & (i % 2 == 1), -lower, 0.0))
    for level in tl.static_range(1, LEVELS):
        corner = ((i >> level) == (j >> level) + 1) & ((i >> level) % 2 == 1)
        inverse -= dot(dot(inverse, tl.where(corner, lower, 0.0)), inverse)
    store(writes + cells * CHUNK + j, inverse * tl.trans(beta), real)


@triton.jit
def carry_state(
    out, writes, reads, decays, q, k, v, boundaries,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, VALUE_SIZE: tl.constexpr, CHUNK: tl.constexpr,
    BLOCK: tl.constexpr, STRIP: tl.constexpr,
):  # fmt: skip
    """A program takes one sequence, one head and a strip of its values."""
    sequence, head = boundaries + tl.program_id(0), tl.program_id(1)
    first, stop = tl.load(sequence), tl.load(sequence + 1)
    j, channels = tl.arange(0, CHUNK)[None, :], tl.program_id(2) * STRIP + tl.arange(0, STRIP)[None, :]
    state = tl.zeros((BLOCK, STRIP), tl.float32)
    for start in range(first, stop, CHUNK):
        rows = (start + tl.arange(0, CHUNK)).to(tl.int64)[:, None]
        real, cells = rows < stop, rows * HEADS + head
        places, inside = cells * VALUE_SIZE + channels, real & (channels < VALUE_SIZE)
        since_start, until_end = load(decays + 2 * cells, real), load(decays + 2 * cells + 1, real)
        keys = _unit_heads(k, rows, real, head, HEADS, KEY_HEADS, SIZE, BLOCK)
        written = dot(load(writes + cells * CHUNK + j, real), load(v + places, inside) - since_start * dot(keys, state))
        queries = _unit_heads(q, rows, real, head, HEADS, KEY_HEADS, SIZE, BLOCK)
        output = since_start * dot(queries, state) + dot(load(reads + cells * CHUNK + j, real), written)
        store(out + places, output * SIZE**-0.5, inside)
        # Decays only shrink, so the chunk's whole decay is the least of them.
        state = state * tl.min(tl.where(real, since_start, 1.0)) + dot(tl.trans(keys), written * until_end)
