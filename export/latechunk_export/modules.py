"""The sentence-transformers modules after the encoder, and a head that the user declares."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from latechunk.errors import LatechunkError
from latechunk.operations import ActivationName
from latechunk_export.checkpoint import Checkpoint, Config, Weights, inside, weight_files
from latechunk_export.tensors import Tensor

_DENSE_ACTIVATIONS: dict[str, ActivationName | None] = {
    "Identity": None,
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "SiLU": "silu",
    "Sigmoid": "sigmoid",
}


@dataclass(frozen=True)
class Dense:
    weight: Tensor
    bias: Tensor | None = None
    activation: ActivationName | None = None


@dataclass
class Modules:
    pooling: str | None = None
    pool_prompt: bool = True
    dense: list[Dense] = field(default_factory=list)


def _kinds(checkpoint: Checkpoint) -> list[str]:
    return [module["type"].rpartition(".")[2] for module in checkpoint.modules]


def refuse_multi_vector(checkpoint: Checkpoint) -> None:
    """Late-interaction models project every token and pool nothing; their mean is not an embedding."""
    kinds = _kinds(checkpoint)
    if "Pooling" not in kinds and ("Dense" in kinds or (checkpoint.folder / "1_Dense").is_dir()):
        raise LatechunkError(
            f"{checkpoint.name} gives one vector for each token (a Dense module with no pooling, as in the "
            "pplx-embed -late models and ColBERT), not one for each chunk"
        )


def read_modules(checkpoint: Checkpoint) -> Modules:
    modules = Modules()
    before: list[str] = []
    for module, kind in zip(checkpoint.modules, _kinds(checkpoint), strict=True):
        folder = inside(checkpoint.folder, str(module.get("path", "")))
        standard = module["type"].startswith("sentence_transformers.")
        if kind == "Transformer" and not before and (standard or "lora_adaptations" in checkpoint.config.values):
            pass
        elif standard and kind == "Pooling" and modules.pooling is None:
            config = checkpoint.settings(folder / "config.json")
            modules.pooling, modules.pool_prompt = (_pooling_mode(config), bool(config.get("include_prompt", True)))
        elif standard and kind == "Dense" and modules.pooling and "Normalize" not in before:
            modules.dense.append(_dense(checkpoint, folder))
        elif not (standard and kind == "Normalize" and modules.pooling):  # every output is compared by cosine
            raise LatechunkError(
                f"{checkpoint.folder / 'modules.json'}: the module {module['type']} is not supported "
                f"at position {len(before)}"
            )
        before.append(kind)
    return modules


def _pooling_mode(config: Config) -> str:
    modes = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
        for key, chosen in config.values.items()
        if key.startswith("pooling_mode_") and chosen
    ]
    if not modes:
        raise LatechunkError(f"{config.path} is missing or names no pooling mode")
    return modes if isinstance(modes, str) else "+".join(modes)


def _dense(checkpoint: Checkpoint, folder: Path) -> Dense:
    config = checkpoint.settings(folder / "config.json")
    config.expect(use_residual=False, module_input_name="sentence_embedding", module_output_name="sentence_embedding")
    activation = config.need(str, "activation_function").rpartition(".")[2]
    if activation not in _DENSE_ACTIVATIONS:
        raise config.unsupported("activation_function")
    weights = Weights.open(weight_files(folder), folder)
    weight, bias = weights["linear.weight"], weights["linear.bias"] if config.get("bias", True) else None
    weights.check_all_used()
    return Dense(_within(folder.name, weight), bias and _within(folder.name, bias), _DENSE_ACTIVATIONS[activation])


def declared_head(path: Path, checkpoint: Checkpoint) -> Dense:
    """A safetensors file with one `[out, hidden]` matrix and, optionally, one bias."""
    weights = Weights.open([path], path)
    tensors = sorted((weights[name] for name in weights.names()), key=lambda tensor: -len(tensor.shape))
    if [len(tensor.shape) for tensor in tensors] not in ([2], [2, 1]):
        raise LatechunkError(
            f"the head {path} must hold one matrix and at most one bias, not {', '.join(weights.names())}"
        )
    checkpoint.weights.skip(*weights.names())  # the file may lie among the checkpoint's own
    return Dense(_within("head", tensors[0]), _within("head", tensors[1]) if tensors[1:] else None)


def _within(scope: str, tensor: Tensor) -> Tensor:
    return replace(tensor, name=f"{scope}/{tensor.name}")
