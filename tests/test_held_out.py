"""Reduced precisions on trained models, with text that neither calibration nor the guards' rules have seen."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from latechunk import Embedder
from latechunk.backends.cpu.processor import Processor
from latechunk.vectors import REDUCED_GATE, row_cosines

SETS = Path(__file__).parents[2] / "shared/data/retrieval"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SETS.exists(), reason="the retrieval sets are absent")]

# set -> its first documents, and the characters taken from each
SAMPLES = {
    "xquad-hi": (24, slice(1800, 2300)),
    "xquad-ar": (24, slice(2350, 3050)),
    "xquad-zh": (24, slice(930, 1230)),
    "xquad-en": (10, slice(1500, 3000)),
    "covid-qa": (10, slice(8000, 9500)),
    "fairytaleqa": (10, slice(5800, 7300)),
}
SETTINGS = [{}, *({"context": "late", "chunk_size": size} for size in (16, 64, 256))]


def texts(path, *positions):
    with path.open() as lines:
        return [json.loads(line)["text"] for line in islice(lines, *positions)]


def vectors(embedder):
    for name, (count, characters) in SAMPLES.items():
        documents = [part for text in texts(SETS / name / "corpus.jsonl", count) if (part := text[characters]).strip()]
        for settings in SETTINGS:
            yield f"{name} {settings}", np.concatenate([each.vectors for each in embedder.embed(documents, **settings)])
        yield f"{name} queries", embedder.embed_queries(texts(SETS / name / "queries.jsonl", 100, 160))


@pytest.mark.parametrize(
    "model", ["nomic-ai/modernbert-embed-base", "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
)
def test_int8_passes_its_gate(model, monkeypatch):
    expected = dict(vectors(Embedder.load(model, "cpu", "fp32")))
    misses = []
    for limit in ("native", "avx2") if Processor.detect().vnni else ("native",):
        monkeypatch.setenv("LATECHUNK_CPU", limit)
        cosines = {
            case: row_cosines(found, expected[case]) for case, found in vectors(Embedder.load(model, "cpu", "int8"))
        }
        misses += [
            (limit, case, each.mean(), each.min()) for case, each in cosines.items() if not REDUCED_GATE.passes(each)
        ]
        mean, worst = (min(map(measure, cosines.values())) for measure in (np.mean, np.min))
        print(f"{model} {limit}: {sum(map(len, cosines.values()))} vectors, lowest mean {mean:.5f}, worst {worst:.5f}")
    assert not misses
