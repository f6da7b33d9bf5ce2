"""The GPU targets' graphs without a GPU: evaluated on the CPU, and compiled by TensorRT-RTX."""

import shutil

import numpy as np
import onnx
import pytest

from latechunk import Embedder, LatechunkError
from latechunk.backends.tensorrt_library import Profile
from latechunk.bundle import Bundle
from latechunk.vectors import FP32_GATE, REDUCED_GATE
from latechunk_bench import parity
from latechunk_bench.reference import Reference
from latechunk_bench.sources import source_checkpoint
from latechunk_export.engines import EngineBuilder
from latechunk_export.lowerings import LOWERINGS
from rounding import on_cpu
from tiny import TINY

TARGETS = ["tensorrt", "ort-cuda"]


def cosines(bundle, target, precision, longest=300):
    embedder, reference = on_cpu(bundle, target, precision), Reference(bundle, source_checkpoint(bundle))
    return np.concatenate([each.cosines for each in parity.built_in_comparisons(embedder, reference, longest)])


@pytest.fixture
def own(bundles, tmp_path):
    return lambda name: Bundle.open(shutil.copytree(bundles(name), tmp_path / name))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", TINY)
def test_graphs_match_pytorch(own, name, target):
    bundle = own(name)
    exact, rounded = cosines(bundle, target, "fp32"), cosines(bundle, target, "bf16")
    assert FP32_GATE.passes(exact)
    assert REDUCED_GATE.passes(rounded)
    assert 1 - rounded.mean() > 100 * (1 - exact.mean())  # the rounding took place
    for precision in ("fp16", "bf16"):
        path = bundle.folder / "typed.onnx"
        path.write_bytes(LOWERINGS[target](bundle, precision).encoder("document"))
        onnx.checker.check_model(path, full_check=True)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("target", TARGETS)
def test_16_bit_graphs_on_trained_weights(target, precision):
    found = cosines(Embedder.load("nomic-ai/modernbert-embed-base", "ort-cpu").bundle, target, precision, 2048)
    print(target, precision, len(found), found.mean(), found.min())
    assert REDUCED_GATE.passes(found)


@pytest.mark.parametrize("name", TINY)
def test_plans_build_with_memory_linear_in_length(own, cli, name):
    pytest.importorskip("tensorrt_rtx")
    folder = own(name).folder
    result = cli("export", folder, "-o", folder, "--target", "tensorrt", "--arch", "sm89")
    assert result.status == 0, result.err
    (variant,) = (each for each in Bundle.open(folder).variants.values() if each.target == "tensorrt")
    assert variant.precision == ("bf16" if name == "qwen3" else "fp16")
    assert variant.built_for["gpu"] == "sm89"
    graph, builder = folder / variant.parts["document"], EngineBuilder("sm89")
    short, long = (builder.build(graph, [Profile(1, length)]).activation_bytes for length in (16_384, 32_768))
    print(name, short, long)
    assert 1.2 * short < long <= 2.5 * short


def test_an_unused_input_fails_the_build(own):
    pytest.importorskip("tensorrt_rtx")
    bundle = own("qwen3")
    # TensorRT parses this graph's `nonpad_kv_seqlen` and drops it, so padding would be attended to.
    lowering = type(
        "Dropped", (LOWERINGS["tensorrt"],), {"opset": 24, "global_attention": LOWERINGS["ort-cuda"].global_attention}
    )
    (bundle.folder / "graph.onnx").write_bytes(lowering(bundle, "fp16").encoder("document"))
    with pytest.raises(LatechunkError, match=r"would ignore an input .*lengths"):
        EngineBuilder("sm89").build(bundle.folder / "graph.onnx", [Profile(2, 64)])
