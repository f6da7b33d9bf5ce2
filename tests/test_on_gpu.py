"""Parity on a real GPU (`make test-gpu`). These need no network and no trained weights."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from latechunk import Embedder
from latechunk.backends import why_unavailable
from latechunk.vectors import REDUCED_GATE, row_cosines
from latechunk_bench import parity
from latechunk_bench.random_weights import write_random_checkpoint
from latechunk_bench.reference import Reference
from latechunk_bench.texts import built_in_corpus
from tiny import GOLDEN, TINY

pytestmark = pytest.mark.gpu
CONFIGS = Path(__file__).parents[1] / "benchmarks/configs"
sys.modules["fla"] = None  # transformers would hand the reference's CPU tensors to its GPU kernels


@pytest.fixture(params=["cuda", "tensorrt", "ort-cuda"])
def backend(request):
    if reason := why_unavailable(request.param):
        pytest.skip(reason)
    return request.param


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", TINY)
def test_matches_pytorch(backend, checkpoints, name, precision):
    embedder = Embedder.load(checkpoints(name), backend, precision, **TINY[name][1])
    for each in parity.built_in_comparisons(embedder, Reference(embedder.bundle, checkpoints(name)), 500):
        assert REDUCED_GATE.passes(each.cosines), (each.label, each.worst)


@pytest.mark.parametrize("name", ["pplx-v1-tiny", "pplx-v2-tiny"])
def test_golden_vectors_in_many_batches(backend, name):
    cases = [
        case for case in json.loads((GOLDEN / name / "expected.json").read_text()) if case["task"] == "document"
    ] * 200
    results = Embedder.load(GOLDEN / name, backend).embed([case["chunks"] for case in cases])
    expected = np.tanh(np.concatenate([case["pre_tanh"] for case in cases]))
    assert REDUCED_GATE.passes(row_cosines(np.concatenate([result.vectors for result in results]), expected))


@pytest.mark.parametrize("name", ["modernbert-base", "pplx-v1-0.6b", "pplx-v2-0.6b", "pplx-v2-9b"])
def test_real_head_sizes_match_pytorch(backend, name, tmp_path):
    """Kernels and their tiles differ with the size of a head. Two layers hold one of each kind."""
    config = json.loads((CONFIGS / f"{name}.json").read_text())
    sizes = config.get("text_config", config)
    sizes |= {"num_hidden_layers": 2, "vocab_size": 4096, "intermediate_size": 1152}
    declared = {}
    if "layer_types" in sizes:
        sizes["layer_types"] = ["linear_attention", "full_attention"]
    elif name == "modernbert-base":
        sizes |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1)
        declared = TINY["modernbert"][1]
    embedder = Embedder.load(write_random_checkpoint(config, tmp_path), backend, **declared)
    reference = Reference(embedder.bundle, tmp_path)
    documents = built_in_corpus()[:5]
    each = parity.compare_documents(embedder, reference, name, documents, context="late", chunk_size=16)
    assert REDUCED_GATE.passes(each.cosines), each.worst


@pytest.mark.parametrize("name", ["modernbert", "qwen3_5"])
def test_threads_and_batches_do_not_change_a_vector(backend, bundles, name):
    documents = built_in_corpus(gpu=True)[:100]
    expected = Embedder.load(bundles(name), "onnx", threads=2).embed(documents, window=500)
    embedders = [Embedder.load(bundles(name), backend) for _ in range(2)]

    def check(number):
        chosen = slice(number, None, 1 + number % 5 * 9)
        found = embedders[number % 2].embed(documents[chosen], window=500)
        return row_cosines(*(np.concatenate([each.vectors for each in side]) for side in (found, expected[chosen])))

    with ThreadPoolExecutor(6) as pool:
        assert REDUCED_GATE.passes(np.concatenate(list(pool.map(check, [*range(10)] * 2))))
