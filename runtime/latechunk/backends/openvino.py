"""OpenVINO on a CPU."""

import shutil
import sys
import threading
from pathlib import Path
from typing import Any

from latechunk.backends.base import Output, Rows, cut_rows, graph_inputs, keep_mask
from latechunk.backends.host import HostBackend
from latechunk.batching import Batch, Budget
from latechunk.bundle import WEIGHTS, Bundle, Variant
from latechunk.errors import LatechunkError, require
from latechunk.files import cache_folder, digest, replacing
from latechunk.machine import processor_flags, processor_name
from latechunk.operations import Role
from latechunk.weights import Array


def import_openvino() -> Any:
    """Importing OpenVINO reports to its maker, unless its telemetry package cannot be imported."""
    hidden = "openvino_telemetry" not in sys.modules
    if hidden:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]
    return openvino


class OpenVino(HostBackend):
    name = "openvino"
    precisions = ("fp32", "bf16")
    budget = Budget(tokens=2048, sequences=128, padded=True)

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        super().__init__(bundle, variant, threads)
        self._openvino = import_openvino()
        self._core = self._openvino.Core()
        if self.precision == "bf16" and "BF16" not in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            raise LatechunkError("openvino in bf16 needs a processor with bf16 instructions")
        self._requests: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._request("document")

    @classmethod
    def check_available(cls) -> None:
        require("openvino", "the openvino back end", "openvino")

    def environment(self) -> dict[str, str]:
        return {
            "device": processor_name(),
            "features": " ".join(processor_flags()),
            "openvino": self._openvino.__version__,
        }

    def run(self, batch: Batch, role: Role, output: Output, dimensions: int) -> Rows:
        return self._run(role, graph_inputs(batch, padded=True), output, dimensions)

    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        return self._run("head", {"means": means}, output, dimensions)

    def _run(self, part: str, inputs: dict[str, Array], output: Output, dimensions: int) -> Rows:
        with self._lock:
            try:
                results = self._request(part).infer(inputs | {"keep": keep_mask(self.bundle, dimensions)})
            except RuntimeError as error:
                raise LatechunkError(f"openvino failed on a batch: {_cause(error)}") from error
        return cut_rows(results[output], results["finite"], output, dimensions)

    def _request(self, part: str) -> Any:
        if part not in self._requests:
            # Left unset, the precision is bf16 for everything, pooling and rotary angles included.
            # "dynamic" follows the graph's own types.
            settings = {
                "INFERENCE_PRECISION_HINT": "f32" if self.precision == "fp32" else "dynamic",
                "INFERENCE_NUM_THREADS": self.threads,
                "PERFORMANCE_HINT": "LATENCY",
                "ENABLE_CPU_PINNING": False,
            }
            path = _without_links(self.bundle, self.variant.parts[part])
            try:
                self._requests[part] = self._core.compile_model(str(path), "CPU", settings).create_infer_request()
            except RuntimeError as error:
                raise LatechunkError(f"OpenVINO cannot load {path}: {_cause(error)}") from error
        return self._requests[part]


def _without_links(bundle: Bundle, graph: str) -> Path:
    """OpenVINO reads weights only from the graph's own folder, so linked files get one in the cache."""
    if not any((bundle.folder / name).is_symlink() for name in (graph, WEIGHTS)):
        return bundle.folder / graph
    folder = cache_folder() / "openvino" / digest(bundle.files[WEIGHTS].sha256, bundle.files[graph].sha256)
    for name in (WEIGHTS, graph):
        if not (folder / name).exists():
            with replacing(folder / name) as draft:
                shutil.copyfile(bundle.folder / name, draft)
    return folder / graph


def _cause(error: Exception) -> str:
    """Its messages open with a trail of source locations."""
    return " ".join(line for line in str(error).splitlines() if not line.startswith("Exception from"))[:400]
