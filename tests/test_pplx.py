"""The pplx recipes, id for id, against stored vectors."""

import json
import shutil

import numpy as np
import pytest

from latechunk import Document, Embedder, LatechunkError
from latechunk_export import samples
from tiny import GOLDEN


@pytest.fixture(
    scope="module",
    params=[(m, t) for m in ("pplx-v1-tiny", "pplx-v2-tiny") for t in ("ort-cpu", "onnx", "cpu", "openvino")],
    ids=str,
)
def golden(request):
    name, target = request.param
    cases = json.loads((GOLDEN / name / "expected.json").read_text())
    by_task = [[case for case in cases if case["task"] == task] for task in ("document", "query")]
    return Embedder.load(GOLDEN / name, target), *by_task


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def test_ids_and_spans(golden):
    embedder, documents, queries = golden
    plans = embedder.plan([case["chunks"] for case in documents]) + embedder.plan_queries(
        [c["chunks"][0] for c in queries]
    )
    for case, plan in zip(documents + queries, plans, strict=True):
        filled = {chunk: span for chunk, span in enumerate(case["spans"]) if span[0] < span[1]}
        assert len(plan.windows) == bool(filled)
        for window in plan.windows:
            assert window.ids.tolist() == case["input_ids"]
            assert dict(zip(window.chunks.tolist(), window.spans.tolist(), strict=True)) == filled


@pytest.mark.parametrize("batched", [False, True])
def test_vectors(golden, batched):
    embedder, documents, queries = golden
    for cases in [documents] if batched else [[case] for case in documents]:
        chunks = [case["chunks"] for case in cases]
        for case, floats, integers in zip(
            cases, embedder.embed(chunks), embedder.embed(chunks, dtype="int8"), strict=True
        ):
            np.testing.assert_allclose(floats.vectors, unit(np.tanh(case["pre_tanh"])), atol=1e-4)
            assert abs(integers.vectors - np.array(case["int8"])).max() <= 1
    integers = embedder.embed_queries([case["chunks"][0] for case in queries], dtype="int8")
    assert abs(integers - np.array([case["int8"][0] for case in queries])).max() <= 1


def test_cut_comes_before_normalising(golden):
    embedder, (case, *_), _ = golden
    (result,) = embedder.embed([case["chunks"]], dimensions=8)
    np.testing.assert_allclose(result.vectors, unit(np.tanh(case["pre_tanh"])[:, :8]), atol=1e-4)


def test_typed_separator_adds_no_row(golden):
    embedder = golden[0]
    chunks = ["a <|endoftext|> b <|chunk_sep|> c", "d"]
    (plan,) = embedder.plan([chunks])
    assert plan.windows[0].chunks.tolist() == [0, 1]
    assert 330 not in plan.windows[0].ids[slice(*plan.windows[0].spans[0])]
    assert embedder.embed([chunks])[0].chunks == chunks


def test_title_is_a_first_chunk_without_a_row(golden):
    titled, plain = golden[0].embed([Document.from_chunks(["one", "two"], title="A title"), ["A title", "one", "two"]])
    np.testing.assert_allclose(titled.vectors, plain.vectors[1:], atol=1e-5)


@pytest.mark.parametrize("overlap", [0, 45])
def test_each_window_is_the_recipe_on_its_chunks(golden, overlap):
    embedder, (case, *_), _ = golden
    chunks = ["first " + chunk for chunk in case["chunks"]]
    (plan,) = embedder.plan([chunks], window=130, overlap=overlap)
    assert len(plan.windows) > 2
    for window in plan.windows:
        first = max(0, window.chunks[0] - bool(overlap))
        (alone,) = embedder.plan([chunks[first : window.chunks[-1] + 1]])
        assert window.ids.tolist() == alone.windows[0].ids.tolist()
        assert window.spans.tolist() == alone.windows[0].spans[window.chunks - first].tolist()


def test_overlapping_spans_are_refused(golden):
    with pytest.raises(LatechunkError, match=r"document 0: span 1, \(3, 9\), overlaps"):
        golden[0].embed([Document(samples.ENGLISH, [(0, 5), (3, 9)])])


def test_look_alikes_are_refused_by_name(tmp_path, refused):
    plain = shutil.copytree(GOLDEN / "pplx-v1-tiny", tmp_path / "plain")
    config = (plain / "config.json").read_text()
    (plain / "config.json").write_text(config.replace("PPLXQwen3ContextualModel", "PPLXQwen3Model"))
    refused(
        "export", plain, "-o", tmp_path / "out", "--pooling", "mean", words=["pplx-embed-v1", "not trained on context"]
    )
    for name in ("pplx-v1-tiny", "pplx-v2-tiny"):
        late = shutil.copytree(GOLDEN / name, tmp_path / name)
        (late / "1_Dense").mkdir()
        refused(
            "export", late, "-o", tmp_path / "out", "--pooling", "mean", words=["-late", "one vector for each token"]
        )
