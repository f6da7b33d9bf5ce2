"""The back ends by name. Targets share these names."""

from importlib import import_module

from latechunk.backends.base import Backend
from latechunk.bundle import Bundle
from latechunk.errors import LatechunkError, check_choice

BACKENDS = {
    "cpu": ("cpu.backend", "NativeCpu"),
    "ort-cpu": ("onnxruntime", "OrtCpu"),
    "openvino": ("openvino", "OpenVino"),
    "onnx": ("onnxruntime", "StandardOnnx"),
    "ort-cuda": ("ort_cuda", "OrtCuda"),
    "tensorrt": ("tensorrt", "TensorRt"),
    "cuda": ("cuda.backend", "NativeCuda"),
}


def backend_class(name: str) -> type[Backend]:
    check_choice("backend", name, BACKENDS)
    module, attribute = BACKENDS[name]
    return getattr(import_module(f"latechunk.backends.{module}"), attribute)


def why_unavailable(name: str) -> str | None:
    try:
        backend_class(name).check_available()
    except LatechunkError as error:
        return str(error)
    return None


def resolve_precision(bundle: Bundle, name: str, precision: str | None) -> str:
    kind = backend_class(name)
    precision = kind.default_precision(bundle) if precision is None else precision
    check_choice(f"the precision for {name}", precision, kind.precisions)
    return precision
