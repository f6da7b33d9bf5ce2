"""How each target spells the operations."""

from latechunk_export.lowerings.base import Lowering
from latechunk_export.lowerings.openvino import OpenVinoLowering
from latechunk_export.lowerings.ort_cpu import OrtCpuLowering
from latechunk_export.lowerings.ort_cuda import OrtCudaLowering
from latechunk_export.lowerings.padded import PaddedLowering
from latechunk_export.lowerings.tensorrt import TensorRtLowering

LOWERINGS: dict[str, type[Lowering]] = {
    "ort-cpu": OrtCpuLowering,
    "onnx": PaddedLowering,
    "openvino": OpenVinoLowering,
    "ort-cuda": OrtCudaLowering,
    "tensorrt": TensorRtLowering,
}
