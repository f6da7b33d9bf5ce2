"""The vocabulary in which architectures are written. Each call appends one checked operation."""

from dataclasses import dataclass, field
from typing import Any, Literal

from latechunk import operations as ops
from latechunk.errors import LatechunkError
from latechunk_export.checkpoint import Config, Weights
from latechunk_export.tensors import Tensor

_ACTIVATIONS: dict[str, ops.ActivationName] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


def activation_in(config: Config, key: str, default: str) -> ops.ActivationName:
    name = config.need(str, key, default=default)
    if name not in _ACTIVATIONS:
        raise config.unsupported(key)
    return _ACTIVATIONS[name]


def rope_theta(config: Config, *older_keys: str, default: float, section: str | None = None) -> float:
    """The rotary base, from `rope_parameters` or else from the key that older configs use."""
    parameters = config.section("rope_parameters")
    parameters = parameters.section(section) if section else parameters
    for settings in (parameters, config.section("rope_scaling")):
        settings.expect(rope_type="default", type="default")
    return parameters.need(float, "rope_theta", default=config.need(float, *older_keys, default=default))


@dataclass
class Network:
    operations: list[ops.Operation] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def append(self, kind: type[ops.Operation], inputs: list["States"], width: int, **fields: Any) -> "States":
        for key, value in fields.items():
            if isinstance(value, Tensor):
                self.tensors[value.name] = value
                fields[key] = value.name
        self.operations.append(kind(inputs=tuple(x.index for x in inputs), width=width, **fields))
        return States(self, len(self.operations) - 1, width)

    def embed(self, table: Tensor, index: Literal["token", "position"] = "token") -> "States":
        _check_shape(table, table.shape[0], table.shape[-1])
        return self.append(ops.Embed, [], table.shape[1], table=table, index=index)


@dataclass(frozen=True)
class States:
    """A `[tokens, width]` value."""

    network: Network
    index: int
    width: int

    def _then(self, kind: type[ops.Operation], *others: "States", width: int | None = None, **fields: Any) -> "States":
        return self.network.append(kind, [self, *others], width or self.width, **fields)

    def __add__(self, other: "States") -> "States":
        _check_fit(self.width == other.width, f"widths {self.width} and {other.width} are added")
        return self._then(ops.Add, other)

    def __mul__(self, other: "States") -> "States":
        _check_fit(self.width == other.width, f"widths {self.width} and {other.width} are multiplied")
        return self._then(ops.Multiply, other)

    def project(self, weight: Tensor, bias: Tensor | None = None) -> "States":
        _check_shape(weight, weight.shape[0], self.width)
        _check_shape(bias, weight.shape[0])
        return self._then(ops.Linear, width=weight.shape[0], weight=weight, bias=bias)

    def linear(self, layer: Weights, bias: bool) -> "States":
        return self.project(layer["weight"], layer["bias"] if bias else None)

    def project_parts(self, weight: Tensor, bias: Tensor | None, count: int) -> list["States"]:
        """The equal parts of a fused projection, each as a product of its own, which saves a copy."""
        sizes = [weight.shape[0] // count] * count
        biases = bias.split(*sizes) if bias else [None] * count
        return [self.project(part, part_bias) for part, part_bias in zip(weight.split(*sizes), biases, strict=True)]

    def layer_norm(self, layer: Weights, epsilon: float, bias: bool = True) -> "States":
        # Checkpoints converted from TensorFlow say gamma and beta.
        names = ("gamma", "beta") if "gamma" in layer else ("weight", "bias")
        weight, shift = layer[names[0]], layer[names[1]] if bias else None
        _check_shape(weight, self.width)
        _check_shape(shift, self.width)
        return self._then(ops.Norm, centre=True, size=self.width, weight=weight, bias=shift, epsilon=epsilon)

    def rms_norm(self, weight: Tensor, epsilon: float, size: int | None = None) -> "States":
        """With `size`, each head is normalised on its own."""
        size = size or self.width
        _check_shape(weight, size)
        _check_fit(self.width % size == 0, f"a width of {self.width} is divided into heads of {size}")
        return self._then(ops.Norm, centre=False, size=size, weight=weight, bias=None, epsilon=epsilon)

    def activation(self, function: ops.ActivationName) -> "States":
        return self._then(ops.Activation, function=function)

    def rotary(self, heads: int, theta: float, fraction: float = 1.0) -> "States":
        head_size = self.width // heads
        rotated = int(head_size * fraction)
        _check_fit(0 < rotated <= head_size and rotated % 2 == 0, f"{rotated} of {head_size} channels are rotated")
        return self._then(ops.Rotary, head_size=head_size, rotated=rotated, theta=theta)

    def attend(
        self,
        keys: "States",
        values: "States",
        heads: int,
        window: int | None = None,
        slopes: Tensor | None = None,
        relative: Tensor | None = None,
    ) -> "States":
        _check_fit(self.width % heads == 0, f"a width of {self.width} is divided into {heads} heads")
        _check_fit(
            keys.width == values.width and self.width % keys.width == 0 and keys.width % (self.width // heads) == 0,
            f"attention has widths {self.width}, {keys.width} and {values.width}",
        )
        _check_fit(relative is None or relative.shape[0] == heads, f"the position bias is not for {heads} heads")
        key_heads = heads * keys.width // self.width
        return self._then(
            ops.Attention,
            keys,
            values,
            heads=heads,
            key_heads=key_heads,
            window=window,
            slopes=slopes,
            relative=relative,
        )

    def causal_convolution(self, weight: Tensor) -> "States":
        _check_shape(weight, self.width, 1, weight.shape[-1])
        return self._then(ops.CausalConvolution, weight=weight)

    def gated_delta(
        self,
        keys: "States",
        values: "States",
        decay: "States",
        beta: "States",
        key_heads: int,
        log_rate: Tensor,
        rate_bias: Tensor,
    ) -> "States":
        heads = decay.width
        _check_shape(log_rate, heads)
        _check_shape(rate_bias, heads)
        _check_fit(
            beta.width == heads and heads % key_heads == 0 and values.width % heads == 0,
            f"the delta rule has {key_heads} key heads and {heads} value heads",
        )
        return self._then(
            ops.GatedDelta,
            keys,
            values,
            decay,
            beta,
            width=values.width,
            heads=heads,
            key_heads=key_heads,
            key_size=self.width // key_heads,
            log_rate=log_rate,
            rate_bias=rate_bias,
        )


def _check_shape(tensor: Tensor | None, *shape: int) -> None:
    if tensor and tensor.shape != shape:
        raise LatechunkError(f"the weight {tensor.name} has shape {list(tensor.shape)}; the model needs {list(shape)}")


def _check_fit(fits: bool, what: str) -> None:
    if not fits:
        raise LatechunkError(f"the config and the weights do not fit together: {what}")
