"""A bundle folder: its manifest and the files that it lists. `docs/bundles.md` gives the format."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from latechunk.errors import LatechunkError
from latechunk.files import file_digest, read_json, write_json
from latechunk.operations import Program
from latechunk.text.recipe import Recipe
from latechunk.weights import WeightsFile

FORMAT = 1
MANIFEST = "bundle.json"
TOKENIZER = "tokenizer.json"
OPERATIONS = "operations.json"
WEIGHTS = "weights.safetensors"
INT8_WEIGHTS = "weights-int8.safetensors"
PROBES = "probes.json"


@dataclass(frozen=True)
class FileRecord:
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "FileRecord":
        return cls(path.stat().st_size, file_digest(path))


@dataclass(frozen=True)
class Variant:
    """The model spelled for one target and precision."""

    target: str
    precision: str
    parts: dict[str, str]  # "document", "query", "head", ... -> file name
    exported: bool  # asked for by an export, not built by a load; `backend="auto"` prefers these
    built_for: dict[str, str] = field(default_factory=dict)  # what a compiled engine is bound to


@dataclass
class Bundle:
    folder: Path
    source: dict[str, Any]  # model, revision and the recipe options it was exported with
    architecture: str
    recipe: Recipe
    fp16_safe: bool
    fingerprint: str  # of all that decides a vector: weights, operations, tokenizer and recipe
    files: dict[str, FileRecord]
    variants: dict[str, Variant]

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        manifest = read_json(folder / MANIFEST)
        if (found := manifest.pop("format", None)) != FORMAT:
            raise LatechunkError(
                f"{folder / MANIFEST} has format {found!r}, and this latechunk reads {FORMAT}: upgrade latechunk"
            )
        try:
            manifest["recipe"] = Recipe.from_json(manifest["recipe"])
            manifest["files"] = {name: FileRecord(**entry) for name, entry in manifest["files"].items()}
            manifest["variants"] = {name: Variant(**entry) for name, entry in manifest["variants"].items()}
            bundle = cls(folder=folder.absolute(), **manifest)
        except (KeyError, TypeError, AttributeError) as error:
            raise LatechunkError(f"{folder / MANIFEST} is damaged: {error!r}") from error
        for name in bundle.files:
            if Path(name).name != name or name in ("", ".."):
                raise LatechunkError(f"{folder / MANIFEST} lists {name!r}, which is outside the bundle")
        for name in (TOKENIZER, OPERATIONS, WEIGHTS, PROBES):
            if not bundle.is_whole(name):
                raise LatechunkError(f"{folder / name} is missing or has the wrong size: export the bundle again")
        return bundle

    def save(self) -> None:
        manifest = asdict(self)
        del manifest["folder"]
        write_json(self.folder / MANIFEST, {"format": FORMAT, **manifest})

    @cached_property
    def program(self) -> Program:
        try:
            return Program.from_json(read_json(self.folder / OPERATIONS))
        except (KeyError, TypeError) as error:
            raise LatechunkError(f"{self.folder / OPERATIONS} is damaged: {error!r}") from error

    @cached_property
    def weights(self) -> WeightsFile:
        return WeightsFile(self.folder / WEIGHTS)

    def is_whole(self, name: str) -> bool:
        path = self.folder / name
        return name in self.files and path.is_file() and path.stat().st_size == self.files[name].size
