"""A checkpoint folder: its config and its weights, with a record of which weights were used."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from latechunk.errors import LatechunkError
from latechunk.files import read_json
from latechunk.weights import WeightsFile
from latechunk_export.tensors import Tensor

HEAD_FILE = "contextual_head.safetensors"
_INDEX = "model.safetensors.index.json"
# Task heads and buffers that take no part in an embedding.
_LEFTOVER = re.compile(r"(^|\.)(pooler|cls|lm_head|visual)\.|(^|\.)position_ids$")


class Config:
    """A JSON config whose missing or unsupported values are reported by name."""

    def __init__(self, values: dict[str, Any], path: Path) -> None:
        self.values, self.path = values, path

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def need[Setting: (int, float, str, bool, list[Any], dict[str, Any])](
        self, kind: type[Setting], *keys: str, default: Setting | None = None
    ) -> Setting:
        """The first of `keys` that is set. Numbers must be positive."""
        key = next((key for key in keys if self.get(key) is not None), keys[0])
        value = self.get(key, default)
        if value is None:
            raise LatechunkError(f"{self.path} has no {key}")
        if kind is float and isinstance(value, int):
            value = float(value)
        if not isinstance(value, kind) or (kind in (int, float) and not value > 0):  # type: ignore[operator]
            raise self.unsupported(key)
        return value

    def section(self, key: str) -> "Config":
        return Config(self.need(dict, key, default={}), self.path)

    def expect(self, **supported: object) -> None:
        """Refuse any of these keys that is set to another value."""
        for key, value in supported.items():
            if self.get(key, value) != value:
                raise self.unsupported(key)

    def unsupported(self, key: str) -> LatechunkError:
        return LatechunkError(f"{self.path}: {key} = {self.values.get(key)!r} is not supported")


class Weights:
    """Named tensors under a prefix. All views of one checkpoint share the record of what was taken."""

    def __init__(
        self, files: dict[str, WeightsFile], where: Path, prefix: str = "", taken: set[str] | None = None
    ) -> None:
        self._files, self._where, self._prefix = files, where, prefix
        self._taken = set() if taken is None else taken

    @classmethod
    def open(cls, paths: list[Path], where: Path) -> "Weights":
        files: dict[str, WeightsFile] = {}
        for file in map(WeightsFile, paths):
            for name in file.tensors:
                if name in files:
                    raise LatechunkError(f"the weight {name} is in both {files[name].path} and {file.path}")
                files[name] = file
        return cls(files, where)

    def __truediv__(self, name: str | int) -> "Weights":
        return Weights(self._files, self._where, f"{self._prefix}{name}.", self._taken)

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._files

    def __getitem__(self, name: str) -> Tensor:
        full = self._prefix + name
        if full not in self._files:
            raise LatechunkError(f"{self._where} has no weight {full}")
        self._taken.add(full)
        return Tensor.stored(self._files[full], full)

    def names(self) -> list[str]:
        return [name.removeprefix(self._prefix) for name in self._files if name.startswith(self._prefix)]

    def root(self, *prefixes: str) -> "Weights":
        """The view under the first of `prefixes` that any name starts with; this one if none does."""
        return next((self / prefix for prefix in prefixes if (self / prefix).names()), self)

    def skip(self, *names: str) -> None:
        self._taken.update(self._prefix + name for name in names)

    def check_all_used(self) -> None:
        unused = [name for name in self._files if name not in self._taken and not _LEFTOVER.search(name)]
        if unused:
            others = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
            raise LatechunkError(
                f"{self._where} has the weight {unused[0]}{others}, which the architecture does not use"
            )


def weight_files(folder: Path) -> list[Path]:
    if (folder / _INDEX).exists():
        index = Config(read_json(folder / _INDEX), folder / _INDEX)
        names = sorted(set(map(str, index.need(dict, "weight_map").values())))
    elif (folder / "pytorch_model.bin").exists() and not (folder / "model.safetensors").exists():
        raise LatechunkError(
            f"{folder} has pickled weights (pytorch_model.bin), which can run code: save them as safetensors"
        )
    else:
        names = ["model.safetensors"]
    if (folder / HEAD_FILE).exists() and HEAD_FILE not in names:
        names.append(HEAD_FILE)
    return [inside(folder, name) for name in names]


def inside(folder: Path, name: str) -> Path:
    """A path that a checkpoint's own files name."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise LatechunkError(f"{folder} refers to {name!r}, which is outside it")
    return folder / name


class Checkpoint:
    def __init__(self, folder: Path, name: str, revision: str | None, declared: dict[str, str]) -> None:
        self.folder, self.name, self.revision = folder, name, revision
        self.declared = declared  # the user's own recipe options
        self.modules: list[dict[str, Any]] = []
        if (folder / "modules.json").exists():
            self.modules = read_json(folder / "modules.json", list)
            if not all(isinstance(module, dict) and isinstance(module.get("type"), str) for module in self.modules):
                raise LatechunkError(f"{folder / 'modules.json'} has a module without a type")
        self.encoder_folder = inside(folder, str(self.modules[0].get("path", ""))) if self.modules else folder
        if not (self.encoder_folder / "config.json").exists():
            raise LatechunkError(f"{folder} is neither a checkpoint nor a bundle: it has no config.json or bundle.json")
        self.config = self.settings(self.encoder_folder / "config.json")

    @cached_property
    def weights(self) -> Weights:
        return Weights.open(weight_files(self.encoder_folder), self.folder)

    @staticmethod
    def settings(path: Path) -> Config:
        """A JSON file that may be absent."""
        return Config(read_json(path) if path.exists() else {}, path)
