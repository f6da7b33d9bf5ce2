"""Fetching a checkpoint or a bundle from the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import constants, snapshot_download
from huggingface_hub.utils import logging as hub_logging

from latechunk.bundle import MANIFEST
from latechunk.errors import LatechunkError, first_line
from latechunk.loading import model_folder

_OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*"]
_LONGEST_WAIT = 86_400  # seconds; httpcore2 2.19 overflows on a timeout of over 24 days, as set for some hub mirrors


def locate(model: str) -> tuple[Path, str | None]:
    """The model's folder, downloaded if it is a hub name, and in that case its commit."""
    if folder := model_folder(model):
        return folder, None
    name, _, revision = model.partition("@")
    hub_logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        wanted = ["*.json", "*.safetensors", "README.md"]  # never code or pickles
        folder = Path(
            snapshot_download(name, revision=revision or None, allow_patterns=wanted, ignore_patterns=_OTHER_FORMATS)
        )
        if (folder / MANIFEST).exists():
            snapshot_download(name, revision=folder.name, allow_patterns=["*.onnx", "*.plan"])
    except Exception as error:  # the client raises its own, httpx's and OS errors
        raise LatechunkError(
            f"{model} is not a folder here, and the hub does not give it: {first_line(error)}"
        ) from error
    return folder, folder.name
