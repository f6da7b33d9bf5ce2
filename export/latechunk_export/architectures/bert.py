"""BERT, RoBERTa and XLM-RoBERTa: post-norm, with a learned position table."""

import numpy as np

from latechunk.operations import ActivationName
from latechunk_export.architectures.base import Encoder
from latechunk_export.checkpoint import Checkpoint, Config, Weights
from latechunk_export.network import Network, States, activation_in
from latechunk_export.tensors import Tensor


def matches(config: Config) -> bool:
    absolute = config.get("position_embedding_type", "absolute") == "absolute"
    return absolute and config.get("model_type") in ("bert", "roberta", "xlm-roberta")


def token_table(words: Tensor, token_types: Tensor) -> Tensor:
    """Every token has type 0, so that row is added to the word table once, here."""
    return words.plus(token_types.whole()[0], "type0")


def position_table(embeddings: Weights, first: int) -> Tensor:
    table = embeddings["position_embeddings.weight"]
    return table.rows(np.arange(first, table.shape[0]), f"{first}:")


def feed_forward(x: States, layer: Weights, activation: ActivationName, epsilon: float) -> States:
    inner = x.linear(layer / "intermediate.dense", bias=True).activation(activation)
    return (x + inner.linear(layer / "output.dense", bias=True)).layer_norm(layer / "output.LayerNorm", epsilon)


def attention_output(x: States, attended: States, layer: Weights, epsilon: float) -> States:
    output = layer / "attention.output"
    return (x + attended.linear(output / "dense", bias=True)).layer_norm(output / "LayerNorm", epsilon)


def build(checkpoint: Checkpoint) -> Encoder:
    config, weights = checkpoint.config, checkpoint.weights.root("bert", "roberta")
    heads, epsilon = (config.need(int, "num_attention_heads"), config.need(float, "layer_norm_eps", default=1e-12))
    activation = activation_in(config, "hidden_act", "gelu")
    embeddings = weights / "embeddings"
    # RoBERTa counts positions from just after its padding id.
    positions = position_table(
        embeddings, 0 if config.get("model_type") == "bert" else config.get("pad_token_id", 1) + 1
    )

    network = Network()
    x = network.embed(token_table(embeddings["word_embeddings.weight"], embeddings["token_type_embeddings.weight"]))
    x = (x + network.embed(positions, "position")).layer_norm(embeddings / "LayerNorm", epsilon)
    for index in range(config.need(int, "num_hidden_layers")):
        layer = weights / "encoder.layer" / index
        q, k, v = (x.linear(layer / "attention.self" / name, bias=True) for name in ("query", "key", "value"))
        x = attention_output(x, q.attend(k, v, heads), layer, epsilon)
        x = feed_forward(x, layer, activation, epsilon)
    return Encoder(network, positions.shape[0])
