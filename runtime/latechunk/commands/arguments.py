"""Arguments that several commands share."""

import argparse
from typing import cast

from latechunk.backends import BACKENDS
from latechunk.embedder import Embedder
from latechunk.loading import Declarations
from latechunk.options import CONTEXTS, DEFAULT_CHUNK_SIZE, Settings
from latechunk.vectors import DTYPES

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]

PRECISION_HELP = "fp32, fp16, bf16, int8, fp8 or fast; default: fp32 on a CPU, and 16 bits on a GPU"
MODEL_HELP = "a bundle folder, a checkpoint folder or a hub name"


def add_declarations(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("text recipe, for a checkpoint whose files do not give it")
    group.add_argument("--query-prefix", metavar="TEXT", help="put before each query")
    group.add_argument("--document-prefix", metavar="TEXT", help="put before each document")
    group.add_argument("--separator", metavar="TOKEN", help="the token that the model expects between chunks")
    group.add_argument("--head", metavar="FILE", help="a safetensors file with the projection after pooling")
    group.add_argument("--pooling", choices=["mean"], help="pool by mean, whatever the checkpoint declares")


def declarations(arguments: argparse.Namespace) -> Declarations:
    return cast(Declarations, {name: getattr(arguments, name) for name in Declarations.__annotations__})


def add_backend(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("back end")
    group.add_argument("--backend", choices=["auto", *BACKENDS], default="auto", help="default: %(default)s")
    group.add_argument("--precision", help=PRECISION_HELP)
    group.add_argument("--threads", type=int, help="default: one for each core")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    add_backend(parser)
    add_declarations(parser)


def load_embedder(arguments: argparse.Namespace) -> Embedder:
    return Embedder.load(
        arguments.model, arguments.backend, arguments.precision, arguments.threads, **declarations(arguments)
    )


def add_settings(parser: argparse.ArgumentParser, with_dtype: bool = True) -> None:
    group = parser.add_argument_group("vectors")
    if with_dtype:
        group.add_argument("--dtype", choices=DTYPES, default="float32", help="default: %(default)s")
    group.add_argument("--dimensions", type=int, help="keep only the first ones; default: all")
    group.add_argument("--context", choices=CONTEXTS, default="auto", help="default: late if trained on it, else blend")
    group.add_argument("--chunk-size", type=int, default=DEFAULT_CHUNK_SIZE, help="tokens; default: %(default)s")
    group.add_argument("--window", type=int, help="tokens read at once; default: 512 for blend, else all")
    group.add_argument("--overlap", type=int, help="tokens of left context; default: 512, at most a quarter window")
    group.add_argument("--headings", action="store_true", help="give later windows their Markdown heading path")


def settings(arguments: argparse.Namespace) -> Settings:
    return cast(Settings, {name: getattr(arguments, name) for name in Settings.__annotations__ if name in arguments})
