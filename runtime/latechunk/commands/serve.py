"""`latechunk serve`."""

import argparse
import os
import socket

from latechunk.commands.arguments import Commands, add_model, add_settings, load_embedder, settings
from latechunk.errors import LatechunkError, check_integer, require

_SHUTDOWN_SECONDS = 30


def register(commands: Commands) -> None:
    parser = commands.add_parser("serve", help="an HTTP server in the Perplexity, Voyage, Jina and OpenAI formats")
    add_model(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any other than loopback needs LATECHUNK_API_KEY set")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument("--no-api-key", action="store_true", help="serve anyone who can reach the address")
    parser.add_argument("--max-queue", type=int, default=128, help="waiting requests before 429; default: %(default)s")
    add_settings(parser, with_dtype=False)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    require("serve", "latechunk serve", "fastapi", "uvicorn", "prometheus_client")
    import uvicorn

    from latechunk.server.app import make_app
    from latechunk.server.guard import is_loopback

    host, port = arguments.host, check_integer("--port", arguments.port, 1, 65535)
    most_queued = check_integer("--max-queue", arguments.max_queue, 1)
    api_key = None if arguments.no_api_key else os.environ.get("LATECHUNK_API_KEY")
    if not (api_key or arguments.no_api_key or is_loopback(host)):
        raise LatechunkError(f"serving on {host!r} needs an API key: set LATECHUNK_API_KEY, or give --no-api-key")
    embedder = load_embedder(arguments)
    embedder.options(**settings(arguments))
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise LatechunkError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    app = make_app(embedder, settings(arguments), most_queued, api_key, local_only=not arguments.no_api_key)
    # An access log would hold whatever a client puts in a URL.
    uvicorn.run(app, host=host, port=port, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
