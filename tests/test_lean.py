"""The runtime and the exporter work without the heavy packages, and say what is missing."""

import subprocess
import sys

HEAVY = ("torch", "transformers", "sentence_transformers")
EXPORT = ("onnx", "onnx_ir", "ml_dtypes")


def without(modules, code):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    return subprocess.run([sys.executable, "-c", blocked + code], capture_output=True, text=True)


def command_without(modules, *arguments):
    return without(modules, f"from latechunk.commands import main; sys.exit(main({list(map(str, arguments))!r}))")


def test_a_bundle_needs_neither_torch_nor_the_exporter_nor_a_network(bundle):
    code = f"""
import os, socket
socket.socket.connect = None
del os.environ["ORT_DISABLE_TELEMETRY"]
from latechunk import Embedder
print(Embedder.load({str(bundle)!r}).embed(["Some text."])[0].vectors.shape, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    result = without((*HEAVY, *EXPORT, "latechunk_export", "pyarrow", "llvmlite"), code)
    assert result.stdout == "(1, 48) 1\n", result.stderr


def test_export_needs_no_torch(checkpoint, tmp_path):
    result = command_without(HEAVY, "export", checkpoint, "-o", tmp_path / "out", "--pooling", "mean")
    assert result.returncode == 0, result.stderr


def test_a_missing_extra_names_its_install_command(bundle, checkpoint, tmp_path):
    text, out = checkpoint / "config.json", tmp_path / "out"
    text = text.rename(tmp_path / "text.txt")
    for modules, arguments, advice in [
        (HEAVY, ["verify", bundle], "latechunk[bench]"),
        (EXPORT, ["export", checkpoint, "-o", out], "latechunk[export]"),
        (("pyarrow",), ["embed", bundle, text, "-o", out], "latechunk[corpus]"),
        (("onnxruntime", "llvmlite", "openvino"), ["embed", bundle, text, "-o", out], "latechunk[cpu]"),
    ]:
        result = command_without(modules, *arguments)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert f"pip install '{advice}'" in result.stderr
        assert not out.exists()


def test_openvino_is_imported_without_its_telemetry(bundle):
    code = f"from latechunk import Embedder; Embedder.load({str(bundle)!r}, 'openvino'); print(*sys.modules)"
    modules = without(HEAVY, code).stdout.split()
    assert "openvino" in modules
    assert not [name for name in modules if name.startswith("openvino_telemetry")]
