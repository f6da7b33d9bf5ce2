"""Matrix products on cuBLASLt, with one plan for each shape."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas, cublasLt

from latechunk.backends.cuda.calls import FP8, Product
from latechunk.backends.gpu import Buffer, Gpu
from latechunk.errors import LatechunkError, first_line

_TYPES = {
    "fp32": CudaDataType.CUDA_R_32F,
    "fp16": CudaDataType.CUDA_R_16F,
    "bf16": CudaDataType.CUDA_R_16BF,
    FP8: CudaDataType.CUDA_R_8F_E4M3,
}
_WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)
_Attribute = cublasLt.MatmulDescAttribute


def check_library() -> None:
    try:
        cublasLt.get_version()
    except RuntimeError as error:
        raise LatechunkError(f"cuBLASLt does not load: pip install 'latechunk[cuda]' ({first_line(error)})") from error


class Products:
    def __init__(self, gpu: Gpu) -> None:
        self._handle, self._workspace = cublasLt.create(), Buffer(gpu)
        self._workspace.reserve(_WORKSPACE_BYTES)
        self._plans: dict[Hashable, tuple[int, list[int], Any]] = {}

    def run(self, call: Product, addresses: list[int | None], rows: int, stream: int) -> None:
        """cuBLAS is column-major, so it computes outᵀ = weight·xᵀ, with the weight as a transposed A."""
        out, x, weight, *optional = addresses
        key = (rows, *(tensor and (tensor.dtype, tensor.width, tensor.stride) for tensor in call.tensors))
        try:
            if key not in self._plans:
                self._plans[key] = self._plan(call, optional, rows)
            description, (a, b, d), choice = self._plans[key]
            _point_at(description, optional)
            cublasLt.matmul(
                self._handle, description, _ONE.ctypes.data, weight, a, x, b, _ZERO.ctypes.data,
                out, d, out, d, choice.ptr, self._workspace.address, _WORKSPACE_BYTES, stream,
            )  # fmt: skip
        except cublasLt.cuBLASLtError as error:
            raise LatechunkError(f"cuBLASLt failed on a product of {rows} rows: {first_line(error)}") from error

    def _plan(self, call: Product, optional: list[int | None], rows: int) -> tuple[int, list[int], Any]:
        out, x, weight = call.out, call.x, call.weight
        description = cublasLt.matmul_desc_create(cublas.ComputeType.COMPUTE_32F, _TYPES["fp32"])
        _set(description, _Attribute.TRANSA, cublas.Operation.T)
        if call.bias:
            _set(description, _Attribute.EPILOGUE, cublasLt.Epilogue.BIAS)
        if x.dtype == FP8:
            for side in (_Attribute.A_SCALE_MODE, _Attribute.B_SCALE_MODE):
                _set(description, side, cublasLt.MatmulMatrixScale.OUTER_VEC_32F)
        _point_at(description, optional)
        layouts = [
            cublasLt.matrix_layout_create(_TYPES[tensor.dtype], tensor.width, columns, tensor.stride)
            for tensor, columns in ((weight, out.width), (x, rows), (out, rows))
        ]
        preference, limit = cublasLt.matmul_preference_create(), np.array([_WORKSPACE_BYTES], np.uint64)
        attribute = cublasLt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES
        cublasLt.matmul_preference_set_attribute(preference, attribute, limit.ctypes.data, limit.nbytes)
        choice, found = cublasLt.MatmulHeuristicResult(1), np.zeros(1, np.int32)  # its first field is the algorithm
        cublasLt.matmul_algo_get_heuristic(
            self._handle, description, *layouts, layouts[2], preference, 1, choice.ptr, found.ctypes.data
        )
        cublasLt.matmul_preference_destroy(preference)
        if not found[0]:
            raise LatechunkError(f"cuBLASLt has no {x.dtype} product of {x.width} by {out.width} on this GPU")
        return description, layouts, choice


def _set(description: int, attribute: Any, value: int) -> None:
    stored = np.array([value], cublasLt.get_matmul_desc_attribute_dtype(attribute))
    cublasLt.matmul_desc_set_attribute(description, attribute, stored.ctypes.data, stored.nbytes)


def _point_at(description: int, optional: list[int | None]) -> None:
    attributes = (_Attribute.BIAS_POINTER, _Attribute.B_SCALE_POINTER, _Attribute.A_SCALE_POINTER)
    for attribute, address in zip(attributes, optional, strict=True):
        if address:
            _set(description, attribute, address)
