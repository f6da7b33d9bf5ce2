"""The `latechunk` command. Other packages add subcommands through the `latechunk.commands` entry point."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points, version
from typing import NoReturn

from latechunk.commands import embed, info, search, serve
from latechunk.errors import LatechunkError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser: argparse.ArgumentParser = _Parser(prog="latechunk", description="Contextual chunk embeddings.")
    parser.add_argument("--version", action="version", version=version("latechunk"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (embed, search, serve, info):
        module.register(commands)
    for entry in entry_points(group="latechunk.commands"):
        entry.load()(commands)
    arguments = parser.parse_args(argv)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow terminal encoding is no reason to fail
    try:
        return arguments.run(arguments) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (LatechunkError, OSError) as error:
        print("latechunk: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("latechunk: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
