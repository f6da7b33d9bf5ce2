"""One module for each model family. Each has `matches(config)` and `build(checkpoint)`."""

import pkgutil
from importlib import import_module
from typing import Protocol, cast

from latechunk.errors import LatechunkError
from latechunk_export.architectures.base import Encoder
from latechunk_export.checkpoint import Checkpoint, Config


class Architecture(Protocol):
    def matches(self, config: Config) -> bool: ...

    def build(self, checkpoint: Checkpoint) -> Encoder: ...


ARCHITECTURES = {
    module.name: cast(Architecture, import_module(f"{__name__}.{module.name}"))
    for module in pkgutil.iter_modules(__path__)
    if module.name != "base"
}


def recognise(config: Config) -> str:
    config.expect(quantization_config=None, is_decoder=False)
    for name, architecture in ARCHITECTURES.items():
        if architecture.matches(config):
            return name
    raise LatechunkError(
        f"{config.path}: model_type {config.get('model_type')!r} is not supported; "
        f"the architectures are {', '.join(ARCHITECTURES)}"
    )
