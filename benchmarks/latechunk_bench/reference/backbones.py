"""Each family's PyTorch model."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from latechunk.errors import LatechunkError
from latechunk_bench.reference.jina import JinaV2, merge_built_in_adapter, merge_peft_adapter

_JINA_TASKS = {"query": "retrieval.query", "document": "retrieval.passage"}
_NOMIC_KEYS = {
    "n_embd": "hidden_size", "n_head": "num_attention_heads", "n_layer": "num_hidden_layers",
    "n_inner": "intermediate_size", "layer_norm_epsilon": "layer_norm_eps", "rotary_emb_base": "rope_theta",
}  # fmt: skip


def model_class(architecture: str, config: dict[str, Any]) -> tuple[Any, Any]:
    """The transformers class and config. `AutoConfig` would ask for remote code."""
    plain = {
        key: value for key, value in config.items() if key not in ("auto_map", "model_type", "attn_implementation")
    }
    if architecture == "qwen3_5":
        text = config.get("text_config", plain)
        return transformers.Qwen3_5TextModel, transformers.Qwen3_5TextConfig(**text | {"use_cache": False})
    if architecture == "qwen3":  # transformers ignores use_bidirectional_attention
        return transformers.Qwen3Model, transformers.Qwen3Config(**plain | {"is_causal": False, "use_cache": False})
    if architecture == "jina_v3":
        theta = {"rope_theta": plain["rotary_emb_base"]} if "rotary_emb_base" in plain else {}
        return transformers.JinaEmbeddingsV3Model, transformers.JinaEmbeddingsV3Config(**plain | theta)
    if architecture == "nomic_bert":
        renamed = {_NOMIC_KEYS.get(key, key): value for key, value in plain.items()}
        return transformers.NomicBertModel, transformers.NomicBertConfig(**renamed)
    typed = transformers.AutoConfig.for_model(config["model_type"], **plain)
    return transformers.MODEL_MAPPING[type(typed)], typed


def load_model(architecture: str, folder: Path, role: str, **options: Any) -> Any:
    """A module in evaluation mode whose output has `last_hidden_state`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = json.loads((folder / "config.json").read_bytes())
    if architecture == "jina_v2":
        return JinaV2(config, read_weights(folder)).eval()
    kind, typed = model_class(architecture, config)
    source: Path | None = folder
    if architecture == "qwen3_5":  # without the mapping no weight loads, and nothing raises
        options["key_mapping"] = {r"^(model\.)?language_model\.": ""}
    if architecture == "jina_v3" and "lora_adaptations" in config:
        source, options["state_dict"] = (None, merge_built_in_adapter(config, read_weights(folder), _JINA_TASKS[role]))
    model, loading = kind.from_pretrained(
        source, config=typed, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
    )
    if missing := [name for name in loading["missing_keys"] if not name.startswith("pooler.")]:
        raise LatechunkError(f"transformers finds no weight {missing[0]} in {folder}")
    model.pooler = None
    if architecture == "jina_v3" and source:
        merge_peft_adapter(model, folder / _JINA_TASKS[role].replace(".", "_"))
    return model.eval()


def read_weights(folder: Path) -> dict[str, Any]:
    return {
        name: tensor.float() for path in folder.glob("model*.safetensors") for name, tensor in load_file(path).items()
    }
