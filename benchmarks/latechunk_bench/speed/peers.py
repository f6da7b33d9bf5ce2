"""Peers, each doing the same job: chunk vectors from text.

None of them can split a text or pool character spans, so each gets latechunk's own front end, with
length-sorted batches, and pays only for its model and a mean.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from latechunk.backends.base import Backend, Output, Rows, finish_on_host
from latechunk.backends.onnxruntime import import_onnxruntime
from latechunk.backends.openvino import import_openvino
from latechunk.batching import Batch, Budget
from latechunk.bundle import Bundle, Variant
from latechunk.errors import LatechunkError
from latechunk.evaluation import Evaluator
from latechunk.operations import Role
from latechunk.weights import Array
from latechunk_bench.sources import encoder_folder
from latechunk_bench.speed.engines import Engine, Setup

# Padded ids, their mask, and spans into them flattened -> fp32 span means.
type Means = Callable[[Array, Array, Array], Array]


class Peer(Backend):
    name = "peer"

    def __init__(self, bundle: Bundle, engine: Engine, threads: int, load: Callable[[Role], Means]) -> None:
        super().__init__(bundle, Variant(engine.runtime, engine.precision, {}, exported=False), threads)
        self.budget = Budget(16_384 if engine.on_gpu else 2048, 256, padded=True)
        self._load = cache(load)
        self._load("document")
        self._lock = threading.Lock()  # on a GPU, several groups of documents are in progress

    @classmethod
    def check_available(cls) -> None:
        """Opening a peer says what it lacks."""

    def environment(self) -> dict[str, str]:
        return {}

    def encode(self, batches: Sequence[Batch], role: Role, output: Output, dimensions: int) -> Iterator[Rows]:
        means = self._load(self.bundle.program.encoder_for(role))
        for batch in batches:
            ids, spans = batch.padded()
            mask = (np.arange(ids.shape[1]) < batch.lengths[:, None]).astype(np.int64)
            with self._lock:
                pooled = means(ids, mask, spans)
            yield self.head(pooled, output, dimensions)

    def head(self, means: Array, output: Output, dimensions: int) -> Rows:
        projected = means
        if layers := self.bundle.program.head.layers:
            rows = np.zeros(len(means), np.int64)
            projected = Evaluator(self.bundle.weights, Batch(rows, rows + 1, rows)).chain(layers, means)
        return finish_on_host(self.bundle, means, projected, output, dimensions)


def open_peer(engine: Engine, setup: Setup) -> Backend:
    bundle = Bundle.open(setup.bundle)
    load = {"optimum-ort": _optimum_ort, "optimum-openvino": _optimum_openvino}.get(engine.runtime, _pytorch)
    return Peer(bundle, engine, setup.threads, lambda role: load(engine, setup, bundle, role))


def _pytorch(engine: Engine, setup: Setup, bundle: Bundle, role: Role) -> Means:
    if engine.precision == "fp32" or not engine.on_gpu:
        sys.modules["fla"] = None  # type: ignore[assignment]  # its kernels need a GPU, and would round the reference
    import torch

    from latechunk_bench.reference.backbones import load_model

    torch.set_num_threads(setup.threads)
    device = "cuda" if engine.on_gpu else "cpu"
    if engine.runtime == "sentence-transformers":
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()  # its lock would outlive a worker that is killed
        if "auto_map" in (encoder_folder(setup.checkpoint) / "config.json").read_text() or bundle.recipe.separator:
            raise LatechunkError("sentence-transformers would need this checkpoint's own code")
        encoder = SentenceTransformer(str(setup.checkpoint), device=device)[0].eval()

        def states(ids: Any, mask: Any) -> Any:
            return encoder({"input_ids": ids, "attention_mask": mask})["token_embeddings"]
    else:
        flash = (
            engine.on_gpu
            and engine.precision == "bf16"
            and find_spec("flash_attn")
            and bundle.architecture != "jina_v2"
        )
        options = {"attn_implementation": "flash_attention_2"} if flash else {}
        model = load_model(bundle.architecture, encoder_folder(setup.checkpoint), role, **options).to(device)
        if engine.precision == "bf16":
            for parameter in model.parameters():  # rotary rates are buffers, and stay fp32
                parameter.data = parameter.data.bfloat16()
        if engine.runtime.endswith("compiled"):
            _compile_layers(model)

        def states(ids: Any, mask: Any) -> Any:
            return model(input_ids=ids, attention_mask=mask).last_hidden_state

    def means(ids: Array, mask: Array, spans: Array) -> Array:
        with torch.inference_mode():
            # With no mask, attention can take its fastest kernel.
            padding = (
                None if mask.all() and engine.runtime != "sentence-transformers" else torch.from_numpy(mask).to(device)
            )
            hidden = states(torch.from_numpy(ids).to(device), padding).flatten(0, 1)
            sizes = spans[:, 1] - spans[:, 0]
            firsts = sizes.cumsum() - sizes
            members = np.arange(sizes.sum()) + np.repeat(spans[:, 0] - firsts, sizes)
            members, firsts = (torch.from_numpy(each).to(device) for each in (members, firsts))
            return torch.nn.functional.embedding_bag(members, hidden.float(), firsts, mode="mean").cpu().numpy()

    return means


def _compile_layers(model: Any) -> None:
    """Like layers share their compiled code. The whole model would be compiled anew for each form of batch."""
    import torch

    torch._dynamo.config.recompile_limit = 64
    for layers in [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]:
        for layer in layers:
            layer.compile(dynamic=True)


def _exported(setup: Setup, name: str) -> str:
    if setup.optimum is None or not (setup.optimum / name).exists():
        raise LatechunkError("optimum has no export of this model" if setup.optimum else "needs --install-peers")
    return os.fspath(setup.optimum / name)


def _on_host(run: Callable[[dict[str, Array]], Array], names: set[str]) -> Means:
    def means(ids: Array, mask: Array, spans: Array) -> Array:
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        hidden = run({name: given[name] for name in names}).reshape(ids.size, -1)
        return np.stack([hidden[start:end].mean(axis=0) for start, end in spans])

    return means


def _optimum_ort(engine: Engine, setup: Setup, bundle: Bundle, role: Role) -> Means:
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setup.threads, 4
    session = ort.InferenceSession(_exported(setup, f"ort-{engine.precision}.onnx"), options, ["CPUExecutionProvider"])
    return _on_host(lambda feed: session.run(None, feed)[0], {each.name for each in session.get_inputs()})


def _optimum_openvino(engine: Engine, setup: Setup, bundle: Bundle, role: Role) -> Means:
    precision = "bf16" if engine.arithmetic == "bf16" else "f32"
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": setup.threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    path = _exported(setup, "openvino-int8.xml" if engine.precision == "int8" else "plain/model.onnx")
    compiled = import_openvino().Core().compile_model(path, "CPU", settings)
    request = compiled.create_infer_request()
    return _on_host(
        lambda feed: request.infer(feed, share_outputs=True)[0], {each.any_name for each in compiled.inputs}
    )
