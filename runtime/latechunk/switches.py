"""Finding the neurons that decide which tokens become attention sinks.

Some models turn a few ordinary tokens of each text into sinks: one layer multiplies their state's length by a
hundred, and what they end as has little to do with the token. The choice is nearly a step function of a few
neurons' gates. Rounding noise from any earlier layer can carry a token that is close to the step across it, so
a small mean error hides a few tokens that are wholly wrong.
"""

from dataclasses import dataclass

import numpy as np

from latechunk import operations as ops
from latechunk.batching import Batch
from latechunk.evaluation import Evaluator
from latechunk.weights import Array, WeightsFile

_JUMP = 10  # a sink's state grows by at least this factor in one addition
_SHARE = 0.4  # a switch alone writes this share of a sink's length, beyond what it writes to other tokens
_CLOSED = -0.5  # below this, a gate passes almost nothing


@dataclass(frozen=True)
class Switch:
    """One channel of an activation's input. A token is undecided while that is between `low` and `high`."""

    operation: int
    channel: int
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Survey:
    states: Array  # [tokens, hidden], in fp32
    switches: list[Switch]
    depth: int  # the number of operations after which every sink is decided; 0 if there are none


def survey(weights: WeightsFile, operations: list[ops.Operation], batch: Batch) -> Survey:
    """Run an encoder in NumPy, and a second time if it makes sinks, to see what made them."""
    growth = _Growth(weights, batch)
    states = growth.walk(operations)
    if not growth.sinks:
        return Survey(states, [], 0)
    depth = max(growth.sinks) + 1
    finder = _Finder(weights, batch, operations, growth)
    finder.walk(operations[:depth])
    return Survey(states, finder.switches, depth)


class _Reader(Evaluator):
    def linear(self, op: ops.Linear, x: Array) -> Array:
        y = x @ self.weights.copy(op.weight).T  # mapped pages would stay in this process's memory
        return y + self.weights[op.bias] if op.bias else y


class _Growth(_Reader):
    """Notes the tokens whose state jumps, but for a sequence's ends: sinks by position are never in doubt."""

    def __init__(self, weights: WeightsFile, batch: Batch) -> None:
        super().__init__(weights, batch)
        self._inside = (batch.positions > 0) & (batch.positions < np.repeat(batch.lengths, batch.lengths) - 1)
        self.lengths: dict[int, Array] = {}  # by addition: of each token's state before it
        self.sinks: dict[int, Array] = {}  # by addition: whether each token jumps there

    def add(self, op: ops.Add, x: Array, y: Array) -> Array:
        before, after = (np.linalg.norm(state, axis=1) for state in (x, x + y))
        self.lengths[self.index] = before
        if (jumps := self._inside & (after > _JUMP * np.maximum(before, np.median(after)))).any():
            self.sinks[self.index] = jumps
        return x + y


class _Finder(_Reader):
    """Looks at each activation → (multiply →) linear → add, for channels that write much more to future sinks."""

    def __init__(self, weights: WeightsFile, batch: Batch, operations: list[ops.Operation], growth: _Growth) -> None:
        super().__init__(weights, batch)
        self._operations, self._growth = operations, growth
        self._gate = (-1, np.empty(0))  # the latest activation's index and input
        self.switches: list[Switch] = []

    def activation(self, op: ops.Activation, x: Array) -> Array:
        self._gate = self.index, x
        return super().activation(op, x)

    def linear(self, op: ops.Linear, x: Array) -> Array:
        (index, gate), lengths = self._gate, self._growth.lengths.get(self.index + 1)
        source = self._operations[op.inputs[0]]
        if lengths is not None and index in (source.inputs if isinstance(source, ops.Multiply) else op.inputs):
            shares = abs(x) * np.linalg.norm(self.weights.copy(op.weight), axis=0) / lengths[:, None]
            for sinks in (sinks for addition, sinks in self._growth.sinks.items() if addition > self.index):
                excess = np.median(shares[sinks], axis=0) - np.median(shares[~sinks], axis=0)
                if excess[channel := int(excess.argmax())] > _SHARE:
                    self.switches.append(Switch(index, channel, _CLOSED, float(np.median(gate[sinks, channel])) / 2))
        return super().linear(op, x)
