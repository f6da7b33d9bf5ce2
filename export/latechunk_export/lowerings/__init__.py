"""How each target spells the operations."""

from latechunk_export.lowerings.base import Lowering
from latechunk_export.lowerings.ort_cpu import OrtCpuLowering
from latechunk_export.lowerings.padded import PaddedLowering

LOWERINGS: dict[str, type[Lowering]] = {"ort-cpu": OrtCpuLowering, "onnx": PaddedLowering}
