"""A GPU: compiled kernels launched through the driver, and one CUDA graph for each bucket."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from latechunk.backends.cuda.calls import Call, Launch, Product, Sizes
from latechunk.backends.cuda.cublas import Products
from latechunk.backends.gpu import CAPTURING, Buffer, Gpu, roomy
from latechunk.errors import LatechunkError
from latechunk.weights import Array

_MOST_GRAPHS = 256
_CHAINING_FROM = 90  # the compute capability from which a kernel may be launched while the last one runs


def specialisation(launch: Launch) -> Hashable:
    types = tuple(tensor and tensor.dtype for tensor in launch.tensors)
    return launch.kernel, types, tuple(launch.constants.items()), launch.warps, launch.stages


def compile_kernel(launch: Launch, capability: int) -> Any:
    """Needs no GPU. Triton keeps what it compiles in its own cache on disk."""
    names = launch.kernel.arg_names
    tensors = dict(zip(names, launch.tensors, strict=False))
    signature = {name: f"*{tensor.dtype}" if (tensor := tensors.get(name)) else "constexpr" for name in names}
    given = launch.constants | {"CHAINED": capability >= _CHAINING_FROM}
    constants = {name: given.get(name) for name in names if signature[name] == "constexpr"}
    # Loads are pipelined only from pointers known to be aligned.
    aligned = {(index,): [["tt.divisibility", 16]] for index, tensor in enumerate(launch.tensors) if tensor}
    options = {"num_warps": launch.warps, "num_stages": launch.stages, "enable_fp_fusion": True}
    return triton.compile(
        ASTSource(launch.kernel, signature, constants, aligned), GPUTarget("cuda", capability, 32), options
    )


class _Staging:
    """Pinned host memory for one batch in flight, and the event that marks its end."""

    def __init__(self, gpu: Gpu) -> None:
        self._buffers: dict[str, Buffer] = defaultdict(lambda: Buffer(gpu, pinned=True))
        self.done = gpu.event()

    def array(self, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        self._buffers[name].reserve(roomy(math.prod(shape) * np.dtype(dtype).itemsize))
        return self._buffers[name].array(shape, dtype)


class RealDevice:
    """All is queued on one stream, so batches share the device's buffers and its graphs. Their copies are small."""

    def __init__(self) -> None:
        self.gpu = gpu = Gpu()
        gpu.enter()
        self.capability = gpu.capability
        self._stream, self._products = gpu.stream(), Products(gpu)
        self._staging: _Staging | None = None
        self._idle: list[_Staging] = []
        self._weights: list[Buffer] = []
        self._buffers: dict[str, Buffer] = defaultdict(lambda: Buffer(gpu))
        self._compiled: dict[Hashable, tuple[Any, Any]] = {}
        self._functions: dict[Launch, tuple[Any, Any]] = {}
        self._graphs: dict[Hashable, Any] = {}  # None until a key's second use

    def environment(self) -> dict[str, str]:
        return self.gpu.environment() | {"triton": triton.__version__}

    def begin(self) -> None:
        self.gpu.enter()
        if self._staging:  # a batch failed as it was queued, and may still be copying
            self.wait()
        else:
            self._staging = self._idle.pop() if self._idle else _Staging(self.gpu)

    def wait(self) -> None:
        self.gpu.synchronise()

    def store(self, blocks: Iterable[Array], rows: int) -> int:
        self.gpu.enter()
        self._weights.append(buffer := Buffer(self.gpu))
        offset = 0
        for block in blocks:
            buffer.reserve(block.nbytes // len(block) * rows)
            self.gpu.call("cuMemcpyHtoD", buffer.address + offset, block.ctypes.data, block.nbytes)
            offset += block.nbytes
        return buffer.address

    def reserve(self, name: str, size: int) -> int:
        return self._buffers[name].reserve(size)

    def upload(self, name: str, values: Array) -> int:
        assert self._staging
        pinned, address = (
            self._staging.array(name, values.shape, values.dtype),
            self.reserve(name, roomy(values.nbytes)),
        )
        pinned[...] = values
        self.gpu.call("cuMemcpyHtoDAsync", address, pinned.ctypes.data, values.nbytes, self._stream)
        return address

    def prepare(self, call: Call) -> None:
        if isinstance(call, Launch):
            if (key := specialisation(call)) not in self._compiled:
                self._compiled[key] = self._load(call)
            self._functions[call] = self._compiled[key]

    def _load(self, launch: Launch) -> tuple[Any, Any]:
        gpu, compiled = self.gpu, compile_kernel(launch, self.gpu.capability)
        shared = compiled.metadata.shared
        if shared > gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") or compiled.metadata.global_scratch_size:
            raise LatechunkError(f"the kernel {launch.name} needs more memory than one block of {gpu.name} has")
        module = gpu.call("cuModuleLoadData", compiled.asm["cubin"])
        function = gpu.call("cuModuleGetFunction", module, compiled.metadata.name.encode())
        limit = gpu.driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        gpu.call("cuFuncSetAttribute", function, limit, shared)
        config, chained = gpu.driver.CUlaunchConfig(), gpu.driver.CUlaunchAttribute()
        config.blockDimX, config.blockDimY, config.blockDimZ, config.gridDimZ = 32 * launch.warps, 1, 1, 1
        config.sharedMemBytes, config.hStream = shared, gpu.driver.CUstream(self._stream)
        if gpu.capability >= _CHAINING_FROM:
            chained.id = gpu.driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            chained.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [chained], 1
        return function, config

    def run(self, call: Call, addresses: list[int | None], sizes: Sizes) -> None:
        if isinstance(call, Product):
            return self._products.run(call, addresses, sizes.rows, self._stream)
        function, config = self._functions[call]
        pointers = (*(address for address in addresses if address is not None), 0, 0)  # Triton's two scratch pointers
        config.gridDimX, config.gridDimY = (*call.grid(sizes), 1)[:2]
        self.gpu.call("cuLaunchKernelEx", config, function, (pointers, (ctypes.c_void_p,) * len(pointers)), 0)

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        if key not in self._graphs:  # the first run plans the products, which a capture does not allow
            work()
            self._make_room()
            self._graphs[key] = None
            return
        if self._graphs[key] is None:
            with CAPTURING:
                self._graphs[key] = self._capture(work)
        self.gpu.call("cuGraphLaunch", self._graphs[key], self._stream)

    def _capture(self, work: Callable[[], None]) -> Any:
        gpu = self.gpu
        gpu.call(
            "cuStreamBeginCapture", self._stream, gpu.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        )
        try:
            work()
        finally:
            graph = gpu.call("cuStreamEndCapture", self._stream)
        executable = gpu.call("cuGraphInstantiate", graph, 0)
        gpu.call("cuGraphDestroy", graph)
        return executable

    def _make_room(self) -> None:
        if len(self._graphs) >= _MOST_GRAPHS and (oldest := self._graphs.pop(next(iter(self._graphs)))) is not None:
            self.gpu.call("cuGraphExecDestroy", oldest)  # freed once its launches are done

    def download(self, wanted: dict[str, tuple[tuple[int, ...], Any]]) -> Callable[[], list[Array]]:
        gpu, staging = self.gpu, self._staging
        assert staging
        views = [staging.array(name, *form) for name, form in wanted.items()]
        for name, view in zip(wanted, views, strict=True):
            gpu.call("cuMemcpyDtoHAsync", view.ctypes.data, self._buffers[name].address, view.nbytes, self._stream)
        gpu.call("cuEventRecord", staging.done, self._stream)
        self._staging = None

        def wait() -> list[Array]:
            gpu.call("cuEventSynchronize", staging.done)
            copies = [view.copy() for view in views]
            self._idle.append(staging)
            return copies

        return wait
