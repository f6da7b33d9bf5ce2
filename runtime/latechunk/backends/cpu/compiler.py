"""Compiling kernels, each once, into callable machine code."""

import hashlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from latechunk import quantised
from latechunk.backends.cpu.language import F32, I64, Code, Pointer, Value
from latechunk.backends.cpu.processor import Processor
from latechunk.errors import LatechunkError
from latechunk.files import cache_folder, digest, replacing


class Kernel(Code):
    """A kernel's view of one task: `rows` rows from `first_row`, and its `part` of their `parts`."""

    PARAMETERS = 6

    def __init__(self, module: ir.Module, name: str, processor: Processor) -> None:
        super().__init__(module, name, self.PARAMETERS)
        self.processor, self.lanes = processor, processor.lanes
        operands, self.first_row, self.rows, self.part, self.parts, work = self.parameters
        self._operands = self.pointer(operands, I64)
        self.work = self.pointer(work, F32)  # this thread's own memory

    def number(self, index: int) -> Value:
        return self._operands[index]

    def operand(self, index: int, element: ir.Type = F32) -> Pointer:
        return self.pointer(self.number(index), element)


Definition = tuple[Callable[..., None], tuple[Hashable, ...]]  # a kernel function and its fixed arguments


def compile_kernels(definitions: list[Definition], processor: Processor) -> tuple[list[int], object]:
    """Each kernel's address, and the object that owns the code. Machine code is cached on disk."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = ",".join(f"+{name}" for name in sorted(processor.features))
    machine = binding.Target.from_default_triple().create_target_machine("x86-64", features, opt=3, jit=True)
    names = [f"{function.__name__}_{number}" for number, (function, _) in enumerate(definitions)]
    key = digest(_source_digest(), llvmlite.__version__, features, names, [repr(fixed) for _, fixed in definitions])
    path = cache_folder() / "cpu" / f"{key}.o"
    code = _cached(path)
    if code is None:
        code = _machine_code(dict(zip(names, definitions, strict=True)), processor, machine)
        with suppress(LatechunkError), replacing(path) as draft:
            draft.write_bytes(hashlib.sha256(code).digest() + code)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return [engine.get_function_address(name) for name in names], engine


def _machine_code(definitions: dict[str, Definition], processor: Processor, machine: Any) -> bytes:
    module = ir.Module()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for name, (function, fixed) in definitions.items():
        kernel = Kernel(module, name, processor)
        function(kernel, *fixed)
        kernel.finish()
    parsed = binding.parse_assembly(str(module))
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False  # already written so
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_object(parsed)


def _cached(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    return None


@cache
def _source_digest() -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(quantised.__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
