"""`latechunk embed`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from latechunk.commands.arguments import Commands, add_model, add_settings, declarations, load_embedder, settings
from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError, require
from latechunk.loading import declared_values, model_folder

if TYPE_CHECKING:
    from latechunk.corpus.inputs import Inputs

SOME_RECORDS_SKIPPED = 3
_FIELDS = ("id", "text", "chunks", "title", "spans")


def register(commands: Commands) -> None:
    parser = commands.add_parser("embed", help="embed files into a Parquet file with one row for each chunk")
    add_model(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="text or Markdown files, folders, JSON Lines, CSV or Parquet",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.parquet")
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
    add_settings(parser)
    add_input_format(parser)
    parser.set_defaults(run=run)


def add_input_format(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    for role in _FIELDS:
        group.add_argument(f"--{role}-field", metavar="NAME", help=f"default: {role}")
    group.add_argument("--encoding", default="utf-8", help="default: %(default)s")


def open_inputs(arguments: argparse.Namespace) -> "Inputs":
    require("corpus", "reading a corpus", "pyarrow", "tqdm")
    from latechunk.corpus.inputs import Inputs
    from latechunk.corpus.records import Fields

    fields = Fields(**{role: getattr(arguments, f"{role}_field") for role in _FIELDS})
    return Inputs(arguments.inputs, fields, arguments.encoding)


def run(arguments: argparse.Namespace) -> int:
    inputs = open_inputs(arguments)
    from latechunk.corpus.job import Job
    from latechunk.corpus.store import Provenance

    output = arguments.output.resolve()
    if output in (path.resolve() for path in arguments.inputs):
        raise LatechunkError(f"{arguments.output} is both an input and the output")

    def load() -> tuple[Embedder, Provenance]:
        embedder = load_embedder(arguments)
        return embedder, Provenance(
            model=str(model_folder(arguments.model) or arguments.model),
            declared=declared_values(declarations(arguments)),
            fingerprint=embedder.bundle.fingerprint,
            backend=embedder.backend.name,
            precision=embedder.backend.precision,
            options=embedder.options(**settings(arguments)),
        )

    def report(error: LatechunkError) -> None:
        print(f"latechunk: skipped {error}", file=sys.stderr)

    progress = sys.stderr.isatty() if arguments.progress is None else arguments.progress
    summary = Job(inputs, output, load, report, progress).run()
    line = f"{arguments.output}: {summary.documents:,} documents, {summary.embedded:,} of them embedded now"
    if summary.blank:
        line += f"; {summary.blank:,} blank"
    if inputs.passed_over:
        line += f"; {len(inputs.passed_over):,} files of other kinds not read, such as {min(inputs.passed_over)}"
    print(line + (f"; INCOMPLETE, {summary.skipped:,} bad records skipped" if summary.skipped else ""))
    return SOME_RECORDS_SKIPPED if summary.skipped else 0
