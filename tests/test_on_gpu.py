"""Parity on a real GPU (`make test-gpu`). These need no network and no trained weights."""

import json

import numpy as np
import pytest

from latechunk import Embedder
from latechunk.backends import why_unavailable
from latechunk.vectors import REDUCED_GATE, row_cosines
from latechunk_bench import parity
from latechunk_bench.reference import Reference
from tiny import GOLDEN, TINY

pytestmark = pytest.mark.gpu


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
