"""`latechunk report`."""

import argparse
import math
from pathlib import Path

from latechunk.commands.arguments import Commands
from latechunk.errors import LatechunkError, require
from latechunk.files import replacing
from latechunk_bench.results import load_result


def register(commands: Commands) -> None:
    parser = commands.add_parser("report", help="one self-contained HTML page from bench and eval results")
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULT.json")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="REPORT.html", help="or .svg: the first chart"
    )
    parser.add_argument(
        "--price", action="append", default=[], metavar="DEVICE=PRICE", help="an hour's cost, such as H100=2.50"
    )
    parser.set_defaults(run=run)


def _price(text: str, devices: list[str]) -> dict[str, float]:
    name, _, amount = text.rpartition("=")
    try:
        price = float(amount)
    except ValueError:
        price = math.nan
    if not name or not 0 <= price < math.inf:
        raise LatechunkError(f"the price {text!r} is not DEVICE=NUMBER")
    if not (matching := [device for device in devices if name.casefold() in device.casefold()]):
        raise LatechunkError(f"the price {text!r} names none of the devices: {'; '.join(devices)}")
    return dict.fromkeys(matching, price)


def run(arguments: argparse.Namespace) -> None:
    require("eval", "latechunk report", "jinja2", "matplotlib")
    from latechunk_bench.report import page

    results = list(map(load_result, arguments.results))
    try:
        devices = [result["hardware"]["device"] for result in results if result["kind"] == "bench"]
        prices = {device: price for text in arguments.price for device, price in _price(text, devices).items()}
        content = page.first_chart(results[0]) if arguments.output.suffix == ".svg" else page.render(results, prices)
    except (KeyError, TypeError, IndexError) as error:
        raise LatechunkError(f"one of {', '.join(map(str, arguments.results))} is damaged: {error!r}") from error
    with replacing(arguments.output) as draft:
        draft.write_text(content, encoding="utf-8")
    print(f"wrote {arguments.output}")
