"""From the operation list to calls: one wrapper for each operation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latechunk import operations as ops
from latechunk.backends.arena import round_up
from latechunk.backends.cuda.calls import FP8, ROW_MULTIPLE, Call, Launch, Product, Tensor, power_of_two
from latechunk.backends.cuda.constants import Constants, fp8_scales
from latechunk.backends.cuda.kernels import attention, delta_rule, rows
from latechunk.backends.cuda.passes import Pass, RunNorm
from latechunk.backends.cuda.tiles import attention_tiles, carry_stages

_CHUNK = 64


@dataclass(eq=False)
class Value:
    """An operation's result. Its work waits, so that its only reader can take it over."""

    waiting: Pass
    shared: bool = False  # it has several readers
    in_stream: bool = False  # it is added to, and so is wanted in fp32
    wide: Tensor | None = None


class Steps(ops.Interpreter[Value]):
    def __init__(self, constants: Constants, precision: str, capability: int) -> None:
        self._constants, self._weights, self._capability = constants, constants.weights, capability
        self._fp8, self._half = precision == "fp8", "bf16" if precision == "fp8" else precision
        self._readers: Counter[int] = Counter()
        self._in_stream: set[int] = set()
        self._siblings: dict[tuple[int, ...], list[ops.Linear]] = defaultdict(list)
        self._projected: dict[int, Tensor] = {}
        self.calls: list[Call] = []
        self.tile_sizes: set[int] = set()

    def encoder(self, operations: Sequence[ops.Operation]) -> Tensor:
        added = [source for op in operations if isinstance(op, ops.Add) for source in op.inputs]
        self._in_stream = {id(operations[index]) for index in [*added, -1]}
        self._readers = Counter(id(operations[source]) for op in operations for source in op.inputs)
        for op in operations:
            if isinstance(op, ops.Linear):
                self._siblings[op.inputs].append(op)
        return self.ready(self.walk(operations), "fp32")

    def apply(self, operation: ops.Operation, *inputs: Value) -> Value:
        value = super().apply(operation, *inputs)
        value.shared, value.in_stream = self._readers[id(operation)] > 1, id(operation) in self._in_stream
        return value

    def ready(self, x: Value, dtype: str | None = None) -> Tensor:
        """The value in memory: in `dtype`, or else in whichever type it has."""
        if dtype == "fp32" and x.wide:
            return x.wide
        if x.waiting.stages or dtype not in (None, x.waiting.x.dtype):
            out = Tensor.new(x.waiting.x.width, dtype or ("fp32" if x.in_stream else self._half))
            copy = Tensor.new(out.width, "fp32") if x.in_stream and x.waiting.stages and out.dtype != "fp32" else None
            self.calls.append(x.waiting.launch(out, copy))
            x.wide = copy or (x.waiting.x if x.waiting.x.dtype == "fp32" and not x.waiting.stages else None)
            x.waiting = Pass(out)
        return x.waiting.x

    def _then(self, x: Value, stage: str, setting: Any, size: int | None = None) -> Value:
        if x.shared or not x.waiting.accepts(stage, size):
            tensor = self.ready(x)
            before = Pass(x.wide or tensor)
        else:
            before = x.waiting
        return Value(replace(before, size=size or before.size, **{stage: setting}))

    def _by_rows(self, kernel: Any, width: int, *tensors: Tensor | None, **constants: Hashable) -> None:
        block = power_of_two(width)
        count = min(ROW_MULTIPLE, max(1, 4096 // block))
        constants |= {"WIDTH": width, "ROWS": count, "BLOCK": block}
        self.calls.append(Launch(kernel, tensors, constants, lambda sizes: (sizes.rows // count,), 8))

    def embed(self, op: ops.Embed) -> Value:
        out = Tensor.new(op.width, "fp32")  # the table stays fp32: rounding it costs more than all else
        self._by_rows(rows.gather, op.width, out, self._constants.named(op.table), Tensor(op.index, "i32"))
        return Value(Pass(out))

    def linear(self, op: ops.Linear, x: Value) -> Value:
        """Products that share their input are done as one."""
        if id(op) not in self._projected:
            siblings = self._siblings[op.inputs] or [op]
            self._projected |= zip(map(id, siblings), self._product(siblings, self.ready(x, self._half)), strict=True)
        return Value(Pass(self._projected.pop(id(op))))

    def _product(self, parts: Sequence[ops.Linear], x: Tensor) -> list[Tensor]:
        """Rows of zeros keep each of several parts aligned to 16 bytes, and their whole to a cache line."""
        starts = np.cumsum([0, *(round_up(op.width, 8) for op in parts)]).tolist()
        starts[-1] = round_up(starts[-1], 64) if parts[1:] else parts[0].width
        matrices, biases = [], []
        for op, room in zip(parts, np.diff(starts), strict=True):
            matrices += [self._weights[op.weight], np.zeros((room - op.width, x.width), np.float32)]
            biases.append(np.pad(self._weights[op.bias], (0, room - op.width)) if op.bias else np.zeros(room))
        send, out = self._constants.send, Tensor.new(starts[-1], self._half)
        bias = send(biases, self._half) if any(op.bias for op in parts) else None
        if self._fp8 and out.width >= 64 and out.width % 16 == x.width % 16 == 0:
            rounded, row_scales = Tensor.new(x.width, FP8), Tensor.new(1, "fp32")
            self._by_rows(rows.quantise, x.width, rounded, row_scales, x, STRIDE=x.stride)
            scales = send([fp8_scales(matrix) for matrix in matrices])
            self.calls.append(Product(out, rounded, send(matrices, FP8), bias, row_scales, scales))
        else:
            self.calls.append(Product(out, x, send(matrices, self._half), bias))
        return [out.columns(start, op.width) for start, op in zip(starts, parts, strict=False)]

    def add(self, op: ops.Add, x: Value, y: Value) -> Value:
        """cuBLASLt could add as it writes, but its products with fp32 results take up to twice as long."""
        return self._then(y, "addend", self.ready(x, "fp32"))

    def norm(self, op: ops.Norm, x: Value) -> Value:
        norm = RunNorm(self._constants.named(op.weight), self._constants.named(op.bias), op.centre, op.epsilon)
        if not (x.shared and x.waiting.stages == ["addend"]):
            return self._then(x, "norm", norm, op.size)
        # One launch gives the sum to its other readers and normalises it, so it cannot wait.
        total = Tensor.new(op.width, "fp32")
        normalised = Value(
            replace(x.waiting, total=total, norm=norm, size=op.size), in_stream=id(op) in self._in_stream
        )
        self.ready(normalised)
        x.waiting = Pass(total)
        return normalised

    def activation(self, op: ops.Activation, x: Value) -> Value:
        return self._then(x, "function", op.function)

    def multiply(self, op: ops.Multiply, x: Value, y: Value) -> Value:
        if y.waiting.stages == ["function"]:
            return self._then(x, "factor", (y.waiting.x, y.waiting.function))
        return self._then(x, "factor", (self.ready(y), None))

    def rotary(self, op: ops.Rotary, x: Value) -> Value:
        return self._then(x, "turns", self._constants.turns(op.rotated, op.theta), op.head_size)

    def causal_convolution(self, op: ops.CausalConvolution, x: Value) -> Value:
        by_lag = self._weights[op.weight][:, 0, ::-1].T
        return self._then(x, "taps", (self._constants.send([by_lag]), len(by_lag)))

    def _tiles(self, size: int) -> Tensor:
        self.tile_sizes.add(size)
        return Tensor(f"tiles{size}", "i32")

    def attention(self, op: ops.Attention, q: Value, *others: Value) -> Value:
        own = q.waiting
        if not (own.size == op.head_size and set(own.stages) <= {"norm", "turns"}):
            own = Pass(self.ready(q))
        out, (k, v) = Tensor.new(op.width, self._half), (self.ready(x, self._half) for x in others)
        (tensors, constants), tile = own.head_arguments(), attention_tiles(op, self._capability)
        constants |= {"Q_STRIDE": own.x.stride, "K_STRIDE": k.stride, "V_STRIDE": v.stride}
        constants |= {"HEADS": op.heads, "KEY_HEADS": op.key_heads, "SIZE": op.head_size, "WINDOW": op.window}
        constants |= {"QUERIES": tile.queries, "KEYS": tile.keys, "BLOCK": power_of_two(op.head_size)}
        constants["REACH"] = self._weights[op.relative].shape[1] // 2 if op.relative else 0
        biases = map(self._constants.named, (op.slopes, op.relative))
        tensors = (out, own.x, k, v, self._tiles(tile.queries), *biases, *tensors)
        self.calls.append(
            Launch(
                attention.attend,
                tensors,
                constants,
                lambda sizes: (sizes.tiles(tile.queries), op.heads),
                tile.warps,
                tile.stages,
            )
        )
        return Value(Pass(out))

    def gated_delta(self, op: ops.GatedDelta, *inputs: Value) -> Value:
        # x / sqrt(Σx² + ε) is an RMS norm with a weight of size^-½.
        unit = RunNorm(self._constants.send([np.full(op.key_size, op.key_size**-0.5)]), None, False, 1e-6 / op.key_size)
        q, k = (self.ready(self._then(x, "norm", unit, op.key_size), self._half) for x in inputs[:2])
        v, a, b = map(self.ready, inputs[2:])
        out, strip = Tensor.new(op.width, self._half), min(64, power_of_two(op.value_size))
        prepared = [*(Tensor.new(op.heads * _CHUNK, self._half) for _ in "wr"), Tensor.new(2 * op.heads, "fp32")]
        rates = self._constants.send([-np.exp(self._weights[op.log_rate]), self._weights[op.rate_bias]])
        shape: dict[str, Hashable] = {"HEADS": op.heads, "KEY_HEADS": op.key_heads, "SIZE": op.key_size}
        shape |= {"CHUNK": _CHUNK, "BLOCK": power_of_two(op.key_size)}
        self.calls += [
            Launch(
                delta_rule.prepare_chunks,
                (*prepared, q, k, a, b, rates, self._tiles(_CHUNK)),
                shape | {"LEVELS": _CHUNK.bit_length() - 1, "A_STRIDE": a.stride, "B_STRIDE": b.stride},
                lambda sizes: (sizes.tiles(_CHUNK) * op.heads,),
            ),
            Launch(
                delta_rule.carry_state,
                (out, *prepared, q, k, v, Tensor("boundaries", "i32")),
                shape
                | {
                    "VALUE_SIZE": op.value_size,
                    "V_STRIDE": v.stride,
                    "STRIP": strip,
                    "STAGES": carry_stages(self._capability),
                },
                lambda sizes: (op.heads * -(-op.value_size // strip), sizes.sequences),
            ),
        ]
        return Value(Pass(out))

    def span_means(self, states: Tensor) -> Launch:
        """Its sizes count spans as rows."""
        tensors, width = (Tensor("means", "fp32"), states, Tensor("spans", "i32")), states.width
        constants: dict[str, Hashable] = {"WIDTH": width, "ROWS": 32, "BLOCK": 128}
        return Launch(rows.span_mean, tensors, constants, lambda sizes: (sizes.rows, -(-width // 128)))

    def head(self, head: ops.Head, hidden_size: int) -> None:
        projected = self.ready(self.chain(head.layers, Value(Pass(Tensor("means", "fp32", hidden_size)))))
        outputs = (Tensor("float32", "fp32"), Tensor("int8", "i8"), Tensor("finite", "i8"))
        self._by_rows(
            rows.finish, projected.width, *outputs, projected, Tensor("keep", "fp32"), NATIVE=head.native_int8
        )
