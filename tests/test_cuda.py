"""The native CUDA back end without a GPU: interpreted, compiled, and driven against a pretend driver."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from latechunk import Embedder, LatechunkError
from latechunk.backends import gpu, why_unavailable
from latechunk.vectors import REDUCED_GATE, row_cosines
from latechunk_bench.reference import Reference
from latechunk_bench.sources import source_checkpoint
from latechunk_bench.speed.stand_in import stand_in_bundle
from latechunk_export import samples
from tiny import GOLDEN, TINY

triton = pytest.importorskip("triton")
HERE = Path(__file__).parent
INTERPRETED = {"TRITON_INTERPRET": "1"}
SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}
no_gpu = pytest.mark.skipif(why_unavailable("cuda") is None, reason="assumes that there is no GPU")


def test_kernels_match_float64():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--noconftest",
        "--tb=short",
        HERE / "interpreted/check_kernels.py",
    ]
    result = subprocess.run(command, env=os.environ | INTERPRETED, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("name", [*TINY, "pplx-v1-tiny", "pplx-v2-tiny"])
def test_the_whole_walk_passes_the_reduced_gate(embedders, name):
    cpu = embedders(name) if name in TINY else Embedder.load(GOLDEN / name, "ort-cpu")
    documents = [
        [samples.ENGLISH[:130], "", samples.ENGLISH[130:160]],
        ["a"],
        [samples.CHINESE[:15], "b <|chunk_sep|>"],
    ]
    command = [sys.executable, HERE / "interpreted/embed.py", cpu.bundle.folder, "bf16" if name == "modernbert" else ""]
    result = subprocess.run(
        command, env=os.environ | INTERPRETED, input=json.dumps(documents), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    found = {key: np.array(rows) for key, rows in json.loads(result.stdout).items()}
    reference = Reference(cpu.bundle, source_checkpoint(cpu.bundle))
    options = cpu.options(context="late")
    expected = np.concatenate([reference.document(plan, None, options) for plan in cpu.plan(documents, context="late")])
    assert REDUCED_GATE.passes(row_cosines(found["float32"], reference.finish(expected)))
    assert REDUCED_GATE.passes(
        row_cosines(found["queries"], reference.finish(reference.queries(["When is barley planted?"])))
    )
    integers = cpu.embed(documents[:1], context="late", dtype="int8", dimensions=8, window=48)[0].vectors
    assert abs(found["int8"] - integers).max() <= 4


def launches_at_real_shapes(config, precision, capability):
    from latechunk.backends.cuda.calls import Launch
    from latechunk.backends.cuda.constants import Constants
    from latechunk.backends.cuda.real_device import specialisation
    from latechunk.backends.cuda.steps import Steps

    class Unsent(Constants):
        def send(self, parts, dtype="fp32"):
            return replace(super().send([parts[0][:1]]), dtype=dtype)

    bundle = stand_in_bundle(config)
    constants = Unsent(bundle.weights, lambda blocks, rows: 0, 64, 1)
    steps, head = (Steps(constants, each, capability) for each in (precision, "fp32"))
    states = steps.encoder(bundle.program.encoders["document"])
    head.head(bundle.program.head, states.width)
    calls = [*steps.calls, steps.span_means(states), *head.calls]
    return list({specialisation(call): call for call in calls if isinstance(call, Launch)}.values())


def real_config(name):
    if name in ("jina_v2", "mpnet"):
        return TINY[name][0] | {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
    return json.loads((HERE.parent / f"benchmarks/configs/{name}.json").read_text())


_EVERY_SHAPE = [
    pytest.param(
        name, precision, capability, marks=[] if (name, capability) == ("pplx-v2-0.6b", 89) else [pytest.mark.slow]
    )
    for name, precision in [
        ("pplx-v2-0.6b", "fp16"),
        ("pplx-v2-9b", "bf16"),
        ("pplx-v1-0.6b", "bf16"),
        ("modernbert-base", "fp16"),
        ("jina_v2", "fp16"),
        ("mpnet", "fp16"),
    ]
    for capability in SHARED_MEMORY
]


@pytest.mark.parametrize(
    ("name", "precision", "capability"),
    [*_EVERY_SHAPE, pytest.param("pplx-v1-0.6b", "fp8", 90, marks=pytest.mark.slow)],
)
def test_kernels_compile_within_shared_memory(name, precision, capability, tmp_path):
    from latechunk.backends.cuda.real_device import compile_kernel

    for launch in launches_at_real_shapes(real_config(name), precision, capability):
        compiled = compile_kernel(launch, capability)
        assert compiled.metadata.shared <= SHARED_MEMORY[capability], launch.name
        # A launch passes the tensors and then Triton's two scratch pointers.
        parameters = re.search(r"\.entry \w+\((.*?)\)", compiled.asm["ptx"], re.S)[1]
        assert parameters.count(".param") == sum(map(bool, launch.tensors)) + 2, launch.name
        (tmp_path / "kernel.cubin").write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "kernel.cubin"], text=True
        )
        if spilled := int(re.search(r"STACK:(\d+)", usage)[1]):
            print(f"{name} sm_{capability} {launch.name} spills {spilled} bytes")


@no_gpu
def test_it_is_an_error_without_a_gpu_and_never_automatic(bundles, cli, tmp_path):
    with pytest.raises(LatechunkError, match="no NVIDIA GPU"):
        Embedder.load(bundles("bert"), "cuda")
    cli("export", bundles("bert"), "-o", tmp_path / "out", "--target", "cuda")
    assert not Embedder.load(tmp_path / "out").backend.on_gpu


@no_gpu
@pytest.mark.parametrize("precision", ["fp16", "fp8"])
def test_driver_and_cublas_calls_suit_the_bindings(bundles, monkeypatch, precision):
    """No kernel runs here. The real bindings check every argument, and a repeated bucket becomes a graph."""
    from fake_gpu import FakeDriver, fake_cublas
    from latechunk.backends.cuda.backend import NativeCuda
    from latechunk.batching import Batch
    from latechunk.bundle import Bundle, Variant

    driver = FakeDriver(capability=(9, 0))
    monkeypatch.setattr(gpu, "load_driver", lambda: driver)
    products = fake_cublas(monkeypatch)
    backend = NativeCuda(Bundle.open(bundles("bert")), Variant("cuda", precision, {}, exported=False), 1)
    batch = Batch(np.arange(70), np.array([60, 10]), np.array([[0, 60], [60, 70]]))
    counts = []
    for _ in range(3):
        before = Counter(driver.calls), len(products)
        (rows,) = backend.encode([batch], "document", "int8", 16)
        counts.append(((Counter(driver.calls) - before[0])["cuGraphLaunch"], len(products) - before[1]))
    assert rows.values.shape == (2, 16)
    assert counts == [(0, 8), (1, 8), (1, 0)]
    assert set(backend.kernel_seconds(batch)) >= {"product", "attend", "transform"}
