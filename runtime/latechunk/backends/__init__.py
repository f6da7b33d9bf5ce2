"""Choosing and opening a back end."""

import shlex
from importlib import import_module

from latechunk.backends.base import Backend
from latechunk.bundle import Bundle, Variant
from latechunk.errors import LatechunkError, check_choice, check_integer
from latechunk.loading import exporter
from latechunk.machine import default_threads
from latechunk.selfcheck import check_backend, check_shared_files, is_intact

# name -> (module, class). Targets and back ends share these names.
BACKENDS = {
    "ort-cpu": ("onnxruntime", "OrtCpu"),
    "onnx": ("onnxruntime", "StandardOnnx"),
    "ort-cuda": ("ort_cuda", "OrtCuda"),
    "tensorrt": ("tensorrt", "TensorRt"),
}
# In order of preference. The second list is for a model that was not exported for any target.
_AMONG_EXPORTED = ("tensorrt", "ort-cuda", "ort-cpu", "onnx")
_OTHERWISE = ("ort-cuda", "ort-cpu")


def backend_class(name: str) -> type[Backend]:
    check_choice("backend", name, BACKENDS)
    module, attribute = BACKENDS[name]
    return getattr(import_module(f"{__name__}.{module}"), attribute)


def why_unavailable(name: str) -> str | None:
    try:
        backend_class(name).check_available()
    except LatechunkError as error:
        return str(error)
    return None


def resolve_precision(bundle: Bundle, name: str, precision: str | None) -> str:
    kind = backend_class(name)
    precision = kind.default_precision(bundle) if precision is None else precision
    check_choice(f"the precision for {name}", precision, kind.precisions)
    return precision


def open_backend(bundle: Bundle, name: str, precision: str | None, threads: int | None) -> Backend:
    check_choice("backend", name, ("auto", *BACKENDS))
    threads = default_threads() if threads is None else check_integer("threads", threads, 1, 4096)
    kind = backend_class(_choose(bundle, precision) if name == "auto" else name)
    kind.check_available()
    exported = [each.precision for each in bundle.variants.values() if each.exported and each.target == kind.name]
    if precision is None and exported and kind.default_precision(bundle) not in exported:
        precision = exported[0]
    precision = resolve_precision(bundle, kind.name, precision)
    check_shared_files(bundle)
    variant = _usable_variant(bundle, kind, precision)
    if variant is None:
        folder = shlex.quote(str(bundle.folder))
        command = f"latechunk export {folder} -o {folder} --target {kind.name} --precision {precision}"
        purpose = f"{bundle.folder} has no usable {kind.name} {precision} variant, and building it (`{command}`)"
        bundle = exporter(purpose).add_variant(bundle, kind.name, precision)
        variant = _usable_variant(bundle, kind, precision)
        if variant is None:
            raise LatechunkError(f"the {kind.name} variant just built in {bundle.folder} cannot run here")
    backend = kind(bundle, variant, threads)
    check_backend(backend, variant)
    return backend


def _usable_variant(bundle: Bundle, kind: type[Backend], precision: str) -> Variant | None:
    for variant in bundle.whole_variants(kind.name, precision):
        if all(is_intact(bundle, name) for name in variant.parts.values()) and kind.accepts(bundle, variant):
            return variant
    return None


def _choose(bundle: Bundle, precision: str | None) -> str:
    """The best back end that works here, among those that the bundle was exported for if there are any."""
    exported = {variant.target for variant in bundle.variants.values() if variant.exported}
    for names in ([name for name in _AMONG_EXPORTED if name in exported], _OTHERWISE):
        if able := [name for name in names if precision in (None, *backend_class(name).precisions)]:
            return next((name for name in able if why_unavailable(name) is None), able[-1])
    known = dict.fromkeys(known for name in BACKENDS for known in backend_class(name).precisions)
    check_choice("precision", precision, known)
    raise LatechunkError(f"no back end is chosen automatically for {precision}: name one")
