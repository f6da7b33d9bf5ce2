"""One engine in a process of its own. A crash or a lack of memory there is an error here."""

import multiprocessing
import os
import signal
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError, first_line
from latechunk.weights import Array
from latechunk_bench.speed.engines import Engine, Setup, open_engine
from latechunk_bench.speed.memory import DevicePeak, host_peak_bytes, reset_host_peak, resident_bytes
from latechunk_bench.speed.workloads import Workload

_TURN_SECONDS = 0.4  # a short job is repeated for this long in each round


@dataclass(frozen=True, eq=False)
class Turn:
    seconds: list[float]  # for each call; results are in host memory when a call returns
    vectors: Array
    host_bytes: int
    device_bytes: int | None


def _run(embedder: Embedder, workload: Workload, dtype: str) -> tuple[list[float], Array]:
    seconds, vectors = [], []
    for texts in [[text] for text in workload.texts] if workload.kind == "queries" else [workload.texts]:
        began = time.perf_counter()
        if workload.kind == "queries":
            vectors.append(embedder.embed_queries([texts[0].text], dtype))
        else:
            vectors += [
                each.vectors for each in embedder.embed(texts, dtype=dtype, context="late", window=workload.window)
            ]
        seconds.append(time.perf_counter() - began)
    return seconds, np.concatenate(vectors)


def _serve(pipe: Connection, engine: Engine, setup: Setup) -> None:
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this process goes first
    os.environ["RAYON_NUM_THREADS"] = str(setup.threads)
    try:
        device = DevicePeak() if engine.on_gpu else None
        with device or nullcontext():
            began = time.perf_counter()
            embedder = open_engine(engine, setup)
            pipe.send(time.perf_counter() - began)
            embedder.embed(["A first text, to warm the engine up. " * 8])
        warmed: set[str] = set()
        while True:
            workload, dtype = pipe.recv()
            reset_host_peak()
            with device or nullcontext():
                seconds, vectors = _run(embedder, workload, dtype)
                # The first call with a shape allocates and may compile. On a CPU that is lost in a long job.
                cold = workload.name not in warmed if engine.on_gpu else workload.kind != "queries" and sum(seconds) < 1
                warmed.add(workload.name)
                seconds = [] if cold else seconds
                while not seconds or (workload.kind != "queries" and sum(seconds) < _TURN_SECONDS):
                    seconds += _run(embedder, workload, dtype)[0]
            pipe.send(Turn(seconds, vectors, host_peak_bytes(), device.bytes if device else None))
    except EOFError:
        pass
    except Exception as error:
        pipe.send(LatechunkError(first_line(error)[:300]))


class Worker:
    def __init__(self, engine: Engine, setup: Setup) -> None:
        self.engine, self._setup = engine, setup
        self._process: multiprocessing.process.BaseProcess | None = None

    def start(self) -> float:
        """Seconds from nothing imported of the engine to ready."""
        self.stop()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self.engine, self._setup))
        self._process.start()
        theirs.close()
        return self._receive()

    def run(self, workload: Workload, dtype: str = "float32") -> Turn:
        if self._process is None:
            self.start()
        with suppress(BrokenPipeError):  # the answer says why
            self._pipe.send((workload, dtype))
        return self._receive()

    def resident_bytes(self) -> int:
        return resident_bytes(self._process.pid or 0) if self._process else 0

    def _receive(self) -> Any:
        assert self._process
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            killed = self._process.exitcode == -signal.SIGKILL
            answer = LatechunkError("out of memory" if killed else f"crashed with status {self._process.exitcode}")
        if isinstance(answer, LatechunkError):
            self.stop()
            raise answer
        return answer

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._process = None
