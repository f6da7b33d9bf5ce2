"""A real server process, and the vendors' own clients."""

import base64
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from latechunk import Embedder
from latechunk.server.guard import MOST_BODY_BYTES
from latechunk.server.scheduler import QueueFull, Scheduler
from latechunk_export import samples

DOCUMENTS = [["Marrow Ford is a town.", "Its population is 38,400."], ["Another document."]]
KEY = "the key"
CONTEXTUAL, FLAT = "/v1/contextualizedembeddings", "/v1/embeddings"


@contextmanager
def serving(bundle, log, *options, key=""):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "latechunk", "serve", bundle, "--port", str(port), *options]
    url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {KEY}"}
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | {"LATECHUNK_API_KEY": key}) as process,
        httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client,
    ):
        try:
            for _ in range(600):
                with suppress(httpx.TransportError):
                    client.get("/health")
                    break
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield SimpleNamespace(url=url, port=port, client=client, process=process, log=log)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def server(bundles, tmp_path_factory):
    with serving(bundles("bert"), tmp_path_factory.mktemp("server") / "log", key=KEY) as running:
        yield running


@pytest.fixture(scope="module")
def library(bundles):
    return Embedder.load(bundles("bert"))


def rows(library, **settings):
    return np.concatenate([result.vectors for result in library.embed(DOCUMENTS, **settings)])


def request_head(length):
    headers = ["Host: localhost", f"Authorization: Bearer {KEY}", "Content-Type: application/json"]
    return "\r\n".join([f"POST {CONTEXTUAL} HTTP/1.1", *headers, f"Content-Length: {length}", "", ""])


def assert_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), expected, atol=1e-5)


def test_perplexity_client(server, library):
    from perplexity import Perplexity

    def decoded(dtype, **options):
        client = Perplexity(api_key=KEY, base_url=server.url)
        answer = client.contextualized_embeddings.create(input=DOCUMENTS, model="pplx-embed-context-v1-0.6b", **options)
        assert answer.model == Path(library.bundle.source["model"]).name
        return np.array([np.frombuffer(base64.b64decode(c.embedding), dtype) for d in answer.data for c in d.data])

    assert_close(decoded(np.int8, dimensions=32), rows(library, dtype="int8", dimensions=32))
    bits = np.unpackbits(decoded(np.uint8, encoding_format="base64_binary"), axis=1, bitorder="little")
    assert (bits == (rows(library) > 0)).all()


@pytest.mark.parametrize(
    ("wire", "dtype", "shift"),
    [
        (None, "float32", 0),
        ("int8", "int8", 0),
        ("uint8", "int8", 128),
        ("ubinary", "ubinary", 0),
        ("binary", "ubinary", -128),
    ],
)
def test_voyage_client(server, library, wire, dtype, shift):
    import voyageai

    client = voyageai.Client(api_key=KEY, base_url=f"{server.url}/v1")
    answer = client.contextualized_embed(DOCUMENTS, "voyage-context-3", "document", wire, 32)
    expected = rows(library, dtype=dtype, dimensions=32).astype(float) + shift
    assert_close([vector for result in answer.results for vector in result.embeddings], expected)
    answer = client.contextualized_embed([["Where?"], ["Who?"]], "voyage-context-3", "query", wire)
    assert_close(
        [r.embeddings[0] for r in answer.results],
        library.embed_queries(["Where?", "Who?"], dtype).astype(float) + shift,
    )


def test_voyage_auto_chunking(server, library):
    import voyageai

    client = voyageai.Client(api_key=KEY, base_url=f"{server.url}/v1")
    (result,) = client.contextualized_embed(
        [samples.ENGLISH], "any", "document", enable_auto_chunking=True, chunk_size=64
    ).results
    (expected,) = library.embed([samples.ENGLISH], chunk_size=64)
    assert result.chunk_texts == expected.chunks
    assert_close(result.embeddings, expected.vectors)


def test_openai_client(server, library):
    import openai

    create, texts = openai.OpenAI(api_key=KEY, base_url=f"{server.url}/v1").embeddings.create, DOCUMENTS[0]
    assert_close([each.embedding for each in create(input=texts, model="any").data], library.embed_queries(texts))
    answer = create(
        input=texts, model="any", dimensions=16, encoding_format="float", extra_body={"input_type": "document"}
    )
    assert_close([each.embedding for each in answer.data], rows(library, context="none", dimensions=16)[:2])
    with pytest.raises(openai.BadRequestError, match="query 0 has"):
        create(input="word " * 999, model="any")


def test_jina_and_nested_forms(server, library):
    body = {"input": DOCUMENTS[0], "late_chunking": True, "task": "retrieval.passage", "embedding_type": "ubinary"}
    found = [each["embedding"] for each in server.client.post(FLAT, json=body).json()["data"]]
    assert_close(found, rows(library, context="late", dtype="ubinary")[:2])
    data = server.client.post(FLAT, json={"input": DOCUMENTS, "input_type": "document"}).json()["data"]
    found = [np.frombuffer(base64.b64decode(chunk["embedding"]), np.int8) for each in data for chunk in each["data"]]
    assert_close(found, rows(library, dtype="int8"))


def test_keys_limits_and_pages(server):
    post = server.client.post
    assert post(FLAT, json={"input": "a"}, headers={"Authorization": "Bearer other"}).status_code == 401
    assert post(FLAT, json={"input": ["a"] * 16_001}).status_code == 413
    for body in (
        {"input": []},
        {"input": [[1, 2]]},
        {"input": "a", "dimensions": 0},
        {"input": "\ud800"},
        [],
        {"input": [[]]},
    ):
        assert post(FLAT, content=json.dumps(body), headers={"Content-Type": "application/json"}).status_code == 400, (
            body
        )
    with socket.create_connection(("127.0.0.1", server.port), 10) as raw:  # the body is never sent
        head = request_head(MOST_BODY_BYTES + 1)
        raw.sendall(head.encode())
        assert raw.recv(100).startswith(b"HTTP/1.1 413")
    assert post(FLAT, content=iter([b" " * (1 << 20)] * 9)).status_code == 413
    assert {CONTEXTUAL, FLAT} <= server.client.get("/openapi.json").json()["paths"].keys()
    assert 'latechunk_requests_total{status="400"}' in server.client.get("/metrics").text


def test_another_address_needs_a_key(refused, bundles, monkeypatch):
    monkeypatch.delenv("LATECHUNK_API_KEY", raising=False)
    refused("serve", bundles("bert"), "--host", "0.0.0.0", words=["LATECHUNK_API_KEY"])


def test_dropped_client_and_clean_shutdown(bundles, tmp_path):
    with serving(bundles("bert"), tmp_path / "log") as running:
        assert running.client.post(FLAT, json={"input": "a"}, headers={"Host": "rebound.example"}).status_code == 403
        body = json.dumps({"inputs": [[samples.ENGLISH]] * 1000}).encode()
        with socket.create_connection(("127.0.0.1", running.port)) as raw:
            head = request_head(len(body))
            raw.sendall(head.encode() + body)
            time.sleep(0.2)
        for _ in range(300):
            if 'status="499"' in (metrics := running.client.get("/metrics").text):
                break
            time.sleep(0.1)
        assert 'status="499"' in metrics
        assert "latechunk_queued_requests 0.0" in metrics
    log = running.log.read_text()
    assert "Application shutdown complete" in log
    assert "Traceback" not in log
    assert "Marrow" not in log


@pytest.mark.parametrize("requests", [320, pytest.param(6400, marks=pytest.mark.slow)])
def test_32_clients_get_their_own_answers(server, library, requests):
    words = samples.ENGLISH.split()

    def ask(number):
        generator = random.Random(number)
        if number % 10 == 0:
            return (
                server.client.post(
                    FLAT, content=b'{"input": ', headers={"Content-Type": "application/json"}
                ).status_code
                == 400
            )
        if number % 160 == 1:
            return server.client.post(FLAT, content=b" " * (MOST_BODY_BYTES + 1)).status_code == 413
        chunks = [
            " ".join(generator.choices(words, k=generator.randint(1, 30))) for _ in range(generator.randint(1, 9))
        ]
        role, width = generator.choice(["query", "document"]), generator.choice([16, 48])
        answer = server.client.post(
            CONTEXTUAL, json={"inputs": [chunks], "input_type": role, "output_dimension": width}
        )
        expected = (
            library.embed_queries(chunks, dimensions=width)
            if role == "query"
            else library.embed([chunks], dimensions=width)[0].vectors
        )
        return np.allclose([each["embedding"] for each in answer.json()["data"][0]["data"]], expected, atol=1e-5)

    resident = []
    with ThreadPoolExecutor(32) as pool:
        for half in (range(requests // 2), range(requests // 2, requests)):
            assert all(pool.map(ask, half))
            resident.append(
                int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
            )
    print("resident kB", resident)
    assert resident[1] < 1.15 * resident[0]


class Stepped:
    """A back end that runs one batch for each permit, and records their sizes."""

    def __init__(self, backend):
        self.backend, self.permits, self.entered, self.batches = backend, threading.Semaphore(0), threading.Event(), []

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def encode(self, batches, *arguments):
        self.entered.set()
        assert self.permits.acquire(timeout=30)
        self.batches += [(arguments[0], len(batch.lengths)) for batch in batches]
        return self.backend.encode(batches, *arguments)


def test_queries_overtake_share_batches_and_cancelled_work_stops(library):
    backend, options = Stepped(library.backend), library.options(context="late")
    scheduler, long = Scheduler(backend, most_queued=3), library.plan([samples.ENGLISH * 40], context="late")
    documents = [scheduler.submit(long, "document", options) for _ in range(3)]
    assert backend.entered.wait(30)
    with pytest.raises(QueueFull):
        scheduler.submit(long, "document", options)
    queries = [scheduler.submit(library.plan_queries([text]), "query", options) for text in ("Where?", "Who?")]
    backend.permits.release(2)
    assert_close([query.result(30)[0][0] for query in queries], library.embed_queries(["Where?", "Who?"]))
    assert backend.batches[1:] == [("query", 2)]
    assert all(document.cancel() for document in documents)
    backend.permits.release(99)
    scheduler.close()
    assert len(backend.batches) <= 3
