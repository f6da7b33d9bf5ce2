"""From what the user calls a model to a bundle."""

import os
import re
from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol, TypedDict

from latechunk.bundle import FORMAT, MANIFEST, Bundle
from latechunk.errors import LatechunkError, require
from latechunk.files import cache_folder, digest

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?", re.ASCII)
EXPORT_MODULES = ("onnx_ir", "onnx", "ml_dtypes", "huggingface_hub")


class Declarations(TypedDict, total=False):
    """A text recipe declared by the user. It overrides the checkpoint's files."""

    query_prefix: str | None
    document_prefix: str | None
    separator: str | None
    head: str | os.PathLike[str] | None
    pooling: str | None


class Exporter(Protocol):
    """What the export package offers through the `latechunk.exporter` entry point."""

    def export_once(self, model: str, folder: Path, declared: dict[str, str]) -> Bundle: ...

    def add_variant(self, bundle: Bundle, target: str, precision: str) -> Bundle: ...


def exporter(purpose: str) -> Exporter:
    require("export", purpose, *EXPORT_MODULES)
    return entry_points(group="latechunk.exporter")["exporter"].load()


def declared_values(declarations: Declarations) -> dict[str, str]:
    """The declarations that were given, with the head's path made absolute."""
    declared = {}
    for name, value in declarations.items():
        if name not in Declarations.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is not None:
            declared[name] = str(Path(str(value)).expanduser().absolute()) if name == "head" else str(value)
    return declared


def model_folder(model: str | os.PathLike[str]) -> Path | None:
    """The folder that `model` names, or None if it is a hub name."""
    folder = Path(model).expanduser()
    if os.fspath(model) and folder.is_dir():
        return folder.absolute()
    if isinstance(model, str) and _HUB_NAME.fullmatch(model) and not folder.exists():
        return None
    raise LatechunkError(f"the model {os.fspath(model)!r} is neither a folder nor a hub name")


def find_bundle(model: str | os.PathLike[str], declarations: Declarations) -> Bundle:
    declared = declared_values(declarations)
    folder = model_folder(model)
    if folder and (folder / MANIFEST).exists():
        bundle = Bundle.open(folder)
        check_declared(bundle, declared)
        return bundle

    # A hub model stays at the revision first exported, so that an index and its queries keep matching.
    # A folder is exported again when its files change.
    source = str(folder or model)
    inputs = [path for pattern in ("*", "*/*") for path in folder.glob(pattern)] if folder else []
    inputs = [path for path in inputs if path.suffix in (".json", ".safetensors", ".md")]
    inputs += [Path(declared["head"])] if "head" in declared else []
    states = sorted((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in inputs if path.is_file())
    label = re.sub(r"[^\w.-]", "_", Path(source).name)[:60]
    cached = cache_folder() / "bundles" / f"{label}-{digest(FORMAT, source, declared, states)[:16]}"
    if (cached / MANIFEST).exists():
        return Bundle.open(cached)
    return exporter(f"{source} is not a bundle, and exporting it").export_once(source, cached, declared)


def check_declared(bundle: Bundle, declared: dict[str, str]) -> None:
    for name, value in declared.items():
        if bundle.source["declared"].get(name) != value:
            raise LatechunkError(
                f"{bundle.folder} is a bundle, so its recipe is fixed: give {name} when exporting the checkpoint"
            )
