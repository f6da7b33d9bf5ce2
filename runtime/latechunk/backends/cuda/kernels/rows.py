"""Kernels in which a program takes `ROWS` rows and `BLOCK` columns."""

import triton
import triton.language as tl

from latechunk.backends.cuda.kernels.common import activate, await_inputs, load, row_numbers, store


@triton.jit
def _columns(BLOCK: tl.constexpr):
    return tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]


@triton.jit
def gather(out, table, indices, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, CHAINED: tl.constexpr):
    await_inputs(CHAINED)
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    source = tl.load(indices + rows).to(tl.int64)
    store(out + rows * WIDTH + columns, load(table + source * WIDTH + columns, columns < WIDTH), columns < WIDTH)


@triton.jit
def quantise(
    out,
    scales,
    x,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
):
    """To fp8, with one scale for each row."""
    await_inputs(CHAINED)
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    y = load(x + rows * STRIDE + columns, columns < WIDTH)
    scale = tl.maximum(tl.max(tl.abs(y), 1, keep_dims=True), 1e-20) / 448
    tl.store(scales + rows, scale)
    store(out + rows * WIDTH + columns, y / scale, columns < WIDTH)


@triton.jit
def span_mean(out, x, spans, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, CHAINED: tl.constexpr):
    """One span for each program, `ROWS` tokens at a time."""
    await_inputs(CHAINED)
    span, columns = tl.program_id(0).to(tl.int64), _columns(BLOCK)
    first, stop = tl.load(spans + 2 * span), tl.load(spans + 2 * span + 1)
    sums = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(first, stop, ROWS):
        rows = (start + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        sums += load(x + rows * WIDTH + columns, (rows < stop) & (columns < WIDTH))
    store(out + span * WIDTH + columns, tl.sum(sums, 0, keep_dims=True) / tl.maximum(stop - first, 1), columns < WIDTH)


@triton.jit
def finish(
    floats,
    integers,
    finite,
    x,
    keep,
    NATIVE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
):
    """The end of the head: the finite flag, tanh, the cut, and both outputs."""
    await_inputs(CHAINED)
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    places, real = rows * WIDTH + columns, columns < WIDTH
    y = load(x + places, real)
    good = tl.sum(tl.abs(y), 1, keep_dims=True) < 1e18
    tl.store(finite + rows, good.to(tl.int8))
    y = tl.where(good, y, 0.0) * load(keep + columns, real)
    y = activate(y, "tanh") if NATIVE else y / tl.maximum(tl.max(tl.abs(y), 1, keep_dims=True), 1e-30)
    tl.store(floats + places, y / tl.maximum(tl.sqrt(tl.sum(y * y, 1, keep_dims=True)), 1e-12), real)
    tl.store(integers + places, ((127 * y + 12582912.0) - 12582912.0).to(tl.int8), real)  # 1.5·2²³ rounds to even
