"""Kernels in which a program takes `ROWS` rows and `BLOCK` columns."""

import triton
import triton.language as tl

from latechunk.backends.cuda.kernels.common import activate, load, row_numbers, store


@triton.jit
def _columns(BLOCK: tl.constexpr):
    return tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]


@triton.jit
def gather(out, table, indices, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    source = tl.load(indices + rows).to(tl.int64)
    store(out + rows * WIDTH + columns, load(table + source * WIDTH + columns, columns < WIDTH), columns < WIDTH)


@triton.jit
def elementwise(
    out, x, factor, addend, FUNCTION: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    """FUNCTION(x)·factor + addend; either may be absent."""
    columns = _columns(BLOCK)
    places, real = row_numbers(ROWS) * WIDTH + columns, columns < WIDTH
    y = activate(load(x + places, real), FUNCTION)
    if factor is not None:
        y *= load(factor + places, real)
    if addend is not None:
        y += load(addend + places, real)
    store(out + places, y, real)


@triton.jit
def norm(
    out, wide, total, x, addend, weight, bias,
    CENTRE: tl.constexpr, EPSILON: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The norm of x + addend into `out` and `wide`, and that sum into `total`. A head is a row here."""
    columns = _columns(BLOCK)
    places, real = row_numbers(ROWS) * WIDTH + columns, columns < WIDTH
    y = load(x + places, real)
    if addend is not None:
        y += load(addend + places, real)
        store(total + places, y, real)
    if CENTRE:
        y = tl.where(real, y - tl.sum(y, 1, keep_dims=True) / WIDTH, 0.0)
    squares = tl.sum(y * y, 1, keep_dims=True)
    # An infinite variance would quietly give zeros; the difference turns it into NaN.
    y = y * (tl.rsqrt(squares / WIDTH + EPSILON) + (squares - squares)) * load(weight + columns, real)
    if bias is not None:
        y += load(bias + columns, real)
    store(out + places, y, real)
    if wide is not None:
        store(wide + places, y, real)


@triton.jit
def rotary(
    out, x, positions, turns,
    SIZE: tl.constexpr, ROTATED: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """`turns` holds each position's cosines and then sines."""
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    half: tl.constexpr = ROTATED // 2
    channel, places, real = columns % SIZE, rows * WIDTH + columns, columns < WIDTH
    turned, angle = real & (channel < ROTATED), turns + tl.load(positions + rows) * ROTATED + channel % half
    own, partner = load(x + places, real), load(x + places + tl.where(channel < half, half, -half), turned)
    y = own * load(angle, turned) + tl.where(channel < half, -partner, partner) * load(angle + half, turned)
    store(out + places, tl.where(turned, y, own), real)


@triton.jit
def causal_convolution(
    out, x, positions, weights, TAPS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    """`weights` is [lag, WIDTH]."""
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    position, real = tl.load(positions + rows), columns < WIDTH
    y = tl.zeros((ROWS, BLOCK), tl.float32)
    for lag in tl.static_range(TAPS):
        earlier = load(x + (rows - lag) * WIDTH + columns, real & (position >= lag))
        y += earlier * load(weights + lag * WIDTH + columns, real)
    store(out + rows * WIDTH + columns, activate(y, "silu"), real)


@triton.jit
def quantise(out, scales, x, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """To fp8, with one scale for each row."""
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    y = load(x + rows * WIDTH + columns, columns < WIDTH)
    scale = tl.maximum(tl.max(tl.abs(y), 1, keep_dims=True), 1e-20) / 448
    tl.store(scales + rows, scale)
    store(out + rows * WIDTH + columns, y / scale, columns < WIDTH)


@triton.jit
def span_mean(out, x, spans, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """One span for each program, `ROWS` tokens at a time."""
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
):
    """The end of the head: the finite flag, tanh, the cut, and both outputs."""
    rows, columns = row_numbers(ROWS), _columns(BLOCK)
    places, real = rows * WIDTH + columns, columns < WIDTH
    y = load(x + places, real)
    good = tl.sum(tl.abs(y), 1, keep_dims=True) < 1e18
    tl.store(finite + rows, good.to(tl.int8))
    y = tl.where(good, y, 0.0) * load(keep + columns, real)
    y = activate(y, "tanh") if NATIVE else y / tl.maximum(tl.max(tl.abs(y), 1, keep_dims=True), 1e-30)
    tl.store(floats + places, y / tl.maximum(tl.sqrt(tl.sum(y * y, 1, keep_dims=True)), 1e-12), real)
    tl.store(integers + places, ((127 * y + 12582912.0) - 12582912.0).to(tl.int8), real)  # 1.5·2²³ rounds to even
