"""Running TensorRT plans."""

import math
import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latechunk.backends.base import Backend, Output, Rows, cut_rows, graph_inputs, half_precision, keep_mask
from latechunk.backends.gpu import Buffer, Gpu, Slot
from latechunk.backends.pipeline import SLOTS, Collect, joined, run_pipelined
from latechunk.backends.tensorrt_library import BATCH_TOKENS, MOST_SPANS, RTX, Library, plan_key, profiles_for
from latechunk.batching import Batch, Budget
from latechunk.bundle import Bundle, Variant
from latechunk.errors import LatechunkError
from latechunk.files import cache_folder, digest, replacing
from latechunk.operations import Role
from latechunk.weights import Array

_OUTPUT_TYPES = {"means": np.float32, "float32": np.float32, "int8": np.int8, "finite": np.bool_}


@dataclass
class _Engine:
    context: Any  # declared first, so that it is dropped before the engine
    engine: Any
    outputs: list[str]
    runtime_config: Any = None  # RTX only, as is its cache of compiled kernels
    kernels: Any = None
    kernels_saved: bool = False


def _library_of(bundle: Bundle, variant: Variant) -> Library | None:
    """The installed library that built this variant's plans, for this GPU, from these graphs and weights."""
    libraries = (Library.named(name, "the tensorrt back end") for name in Library.installed())
    return next(
        (each for each in libraries if variant.built_for == plan_key(bundle, variant.parts, each, Gpu().arch)), None
    )


class TensorRt(Backend):
    name = "tensorrt"
    on_gpu = True
    precisions = ("fp16", "bf16")
    budget = Budget(tokens=BATCH_TOKENS, sequences=256, padded=True)

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        super().__init__(bundle, variant, threads)
        library = _library_of(bundle, variant)
        if library is None:
            raise LatechunkError(
                f"the plans in {bundle.folder} were built for {variant.built_for}, not for this set-up"
            )
        self._library, self._gpu = library, Gpu()
        self._gpu.enter()
        self._profiles = profiles_for(bundle)
        self._engines: dict[str, _Engine] = {}
        self._runtime = library.api.Runtime(library.logger)
        self._compute, self._scratch = self._gpu.stream(), Buffer(self._gpu)
        self._slots = [Slot(self._gpu) for _ in range(SLOTS)]
        self._lock = threading.Lock()
        self._engine("document")

    @classmethod
    def check_available(cls) -> None:
        Library.preferred()
        Gpu()

    @classmethod
    def default_precision(cls, bundle: Bundle) -> str:
        return half_precision(bundle)

    @classmethod
    def accepts(cls, bundle: Bundle, variant: Variant) -> bool:
        return _library_of(bundle, variant) is not None

    def environment(self) -> dict[str, str]:
        return self._gpu.environment() | {"tensorrt": self._library.version}

    def encode(self, batches: Sequence[Batch], role: Role, output: Output, dimensions: int) -> Iterator[Rows]:
        part = self.bundle.program.encoder_for(role)

        def launch(batch: Batch, slot: int) -> Collect:
            profile = self._profile(batch)
            assert profile is not None
            return self._launch(part, profile, graph_inputs(batch, padded=True), self._slots[slot], output, dimensions)

        with self._lock:
            self._begin()
            results = run_pipelined(batches, lambda batch: self._profile(batch) is not None, launch)
            self._save_kernels(part)
        return iter(results)

    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        with self._lock:
            self._begin()
            blocks = (means[start : start + MOST_SPANS] for start in range(0, len(means), MOST_SPANS))
            return joined([self._launch("head", 0, {"means": b}, self._slots[0], output, dimensions)() for b in blocks])

    def _begin(self) -> None:
        self._gpu.synchronise()  # an interrupted call may have left work on the slots
        self._library.log.clear()

    def _profile(self, batch: Batch) -> int | None:
        longest, limit = int(batch.lengths.max()), self._profiles[-1].longest
        if longest > limit:
            raise LatechunkError(f"a TensorRT engine reads at most {limit:,} tokens at once, not {longest:,}")
        index = next(index for index, profile in enumerate(self._profiles) if longest <= profile.longest)
        fits = len(batch.lengths) <= self._profiles[index].sequences and len(batch.spans) <= MOST_SPANS
        return index if fits else None

    def _launch(
        self, part: str, profile: int, inputs: dict[str, Array], slot: Slot, output: Output, dimensions: int
    ) -> Collect:
        gpu, engine = self._gpu, self._engine(part)
        context = engine.context
        if context.active_optimization_profile != profile:
            self._check(context.set_optimization_profile_async(profile, self._compute), "select a profile")
        for name, values in (inputs | {"keep": keep_mask(self.bundle, dimensions)}).items():
            self._check(context.set_input_shape(name, values.shape), f"set the shape of {name}")
            self._check(context.set_tensor_address(name, slot.upload(name, values)), f"bind {name}")
        shapes = {name: tuple(context.get_tensor_shape(name)) for name in engine.outputs}
        for name, shape in shapes.items():
            self._check(min(shape) > 0, f"infer the shape of {name}")
            address = slot.tensors[name].reserve(math.prod(shape) * np.dtype(_OUTPUT_TYPES[name]).itemsize)
            self._check(context.set_tensor_address(name, address), f"bind {name}")
        context.set_device_memory(
            self._scratch.reserve(context.update_device_memory_size_for_shapes()), self._scratch.size
        )

        gpu.follow(self._compute, slot.stream, slot.event)
        self._check(context.execute_async_v3(self._compute), "run a batch")
        wait = slot.download(self._compute, {name: (shapes[name], _OUTPUT_TYPES[name]) for name in (output, "finite")})

        def collect() -> Rows:
            values, finite = wait()
            return cut_rows(values, finite, output, dimensions)

        return collect

    def _engine(self, part: str) -> _Engine:
        if part not in self._engines:
            trt, path = self._library.api, self.bundle.folder / self.variant.parts[f"{part}.plan"]
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as plan:
                engine = self._runtime.deserialize_cuda_engine(plan)
            self._check(engine is not None, f"load {path}")
            names = map(engine.get_tensor_name, range(engine.num_io_tensors))
            loaded = _Engine(
                None, engine, [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
            )
            # Activation memory is sized by each batch's real shapes, not by the largest profile.
            by_caller = trt.ExecutionContextAllocationStrategy.USER_MANAGED
            if self._library.name == RTX:
                loaded.runtime_config = config = engine.create_runtime_config()
                config.set_execution_context_allocation_strategy(by_caller)
                loaded.kernels = config.create_runtime_cache()
                if (stored := self._kernels_path(part)).exists():
                    loaded.kernels.deserialize(stored.read_bytes())  # if it is refused, they are compiled again
                self._check(config.set_runtime_cache(loaded.kernels), "set its kernel cache")
            loaded.context = engine.create_execution_context(loaded.runtime_config or by_caller)
            self._check(loaded.context is not None, f"create a context for {path}")
            self._engines[part] = loaded
        return self._engines[part]

    def _kernels_path(self, part: str) -> Path:
        plan = self.bundle.files[self.variant.parts[f"{part}.plan"]]
        return cache_folder() / "tensorrt" / f"{digest(plan.sha256, self.environment())}.kernels"

    def _save_kernels(self, part: str) -> None:
        engine = self._engines.get(part)
        if engine and engine.kernels is not None and not engine.kernels_saved:
            engine.kernels_saved = True
            with suppress(LatechunkError), replacing(self._kernels_path(part)) as draft:
                draft.write_bytes(engine.kernels.serialize())

    def _check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise LatechunkError(f"{self._library.version} could not {action}: {self._library.last_error()}")
