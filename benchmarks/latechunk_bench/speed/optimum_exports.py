"""optimum's exports of a checkpoint. It pins an older transformers, so it gets an environment of its own."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from latechunk.bundle import Bundle
from latechunk.errors import LatechunkError
from latechunk.files import cache_folder, drafting

_PACKAGES = ("optimum-onnx[onnxruntime]==0.1.0", "nncf", "openvino")
_ARCHITECTURES = ("bert", "modernbert", "mpnet", "nomic_bert")
_ORT_INT8 = """
from optimum.onnxruntime import AutoQuantizationConfig, ORTQuantizer
config = AutoQuantizationConfig.avx512_vnni(is_static=False, per_channel=True)
ORTQuantizer.from_pretrained("plain").quantize(config, save_dir="int8")
"""
_OPENVINO_INT8 = """
import sys
sys.modules["openvino_telemetry"] = None
import nncf, openvino
openvino.save_model(nncf.compress_weights(openvino.Core().read_model("plain/model.onnx")), "openvino-int8.xml", False)
"""


def _run(*command: object, folder: Path | None = None) -> bool:
    quiet = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "NNCF_CI": "1"}
    return not subprocess.run(
        list(map(str, command)), cwd=folder, env=os.environ | quiet, capture_output=True
    ).returncode


def _python(say: Callable[[str], None]) -> Path:
    environment = cache_folder() / "peers" / "optimum"
    python, ready = environment / "bin" / "python", environment / "ready"
    if not ready.exists():
        say(f"installing optimum into {environment}")
        pip = (python, "-m", "pip", "install")
        torch = f"torch=={version('torch').partition('+')[0]}"
        if not (_run(sys.executable, "-m", "venv", environment) and _run(*pip, torch) and _run(*pip, *_PACKAGES)):
            raise LatechunkError(f"pip could not install {', '.join(_PACKAGES)} into {environment}")
        ready.touch()
    return python


def optimum_exports(bundle: Bundle, checkpoint: Path, install: bool, say: Callable[[str], None]) -> Path | None:
    """A folder with whichever forms optimum can make, or None if it has not been installed."""
    folder = cache_folder() / "peers" / bundle.fingerprint
    if folder.exists() or bundle.architecture not in _ARCHITECTURES:
        return folder
    if not install:
        return None
    python = _python(say)
    say("exporting with optimum")
    export = (python, "-m", "optimum.exporters.onnx", "-m", checkpoint, "--library-name", "transformers")
    with drafting(folder) as draft:
        draft.mkdir()
        if _run(*export, "--task", "feature-extraction", "plain", folder=draft):
            # O2 is its strongest optimisation that keeps fp32 results.
            fused = _run(*export, "--task", "feature-extraction", "--optimize", "O2", "fused", folder=draft)
            shutil.copyfile(draft / ("fused" if fused else "plain") / "model.onnx", draft / "ort-fp32.onnx")
            if _run(python, "-c", _ORT_INT8, folder=draft):
                (draft / "int8" / "model_quantized.onnx").rename(draft / "ort-int8.onnx")
            _run(python, "-c", _OPENVINO_INT8, folder=draft)
            shutil.rmtree(draft / "fused", ignore_errors=True)
        draft.rename(folder)
    return folder
