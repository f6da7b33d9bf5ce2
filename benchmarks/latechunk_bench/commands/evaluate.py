"""`latechunk eval`."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latechunk.commands.arguments import Commands, add_model, load_embedder
from latechunk.errors import LatechunkError, check_choice, check_integer, require
from latechunk.options import CONTEXTS, DEFAULT_CHUNK_SIZE
from latechunk.vectors import DTYPES
from latechunk_bench.results import best_setting, save_result

_BASELINES = ("document", "bm25")


def register(commands: Commands) -> None:
    parser = commands.add_parser("eval", help="retrieval quality on labelled questions, for several settings at once")
    add_model(parser)
    parser.add_argument("set", type=Path, metavar="SET", help="a folder in latechunk's, BEIR's or ConTEB's layout")
    parser.add_argument("-o", "--output", type=Path, metavar="RESULT.json", help="every metric, for `latechunk report`")
    parser.add_argument("--split", help="of a BEIR or ConTEB set; default: test, or the only one")
    parser.add_argument("--half", type=int, choices=[1, 2], help="every second document: choose on 1, confirm on 2")
    group = parser.add_argument_group("what to compare: each takes a list with commas, and every combination runs")
    group.add_argument("--context", default="none,late,blend", help="default: %(default)s; none always runs")
    group.add_argument("--window", default="", help="default: each context's own")
    group.add_argument("--chunk-size", default=str(DEFAULT_CHUNK_SIZE), help="default: %(default)s")
    group.add_argument("--dimensions", default="", help="default: all")
    group.add_argument("--dtype", default="float32", help="default: %(default)s")
    group.add_argument("--headings", action="store_true", help="also try with Markdown heading paths")
    group.add_argument("--baselines", default=",".join(_BASELINES), help="default: %(default)s; '' for neither")
    group.add_argument("-k", "--top", default="10,1,5", help="the K of each metric but nDCG; default: %(default)s")
    group = parser.add_argument_group("Contextual Retrieval: a sentence before each chunk")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--sentence-field", metavar="NAME", help="a column of the set that has them")
    source.add_argument(
        "--sentence-url", metavar="URL", help="an OpenAI-compatible .../v1 that is sent every document for each chunk"
    )
    group.add_argument("--sentence-model", metavar="NAME", help="its model; its key is LATECHUNK_SENTENCE_API_KEY")
    parser.set_defaults(run=run)


def _listed[Item](text: str, read: Callable[[str], Item]) -> list[Item]:
    return list(dict.fromkeys(read(part.strip()) for part in text.split(",") if part.strip()))


def _numbers(option: str, text: str) -> list[int]:
    return _listed(text, lambda part: check_integer(option, int(part) if part.isdecimal() else part, 1))


def _choices(option: str, text: str, known: Any) -> list[str]:
    for name in (names := _listed(text, str)):
        check_choice(option, name, known)
    return names


def run(arguments: argparse.Namespace) -> None:
    require("eval", "latechunk eval", "bm25s", "httpx", "pyarrow", "tqdm")
    from latechunk_bench.retrieval.layouts import read_set
    from latechunk_bench.retrieval.situating import Endpoint
    from latechunk_bench.retrieval.sweep import Grid, Sweep

    grid = Grid(
        contexts=_choices("--context", arguments.context, CONTEXTS),
        windows=[*_numbers("--window", arguments.window)] or [None],
        chunk_sizes=_numbers("--chunk-size", arguments.chunk_size) or [DEFAULT_CHUNK_SIZE],
        dimensions=[*_numbers("--dimensions", arguments.dimensions)] or [None],
        dtypes=_choices("--dtype", arguments.dtype, DTYPES) or ["float32"],
        headings=[False, True] if arguments.headings else [False],
        baselines=_choices("--baselines", arguments.baselines, _BASELINES),
        cuts=_numbers("--top", arguments.top) or [10],
    )
    if bool(arguments.sentence_url) != bool(arguments.sentence_model):
        raise LatechunkError("--sentence-url and --sentence-model go together")
    key = os.environ.get("LATECHUNK_SENTENCE_API_KEY")
    endpoint = Endpoint(arguments.sentence_url, arguments.sentence_model, key) if arguments.sentence_url else None
    labelled = read_set(arguments.set, arguments.split, arguments.sentence_field)
    if arguments.half:
        labelled = labelled.half(arguments.half)
    embedder = load_embedder(arguments)
    result = Sweep(embedder, labelled, grid, endpoint, sys.stderr.isatty()).run()
    _show(result, grid.cuts[0])
    if arguments.output:
        save_result(arguments.output, "eval", arguments.model, embedder.bundle, result)
        print(f"wrote {arguments.output}")


def _show(result: dict[str, Any], cut: int) -> None:
    rows = result["rows"]
    headings = {
        "chunk nDCG@10": "chunks",
        "within-document nDCG@10": "within",
        "document nDCG@10": "documents",
        f"chunk recall@{cut}": f"recall@{cut}",
        **{name: name for name in (f"Document@{cut}", f"Answer@{cut}")},
        f"Evidence Recall@{cut}": f"Evidence@{cut}",
        f"All-Evidence@{cut}": f"All@{cut}",
    }
    shown = {metric: heading for metric, heading in headings.items() if metric in rows[0]["scores"]}
    width = max(len(row["name"]) for row in rows) + 3
    print(f"{result['set']}: {result['documents']:,} documents, {result['queries']:,} queries")
    print("nDCG@10 of ".rjust(width + 3) + "  ".join(shown.values()) + "  change (95%)")
    numbers = {row["name"]: number for number, row in enumerate(rows, 1)}
    for number, row in enumerate(rows, 1):
        cells = [
            (f"{row['scores'][metric]:.1f}" if metric in row["scores"] else "-").rjust(len(heading))
            for metric, heading in shown.items()
        ]
        if change := row.get("change"):
            low, high = change["interval"]
            in_what = "" if change["metric"] == result["metric"] else ", documents"
            cells.append(
                f"{change['points']:+.1f} ({low:+.1f} to {high:+.1f}) on row {numbers[change['from']]}{in_what}"
            )
        print(f"{number:>2} {row['name']:<{width}}" + "  ".join(cells))
    print(f"best {result['metric']} with vectors alone: {best_setting(result)['name']}")
