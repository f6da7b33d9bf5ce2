"""Arithmetic that the kernels share."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# The interpreter neither rounds to nearest when it narrows nor multiplies bf16 correctly.
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def await_inputs(CHAINED: tl.constexpr):
    """Every kernel's first step. A chained kernel is launched before the one ahead of it has finished."""
    if CHAINED:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def narrow(x, TYPE: tl.constexpr):
    """fp32 rounded to the nearest value of `TYPE`."""
    if INTERPRETED and (TYPE == tl.bfloat16 or TYPE == tl.float8e4nv):
        dropped: tl.constexpr = 16 if TYPE == tl.bfloat16 else 20
        bits = x.to(tl.uint32, bitcast=True)
        x = ((bits + (1 << (dropped - 1))) >> dropped << dropped).to(tl.float32, bitcast=True)
    return x.to(TYPE)


@triton.jit
def load(pointers, mask):
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit
def store(pointers, x, mask):
    tl.store(pointers, narrow(x, pointers.dtype.element_ty), mask)


@triton.jit
def dot(a, b, onto=None):
    if INTERPRETED:
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, onto)


@triton.jit
def row_numbers(ROWS: tl.constexpr):
    """This program's rows, as a column. 64-bit, since rows times width can pass 2³¹."""
    return (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]


@triton.jit
def sigmoid(x):
    return 1 / (1 + tl.exp(-x))


@triton.jit
def activate(x, FUNCTION: tl.constexpr):
    if FUNCTION == "gelu":
        x = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    elif FUNCTION == "gelu_tanh":
        x = x * sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
    elif FUNCTION == "silu":
        x = x * sigmoid(x)
    elif FUNCTION == "sigmoid":
        x = sigmoid(x)
    elif FUNCTION == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif FUNCTION == "tanh":
        x = 2 * sigmoid(2 * x) - 1
    return x
