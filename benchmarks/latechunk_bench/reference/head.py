"""What follows pooling, read from the checkpoint's own files."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from latechunk_bench.sources import read_modules

_PPLX_PROJECTION = "contextual_projection.weight"


def load_head(folder: Path, declared_head: str | None, vendor_model: bool) -> list[Callable[[Any], Any]]:
    """Functions to apply to span means, in order."""
    if declared_head:
        return [_affine(*sorted(load_file(declared_head).values(), key=lambda tensor: -tensor.ndim))]
    if vendor_model:
        for path in folder.glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                if _PPLX_PROJECTION in file.keys():  # noqa: SIM118 - not a dict
                    return [_affine(file.get_tensor(_PPLX_PROJECTION))]
        return []
    steps = []
    for module in read_modules(folder):
        if module["type"].endswith(".Dense"):
            weights = load_file(folder / module["path"] / "model.safetensors")
            activation = json.loads((folder / module["path"] / "config.json").read_bytes())["activation_function"]
            steps += [
                _affine(weights["linear.weight"], weights.get("linear.bias")),
                getattr(torch.nn, activation.rpartition(".")[2])(),
            ]
    return steps


def _affine(weight: Any, bias: Any = None) -> Callable[[Any], Any]:
    return partial(torch.nn.functional.linear, weight=weight.float(), bias=None if bias is None else bias.float())
