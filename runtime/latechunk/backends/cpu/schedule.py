"""Grouping steps into stages, and the compiled loop in which every thread works through them.

A stage's tasks are independent, and a stage starts when the one before is done. With enough tokens,
a stage is a run of row-wise steps and a task takes one block of rows through all of them, so that the
values in between never leave the core's cache. With few tokens, threads divide each product's columns.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from llvmlite import ir

from latechunk.backends.arena import Activations, place
from latechunk.backends.cpu.compiler import Definition, Kernel
from latechunk.backends.cpu.language import I32, I64, Pointer, Value, Variable
from latechunk.backends.cpu.steps import Given, Operand, Step
from latechunk.weights import Array

# An operand's address is base + offset·scale + first row·row bytes. Its space gives base and scale.
ABSOLUTE, ARENA, SCRATCH, FIRST_GIVEN = range(4)
DIVISIONS = ("rows", "product", "tiles", "sequences", "spans")
STAGE_FIELDS = 16  # first step, end step, tasks, parts, rows a block, rows; at 8, tasks taken and tasks done
_OPERANDS = 8
_STEP_FIELDS = 1 + 3 * _OPERANDS
_FLUSH_DENORMALS = 0x8040  # they are a hundred times slower on some processors, and far below rounding


class Schedule:
    def __init__(
        self, steps: Sequence[Step], addresses: dict[Definition, int], given: list[Hashable], by_rows: bool
    ) -> None:
        stages = _group(steps, ("rows", "product") if by_rows else ("rows",))
        users = Counter(value for stage in stages for value in set(_values(stage)))
        private = {value for stage in stages for value in _values(stage) if users[value] == 1}
        shared, self.arena_row_bytes = place([[v for v in _values(stage) if v not in private] for stage in stages])
        own, self.scratch_row_bytes = place([[v for v in _values([step]) if v in private] for step in steps])

        def located(operand: Operand, by_row: bool) -> tuple[int, int, int]:
            if isinstance(operand, Activations):
                return (
                    (SCRATCH, own[operand], 0)
                    if operand in own
                    else (ARENA, shared[operand], operand.row_bytes * by_row)
                )
            if isinstance(operand, Given):
                return FIRST_GIVEN + given.index(operand.name), 0, operand.row_bytes * by_row
            return ABSOLUTE, 0 if operand is None else operand.ctypes.data, 0

        self.steps = np.zeros((len(steps), _STEP_FIELDS), np.int64)
        for row, step in zip(self.steps, steps, strict=True):
            fields = [field for operand in step.operands for field in located(operand, step.division in DIVISIONS[:2])]
            row[: 1 + len(fields)] = [addresses[step.kernel], *fields]
        self._ends = np.cumsum([len(stage) for stage in stages])
        self._division = np.array([DIVISIONS.index(stage[0].division) for stage in stages])
        self._each = np.array([stage[0].each for stage in stages])

    def stages(self, rows: int, blocks: Sequence[int], parts: Sequence[int]) -> Array:
        """The table for one batch. `blocks` (rows a task) and `parts` are given for each of `DIVISIONS`."""
        table = np.zeros((len(self._ends), STAGE_FIELDS), np.int64)
        table[1:, 0], table[:, 1], table[:, 5] = self._ends[:-1], self._ends, rows
        table[:, 3], table[:, 4] = np.take(parts, self._division) * self._each, np.take(blocks, self._division)
        table[:, 2] = table[:, 3] * -(-rows // table[:, 4])
        return table


def _group(steps: Sequence[Step], joinable: tuple[str, ...]) -> list[list[Step]]:
    stages: list[list[Step]] = []
    for step in steps:
        if stages and {step.division, stages[-1][0].division} <= set(joinable) and not step.reads_other_rows:
            stages[-1].append(step)
        else:
            stages.append([step])
    return stages


def _values(steps: Sequence[Step]) -> list[Activations]:
    return [operand for step in steps for operand in step.operands if isinstance(operand, Activations)]


def work_through(k: Kernel) -> None:
    """The loop of one thread. Its parameters are not a kernel's: steps, stages, their count, spaces, work."""
    steps, stages, spaces = (k.pointer(k.parameters[index], I64) for index in (0, 1, 3))
    operands, mode = k.stack(I64, _OPERANDS), k.stack(I32)
    signature = ir.FunctionType(ir.VoidType(), [I64] * Kernel.PARAMETERS)

    def add_one(counter: Pointer) -> Value:
        return Value(k, k.builder.atomic_rmw("add", counter.ir, I64(1), "acq_rel"))

    def set_mode(value: Value) -> None:
        mode[0] = value
        k.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), mode)

    k.call("llvm.x86.sse.stmxcsr", ir.VoidType(), mode)
    callers_mode = mode[0]
    set_mode(callers_mode | _FLUSH_DENORMALS)
    for number in k.range(k.parameters[2]):
        stage = stages + number * STAGE_FIELDS
        first_step, end_step, tasks, parts, block, rows = (stage[field] for field in range(6))
        task = Variable(add_one(stage + 8))
        for _ in k.repeat(lambda: task.value < tasks):  # noqa: B023 - called at once
            first_row = task.value / parts * block
            for index in k.range(end_step, first_step):
                step = steps + index * _STEP_FIELDS
                for operand in k.range(_OPERANDS):
                    space, offset, row_bytes = (step[operand * 3 + field] for field in (1, 2, 3))
                    operands[operand] = spaces[space * 2] + offset * spaces[space * 2 + 1] + first_row * row_bytes
                arguments = (first_row, (rows - first_row).at_most(block), task.value % parts, parts, k.parameters[4])
                kernel = k.builder.inttoptr(step[0].ir, signature.as_pointer())
                k.builder.call(kernel, [k.builder.ptrtoint(operands.ir, I64), *(each.ir for each in arguments)])
            add_one(stage + 9)
            task.value = add_one(stage + 8)
        # Waiting is for tasks, not threads, so a thread that starts late or never holds up nothing.
        spins = Variable(k.index(0))
        for _ in k.repeat(lambda: Value(k, k.builder.load_atomic((stage + 9).ir, "acquire", 8, typ=I64)) < tasks):  # noqa: B023
            k.call("llvm.x86.sse2.pause", ir.VoidType())
            spins.value += 1
            with k.when(spins.value > 2000):
                k.call("sched_yield", I32)
    set_mode(callers_mode)
