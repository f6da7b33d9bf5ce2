"""From the operation list to calls: one wrapper for each operation."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from latechunk import operations as ops
from latechunk.backends.cuda.calls import FP8, FP8_LARGEST, ROW_MULTIPLE, Call, Launch, Product, Tensor, narrowed
from latechunk.backends.cuda.kernels import attention, delta_rule, rows
from latechunk.weights import Array, WeightsFile

_CHUNK = 32
_BLOCK_VALUES = 1 << 22  # of a weight, converted and sent at a time

Store: TypeAlias = Callable[[Iterable[Array], int], int]  # blocks of rows and their total count -> an address


def _power_of_two(size: int) -> int:
    return max(16, 1 << (size - 1).bit_length())


@dataclass(eq=False)
class Value:
    """An operation's result. An addition or an activation waits, so that its reader can take it over."""

    tensor: Tensor | None = None
    wide: Tensor | None = None  # a second copy in fp32, for the residual stream
    terms: tuple[Tensor, Tensor] | None = None
    gate: tuple[Tensor, str] | None = None


class Steps(ops.Interpreter[Value]):
    def __init__(self, weights: WeightsFile, store: Store, precision: str, positions: int) -> None:
        self._weights, self._store, self._positions = weights, store, positions
        self._fp8, self._half = precision == "fp8", "bf16" if precision == "fp8" else precision
        self._made: dict[Hashable, Any] = {}
        self._in_stream: set[int] = set()
        self.calls: list[Call] = []
        self.tile_sizes: set[int] = set()

    def encoder(self, operations: Sequence[ops.Operation]) -> Tensor:
        added = [source for op in operations if isinstance(op, ops.Add) for source in op.inputs]
        self._in_stream = {id(operations[index]) for index in [*added, -1]}
        result = self.walk(operations)
        return result.wide or self.ready(result)

    def ready(self, x: Value) -> Tensor:
        if x.tensor is None and x.terms:
            x.tensor = self._elementwise("fp32", x.terms[0], addend=x.terms[1])
        elif x.tensor is None and x.gate:
            x.tensor = self._elementwise(self._half, x.gate[0], function=x.gate[1])
        assert x.tensor
        return x.tensor

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _fixed(self, values: Array, dtype: str = "fp32", divisors: Array | None = None) -> Tensor:
        """Streams a (mapped) array to the device."""
        step = max(1, _BLOCK_VALUES * len(values) // values.size)
        parts = (slice(start, start + step) for start in range(0, len(values), step))
        blocks = (narrowed(values[p] if divisors is None else values[p] / divisors[p, None], dtype) for p in parts)
        return Tensor(self._store(blocks, len(values)), dtype, values.shape[-1])

    def _weight(self, name: str | None, dtype: str = "fp32") -> Tensor | None:
        return None if name is None else self._once((name, dtype), lambda: self._fixed(self._weights[name], dtype))

    def by_rows(
        self,
        kernel: Any,
        width: int,
        *tensors: Tensor | None,
        whole: bool = False,
        each: int = 1,
        **constants: Hashable,
    ) -> None:
        """With `whole`, a program sees all of a row. Each token has `each` rows."""
        block = _power_of_two(width) if whole else min(_power_of_two(width), 256)
        count = min(ROW_MULTIPLE, max(1, 4096 // block))
        constants |= {"WIDTH": width, "ROWS": count, "BLOCK": block}
        self.calls.append(
            Launch(kernel, tensors, constants, lambda sizes: (sizes.rows * each // count, -(-width // block)), 8)
        )

    def _elementwise(
        self, dtype: str, x: Tensor, factor: Tensor | None = None, addend: Tensor | None = None, function: str = ""
    ) -> Tensor:
        out = Tensor.new(x.width, dtype)
        self.by_rows(rows.elementwise, x.width, out, x, factor, addend, FUNCTION=function)
        return out

    def _as_half(self, x: Value) -> Tensor:
        tensor = self.ready(x)
        return tensor if tensor.dtype == self._half else self._once(x, lambda: self._elementwise(self._half, tensor))

    def embed(self, op: ops.Embed) -> Value:
        out = Tensor.new(op.width, "fp32")  # the table stays fp32: rounding it costs more than all else
        self.by_rows(rows.gather, op.width, out, self._weight(op.table), Tensor(op.index, "i32"))
        return Value(out)

    def linear(self, op: ops.Linear, x: Value) -> Value:
        out, inputs, bias = Tensor.new(op.width, self._half), self._as_half(x), self._weight(op.bias, self._half)
        if self._fp8 and op.width >= 64 and op.width % 16 == inputs.width % 16 == 0:
            rounded, row_scales = self._once((x, FP8), lambda: self._quantise(inputs))
            stored = self._weights[op.weight]
            scales = np.maximum(np.maximum(stored.max(axis=1), -stored.min(axis=1)), 1e-20) / FP8_LARGEST
            self.calls.append(
                Product((out, rounded, self._fixed(stored, FP8, scales), bias, row_scales, self._fixed(scales)))
            )
        else:
            self.calls.append(
                Product((out, inputs, self._fixed(self._weights[op.weight], self._half), bias, None, None))
            )
        return Value(out)

    def _quantise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        out, scales = Tensor.new(x.width, FP8), Tensor.new(1, "fp32")
        self.by_rows(rows.quantise, x.width, out, scales, x, whole=True)
        return out, scales

    def norm(self, op: ops.Norm, x: Value) -> Value:
        out = Value(
            Tensor.new(op.width, self._half), Tensor.new(op.width, "fp32") if id(op) in self._in_stream else None
        )
        total, terms = None, x.terms if x.tensor is None else None
        if terms:
            x.tensor = total = Tensor.new(op.width, "fp32")
        tensors = (
            out.tensor,
            out.wide,
            total,
            *(terms or (self.ready(x), None)),
            self._weight(op.weight),
            self._weight(op.bias),
        )
        self.by_rows(
            rows.norm, op.size, *tensors, whole=True, each=op.width // op.size, CENTRE=op.centre, EPSILON=op.epsilon
        )
        return out

    def activation(self, op: ops.Activation, x: Value) -> Value:
        return Value(gate=(self.ready(x), op.function))

    def add(self, op: ops.Add, x: Value, y: Value) -> Value:
        return Value(terms=(x.wide or self.ready(x), y.wide or self.ready(y)))

    def multiply(self, op: ops.Multiply, x: Value, y: Value) -> Value:
        gated, other = (x, y) if x.gate else (y, x)
        source, function = gated.gate or (self.ready(gated), "")
        return Value(self._elementwise(self._half, source, factor=self.ready(other), function=function))

    def rotary(self, op: ops.Rotary, x: Value) -> Value:
        out, key = Tensor.new(op.width, self._half), (op.rotated, op.theta)
        turns = self._once(key, lambda: self._fixed(ops.rotary_table(*key, self._positions)))
        tensors = (out, self.ready(x), Tensor("position", "i32"), turns)
        self.by_rows(rows.rotary, op.width, *tensors, SIZE=op.head_size, ROTATED=op.rotated)
        return Value(out)

    def causal_convolution(self, op: ops.CausalConvolution, x: Value) -> Value:
        out, by_lag = Tensor.new(op.width, self._half), self._weights[op.weight][:, 0, ::-1].T
        tensors = (out, self.ready(x), Tensor("position", "i32"), self._fixed(by_lag))
        self.by_rows(rows.causal_convolution, op.width, *tensors, TAPS=len(by_lag))
        return Value(out)

    def _tiles(self, size: int) -> Tensor:
        self.tile_sizes.add(size)
        return Tensor(f"tiles{size}", "i32")

    def attention(self, op: ops.Attention, *inputs: Value) -> Value:
        out, block = Tensor.new(op.width, self._half), _power_of_two(op.head_size)
        # Sized for the 99 kB of shared memory that sm_89 allows.
        queries, keys = (
            128 if block <= 128 and op.window is None and not op.relative else 64,
            64 if block <= 128 else 32,
        )
        constants: dict[str, Hashable] = {
            "HEADS": op.heads,
            "KEY_HEADS": op.key_heads,
            "SIZE": op.head_size,
            "WINDOW": op.window,
        }
        reach = self._weights[op.relative].shape[1] // 2 if op.relative else 0
        constants |= {"REACH": reach, "QUERIES": queries, "KEYS": keys, "BLOCK": block}
        tensors = (
            out,
            *map(self._as_half, inputs),
            self._tiles(queries),
            self._weight(op.slopes),
            self._weight(op.relative),
        )
        warps = 8 if queries * block >= 8192 else 4
        self.calls.append(
            Launch(attention.attend, tensors, constants, lambda sizes: (sizes.tiles(queries), op.heads), warps)
        )
        return Value(out)

    def gated_delta(self, op: ops.GatedDelta, *inputs: Value) -> Value:
        q, k, v, a, b = map(self.ready, inputs)
        out, strip = Tensor.new(op.width, self._half), min(32, _power_of_two(op.value_size))
        prepared = [Tensor.new(op.heads * width, "fp32") for width in (_CHUNK, _CHUNK, 2)]
        rates = self._fixed(np.concatenate([-np.exp(self._weights[op.log_rate]), self._weights[op.rate_bias]]))
        shape: dict[str, Hashable] = {
            "HEADS": op.heads,
            "KEY_HEADS": op.key_heads,
            "SIZE": op.key_size,
            "CHUNK": _CHUNK,
        }
        shape["BLOCK"] = _power_of_two(op.key_size)
        self.calls += [
            Launch(
                delta_rule.prepare_chunks,
                (*prepared, q, k, a, b, rates, self._tiles(_CHUNK)),
                shape | {"LEVELS": _CHUNK.bit_length() - 1},
                lambda sizes: (sizes.tiles(_CHUNK), op.heads),
            ),
            Launch(
                delta_rule.carry_state,
                (out, *prepared, q, k, v, Tensor("boundaries", "i32")),
                shape | {"VALUE_SIZE": op.value_size, "STRIP": strip},
                lambda sizes: (sizes.sequences, op.heads, -(-op.value_size // strip)),
                warps=8,
            ),
        ]
        return Value(out)

    def span_means(self, states: Tensor) -> Launch:
        """Its sizes count spans as rows."""
        tensors, width = (Tensor("means", "fp32"), states, Tensor("spans", "i32")), states.width
        constants: dict[str, Hashable] = {"WIDTH": width, "ROWS": 32, "BLOCK": 128}
        return Launch(rows.span_mean, tensors, constants, lambda sizes: (sizes.rows, -(-width // 128)))

    def head(self, head: ops.Head, hidden_size: int) -> None:
        projected = self.ready(self.chain(head.layers, Value(Tensor("means", "fp32", hidden_size))))
        outputs = (Tensor("float32", "fp32"), Tensor("int8", "i8"), Tensor("finite", "i8"))
        self.by_rows(
            rows.finish,
            projected.width,
            *outputs,
            projected,
            Tensor("keep", "fp32"),
            whole=True,
            NATIVE=head.native_int8,
        )
