import functools
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from latechunk import Embedder
from latechunk.commands import main
from latechunk_export.exporter import export
from latechunk_export.variants import Request
from tiny import TINY

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LATECHUNK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """name -> a tiny checkpoint folder, which tests must not change."""
    from latechunk_bench.random_weights import write_random_checkpoint

    return functools.cache(lambda name: write_random_checkpoint(TINY[name][0], tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def bundles(checkpoints, tmp_path_factory, private_cache):
    @functools.cache
    def bundle(name):
        return export(
            str(checkpoints(name)), tmp_path_factory.mktemp("bundle"), TINY[name][1], Request("ort-cpu")
        ).folder

    return bundle


@pytest.fixture(scope="session")
def embedders(bundles):
    return functools.cache(lambda name, backend="ort-cpu": Embedder.load(bundles(name), backend))


@pytest.fixture
def checkpoint(checkpoints, tmp_path):
    """A tiny BERT checkpoint to change."""
    return Path(shutil.copytree(checkpoints("bert"), tmp_path / "checkpoint"))


@pytest.fixture
def bundle(bundles, tmp_path):
    """A tiny BERT bundle to change."""
    return Path(shutil.copytree(bundles("bert"), tmp_path / "bundle"))


@pytest.fixture
def vnni(monkeypatch):
    """On a processor without VNNI, its int8 instruction is spelt out, so that the int8 kernels and guards still run."""
    from latechunk.backends.cpu.language import I16
    from latechunk.backends.cpu.processor import Processor

    detect, real = Processor.detect, Processor.detect()
    if real.vnni:
        return

    class Pretend(Processor):
        vnni = True

        def dot(self, form, total, left, right):
            if form != "int8":
                return real.dot(form, total, left, right)
            unsigned, signed = (side.bits(I16, 2 * self.lanes) for side in (left, right))
            # Even bytes, then odd ones. The signed byte stands in the high half, and so counts 256 times.
            even = real.dot("int16", total.like(0), unsigned & 255, signed << 8)
            return total + real.dot("int16", even, unsigned >> 8, signed & -256) / 256

    def detected():
        return Pretend(real.features) if os.environ.get("LATECHUNK_CPU", "native") == "native" else detect()

    monkeypatch.setattr(Processor, "detect", detected)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must fail with one line holding all of `words`."""

    def run(*arguments, words):
        result = cli(*arguments)
        assert result.status == 1
        assert result.err.count("\n") == 1
        for word in words:
            assert word in result.err

    return run
