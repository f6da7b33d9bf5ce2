"""ONNX Runtime on a CPU."""

import os
import threading
from typing import Any, ClassVar

from latechunk.backends.base import Output, Rows, cut_rows, fits_in_memory, graph_inputs, keep_mask
from latechunk.backends.host import HostBackend
from latechunk.batching import Batch, Budget
from latechunk.bundle import WEIGHTS, Bundle, Variant
from latechunk.errors import LatechunkError, first_line, require
from latechunk.machine import processor_flags, processor_name
from latechunk.operations import Role
from latechunk.weights import Array, WeightsFile


def import_onnxruntime() -> Any:
    # ONNX Runtime reports usage to its maker unless this is set before it is first imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OrtCpu(HostBackend):
    name = "ort-cpu"
    precisions: ClassVar[tuple[str, ...]] = ("fp32", "int8")
    budget = Budget(tokens=2048, sequences=128)
    provider: ClassVar[tuple[str, dict[str, str]]] = ("CPUExecutionProvider", {})

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        super().__init__(bundle, variant, threads)
        self._ort = import_onnxruntime()
        self._sessions: dict[str, Any] = {}
        paths = (bundle.folder / name for name in {WEIGHTS, variant.parts.get("int8", WEIGHTS)})
        self._linked = {path.name: WeightsFile(path) for path in paths if path.is_symlink()}
        self._opening = threading.Lock()
        self._session("document")

    @classmethod
    def check_available(cls) -> None:
        require("cpu", f"the {cls.name} back end", "onnxruntime")

    def environment(self) -> dict[str, str]:
        return {
            "device": processor_name(),
            "features": " ".join(processor_flags()),
            "onnxruntime": self._ort.__version__,
        }

    def run(self, batch: Batch, role: Role, output: Output, dimensions: int) -> Rows:
        return self._run(role, graph_inputs(batch, self.budget.padded), output, dimensions)

    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        return self._run("head", {"means": means}, output, dimensions)

    def _run(self, part: str, inputs: dict[str, Array], output: Output, dimensions: int) -> Rows:
        session, keep = self._session(part), keep_mask(self.bundle, dimensions)
        try:
            values, finite = self._execute(session, [output, "finite"], inputs | {"keep": keep})
        except Exception as error:  # its exceptions share no base class
            raise LatechunkError(f"{self.name} failed on a batch: {first_line(error)}") from error
        return cut_rows(values, finite, output, dimensions)

    def _execute(self, session: Any, names: list[str], inputs: dict[str, Array]) -> list[Array]:
        return session.run(names, inputs)

    def _session(self, part: str) -> Any:
        with self._opening:
            if part not in self._sessions:
                path, options = self.bundle.folder / self.variant.parts[part], self._session_options(part)
                try:
                    session = self._ort.InferenceSession(str(path), options, [self.provider], enable_fallback=False)
                except Exception as error:
                    raise LatechunkError(f"ONNX Runtime cannot load {path}: {first_line(error)}") from error
                if self.provider[0] not in session.get_providers():  # it only warns, and would run on the CPU
                    raise LatechunkError(f"ONNX Runtime could not start its {self.provider[0]}: check its libraries")
                self._sessions[part] = session
            return self._sessions[part]

    def _session_options(self, part: str) -> Any:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = 1 if part == "head" else self.threads
        options.log_severity_level = 4  # failures arrive as exceptions
        options.enable_mem_pattern = False  # one plan for each input shape would never be used twice
        options.add_session_config_entry("session.force_spinning_stop", "1")  # free the cores between runs
        if not fits_in_memory(self.bundle, self.variant):
            # Packing copies every matrix. Without it, the weights stay a mapped file.
            options.add_session_config_entry("session.disable_prepacking", "1")
        if "AVX512VNNI" not in processor_flags():  # int8 would saturate; with VNNI this only slows it
            options.add_session_config_entry("session.x64quantprecision", "1")
        if self._linked:  # ONNX Runtime follows no link out of the graph's folder, so it gets the files' bytes
            files = [file.mapped for file in self._linked.values()]
            options.add_external_initializers_from_files_in_memory(list(self._linked), files, list(map(len, files)))
            options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        return options


class StandardOnnx(OrtCpu):
    """Runs the portable `onnx` target, chiefly so that it can be verified."""

    name = "onnx"
    precisions = ("fp32",)
    budget = Budget(tokens=2048, sequences=128, padded=True)
