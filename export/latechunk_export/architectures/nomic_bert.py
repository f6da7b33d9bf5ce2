"""NomicBERT: post-norm, rotary, with a gated MLP. The config may use GPT-2's key names."""

from latechunk_export.architectures.base import Encoder
from latechunk_export.architectures.bert import token_table
from latechunk_export.checkpoint import Checkpoint, Config
from latechunk_export.network import Network, rope_theta


def matches(config: Config) -> bool:
    return config.get("model_type") == "nomic_bert"


def build(checkpoint: Checkpoint) -> Encoder:
    config, weights = checkpoint.config, checkpoint.weights.root("bert")
    config.expect(
        activation_function="swiglu", hidden_act="silu", prenorm=False, parallel_block=False, causal=False,
        use_rms_norm=False, rotary_emb_fraction=1, rotary_emb_interleaved=False, rotary_emb_scale_base=None,
        moe_every_n_layers=0,
    )  # fmt: skip
    heads, theta = (
        config.need(int, "n_head", "num_attention_heads"),
        rope_theta(config, "rotary_emb_base", default=1000),
    )
    epsilon = config.need(float, "layer_norm_epsilon", "layer_norm_eps", default=1e-12)

    network = Network()
    x = network.embed(
        token_table(weights["embeddings.word_embeddings.weight"], weights["embeddings.token_type_embeddings.weight"])
    )
    x = x.layer_norm(weights / "emb_ln", epsilon)
    for index in range(config.need(int, "n_layer", "num_hidden_layers")):
        layer = weights / "encoder.layers" / index
        q, k, v = x.project_parts(layer["attn.Wqkv.weight"], None, 3)
        x += q.rotary(heads, theta).attend(k.rotary(heads, theta), v, heads).linear(layer / "attn.out_proj", bias=False)
        x = x.layer_norm(layer / "norm1", epsilon)
        inner = x.linear(layer / "mlp.fc11", bias=False) * x.linear(layer / "mlp.fc12", bias=False).activation("silu")
        x = (x + inner.linear(layer / "mlp.fc2", bias=False)).layer_norm(layer / "norm2", epsilon)
    # Past its trained length the vendor's code may rescale the rotary base for each input, which would
    # make a vector depend on its batch. Longer documents go through windows instead.
    return Encoder(network, config.need(int, "max_trained_positions", "max_position_embeddings", default=2048))
