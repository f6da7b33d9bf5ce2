"""Opening one back end in one precision: its variant is found or built, and then checked."""

import logging
import shlex

from latechunk.backends.base import Backend
from latechunk.backends.guarding import measured_guards
from latechunk.backends.host import HostBackend
from latechunk.backends.registry import backend_class, resolve_precision
from latechunk.bundle import INT8_WEIGHTS, Bundle, Variant
from latechunk.errors import LatechunkError
from latechunk.loading import exporter
from latechunk.selfcheck import check_backend, check_shared_files, is_intact


def open_checked(bundle: Bundle, name: str, precision: str | None, threads: int, trial: bool = False) -> Backend:
    """A `trial` gives no warnings, since that back end may not be the one used."""
    kind = backend_class(name)
    kind.check_available()
    exported = [each.precision for each in bundle.variants.values() if each.exported and each.target == name]
    if precision is None and exported and kind.default_precision(bundle) not in exported:
        precision = exported[0]
    precision = resolve_precision(bundle, name, precision)
    check_shared_files(bundle)
    backend = _checked(kind, *_found_or_built(bundle, kind, precision), threads)
    if isinstance(backend, HostBackend) and not backend.on_gpu and backend.coarse:
        shortfall = _guard(backend)
        if shortfall and not trial:
            logging.getLogger("latechunk").warning(shortfall)
    return backend


def _checked(kind: type[Backend], bundle: Bundle, variant: Variant, threads: int) -> Backend:
    backend = kind(bundle, variant, threads)
    check_backend(backend)
    return backend


def _guard(backend: HostBackend) -> str | None:
    """Gives the back end its guards, and says how it then falls short of what was asked for, if it does."""
    kind, threads, guards = type(backend), backend.threads, measured_guards(backend)
    if not guards or kind.native:
        backend.guards = guards
        return None
    try:
        bundle, variant = _found_or_built(backend.bundle, kind, "fp32")
    except LatechunkError as error:  # a bundle stored without that graph still opens
        backend.trusted = False
        return f"chunks may miss the gate in {backend.precision}: {error}"
    backend.guards, backend.open_precise = guards, lambda: _checked(kind, bundle, variant, threads)
    if all(guard.shortest > bundle.recipe.position_limit for guard in guards.values()):
        return f"{backend.name} runs this model in fp32, since {backend.precision} could miss the gate"
    return None


def _found_or_built(bundle: Bundle, kind: type[Backend], precision: str) -> tuple[Bundle, Variant]:
    name = kind.name
    variant = _usable_variant(bundle, kind, precision)
    if variant is None:
        folder = shlex.quote(str(bundle.folder))
        command = f"latechunk export {folder} -o {folder} --target {name} --precision {precision}"
        purpose = f"{bundle.folder} has no usable {name} {precision} variant, and building it (`{command}`)"
        bundle = exporter(purpose).add_variant(bundle, name, precision)
        variant = _usable_variant(bundle, kind, precision)
        if variant is None:
            raise LatechunkError(f"the {name} variant just built in {bundle.folder} cannot run here")
    return bundle, variant


def _usable_variant(bundle: Bundle, kind: type[Backend], precision: str) -> Variant | None:
    candidates = [each for each in bundle.variants.values() if (each.target, each.precision) == (kind.name, precision)]
    if kind.native:
        candidates = [Variant(kind.name, precision, {"int8": INT8_WEIGHTS} if precision == "int8" else {}, False)]
    for variant in candidates:
        files = variant.parts.values()
        if all(bundle.is_whole(name) and is_intact(bundle, name) for name in files) and kind.accepts(bundle, variant):
            return variant
    return None
