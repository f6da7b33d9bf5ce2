"""Opening a user's text file, and reading JSON Lines from it."""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from latechunk.errors import DocumentError, LatechunkError


@contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Line ends become "\\n", so that a file saved on Windows gives the same vectors."""
    try:
        with path.open(encoding="utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding) as file:
            yield file
    except UnicodeError as error:
        advice = "save it as UTF-8, or give `embed` its --encoding, such as cp1252 or utf-16"
        raise LatechunkError(f"{path} is not {encoding} text: if it is text, {advice}") from error
    except OSError as error:
        raise LatechunkError(f"cannot read {path}: {error.strerror}") from error


def json_records(file: TextIO, path: Path) -> Iterator[tuple[str, dict[str, Any] | DocumentError]]:
    """Each line's place, for errors, and its object."""
    for number, line in enumerate(file, 1):
        if line.strip():
            place = f"{path} line {number}"
            try:
                record = json.loads(line.removeprefix("\ufeff"))  # joined files have a mark on each first line
            except (ValueError, RecursionError) as error:
                yield place, DocumentError(f"{place} is not JSON: {error}")
            else:
                yield place, record if isinstance(record, dict) else DocumentError(f"{place} is not a JSON object")
