"""One thread runs the model for all requests: batched together, with queries first."""

import threading
from collections import deque
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from latechunk.backends.base import Backend
from latechunk.errors import LatechunkError
from latechunk.operations import Role
from latechunk.options import Options
from latechunk.running import run_plans
from latechunk.text.plans import Plan
from latechunk.weights import Array

_URGENT_TOKENS = 512  # a request up to this size goes ahead of larger ones, whatever its format calls it


class QueueFull(LatechunkError):
    pass


@dataclass(eq=False)
class _Job:
    plans: list[Plan]
    kind: tuple[Role, Options]  # only jobs of one kind share a batch
    vectors: list[Array] = field(default_factory=list)
    future: Future[list[Array]] = field(default_factory=Future)


class Scheduler:
    def __init__(self, backend: Backend, most_queued: int) -> None:
        self._backend, self._most_queued = backend, most_queued
        self._urgent: deque[_Job] = deque()
        self._bulk: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="latechunk-model", daemon=True)
        self._thread.start()

    @property
    def queued(self) -> int:
        with self._changed:
            return sum(not job.future.done() for lane in (self._urgent, self._bulk) for job in lane)

    def submit(self, plans: list[Plan], role: Role, options: Options) -> Future[list[Array]]:
        """Cancelling the future drops the job's remaining work."""
        job = _Job(plans, (role, options))
        lane = self._urgent if sum(plan.tokens for plan in plans) <= _URGENT_TOKENS else self._bulk
        with self._changed:
            _drop_finished(lane)
            if len(lane) >= self._most_queued:
                raise QueueFull(f"{len(lane)} requests are waiting: try again later")
            lane.append(job)
            self._changed.notify()
        return job.future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for job in (*self._urgent, *self._bulk):
                job.future.cancel()
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self.queued)
                if self._closed:
                    return
            self._step(self._urgent)
            self._step(self._bulk)

    def _step(self, lane: deque[_Job]) -> None:
        """Run about one batch from the front of a lane."""
        taken: list[tuple[_Job, Plan]] = []
        room = self._backend.budget.tokens
        with self._changed:
            _drop_finished(lane)
            for job in (job for job in lane if job.kind == lane[0].kind):
                for index in range(len(job.vectors), len(job.plans)):
                    if taken and job.plans[index].tokens > room:
                        break
                    taken.append((job, job.plans[index]))
                    room -= job.plans[index].tokens
        if taken:
            self._run(taken, interruptible=lane is self._bulk)

    def _run(self, taken: list[tuple[_Job, Plan]], interruptible: bool) -> None:
        jobs = list(dict.fromkeys(job for job, _ in taken))

        def between_batches() -> None:
            self._step(self._urgent)
            if all(job.future.done() for job in jobs):
                raise CancelledError

        try:
            plans = [plan for _, plan in taken]
            results = run_plans(self._backend, plans, *jobs[0].kind, between_batches if interruptible else None)
        except CancelledError:
            return
        except Exception as error:
            if len(jobs) == 1:
                with suppress(InvalidStateError):
                    jobs[0].future.set_exception(error)
            for job in jobs if len(jobs) > 1 else []:  # one request's fault must not fail its neighbours
                self._run([pair for pair in taken if pair[0] is job], interruptible)
            return
        for (job, _), vectors in zip(taken, results, strict=True):
            job.vectors.append(vectors)
            if len(job.vectors) == len(job.plans):
                with suppress(InvalidStateError):  # cancelled meanwhile
                    job.future.set_result(job.vectors)


def _drop_finished(lane: deque[_Job]) -> None:
    for job in [job for job in lane if job.future.done()]:
        lane.remove(job)
