"""Qwen3.5 with bidirectional attention and causal gated DeltaNet layers: pplx-embed-v2-context."""

from dataclasses import replace

import numpy as np

from latechunk_export.architectures.base import Encoder
from latechunk_export.architectures.qwen3 import check_bidirectional, gated_mlp
from latechunk_export.checkpoint import Checkpoint, Config, Weights
from latechunk_export.network import Network, States, rope_theta

_PPLX = "pplx_contextual_qwen3_5"
_WIDEST_PROVEN_IN_FP16 = 1024  # the 0.6b


def matches(config: Config) -> bool:
    return config.get("model_type") in (_PPLX, "qwen3_5", "qwen3_5_text")


def _norm(x: States, layer: Weights, config: Config, size: int | None = None) -> States:
    return x.rms_norm(layer["weight"].plus(1.0, "1"), config.need(float, "rms_norm_eps"), size)


def _attention(u: States, layer: Weights, config: Config) -> States:
    heads, key_heads = config.need(int, "num_attention_heads"), config.need(int, "num_key_value_heads")
    size, theta = config.need(int, "head_dim"), rope_theta(config, "rope_theta", default=10_000)
    fraction = config.need(float, "partial_rotary_factor", default=0.25)
    fraction = config.section("rope_parameters").need(float, "partial_rotary_factor", default=fraction)
    fused = layer["q_proj.weight"]
    is_gate = np.arange(fused.shape[0]) // size % 2 == 1  # each head's rows are its query, then its gate
    q = _norm(u.project(fused.rows(np.flatnonzero(~is_gate), "query")), layer / "q_norm", config, size)
    k = _norm(u.linear(layer / "k_proj", bias=False), layer / "k_norm", config, size)
    v = u.linear(layer / "v_proj", bias=False)
    attended = q.rotary(heads, theta, fraction).attend(k.rotary(key_heads, theta, fraction), v, heads)
    gate = u.project(fused.rows(np.flatnonzero(is_gate), "gate")).activation("sigmoid")
    return (attended * gate).linear(layer / "o_proj", bias=False)


def _delta_net(u: States, layer: Weights, config: Config) -> States:
    key_heads, value_size = (config.need(int, "linear_num_key_heads"), config.need(int, "linear_value_head_dim"))
    key_width = key_heads * config.need(int, "linear_key_head_dim")
    widths = (key_width, key_width, config.need(int, "linear_num_value_heads") * value_size)
    parts = zip(layer["in_proj_qkv.weight"].split(*widths), layer["conv1d.weight"].split(*widths), strict=True)
    q, k, v = (u.project(weight).causal_convolution(taps) for weight, taps in parts)
    a, b = (u.linear(layer / f"in_proj_{name}", bias=False) for name in "ab")
    mixed = q.gated_delta(k, v, a, b, key_heads, layer["A_log"], layer["dt_bias"])
    mixed = mixed.rms_norm(layer["norm.weight"], config.need(float, "rms_norm_eps"), value_size)  # plain w here
    return (mixed * u.linear(layer / "in_proj_z", bias=False).activation("silu")).linear(layer / "out_proj", bias=False)


def build(checkpoint: Checkpoint) -> Encoder:
    top = checkpoint.config
    config = top.section("text_config") if "text_config" in top.values else top
    check_bidirectional(config)
    config.expect(hidden_act="silu", attention_bias=False, attn_output_gate=True)
    weights = checkpoint.weights.root("language_model", "model.language_model", "model")
    mixers = {"full_attention": (_attention, "self_attn"), "linear_attention": (_delta_net, "linear_attn")}
    kinds = config.need(list, "layer_types")  # full_attention_interval may contradict it, and loses
    if len(kinds) != config.need(int, "num_hidden_layers") or not all(kind in mixers for kind in kinds):
        raise config.unsupported("layer_types")

    network = Network()
    x = network.embed(weights["embed_tokens.weight"])
    for index, kind in enumerate(kinds):
        layer = weights / "layers" / index
        mixer, name = mixers[kind]
        x += mixer(_norm(x, layer / "input_layernorm", config), layer / name, config)
        x += gated_mlp(_norm(x, layer / "post_attention_layernorm", config), layer / "mlp")
    _norm(x, weights / "norm", config)

    encoder = Encoder(network, config.need(int, "max_position_embeddings"), fp16_safe=False)
    if top.get("model_type") != _PPLX:
        return encoder
    return replace(
        encoder,
        position_limit=top.need(int, "document_length", default=encoder.position_limit),
        prefixes=(top.need(str, "query_prefix"), top.need(str, "document_prefix")),
        mean_pooled=True,
        separator=top.need(str, "boundary_marker"),
        projection=None if "head" in checkpoint.declared else checkpoint.weights["contextual_projection.weight"],
        native_int8=True,
        vendor_recipe=True,
        fp16_safe=x.width <= _WIDEST_PROVEN_IN_FP16,
    )
