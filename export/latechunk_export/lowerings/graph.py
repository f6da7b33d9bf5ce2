"""A terse way to write ONNX graphs with onnx-ir: `g.Add(x, 1.0)`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from latechunk.weights import Array, WeightsFile

FLOAT, INT64, INT32, BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL
CONTRIB = "com.microsoft"
_IR_VERSION = 10
_STORED_TYPES = {"F32": FLOAT, "I8": ir.DataType.INT8}

# Python ints become int64 constants, and floats float32.
type Operand = ir.Value | Array | int | float | Sequence[int] | None
type Dimensions = Sequence[int | str | None] | None


class Graph:
    def __init__(self, opset: int) -> None:
        self._opsets = {"": opset}
        self._numbers = count()
        self._inputs: list[ir.Value] = []
        self._outputs: list[ir.Value] = []
        self._scopes: list[list[ir.Node]] = [[]]
        self._initializers: dict[object, ir.Value] = {}

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        return partial(self._single, op_type)

    def _single(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.node(op_type, *inputs, **attributes)[0]

    def node(
        self, op_type: str, *inputs: Operand, outputs: int = 1, domain: str = "", **attributes: Any
    ) -> list[ir.Value]:
        self._opsets.setdefault(domain, 1)
        values = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        results = [ir.val(self._name(op_type)) for _ in range(outputs)]
        self._scopes[-1].append(
            ir.node(op_type, values, attributes, domain=domain, outputs=results, name=f"{results[0].name}_node")
        )
        return results

    def constant(self, value: Any, dtype: ir.DataType | None = None) -> ir.Value:
        array = np.asarray(value, dtype.numpy() if dtype else np.float32 if isinstance(value, float) else None)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._initializers:
            name = self._name("constant")
            self._initializers[key] = ir.val(name, const_value=ir.tensor(array, name=name))
        return self._initializers[key]

    def stored(self, file: WeightsFile, name: str) -> ir.Value:
        """A tensor that stays in the weights file."""
        if (key := (file.path.name, name)) not in self._initializers:
            tensor = file.tensors[name]
            external = ir.ExternalTensor(
                file.path.name,
                tensor.offset,
                tensor.size,
                _STORED_TYPES[tensor.dtype],
                shape=ir.Shape(tensor.shape),
                name=name,
            )
            self._initializers[key] = ir.val(name, const_value=external)
        return self._initializers[key]

    def dims(self, *sizes: ir.Value | int) -> ir.Value:
        """A shape from whole numbers and one-element tensors."""
        return self.Concat(*(size if isinstance(size, ir.Value) else [size] for size in sizes), axis=0)

    def input(self, name: str, dtype: ir.DataType, shape: Dimensions) -> ir.Value:
        self._inputs.append(ir.val(name, dtype, shape))
        return self._inputs[-1]

    def output(self, name: str, value: ir.Value, dtype: ir.DataType, shape: Dimensions) -> None:
        result = typed(self.Identity(value), dtype, shape)
        result.name = name
        self._outputs.append(result)

    def parameter(self, dtype: ir.DataType, shape: Dimensions = None, sequence: bool = False) -> ir.Value:
        """An input of a `Loop` or `Scan` body."""
        if sequence:
            return ir.val(self._name("parameter"), type=ir.SequenceType(ir.TensorType(dtype)))
        return ir.val(self._name("parameter"), dtype, shape)

    def body(self, parameters: list[ir.Value], build: Callable[..., list[ir.Value]]) -> ir.Graph:
        """A subgraph. It may use any value made before it, but none made inside it may be used later."""
        self._scopes.append([])
        results = build(*parameters)
        return ir.Graph(parameters, results, nodes=self._scopes.pop(), name=self._name("body"))

    def to_bytes(self) -> bytes:
        graph = ir.Graph(
            self._inputs,
            self._outputs,
            nodes=self._scopes[0],
            initializers=[value for value in self._initializers.values() if value.uses()],
            opset_imports=self._opsets,
            name="latechunk",
        )
        return ir.to_proto(ir.Model(graph, ir_version=_IR_VERSION, producer_name="latechunk")).SerializeToString()

    def _name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"


def typed(value: ir.Value, dtype: ir.DataType, shape: Dimensions = None) -> ir.Value:
    value.dtype = dtype
    if shape is not None:
        value.shape = ir.Shape(shape)
    return value
