"""The CUDA driver: the device, its memory and its streams. Every call's status is checked."""

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from latechunk.errors import LatechunkError, require
from latechunk.weights import Array

# Waiting for the whole device is an error while any thread records a graph.
CAPTURING = threading.RLock()


class OutOfMemory(LatechunkError):
    """A smaller batch may still fit."""


@cache
def load_driver() -> Any:
    require("cuda", "using an NVIDIA GPU", "cuda", "cuda.bindings")
    from cuda.bindings import driver

    return driver


class Gpu:
    """The first visible device's primary context, which TensorRT and cuBLAS use too."""

    def __init__(self) -> None:
        self.driver = load_driver()
        try:
            self.call("cuInit", 0)
        except LatechunkError as error:
            raise LatechunkError(f"there is no usable NVIDIA GPU here ({error})") from error
        except (RuntimeError, OSError) as error:
            raise LatechunkError("there is no NVIDIA GPU here, or its driver (libcuda) is not installed") from error
        self._device = self.call("cuDeviceGet", 0)
        self.name: str = self.call("cuDeviceGetName", 128, self._device).partition(b"\0")[0].decode()
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.arch = f"sm{self.capability}"
        self._context: Any = None

    def call(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self.driver, function)(*arguments)
        if status == self.driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemory(f"the GPU is out of memory ({function})")
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise LatechunkError(f"{function} failed with {status.name}")
        return results[0] if results else None

    def attribute(self, name: str) -> int:
        return self.call(
            "cuDeviceGetAttribute", getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self._device
        )

    def environment(self) -> dict[str, str]:
        return {"device": self.name, "driver": str(self.call("cuDriverGetVersion"))}

    def enter(self) -> None:
        """Make the device current on the calling thread."""
        if self._context is None:
            self._context = self.call("cuDevicePrimaryCtxRetain", self._device)
        self.call("cuCtxSetCurrent", self._context)

    def synchronise(self) -> None:
        self.enter()
        with CAPTURING:
            self.call("cuCtxSynchronize")

    def stream(self) -> int:
        return int(self.call("cuStreamCreate", self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    def event(self) -> Any:
        return self.call("cuEventCreate", self.driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)

    def follow(self, later: int, earlier: int, event: Any) -> None:
        """Work put on the stream `later` from now on waits for what is already on `earlier`."""
        self.call("cuEventRecord", event, earlier)
        self.call("cuStreamWaitEvent", later, event, 0)


class Buffer:
    """Device or pinned host memory that grows on demand. Growing loses its contents."""

    def __init__(self, gpu: Gpu, pinned: bool = False) -> None:
        self._gpu, self._pinned = gpu, pinned
        self._release: weakref.finalize[..., Buffer] | None = None
        self.address = self.size = 0

    def reserve(self, size: int) -> int:
        if size > self.size or not self.address:
            self.release()
            size = max(size, 256)
            self.address = int(self._gpu.call("cuMemAllocHost" if self._pinned else "cuMemAlloc", size))
            self.size = size
            self._release = weakref.finalize(self, _free, self._gpu, self.address, self._pinned)
            self._release.atexit = False
        return self.address

    def release(self) -> None:
        if self._release:
            self._release()
        self.address = self.size = 0

    def array(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """A view of pinned memory."""
        return np.ndarray(shape, dtype, memoryview((ctypes.c_char * self.size).from_address(self.address)))


def _free(gpu: Gpu, address: int, pinned: bool) -> None:
    with CAPTURING:
        gpu.synchronise()  # queued work may still use it
        gpu.call("cuMemFreeHost" if pinned else "cuMemFree", address)


def roomy(size: int) -> int:
    """Growing a buffer waits for the device, so it should be rare."""
    return 1 << max(0, size - 1).bit_length()


class Transfer:
    """One tensor's device memory with a pinned mirror, so that copies do not block."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.device, self._host = gpu, Buffer(gpu), Buffer(gpu, pinned=True)

    def reserve(self, size: int) -> int:
        self._host.reserve(roomy(size))
        return self.device.reserve(roomy(size))

    def upload(self, values: Array, stream: int) -> int:
        address = self.reserve(values.nbytes)
        self._host.array(values.shape, values.dtype)[...] = values
        self._gpu.call("cuMemcpyHtoDAsync", address, self._host.address, values.nbytes, stream)
        return address

    def download(self, shape: tuple[int, ...], dtype: Any, stream: int) -> Array:
        """A view that is filled once the stream has been synchronised, and overwritten by the next use."""
        view = self._host.array(shape, dtype)
        self._gpu.call("cuMemcpyDtoHAsync", self._host.address, self.device.address, view.nbytes, stream)
        return view


class Slot:
    """The buffers of one batch in flight, with a stream for their copies."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.stream, self.event = gpu, gpu.stream(), gpu.event()
        self.tensors: dict[str, Transfer] = defaultdict(lambda: Transfer(gpu))

    def upload(self, name: str, values: Array) -> int:
        self._gpu.call("cuStreamSynchronize", self.stream)  # a launch that ran out of memory may still be copying
        return self.tensors[name].upload(values, self.stream)

    def download(self, compute: int, wanted: dict[str, tuple[tuple[int, ...], Any]]) -> Callable[[], list[Array]]:
        """Queue copies, by shape and type, after the work on `compute`. The function waits for them."""
        self._gpu.follow(self.stream, compute, self.event)
        views = [self.tensors[name].download(*form, self.stream) for name, form in wanted.items()]

        def wait() -> list[Array]:
            self._gpu.call("cuStreamSynchronize", self.stream)
            return [view.copy() for view in views]

        return wait
