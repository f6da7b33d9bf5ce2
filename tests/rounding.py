"""Running a GPU target's graph on the CPU, with every 16-bit result really rounded to 16 bits."""

import onnx
from onnx import TensorProto, helper, numpy_helper

from latechunk import Embedder
from latechunk.backends.onnxruntime import StandardOnnx
from latechunk.bundle import Variant
from latechunk_export.lowerings import LOWERINGS

_HALF = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _widen(graph, narrow, half):
    """Compute in fp32, and send each value that was 16-bit through that type and back."""
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in _HALF:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
            narrow.add(value.name)
    del graph.value_info[:]
    nodes = []
    for node in graph.node:
        nodes.append(node)
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Scan":
            _widen(attributes["body"].g, narrow, half)
            narrow.update(
                o for o, inner in zip(node.output, attributes["body"].g.output, strict=True) if inner.name in narrow
            )
        elif (
            attributes["to"].i in _HALF
            if node.op_type == "Cast"
            else node.op_type != "Shape" and narrow & set(node.input)
        ):
            if node.op_type == "Cast":
                attributes["to"].i = TensorProto.FLOAT
            name = node.output[0]
            narrow.add(name)
            node.output[0] = f"{name}_exact"
            nodes.append(helper.make_node("Cast", [f"{name}_exact"], [f"{name}_half"], to=half))
            nodes.append(helper.make_node("Cast", [f"{name}_half"], [name], to=TensorProto.FLOAT))
    rebuilt = helper.make_graph(nodes, "", [], [])
    del graph.node[:]
    graph.node.extend(rebuilt.node)


def _widen_constants(graph):
    halves = [tensor for tensor in graph.initializer if tensor.data_type in _HALF]
    for tensor in halves:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("float32"), tensor.name))
    return {tensor.name for tensor in halves}


def _expand_key_masks(graph):
    """ONNX lets a mask broadcast over the queries, but ONNX Runtime's CPU kernel does not."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Attention":
            q, mask, name = node.input[0], node.input[3], node.name
            node.input[3] = f"{name}_mask"
            for step in (
                helper.make_node("Expand", [mask, f"{name}_shape"], [f"{name}_mask"]),
                helper.make_node("Concat", [f"{name}_queries", f"{name}_one"], [f"{name}_shape"], axis=0),
                helper.make_node("Shape", [q], [f"{name}_queries"], start=2, end=3),
                helper.make_node("Constant", [], [f"{name}_one"], value_ints=[1]),
            ):
                graph.node.insert(index, step)


class _Literal(StandardOnnx):
    def _session_options(self, part):
        options = super()._session_options(part)
        options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # keep every cast
        return options


def on_cpu(bundle, target, precision):
    parts = {}
    for part in (*bundle.program.encoders, "head"):
        lowering = LOWERINGS[target](bundle, precision)
        model = onnx.load_from_string(lowering.head() if part == "head" else lowering.encoder(part))
        _widen(
            model.graph,
            _widen_constants(model.graph),
            TensorProto.FLOAT16 if precision == "fp16" else TensorProto.BFLOAT16,
        )
        if target == "tensorrt":
            _expand_key_masks(model.graph)
        parts[part] = f"emulated-{target}-{precision}.{part}.onnx"
        (bundle.folder / parts[part]).write_bytes(model.SerializeToString())
    return Embedder(_Literal(bundle, Variant(target, precision, parts, exported=False), threads=2))
