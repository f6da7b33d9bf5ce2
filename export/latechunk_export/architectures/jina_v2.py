"""jina-embeddings-v2: post-norm BERT with ALiBi and a gated MLP, in its text and its code layout."""

import numpy as np

from latechunk_export.architectures.base import Encoder
from latechunk_export.architectures.bert import attention_output, token_table
from latechunk_export.checkpoint import Checkpoint, Config
from latechunk_export.network import Network
from latechunk_export.tensors import Tensor


def matches(config: Config) -> bool:
    return config.get("model_type") == "bert" and config.get("position_embedding_type") == "alibi"


def _slopes(heads: int) -> Tensor:
    """2^(-8h/n) for the largest power of two n; further heads take the steps halfway between."""
    n = 1 << heads.bit_length() - 1
    steps = np.concatenate([np.arange(1, n + 1), np.arange(heads - n) + 0.5])
    return Tensor.of("alibi_slopes", 2.0 ** (-8 * steps / n))


def build(checkpoint: Checkpoint) -> Encoder:
    config, weights = checkpoint.config, checkpoint.weights.root("bert")
    config.expect(feed_forward_type="geglu", hidden_act="gelu")
    heads, epsilon = (config.need(int, "num_attention_heads"), config.need(float, "layer_norm_eps", default=1e-12))
    code_layout = "encoder.layer.0.mlp.up_gated_layer.weight" in weights
    embeddings = weights / "embeddings"

    network = Network()
    x = network.embed(token_table(embeddings["word_embeddings.weight"], embeddings["token_type_embeddings.weight"]))
    x = x.layer_norm(embeddings / "LayerNorm", epsilon)
    for index in range(config.need(int, "num_hidden_layers")):
        layer = weights / "encoder.layer" / index
        q, k, v = (x.linear(layer / "attention.self" / name, bias=True) for name in ("query", "key", "value"))
        if code_layout:
            q = q.layer_norm(layer / "attention.self.layer_norm_q", epsilon)
            k = k.layer_norm(layer / "attention.self.layer_norm_k", epsilon)
        mixed = attention_output(x, q.attend(k, v, heads, slopes=_slopes(heads)), layer, epsilon)
        if code_layout:
            x = (x + mixed).layer_norm(layer / "layer_norm_1", epsilon)
            up, gate = x.project_parts(layer["mlp.up_gated_layer.weight"], None, 2)
            down, norm = layer / "mlp.down_layer", layer / "layer_norm_2"
        else:
            x = mixed
            gate, up = x.project_parts(layer["mlp.gated_layers.weight"], None, 2)
            down, norm = layer / "mlp.wo", layer / "mlp.layernorm"
        x = (x + (gate.activation("gelu") * up).linear(down, bias=True)).layer_norm(norm, epsilon)
    return Encoder(network, config.need(int, "max_position_embeddings"), mean_pooled=config.get("emb_pooler") == "mean")
