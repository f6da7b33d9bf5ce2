"""ModernBERT: pre-norm, rotary, with a two-sided window on most layers."""

from latechunk_export.architectures.base import Encoder
from latechunk_export.checkpoint import Checkpoint, Config
from latechunk_export.network import Network, activation_in, rope_theta


def matches(config: Config) -> bool:
    return config.get("model_type") == "modernbert"


def build(checkpoint: Checkpoint) -> Encoder:
    config, weights = checkpoint.config, checkpoint.weights.root("model")
    checkpoint.weights.skip("head.dense.weight", "head.norm.weight", "decoder.weight", "decoder.bias")  # masked LM
    heads, depth = config.need(int, "num_attention_heads"), config.need(int, "num_hidden_layers")
    epsilon, norm_bias = config.need(float, "norm_eps", default=1e-5), config.get("norm_bias", False)
    attention_bias, mlp_bias = config.get("attention_bias", False), config.get("mlp_bias", False)
    activation = activation_in(config, "hidden_activation", "gelu")
    every = config.need(int, "global_attn_every_n_layers", default=3)
    kinds = config.need(
        list, "layer_types", default=["sliding_attention" if i % every else "full_attention" for i in range(depth)]
    )
    windows = {"full_attention": None, "sliding_attention": config.need(int, "local_attention", default=128) // 2}
    if len(kinds) != depth or not all(kind in windows for kind in kinds):
        raise config.unsupported("layer_types")
    global_theta = rope_theta(config, "global_rope_theta", default=160_000, section="full_attention")
    # An explicit null means that local layers share the global base.
    local_default = global_theta if "local_rope_theta" in config.values else 10_000
    local_theta = rope_theta(config, "local_rope_theta", default=local_default, section="sliding_attention")

    network = Network()
    x = network.embed(weights["embeddings.tok_embeddings.weight"])
    x = x.layer_norm(weights / "embeddings.norm", epsilon, norm_bias)
    for index, kind in enumerate(kinds):
        layer = weights / "layers" / index
        theta = global_theta if kind == "full_attention" else local_theta

        u = x.layer_norm(layer / "attn_norm", epsilon, norm_bias) if index else x
        q, k, v = u.project_parts(layer["attn.Wqkv.weight"], layer["attn.Wqkv.bias"] if attention_bias else None, 3)
        attended = q.rotary(heads, theta).attend(k.rotary(heads, theta), v, heads, window=windows[kind])
        x += attended.linear(layer / "attn.Wo", attention_bias)

        u = x.layer_norm(layer / "mlp_norm", epsilon, norm_bias)
        gate, up = u.project_parts(layer["mlp.Wi.weight"], layer["mlp.Wi.bias"] if mlp_bias else None, 2)
        x += (gate.activation(activation) * up).linear(layer / "mlp.Wo", mlp_bias)
    x.layer_norm(weights / "final_norm", epsilon, norm_bias)
    return Encoder(network, config.need(int, "max_position_embeddings"))
