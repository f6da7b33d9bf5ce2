"""The machine that a result was measured on, and its matrix-product rates."""

import platform
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distributions
from typing import Any

import torch

from latechunk.machine import memory_bytes, processor_flags, processor_name

_LIBRARIES = (
    "latechunk", "numpy", "tokenizers", "llvmlite", "onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt-cu13",
    "tensorrt-rtx", "triton", "nvmath-python", "torch", "transformers", "sentence-transformers",
    "flash-linear-attention",
)  # fmt: skip


def describe(threads: int, gpu: bool) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name() if gpu else f"{processor_name()}, {threads} threads",
        "processor": processor_name(),
        "features": [flag for flag in processor_flags() if flag.startswith(("AVX", "ASIMD", "SVE"))],
        "threads": threads,
        "memory_bytes": memory_bytes(),
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": {name: each.version for name in _LIBRARIES for each in distributions(name=name)},
        "product_rates": product_rates(threads, gpu),
    }


def product_rates(threads: int, gpu: bool) -> dict[str, float]:
    """Operations a second in one large product, for each precision: the best of PyTorch's routes to it."""
    torch.set_num_threads(threads)
    size, device = (8192, "cuda") if gpu else (1536, "cpu")
    x = torch.randn(size, size, device=device)

    def typed(dtype: Any) -> Callable[[], Any]:
        y = x.to(dtype)
        return lambda: y @ y.T

    def onednn() -> Callable[[], Any]:
        y = x.to_mkldnn()
        return lambda: torch._C._nn.mkldnn_linear(y, y, None)

    def integers() -> Callable[[], Any]:
        weight = torch.ops.onednn.qlinear_prepack((x * 20).to(torch.int8), None)
        y, scales, zeros = (x * 20).to(torch.uint8), torch.ones(size), torch.zeros(size, dtype=torch.int64)
        return lambda: torch.ops.onednn.qlinear_pointwise(
            y, 1.0, 0, weight, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )

    def eight_bit_floats() -> Callable[[], Any]:
        y, one = x.to(torch.float8_e4m3fn), torch.ones((), device=device)
        return lambda: torch._scaled_mm(y, y.T, one, one, out_dtype=torch.bfloat16)

    routes: list[tuple[str, Callable[[], Callable[[], Any]]]] = [
        ("fp32", lambda: typed(torch.float32)),
        ("bf16", lambda: typed(torch.bfloat16)),
    ]
    routes += (
        [("fp16", lambda: typed(torch.float16)), ("fp8", eight_bit_floats)]
        if gpu
        else [("fp32", onednn), ("int8", integers)]
    )
    rates: dict[str, float] = {}
    for precision, prepare in routes:
        with suppress(RuntimeError, AttributeError):  # this device or build lacks the route
            multiply, deadline = prepare(), time.perf_counter() + 1
            while (began := time.perf_counter()) < deadline:
                multiply()
                if gpu:
                    torch.cuda.synchronize()
                rates[precision] = max(rates.get(precision, 0), 2 * size**3 / (time.perf_counter() - began))
    return rates
