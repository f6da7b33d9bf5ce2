"""All that happens to a row between two products, in one pass over memory."""

import triton
import triton.language as tl

from latechunk.backends.cuda.kernels.common import activate, await_inputs, load, store


@triton.jit
def _affine(y, weight, bias, channels, SIZE: tl.constexpr):
    y *= load(weight + channels, channels < SIZE)
    if bias is not None:
        y += load(bias + channels, channels < SIZE)
    return y


@triton.jit
def normalise_and_turn(
    y, source, real, position, weight, bias, turns,
    CENTRE: tl.constexpr, EPSILON: tl.constexpr, ROTATED: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A norm if there is a `weight`, then rotary if there are `turns`: each position's cosines and then sines.

    A row of `y` is `SIZE` channels that were read from `source`. Rotary reads each channel's partner from there
    too, which is quicker than passing it between threads.
    """
    channels = tl.arange(0, BLOCK)[None, :]
    if weight is not None:
        mean = 0.0
        if CENTRE:
            mean = tl.sum(y, 1, keep_dims=True) / SIZE
            y = tl.where(real, y - mean, 0.0)
        squares = tl.sum(y * y, 1, keep_dims=True)
        # An infinite variance would quietly give zeros; the difference turns it into NaN.
        scale = tl.rsqrt(squares / SIZE + EPSILON) + (squares - squares)
        y = _affine(y * scale, weight, bias, channels, SIZE)
    if turns is not None:
        half: tl.constexpr = ROTATED // 2
        turned, others = real & (channels < ROTATED), (channels + half) % ROTATED
        partner, angle = load(source + others, turned), turns + position * ROTATED + channels % half
        if weight is not None:
            partner = _affine((partner - mean) * scale, weight, bias, others, SIZE)
        partner = tl.where(channels < half, -partner, partner)
        y = tl.where(channels < ROTATED, y * load(angle, turned) + partner * load(angle + half, turned), y)
    return y


@triton.jit
def transform(
    out, wide, total, x, positions, taps, factor, addend, weight, bias, turns,
    STRIDE: tl.constexpr, FACTOR_STRIDE: tl.constexpr, ADDEND_STRIDE: tl.constexpr, TAPS: tl.constexpr,
    CENTRE: tl.constexpr, EPSILON: tl.constexpr, ROTATED: tl.constexpr, FUNCTION: tl.constexpr,
    FACTOR_FUNCTION: tl.constexpr, WIDTH: tl.constexpr, SIZE: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
):  # fmt: skip
    """FUNCTION(rotary(norm(convolution(x + addend))))·FACTOR_FUNCTION(factor), into `out` and `wide`.

    The sum goes to `total`. Any stage may be absent. A program takes `ROWS` runs of `SIZE` channels.
    `taps` is [lag, WIDTH].
    """
    await_inputs(CHAINED)
    runs: tl.constexpr = WIDTH // SIZE
    program, rows, channels = tl.program_id(0), tl.arange(0, ROWS), tl.arange(0, BLOCK)[None, :]
    if taps is not None:  # one run of many tokens, which share its taps
        tokens, first = program // runs * ROWS + rows, program % runs * SIZE
    else:  # neighbours in memory, which share their token's angles
        tokens, first = (program * ROWS + rows) // runs, (program * ROWS + rows[:, None]) % runs * SIZE
    position = 0
    if positions is not None:
        position = tl.load(positions + tokens)[:, None]  # loaded as a column, it would be read once a channel
    tokens, columns, real = tokens.to(tl.int64)[:, None], first + channels, channels < SIZE

    y = load(x + tokens * STRIDE + columns, real)
    if addend is not None:
        y += load(addend + tokens * ADDEND_STRIDE + columns, real)
    if total is not None:
        store(total + tokens * WIDTH + columns, y, real)
    if taps is not None:
        y *= load(taps + columns, real)
        for lag in tl.static_range(1, TAPS):
            earlier = load(x + (tokens - lag) * STRIDE + columns, real & (position >= lag))
            y += earlier * load(taps + lag * WIDTH + columns, real)
        y = activate(y, "silu")
    source = x + tokens * STRIDE + first
    y = normalise_and_turn(y, source, real, position, weight, bias, turns, CENTRE, EPSILON, ROTATED, SIZE, BLOCK)
    y = activate(y, FUNCTION)
    if factor is not None:
        y *= activate(load(factor + tokens * FACTOR_STRIDE + columns, real), FACTOR_FUNCTION)
    store(out + tokens * WIDTH + columns, y, real)
    if wide is not None:
        store(wide + tokens * WIDTH + columns, y, real)
