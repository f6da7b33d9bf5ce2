"""`latechunk export`."""

import argparse
from functools import partial
from pathlib import Path

from latechunk.backends import BACKENDS, open_backend
from latechunk.bundle import Bundle
from latechunk.commands.arguments import PRECISION_HELP, Commands, add_declarations, declarations
from latechunk.errors import require
from latechunk.loading import EXPORT_MODULES, declared_values


def register(commands: Commands) -> None:
    parser = commands.add_parser("export", help="make a bundle from a checkpoint")
    parser.add_argument(
        "checkpoint", help="a hub name (NAME or NAME@REVISION), a checkpoint folder, or a bundle to add a target to"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    parser.add_argument("--target", choices=BACKENDS, default="ort-cpu", help="default: %(default)s")
    parser.add_argument("--precision", help=PRECISION_HELP)
    parser.add_argument("--arch", metavar="smNN", help="build a TensorRT engine for this GPU, such as sm89, without it")
    add_declarations(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    require("export", "latechunk export", *EXPORT_MODULES)
    from latechunk_export.exporter import export
    from latechunk_export.variants import Request

    declared = declared_values(declarations(arguments))
    say = partial(print, flush=True)
    fast = arguments.precision == "fast"
    request = Request(arguments.target, None if fast else arguments.precision, arguments.arch, say=say)
    bundle = export(arguments.checkpoint, arguments.output, declared, request, say)
    if fast:
        backend = open_backend(bundle, arguments.target, "fast", None)
        say(f"fast: {backend.precision} on this device")
        bundle = Bundle.open(bundle.folder)
    print(f"wrote {arguments.output}: {bundle.program.dimensions} dimensions, variants {', '.join(bundle.variants)}")
