"""Writing files whole, and reading the package's JSON."""

import glob
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from latechunk.errors import LatechunkError, first_line


def cache_folder() -> Path:
    return Path(os.environ.get("LATECHUNK_CACHE") or platformdirs.user_cache_dir("latechunk"))


def read_json(path: Path, expected: type = dict) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise LatechunkError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise LatechunkError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, expected):
        raise LatechunkError(f"{path} holds a JSON {type(content).__name__}, not a {expected.__name__}")
    return content


def write_json(path: Path, content: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def digest(*parts: object) -> str:
    """A stable short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def drafting(destination: Path) -> Iterator[Path]:
    """An unused path beside `destination`. Whatever is still there afterwards is removed."""
    draft = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.partial")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        yield draft
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else first_line(error)
        raise LatechunkError(f"cannot write {destination}: {cause}") from error
    finally:
        if os.path.isdir(draft):  # noqa: PTH112 - unlike Path.is_dir, never raises
            shutil.rmtree(draft, ignore_errors=True)
        elif os.path.lexists(draft):
            draft.unlink()


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """A path to write a file at; it becomes `destination` once the block ends without an error."""
    with drafting(destination) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(destination)


def remove_drafts(destination: Path) -> None:
    """Remove the files that killed writers left. Only for a caller that holds the destination's lock."""
    for draft in destination.parent.glob(f".{glob.escape(destination.name)}.????????.partial"):
        draft.unlink()
