"""`latechunk eval`, from files to the report."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytrec_eval

from latechunk import Document, similarity
from latechunk_bench.results import load_result
from latechunk_bench.retrieval import situating
from latechunk_bench.retrieval.layouts import read_set
from latechunk_export import samples

SOURCE = " ".join([samples.ENGLISH, *samples.CALIBRATION])
TEXTS = {f"d_{n}": SOURCE[260 * n : 260 * n + 260] for n in range(4)}
CORPUS = [{"id": name, "title": f"Title {name}", "text": text} for name, text in TEXTS.items()]
QUERIES = [
    {
        "id": f"{name}-{at}",
        "text": text[at : at + 25],
        "doc_id": name,
        "answers": [[at, at + 25]],
        "evidence": [[[0, 9]]],
    }
    for name, text in TEXTS.items()
    for at in (40, 120, 200)
]


def write_lines(path, records):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_set(folder, corpus=CORPUS, queries=QUERIES):
    write_lines(folder / "corpus.jsonl", corpus)
    write_lines(folder / "queries.jsonl", queries)
    return folder


@pytest.fixture
def evaluate(cli, bundles, tmp_path):
    def run(folder, *options, model="bert"):
        outcome = cli("eval", bundles(model), folder, *options, "-o", tmp_path / "result.json")
        assert outcome.status == 0, outcome.err
        return load_result(tmp_path / "result.json")

    return run


def by_name(result):
    return {row["name"]: row for row in result["rows"]}


def trec_ndcg(scores, labels):
    run = {str(q): {str(n): float(score) for n, score in enumerate(row)} for q, row in enumerate(scores)}
    judged = {str(q): {str(n): 1 for n in own} for q, own in enumerate(labels)}
    results = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.10"}).evaluate(run)
    return pytest.approx(100 * np.mean([each["ndcg_cut_10"] for each in results.values()]))


@pytest.mark.parametrize("model", ["modernbert", "qwen3_5"])
def test_every_row_of_a_sweep_scores_the_librarys_vectors(evaluate, embedders, tmp_path, model):
    options = ["--chunk-size", "20,50", "--window", "64,512", "--dimensions", "24,16", "--dtype", "float32,int8"]
    result, embedder = evaluate(write_set(tmp_path / "set"), *options, "--baselines", "", model=model), embedders(model)
    assert len(result["rows"]) == 2 * 5 * 4
    documents = [Document(each["text"], title=each["title"]) for each in CORPUS]
    for row in result["rows"]:
        plans = embedder.plan(documents, context="late", chunk_size=row["chunk_size"])
        chunked = [Document(each.text, plan.spans, each.title) for each, plan in zip(documents, plans, strict=True)]
        form = {"dtype": row["dtype"], "dimensions": row["dimensions"]}
        vectors = [
            each.vectors for each in embedder.embed(chunked, context=row["method"], window=row["window"], **form)
        ]
        scores = similarity(
            embedder.embed_queries([query["text"] for query in QUERIES], **form), np.concatenate(vectors)
        )
        places = [(name, *span) for name, plan in zip(TEXTS, plans, strict=True) for span in plan.spans]
        labels = [
            [
                n
                for n, (name, a, b) in enumerate(places)
                if name == q["doc_id"] and a < q["answers"][0][1] and q["answers"][0][0] < b
            ]
            for q in QUERIES
        ]
        assert row["scores"]["chunk nDCG@10"] == trec_ndcg(scores, labels), row["name"]
        assert row["bytes"] == vectors[0][0].nbytes


def test_settings_that_change_only_pooling_or_the_head_cost_no_tokens(evaluate, embedders, tmp_path):
    folder, documents = write_set(tmp_path / "set"), [Document(each["text"], title=each["title"]) for each in CORPUS]
    result = evaluate(folder, "--chunk-size", "20,50", "--dtype", "float32,ubinary", "--baselines", "bm25")
    plan = embedders("bert").plan
    spans = [[Document(p.text, p.spans) for p in plan(documents, chunk_size=size)] for size in (20, 50)]
    plans = plan(documents, context="late") + plan(spans[0] + spans[1], context="none")
    assert result["tokens"] <= sum(each.tokens for each in plans)
    change = by_name(result)["blend, chunks 50, window 512, 48 ubinary"]["change"]
    assert change["from"] == "blend, chunks 50, window 512, 48 float32"
    assert change["interval"][0] <= change["points"] <= change["interval"][1]


def test_report_names_the_best_setting_and_draws_each_sweep(evaluate, cli, tmp_path):
    folder = write_set(tmp_path / "<b>set")
    result = evaluate(folder, "--chunk-size", "20,50", "--window", "64,128", "--dtype", "float32,int8", "--half", "2")
    assert (result["documents"], result["queries"]) == (2, 6)
    assert cli("report", tmp_path / "result.json", "-o", tmp_path / "r.html").status == 0
    page, scores = (
        (tmp_path / "r.html").read_text(),
        {n: r["scores"].get("chunk nDCG@10", 0) for n, r in by_name(result).items()},
    )
    named = page.partition("<strong>")[2].partition("</strong>")[0]
    assert scores[named] == max(score for name, score in scores.items() if "bm25" not in name)
    assert (page.count("<img"), "<b>" in page) == (3, False)


@pytest.mark.parametrize("header", ["query-id\tcorpus-id\tscore\n", "\ufeffQuery-ID;Corpus-ID;Score\r\n\r\n", ""])
def test_beir(evaluate, refused, bundles, tmp_path, header):
    write_set(
        tmp_path / "set",
        [{"_id": name, "title": "", "text": text, "metadata": {}} for name, text in TEXTS.items()],
        [{"_id": n, "text": text} for n, text in enumerate([TEXTS["d_3"][-60:], "unlabelled", "only a 0"])],
    )
    (qrels := tmp_path / "set/qrels").mkdir()
    (qrels / "test.tsv").write_text(header + "0\td_3\t2\n0\td_1\t0\n2\td_0\t0\n")
    (qrels / "dev.tsv").write_text("0\tgone\t1\n")
    result = evaluate(tmp_path / "set")
    assert (result["queries"], result["metric"]) == (1, "document nDCG@10")
    assert by_name(result)["bm25, chunks 128"]["scores"]["Document@1"] == 100
    refused("eval", bundles("bert"), tmp_path / "set", "--split", "dev", words=["query '0'", "'gone'"])


def test_conteb(evaluate, embedders, tmp_path):
    chunks = {f"{name}_{n}": text[20 * n : 20 * n + 20] for name, text in TEXTS.items() for n in range(12)}
    labels = [["d_1_10", "d_1_2"], ["d_3_0"]]
    tables = {
        "documents": [{"chunk_id": name, "chunk": chunks[name], "about": name} for name in sorted(chunks)],
        "queries": [{"query": chunks[names[0]], "chunk_ids": names} for names in labels],
    }
    for name, rows in tables.items():
        (tmp_path / name).mkdir()
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / name / "train-00000-of-00001.parquet")
    second = read_set(tmp_path).documents[1]
    assert [second.text[a:b] for a, b in second.spans] == [chunks[f"d_1_{n}"] for n in range(12)]

    row, embedder = (
        by_name(evaluate(tmp_path, "--sentence-field", "about"))["contextual-retrieval, 48 float32"],
        embedders("bert"),
    )
    (situated,) = embedder.embed([[f"{name}\n\n{text}" for name, text in chunks.items()]], context="none")
    scores = similarity(embedder.embed_queries([each["query"] for each in tables["queries"]]), situated.vectors)
    assert row["scores"]["chunk nDCG@10"] == trec_ndcg(scores, [map(list(chunks).index, names) for names in labels])


def test_sentences_from_an_endpoint_are_those_of_a_column(evaluate, refused, bundles, tmp_path, monkeypatch):
    asked, statuses = [], [503]

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append((self.path, self.headers["Authorization"], body["model"]))
            title = body["messages"][1]["content"].partition("\n")[0]
            self.send_response(401 if body["model"] == "refusing" else statuses.pop() if statuses else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": f" {title}\n"}}]}).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("LATECHUNK_SENTENCE_API_KEY", "key")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(situating, "_WAITS", (0,))
    folder, name = write_set(tmp_path / "set"), "contextual-retrieval, chunks 50, 48 float32"
    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = [
            "--chunk-size",
            "50",
            "--sentence-url",
            f"http://127.0.0.1:{server.server_port}/v1",
            "--sentence-model",
        ]
        try:
            rows = by_name(evaluate(folder, *options, "writer"))
            assert set(asked) == {("/v1/chat/completions", "Bearer key", "writer")}
            asked.clear()
            evaluate(folder, *options, "writer")
            assert not asked
            refused("eval", bundles("bert"), folder, *options, "refusing", words=["chunk 0 of document 'd_0'", "401"])
        finally:
            server.shutdown()
    assert rows[name] == by_name(evaluate(folder, "--chunk-size", "50", "--sentence-field", "title"))[name]
    assert rows[name]["scores"] != rows["none, chunks 50, 48 float32"]["scores"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"doc_id": "other"}, "'other' is not in the set"),
        ({"answers": [[250, 999]]}, "outside the text"),
        ({"answers": [[9, 3]]}, "ends before it starts"),
        ({"answers": [[4, 4]]}, "blank"),
        ({"answers": [4, 9]}, "not a pair"),
        ({"answers": []}, "at least one"),
        ({"answers": None}, "no 'answers'"),
        ({"evidence": [[4, 9]]}, "evidence group 0"),
        ({"evidence": "all"}, "list of groups"),
        ({"text": " "}, "empty"),
        ({"text": "word " * 600}, "tokens"),
        ({"id": "d_0-40"}, "used twice"),
    ],
)
def test_a_bad_label_names_its_query(refused, bundles, tmp_path, change, cause):
    bad = QUERIES[0] | {"id": "the bad one"} | change
    folder = write_set(tmp_path, queries=[*QUERIES, bad])
    refused("eval", bundles("bert"), folder, "-o", tmp_path / "r.json", words=[repr(bad["id"]), cause])
    assert not (tmp_path / "r.json").exists()
