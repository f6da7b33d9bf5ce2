"""The benchmark suite and its report. Nothing here asserts a speed."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from latechunk import LatechunkError
from latechunk.commands import main
from latechunk.planning import Planning
from latechunk_bench.results import fastest, load_result
from latechunk_bench.speed.engines import Engine, Setup
from latechunk_bench.speed.worker import Worker
from latechunk_bench.speed.workloads import make_workloads
from latechunk_bench.texts import built_in_corpus
from tiny import TINY


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    (folder / "tiny.json").write_text(json.dumps(TINY["qwen3_5"][0]))
    options = ["--engines", "cpu:fp32,optimum-ort:fp32", "--shapes", "32,64x2,200", "--rounds", "2", "--interfaces"]
    assert main(["bench", str(folder / "tiny.json"), "--random-weights", *options, "-o", str(folder / "r.json")]) == 0
    return folder / "r.json"


def test_every_figure_has_its_parity(measured):
    result = load_result(measured)
    rows = {row["engine"]: row for row in result["engines"]}
    assert "optimum has no export" in rows["optimum-ort:fp32"]["error"]
    assert [each["tokens"] for each in result["workloads"][1:4]] == pytest.approx([32, 128, 200], abs=6)
    for each in rows["cpu:fp32"]["measurements"].values():
        assert each["passes"]
        assert each["parity"]["int8_steps"] <= 1
    assert {"python", "command line", "http"} <= result["interfaces"]["seconds"].keys()


def test_a_row_that_fails_its_gate_never_wins(measured):
    result = load_result(measured)
    assert fastest(result, "corpus", peer=False, exact=False)[0] == "cpu:fp32"
    result["engines"][0]["measurements"]["corpus"]["passes"] = False
    assert fastest(result, "corpus", peer=False, exact=False) is None


def test_an_engine_killed_for_memory_is_an_error_and_starts_again(embedders, checkpoints):
    bundle = embedders("bert").bundle
    worker = Worker(Engine("ort-cpu", "fp32"), Setup(bundle.folder, checkpoints("bert"), 1, None))
    queries = make_workloads(Planning(bundle), built_in_corpus(), [])[0]
    worker.start()
    os.kill(worker._process.pid, signal.SIGKILL)
    with pytest.raises(LatechunkError, match="out of memory"):
        worker.run(queries)
    assert len(worker.run(queries).vectors) == 100
    worker.stop()


@pytest.fixture
def report(cli, measured, tmp_path):
    other = load_result(measured)
    other["model"] = "<script>document.title = 'run'</script>"
    other["hardware"]["device"] = "Card $1 <b>"
    other["engines"][0]["measurements"]["corpus"]["tokens_per_second"] = 1e6 / 3600
    (tmp_path / "other.json").write_text(json.dumps(other))
    assert (
        cli("report", measured, tmp_path / "other.json", "-o", tmp_path / "r.html", "--price", "card=2.5").status == 0
    )
    return tmp_path / "r.html"


def test_report_escapes_names_and_prices_tokens(report, refused, measured):
    page = report.read_text()
    assert "<script" not in page
    assert "2.5000" in page  # a million tokens an hour
    refused("report", measured, "-o", report, "--price", "H100=2", words=["names none of the devices"])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_report_in_a_browser(report):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 400, "height": 800}
        )
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(report.as_uri())
        assert page.title() == "latechunk benchmarks"
        assert page.locator("#devices tr").count() == 3
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert [url for url in fetched if not url.startswith("data:")] == [report.as_uri()]


def test_the_published_results_open(cli, tmp_path):
    published = sorted((Path(__file__).parent.parent / "benchmarks/results").glob("*.json"))
    assert cli("report", *published, "-o", tmp_path / "r.html").status == 0
    for instructions in ("AVX2", "AVX512BF16"):  # two processors with one name
        assert f"e5-small-v2 on AMD EPYC, 2 threads, {instructions}<" in (tmp_path / "r.html").read_text()
