"""Qwen3 without its causal mask: pplx-embed-context-v1, and users' own models of that form."""

from dataclasses import replace

from latechunk.errors import LatechunkError
from latechunk_export.architectures.base import Encoder
from latechunk_export.checkpoint import Checkpoint, Config, Weights
from latechunk_export.network import Network, States, rope_theta

_PPLX = "bidirectional_pplx_qwen3"


def matches(config: Config) -> bool:
    return config.get("model_type") in (_PPLX, "qwen3")


def check_bidirectional(config: Config) -> None:
    if config.get("is_causal") is not False and not config.get("use_bidirectional_attention"):
        raise LatechunkError(f"{config.path} describes a causal model (is_causal is not false), not an encoder")


def gated_mlp(u: States, mlp: Weights) -> States:
    inner = u.linear(mlp / "gate_proj", bias=False).activation("silu") * u.linear(mlp / "up_proj", bias=False)
    return inner.linear(mlp / "down_proj", bias=False)


def build(checkpoint: Checkpoint) -> Encoder:
    config = checkpoint.config
    pplx = config.get("model_type") == _PPLX
    contextual = pplx and str(config.section("auto_map").get("AutoModel")).endswith("PPLXQwen3ContextualModel")
    if pplx and not contextual and "separator" not in checkpoint.declared:
        raise LatechunkError(
            f"{checkpoint.name} is pplx-embed-v1, which was not trained on context or with a chunk separator: "
            "use pplx-embed-context-v1"
        )
    if not pplx:
        check_bidirectional(config)
    config.expect(hidden_act="silu", attention_bias=False, use_sliding_window=False)
    weights = checkpoint.weights.root("model")
    heads, key_heads = config.need(int, "num_attention_heads"), config.need(int, "num_key_value_heads")
    size, epsilon = config.need(int, "head_dim"), config.need(float, "rms_norm_eps", default=1e-6)
    theta = rope_theta(config, "rope_theta", default=10_000)

    network = Network()
    x = network.embed(weights["embed_tokens.weight"])
    for index in range(config.need(int, "num_hidden_layers")):
        layer = weights / "layers" / index
        attention = layer / "self_attn"
        u = x.rms_norm(layer["input_layernorm.weight"], epsilon)
        q, k, v = (u.linear(attention / f"{name}_proj", bias=False) for name in "qkv")
        q = q.rms_norm(attention["q_norm.weight"], epsilon, size).rotary(heads, theta)
        k = k.rms_norm(attention["k_norm.weight"], epsilon, size).rotary(key_heads, theta)
        x += q.attend(k, v, heads).linear(attention / "o_proj", bias=False)
        x += gated_mlp(x.rms_norm(layer["post_attention_layernorm.weight"], epsilon), layer / "mlp")
    x.rms_norm(weights["norm.weight"], epsilon)

    encoder = Encoder(network, config.need(int, "max_position_embeddings"), fp16_safe=False)  # v1 overflows in fp16
    if not pplx:
        return encoder
    separator = checkpoint.settings(checkpoint.folder / "tokenizer_config.json").get("sep_token", "<|endoftext|>")
    separator = separator["content"] if isinstance(separator, dict) else separator
    return replace(
        encoder, prefixes=("", ""), mean_pooled=True, separator=separator, native_int8=True, vendor_recipe=True
    )
