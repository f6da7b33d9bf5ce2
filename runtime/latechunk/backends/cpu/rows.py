"""Kernels that work a row at a time. Operands are listed in each docstring, with the output first."""

import operator
from collections.abc import Callable

from latechunk.backends.cpu.compiler import Kernel
from latechunk.backends.cpu.functions import FUNCTIONS, ROUNDER
from latechunk.backends.cpu.language import F32, I8, I16, I32, I64, Pointer, Value, Variable
from latechunk.quantised import INT16_LENGTH, rotation_size

SCALE_BYTES = 64  # after each quantised row; keeps the rows aligned


def total(k: Kernel, size: int, term: Callable[[Value, int], Value]) -> Value:
    """The sum of `term(start, lanes)` over `size` channels."""
    wide = 4 * k.lanes  # four independent sums hide the latency of an addition
    sums = {lanes: Variable(k.constant(0, F32, lanes)) for lanes in (wide, size % wide) if 0 < lanes <= size}
    for start, lanes in k.runs(size, wide):
        sums[lanes].value += term(start, lanes)
    first, *rest = (each.value.fold(operator.add) for each in sums.values())
    return first + rest[0] if rest else first


def gather(k: Kernel, width: int) -> None:
    """out, table, int64 row numbers."""
    for row in k.range(k.rows):
        source = k.operand(1) + k.operand(2, I64)[row] * width
        for start, lanes in k.runs(width, k.lanes):
            k.operand(0)[row * width + start] = source.load(start, lanes)


def elementwise(k: Kernel, width: int, function: str, arity: int) -> None:
    """out, then the inputs."""
    out, *inputs = (k.operand(index) for index in range(1 + arity))
    for row in k.range(k.rows):
        for start, lanes in k.runs(width, 2 * k.lanes):
            out[row * width + start] = FUNCTIONS[function](*(x.load(row * width + start, lanes) for x in inputs))


def norm(k: Kernel, width: int, size: int, centre: bool, biased: bool, epsilon: float) -> None:
    """out, x, weight, bias."""
    outs, xs, weight, bias = map(k.operand, range(4))

    def normalise(out: Pointer, x: Pointer) -> None:
        mean = total(k, size, x.load) / size if centre else k.constant(0)
        squares = total(k, size, lambda start, lanes: (d := x.load(start, lanes) - mean) * d)
        # An infinite variance would quietly give zeros; the difference turns it into NaN.
        scale = 1 / (squares / size + epsilon).intrinsic("sqrt") + (squares - squares)
        for start, lanes in k.runs(size, k.lanes):
            y = (x.load(start, lanes) - mean) * scale * weight.load(start, lanes)
            out[start] = y + bias.load(start, lanes) if biased else y

    for run in k.range(k.rows * width, step=size):
        normalise(outs + run, xs + run)


def rotary(k: Kernel, width: int, head_size: int, rotated: int) -> None:
    """out, x, positions, a table with each position's cosines and then sines."""
    outs, xs, half = k.operand(0), k.operand(1), rotated // 2
    for row in k.range(k.rows):
        turns = k.operand(3) + k.operand(2, I64)[row] * rotated
        for head in k.range(width, step=head_size):
            out, x = outs + (row * width + head), xs + (row * width + head)
            for start, lanes in k.runs(half, k.lanes):
                cos, sin = turns.load(start, lanes), turns.load(start + half, lanes)
                first, second = x.load(start, lanes), x.load(start + half, lanes)
                out[start], out[start + half] = first * cos - second * sin, second * cos + first * sin
            for start, lanes in k.runs(head_size - rotated, k.lanes):
                out[start + rotated] = x.load(start + rotated, lanes)


def causal_convolution(k: Kernel, width: int, taps: int) -> None:
    """out, x, positions, weights as [lag, width]."""
    out, x, weights = k.operand(0), k.operand(1), k.operand(3)
    for row in k.range(k.rows):
        lags = (k.operand(2, I64)[row] + 1).at_most(taps)
        for start, lanes in k.runs(width, 4 * k.lanes):
            y = Variable(k.constant(0, F32, lanes))
            for lag in k.range(lags):
                y.value = x.load((row - lag) * width + start, lanes).fma(
                    weights.load(lag * width + start, lanes), y.value
                )
            out[row * width + start] = FUNCTIONS["silu"](y.value)


def quantise(k: Kernel, width: int) -> None:
    """out (int8 values plus 128, then the row's fp32 scale), x, channel factors. See `latechunk.quantised`."""
    xs, factors, size = k.operand(1), k.operand(2), rotation_size(width)
    for row in k.range(k.rows):
        x, out = xs + row * width, k.operand(0, I8) + row * (width + SCALE_BYTES)
        largest = Variable(k.constant(0, I32, size))  # as bits, among which NaN is largest
        for start in k.range(width, step=size):
            y = x.load(start, size) * factors.load(start, size)
            for step in (1 << level for level in range(size.bit_length() - 1)):  # the Hadamard butterfly
                signs = k.constant([-1.0 if lane & step else 1.0 for lane in range(size)])
                y = y.fma(signs, y.shuffle([lane ^ step for lane in range(size)]))
            k.work[start] = y
            largest.value = largest.value.at_least(abs(y).bits(I32))
        scale = largest.value.fold(Value.at_least).bits(F32).at_least(1e-30) / 127
        (out + width).of(F32)[0], inverse = scale, 1 / scale
        for start, lanes in k.runs(width, k.lanes):
            out[start] = k.work.load(start, lanes).fma(inverse, ROUNDER + 128).bits(I32).to(I8)


def quantise_finely(k: Kernel, width: int) -> None:
    """As `quantise`, to int16."""
    xs, factors = k.operand(1), k.operand(2)

    def quantise_row(out: Pointer, x: Pointer) -> None:
        def scaled(start: Value, lanes: int) -> Value:
            return x.load(start, lanes) * factors.load(start, lanes)

        length = total(k, width, lambda start, lanes: (y := scaled(start, lanes)) * y).intrinsic("sqrt")
        scale = length.at_least(1e-15) / INT16_LENGTH
        (out + width).of(F32)[0], inverse = scale, 1 / scale
        for start, lanes in k.runs(width, k.lanes):
            out[start] = scaled(start, lanes).fma(inverse, ROUNDER).bits(I32).to(I16)

    for row in k.range(k.rows):
        quantise_row(k.operand(0, I16) + row * (width + SCALE_BYTES // 2), xs + row * width)


def column(k: Kernel, width: int, channel: int) -> None:
    """out (one value a row), x."""
    for row in k.range(k.rows):
        k.operand(0)[row] = k.operand(1)[row * width + channel]


def span_mean(k: Kernel, width: int) -> None:
    """out, x, int64 spans. The task's part is the span."""
    first, stop = (k.operand(2, I64)[k.part * 2 + side] for side in (0, 1))
    for start, lanes in k.runs(width, 4 * k.lanes):
        sums = Variable(k.constant(0, F32, lanes))
        for row in k.range(stop, first):
            sums.value += k.operand(1).load(row * width + start, lanes)
        k.operand(0)[k.part * width + start] = sums.value / (stop - first).to(F32)
