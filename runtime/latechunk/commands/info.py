"""`latechunk info`."""

import argparse

from latechunk.backends import BACKENDS, why_unavailable
from latechunk.bundle import Bundle
from latechunk.commands.arguments import MODEL_HELP, Commands, add_declarations, declarations
from latechunk.loading import find_bundle
from latechunk.text.recipe import Prompt


def register(commands: Commands) -> None:
    parser = commands.add_parser("info", help="what a bundle holds, and which back ends work here")
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    add_declarations(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.model is not None:
        for label, value in _facts(find_bundle(arguments.model, declarations(arguments))).items():
            print(f"{label:<17}{value}")
        print()
    print("back ends")
    for name in BACKENDS:
        reason = why_unavailable(name)
        print(f"  {name:<15}{'works here' if reason is None else f'no: {reason}'}")


def _facts(bundle: Bundle) -> dict[str, object]:
    recipe, revision = bundle.recipe, bundle.source["revision"]
    return {
        "bundle": bundle.folder,
        "source": bundle.source["model"] + (f" at {revision}" if revision else ""),
        "fingerprint": bundle.fingerprint,
        "architecture": bundle.architecture,
        "dimensions": bundle.program.dimensions,
        "int8": "the model's own, round(127 tanh x)" if bundle.program.head.native_int8 else "scaled for each vector",
        "window": f"{recipe.window} tokens by default, at most {recipe.position_limit}",
        "query prefix": _describe(recipe.query),
        "document prefix": _describe(recipe.document),
        "separator": "none" if recipe.separator is None else f"token {recipe.separator}",
        "variants": ", ".join(bundle.variants) or "none yet",
        "size": f"{sum(record.size for record in bundle.files.values()) / 1e6:,.0f} MB",
    }


def _describe(prompt: Prompt) -> str:
    return repr(prompt.prefix) if prompt.marker is None else f"token {prompt.marker}, then {prompt.prefix!r}"
