"""The gated delta rule as its plain recurrence. A task is one sequence and one strip of a head's values."""

from latechunk.backends.cpu.compiler import Kernel
from latechunk.backends.cpu.functions import exp, sigmoid, softplus
from latechunk.backends.cpu.language import F32, I64, Pointer, Value, Variable
from latechunk.backends.cpu.rows import total


def strip_size(value_size: int) -> int:
    """Columns of the state are independent, and a strip of them stays in the first-level cache."""
    return 64 if value_size % 64 == 0 else value_size


def gated_delta(k: Kernel, heads: int, key_heads: int, key_size: int, value_size: int) -> None:
    """out, q, k, v, a, b, int64 sequence boundaries, each head's -exp(log rate) and then rate bias."""
    out, queries, keys, values, a, b = map(k.operand, range(6))
    boundaries, rates, strip, state = k.operand(6, I64), k.operand(7), strip_size(value_size), k.work
    strips = heads * value_size // strip
    sequence, column = k.part / strips, k.part % strips * strip
    head, zero = column / value_size, k.constant(0, F32, strip)

    def inverse_length(x: Pointer) -> Value:
        return 1 / (total(k, key_size, lambda start, lanes: (y := x.load(start, lanes)) * y) + 1e-6).intrinsic("sqrt")

    for row in k.range(key_size):
        state[row * strip] = zero
    for token in k.range(boundaries[sequence + 1], boundaries[sequence]):
        key_place = (token * key_heads + head / (heads // key_heads)) * key_size
        query, key, place = queries + key_place, keys + key_place, token * (heads * value_size) + column
        decay = exp(rates[head] * softplus(a[token * heads + head] + rates[head + heads]))
        key_scale, recalled, output = inverse_length(key), Variable(zero), Variable(zero)
        for row in k.range(key_size):
            recalled.value = state.load(row * strip, strip).fma(key[row], recalled.value)
        error = values.load(place, strip) - recalled.value * (decay * key_scale)
        written = error * (sigmoid(b[token * heads + head]) * key_scale)
        for row in k.range(key_size):
            state[row * strip] = updated = written.fma(key[row], state.load(row * strip, strip) * decay)
            output.value = updated.fma(query[row], output.value)
        out[place] = output.value * (inverse_length(query) * key_size**-0.5)
