"""`context="blend"`, against its formula worked out a chunk at a time."""

import numpy as np
import pytest

from latechunk import Document
from latechunk_bench.reference import Reference
from latechunk_export import samples

SPANS = [(0, 20), (21, 160), (161, 230), (231, 300), (301, 320), (321, 400)]
FLAT = " ".join(samples.ENGLISH.split())
# Paragraphs end at the edge of the second span, across the gap after the third, and inside the last.
TEXT = FLAT[:158] + "\n\n" + FLAT[160:230] + "\n\n" + FLAT[232:350] + "\n\n" + FLAT[352:400]
PARAGRAPHS = [0, 0, 1, 2, 2, 2]
DOCUMENT = Document(TEXT, SPANS, title="A title")


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("window", [64, 512])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("int8", 1), ("ubinary", 0)])
def test_the_formula_on_pytorchs_means(embedders, checkpoints, window, dtype, tolerance):
    embedder = embedders("modernbert")
    reference = Reference(embedder.bundle, checkpoints("modernbert"))
    late, alone = (
        [unit(row) for row in reference.document(embedder.plan([DOCUMENT], **s)[0], "A title", embedder.options(**s))]
        for s in ({"context": "late", "window": window}, {"context": "none"})
    )
    chunks = range(len(SPANS))
    nearby = [
        sum({1: 0.2, 2: 0.1}.get(abs(i - j), 0) / 2 ** abs(PARAGRAPHS[i] - PARAGRAPHS[j]) * alone[j] for j in chunks)
        for i in chunks
    ]
    own = [min(1.5, max(0.5, (end - start) / (395 / 6))) for start, end in SPANS]
    centre, expected = unit(sum(alone)), np.zeros_like(alone)
    for i in chunks:
        total = unit(own[i] * alone[i] + late[i] - 0.4 * sum(late) / 6 + nearby[i])
        angle = (np.arccos(total @ centre) + np.arccos(alone[i] @ centre)) / 2
        expected[i] = np.cos(angle) * centre + np.sin(angle) * unit(total - total @ centre * centre)
    (result,) = embedder.embed([DOCUMENT], context="blend", window=window, dtype=dtype, dimensions=16)
    np.testing.assert_allclose(result.vectors.astype(float), reference.finish(expected, dtype, 16), atol=tolerance)


@pytest.mark.parametrize("backend", ["cpu", "ort-cpu", "openvino"])
def test_order_repeats_empty_chunks_and_other_documents_change_nothing(embedders, backend):
    (expected,) = embedders("bert").embed([DOCUMENT], context="blend")
    order = [4, 0, 2, 2, 5, 1, 3]
    shuffled = Document(DOCUMENT.text, [(9, 9), *(SPANS[n] for n in order)], DOCUMENT.title)
    _, found, empty, blank = embedders("bert", backend).embed([samples.HINDI, shuffled, [], [""]], context="blend")
    np.testing.assert_allclose(found.vectors[1:], expected.vectors[order], atol=1e-5)
    assert not found.vectors[0].any()
    assert (empty.vectors.shape, blank.vectors.shape, blank.vectors.any()) == ((0, 48), (1, 48), False)


def test_auto_is_late_only_for_a_model_trained_on_context(embedders):
    assert embedders("bert").embed(["A text."])[0].context == "blend"
    assert embedders("qwen3_5").embed(["A text."])[0].context == "late"


def test_a_document_of_one_chunk_is_read_once(embedders):
    assert len(embedders("bert").plan(["One chunk."], context="blend")[0].windows) == 1
