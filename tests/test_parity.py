"""Every architecture on every CPU target, against PyTorch."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import load_file, save_file

from latechunk import Document, Embedder
from latechunk.vectors import FP32_GATE, row_cosines
from latechunk_bench import parity
from latechunk_bench.random_weights import write_random_checkpoint
from latechunk_bench.reference import Reference
from latechunk_bench.sources import source_checkpoint
from latechunk_export import samples
from latechunk_export.architectures import ARCHITECTURES
from tiny import MINILM, TINY


def assert_parity(embedder, longest=300, worst=0.999999):
    reference = Reference(embedder.bundle, source_checkpoint(embedder.bundle))
    for each in parity.built_in_comparisons(embedder, reference, longest):
        assert each.cosines.min() >= worst, (each.label, each.worst)
        assert each.int8_steps <= 1, each.label


def test_every_architecture_has_a_tiny_model(embedders):
    assert {embedders(name).bundle.architecture for name in TINY} == set(ARCHITECTURES)


@pytest.mark.parametrize("target", ["ort-cpu", "onnx", "cpu", "openvino"])
@pytest.mark.parametrize("name", TINY)
def test_matches_pytorch(embedders, name, target):
    assert_parity(embedders(name, target))


@pytest.mark.parametrize("name", TINY)
def test_onnx_target_is_standard(embedders, name):
    embedder = embedders(name, "onnx")
    for file in embedder.backend.variant.parts.values():
        path = embedder.bundle.folder / file
        onnx.checker.check_model(path, full_check=True)
        assert [opset.domain for opset in onnx.load(path, load_external_data=False).opset_import] == [""]


@pytest.mark.parametrize("name", ["bert", "modernbert", "qwen3_5"])
def test_own_contextual_encoder(checkpoints, name, tmp_path):
    head = np.random.default_rng(0).normal(size=(17, 49)).astype(np.float32) / 7
    save_file({"w": head[:, 1:].copy(), "b": head[:, 0].copy()}, tmp_path / "head.safetensors")
    embedder = Embedder.load(
        checkpoints(name), separator="<|chunk_sep|>", head=tmp_path / "head.safetensors", query_prefix="[Q] "
    )
    assert embedder.dimensions == 17
    assert embedder.bundle.recipe.query.marker is not None
    assert_parity(embedder)


def test_jina_v3_with_adapters_saved_by_peft(tmp_path):
    import peft

    from latechunk_bench.reference.backbones import model_class

    config = {k: v for k, v in TINY["jina_v3"][0].items() if "lora" not in k} | {"model_type": "jina_embeddings_v3"}
    write_random_checkpoint(config, tmp_path)
    kind, typed = model_class("jina_v3", config)
    targets = ["word_embeddings", "token_type_embeddings", "q_proj", "k_proj", "v_proj", "o_proj", "fc1", "fc2"]
    torch.manual_seed(0)
    for task in ("retrieval_passage", "retrieval_query"):
        lora = peft.LoraConfig(r=4, lora_alpha=1, target_modules=targets, init_lora_weights=False)
        adapted = peft.get_peft_model(kind.from_pretrained(tmp_path, config=typed), lora).eval()
        adapted.save_pretrained(tmp_path / task, save_embedding_layers=False)
    embedder = Embedder.load(tmp_path)
    (plan,) = embedder.plan_queries(["Where is the bridge?"])
    expected = adapted(input_ids=torch.tensor(plan.windows[0].ids)[None]).last_hidden_state.mean(1).detach().numpy()
    assert row_cosines(embedder.embed_queries(["Where is the bridge?"]), expected).min() > 0.999999
    assert_parity(embedder)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_equals_sentence_transformers(checkpoint, tmp_path, include_prompt):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]", "sep_token": "[SEP]"}
    (checkpoint / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    stack = [
        modules.Transformer(str(checkpoint), max_seq_length=200),
        modules.Pooling(48, include_prompt=include_prompt),
        modules.Dense(48, 24),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=stack, prompts={"query": "find: ", "document": "text: "})
    model.save(str(tmp_path / "saved"), create_model_card=False)
    embedder = Embedder.load(tmp_path / "saved")
    texts = ["The town's one bridge.", " padded ", samples.CHINESE[:12]]
    assert embedder.options().window == 200
    np.testing.assert_allclose(embedder.embed_queries(texts), model.encode_query(texts), atol=1e-5)
    np.testing.assert_allclose(
        embedder.embed([texts], context="none")[0].vectors, model.encode_document(texts), atol=1e-5
    )
    assert_parity(embedder)


def test_half_precision_checkpoint(checkpoint):
    from safetensors import torch as stored

    weights = stored.load_file(checkpoint / "model.safetensors")
    halved = {
        name: tensor.to(torch.bfloat16 if n % 2 else torch.float16) for n, (name, tensor) in enumerate(weights.items())
    }
    stored.save_file(halved, checkpoint / "model.safetensors")
    assert_parity(Embedder.load(checkpoint, pooling="mean"))


@pytest.mark.parametrize("target", ["ort-cpu", "onnx", "cpu", "openvino"])
def test_delta_rule_on_repeated_tokens(embedders, checkpoints, target):
    embedder, document = embedders("qwen3_5", target), Document("~" * 400)
    reference = Reference(embedder.bundle, checkpoints("qwen3_5"))
    assert parity.compare_documents(embedder, reference, "", [document], chunk_size=200).cosines.min() > 0.99999


def test_minilm():
    assert_parity(Embedder.load(MINILM), longest=512, worst=FP32_GATE.worst)


def test_verify_fails_on_other_weights(cli, bundles, checkpoints, tmp_path):
    assert cli("verify", bundles("bert"), "--longest", 64).status == 0
    other = shutil.copytree(checkpoints("bert"), tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights["encoder.layer.1.output.dense.weight"] *= 1.2
    save_file(weights, other / "model.safetensors")
    result = cli("verify", bundles("bert"), "--longest", 64, "--checkpoint", other)
    assert result.status == 1
    assert "FAILED at query" in result.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "declared"),
    [
        ("nomic-ai/modernbert-embed-base", {}),
        ("intfloat/e5-small-v2", {}),
        ("sentence-transformers/all-mpnet-base-v2", {}),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", {}),
        ("FacebookAI/xlm-roberta-base", {"pooling": "mean"}),
    ],
)
def test_trained_weights(model, declared):
    assert_parity(Embedder.load(model, **declared), longest=8192, worst=FP32_GATE.worst)
