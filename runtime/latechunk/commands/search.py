"""`latechunk search`."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import cast

import regex

from latechunk.commands.arguments import Commands, add_backend
from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError, check_integer, require
from latechunk.loading import Declarations


def register(commands: Commands) -> None:
    parser = commands.add_parser("search", help="the best chunks for a question, by document")
    parser.add_argument("corpus", type=Path, metavar="OUT.parquet", help="a file written by `latechunk embed`")
    parser.add_argument("question")
    parser.add_argument("-k", "--top", type=int, default=5, help="documents to show; default: %(default)s")
    parser.add_argument("--chunks", type=int, default=1, help="chunks to show for each; default: %(default)s")
    parser.add_argument("--model", help="where the file's model is now, if it has moved")
    parser.add_argument("--json", action="store_true", help="one JSON object for each chunk")
    add_backend(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    require("corpus", "latechunk search", "pyarrow")
    from latechunk.corpus.search import search
    from latechunk.corpus.store import StoredCorpus

    documents, chunks = (check_integer("--top", arguments.top, 1), check_integer("--chunks", arguments.chunks, 1))
    if not arguments.question.strip():
        raise LatechunkError("the question is empty")
    corpus = StoredCorpus(arguments.corpus)
    made = corpus.provenance
    model = arguments.model or made.model
    if arguments.model is None and Path(model).is_absolute() and not Path(model).exists():
        raise LatechunkError(f"{arguments.corpus} was made with {model}, which is not there now: give --model")
    declared = cast(Declarations, made.declared)
    embedder = Embedder.load(model, arguments.backend, arguments.precision, arguments.threads, **declared)
    if embedder.bundle.fingerprint != made.fingerprint:
        raise LatechunkError(
            f"{model} is not the model that made {arguments.corpus} (fingerprint {embedder.bundle.fingerprint}, "
            f"not {made.fingerprint}): give the right one with --model"
        )
    if made.skipped:
        print(f"latechunk: {arguments.corpus} lacks {made.skipped:,} bad records of its input", file=sys.stderr)

    (query,) = embedder.embed_queries([arguments.question], made.options.dtype, made.options.dimensions)
    for rank, hits in enumerate(search(corpus, query, documents, chunks), 1):
        if arguments.json:
            print("\n".join(json.dumps({"rank": rank, **asdict(hit)}) for hit in hits))
            continue
        print(f"{rank}. {_one_line(hits[0].doc_id)}")
        for hit in hits:
            print(f"   {hit.score:.3f} [{hit.start}:{hit.end}] {_one_line(hit.text)}")


def _one_line(text: str) -> str:
    """Control characters in a document must not drive the terminal."""
    return regex.sub(r"[\s\p{Cc}]+", " ", text).strip()
