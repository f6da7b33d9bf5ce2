"""MPNet: BERT with one table of relative position biases that all layers share."""

import numpy as np

from latechunk_export.architectures.base import Encoder
from latechunk_export.architectures.bert import feed_forward, position_table
from latechunk_export.checkpoint import Checkpoint, Config
from latechunk_export.network import Network, activation_in
from latechunk_export.tensors import Tensor

# Each direction has 16 buckets: one for each distance below 8, then two for each doubling up to 128.
_BUCKET_STARTS = [*range(8), 8, 12, 16, 23, 32, 46, 64, 91]


def matches(config: Config) -> bool:
    return config.get("model_type") == "mpnet"


def _by_distance(buckets: Tensor) -> Tensor:
    distances = np.arange(-_BUCKET_STARTS[-1], _BUCKET_STARTS[-1] + 1)
    bucket = np.searchsorted(_BUCKET_STARTS, abs(distances), "right") - 1 + len(_BUCKET_STARTS) * (distances > 0)
    return Tensor.of(f"{buckets.name}[by distance]", buckets.whole()[bucket].T)


def build(checkpoint: Checkpoint) -> Encoder:
    config, weights = checkpoint.config, checkpoint.weights.root("mpnet")
    config.expect(relative_attention_num_buckets=2 * len(_BUCKET_STARTS))
    heads, epsilon = (config.need(int, "num_attention_heads"), config.need(float, "layer_norm_eps", default=1e-12))
    activation = activation_in(config, "hidden_act", "gelu")
    positions = position_table(weights / "embeddings", first=2)
    relative = _by_distance(weights["encoder.relative_attention_bias.weight"])

    network = Network()
    x = network.embed(weights["embeddings.word_embeddings.weight"]) + network.embed(positions, "position")
    x = x.layer_norm(weights / "embeddings.LayerNorm", epsilon)
    for index in range(config.need(int, "num_hidden_layers")):
        layer = weights / "encoder.layer" / index
        q, k, v = (x.linear(layer / "attention.attn" / name, bias=True) for name in "qkv")
        x += q.attend(k, v, heads, relative=relative).linear(layer / "attention.attn.o", bias=True)
        x = feed_forward(x.layer_norm(layer / "attention.LayerNorm", epsilon), layer, activation, epsilon)
    return Encoder(network, positions.shape[0])
