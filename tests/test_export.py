"""Checkpoints that must be refused, the text recipe, and what happens to bundles."""

import json
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from latechunk import Embedder, LatechunkError
from latechunk.bundle import Bundle, FileRecord
from latechunk_export import known_models

QUERY_WEIGHT = "encoder.layer.0.attention.self.query.weight"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors")


def add_modules(folder, *kinds, **pooling):
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    modules += [
        {"path": "1", "type": kind if "." in kind else f"sentence_transformers.models.{kind}"} for kind in kinds
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1").mkdir()
    (folder / "1/config.json").write_text(json.dumps(pooling or {"pooling_mode_mean_tokens": True}))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


DAMAGE = {
    "model_type 'gpt2' is not supported": lambda c: edit_json(c / "config.json", model_type="gpt2"),
    "hidden_act = 'mish'": lambda c: edit_json(c / "config.json", hidden_act="mish"),
    "divided into 5 heads": lambda c: edit_json(c / "config.json", num_attention_heads=5),
    "encoder.layer.1.": lambda c: edit_json(c / "config.json", num_hidden_layers=1),
    "config.json is not valid JSON": lambda c: (c / "config.json").write_text("{"),
    "tokenizer.json: No such file": lambda c: (c / "tokenizer.json").unlink(),
    "model.safetensors: No such file": lambda c: (c / "model.safetensors").unlink(),
    "model.safetensors is damaged: it ends": lambda c: truncate(c / "model.safetensors"),
    "no safetensors header": lambda c: (c / "model.safetensors").write_text("version https://git-lfs"),
    "pickled weights": lambda c: (c / "model.safetensors").rename(c / "pytorch_model.bin"),
    f"no weight {QUERY_WEIGHT}": lambda c: edit_weights(c, lambda w: w.pop(QUERY_WEIGHT)),
    f"{QUERY_WEIGHT} holds a NaN": lambda c: edit_weights(c, lambda w: w[QUERY_WEIGHT].put(7, np.nan)),
    f"{QUERY_WEIGHT} has shape": lambda c: edit_weights(c, lambda w: w.update({QUERY_WEIGHT: np.ones((48, 4), "f4")})),
    "the weight adapter.weight": lambda c: edit_weights(c, lambda w: w.update({"adapter.weight": np.ones(3, "f4")})),
    "overflow in fp32": lambda c: edit_weights(c, lambda w: w[QUERY_WEIGHT].fill(3e38)),
    "module mine.Quantizer": lambda c: add_modules(c, "Pooling", "mine.Quantizer"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_bad_checkpoint_is_refused_and_keeps_the_old_bundle(checkpoint, bundle, refused, cause):
    before = {path: path.read_bytes() for path in bundle.iterdir()}
    DAMAGE[cause](checkpoint)
    refused("export", checkpoint, "-o", bundle, "--pooling", "mean", words=[cause])
    assert {path: path.read_bytes() for path in bundle.iterdir()} == before
    assert sorted(path.name for path in bundle.parent.iterdir()) == ["bundle", "checkpoint"]


def test_pooling_must_be_mean(checkpoint, tmp_path, refused, cli):
    refused("export", checkpoint, "-o", tmp_path / "out", words=["declares no pooling", "--pooling mean"])
    add_modules(checkpoint, "Pooling", pooling_mode_cls_token=True)
    refused("export", checkpoint, "-o", tmp_path / "out", words=["cls pooling"])
    assert "pooling: mean (declared)" in cli("export", checkpoint, "-o", tmp_path / "out", "--pooling", "mean").out


def test_overflow_at_run_time_is_an_error_before_int8_hides_it(checkpoint):
    (plan,) = Embedder.load(checkpoint, pooling="mean").plan_queries(["~"])
    edit_weights(checkpoint, lambda w: w["embeddings.word_embeddings.weight"][plan.windows[0].ids[1]].put(0, 3e38))
    edit_weights(checkpoint, lambda w: w["embeddings.position_embeddings.weight"][400].put(0, 3e38))
    with pytest.raises(LatechunkError, match="document 1: the model gave NaN"):
        Embedder.load(checkpoint, pooling="mean").embed(["fine", "~" * 450], dtype="int8")


def prefixes(checkpoint, **declared):
    recipe = Embedder.load(checkpoint, pooling="mean", **declared).bundle.recipe
    return recipe.query.prefix, recipe.document.prefix


def test_prefixes_follow_lineage(checkpoint):
    assert prefixes(checkpoint) == ("", "")
    (checkpoint / "README.md").write_text("---\nbase_model:\n- intfloat/e5-base-v2\n---\n")
    assert prefixes(checkpoint) == ("query: ", "passage: ")
    assert prefixes(checkpoint, document_prefix="") == ("query: ", "")


def test_prefixes_follow_weights_under_another_name(checkpoint, monkeypatch):
    sample = tuple(np.diagonal(load_file(checkpoint / "model.safetensors")[QUERY_WEIGHT])[:24])
    family = known_models.Family("acme/base", "acme", ("q: ", "d: "), (("bert", 48, 2, 512),), (QUERY_WEIGHT, sample))
    monkeypatch.setattr(known_models, "FAMILIES", [family])
    edit_weights(checkpoint, lambda w: w[QUERY_WEIGHT].__imul__(1.02))
    assert prefixes(checkpoint) == ("q: ", "d: ")
    edit_weights(checkpoint, lambda w: w[QUERY_WEIGHT].__imul__(1.3))
    with pytest.raises(LatechunkError, match="close to those of acme/base"):
        prefixes(checkpoint)


def test_a_bundle_recipe_cannot_be_overridden(bundle):
    with pytest.raises(LatechunkError, match="recipe is fixed"):
        Embedder.load(bundle, query_prefix="other: ")


@pytest.mark.parametrize("links", ["*", "*.safetensors"])
@pytest.mark.parametrize(
    ("backend", "precision"), [("cpu", "fp32"), ("ort-cpu", "fp32"), ("ort-cpu", "int8"), ("openvino", "fp32")]
)
def test_bundle_can_be_moved_and_symlinked_as_a_hub_does(bundle, tmp_path, links, backend, precision):
    expected = Embedder.load(bundle, backend, precision).embed_queries(["a river"])
    moved = bundle.rename(tmp_path / "snapshot")
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(list(moved.glob(links))):
        path.symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    assert (Embedder.load(moved, backend, precision).embed_queries(["a river"]) == expected).all()


def test_exporting_again_keeps_other_targets_and_the_users_files(cli, refused, checkpoint, tmp_path):
    out = tmp_path / "out"
    cli("export", checkpoint, "-o", out, "--pooling", "mean")
    (out / "notes.txt").write_text("mine")
    cli("export", checkpoint, "-o", out, "--pooling", "mean", "--target", "onnx")
    assert set(Bundle.open(out).variants) == {"ort-cpu-fp32", "onnx-fp32"}
    assert (out / "notes.txt").read_text() == "mine"
    assert "onnx-fp32" in cli("info", out).out
    refused("export", out, "-o", checkpoint, words=["is not a bundle"])


def test_changed_weights_are_refused(bundle):
    Embedder.load(bundle)
    with (bundle / "weights.safetensors").open("r+b") as file:
        file.seek(-20_000, 2)
        file.write(b"\1\2\3")
    with pytest.raises(LatechunkError, match="does not match its checksum"):
        Embedder.load(bundle)


def test_self_check_refuses_a_back_end_that_disagrees(bundle, bundles):
    import onnx

    path = bundle / "ort-cpu-fp32.document.onnx"
    graph = onnx.load(path, load_external_data=False)
    next(node for node in graph.graph.node if node.op_type == "Add" and "Gemm" in node.input[1]).op_type = "Sub"
    path.write_bytes(graph.SerializeToString())
    manifest = Bundle.open(bundle)
    manifest.files[path.name] = FileRecord.of(path)
    manifest.save()
    with pytest.raises(LatechunkError, match="ort-cpu in fp32 fails the self-check"):
        Embedder.load(bundle, "ort-cpu")


def test_a_damaged_variant_is_rebuilt(bundle):
    truncate(bundle / "ort-cpu-fp32.document.onnx")
    assert Embedder.load(bundle, "ort-cpu").embed_queries(["a"]).any()


def test_a_newer_format_is_refused(bundle):
    edit_json(bundle / "bundle.json", format=99)
    with pytest.raises(LatechunkError, match="format 99"):
        Embedder.load(bundle)


def test_full_disk(checkpoint, tmp_path):
    command = [sys.executable, "-m", "latechunk", "export", checkpoint, "-o", tmp_path / "out", "--pooling", "mean"]
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (result.returncode, result.stderr) == (
        1,
        f"latechunk: error: cannot write {tmp_path / 'out'}: File too large\n",
    )
    shutil.rmtree(checkpoint)
    assert not list(tmp_path.iterdir())
