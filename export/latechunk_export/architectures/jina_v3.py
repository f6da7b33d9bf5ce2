"""jina-embeddings-v3: post-norm XLM-R with rotary positions, and one LoRA adapter for each task.

The query and the passage adapter are each merged into a full set of matrices.
"""

from collections.abc import Callable

import numpy as np

from latechunk.errors import LatechunkError
from latechunk.weights import Array
from latechunk_export.architectures.base import Encoder
from latechunk_export.architectures.bert import token_table
from latechunk_export.checkpoint import Checkpoint, Config, Weights
from latechunk_export.network import Network, States, activation_in, rope_theta
from latechunk_export.tensors import Tensor

_INSTRUCTIONS = {
    "retrieval.query": "Represent the query for retrieving evidence documents: ",
    "retrieval.passage": "Represent the document for retrieval: ",
}
# PEFT adapters are named after transformers' modules, which divide Wqkv in three.
_PEFT_NAMES = {"mixer.Wqkv.": [f"self_attn.{part}_proj." for part in "qkv"], "mixer.out_proj.": ["self_attn.o_proj."]}


def matches(config: Config) -> bool:
    return "lora_adaptations" in config.values or config.get("model_type") == "jina_embeddings_v3"


def _merged(base: Tensor, task: str, tall: Array, wide: Array) -> Tensor:
    if (len(tall), wide.shape[-1]) != base.shape or tall.shape[-1] != len(wide):
        raise LatechunkError(f"the {task} adapter of the weight {base.name} does not have its shape")
    return Tensor(f"{base.name}+{task}", base.shape, lambda rows: base.read(rows) + tall[rows] @ wide)


def _built_in_adapter(config: Config, weights: Weights, task: str) -> Network:
    tasks = config.need(list, "lora_adaptations")
    if task not in tasks:
        raise config.unsupported("lora_adaptations")
    scale = config.need(float, "lora_alpha") / config.need(int, "lora_rank")

    def matrix(name: str) -> Tensor:
        stored = weights / f"{name}.parametrizations.weight"
        a, b = (stored[f"0.lora_{side}"].whole()[tasks.index(task)] for side in "AB")
        tall, wide = (a, b) if name.startswith("embeddings") else (b, a)
        return _merged(stored["original"], task, scale * tall, wide)

    return _network(config, weights, matrix)


def _peft_adapter(checkpoint: Checkpoint, weights: Weights, task: str) -> Network:
    folder = checkpoint.folder / task.replace(".", "_")
    adapter = Weights.open([folder / "adapter_model.safetensors"], folder).root("base_model.model")
    settings = checkpoint.settings(folder / "adapter_config.json")
    settings.expect(use_rslora=False, use_dora=False, fan_in_fan_out=False, alpha_pattern={}, rank_pattern={})
    scale = settings.need(float, "lora_alpha") / settings.need(int, "r")

    def matrix(name: str) -> Tensor:
        base = weights[f"{name}.weight"]
        if name.startswith("embeddings"):
            adapter.skip(f"{name}.base_layer.weight")  # PEFT saves a copy of an adapted table
            a, b = (adapter[f"{name}.lora_embedding_{side}"].whole().T for side in "AB")
            return _merged(base, task, scale * a, b)
        layer, block, part = name.removeprefix("encoder.").rsplit(".", 2)
        modules = [f"{layer}.{module}" for module in _PEFT_NAMES.get(f"{block}.{part}.", [f"{block}.{part}."])]
        wides, talls = ([adapter[f"{module}lora_{side}.weight"].whole() for module in modules] for side in "AB")
        diagonal = np.block([[tall * (i == j) for j in range(len(talls))] for i, tall in enumerate(talls)])
        return _merged(base, task, scale * diagonal, np.vstack(wides))

    network = _network(checkpoint.config, weights, matrix)
    adapter.check_all_used()
    return network


def _network(config: Config, weights: Weights, matrix: Callable[[str], Tensor]) -> Network:
    heads, epsilon = (config.need(int, "num_attention_heads"), config.need(float, "layer_norm_eps", default=1e-5))
    theta, activation = (
        rope_theta(config, "rotary_emb_base", default=20_000),
        activation_in(config, "hidden_act", "gelu"),
    )

    def linear(x: States, name: str) -> States:
        return x.project(matrix(name), weights[f"{name}.bias"])

    network = Network()
    x = network.embed(token_table(matrix("embeddings.word_embeddings"), matrix("embeddings.token_type_embeddings")))
    x = x.layer_norm(weights / "emb_ln", epsilon)
    for index in range(config.need(int, "num_hidden_layers")):
        layer = f"encoder.layers.{index}"
        q, k, v = x.project_parts(matrix(f"{layer}.mixer.Wqkv"), weights[f"{layer}.mixer.Wqkv.bias"], 3)
        x += linear(q.rotary(heads, theta).attend(k.rotary(heads, theta), v, heads), f"{layer}.mixer.out_proj")
        x = x.layer_norm(weights / layer / "norm1", epsilon)
        x += linear(linear(x, f"{layer}.mlp.fc1").activation(activation), f"{layer}.mlp.fc2")
        x = x.layer_norm(weights / layer / "norm2", epsilon)
    return network


def build(checkpoint: Checkpoint) -> Encoder:
    config, weights = checkpoint.config, checkpoint.weights.root("roberta")
    config.expect(position_embedding_type="rotary")
    built_in = "embeddings.word_embeddings.parametrizations.weight.original" in weights
    queries, passages = (
        _built_in_adapter(config, weights, task) if built_in else _peft_adapter(checkpoint, weights, task)
        for task in _INSTRUCTIONS
    )
    query, document = (str(config.section("task_instructions").get(*pair)) for pair in _INSTRUCTIONS.items())
    # The config counts the two rows that XLM-R's position table reserved.
    limit = config.need(int, "max_position_embeddings") - 2
    return Encoder(passages, limit, query_network=queries, prefixes=(query, document), mean_pooled=True)
