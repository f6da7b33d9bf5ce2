"""Reduced precisions on chunks too short to average out rounding, where a token can flip into an attention sink."""

import itertools
import random
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from latechunk import Document, Embedder, LatechunkError
from latechunk.backends import opening
from latechunk.backends.cpu.backend import NativeCpu
from latechunk.backends.doubts import Sinks, in_doubt, likely_in_doubt
from latechunk.backends.host import Guard
from latechunk.batching import Batch
from latechunk.bundle import Bundle
from latechunk.vectors import REDUCED_GATE, row_cosines
from latechunk_bench.random_weights import write_random_checkpoint
from latechunk_bench.speed.engines import has_bf16
from latechunk_export import samples
from latechunk_export.exporter import export
from latechunk_export.variants import Request
from tiny import TINY

pytestmark = pytest.mark.usefixtures("vnni")
NEURON = 7
REDUCED = [
    ("cpu", "int8"),
    ("ort-cpu", "int8"),
    pytest.param("openvino", "bf16", marks=pytest.mark.skipif(not has_bf16(), reason="this processor has no bf16")),
]
WORDS = " ".join(samples.DOCUMENTS).split()
TEXTS = [" ".join(random.Random(seed).choices(WORDS, k=30)) for seed in range(120)]


@pytest.fixture(scope="module")
def switching(tmp_path_factory):
    """A tiny int8 bundle in which one neuron turns a few tokens into sinks, as in the trained ModernBERT."""
    config, declared = TINY["modernbert"]
    folder = write_random_checkpoint(config | {"hidden_activation": "relu"}, tmp_path_factory.mktemp("switching"))
    weights, up = load_file(folder / "model.safetensors"), NEURON + config["intermediate_size"]
    weights["layers.2.mlp.Wi.weight"][up] = 0
    weights["layers.2.mlp.Wi.bias"][[NEURON, up]] = -2, 3000
    save_file(weights, folder / "model.safetensors")
    return export(str(folder), tmp_path_factory.mktemp("bundle"), declared, Request("ort-cpu", "int8")).folder


def vectors(embedder, documents=TEXTS, size=10):
    return np.concatenate([each.vectors for each in embedder.embed(documents, context="late", chunk_size=size)])


def tenths(text):
    """No short remainder, so that the spans' lengths alone never decide the precision."""
    edges = np.linspace(0, len(text), 11).astype(int).tolist()
    return Document(text, list(itertools.pairwise(edges)))


def precise_tokens(embedder, monkeypatch):
    counts, run = [], embedder.backend.run_precisely
    monkeypatch.setattr(
        embedder.backend, "run_precisely", lambda batch, *rest: counts.append(len(batch.ids)) or run(batch, *rest)
    )
    return counts


@pytest.mark.parametrize(("backend", "precision"), REDUCED)
@pytest.mark.parametrize("documents", [TEXTS, list(map(tenths, TEXTS))], ids=["split", "tenths"])
def test_tokens_near_a_switch_do_not_spoil_short_chunks(switching, backend, precision, documents):
    embedder, expected = (
        Embedder.load(switching, backend, precision),
        vectors(Embedder.load(switching, "onnx"), documents),
    )
    assert REDUCED_GATE.passes(row_cosines(vectors(embedder, documents), expected))
    embedder.backend.guards = {}
    assert not REDUCED_GATE.passes(row_cosines(vectors(embedder, documents), expected))


def test_the_switch_is_found_and_many_long_chunks_stay_in_int8(switching, monkeypatch):
    embedder = Embedder.load(switching, "cpu", "int8")
    operations, guard = embedder.bundle.program.encoders["document"], embedder.backend.guards["document"]
    (switch,) = guard.switches
    assert switch.channel == NEURON
    assert operations[operations[switch.operation].inputs[0]].weight.startswith("layers.2.mlp.Wi")
    counts = precise_tokens(embedder, monkeypatch)
    vectors(embedder, [[" ".join(TEXTS[start : start + 2])] for start in range(0, 40, 2)])
    assert 0 < sum(counts) < 6000  # of about 8,000


def test_the_choice_of_precision_is_the_same_in_any_batch(switching, monkeypatch):
    embedder = Embedder.load(switching, "cpu", "int8")
    documents = [form for text in TEXTS[:10] for form in (text, [text], tenths(text), [text[:20]])]
    counts = precise_tokens(embedder, monkeypatch)
    batched = vectors(embedder, documents)
    assert 0 < sum(counts) < sum(len(plan.windows[0].ids) for plan in embedder.plan(documents, context="late"))
    np.testing.assert_allclose(np.concatenate([vectors(embedder, [each]) for each in documents]), batched, atol=1e-6)


def test_a_noisy_model_runs_its_short_inputs_precisely(bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("LATECHUNK_CACHE", str(tmp_path / "cache"))
    run = NativeCpu._run

    def noisy(self, engine, batch, gates):
        """Noise that passes on the probes' own spans, and fails on shorter ones."""
        means = run(self, engine, batch, gates)
        noise = np.random.default_rng(0).normal(size=means.shape) * 0.12 * means.std() / np.diff(batch.spans) ** 0.5
        return means + (engine is self._engine("document")) * noise.astype(np.float32)

    monkeypatch.setattr(NativeCpu, "_run", noisy)
    found, expected = (vectors(Embedder.load(bundle, *how), TEXTS[:5], 4) for how in (("cpu", "int8"), ("ort-cpu",)))
    assert REDUCED_GATE.passes(row_cosines(found, expected))


@pytest.mark.parametrize("level", ["native", "avx512", "avx2"])
@pytest.mark.parametrize("name", ["bert", "qwen3_5"])
def test_int16_is_as_good_as_fp32(bundles, embedders, monkeypatch, name, level):
    monkeypatch.setenv("LATECHUNK_CPU", level)
    embedder = Embedder.load(bundles(name), "cpu", "int8")
    embedder.backend.guards = {"document": Guard(10**6, (), len(embedder.bundle.program.encoders["document"]))}
    found, expected = (vectors(each, samples.DOCUMENTS, 3) for each in (embedder, embedders(name)))
    assert row_cosines(found, expected).min() > 0.999999


def test_int16_matrices_are_mapped_where_memory_is_short(switching, monkeypatch):
    expected = vectors(Embedder.load(switching, "cpu", "int8"), TEXTS[:2])
    monkeypatch.setattr("latechunk.backends.base.memory_bytes", lambda: 1)
    embedder = Embedder.load(switching, "cpu", "int8")
    assert (vectors(embedder, TEXTS[:2]) == expected).all()
    made = embedder.backend._matrices._packed
    assert {form for (_, form), (matrix, *_) in made.items() if isinstance(matrix, np.memmap)} == {"int16"}


def test_without_the_exporter(switching, tmp_path, monkeypatch, caplog):
    def missing(purpose):
        raise LatechunkError(f"{purpose} needs the export extra")

    monkeypatch.setattr(opening, "exporter", missing)
    folder = shutil.copytree(switching, tmp_path / "bundle")
    backend = Embedder.load(folder, "ort-cpu").backend
    assert (backend.precision, backend.trusted) == ("int8", True)

    # A bundle stored with the int8 graph alone still opens, and `fast` takes that graph only as a last resort.
    bundle = Bundle.open(folder)
    del bundle.variants["ort-cpu-fp32"]
    bundle.save()
    monkeypatch.setenv("LATECHUNK_CACHE", str(tmp_path / "cache"))
    assert "runs this model in fp32" in caplog.text
    caplog.clear()
    assert Embedder.load(folder, precision="fast").backend.name == "cpu"
    assert not caplog.text  # of a back end that was only tried
    assert Embedder.load(folder, "ort-cpu", "fast").backend.precision == "int8"
    assert "chunks may miss the gate" in caplog.text


@pytest.mark.slow
def test_trained_modernbert_in_other_scripts():
    words = " ".join([samples.ARABIC, samples.HINDI, *samples.CHINESE.split("，")]).split()
    texts = [" ".join(random.Random(seed).choices(words, k=70)) for seed in range(12)]
    reduced, exact = (Embedder.load("nomic-ai/modernbert-embed-base", "cpu", each) for each in ("int8", "fp32"))
    expected = vectors(exact, texts, 16)
    assert REDUCED_GATE.passes(row_cosines(vectors(reduced, texts, 16), expected))
    reduced.backend.guards = {}
    assert not REDUCED_GATE.passes(row_cosines(vectors(reduced, texts, 16), expected))


@pytest.mark.parametrize(
    ("sure", "undecided", "doubted"),
    [
        ([50, 110, 200], [100], [False, False, False]),
        ([50, 110, 200], [170], [False, True, False]),  # beside the short span
        ([5, 200], [100], [True, False, False]),  # the only sink that half of the long span can see
        ([50, 110, 200], [229, 230, 249], [False, False, False]),  # the sequences' ends
        ([50, 110, 200], [231], [False, False, True]),  # no other sequence sees it
    ],
)
def test_which_spans_an_undecided_token_puts_in_doubt(sure, undecided, doubted):
    batch = Batch(np.zeros(250, int), np.array([230, 20]), np.array([[0, 128], [200, 230], [230, 250]]))
    sinks = Sinks(np.isin(np.arange(250), sure), np.isin(np.arange(250), undecided))
    assert in_doubt(batch, sinks).tolist() == doubted


def test_a_sequence_skips_its_first_try_when_simulation_says_that_it_would_fail():
    generator, layouts = (
        np.random.default_rng(0),
        [[15], [110] * 5, [110, 20, 110, 30, 110], [45] * 30, [128] * 60, [4000]],
    )
    sizes = np.concatenate(layouts)
    batch = Batch(
        np.zeros(sizes.sum()), np.array(list(map(sum, layouts))), np.c_[sizes.cumsum() - sizes, sizes.cumsum()]
    )
    trials = (Sinks(batch.ids == 0, generator.random(len(batch.ids)) < 1 / 160) for _ in range(200))
    failing = np.mean([np.bincount(batch.owners, in_doubt(batch, sinks)) > 0 for sinks in trials], axis=0) > 0.4
    assert likely_in_doubt(batch).tolist() == failing.tolist() == [False, False, True, True, False, False]
