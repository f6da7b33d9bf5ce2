"""Ranking and metrics, against trec_eval and against cases worked out by hand."""

import subprocess
import sys

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from latechunk_bench.retrieval.labels import Query
from latechunk_bench.retrieval.lexical import rank_lexically, terms
from latechunk_bench.retrieval.metrics import paired_interval, query_scores
from latechunk_bench.retrieval.rankings import Chunks, Ranking, fused, rank


@given(st.integers(0, 999), st.integers(1, 40))
def test_ndcg_and_recall_are_trec_evals_in_any_blocks(seed, width):
    generator = np.random.default_rng(seed)
    counts = [*generator.integers(0, 9, 14), 3]
    chunks = Chunks.of([[(10 * n, 10 * n + 10) for n in range(count)] for count in counts])
    owners = np.repeat(np.arange(15), counts)
    scores = generator.permutation(len(chunks)).astype(np.float32)
    start, end = sorted(generator.choice(31, 2, replace=False))
    gains = {14: 1} | {int(n): int(generator.integers(1, 4)) for n in generator.choice(14, 3)}
    (ranking,) = rank(np.split(scores[None], range(width, len(scores), width), axis=1), chunks, [14], 20)
    found = query_scores(Query("q", "", gains, [(14, (start, end))]), ranking, chunks, "", [3, 20])

    def trec(labels, run):
        evaluator = pytrec_eval.RelevanceEvaluator(
            {"q": {str(k): v for k, v in labels.items()}}, {"ndcg_cut.10", "recall.3,20"}
        )
        result = evaluator.evaluate({"q": {str(key): float(score) for key, score in run.items()}})["q"]
        return pytest.approx([result[name] for name in ("ndcg_cut_10", "recall_3", "recall_20")])

    answers = {len(scores) - 3 + character // 10: 1 for character in range(start, end)}
    runs = {
        "chunk": (answers, dict(enumerate(scores))),
        "document": (gains, {owner: scores[owners == owner].max() for owner in owners}),
    }
    for level, pair in runs.items():
        assert [found[f"{level} {name}"] for name in ("nDCG@10", "recall@3", "recall@20")] == trec(*pair)
    assert ranking.within == sorted(range(len(scores) - 3, len(scores)), key=lambda chunk: -scores[chunk])


TEXT = "aaaa bbbb cccc dddd eeee"  # chunks 1 to 5 of the corpus; chunk 0 is another document's
CHUNKS = Chunks.of([[(0, 1)], [(n, n + 4) for n in range(0, 25, 5)]])
# The answer is in b and c. One group needs c and d together or else e, and the other needs a.
QUERY = Query("q", "", {1: 1}, [(1, (7, 12))], [[(12, 17), (20, 22)], [(0, 4)]])


@pytest.mark.parametrize(
    ("within", "cut", "share"),
    [
        ([2, 3, 4, 1, 5], 1, 0),  # b goes, and c alone is half of a span
        ([2, 3, 4, 1, 5], 2, 0.5),  # c and d hold it, but for the space between them
        ([2, 3, 4, 1, 5], 3, 1),
        ([3, 4, 2, 1, 5], 3, 0.5),  # now c is the answer chunk that goes
        ([3, 4, 2, 1, 5], 4, 1),  # e is the alternative
        ([1, 5, 4, 2, 3], 2, 1),
        ([1, 5, 4, 2, 3], 1, 0.5),
    ],
)
def test_evidence(within, cut, share):
    scores = query_scores(QUERY, Ranking(within, [1], within), CHUNKS, TEXT, [cut])
    assert (scores[f"Evidence Recall@{cut}"], scores[f"All-Evidence@{cut}"]) == (share, share == 1)


@pytest.mark.parametrize(("place", "share"), [(10, 1), (11, 0)])
def test_evidence_needs_its_document_in_the_top_ten(place, share):
    ranking = Ranking([], [*range(2, place + 1), 1], [1, 5, 4, 2, 3])
    assert query_scores(QUERY, ranking, CHUNKS, TEXT, [2])["Evidence Recall@2"] == share


def test_document_and_answer_at_k():
    scores = query_scores(QUERY, Ranking([0, 1, 3, 2], [0, 1], [1, 3, 2]), CHUNKS, TEXT, [1, 2, 3])
    assert [scores[f"Document@{cut}"] for cut in (1, 2, 3)] == [0, 1, 1]
    assert [scores[f"Answer@{cut}"] for cut in (1, 2, 3)] == [0, 0, 1]


def test_fusion_prefers_what_both_rank_well():
    # 1/61 + 0, 1/62 + 1/62, 1/63 + 1/61
    assert fused(Ranking([7, 8, 9], [], []), Ranking([9, 8], [], [])).chunks == [9, 8, 7]


def test_bm25_in_any_script_retrieves_nothing_by_chance():
    assert terms("The MILL's 北京市 हिन्दी") == ["the", "mill", "s", "北", "京", "市", "北京", "京市", "हिन्दी"]
    texts = ["…", "the mill", "the river", "the mill by the mill pond", "他住在北京", "the"]
    queries = [Query("q", text, {1: 1}, [(1, (0, 1))]) for text in ("Mill pond?", "北京", "unknown", "?")]
    assert [each.chunks for each in rank_lexically(texts, CHUNKS, queries, 10)] == [[3, 1], [4], [], []]


def test_the_interval_is_paired():
    generator = np.random.default_rng(1)
    base, noise = generator.normal(50, 30, 900), generator.normal(2, 3, 900)
    error = 1.96 * noise.std() / 30
    assert paired_interval(base + noise, base) == pytest.approx((noise.mean() - error, noise.mean() + error), abs=0.02)


@pytest.mark.slow
def test_a_million_vectors_rank_in_under_4_gb():
    code = """
import time, numpy as np
from latechunk import similarity
from latechunk_bench.retrieval.rankings import Chunks, block_width, rank
from latechunk_bench.speed.memory import host_peak_bytes
vectors = np.random.default_rng(0).integers(-127, 128, (1_000_000, 1024), np.int8)
chunks, step = Chunks(np.arange(0, 1_000_001, 20), np.zeros((1_000_000, 2), np.int64)), block_width(1000)
began = time.perf_counter()
blocks = (similarity(vectors[::1000], vectors[start : start + step]) for start in range(0, len(vectors), step))
rankings = rank(blocks, chunks, range(0, 50_000, 50), 100)
assert all((r.chunks[0], r.documents[0], r.within[0]) == (1000 * n, 50 * n, 1000 * n) for n, r in enumerate(rankings))
print(host_peak_bytes(), time.perf_counter() - began)
"""
    peak, seconds = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    print(f"{int(peak) / 1e9:.2f} GB, {float(seconds):.0f} s")
    assert int(peak) < 4e9
