"""The target-neutral list of operations that describes a model.

Every value is a `[tokens, width]` matrix, named by the index of the operation that made it. Heads lie
side by side along the width. Fields typed `WeightName` name tensors in the bundle's weights file.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

type WeightName = str
type Role = Literal["document", "query"]
type ActivationName = Literal["gelu", "gelu_tanh", "silu", "sigmoid", "relu", "tanh"]

_KINDS: dict[str, type["Operation"]] = {}


@dataclass(frozen=True, kw_only=True)
class Operation:
    kind: ClassVar[str]
    inputs: tuple[int, ...]
    width: int

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        _KINDS[kind] = cls


@dataclass(frozen=True, kw_only=True)
class Embed(Operation, kind="embed"):
    """Rows of `table`, by token id or by position in the sequence."""

    table: WeightName
    index: Literal["token", "position"]


@dataclass(frozen=True, kw_only=True)
class Linear(Operation, kind="linear"):
    """x · weightᵀ + bias, with `weight` stored as [out, in]."""

    weight: WeightName
    bias: WeightName | None


@dataclass(frozen=True, kw_only=True)
class Norm(Operation, kind="norm"):
    """Layer norm if `centre`, else RMS norm, over each run of `size` channels."""

    centre: bool
    size: int
    weight: WeightName
    bias: WeightName | None
    epsilon: float


@dataclass(frozen=True, kw_only=True)
class Activation(Operation, kind="activation"):
    function: ActivationName


@dataclass(frozen=True, kw_only=True)
class Add(Operation, kind="add"):
    pass


@dataclass(frozen=True, kw_only=True)
class Multiply(Operation, kind="multiply"):
    pass


@dataclass(frozen=True, kw_only=True)
class Rotary(Operation, kind="rotary"):
    """In each head, turn channel j with j + rotated/2 by the angle position · theta^(-2j/rotated)."""

    head_size: int
    rotated: int
    theta: float


def rotary_rates(rotated: int, theta: float) -> NDArray[np.float32]:
    """The angle a position for each pair of channels, rounded to fp32 as in the trained models."""
    exponents = np.arange(0, rotated, 2, dtype=np.float32) / np.float32(rotated)
    return np.reciprocal((theta ** exponents.astype(np.float64)).astype(np.float32))


def rotary_table(rotated: int, theta: float, positions: int) -> NDArray[np.float32]:
    """`[positions, rotated]`: the cosines, then the sines."""
    angles = np.arange(positions, dtype=np.float32)[:, None] * rotary_rates(rotated, theta)
    return np.hstack([np.cos(angles), np.sin(angles)])


@dataclass(frozen=True, kw_only=True)
class Attention(Operation, kind="attention"):
    """Bidirectional attention of (q, k, v) within a sequence, scaled by head_size^-½.

    Query head h reads key head h // (heads / key_heads). With d = key position - query position, at
    most one of these applies: `window` hides keys with |d| > window; `slopes` [heads] adds -slope·|d|;
    `relative` [heads, 2R + 1] adds its column R + clip(d, -R, R).
    """

    heads: int
    key_heads: int
    window: int | None
    slopes: WeightName | None
    relative: WeightName | None

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def biased(self) -> bool:
        return bool(self.slopes or self.relative)


@dataclass(frozen=True, kw_only=True)
class CausalConvolution(Operation, kind="causal_convolution"):
    """silu(Σ_j weight[c, 0, j] · x[t - (taps - 1) + j, c]), with zeros before a sequence's start."""

    weight: WeightName


@dataclass(frozen=True, kw_only=True)
class GatedDelta(Operation, kind="gated_delta"):
    """The gated delta rule on (q, k, v, a, b), from a zero state at each sequence's start.

    q and k are divided by sqrt(Σx² + 1e-6) per head, then q by sqrt(key_size). With
    g = -exp(log_rate) · softplus(a + rate_bias) and β = sigmoid(b), each value head runs
    S ← exp(g)·S;  S ← S + k ⊗ β(v - Sᵀk);  output Sᵀq.
    """

    heads: int
    key_heads: int
    key_size: int
    log_rate: WeightName
    rate_bias: WeightName

    @property
    def value_size(self) -> int:
        return self.width // self.heads


@dataclass(frozen=True)
class Head:
    """What follows the segment mean: a chain of `layers`, then `tanh` if int8 is the model's own."""

    layers: list[Operation] = field(default_factory=list)
    native_int8: bool = False


@dataclass(frozen=True)
class Program:
    """A whole model. There is a "query" encoder only where queries use other weights."""

    encoders: dict[Role, list[Operation]]
    head: Head

    @property
    def hidden_size(self) -> int:
        return self.encoders["document"][-1].width

    @property
    def dimensions(self) -> int:
        return self.head.layers[-1].width if self.head.layers else self.hidden_size

    def encoder_for(self, role: Role) -> Role:
        return role if role in self.encoders else "document"

    def to_json(self) -> dict[str, Any]:
        def dump(operations: list[Operation]) -> list[dict[str, Any]]:
            return [{"kind": operation.kind, **asdict(operation)} for operation in operations]

        return {
            "encoders": {role: dump(operations) for role, operations in self.encoders.items()},
            "head": {"layers": dump(self.head.layers), "native_int8": self.head.native_int8},
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Program":
        def load(kind: str, inputs: list[int], **fields: Any) -> Operation:
            return _KINDS[kind](inputs=tuple(inputs), **fields)

        return cls(
            {role: [load(**entry) for entry in entries] for role, entries in content["encoders"].items()},
            Head([load(**entry) for entry in content["head"]["layers"]], content["head"]["native_int8"]),
        )


class Interpreter[Value]:
    """Walks operations. A subclass has a method per `kind`, which takes the operation and its inputs."""

    index = 0  # of the operation that `walk` is applying

    def apply(self, operation: Operation, *inputs: Value) -> Value:
        return getattr(self, operation.kind)(operation, *inputs)

    def walk(self, operations: Sequence[Operation]) -> Value:
        """The last operation's value. Every other value is dropped after its last use."""
        last_use = {source: index for index, op in enumerate(operations) for source in op.inputs}
        values: dict[int, Value] = {}
        for index, operation in enumerate(operations):
            self.index = index
            values[index] = self.apply(operation, *(values[source] for source in operation.inputs))
            for source in set(operation.inputs):
                if last_use[source] == index:
                    del values[source]
        return values[len(operations) - 1]

    def chain(self, operations: Sequence[Operation], value: Value) -> Value:
        for operation in operations:
            value = self.apply(operation, value)
        return value
