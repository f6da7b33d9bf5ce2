"""Stand-ins for the CUDA driver and a TensorRT engine, on host memory.

Queued work runs only when something waits for it, so a missing synchronisation gives wrong numbers.
Each call goes to the real bindings first, which check its arguments before they look for a device.
"""

import ctypes
from collections import defaultdict, deque
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver


def host_array(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


class FakeDriver:
    def __init__(self, capability=(8, 9)):
        self.capability, self.largest_allocation, self.refusals = capability, 1 << 40, 0
        self.calls = []
        self.memory, self.queues, self.events, self.handles = {}, defaultdict(deque), {}, count(1)

    def __getattr__(self, name):
        real = getattr(driver, name)
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            self.calls.append(name)
            with suppress(RuntimeError):  # no libcuda; a wrong argument raises TypeError before that
                real(*arguments)
            try:
                return driver.CUresult.CUDA_SUCCESS, getattr(type(self), f"_{name}", lambda *_: 0)(self, *arguments)
            except MemoryError:
                return (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)

        return call

    def enqueue(self, stream, work):
        self.queues[stream].append(work)

    def _cuDeviceGetName(self, *_):
        return b"Fake GPU\0\0"

    def _cuDeviceGetAttribute(self, attribute, _):
        return {"MAJOR": self.capability[0], "MINOR": self.capability[1], "OPTIN": 101_376}[attribute.name[-5:]]

    def _cuStreamCreate(self, _):
        return next(self.handles)

    _cuEventCreate = _cuDevicePrimaryCtxRetain = _cuStreamCreate

    def _cuMemAllocHost(self, size):
        block = np.full(size, 0xFF, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemAlloc(self, size):
        if size > self.largest_allocation:
            self.refusals += 1
            raise MemoryError
        return self._cuMemAllocHost(size)

    def _cuMemFree(self, address):
        del self.memory[address]

    _cuMemFreeHost = _cuMemFree

    def _cuMemcpyHtoDAsync(self, to, source, size, stream):
        self.enqueue(stream, lambda: ctypes.memmove(to, source, size))

    _cuMemcpyDtoHAsync = _cuMemcpyHtoDAsync

    def _cuEventRecord(self, event, stream):
        self.events[event] = (stream, marker := lambda: None)
        self.enqueue(stream, marker)

    def _cuStreamWaitEvent(self, stream, event, _):
        other, marker = self.events[event]

        def wait():
            while marker in self.queues[other]:
                self.queues[other].popleft()()

        self.enqueue(stream, wait)

    def _cuEventSynchronize(self, event):
        stream, marker = self.events[event]
        while marker in self.queues[stream]:
            self.queues[stream].popleft()()

    def _cuStreamSynchronize(self, stream):
        while self.queues[stream]:
            self.queues[stream].popleft()()

    def _cuCtxSynchronize(self):
        for stream in list(self.queues):
            self._cuStreamSynchronize(stream)


def fake_cublas(monkeypatch):
    """Gives the list that each product is added to. cuBLAS itself is never needed."""
    from nvmath.bindings import cublasLt

    products = []

    def checked(name, real):
        def call(*arguments):
            with suppress(RuntimeError, cublasLt.cuBLASLtError):  # a wrong argument raises TypeError before these
                real(*arguments)
            if name == "matmul_algo_get_heuristic":
                host_array(arguments[-1], (1,), np.int32)[0] = 1
            products.extend([arguments] * (name == "matmul"))
            return 0

        return call

    for name in (
        "create", "matmul", "matmul_desc_create", "matmul_desc_set_attribute", "matrix_layout_create",
        "matmul_preference_create", "matmul_preference_set_attribute", "matmul_preference_destroy",
        "matmul_algo_get_heuristic",
    ):  # fmt: skip
        monkeypatch.setattr(cublasLt, name, checked(name, getattr(cublasLt, name)))
    return products


def like(real, **members):
    """A stand-in that has only names which the real class has."""
    assert not [name for name in members if not hasattr(real, name)]
    return SimpleNamespace(**members)


def fake_engine(trt, gpu, session, profiles):
    """An engine that runs an ONNX Runtime session of the same graph."""
    inputs = {each.name: np.int64 if "int64" in each.type else np.float32 for each in session.get_inputs()}
    widths = {each.name: each.shape[1:] for each in session.get_outputs()}
    shapes, addresses = {}, {}

    def select(index, stream):
        context.active_optimization_profile = index
        return True

    def set_shape(name, shape):
        shapes[name], limit = shape, profiles[context.active_optimization_profile]
        return name != "input_ids" or (shape[0] <= limit.sequences and shape[1] <= limit.longest)

    def execute(stream):
        bound, sized = dict(addresses), dict(shapes)

        def work():
            feed = {name: host_array(bound[name], sized[name], dtype) for name, dtype in inputs.items()}
            for name, values in zip(widths, session.run(None, feed), strict=True):
                host_array(bound[name], values.shape, values.dtype)[...] = values

        gpu.enqueue(stream, work)
        return True

    context = like(
        trt.IExecutionContext,
        active_optimization_profile=0,
        set_optimization_profile_async=select,
        set_input_shape=set_shape,
        set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
        get_tensor_shape=lambda name: (shapes["spans" if "spans" in inputs else "means"][0], *widths[name]),
        update_device_memory_size_for_shapes=lambda: 1000 * int(np.prod(shapes.get("input_ids", 1))),
        set_device_memory=lambda address, size: None,
        execute_async_v3=execute,
    )
    kernels = like(trt.IRuntimeCache, serialize=lambda: b"kernels", deserialize=lambda content: True)
    config = like(
        trt.IRuntimeConfig,
        set_execution_context_allocation_strategy=lambda strategy: None,
        create_runtime_cache=lambda: kernels,
        set_runtime_cache=lambda cache: True,
    )
    return like(
        trt.ICudaEngine,
        num_io_tensors=len(inputs) + len(widths),
        get_tensor_name=[*inputs, *widths].__getitem__,
        get_tensor_mode=lambda name: trt.TensorIOMode.INPUT if name in inputs else trt.TensorIOMode.OUTPUT,
        create_runtime_config=lambda: config,
        create_execution_context=lambda config: context,
    )
