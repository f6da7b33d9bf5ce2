"""A bundle's check of itself, run once for each back end, device and library version."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from latechunk.backends.base import Backend
from latechunk.batching import Batch
from latechunk.bundle import OPERATIONS, PROBES, TOKENIZER, WEIGHTS, Bundle
from latechunk.errors import LatechunkError
from latechunk.files import cache_folder, digest, file_digest, read_json
from latechunk.operations import Role
from latechunk.vectors import Gate, row_cosines

# Rounding to 8 bits alone costs about 1e-4 of cosine, and more where one component dominates.
_INT8_AGREEMENT = 0.99


def _stamp(*facts: object) -> Path:
    return cache_folder() / "checked" / digest(*facts)


def _remember(stamp: Path) -> None:
    with suppress(OSError):  # without a writable cache, every load checks
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()


def is_intact(bundle: Bundle, name: str) -> bool:
    """Whether a file has its recorded checksum. It is read again only after it changes."""
    path, expected = bundle.folder / name, bundle.files[name].sha256
    state = path.stat()
    stamp = _stamp(expected, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    if not stamp.exists():
        if file_digest(path) != expected:
            return False
        _remember(stamp)
    return True


def check_shared_files(bundle: Bundle) -> None:
    for name in (TOKENIZER, OPERATIONS, PROBES, WEIGHTS):
        if not is_intact(bundle, name):
            raise LatechunkError(f"{bundle.folder / name} does not match its checksum: export the bundle again")


def backend_stamp(backend: Backend, *facts: object) -> Path:
    """Where the outcome of a check is kept for this back end, device and library version."""
    bundle = backend.bundle
    checksums = [bundle.files[name].sha256 for name in (PROBES, *backend.variant.parts.values())]
    return _stamp(bundle.fingerprint, checksums, backend.name, backend.precision, backend.environment(), *facts)


def read_probes(bundle: Bundle) -> dict[Role, tuple[Batch, dict[str, Any]]]:
    """Each encoder's inputs, and what is stored with them."""
    return {
        role: (Batch(*(np.array(probe[key], np.int64) for key in ("ids", "lengths", "spans"))), probe)
        for role, probe in read_json(bundle.folder / PROBES).items()
    }


def check_backend(backend: Backend) -> None:
    """Refuse a back end whose vectors for the bundle's probes are not the stored ones."""
    bundle, stamp = backend.bundle, backend_stamp(backend)
    if stamp.exists():
        return
    gate, dimensions = Gate.of(backend.precision), bundle.program.dimensions
    for role, (batch, probe) in read_probes(bundle).items():
        (fused,) = backend.encode([batch], role, "float32", dimensions)
        expected = np.array(probe["vectors"])
        cosines = row_cosines(fused.values, expected)
        quantised = backend.head(np.array(probe["means"], np.float32), "int8", dimensions)
        if not fused.finite.all():
            problem = "it gives NaN or overflows"
        elif not gate.passes(cosines):
            problem = f"mean cosine {cosines.mean():.5f}, worst {cosines.min():.5f}; it needs {gate.mean}, {gate.worst}"
        elif row_cosines(quantised.values, np.array(probe["int8"])).min() < _INT8_AGREEMENT:
            problem = "its int8 vectors are wrong"
        else:
            continue
        raise LatechunkError(
            f"{backend.name} in {backend.precision} fails the self-check of {bundle.folder} on this device: {problem}"
        )
    _remember(stamp)
