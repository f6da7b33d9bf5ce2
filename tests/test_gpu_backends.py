"""The GPU back ends' own logic without a GPU: errors, plan checks, pipelining and splitting."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from latechunk import Document, Embedder, LatechunkError
from latechunk.backends import gpu, ort_cuda, why_unavailable
from latechunk.backends.onnxruntime import import_onnxruntime
from latechunk.backends.tensorrt_library import profiles_for
from latechunk.bundle import Bundle
from latechunk.vectors import row_cosines
from latechunk_export import exporter, samples
from latechunk_export.variants import Request
from rounding import on_cpu

trt = pytest.importorskip("tensorrt_rtx")
from fake_gpu import FakeDriver, fake_engine, like  # noqa: E402

pytestmark = pytest.mark.skipif(why_unavailable("tensorrt") is None, reason="these tests assume that there is no GPU")


@pytest.fixture(scope="module")
def exported(checkpoints, tmp_path_factory):
    request = Request("tensorrt", arch="sm89")
    return exporter.export(
        str(checkpoints("bert")), tmp_path_factory.mktemp("trt"), {"pooling": "mean"}, request
    ).folder


@pytest.fixture
def planned(exported, tmp_path):
    return Bundle.open(shutil.copytree(exported, tmp_path / "planned"))


@pytest.fixture
def driver(planned, monkeypatch):
    """A pretend sm89 on which each of the bundle's plans runs its graph on the CPU."""
    fake, emulated = FakeDriver(), on_cpu(planned, "tensorrt", "fp16").backend
    (variant,) = planned.variants.values()
    parts = {(planned.folder / variant.parts[f"{part}.plan"]).read_bytes(): part for part in ("document", "head")}

    def deserialize(plan):
        return fake_engine(trt, fake, emulated._session(parts[bytes(plan)]), profiles_for(planned))

    runtime = like(trt.Runtime, deserialize_cuda_engine=deserialize)
    monkeypatch.setattr(gpu, "load_driver", lambda: fake)
    monkeypatch.setattr(trt, "Runtime", lambda logger: runtime)
    return fake


def test_without_a_gpu_each_back_end_says_what_is_missing(planned, cli, refused, checkpoints, tmp_path):
    for backend in ("auto", "tensorrt"):
        with pytest.raises(LatechunkError, match="no NVIDIA GPU"):
            Embedder.load(planned.folder, backend)
    with pytest.raises(LatechunkError, match=r"no CUDA provider.*latechunk\[gpu\]"):
        Embedder.load(planned.folder, "ort-cuda")
    assert "no: there is no NVIDIA GPU" in cli("info").out
    refused("export", checkpoints("qwen3_5"), "-o", tmp_path / "out", "--target", "tensorrt", words=["--arch"])
    refused("export", planned.folder, "-o", tmp_path / "out", "--target", "tensorrt", "--arch", "sm90", words=["sm89"])


def test_a_cpu_build_over_the_gpu_build_is_named(monkeypatch):
    monkeypatch.setattr(ort_cuda, "_installed", lambda name: True)
    assert "installed over onnxruntime-gpu" in why_unavailable("ort-cuda")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_never_a_cpu_run(embedders):
    working = embedders("bert", "onnx").backend
    with pytest.raises(LatechunkError, match="CUDAExecutionProvider"):
        ort_cuda.OrtCuda(working.bundle, working.variant, 1)


def test_ort_cuda_binds_and_splits(embedders, monkeypatch):
    ort, working = import_onnxruntime(), embedders("bert", "onnx")
    bind, run = ort.IOBinding.bind_output, ort_cuda.OrtCuda._execute

    def scarce(self, session, names, inputs):
        if "input_ids" in inputs and inputs["input_ids"].size > 514:
            raise RuntimeError("Failed to allocate memory for requested buffer of size 1")
        return run(self, session, names, inputs)

    monkeypatch.setattr(ort.IOBinding, "bind_output", lambda self, name, device: bind(self, name, "cpu"))
    monkeypatch.setattr(ort_cuda.OrtCuda, "provider", ("CPUExecutionProvider", {}))
    monkeypatch.setattr(ort_cuda.OrtCuda, "_execute", scarce)
    embedder = Embedder(ort_cuda.OrtCuda(working.bundle, working.backend.variant, 1))
    for found, expected in zip(
        embedder.embed(samples.DOCUMENTS * 3), working.embed(samples.DOCUMENTS * 3), strict=True
    ):
        np.testing.assert_allclose(found.vectors, expected.vectors, atol=1e-5)


@pytest.mark.parametrize("memory", [1 << 40, 2 << 20])
def test_tensorrt_pipeline(planned, driver, memory):
    embedder, cpu = Embedder.load(planned.folder), Embedder.load(planned.folder, "ort-cpu")
    assert (embedder.backend.name, embedder.backend.precision) == ("tensorrt", "fp16")
    driver.largest_allocation = memory
    many_spans = Document(samples.ENGLISH[:300], [(n % 290, n % 290 + 10) for n in range(5000)])
    for documents in ([*samples.DOCUMENTS * 30, many_spans], [Document(samples.ENGLISH * 2, [(0, 1700)])]):
        for found, expected in zip(embedder.embed(documents), cpu.embed(documents), strict=True):
            assert row_cosines(found.vectors, expected.vectors).min() > 0.9999
    assert bool(driver.refusals) == (memory < 1 << 40)


def test_one_window_that_does_not_fit_is_an_error(planned, driver):
    embedder = Embedder.load(planned.folder)
    embedder.backend._scratch.release()
    driver.largest_allocation = 100_000
    with pytest.raises(LatechunkError, match=r"out of memory .* use a smaller window"):
        embedder.embed([samples.ENGLISH])


@pytest.mark.parametrize("fault", ["truncated", "changed", "graph", "weights", "profiles", "library", "gpu"])
def test_a_stale_or_damaged_plan_is_never_used(planned, driver, monkeypatch, fault):
    ((name, variant),) = planned.variants.items()
    plan = planned.folder / variant.parts["document.plan"]
    if fault in variant.built_for:
        planned.variants[name] = replace(variant, built_for=variant.built_for | {fault: "another"})
        planned.save()
    else:
        plan.write_bytes(plan.read_bytes()[:-8] + (b"" if fault == "truncated" else b"damaged!"))

    def rebuild(bundle, target, precision):
        raise LatechunkError(f"rebuilding {target} {precision}")

    monkeypatch.setattr(exporter, "add_variant", rebuild)
    with pytest.raises(LatechunkError, match="rebuilding tensorrt fp16"):
        Embedder.load(planned.folder)
