"""The `cuda` back end."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from latechunk.backends.arena import Activations, place, round_up
from latechunk.backends.base import Backend, Output, Rows, cut_rows, finish_on_host, half_precision, keep_mask
from latechunk.backends.cuda.calls import ROW_MULTIPLE, Call, Sizes, Tensor
from latechunk.backends.cuda.constants import Constants
from latechunk.backends.cuda.device import Device
from latechunk.backends.cuda.indices import Indices, bucket, packed_indices
from latechunk.backends.gpu import Gpu, roomy
from latechunk.backends.pipeline import Collect, run_pipelined
from latechunk.batching import Batch, Budget
from latechunk.bundle import Bundle, Variant
from latechunk.errors import LatechunkError, require
from latechunk.operations import Role
from latechunk.weights import Array

if TYPE_CHECKING:
    from latechunk.backends.cuda.steps import Steps


def _interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


class Calls:
    """Calls with their values placed in an arena. `after` reads the last value, with sizes of its own."""

    def __init__(self, device: Device, steps: "Steps", after: Call | None = None) -> None:
        self.device, self.calls, self.after, self.tile_sizes = device, steps.calls, after, steps.tile_sizes
        every = [*steps.calls, *filter(None, [after])]
        moments = [[t.place for t in call.tensors if t and isinstance(t.place, Activations)] for call in every]
        self._offsets, self.row_bytes = place(moments)
        for call in every:
            device.prepare(call)

    def run(self, calls: Sequence[Call], sizes: Sizes, arena: tuple[int, int], given: dict[str, int]) -> None:
        """`arena` is an address and the rows that it was sized for."""

        def address(tensor: Tensor) -> int:
            if isinstance(tensor.place, Activations):
                return arena[0] + self._offsets[tensor.place] * arena[1] + tensor.skipped_bytes
            return given[tensor.place] if isinstance(tensor.place, str) else tensor.place

        for call in calls:
            self.device.run(call, [address(tensor) if tensor else None for tensor in call.tensors], sizes)


class NativeCuda(Backend):
    name = "cuda"
    native = on_gpu = True
    precisions = ("fp16", "bf16", "fp8")
    budget = Budget(tokens=32_768, sequences=1024)

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        from latechunk.backends.cuda.steps import Steps

        super().__init__(bundle, variant, threads)
        self._device = device = self._open_device()
        constants = Constants(bundle.weights, device.store, bundle.recipe.position_limit, threads)
        self._steps = partial(Steps, constants, capability=device.capability)
        head = self._steps("fp32")
        head.head(bundle.program.head, bundle.program.hidden_size)
        self._head, self._encoders = Calls(device, head), dict[Role, Calls]()
        self._lock = threading.Lock()
        self._encoder("document")

    def _open_device(self) -> Device:
        if _interpreted():
            from latechunk.backends.cuda.interpreter import HostDevice

            return HostDevice()
        if self.precision == "fp8" and Gpu().capability != 90:
            raise LatechunkError("fp8 needs a Hopper GPU (sm90), where cuBLASLt scales by row and column")
        from latechunk.backends.cuda.real_device import RealDevice

        return RealDevice()

    @classmethod
    def check_available(cls) -> None:
        require("cuda", "the cuda back end", "triton", *(() if _interpreted() else ("nvmath",)))
        if _interpreted():
            return
        if Gpu().capability < 80:
            raise LatechunkError("the cuda back end needs a GPU of compute capability 8.0 or later")
        from latechunk.backends.cuda.cublas import check_library

        check_library()

    @classmethod
    def default_precision(cls, bundle: Bundle) -> str:
        return half_precision(bundle)

    def environment(self) -> dict[str, str]:
        return self._device.environment()

    def encode(self, batches: Sequence[Batch], role: Role, output: Output, dimensions: int) -> Iterator[Rows]:
        """The lock is held only to queue work, so that another thread's batch can wait on the device behind ours."""

        def launch(batch: Batch, _: int) -> Collect:
            sizes, indices = self._indices(encoder, batch)
            spans = Sizes(round_up(len(batch.spans), ROW_MULTIPLE))
            with self._lock:
                arena, given = self._stage(encoder, sizes, indices)
                # A graph holds addresses, so they are part of its key. Spans vary freely and stay outside it.
                key = (encoder, sizes, arena, given["token"])
                self._device.replay(key, lambda: encoder.run(encoder.calls, sizes, arena, given))
                given["means"] = self._device.reserve("means", roomy(4 * spans.rows * self.bundle.program.hidden_size))
                encoder.run(list(filter(None, [encoder.after])), spans, arena, given)
                return self._finish(given["means"], len(batch.spans), output, dimensions)

        encoder = self._encoder(self.bundle.program.encoder_for(role))
        return iter(run_pipelined(batches, lambda batch: True, launch))

    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        padded = np.pad(means.astype(np.float32), [(0, -len(means) % ROW_MULTIPLE), (0, 0)])
        with self._lock:
            self._device.begin()
            collect = self._finish(self._device.upload("means", padded), len(means), output, dimensions)
        return collect()

    def kernel_seconds(self, batch: Batch) -> dict[str, float]:
        """Time in each kind of call. Every call is waited for, so short ones are overstated."""
        seconds: dict[str, float] = defaultdict(float)
        encoder = self._encoder("document")
        sizes, indices = self._indices(encoder, batch)
        with self._lock:
            arena, given = self._stage(encoder, sizes, indices)
            for call in encoder.calls:
                self._device.wait()
                began = time.perf_counter()
                encoder.run([call], sizes, arena, given)
                self._device.wait()
                seconds[call.name] += time.perf_counter() - began
        return dict(seconds)

    def _encoder(self, role: Role) -> Calls:
        if role not in self._encoders:
            with self._lock:
                if role not in self._encoders:
                    steps = self._steps(self.precision)
                    states = steps.encoder(self.bundle.program.encoders[role])
                    calls = Calls(self._device, steps, steps.span_means(states))
                    self._device.wait()  # the weights have arrived
                    self._encoders[role] = calls
        return self._encoders[role]

    def _indices(self, encoder: Calls, batch: Batch) -> tuple[Sizes, Indices]:
        self.check_batch(batch)
        return (sizes := bucket(batch)), packed_indices(batch, sizes, encoder.tile_sizes)

    def _stage(self, encoder: Calls, sizes: Sizes, indices: Indices) -> tuple[tuple[int, int], dict[str, int]]:
        self._device.begin()
        arena = self._device.reserve("encoder", encoder.row_bytes * sizes.rows), sizes.rows
        address = self._device.upload("indices", indices.values)
        return arena, {name: address + 4 * start for name, start in indices.starts.items()}

    def _finish(self, means: int, count: int, output: Output, dimensions: int) -> Collect:
        device, program, sizes = self._device, self.bundle.program, Sizes(round_up(count, ROW_MULTIPLE))
        if output == "means":
            wait = device.download({"means": ((count, program.hidden_size), "float32")})
            return lambda: finish_on_host(self.bundle, rows := wait()[0], rows, output, dimensions)
        row_bytes = {"float32": 4 * program.dimensions, "int8": program.dimensions, "finite": 1}
        given = {name: device.reserve(name, roomy(size * sizes.rows)) for name, size in row_bytes.items()}
        given |= {"means": means, "keep": device.upload("keep", keep_mask(self.bundle, dimensions))}
        arena = device.reserve("head", roomy(self._head.row_bytes * sizes.rows)), sizes.rows
        self._head.run(self._head.calls, sizes, arena, given)
        wait = device.download({output: ((count, program.dimensions), output), "finite": ((count,), bool)})

        def collect() -> Rows:
            values, finite = wait()
            return cut_rows(values, finite, output, dimensions)

        return collect
