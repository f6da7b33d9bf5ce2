"""Flash attention on packed sequences. A program takes one tile of queries and one head."""

import triton
import triton.language as tl

from latechunk.backends.cuda.kernels.common import await_inputs, dot, load, narrow, store
from latechunk.backends.cuda.kernels.transform import normalise_and_turn


@triton.jit
def attend(
    out, q, k, v, tiles, slopes, relative, weight, bias, turns,
    Q_STRIDE: tl.constexpr, K_STRIDE: tl.constexpr, V_STRIDE: tl.constexpr,
    CENTRE: tl.constexpr, EPSILON: tl.constexpr, ROTATED: tl.constexpr,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, WINDOW: tl.constexpr, REACH: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, BLOCK: tl.constexpr, CHAINED: tl.constexpr,
):  # fmt: skip
    """A row of `tiles` is its sequence's first token and length, and its first query. Spare rows are 0.

    Queries are read once, so their norm and rotary (`weight`, `bias`, `turns`) happen here.
    """
    await_inputs(CHAINED)
    tile, head = tiles + 3 * tl.program_id(0), tl.program_id(1)
    origin, length, first = tl.load(tile).to(tl.int64), tl.load(tile + 1), tl.load(tile + 2)
    if length == 0:
        return
    queries, channels = first + tl.arange(0, QUERIES)[:, None], tl.arange(0, BLOCK)[None, :]
    source, real = q + (origin + queries) * Q_STRIDE + head * SIZE, (queries < length) & (channels < SIZE)
    own = load(source + channels, real)
    own = normalise_and_turn(own, source, real, queries, weight, bias, turns, CENTRE, EPSILON, ROTATED, SIZE, BLOCK)
    own = narrow(own, k.dtype.element_ty)
    shared = head // (HEADS // KEY_HEADS) * SIZE
    k, v, lanes = k + origin * K_STRIDE + shared, v + origin * V_STRIDE + shared, tl.arange(0, KEYS)

    start, stop = 0, length
    if WINDOW is not None:
        start, stop = tl.maximum(first - WINDOW, 0), tl.minimum(first + QUERIES + WINDOW, length)
    rate: tl.constexpr = 1.4426950408889634 * SIZE**-0.5  # from an unscaled score to an exponent of 2
    # Hidden keys score -inf. The highest score starts finite, so that a row with none visible yet gives no NaN.
    highest = tl.full((QUERIES, 1), -1e30, tl.float32)
    total, output = tl.zeros((QUERIES, 1), tl.float32), tl.zeros((QUERIES, BLOCK), tl.float32)
    for block in range(start, stop, KEYS):
        keys, row = block + lanes, tl.cast(block, tl.int64)
        present = (keys[:, None] < stop) & (channels < SIZE)
        scores = dot(own, tl.trans(tl.load(k + row * K_STRIDE + (lanes[:, None] * K_STRIDE + channels), present, 0.0)))
        distance = keys[None, :] - queries
        if slopes is not None:
            scores -= tl.load(slopes + head) * SIZE**0.5 * tl.abs(distance)
        if relative is not None:
            column = REACH + tl.minimum(tl.maximum(distance, -REACH), REACH)
            scores += tl.load(relative + head * (2 * REACH + 1) + column) * SIZE**0.5
        if WINDOW is not None:
            scores = tl.where((keys[None, :] < stop) & (tl.abs(distance) <= WINDOW), scores, -float("inf"))
        elif block + KEYS > stop:
            scores = tl.where(keys[None, :] < stop, scores, -float("inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 1, keep_dims=True) * rate)
        shares, kept = tl.exp2(scores * rate - new_highest), tl.exp2(highest - new_highest)
        values = tl.load(v + row * V_STRIDE + (lanes[:, None] * V_STRIDE + channels), present, 0.0)
        output = dot(narrow(shares, v.dtype.element_ty), values, output * kept)
        total, highest = total * kept + tl.sum(shares, 1, keep_dims=True), new_highest
    store(out + (origin + queries) * (HEADS * SIZE) + head * SIZE + channels, output * (1 / total), real)
