"""What can be timed: each back end and precision, and each peer."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from latechunk.backends import BACKENDS, backend_class, why_unavailable
from latechunk.embedder import Embedder
from latechunk.errors import check_choice

PEERS = {
    "pytorch": ("fp32", "bf16"),
    "sentence-transformers": ("fp32",),
    "optimum-ort": ("fp32", "int8"),
    "optimum-openvino": ("fp32", "bf16", "int8"),
    "pytorch-cuda": ("fp32", "bf16"),
    "pytorch-cuda-compiled": ("bf16",),
}
_ON_GPU = ("ort-cuda", "tensorrt", "cuda", "pytorch-cuda", "pytorch-cuda-compiled")


@dataclass(frozen=True)
class Engine:
    runtime: str
    precision: str

    @classmethod
    def parse(cls, name: str) -> "Engine":
        runtime, _, precision = name.partition(":")
        check_choice("an engine's runtime", runtime, [*BACKENDS, *PEERS])
        check_choice(f"the precision in {name!r}", precision, PEERS.get(runtime) or backend_class(runtime).precisions)
        return cls(runtime, precision)

    @property
    def name(self) -> str:
        return f"{self.runtime}:{self.precision}"

    @property
    def arithmetic(self) -> str:
        """The type of its products. OpenVINO's int8 only stores the weights so, and its bf16 needs the instructions."""
        if self.runtime == "optimum-openvino" and self.precision != "fp32":
            return "bf16" if has_bf16() else "fp32"
        return self.precision

    @property
    def is_peer(self) -> bool:
        return self.runtime in PEERS

    @property
    def on_gpu(self) -> bool:
        return self.runtime in _ON_GPU


@dataclass(frozen=True)
class Setup:
    """What a worker process needs in order to open any engine."""

    bundle: Path
    checkpoint: Path
    threads: int
    optimum: Path | None  # the folder of optimum's exports


def open_engine(engine: Engine, setup: Setup) -> Embedder:
    if not engine.is_peer:
        return Embedder.load(setup.bundle, engine.runtime, engine.precision, setup.threads)
    from latechunk_bench.speed.peers import open_peer

    return Embedder(open_peer(engine, setup))


def default_engines() -> list[Engine]:
    """All that work here: the GPU's if one is usable, else the CPU's."""
    working = [name for name in BACKENDS if name != "onnx" and why_unavailable(name) is None]
    own = [Engine(name, precision) for name in working for precision in backend_class(name).precisions]
    gpu = any(engine.on_gpu for engine in own)
    peers = [Engine(name, precision) for name, precisions in PEERS.items() for precision in precisions]
    needs = {
        "optimum-openvino": "openvino",
        "optimum-ort": "onnxruntime",
        "sentence-transformers": "sentence_transformers",
    }
    native_bf16 = gpu or has_bf16()
    return [
        engine
        for engine in own + peers
        if engine.on_gpu == gpu
        and find_spec(needs.get(engine.runtime, "numpy"))
        and (native_bf16 or engine.precision != "bf16")
    ]


def has_bf16() -> bool:
    path = Path("/proc/cpuinfo")
    return path.exists() and "bf16" in path.read_text()
