"""Flash attention on packed sequences. A program takes one tile of queries and one head."""

import triton
import triton.language as tl

from latechunk.backends.cuda.kernels.common import dot, narrow, store


@triton.jit
def attend(
    out, q, k, v, tiles, slopes, relative,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr, WINDOW: tl.constexpr, REACH: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A row of `tiles` is its sequence's first token and length, and its first query. Spare rows are 0."""
    tile, head = tiles + 3 * tl.program_id(0), tl.program_id(1)
    origin, length, first = tl.load(tile).to(tl.int64), tl.load(tile + 1), tl.load(tile + 2)
    queries, channels = first + tl.arange(0, QUERIES)[:, None], tl.arange(0, BLOCK)[None, :]
    places = (origin + queries) * (HEADS * SIZE) + head * SIZE + channels
    real = (queries < length) & (channels < SIZE)
    own = tl.load(q + places, real, other=0.0)
    key_origin = origin * (KEY_HEADS * SIZE) + head // (HEADS // KEY_HEADS) * SIZE

    start, stop = 0, length
    if WINDOW is not None:
        start, stop = tl.maximum(first - WINDOW, 0), tl.minimum(first + QUERIES + WINDOW, length)
    highest = tl.full((QUERIES, 1), -1e30, tl.float32)
    total, output = tl.zeros((QUERIES, 1), tl.float32), tl.zeros((QUERIES, BLOCK), tl.float32)
    for block in range(start, stop, KEYS):
        keys = block + tl.arange(0, KEYS)
        offsets, present = keys[:, None] * (KEY_HEADS * SIZE) + channels, (keys[:, None] < stop) & (channels < SIZE)
        scores = dot(own, tl.trans(tl.load(k + key_origin + offsets, present, other=0.0))) * SIZE**-0.5
        distance, visible = keys[None, :] - queries, keys[None, :] < stop
        if WINDOW is not None:
            visible = visible & (tl.abs(distance) <= WINDOW)
        if slopes is not None:
            scores -= tl.load(slopes + head) * tl.abs(distance)
        if relative is not None:
            scores += tl.load(
                relative + head * (2 * REACH + 1) + REACH + tl.minimum(tl.maximum(distance, -REACH), REACH)
            )
        scores = tl.where(visible, scores * 1.4426950408889634, -1e30)  # in base 2
        new_highest = tl.maximum(highest, tl.max(scores, 1, keep_dims=True))
        shares, kept = tl.exp2(scores - new_highest), tl.exp2(highest - new_highest)
        values = tl.load(v + key_origin + offsets, present, other=0.0)
        output = output * kept + dot(narrow(shares, v.dtype.element_ty), values)
        total, highest = total * kept + tl.sum(shares, 1, keep_dims=True), new_highest
    store(out + places, output / tl.maximum(total, 1e-30), real)
