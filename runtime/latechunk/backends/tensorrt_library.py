"""What the TensorRT builder and back end must agree on: the library, the profiles and a plan's key."""

import json
import platform
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from latechunk.bundle import WEIGHTS, Bundle
from latechunk.errors import LatechunkError, first_line, require
from latechunk.files import digest

FULL, RTX = "tensorrt", "tensorrt_rtx"
BATCH_TOKENS = 16_384
MOST_SPANS = 4096
_LONGEST_ENGINE = 32_768


@dataclass(frozen=True)
class Profile:
    sequences: int
    longest: int


def profiles_for(bundle: Bundle) -> list[Profile]:
    """From queries, through ordinary documents, to the longest window."""
    longest = min(bundle.recipe.position_limit, _LONGEST_ENGINE)
    lengths = [*(length for length in (64, 256, 1024, 4096) if 2 * length <= longest), longest]
    return [Profile(max(1, BATCH_TOKENS // length), length) for length in lengths]


class Library:
    """`tensorrt` or `tensorrt_rtx`. The first logger stays registered for the process, so each has one."""

    def __init__(self, name: str) -> None:
        try:
            trt: Any = import_module(name)
        except (ImportError, OSError) as error:
            raise LatechunkError(f"{name} is installed but does not load: {first_line(error)}") from error
        self.name, self.api, self.version = name, trt, f"{name} {trt.__version__}"
        self.log: list[tuple[bool, str]] = []  # (is an error, message)
        log = self.log

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.INFO):
                    log.append((int(severity) <= int(trt.ILogger.ERROR), message))

        self.logger = Logger()

    @staticmethod
    @cache
    def _loaded(name: str) -> "Library":
        return Library(name)

    @classmethod
    def named(cls, name: str, purpose: str) -> "Library":
        require(name.replace("_", "-"), purpose, name)
        return cls._loaded(name)

    @classmethod
    def installed(cls) -> list[str]:
        return [name for name in (FULL, RTX) if find_spec(name)]

    @classmethod
    def preferred(cls) -> "Library":
        return cls.named(next(iter(cls.installed()), FULL), "the tensorrt back end")

    def last_error(self) -> str:
        errors = [message for is_error, message in self.log if is_error]
        return " ".join(" ".join(errors[:2]).split())[:600] or "it logged no reason"


def plan_key(bundle: Bundle, parts: dict[str, str], library: Library, arch: str) -> dict[str, str]:
    """All that a plan depends on. A plan is used only where every entry is equal."""
    return {
        "graph": digest({part: bundle.files[name].sha256 for part, name in parts.items() if name.endswith(".onnx")}),
        "weights": bundle.files[WEIGHTS].sha256,
        "profiles": json.dumps([MOST_SPANS, *((each.sequences, each.longest) for each in profiles_for(bundle))]),
        "library": library.version,
        "gpu": arch,
        "system": f"{platform.system()} {platform.machine()}",
    }
