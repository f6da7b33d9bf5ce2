"""`latechunk export`."""

import argparse
from pathlib import Path

from latechunk.backends import BACKENDS
from latechunk.commands.arguments import Commands, add_declarations, declarations
from latechunk.errors import require
from latechunk.loading import EXPORT_MODULES, declared_values


def register(commands: Commands) -> None:
    parser = commands.add_parser("export", help="make a bundle from a checkpoint")
    parser.add_argument(
        "checkpoint", help="a hub name (NAME or NAME@REVISION), a checkpoint folder, or a bundle to add a target to"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    parser.add_argument("--target", choices=BACKENDS, default="ort-cpu", help="default: %(default)s")
    parser.add_argument("--precision", help="default: fp32 for a CPU target")
    add_declarations(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    require("export", "latechunk export", *EXPORT_MODULES)
    from latechunk_export.exporter import export

    declared = declared_values(declarations(arguments))
    bundle = export(arguments.checkpoint, arguments.output, declared, arguments.target, arguments.precision, print)
    print(f"wrote {arguments.output}: {bundle.program.dimensions} dimensions, variants {', '.join(bundle.variants)}")
