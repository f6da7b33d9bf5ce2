"""Choosing a back end."""

from latechunk.backends.base import Backend, fits_in_memory
from latechunk.backends.fastest import open_fastest
from latechunk.backends.opening import open_checked
from latechunk.backends.registry import BACKENDS, backend_class, resolve_precision, why_unavailable
from latechunk.bundle import Bundle
from latechunk.errors import LatechunkError, check_choice, check_integer
from latechunk.machine import default_threads

__all__ = ["BACKENDS", "backend_class", "open_backend", "resolve_precision", "why_unavailable"]

# In order of preference. `cuda` is in neither list until trained weights have passed their gate on a GPU.
_AMONG_EXPORTED = ("tensorrt", "ort-cuda", "cpu", "ort-cpu", "openvino", "onnx")
_OTHERWISE = ("ort-cuda", "cpu", "ort-cpu", "openvino")


def open_backend(bundle: Bundle, name: str, precision: str | None, threads: int | None) -> Backend:
    check_choice("backend", name, ("auto", *BACKENDS))
    threads = default_threads() if threads is None else check_integer("threads", threads, 1, 4096)
    names = _candidates(bundle, precision) if name == "auto" else [name]
    if precision == "fast":
        return open_fastest(bundle, names, threads)
    exported = {variant.precision for variant in bundle.variants.values() if variant.exported}
    if precision is None and name == "auto" and exported == {"int8"}:
        precision = "int8"  # whichever CPU back end runs it
    return open_checked(bundle, names[0], precision, threads)


def _candidates(bundle: Bundle, precision: str | None) -> list[str]:
    """The back ends that work here, among those that the bundle was exported for if there are any.

    If none works, the one whose error says best what is missing.
    """
    exported = {variant.target for variant in bundle.variants.values() if variant.exported}
    if exported & {"cpu", "ort-cpu"}:  # they share their weights, and `cpu` needs nothing else
        exported |= {"cpu", "ort-cpu"}
    for names in ([name for name in _AMONG_EXPORTED if name in exported], _OTHERWISE):
        able = [name for name in names if precision in (None, "fast", *backend_class(name).precisions)]
        able = [name for name in able if name != "cpu" or precision == "int8" or fits_in_memory(bundle)]
        if able:
            return [name for name in able if why_unavailable(name) is None] or [
                "ort-cpu" if "ort-cpu" in able else able[-1]
            ]
    known = dict.fromkeys(known for name in BACKENDS for known in backend_class(name).precisions)
    check_choice("precision", precision, [*known, "fast"])
    raise LatechunkError(f"no back end is chosen automatically for {precision}: name one")
