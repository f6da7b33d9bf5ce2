"""The parts of Jina's models that transformers lacks: JinaBERT, and v3's task adapters."""

import json
import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn import functional


def _alibi_slopes(heads: int) -> list[float]:
    """As in the ALiBi paper: a geometric series, filled up from every other term of the next finer one."""
    if math.log2(heads).is_integer():
        return [2 ** (-8 * (head + 1) / heads) for head in range(heads)]
    lower = 2 ** math.floor(math.log2(heads))
    return _alibi_slopes(lower) + _alibi_slopes(2 * lower)[::2][: heads - lower]


class JinaV2(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, config: dict[str, Any], weights: dict[str, Any]) -> None:
        super().__init__()
        self.config = SimpleNamespace(**config)
        for name, tensor in weights.items():
            self.register_buffer(name.removeprefix("bert.").replace(".", "_"), tensor)

    def _weight(self, name: str) -> Any:
        return getattr(self, name.replace(".", "_"), None)

    def _linear(self, x: Any, name: str) -> Any:
        return functional.linear(x, self._weight(f"{name}.weight"), self._weight(f"{name}.bias"))

    def _norm(self, x: Any, name: str) -> Any:
        weight, bias = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        return functional.layer_norm(x, weight.shape, weight, bias, self.config.layer_norm_eps)

    def forward(self, input_ids: Any, attention_mask: Any = None) -> SimpleNamespace:
        heads, device = self.config.num_attention_heads, input_ids.device
        x = (
            self._weight("embeddings.word_embeddings.weight")[input_ids]
            + self._weight("embeddings.token_type_embeddings.weight")[0]
        )
        x = self._norm(x, "embeddings.LayerNorm")
        steps = torch.arange(input_ids.shape[1], dtype=torch.float32, device=device)
        bias = -torch.tensor(_alibi_slopes(heads), device=device)[None, :, None, None] * (steps - steps[:, None]).abs()
        if attention_mask is not None:
            bias = bias.masked_fill(attention_mask[:, None, None] == 0, -torch.inf)
        for index in range(self.config.num_hidden_layers):
            layer = f"encoder.layer.{index}"
            code = self._weight(f"{layer}.mlp.up_gated_layer.weight") is not None
            q, k, v = (self._linear(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
            if code:
                q, k = (
                    self._norm(q, f"{layer}.attention.self.layer_norm_q"),
                    self._norm(k, f"{layer}.attention.self.layer_norm_k"),
                )
            q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (q, k, v))
            attended = functional.scaled_dot_product_attention(q, k, v, bias.to(x.dtype)).transpose(1, 2).flatten(2)
            a = self._norm(
                x + self._linear(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output.LayerNorm"
            )
            if code:
                r = self._norm(x + a, f"{layer}.layer_norm_1")
                first, second = self._linear(r, f"{layer}.mlp.up_gated_layer").chunk(2, -1)
                x = self._norm(
                    r + self._linear(first * functional.gelu(second), f"{layer}.mlp.down_layer"),
                    f"{layer}.layer_norm_2",
                )
            else:
                first, second = self._linear(a, f"{layer}.mlp.gated_layers").chunk(2, -1)
                x = self._norm(
                    a + self._linear(functional.gelu(first) * second, f"{layer}.mlp.wo"), f"{layer}.mlp.layernorm"
                )
        return SimpleNamespace(last_hidden_state=x)


def merge_built_in_adapter(config: dict[str, Any], weights: dict[str, Any], task: str) -> dict[str, Any]:
    index, scale = config["lora_adaptations"].index(task), config["lora_alpha"] / config["lora_rank"]
    merged = {}
    for name, tensor in weights.items():
        if name.endswith(".original"):
            a, b = (weights[name.replace("original", f"0.lora_{side}")][index] for side in "AB")
            tensor = tensor + scale * (a @ b if "embeddings" in name else b @ a)
        if "lora_" not in name:
            merged[name.removeprefix("roberta.").replace("parametrizations.weight.original", "weight")] = tensor
    return merged


def merge_peft_adapter(model: Any, folder: Path) -> None:
    config = json.loads((folder / "adapter_config.json").read_bytes())
    adapter = load_file(folder / "adapter_model.safetensors")
    for name, a in adapter.items():
        module, found, rest = name.removeprefix("base_model.model.").partition(".lora_")
        if found and rest in ("A.weight", "embedding_A") and not module.startswith("pooler"):
            change = adapter[name.replace("_A", "_B")].float() @ a.float() * config["lora_alpha"] / config["r"]
            model.get_submodule(module).weight.data += change.T if rest == "embedding_A" else change
