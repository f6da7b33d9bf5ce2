"""`latechunk bench`."""

import argparse
import re
import tempfile
from functools import partial
from pathlib import Path

from latechunk.commands.arguments import MODEL_HELP, Commands, add_declarations, declarations
from latechunk.errors import LatechunkError, check_integer, require
from latechunk.files import read_json
from latechunk.loading import declared_values
from latechunk_bench.commands.verify import BENCH_MODULES, add_documents, read_documents


def register(commands: Commands) -> None:
    parser = commands.add_parser("bench", help="latency, throughput and memory beside the peers, with parity")
    parser.add_argument("model", help=MODEL_HELP)
    add_documents(parser, limit=3)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RESULT.json")
    parser.add_argument("--engines", help="such as cpu:int8,optimum-openvino:bf16; default: all that work here")
    parser.add_argument(
        "--shapes", default="16,64x32,512,2048,8192", help="TOKENS or TOKENSxDOCUMENTS; default: %(default)s"
    )
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--threads", type=int, help="default: one for each core")
    parser.add_argument("--install-peers", action="store_true", help="pip-install optimum into its own environment")
    parser.add_argument("--interfaces", action="store_true", help="also time the command line and HTTP")
    parser.add_argument("--random-weights", action="store_true", help="MODEL is a config.json, or a folder with one")
    add_declarations(parser)
    parser.set_defaults(run=run)


def _shape(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)(?:x(\d+))?", text.strip())):
        raise LatechunkError(f"the shape {text!r} is not TOKENS or TOKENSxDOCUMENTS")
    return check_integer("a shape's length", int(found[1]), 16), check_integer("a shape's batch", int(found[2] or 1), 1)


def run(arguments: argparse.Namespace) -> None:
    require("bench", "latechunk bench", *BENCH_MODULES)
    if not arguments.random_weights:
        return _bench(arguments, arguments.model, None)
    from latechunk_bench.random_weights import write_random_checkpoint

    config = Path(arguments.model)
    config = config / "config.json" if config.is_dir() else config
    tokenizer = config.with_name("tokenizer.json")
    arguments.pooling = "mean"
    arguments.model = str(config.parent if config.name == "config.json" else config.with_suffix("").name)
    with tempfile.TemporaryDirectory() as scratch:
        from latechunk_export.exporter import export

        checkpoint = write_random_checkpoint(
            read_json(config), Path(scratch, "random"), tokenizer if tokenizer.exists() else None
        )
        declared = declared_values(declarations(arguments))
        if "embedding_dim" not in read_json(config):  # prefixes do not change the speed
            declared = {"query_prefix": "", "document_prefix": ""} | declared
        _bench(arguments, export(str(checkpoint), Path(scratch, "bundle"), declared).folder, checkpoint)


def _bench(arguments: argparse.Namespace, model: str | Path, checkpoint: Path | None) -> None:
    from latechunk.documents import Document
    from latechunk.loading import find_bundle
    from latechunk.machine import default_threads
    from latechunk.planning import Planning
    from latechunk_bench import results
    from latechunk_bench.sources import source_checkpoint
    from latechunk_bench.speed import engines, hardware, kernels, optimum_exports, suite, workloads
    from latechunk_bench.texts import built_in_corpus

    say = partial(print, flush=True)
    shapes = [_shape(text) for text in arguments.shapes.split(",") if text]
    rounds = check_integer("--rounds", arguments.rounds, 1)
    threads = default_threads() if arguments.threads is None else check_integer("--threads", arguments.threads, 1)
    chosen = (
        list(map(engines.Engine.parse, arguments.engines.split(",")))
        if arguments.engines
        else engines.default_engines()
    )
    gpu = any(engine.on_gpu for engine in chosen)
    reference = engines.Engine("pytorch-cuda" if gpu else "pytorch", "fp32")
    chosen = list(dict.fromkeys([*chosen, reference]))
    corpus = [Document(each.text) for each in read_documents(arguments)] or built_in_corpus(gpu)

    bundle = find_bundle(model, declarations(arguments))
    checkpoint = checkpoint or source_checkpoint(bundle, arguments.checkpoint)
    optimum = None
    if any(engine.runtime.startswith("optimum") for engine in chosen):
        optimum = optimum_exports.optimum_exports(bundle, checkpoint, arguments.install_peers, say)
    setup = engines.Setup(bundle.folder, checkpoint, threads, optimum)
    jobs = workloads.make_workloads(Planning(bundle), corpus, shapes)
    machine = hardware.describe(threads, gpu)
    native_int8 = bundle.program.head.native_int8
    result = {
        "random_weights": arguments.random_weights,
        "hardware": machine,
        "rounds": rounds,
        "workloads": [
            {
                "name": job.name,
                "kind": job.kind,
                "documents": len(job.texts),
                "tokens": job.tokens,
                "length": job.length,
            }
            for job in jobs
        ],
        "engines": suite.Suite(chosen, reference, setup, rounds, native_int8, machine["product_rates"], say).run(jobs),
    }
    if timed_on_cuda := [row for row in result["engines"] if row["engine"].startswith("cuda:") and "error" not in row]:
        result["kernel_seconds"] = kernels.profile(engines.Engine.parse(timed_on_cuda[0]["engine"]), setup, jobs[-1])
    results.save_result(arguments.output, "bench", arguments.model, bundle, result)
    if arguments.interfaces and (best := results.fastest(result, "corpus", peer=False, exact=False)):
        from latechunk_bench.speed.interfaces import time_interfaces

        result["interfaces"] = timed = time_interfaces(engines.Engine.parse(best[0]), setup, corpus, rounds)
        say(
            f"{best[0]} on {timed['tokens']:,} tokens: "
            + ", ".join(f"{k} {s:.2f} s" for k, s in timed["seconds"].items())
        )
        results.save_result(arguments.output, "bench", arguments.model, bundle, result)
    say(f"wrote {arguments.output}")
