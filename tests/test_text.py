"""Properties of spans, splitting, windows and batches."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from latechunk import Document, Embedder
from latechunk.batching import Batch, Budget, pack
from latechunk.text.headings import Outline
from latechunk.text.plans import Window
from latechunk.text.tokens import TextTokenizer
from latechunk.text.windows import lay_windows
from latechunk_export import samples
from tiny import MINILM

PIECES = [
    "The",
    " river",
    "s",
    ". ",
    ".",
    "\n",
    "\n\n",
    "  ",
    "e\u0301",
    "👩🏽‍💻",
    "青石",
    "。",
    "किसान",
    "؟ ",
    "[SEP]",
    "\ufeff",
    "\x1c",
]
texts = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)


def spans_within(length):
    return st.lists(st.lists(st.integers(0, length), min_size=2, max_size=2).map(sorted).map(tuple), max_size=12)


@pytest.fixture(scope="module", params=["byte pairs", "word pieces"])
def embedder(request, embedders):
    return embedders("modernbert") if request.param == "byte pairs" else Embedder.load(MINILM)


@pytest.fixture(scope="module")
def tokenizer(embedder):
    return TextTokenizer(embedder.bundle.folder / "tokenizer.json", None)


@given(text=texts, data=st.data())
def test_a_token_belongs_to_the_chunks_that_it_overlaps(tokenizer, text, data):
    spans = data.draw(spans_within(len(text)))
    offsets = tokenizer._tokenizer.encode(text, add_special_tokens=False).offsets
    for (start, end), found in zip(spans, tokenizer.tokens([text])[0].spans(spans), strict=True):
        expected = [n for n, (a, b) in enumerate(offsets) if max(a, start) < min(b, end)]
        assert list(range(*found)) == expected


@given(text=texts, size=st.integers(1, 30))
def test_splitting_keeps_all_text_in_chunks_of_the_size(embedder, text, size):
    (plan,) = embedder.plan([text], context="late", chunk_size=size, window=512)
    chunks = [text[start:end] for start, end in plan.spans]
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert all(chunk and chunk == chunk.strip() for chunk in chunks)
    assert all(before[1] <= after[0] for before, after in pairwise(plan.spans))
    for window in plan.windows if len(plan.windows) == 1 else []:
        for chunk, (first, stop) in zip(window.chunks, window.spans, strict=True):
            assert stop - first <= size or len(regex.findall(r"\X", chunks[chunk])) == 1


@pytest.mark.parametrize("text", [samples.ENGLISH, samples.CHINESE, samples.ARABIC, samples.HINDI])
def test_chunks_end_at_sentence_ends_in_any_script(text):
    (plan,) = Embedder.load(MINILM).plan([text], chunk_size=60)
    assert len(plan.spans) > 1
    assert all(text[end - 1] in ".。؟।" for _, end in plan.spans)


def test_abbreviations_and_numbers_end_no_chunk():
    text = "It rained all day. Dr. J. Smith paid 3.50 for tea, e.g. green, today. Then he left the shop."
    (plan,) = Embedder.load(MINILM).plan([text], chunk_size=22)
    assert [text[end - 4 : end] for _, end in plan.spans] == ["day.", "day.", "hop."]


@given(spans=spans_within(120), room=st.integers(1, 50), overlap=st.integers(0, 60), gaps=st.booleans())
def test_windows_pool_every_token_once(spans, room, overlap, gaps):
    stretches = list(lay_windows(np.array(spans).reshape(-1, 2), 120, lambda _: room, overlap, gaps))
    pooled = Counter((chunk, t) for s in stretches for start, end, chunk in s.pieces for t in range(start, end))
    assert pooled == Counter((chunk, t) for chunk, span in enumerate(spans) for t in range(*span))
    pieces = Counter(chunk for stretch in stretches for _, _, chunk in stretch.pieces)
    assert all(pieces[chunk] == 1 for chunk, (start, end) in enumerate(spans) if 0 < end - start <= room)
    for number, stretch in enumerate(stretches):
        assert 0 <= stretch.start < stretch.end <= min(120, stretch.start + room)
        assert all(stretch.start <= start < end <= stretch.end for start, end, _ in stretch.pieces)
        assert not number or stretch.pieces[0][0] - stretch.start <= overlap


def test_overlap_is_whole_chunks_where_they_fit():
    spans = np.array([(start, start + 10) for start in range(0, 70, 10)])
    laid = {
        overlap: [(s.start, s.end) for s in lay_windows(spans, 70, lambda _: 45, overlap, True)]
        for overlap in (0, 4, 15)
    }
    assert laid == {0: [(0, 40), (40, 70)], 4: [(0, 40), (36, 70)], 15: [(0, 40), (30, 70)]}


@given(
    text=texts,
    window=st.integers(32, 64),
    name=st.sampled_from(["modernbert", "qwen3", "qwen3_5"]),
    headings=st.booleans(),
    data=st.data(),
)
def test_planned_windows_fit_and_serve_the_same_chunks(embedders, text, window, name, headings, data):
    text = "# H\n" + text
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=10)))
    document = Document(text, list(pairwise([0, *cuts, len(text)])))
    (plan,), (whole,) = (
        embedders(name).plan([document], context="late", window=w, headings=headings) for w in (window, 512)
    )
    assert {c for w in plan.windows for c in w.chunks} == {c for w in whole.windows for c in w.chunks}
    for each in plan.windows:
        assert 0 <= each.spans.min() < each.spans.max() <= len(each.ids) <= window
        assert (np.diff(each.spans) > 0).all()


def test_later_windows_carry_prefix_title_and_heading_path(embedders):
    embedder = embedders("modernbert")
    text = f"# Town\n\nIntro.\n\n## Old\n\nGone.\n\n## River\n\n```\n# not a heading\n```\n\n{samples.ENGLISH}"
    (plan,) = embedder.plan([Document(text, title="Guide")], context="late", window=200, chunk_size=40, headings=True)
    decoded = [embedder._tokenizer._tokenizer.decode(window.ids, skip_special_tokens=False) for window in plan.windows]
    assert decoded[0].startswith("[CLS]search_document: Guide\n\n# Town")
    assert len(decoded) > 2
    assert all(each.startswith("[CLS]search_document: Guide\n\nTown > River\n\n") for each in decoded[1:])
    assert all(each.endswith("[SEP]") for each in decoded)
    assert Outline("Top\r\n===\r\ntext").path(12) == "Top"


@given(
    lengths=st.lists(st.integers(1, 80), max_size=40),
    budget=st.builds(Budget, st.integers(1, 200), st.integers(1, 9), st.booleans()),
)
def test_batches_hold_every_window_within_budget(lengths, budget):
    batches = pack(lengths, budget)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        sizes = [lengths[index] for index in batch]
        assert len(batch) <= budget.sequences
        assert len(batch) == 1 or (max(sizes) * len(sizes) if budget.padded else sum(sizes)) <= budget.tokens


@given(lengths=st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_packed_and_padded_spans_select_the_same_tokens(lengths):
    windows = [Window(np.arange(n) + 100 * i, np.array([[n // 2, n]]), np.array([0])) for i, n in enumerate(lengths)]
    batch = Batch.of(windows)
    ids, spans = batch.padded()
    assert (batch.positions == batch.ids % 100).all()
    for window, packed, padded in zip(windows, batch.spans, spans, strict=True):
        expected = window.ids[slice(*window.spans[0])].tolist()
        assert batch.ids[slice(*packed)].tolist() == ids.ravel()[slice(*padded)].tolist() == expected
