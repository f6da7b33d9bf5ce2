"""The adapters and the examples, against the real packages."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latechunk import LatechunkError, similarity
from latechunk_export import samples

EXAMPLES = Path(__file__).parent.parent / "examples"
DOCUMENTS = {"ford": ["Marrow Ford is a town.", "It is small."], "bay": ["Kestrel Bay is a port.", "It is small."]}


@pytest.fixture
def expected(embedders):
    results = embedders("bert").embed(list(DOCUMENTS.values()))
    return {
        (name, chunk): vector
        for name, r in zip(DOCUMENTS, results, strict=True)
        for chunk, vector in zip(r.chunks, r.vectors, strict=True)
    }


def best_score(embedder, expected):
    return similarity(embedder.embed_queries(["Which port?"])[0], np.stack(list(expected.values()))).max()


def test_langchain(embedders, expected):
    from langchain_core.documents import Document
    from langchain_core.vectorstores import InMemoryVectorStore

    from latechunk.integrations.langchain import LatechunkEmbeddings

    embeddings = LatechunkEmbeddings(embedders("bert"))
    store = InMemoryVectorStore(embeddings)
    interleaved = [Document(DOCUMENTS[name][n], metadata={"source": name}) for n in (0, 1) for name in DOCUMENTS]
    assert len(embeddings.add_documents(store, interleaved)) == 4
    for entry in store.store.values():
        np.testing.assert_allclose(entry["vector"], expected[entry["metadata"]["source"], entry["text"]], atol=1e-5)
    assert store.similarity_search_with_score("Which port?")[0][1] == pytest.approx(
        best_score(embedders("bert"), expected), abs=1e-5
    )
    with pytest.raises(LatechunkError, match="which chunks belong together"):
        store.add_documents(interleaved)


def test_llama_index(embedders, expected):
    from llama_index.core import Document, VectorStoreIndex
    from llama_index.core.node_parser import TokenTextSplitter

    from latechunk.integrations.llama_index import LatechunkEmbedding

    embedding = LatechunkEmbedding(embedders("bert"))
    splitter = TokenTextSplitter(
        chunk_size=7, chunk_overlap=0, separator="|", tokenizer=str.split, include_metadata=False
    )
    documents = [Document(text="|".join(chunks), id_=name) for name, chunks in DOCUMENTS.items()]
    index = VectorStoreIndex.from_documents(documents, transformations=[splitter, embedding], embed_model=embedding)
    hits = index.as_retriever(similarity_top_k=4).retrieve("Which port?")
    for name in DOCUMENTS:
        nodes = sorted((hit.node for hit in hits if hit.node.ref_doc_id == name), key=lambda node: node.start_char_idx)
        (together,) = embedders("bert").embed([[node.text for node in nodes]])
        assert len(nodes) == 2
        np.testing.assert_allclose(
            [index.vector_store.get(node.node_id) for node in nodes], together.vectors, atol=1e-5
        )
    with pytest.raises(LatechunkError, match="which document"):
        embedding.get_text_embedding("bare")


def test_lancedb_example(embedders, bundles):
    output = subprocess.check_output(
        [sys.executable, EXAMPLES / "lancedb_int8.py", bundles("bert"), "a ferry"], text=True
    )
    documents = [path.read_text().strip().split("\n\n") for path in (EXAMPLES / "documents").glob("*.md")]
    vectors = np.concatenate([result.vectors for result in embedders("bert").embed(documents, dtype="int8")])
    scores = np.sort(similarity(embedders("bert").embed_queries(["a ferry"], "int8")[0], vectors))[::-1]
    assert [float(line.split()[0]) for line in output.splitlines()] == pytest.approx(scores[:3], abs=2e-3)


def test_duckdb_and_polars_read_the_output(cli, bundles, tmp_path):
    import duckdb
    import polars

    cli("embed", bundles("bert"), EXAMPLES / "documents", "-o", path := tmp_path / "out.parquet", "--dtype", "int8")
    expected = pq.read_table(path)["vector"].to_pylist()
    assert polars.read_parquet(path)["vector"].to_list() == expected
    assert [
        list(row[0]) for row in duckdb.execute("SELECT vector FROM read_parquet(?)", [str(path)]).fetchall()
    ] == expected


@pytest.mark.slow
def test_ray_example_gives_the_same_rows_when_a_worker_dies(cli, bundles, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps the cluster on loopback
    ray = pytest.importorskip("ray")
    from latechunk.integrations.ray import EmbedChunks

    (source := tmp_path / "in").mkdir()
    for part in range(8):
        records = [{"id": f"{part}-{n}", "text": samples.ENGLISH[part * 40 + n :]} for n in range(40)]
        pq.write_table(pa.Table.from_pylist(records), source / f"{part}.parquet")
    cli("embed", bundles("bert"), source, "-o", tmp_path / "one.parquet", "--dtype", "int8")
    order = [("doc_id", "ascending"), ("chunk", "ascending")]
    expected, marker = pq.read_table(tmp_path / "one.parquet").sort_by(order).to_pylist(), tmp_path / "killed"

    class Mortal(EmbedChunks):
        def __call__(self, batch):
            if not marker.exists():
                marker.touch()
                os.kill(os.getpid(), 9)
            return super().__call__(batch)

    ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        for stage in (EmbedChunks, Mortal):
            output = tmp_path / stage.__name__
            runpy.run_path(EXAMPLES / "ray_parquet.py")["embed"](
                str(bundles("bert")), str(source), str(output), stage=stage
            )
            assert pq.read_table(output).sort_by(order).to_pylist() == expected
    finally:
        ray.shutdown()
    assert marker.exists()
