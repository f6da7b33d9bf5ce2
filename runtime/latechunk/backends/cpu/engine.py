"""Running compiled steps on a team of threads."""

import ctypes
import os
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from latechunk.backends.arena import round_up
from latechunk.backends.cpu.compiler import Definition, compile_kernels
from latechunk.backends.cpu.processor import Processor
from latechunk.backends.cpu.products import aligned
from latechunk.backends.cpu.schedule import ARENA, FIRST_GIVEN, SCRATCH, Schedule, work_through
from latechunk.backends.cpu.steps import Given, Steps
from latechunk.weights import Array

LARGEST_BLOCK = 128  # rows in a task
FEWEST_ROWS_A_THREAD = 48  # below this, each thread reading every weight costs more than it saves
_KEPT_ARENA_BYTES = 512 << 20


class Arena:
    """The memory for a batch's values, which engines share."""

    def __init__(self) -> None:
        self._memory = aligned(0)

    def reserve(self, size: int) -> Array:
        """Bytes that hold until the next call. A very large block is not kept for it."""
        memory = self._memory
        if len(memory) < size:
            memory = self._memory = aligned(0)  # the old block is freed first
            memory = aligned(size)
        if len(memory) <= _KEPT_ARENA_BYTES:
            self._memory = memory
        return memory


class Engine:
    """One list of steps. Calls to `run` on engines that share an arena must not overlap."""

    def __init__(self, steps: Steps, processor: Processor, threads: int, arena: Arena) -> None:
        self._steps, self._processor, self._threads = steps.steps, processor, threads  # the steps own the weights
        self.given = list(dict.fromkeys(o.name for step in steps.steps for o in step.operands if isinstance(o, Given)))
        definitions: list[Definition] = [(work_through, ()), *dict.fromkeys(step.kernel for step in steps.steps)]
        addresses, self._code = compile_kernels(definitions, processor)
        self._work_through = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(addresses[0])
        by_definition = dict(zip(definitions, addresses, strict=True))
        self._schedules = [Schedule(steps.steps, by_definition, self.given, by_rows) for by_rows in (False, True)]
        scratch_bytes = LARGEST_BLOCK * max(schedule.scratch_row_bytes for schedule in self._schedules)
        self._private = [(aligned(scratch_bytes), aligned(steps.work_bytes)) for _ in range(threads)]
        self._arena = arena
        self._helpers: dict[int, ThreadPoolExecutor] = {}  # by process: threads do not survive a fork

    def run(self, rows: int, slots: int, given: Mapping[Hashable, Array | int], counts: tuple[int, int, int]) -> None:
        """`slots` is how many rows buffers need; `counts` are the numbers of tiles, sequences and spans."""
        threads, tile_rows = self._threads, self._processor.tile_rows
        by_rows = rows >= FEWEST_ROWS_A_THREAD * threads or threads == 1
        schedule = self._schedules[by_rows]
        block = round_up(-(-rows // round_up(-(-rows // LARGEST_BLOCK), threads)), tile_rows)
        product = (block, 1) if by_rows else (rows, threads)
        stages = schedule.stages(rows, [block, product[0], rows, rows, rows], [1, product[1], *counts])

        arena = self._arena.reserve(schedule.arena_row_bytes * slots)
        spaces = np.ones((threads, FIRST_GIVEN + len(self.given), 2), np.int64)
        spaces[:, :, 0] = [0] * FIRST_GIVEN + [
            v if isinstance(v := given[name], int) else v.ctypes.data for name in self.given
        ]
        spaces[:, ARENA] = arena.ctypes.data, slots
        spaces[:, SCRATCH] = [(scratch.ctypes.data, block) for scratch, _ in self._private]

        def work(thread: int, alive: object = (arena, given)) -> None:
            tables = (schedule.steps.ctypes.data, stages.ctypes.data, len(stages), spaces[thread].ctypes.data)
            self._work_through(*tables, self._private[thread][1].ctypes.data, 0)

        if os.getpid() not in self._helpers:
            self._helpers = {os.getpid(): ThreadPoolExecutor(threads, "latechunk-cpu")}
        try:
            for thread in range(1, threads):
                self._helpers[os.getpid()].submit(work, thread)
        finally:
            work(0)  # returns once every task is done; a helper that comes later finds none
