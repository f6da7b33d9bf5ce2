"""The `cuda` back end."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from latechunk.backends.arena import Activations, place, round_up
from latechunk.backends.base import Backend, Output, Rows, cut_rows, half_precision, keep_mask
from latechunk.backends.cuda.calls import ROW_MULTIPLE, Call, Sizes, Tensor
from latechunk.backends.cuda.constants import Constants
from latechunk.backends.cuda.device import Device
from latechunk.backends.gpu import Gpu
from latechunk.backends.pipeline import Collect, run_pipelined
from latechunk.batching import Batch, Budget, tile_table
from latechunk.bundle import Bundle, Variant
from latechunk.errors import LatechunkError, require
from latechunk.operations import Role
from latechunk.weights import Array

if TYPE_CHECKING:
    from latechunk.backends.cuda.steps import Steps


def _interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def bucket(batch: Batch) -> Sizes:
    """Rows grow in steps of about a sixteenth, so that few graphs serve all batches with little waste."""
    step = max(ROW_MULTIPLE, 1 << max(0, len(batch.ids).bit_length() - 5))
    return Sizes(round_up(len(batch.ids), step), 1 << (len(batch.lengths) - 1).bit_length())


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
        if not _interpreted() and Gpu().capability < 80:
            raise LatechunkError("the cuda back end needs a GPU of compute capability 8.0 or later")

    @classmethod
    def default_precision(cls, bundle: Bundle) -> str:
        return half_precision(bundle)

    def environment(self) -> dict[str, str]:
        return self._device.environment()

    def encode(self, batches: Sequence[Batch], role: Role, output: Output, dimensions: int) -> Iterator[Rows]:
        with self._lock:
            self._device.begin()
            launch = partial(self._launch, self._encoder(self.bundle.program.encoder_for(role)), output, dimensions)
            return iter(run_pipelined(batches, lambda batch: True, launch))

    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        with self._lock:
            self._device.begin()
            padded = np.pad(means.astype(np.float32), [(0, -len(means) % ROW_MULTIPLE), (0, 0)])
            return self._finish(0, self._device.upload(0, "means", padded), len(means), output, dimensions)()

    def kernel_seconds(self, batch: Batch) -> dict[str, float]:
        """Time in each kind of call. Every call is waited for, so short ones are overstated."""
        seconds: Counter[str] = Counter()
        with self._lock:
            self._device.begin()
            encoder, sizes = self._encoder("document"), bucket(batch)
            arena, given = self._stage(encoder, batch, 0)
            for call in encoder.calls:
                self._device.begin()
                began = time.perf_counter()
                encoder.run([call], sizes, arena, given)
                self._device.begin()
                seconds[call.name] += time.perf_counter() - began  # type: ignore[assignment]
        return dict(seconds)

    def _encoder(self, role: Role) -> Calls:
        if role not in self._encoders:
            steps = self._steps(self.precision)
            states = steps.encoder(self.bundle.program.encoders[role])
            self._encoders[role] = Calls(self._device, steps, steps.span_means(states))
            self._device.begin()  # the weights have arrived
        return self._encoders[role]

    def _stage(self, encoder: Calls, batch: Batch, slot: int) -> tuple[tuple[int, int], dict[str, int]]:
        """Reserve the arena and upload the batch's indices, padded to its bucket."""
        self.check_batch(batch)
        sizes, ends = bucket(batch), batch.lengths.cumsum()
        arena = self._device.arena("encoder", encoder.row_bytes * sizes.rows), sizes.rows
        arrays = {
            "token": (batch.ids, sizes.rows),
            "position": (batch.positions, sizes.rows),
            "boundaries": (
                np.pad(np.concatenate([[0], ends]), (0, sizes.sequences - len(ends)), "edge"),
                sizes.sequences + 1,
            ),
            **{f"tiles{n}": (tile_table(batch.lengths, n).ravel(), 3 * sizes.tiles(n)) for n in encoder.tile_sizes},
            "spans": (batch.spans.ravel(), 2 * round_up(len(batch.spans), ROW_MULTIPLE)),
        }
        starts = np.cumsum([0, *(round_up(size, 4) for _, size in arrays.values())])
        indices = np.zeros(starts[-1], np.int32)
        for start, (values, _) in zip(starts, arrays.values(), strict=False):
            indices[start : start + len(values)] = values
        address = self._device.upload(slot, "indices", indices)
        return arena, {name: address + 4 * int(start) for name, start in zip(arrays, starts, strict=False)}

    def _launch(self, encoder: Calls, output: Output, dimensions: int, batch: Batch, slot: int) -> Collect:
        device, sizes, spans = self._device, bucket(batch), Sizes(round_up(len(batch.spans), ROW_MULTIPLE))
        arena, given = self._stage(encoder, batch, slot)
        given["means"] = device.reserve(slot, "means", 4 * spans.rows * self.bundle.program.hidden_size)
        # A graph holds addresses, so they are part of its key. Spans vary freely and stay outside it.
        device.queue(
            slot, (encoder, sizes, arena, given["token"]), lambda: encoder.run(encoder.calls, sizes, arena, given)
        )
        device.queue(slot, None, lambda: encoder.run(list(filter(None, [encoder.after])), spans, arena, given))
        return self._finish(slot, given["means"], len(batch.spans), output, dimensions)

    def _finish(self, slot: int, means: int, count: int, output: Output, dimensions: int) -> Collect:
        device, program, sizes = self._device, self.bundle.program, Sizes(round_up(count, ROW_MULTIPLE))
        row_bytes = {"float32": 4 * program.dimensions, "int8": program.dimensions, "finite": 1}
        given = {name: device.reserve(slot, name, size * sizes.rows) for name, size in row_bytes.items()}
        given |= {"means": means, "keep": device.upload(slot, "keep", keep_mask(self.bundle, dimensions))}
        arena = device.arena("head", self._head.row_bytes * sizes.rows), sizes.rows
        device.queue(slot, None, lambda: self._head.run(self._head.calls, sizes, arena, given))
        shape = (count, program.hidden_size if output == "means" else program.dimensions)
        wait = device.download(
            slot, {output: (shape, "int8" if output == "int8" else "float32"), "finite": ((count,), bool)}
        )

        def collect() -> Rows:
            values, finite = wait()
            return cut_rows(values, finite, output, dimensions)

        return collect
