"""The Python interface: outputs, laziness and bad input."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest

from latechunk import Document, Embedder, LatechunkError, similarity
from latechunk_bench.reference import Reference
from latechunk_export import samples


@pytest.fixture
def embedder(embedders):
    return embedders("modernbert")


def test_chunk_lists_are_joined_with_at_most_one_space(embedder):
    (result,) = embedder.embed([["one", "two ", "three", "", "\nfour"]])
    assert result.text == "one two three\nfour"
    assert result.chunks == ["one", "two ", "three", "", "\nfour"]
    np.testing.assert_allclose(np.linalg.norm(result.vectors, axis=1), [1, 1, 1, 0, 1], atol=1e-6)


@pytest.mark.parametrize(("dtype", "width"), [("float32", 48), ("int8", 48), ("ubinary", 6)])
def test_nothing_in_gives_no_rows(embedder, dtype, width):
    assert [result.vectors.shape for result in embedder.embed(["", " \n", []], dtype=dtype)] == [(0, width)] * 3
    assert embedder.embed([], dtype=dtype) == []
    assert embedder.embed_queries([], dtype).shape == (0, width)


@pytest.mark.parametrize("name", ["modernbert", "qwen3_5"])
@pytest.mark.parametrize("window", [48, 512])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("int8", 1), ("ubinary", 0)])
def test_dtypes_and_cuts(embedders, checkpoints, name, window, dtype, tolerance):
    embedder, document = embedders(name), Document(samples.ENGLISH[:400], [(0, 30), (30, 30), (30, 400)])
    settings = {"dtype": dtype, "dimensions": 16, "window": window, "context": "late"}
    reference = Reference(embedder.bundle, checkpoints(name))
    expected = reference.document(embedder.plan([document], **settings)[0], None, embedder.options(**settings))
    expected = reference.finish(expected, dtype, 16)
    (result,) = embedder.embed([document], **settings)
    assert result.vectors.dtype == expected.dtype
    np.testing.assert_allclose(result.vectors.astype(float), expected, atol=tolerance)


def test_overlapping_and_nested_spans_do_not_affect_each_other(embedder):
    spans = [(50, 300), (0, 400), (60, 70), (50, 300)]
    (together,) = embedder.embed([Document(samples.ENGLISH[:400], spans)], context="late")
    apart = embedder.embed([Document(samples.ENGLISH[:400], [span]) for span in spans], context="late")
    np.testing.assert_allclose(together.vectors, np.concatenate([each.vectors for each in apart]), atol=1e-5)


def test_threads_and_batches_change_no_vector(embedder):
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: embedder.embed([text])[0], samples.DOCUMENTS * 3))
    for one, batched in zip(alone, embedder.embed(samples.DOCUMENTS * 3), strict=True):
        np.testing.assert_allclose(one.vectors, batched.vectors, atol=1e-5)


def test_typed_special_tokens_stay_text(embedder):
    (plan,) = embedder.plan([["a [SEP] b", "[CLS]"]])
    (query,) = embedder.plan_queries(["[SEP][CLS]"])
    for ids in (plan.windows[0].ids, query.windows[0].ids):
        assert not {0, 2} & set(ids[1:-1])


def test_typed_special_tokens_stay_text_in_a_unigram_vocabulary(checkpoint):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    pieces = [("<s>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((character, -5.0) for character in "▁<>/sa")]
    tokenizer = Tokenizer(models.Unigram(pieces, 2))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(["<s>", "</s>", "<unk>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    tokenizer.save(str(checkpoint / "tokenizer.json"))
    (plan,) = Embedder.load(checkpoint, pooling="mean").plan_queries(["a</s>z"])
    assert plan.windows[0].ids.tolist() == [0, 3, 8, 4, 6, 7, 5, 2, 1]


def test_stream_is_lazy_and_ordered(embedder):
    results = embedder.stream(f"Document {number}." for number in count())
    assert [result.text for result in islice(results, 3)] == ["Document 0.", "Document 1.", "Document 2."]


def test_stream_yields_everything_before_a_failure(embedder):
    def failing():
        yield "good"
        raise OSError("disk")

    for documents, error in ((["good", Document("bad", [(0, 9)]), "later"], LatechunkError), (failing(), OSError)):
        results = embedder.stream(documents)
        assert next(results).text == "good"
        with pytest.raises(error):
            next(results)


@pytest.mark.parametrize(
    ("documents", "settings", "message"),
    [
        ("one text", {}, "must be a list"),
        (["ok", None], {}, "document 1: it is NoneType"),
        ([["a", 3]], {}, "document 0: chunk 1 is int"),
        ([Document("abc", [(0, 4)], id="x")], {}, r"document 'x': span 0, \(0, 4\), is outside the text of 3"),
        ([Document("abc", [(2, 1)])], {}, "ends before it starts"),
        ([Document("abc", [(0.5, 1)])], {}, "not a pair of whole numbers"),
        (["a\ud800"], {}, "lone surrogate at character 1"),
        ([Document("text " * 99, title="long " * 99)], {"window": 64}, "document 0: the title"),
        (["a"], {"dtype": "int4"}, "dtype must be one of"),
        (["a"], {"dimensions": 49}, "from 1 to 48"),
        (["a"], {"dtype": "ubinary", "dimensions": 12}, "8 dimensions a byte"),
        (["a"], {"window": 515}, "window must be a whole number from 8 to 514"),
        (["a"], {"window": 64, "overlap": 64}, "overlap"),
        (["a"], {"chunk_size": 0}, "chunk_size"),
    ],
)
def test_bad_input_names_item_and_cause(embedder, documents, settings, message):
    with pytest.raises(LatechunkError, match=message):
        embedder.embed(documents, **settings)


def test_over_long_query_is_refused(embedder):
    with pytest.raises(LatechunkError, match=r"query 1 has .* tokens; the model reads at most 514"):
        embedder.embed_queries(["fine", "word " * 600])


def test_similarity():
    big = np.full((2, 4096), 127, np.int8) * np.array([[1], [-1]], np.int8)
    np.testing.assert_allclose(similarity(big, big), [[1, -1], [-1, 1]], atol=1e-6)
    bits = np.array([[0b11110000], [0b11110011], [0]], np.uint8)
    np.testing.assert_allclose(similarity(bits[0], bits), [1, 0.5, 0], atol=1e-6)
    assert similarity([3.0, 4.0], [4.0, 3.0]) == pytest.approx(0.96)
    with pytest.raises(LatechunkError, match="same dtype and dimensions"):
        similarity(bits, np.ones((1, 1), np.float32))
