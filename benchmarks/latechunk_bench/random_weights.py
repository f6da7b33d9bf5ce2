"""Checkpoints with random weights in a family's real layout, for configs whose weights are not at hand."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from latechunk.weights import Array
from latechunk_bench.reference.backbones import model_class
from latechunk_export import samples
from latechunk_export.architectures import recognise
from latechunk_export.checkpoint import HEAD_FILE, Config
from latechunk_export.tensors import Tensor, write_weights

Shapes = dict[str, tuple[int, ...]]
_SHARD_BYTES = 5 << 30


def write_random_checkpoint(config: dict[str, Any], folder: Path, tokenizer: Path | None = None) -> Path:
    """Without a `tokenizer.json`, a small byte-level one is made."""
    architecture = recognise(Config(config, Path("the config")))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if tokenizer:
        shutil.copyfile(tokenizer, folder / "tokenizer.json")
    else:
        _small_tokenizer(config, framed=not architecture.startswith("qwen")).save(str(folder / "tokenizer.json"))
    if "embedding_dim" in config:
        head = (config["embedding_dim"], config["text_config"]["hidden_size"])
        write_weights(folder / HEAD_FILE, [_random("contextual_projection.weight", head, architecture)])

    shards: list[list[Tensor]] = [[]]
    for name, shape in tensor_shapes(architecture, config).items():
        if sum(tensor.size for tensor in shards[-1]) > _SHARD_BYTES:
            shards.append([])
        shards[-1].append(_random(name, shape, architecture))
    names = (
        [f"model-{n + 1:05}-of-{len(shards):05}.safetensors" for n in range(len(shards))]
        if shards[1:]
        else ["model.safetensors"]
    )
    for name, shard in zip(names, shards, strict=True):
        write_weights(folder / name, shard)
    if shards[1:]:
        places = {tensor.name: name for name, shard in zip(names, shards, strict=True) for tensor in shard}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def _random(name: str, shape: tuple[int, ...], architecture: str) -> Tensor:
    """Scaled so that every weight matters to the output and the activations stay near unit size."""
    centre, spread = 0.0, shape[-1] ** -0.5
    if len(shape) == 1:
        zero_centred = architecture == "qwen3_5" and not name.endswith("linear_attn.norm.weight")
        centre, spread = float(name.endswith("weight") and not zero_centred), 0.1
    if name.endswith(("A_log", "dt_bias")):
        centre, spread = -1.5, 1.0
    elif ("embed" in name and len(shape) == 2) or "relative_attention" in name:
        spread = 1.0

    def read(rows: Array) -> Array:
        generator = np.random.default_rng([zlib.crc32(name.encode()), rows[0]])
        return (generator.random((len(rows), *shape[1:]), np.float32) - 0.5) * (spread * 12**0.5) + centre

    return Tensor(name, shape, read)


def tensor_shapes(architecture: str, config: dict[str, Any]) -> Shapes:
    if architecture == "jina_v2":
        return _jina_v2_shapes(config)
    kind, typed = model_class(architecture, config)
    if architecture in ("jina_v3", "nomic_bert"):
        shapes = _flash_bert_shapes(typed, gated=architecture == "nomic_bert")
        return _with_adapters(shapes, config) if "lora_adaptations" in config else shapes
    with torch.device("meta"):
        prefix = "language_model." if "text_config" in config else ""
        return {prefix + name: tuple(tensor.shape) for name, tensor in kind(typed).state_dict().items()}


def _layer(name: str, *shape: int, bias: bool = True) -> Shapes:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _tables(vocabulary: int, types: int, hidden: int) -> Shapes:
    return {
        "embeddings.word_embeddings.weight": (vocabulary, hidden),
        "embeddings.token_type_embeddings.weight": (types, hidden),
    }


def _jina_v2_shapes(config: dict[str, Any]) -> Shapes:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    code = "qk-post-norm" in json.dumps(config)
    up, down = ("mlp.up_gated_layer", "mlp.down_layer") if code else ("mlp.gated_layers", "mlp.wo")
    norms = (
        ["attention.self.layer_norm_q", "attention.self.layer_norm_k", "layer_norm_1", "layer_norm_2"]
        if code
        else ["mlp.layernorm"]
    )
    layer = _layer(up, 2 * inner, hidden, bias=False) | _layer(down, hidden, inner)
    for name in ("self.query", "self.key", "self.value", "output.dense"):
        layer |= _layer(f"attention.{name}", hidden, hidden)
    for name in ("attention.output.LayerNorm", *norms):
        layer |= _layer(name, hidden)
    layers = {
        f"encoder.layer.{i}.{name}": shape for i in range(config["num_hidden_layers"]) for name, shape in layer.items()
    }
    return (
        _tables(config["vocab_size"], config["type_vocab_size"], hidden)
        | _layer("embeddings.LayerNorm", hidden)
        | layers
    )


def _flash_bert_shapes(config: Any, gated: bool) -> Shapes:
    """The names that NomicBERT and Jina v3 share, which transformers changes as it loads them."""
    hidden, inner, mixer = config.hidden_size, config.intermediate_size, "attn" if gated else "mixer"
    matrices = {
        f"{mixer}.Wqkv": (3 * hidden, hidden),
        f"{mixer}.out_proj": (hidden, hidden),
        "mlp.fc2": (hidden, inner),
    }
    matrices |= dict.fromkeys(["mlp.fc11", "mlp.fc12"] if gated else ["mlp.fc1"], (inner, hidden))
    layer = _layer("norm1", hidden) | _layer("norm2", hidden)
    for name, shape in matrices.items():
        layer |= _layer(name, *shape, bias=not gated)
    layers = {
        f"encoder.layers.{i}.{name}": shape for i in range(config.num_hidden_layers) for name, shape in layer.items()
    }
    return _tables(config.vocab_size, config.type_vocab_size, hidden) | _layer("emb_ln", hidden) | layers


def _with_adapters(shapes: Shapes, config: dict[str, Any]) -> Shapes:
    tasks, rank = len(config["lora_adaptations"]), config["lora_rank"]
    adapted: Shapes = {}
    for name, shape in shapes.items():
        if len(shape) == 1:
            adapted[f"roberta.{name}"] = shape
            continue
        stem = f"roberta.{name.removesuffix('weight')}parametrizations.weight"
        tall, wide = (tasks, shape[0], rank), (tasks, rank, shape[1])
        a, b = (tall, wide) if "embeddings" in name else (wide, tall)
        adapted |= {f"{stem}.original": shape, f"{stem}.0.lora_A": a, f"{stem}.0.lora_B": b}
    return adapted


def _small_tokenizer(config: dict[str, Any], framed: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = ["[CLS]", "[PAD]", "[SEP]", "<|endoftext|>", "[Q] ", "[D] "]
    size = min(config.get("text_config", config)["vocab_size"] - 1, 4096)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(samples.DOCUMENTS, trainer)
    tokenizer.add_tokens([AddedToken("<|chunk_sep|>", normalized=False)])
    if framed:
        tokenizer.post_processor = processors.TemplateProcessing(
            "[CLS] $A [SEP]", special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
        )
    return tokenizer
