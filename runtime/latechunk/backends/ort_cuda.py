"""ONNX Runtime on its CUDA provider."""

import re
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from typing import Any

from latechunk.backends.base import Output, Rows, graph_inputs, half_precision
from latechunk.backends.gpu import Gpu, OutOfMemory
from latechunk.backends.onnxruntime import OrtCpu, import_onnxruntime
from latechunk.backends.pipeline import Collect, run_pipelined
from latechunk.batching import Batch, Budget
from latechunk.bundle import Bundle, Variant
from latechunk.errors import LatechunkError, require
from latechunk.operations import Role
from latechunk.weights import Array

_PROVIDER = "CUDAExecutionProvider"
_OUT_OF_MEMORY = re.compile(r"Failed to allocate|out of memory|ALLOC_FAILED|Available memory of", re.IGNORECASE)


def _installed(name: str) -> bool:
    return any(distributions(name=name))


class OrtCuda(OrtCpu):
    name = "ort-cuda"
    on_gpu = True
    precisions = ("fp16", "bf16")
    budget = Budget(tokens=16_384, sequences=256, padded=True)
    # TF32 would round what the graph leaves in fp32; the default arena doubles whenever it grows.
    provider = (_PROVIDER, {"use_tf32": "0", "arena_extend_strategy": "kSameAsRequested"})

    def __init__(self, bundle: Bundle, variant: Variant, threads: int) -> None:
        import_onnxruntime().preload_dlls()  # finds CUDA and cuDNN where pip put them
        super().__init__(bundle, variant, threads)

    @classmethod
    def check_available(cls) -> None:
        require("gpu", "the ort-cuda back end", "onnxruntime")
        if _PROVIDER not in import_onnxruntime().get_available_providers():
            cause = "the CPU build of onnxruntime " + (
                "was installed over onnxruntime-gpu" if _installed("onnxruntime-gpu") else "has no CUDA provider"
            )
            raise LatechunkError(
                f"{cause}: pip uninstall onnxruntime onnxruntime-gpu, then pip install 'latechunk[gpu]'"
            )
        Gpu()

    @classmethod
    def default_precision(cls, bundle: Bundle) -> str:
        return half_precision(bundle)

    def environment(self) -> dict[str, str]:
        return Gpu().environment() | {"onnxruntime": self._ort.__version__}

    def encode(self, batches: Sequence[Batch], role: Role, output: Output, dimensions: int) -> Iterator[Rows]:
        def launch(batch: Batch, slot: int) -> Collect:
            try:
                rows = self._run(self.bundle.program.encoder_for(role), graph_inputs(batch, True), output, dimensions)
            except LatechunkError as error:
                if _OUT_OF_MEMORY.search(str(error)):
                    raise OutOfMemory("the GPU is out of memory") from error
                raise
            return lambda: rows

        return iter(run_pipelined(batches, lambda batch: True, launch))

    def _execute(self, session: Any, names: list[str], inputs: dict[str, Array]) -> list[Array]:
        binding = session.io_binding()
        for name, values in inputs.items():
            binding.bind_cpu_input(name, values)
        for name in names:  # only these leave the device
            binding.bind_output(name, "cuda")
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()
