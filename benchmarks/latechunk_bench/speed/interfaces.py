"""The same corpus through Python, the command line and HTTP, on one engine."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import httpx

from latechunk.documents import Document
from latechunk.errors import LatechunkError
from latechunk_bench.speed.engines import Engine, Setup, open_engine

_CLIENTS = 4
_REQUEST_CHARACTERS = 20_000


def _command(verb: str, engine: Engine, setup: Setup) -> list[str]:
    options = ["--backend", engine.runtime, "--precision", engine.precision, "--threads", str(setup.threads)]
    return [sys.executable, "-m", "latechunk", verb, str(setup.bundle), *options, "--context", "late"]


@contextmanager
def _server(engine: Engine, setup: Setup) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*_command("serve", engine, setup), "--port", str(port)]
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | {"LATECHUNK_API_KEY": ""}) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("/health")
                    break
                time.sleep(0.1)
            else:
                raise LatechunkError("latechunk serve did not start")
            yield client
        finally:
            server.terminate()


def time_interfaces(engine: Engine, setup: Setup, corpus: list[Document], rounds: int) -> dict[str, Any]:
    """Every interface gets the same lists of chunks, which is the form that the wire formats take."""
    embedder = open_engine(engine, setup)
    documents = [plan.chunks for plan in embedder.plan(corpus) if plan.spans]
    requests: list[list[list[str]]] = [[]]
    for chunks in documents:
        if sum(len(chunk) for document in requests[-1] for chunk in document) > _REQUEST_CHARACTERS:
            requests.append([])
        requests[-1].append(chunks)

    with (
        tempfile.TemporaryDirectory() as scratch,
        _server(engine, setup) as client,
        ThreadPoolExecutor(_CLIENTS) as pool,
    ):

        def command_line(records: list[list[str]]) -> None:
            source, output = Path(scratch, "in.jsonl"), Path(scratch, "out.parquet")
            source.write_text("".join(json.dumps({"chunks": chunks}) + "\n" for chunks in records))
            output.unlink(missing_ok=True)
            subprocess.run([*_command("embed", engine, setup), source, "-o", output], check=True, capture_output=True)

        def post(request: list[list[str]]) -> None:
            body = {"inputs": request, "input_type": "document", "encoding_format": "base64"}
            client.post("/v1/contextualizedembeddings", json=body).raise_for_status().json()

        jobs: dict[str, Any] = {
            "python": lambda: embedder.embed(documents, context="late"),
            "command line": lambda: command_line(documents),
            "command start-up": lambda: command_line([["One short document."]]),
            "splitting and planning alone": lambda: embedder.plan(corpus, context="late"),
            "http": lambda: list(pool.map(post, requests)),
        }
        seconds: dict[str, list[float]] = {name: [] for name in jobs}
        for _ in range(rounds):
            for name, job in jobs.items():
                began = time.perf_counter()
                job()
                seconds[name].append(time.perf_counter() - began)
    tokens = sum(plan.tokens for plan in embedder.plan(documents, context="late"))
    return {"engine": engine.name, "tokens": tokens, "seconds": {name: median(each) for name, each in seconds.items()}}
