"""`latechunk embed` and `latechunk search`."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latechunk import Document, similarity
from latechunk.corpus.store import StoredCorpus
from latechunk.ranking import BestDocuments
from latechunk_export import samples

RECORDS = [
    {"id": "a", "title": "Town", "text": 'It has a bridge; "nine" arches,\nand a market.'},
    {"id": "7", "title": "", "text": "Café 青石镇"},
]
_ROWS = 'a{0}Town{0}"It has a bridge; ""nine"" arches,\nand a market."\n7{0}{0}Café 青石镇\n'
FORMS = {
    "plain.csv": "id,title,text\n" + _ROWS.format(","),
    "windows.CSV": "\ufeff" + ("ID;Title; Text \n" + _ROWS.format(";")).replace("\n", "\r\n"),
    "titled.csv": "sep=;\nText;;\n\nid;title;text;\n;;\n" + _ROWS.format(";") + ";;\n\n",
    "tabs.tsv": "id\ttitle\ttext\n" + _ROWS.format("\t"),
    "plain.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "windows.jsonl": "\ufeff" + "\r\n\r\n".join(json.dumps({k.upper(): v for k, v in r.items()}) for r in RECORDS),
}


@pytest.fixture
def embed(cli, bundles, tmp_path):
    def run(*arguments):
        return cli("embed", bundles("bert"), *arguments, "-o", tmp_path / "out.parquet")

    return run


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def rows(folder):
    return pq.read_table(folder / "out.parquet").to_pylist()


@pytest.mark.parametrize("name", [*FORMS, "table.parquet"])
def test_every_form_gives_the_librarys_vectors(embed, embedders, tmp_path, name):
    if name in FORMS:
        write(tmp_path / name, FORMS[name])
    else:
        pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / name)
    assert embed(tmp_path / name, "--chunk-size", 12).status == 0
    expected = embedders("bert").embed(
        [Document(r["text"], title=r["title"], id=r["id"]) for r in RECORDS], chunk_size=12
    )
    found = rows(tmp_path)
    assert [(row["doc_id"], row["chunk"], (row["start"], row["end"]), row["text"]) for row in found] == [
        (result.id, number, span, result.chunks[number])
        for result in expected
        for number, span in enumerate(result.spans)
    ]
    np.testing.assert_allclose(
        [row["vector"] for row in found], np.concatenate([r.vectors for r in expected]), atol=1e-6
    )


def test_folders_chunks_spans_and_field_names(embed, tmp_path):
    write(tmp_path / "docs/b.md", "# B\r\nSecond.")
    write(tmp_path / "docs/a.txt", "First.")
    write(tmp_path / "docs/photo.png", b"\x89PNG")
    write(tmp_path / "docs/c.jsonl", '{"key": 1, "chunks": ["x", "y"]}\n{"key": 2, "text": "abc", "spans": [[1, 2]]}')
    result = embed(tmp_path / "docs", "--id-field", "key")
    assert "1 files of other kinds" in result.out
    assert [(row["doc_id"].rpartition("/")[2], row["text"]) for row in rows(tmp_path)] == [
        ("a.txt", "First."), ("b.md", "# B\nSecond."), ("1", "x"), ("1", "y"), ("2", "b"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "id,body\n1,x\n", ["a.csv", "'text'", "'body'", "--text-field"]),
        ("a.csv", "doc_id,text\n1,x\n", ["'doc_id'", "--id-field"]),
        ("a.csv", 'id,text\n1,"open\n2,x\n', ["line 2", "quote"]),
        ("a.jsonl", '{"id": 1, "text": "x"}\n{"id": "1", "text": "y"}', ["'1' appears twice"]),
        ("a.jsonl", "", ["no usable document"]),
        ("a.txt", b"\x89PNG\xff\xfe", ["a.txt is not utf-8 text"]),
        ("a.txt", b"ab\0cd", ["a.txt is not text"]),
        ("a.parquet", "nonsense", ["a.parquet as Parquet"]),
    ],
)
def test_bad_input_keeps_the_old_output(embed, refused, bundles, tmp_path, name, content, words):
    embed(write(tmp_path / "good.txt", "Good."))
    before = (tmp_path / "out.parquet").read_bytes()
    refused("embed", bundles("bert"), write(tmp_path / name, content), "-o", tmp_path / "out.parquet", words=words)
    assert (tmp_path / "out.parquet").read_bytes() == before
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".") and path.stat().st_size]


def test_an_unrelated_file_is_never_overwritten(refused, bundles, tmp_path):
    notes = write(tmp_path / "notes.txt", "Mine.")
    refused("embed", bundles("bert"), write(tmp_path / "a.txt", "A."), "-o", notes, words=["will not be replaced"])
    assert notes.read_text() == "Mine."


def test_bad_records_are_listed_and_the_rest_written(embed, cli, tmp_path):
    records = [{"id": "far", "text": "abc", "spans": [[0, 9]]}, {"id": "null", "text": None}, *RECORDS]
    records.append({"id": "titled", "title": "long " * 999, "text": "x"})
    result = embed(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)) + "\n{broken"))
    assert result.status == 3
    for cause in (
        "'far': span 0, (0, 9), is outside",
        "'null': it has no text",
        "line 6 is not JSON",
        "'titled': the title",
    ):
        assert cause in result.err
    assert {row["doc_id"] for row in rows(tmp_path)} == {"a", "7"}
    assert "lacks 4 bad records" in cli("search", tmp_path / "out.parquet", "x").err


@pytest.mark.parametrize("dtype", ["float32", "int8", "ubinary"])
def test_search_ranks_documents_by_their_best_chunk(embed, cli, embedders, tmp_path, dtype):
    lines = [json.dumps({"id": n, "text": text}) for n, text in enumerate(samples.DOCUMENTS)]
    embed(write(tmp_path / "a.jsonl", "\n".join(lines)), "--dtype", dtype, "--dimensions", 32, "--chunk-size", 20)
    assert StoredCorpus(tmp_path / "out.parquet").provenance.fingerprint == embedders("bert").bundle.fingerprint
    query = embedders("bert").embed_queries(["the bridge"], dtype, 32)[0]
    results = embedders("bert").embed(samples.DOCUMENTS, dtype=dtype, dimensions=32, chunk_size=20)
    best = sorted((similarity(query, result.vectors).max() for result in results), reverse=True)
    hits = [
        json.loads(line)
        for line in cli("search", tmp_path / "out.parquet", "the bridge", "-k", 3, "--json").out.splitlines()
    ]
    assert [hit["score"] for hit in hits] == pytest.approx(best[:3], abs=1e-5)
    assert all(samples.DOCUMENTS[int(hit["doc_id"])][hit["start"] : hit["end"]] == hit["text"] for hit in hits)


def test_search_refuses_another_model_and_a_long_question(embed, refused, bundles, tmp_path):
    embed(write(tmp_path / "a.txt", "Text."))
    refused("search", tmp_path / "out.parquet", "x", "--model", bundles("mpnet"), words=["is not the model that made"])
    refused("search", tmp_path / "out.parquet", "word " * 600, words=["query 0 has", "at most 514"])


@given(sizes=st.lists(st.integers(1, 5), min_size=1, max_size=12), block=st.integers(1, 7), count=st.integers(1, 5))
def test_ranking_in_blocks_equals_ranking_at_once(sizes, block, count):
    documents = np.repeat(np.arange(len(sizes)), sizes)
    scores = np.random.default_rng(sizes).integers(0, 6, (3, len(documents))).astype(np.float32)
    best = BestDocuments(3, count)
    for start in range(0, len(documents), block):
        best.add(scores[:, start : start + block], documents[start : start + block])
    expected = [sorted(range(len(sizes)), key=lambda d: -row[documents == d].max())[:count] for row in scores]
    assert best.finish().items.tolist() == expected


def test_blank_documents_are_counted_and_only_blank_ones_refused(cli, refused, bundles, tmp_path):
    (source := tmp_path / "in.csv").write_text("id,text\na,\nb, \n")
    refused("embed", bundles("bert"), source, "-o", tmp_path / "out.parquet", words=["every document", "blank"])
    source.write_text("id,text\na,\nb,Some text.\n")
    assert "; 1 blank" in cli("embed", bundles("bert"), source, "-o", tmp_path / "out.parquet").out
