"""`latechunk verify`."""

import argparse
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from latechunk.commands.arguments import Commands, add_model, load_embedder
from latechunk.commands.embed import add_input_format, open_inputs
from latechunk.documents import Document
from latechunk.errors import check_integer, require
from latechunk.loading import EXPORT_MODULES
from latechunk.options import SMALLEST_WINDOW
from latechunk.planning import raising
from latechunk.vectors import Gate

BENCH_MODULES = ("torch", "transformers", *EXPORT_MODULES)


def register(commands: Commands) -> None:
    parser = commands.add_parser("verify", help="compare with PyTorch chunk by chunk; the exit status is the verdict")
    add_model(parser)
    add_documents(parser, limit=20)
    parser.add_argument("--longest", type=int, default=2048, help="the longest window, in tokens; default: %(default)s")
    parser.set_defaults(run=run)


def add_documents(parser: argparse.ArgumentParser, limit: int) -> None:
    parser.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="documents in place of the built-in ones")
    parser.add_argument("--limit", type=int, default=limit, help="how many of them; default: %(default)s")
    parser.add_argument("--checkpoint", help="where a bundle's checkpoint is now, if it has moved")
    add_input_format(parser)


def read_documents(arguments: argparse.Namespace) -> list[Document]:
    limit = check_integer("--limit", arguments.limit, 1)
    return list(raising(islice(open_inputs(arguments), limit))) if arguments.inputs else []


def run(arguments: argparse.Namespace) -> int:
    require("bench", "latechunk verify", *BENCH_MODULES)
    longest = check_integer("--longest", arguments.longest, 8 * SMALLEST_WINDOW)
    documents = read_documents(arguments)
    embedder = load_embedder(arguments)
    from latechunk_bench import parity
    from latechunk_bench.reference import Reference
    from latechunk_bench.sources import source_checkpoint

    reference = Reference(embedder.bundle, source_checkpoint(embedder.bundle, arguments.checkpoint))
    comparisons: Iterable[parity.Comparison] = parity.built_in_comparisons(embedder, reference, longest)
    if arguments.inputs:
        window = min(longest, embedder.bundle.recipe.window)
        comparisons = [
            parity.compare_documents(embedder, reference, "your documents", documents, context="late", window=window)
        ]

    backend = embedder.backend
    gate, passed = Gate.of(backend.precision), True
    print(f"{backend.name} {backend.precision} against PyTorch fp32; gate: mean cosine {gate.mean}, worst {gate.worst}")
    print(f"{'':<30}{'chunks':>7}{'mean':>11}{'worst':>11}{'int8 steps':>12}")
    for each in comparisons:
        verdict = "" if gate.passes(each.cosines) else f"  FAILED at {each.worst}"
        passed = passed and not verdict
        figures = f"{len(each.cosines):>7}{each.cosines.mean():>11.7f}{each.cosines.min():>11.7f}{each.int8_steps:>12}"
        print(f"{each.label:<30}{figures}{verdict}", flush=True)
    print("passed" if passed else "FAILED")
    return 0 if passed else 1
