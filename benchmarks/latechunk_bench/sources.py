"""Finding the checkpoint that a bundle was exported from."""

import json
from pathlib import Path

from latechunk.bundle import Bundle
from latechunk.errors import LatechunkError
from latechunk_export.hub import locate


def source_checkpoint(bundle: Bundle, override: str | None = None) -> Path:
    model, revision = bundle.source["model"], bundle.source["revision"]
    if override is None and revision is None and not Path(model).is_dir():
        raise LatechunkError(f"{bundle.folder} was exported from {model}, which is not there now: give --checkpoint")
    return locate(override or (f"{model.partition('@')[0]}@{revision}" if revision else model))[0]


def read_modules(checkpoint: Path) -> list[dict[str, str]]:
    path = checkpoint / "modules.json"
    return json.loads(path.read_bytes()) if path.exists() else []


def encoder_folder(checkpoint: Path) -> Path:
    modules = read_modules(checkpoint)
    return checkpoint / modules[0].get("path", "") if modules else checkpoint
