"""Each CUDA kernel in Triton's interpreter against float64. `test_cuda.py` runs this in its own process."""

from dataclasses import replace

import numpy as np
import pytest

from latechunk import operations as ops
from latechunk.backends.cuda.backend import Calls
from latechunk.backends.cuda.calls import FP8, STORAGE, Sizes, Tensor, narrowed, widened
from latechunk.backends.cuda.constants import Constants
from latechunk.backends.cuda.indices import bucket
from latechunk.backends.cuda.interpreter import HostDevice, view
from latechunk.backends.cuda.passes import Pass
from latechunk.backends.cuda.steps import Steps, Value
from latechunk.batching import Batch, tile_table
from latechunk.evaluation import Evaluator

LENGTHS = np.array([1, 31, 32, 33, 1, 63, 64, 65, 127, 129])
TOKENS = int(LENGTHS.sum())
generator = np.random.default_rng(0)
BATCH = Batch(generator.integers(0, 9, TOKENS), LENGTHS, np.array([[0, 1], [1, 33], [5, TOKENS]]))
SHAPES = {
    "table": (130, 40),
    "w": (80, 48),
    "b": (80,),
    "gain": (20,),
    "shift": (20,),
    "taps": (40, 1, 4),
    "heads": (4,),
    "more": (4,),
    "relative": (4, 21),
}
WEIGHTS = {name: generator.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
WEIGHTS["slopes"] = abs(WEIGHTS["heads"]) / 8

_NORM = ops.Norm(inputs=(), width=40, centre=True, size=20, weight="gain", bias="shift", epsilon=1e-5)
_ATTENTION = ops.Attention(inputs=(), width=96, heads=4, key_heads=4, window=None, slopes=None, relative=None)
# name -> the operation, and its inputs' widths
CASES = {
    "tokens": (ops.Embed(inputs=(), width=40, table="table", index="token"), []),
    "positions": (ops.Embed(inputs=(), width=40, table="table", index="position"), []),
    "linear": (ops.Linear(inputs=(), width=80, weight="w", bias="b"), [48]),
    "layer norm": (_NORM, [40]),
    "rms norm": (replace(_NORM, centre=False, bias=None), [40]),
    **{
        name: (ops.Activation(inputs=(), width=300, function=name), [300])
        for name in ops.ActivationName.__value__.__args__
    },
    "add": (ops.Add(inputs=(), width=40), [40, 40]),
    "multiply": (ops.Multiply(inputs=(), width=40), [40, 40]),
    "rotary": (ops.Rotary(inputs=(), width=48, head_size=24, rotated=8, theta=100.0), [48]),
    "convolution": (ops.CausalConvolution(inputs=(), width=40, weight="taps"), [40]),
    "grouped attention": (replace(_ATTENTION, key_heads=2), [96, 48, 48]),
    "window": (replace(_ATTENTION, window=20), [96] * 3),
    "alibi": (replace(_ATTENTION, slopes="slopes"), [96] * 3),
    "relative bias": (replace(_ATTENTION, relative="relative"), [96] * 3),
    "delta rule": (
        ops.GatedDelta(inputs=(), width=160, heads=4, key_heads=2, key_size=12, log_rate="heads", rate_bias="more"),
        [24, 24, 160, 4, 4],
    ),
}


def run(precision, inputs, build):
    """`build(steps, *values)` gives a tensor; its rows come back in fp32."""
    device, sizes, half = HostDevice(), bucket(BATCH), "bf16" if precision == "fp8" else precision

    def upload(values, rows, dtype, fill=0):
        padded = np.pad(values, [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1), constant_values=fill)
        return device.store([narrowed(padded, dtype)], rows)

    steps = Steps(Constants(WEIGHTS, device.store, 130, 1), precision, device.capability)
    out = build(steps, *(Value(Pass(Tensor(upload(x, sizes.rows, half, np.nan), half, x.shape[1]))) for x in inputs))
    calls = Calls(device, steps, steps.span_means(out))
    given = {f"tiles{n}": upload(tile_table(LENGTHS, n), sizes.tiles(n), "i32") for n in steps.tile_sizes}
    given |= {"token": upload(BATCH.ids, sizes.rows, "i32"), "position": upload(BATCH.positions, sizes.rows, "i32")}
    given["boundaries"] = upload(np.cumsum([0, *LENGTHS]), sizes.sequences + 1, "i32", TOKENS)
    given |= {"spans": upload(BATCH.spans, 3, "i32"), "means": device.reserve("means", 12 * out.width)}
    arena = device.reserve("arena", calls.row_bytes * sizes.rows), sizes.rows
    calls.run(calls.calls, sizes, arena, given)
    calls.run([calls.after], Sizes(3), arena, given)
    address = arena[0] + calls._offsets[out.place] * sizes.rows
    result = widened(view(address, (TOKENS, out.width), STORAGE[out.dtype]), out.dtype)
    means = [result[start:end].mean(axis=0, dtype=np.float64) for start, end in BATCH.spans]
    np.testing.assert_allclose(view(given["means"], (3, out.width), "f4"), means, atol=1e-4)
    return result


def exact(operation, *inputs):
    weights = {name: values.astype(np.float64) for name, values in WEIGHTS.items()}
    return Evaluator(weights, BATCH).apply(operation, *(x.astype(np.float64) for x in inputs))


def random_inputs(widths):
    """Values that every format holds exactly."""
    return [
        widened(narrowed(np.random.default_rng(n).normal(size=(TOKENS, w)), "bf16"), "bf16")
        for n, w in enumerate(widths)
    ]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("fp16", 2e-3), ("bf16", 1.2e-2)])
@pytest.mark.parametrize("name", CASES)
def test_operation(name, precision, tolerance):
    operation, widths = CASES[name]
    inputs = random_inputs(widths)
    if name == "delta rule" and precision != "fp32":
        tolerance *= 4  # it rounds the operands of four products in a row
    expected = exact(operation, *inputs)
    found = run(precision, inputs, lambda steps, *values: steps.ready(steps.apply(operation, *values)))
    np.testing.assert_allclose(found, expected, atol=tolerance * expected.std(), rtol=tolerance)


_ROTARY = ops.Rotary(inputs=(), width=40, head_size=20, rotated=8, theta=100.0)
_TWO_HEADS = replace(_ATTENTION, width=40, heads=2, key_heads=2)
_SILU, _MULTIPLY, _ADD, _CONVOLUTION = (CASES[name][0] for name in ("silu", "multiply", "add", "convolution"))
# name -> a formula in terms of `apply`, and the calls that it should become
FUSED = {
    "gated norm": (lambda f, x, y: f(_MULTIPLY, f(_NORM, x), f(_SILU, y)), ["transform"]),
    "convolved norm": (lambda f, x, y: f(_NORM, f(_CONVOLUTION, x)), ["transform"]),
    "normalised sum": (lambda f, x, y: f(_NORM, f(_ADD, x, y)), ["transform"]),
    "turned sum": (lambda f, x, y: f(_ROTARY, f(_NORM, f(_ADD, x, y))), ["transform"] * 2),
    "convolved sum": (lambda f, x, y: f(_CONVOLUTION, f(_ADD, x, y)), ["transform"] * 2),
    "turned norm": (lambda f, x, y: f(_ROTARY, f(_NORM, x)), ["transform"]),
    "out of order": (lambda f, x, y: f(_NORM, f(_ROTARY, f(_CONVOLUTION, x))), ["transform"] * 3),
    "turned queries": (lambda f, x, y: f(_TWO_HEADS, f(_ROTARY, f(_NORM, x)), y, x), ["attend"]),
}


@pytest.mark.parametrize("name", FUSED)
def test_fused_forms(name):
    (formula, calls), inputs = FUSED[name], random_inputs([40, 40])

    def build(steps, x, y):
        out = steps.ready(formula(steps.apply, x, y))
        assert [call.name for call in steps.calls] == calls
        return out

    np.testing.assert_allclose(run("fp32", inputs, build), formula(exact, *inputs), atol=1e-4)


def test_fp8_product():
    import ml_dtypes

    values = np.linspace(-448, 448, 999, dtype=np.float32) ** 3 / 448**2
    assert (widened(narrowed(values, FP8), FP8) == values.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)).all()
    operation, inputs = CASES["linear"][0], random_inputs([48])
    error = run("fp8", inputs, lambda steps, x: steps.ready(steps.linear(operation, x))) - exact(operation, *inputs)
    assert 0.01 < error.std() / exact(operation, *inputs).std() < 0.05  # three bits of mantissa on each side
