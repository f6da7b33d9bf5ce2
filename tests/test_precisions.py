"""Reduced precisions on a CPU, older instruction sets, and `fast`."""

import multiprocessing
import shutil
import subprocess
import sys

import numpy as np
import pytest

from latechunk import Embedder, LatechunkError
from latechunk.backends import fastest
from latechunk.backends.cpu.backend import NativeCpu
from latechunk.bundle import Bundle
from latechunk.vectors import FP32_GATE, REDUCED_GATE, row_cosines
from latechunk_bench.speed.engines import has_bf16
from latechunk_export import samples
from tiny import MINILM, TINY


def vectors(embedder, documents=samples.DOCUMENTS):
    return np.concatenate([result.vectors for result in embedder.embed(documents, chunk_size=24)])


@pytest.mark.parametrize(("backend", "precision"), [("cpu", "int8"), ("ort-cpu", "int8"), ("openvino", "bf16")])
def test_trained_weights_pass_the_gate_in_four_scripts(backend, precision, vnni):
    if precision == "bf16" and not has_bf16():
        pytest.skip("this processor has no bf16")
    cosines = row_cosines(vectors(Embedder.load(MINILM, backend, precision)), vectors(Embedder.load(MINILM, "ort-cpu")))
    assert REDUCED_GATE.passes(cosines)
    assert not FP32_GATE.passes(cosines) or precision == "bf16"


@pytest.mark.parametrize("name", TINY)
def test_every_architecture_in_int8_is_the_same_in_any_batch(bundles, embedders, name, vnni):
    embedder = Embedder.load(bundles(name), "cpu", "int8")
    batched = vectors(embedder)
    assert REDUCED_GATE.passes(row_cosines(batched, vectors(embedders(name))))
    alone = Embedder.load(bundles(name), "cpu", "int8", threads=3)
    np.testing.assert_allclose(
        np.concatenate([vectors(alone, [text]) for text in samples.DOCUMENTS]), batched, atol=1e-6
    )


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    ("level", "name"), [("avx2", "modernbert"), ("avx2", "mpnet"), ("avx2", "qwen3_5"), ("avx512", "jina_v2")]
)
def test_older_instruction_sets(bundles, embedders, monkeypatch, level, name, precision):
    monkeypatch.setenv("LATECHUNK_CPU", level)
    embedder = Embedder.load(bundles(name), "cpu", precision)
    assert "vnni" not in embedder.backend.environment()["features"]
    assert not embedder.backend.guards  # without VNNI the products are int16, which needs none
    assert row_cosines(vectors(embedder), vectors(embedders(name))).min() > 0.999999


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind emulates a processor without VNNI")
@pytest.mark.parametrize("backend", ["cpu", "ort-cpu"])
def test_int8_without_vnni(backend):
    folder = Embedder.load(MINILM, backend, "int8").bundle.folder
    load = f"latechunk.Embedder.load({str(folder)!r}, {backend!r}, 'int8', 1)"
    code = f"import latechunk; print({load}.backend.environment())"
    # Another processor repeats the self-check, which is the gate.
    assert (
        "vnni"
        not in subprocess.check_output(["valgrind", "-q", "--tool=none", sys.executable, "-c", code], text=True).lower()
    )


def test_fast_takes_the_quickest_that_passes_and_keeps_to_it(bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("LATECHUNK_CACHE", str(tmp_path / "cache"))
    costs = {("cpu", "int8"): 1, ("ort-cpu", "int8"): 2}
    monkeypatch.setattr(fastest, "_trial", lambda backend, _: costs.get((backend.name, backend.precision), 9))
    means = NativeCpu._means
    monkeypatch.setattr(NativeCpu, "_means", lambda self, *rest: means(self, *rest) + (self.precision == "int8"))
    for _ in range(2):
        backend = Embedder.load(bundle, precision="fast").backend
        assert (backend.name, backend.precision) == ("ort-cpu", "int8")
        costs["cpu", "fp32"] = 0.1
    with pytest.raises(LatechunkError, match="fails the self-check"):
        Embedder.load(bundle, "cpu", "int8")


def test_fast_never_takes_fp8(bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("LATECHUNK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(NativeCpu, "precisions", ("fp16", "fp8"))
    monkeypatch.setattr(fastest, "open_checked", lambda bundle, name, precision, *_, **__: precision)
    monkeypatch.setattr(fastest, "_trial", lambda precision, _: {"fp16": 2, "fp8": 1}[precision])
    assert fastest.open_fastest(Bundle.open(bundle), ["cpu"], 1) == "fp16"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_native_back_end_works_after_a_fork(embedders):
    embedder = embedders("bert", "cpu")
    expected = embedder.embed_queries(["a river"])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((embedder.embed_queries(["a river"]) != expected).any()))
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
