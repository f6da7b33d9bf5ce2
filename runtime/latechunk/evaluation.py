"""The operations in plain NumPy, on memory-mapped weights.

This computes the probe vectors that every back end is checked against, so it shares nothing with the
back ends or lowerings. It is meant for a few hundred tokens: attention is dense.
"""

import math
from collections.abc import Callable

import numpy as np

from latechunk import operations as ops
from latechunk.batching import Batch
from latechunk.weights import Array, WeightsFile


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _normal_distribution(x: Array) -> Array:
    """Φ(x). NumPy has no erf; this is formula 7.1.26 of Abramowitz and Stegun, within 1.5e-7."""
    t = 1 / (1 + 0.3275911 / math.sqrt(2) * abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    tail = 0.5 * series * np.exp(-0.5 * x * x)
    return np.where(x < 0, tail, 1 - tail)


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: x * _normal_distribution(x),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
}


class Evaluator(ops.Interpreter[Array]):
    """Values are `[tokens, width]` for sequences of `lengths` laid end to end."""

    def __init__(self, weights: WeightsFile, batch: Batch) -> None:
        self.weights, self._batch, self._positions = weights, batch, batch.positions
        ends = np.cumsum(batch.lengths)
        self._sequences = [slice(end - length, end) for length, end in zip(batch.lengths, ends, strict=True)]

    def embed(self, op: ops.Embed) -> Array:
        return self.weights[op.table][self._batch.ids if op.index == "token" else self._positions]

    def linear(self, op: ops.Linear, x: Array) -> Array:
        y = x @ self.weights[op.weight].T
        return y + self.weights[op.bias] if op.bias else y

    def norm(self, op: ops.Norm, x: Array) -> Array:
        runs = x.reshape(-1, op.size)
        runs = runs - runs.mean(axis=1, keepdims=True) if op.centre else runs
        y = runs / np.sqrt(np.square(runs).mean(axis=1, keepdims=True) + op.epsilon) * self.weights[op.weight]
        return (y + self.weights[op.bias] if op.bias else y).reshape(x.shape)

    def activation(self, op: ops.Activation, x: Array) -> Array:
        return _ACTIVATIONS[op.function](x)

    def add(self, op: ops.Add, x: Array, y: Array) -> Array:
        return x + y

    def multiply(self, op: ops.Multiply, x: Array, y: Array) -> Array:
        return x * y

    def rotary(self, op: ops.Rotary, x: Array) -> Array:
        half = op.rotated // 2
        turns = np.exp(1j * self._positions[:, None, None] * op.theta ** (-np.arange(half) / half)).astype(np.complex64)
        heads = x.reshape(len(x), -1, op.head_size)
        turned = (heads[..., :half] + 1j * heads[..., half : op.rotated]) * turns
        return np.concatenate([turned.real, turned.imag, heads[..., op.rotated :]], axis=2).reshape(x.shape)

    def attention(self, op: ops.Attention, *inputs: Array) -> Array:
        outputs = []
        for sequence in self._sequences:
            length = sequence.stop - sequence.start
            q, k, v = (x[sequence].reshape(length, -1, op.head_size).transpose(1, 0, 2) for x in inputs)
            k, v = (np.repeat(x, op.heads // op.key_heads, axis=0) for x in (k, v))
            scores = q @ k.transpose(0, 2, 1) / math.sqrt(op.head_size)
            distance = np.arange(length) - np.arange(length)[:, None]
            if op.window is not None:
                scores[:, abs(distance) > op.window] = -np.inf
            if op.slopes:
                scores -= self.weights[op.slopes][:, None, None] * abs(distance).astype(np.float32)
            if op.relative:
                reach = self.weights[op.relative].shape[1] // 2
                scores += self.weights[op.relative][:, reach + distance.clip(-reach, reach)]
            shares = np.exp(scores - scores.max(axis=2, keepdims=True))
            outputs.append((shares @ v / shares.sum(axis=2, keepdims=True)).transpose(1, 0, 2).reshape(length, -1))
        return np.concatenate(outputs)

    def causal_convolution(self, op: ops.CausalConvolution, x: Array) -> Array:
        taps = self.weights[op.weight][:, 0, ::-1]
        y = sum(
            np.roll(x, lag, axis=0) * (self._positions >= lag)[:, None] * taps[:, lag] for lag in range(taps.shape[1])
        )
        return _ACTIVATIONS["silu"](np.asarray(y))

    def gated_delta(self, op: ops.GatedDelta, q: Array, k: Array, v: Array, a: Array, b: Array) -> Array:
        q, k = (np.repeat(x.reshape(len(x), op.key_heads, 1, -1), op.heads // op.key_heads, axis=1) for x in (q, k))
        q, k = (x / np.sqrt(np.square(x).sum(axis=3, keepdims=True) + 1e-6) for x in (q, k))
        v = v.reshape(len(v), op.heads, 1, -1)
        decay = np.exp(-np.exp(self.weights[op.log_rate]) * np.logaddexp(0, a + self.weights[op.rate_bias]))
        beta = _sigmoid(b)
        output = np.empty_like(v)
        for sequence in self._sequences:
            state = np.zeros((op.heads, op.key_size, op.value_size), np.float32)
            for t in range(sequence.start, sequence.stop):
                state *= decay[t, :, None, None]
                state += k[t].transpose(0, 2, 1) * (beta[t, :, None, None] * (v[t] - k[t] @ state))
                output[t] = q[t] @ state
        return output.reshape(len(v), -1) / math.sqrt(op.key_size)
