"""What earlier releases stored must still open, whole. The files in `stored/` are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from latechunk import Embedder
from latechunk.corpus.store import StoredCorpus
from tiny import GOLDEN

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("backend", "precision", "steps"),
    [("ort-cpu", "fp32", 1), ("cpu", "fp32", 1), ("cpu", "int8", 8), ("ort-cpu", "int8", 8)],
)
def test_bundle_format_1(tmp_path, monkeypatch, backend, precision, steps):
    monkeypatch.delattr("latechunk.backends.opening.exporter")
    embedder = Embedder.load(shutil.copytree(STORED / "bundle-1", tmp_path / "bundle"), backend, precision)
    case = json.loads((GOLDEN / "pplx-v1-tiny/expected.json").read_text())[0]
    assert abs(embedder.embed([case["chunks"]], dtype="int8")[0].vectors - np.array(case["int8"])).max() <= steps


def test_corpus_format_1(cli):
    documents = list(StoredCorpus(STORED / "corpus-1.parquet").documents())
    assert [len(document.spans) for document in documents] == [2, 2, 2]
    result = cli("search", STORED / "corpus-1.parquet", "a bridge", "--model", STORED / "bundle-1", "--json")
    assert len(result.out.splitlines()) == 3
