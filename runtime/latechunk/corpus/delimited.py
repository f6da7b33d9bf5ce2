"""CSV as spreadsheets save it: any usual separator, a title above the header, empty rows."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

from latechunk.corpus.records import Fields, find_column
from latechunk.documents import MAX_CHARACTERS, Document
from latechunk.errors import DocumentError, LatechunkError

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50


def read_delimited(file: TextIO, path: Path, fields: Fields) -> Iterator[Document | DocumentError]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    above, separator, header = _find_header(list(islice(file, _HEADER_SEARCH_LINES)), path, fields)
    columns = fields.among([name for name in header if name.strip()], path)
    for name in columns.names.values():
        if header.count(name) > 1:
            raise LatechunkError(f"{path} has two columns called {name!r}")
    file.seek(0)
    # Spaces after the header's separators show that the file was typed that way throughout.
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    rows = csv.reader(islice(file, above + 1, None), delimiter=separator, skipinitialspace=spaced, strict=True)
    used = max(index for index, name in enumerate(header) if name.strip()) + 1
    number, line = 0, above + 2
    try:
        for cells in rows:
            place, line = f"{path} line {line}", above + 2 + rows.line_num
            if not any(cell.strip() for cell in cells) or cells == header:
                continue
            number += 1
            if any(cell.strip() for cell in cells[used:]):
                yield DocumentError(
                    f"{place} has more cells than the header: put quotes around text that holds {separator!r}"
                )
            else:
                yield columns.document(dict(zip(header, cells, strict=False)), number, place)
    except csv.Error as error:  # after a stray quote, no later row can be trusted
        raise LatechunkError(f"{path} line {line} has a quote that is not closed or not doubled ({error})") from error


def _find_header(lines: list[str], path: Path, fields: Fields) -> tuple[int, str, list[str]]:
    """The line's index, its separator and its cells. A title may hold the word "text" too, but no id."""
    if not any(line.strip() for line in lines):
        raise LatechunkError(f"{path} is empty")
    separators = "\t" + _SEPARATORS if path.suffix.lower() == ".tsv" else _SEPARATORS
    candidates = [
        (index, separator, next(csv.reader([line], delimiter=separator), []))
        for index, line in enumerate(lines)
        for separator in separators
    ]

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[bool, bool, bool]:
        cells = candidate[2]
        return (fields.has_content(cells), bool(find_column(cells, fields.id or "id")), sum(map(bool, cells)) > 1)

    return max(candidates, key=merit)
