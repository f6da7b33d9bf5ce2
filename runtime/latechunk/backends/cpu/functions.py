"""Elementary functions on vectors. Each keeps a NaN, so that the finite check sees it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from latechunk.backends.cpu.language import F32, I32, Value

LOG2_E = math.log2(math.e)
ROUNDER = 1.5 * 2**23  # adding this leaves the nearest whole number in the low bits


def _polynomial(x: Value, function: Callable[[float], float], low: float, high: float, degree: int) -> Value:
    """`function` on [low, high], interpolated at the Chebyshev points."""
    fitted = Chebyshev.interpolate(np.vectorize(function), degree, (low, high)).convert(kind=Polynomial)
    highest, *others = map(float, fitted.coef[::-1])
    result = x.like(highest)
    for coefficient in others:
        result = result.fma(x, coefficient)
    return result


def exp2(x: Value, degree: int = 6) -> Value:
    """2^x for x up to 127; 0 below -126.5. Degree 6 is exact to fp32, and degree 3 to 1e-4."""
    x = x.at_least(-127)
    shifted = x + (ROUNDER + 127)
    fraction = x - (shifted - (ROUNDER + 127))
    return _polynomial(fraction, lambda f: 2**f, -0.5, 0.5, degree) * (shifted.bits(I32) << 23).bits(F32)


def exp(x: Value) -> Value:
    return exp2((x * LOG2_E).at_most(127))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(0 - x))


def softplus(x: Value) -> Value:
    """max(x, 0) + log(1 + e^-|x|), written as t·p(t) so that a tiny result keeps its digits."""
    small = exp(0 - abs(x))
    return small.fma(_polynomial(small, lambda t: math.log1p(t) / t, 0, 1, 8), x.at_least(0))


def gelu(x: Value) -> Value:
    # The logarithm of the normal distribution's tail is nearly a parabola, so a polynomial fits it well.
    tail = exp2(_polynomial(abs(x).at_most(6), lambda t: math.log2(math.erfc(t / math.sqrt(2)) / 2), 0, 6, 9))
    return x * tail.where(x < 0, 1 - tail)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "gelu": gelu,
    "gelu_tanh": lambda x: x * sigmoid((x * x).fma(0.044715, 1) * x * math.sqrt(8 / math.pi)),
    "silu": lambda x: x * sigmoid(x),
    "sigmoid": sigmoid,
    "relu": lambda x: x.at_least(0),
    "tanh": lambda x: sigmoid(x * 2).fma(2, -1),
    "add": lambda x, y: x + y,
    "multiply": lambda x, y: x * y,
}
