"""`precision="fast"`: the quickest back end and precision that pass their gate on this device."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec

import numpy as np

from latechunk.backends.base import Backend
from latechunk.backends.host import HostBackend
from latechunk.backends.opening import open_checked
from latechunk.backends.registry import backend_class
from latechunk.batching import Batch
from latechunk.bundle import Bundle
from latechunk.errors import LatechunkError
from latechunk.files import cache_folder, digest, read_json, write_json
from latechunk.machine import processor_flags, processor_name
from latechunk.selfcheck import read_probes

_TRIAL_TOKENS = 512
_TRIALS = 3
_ONLY_ON_REQUEST = ("fp8",)  # as coarse as int8, and nothing guards its short chunks
_CLEARLY_FASTER = 0.9  # a later candidate must beat timing noise, so that the choice is repeatable


def open_fastest(bundle: Bundle, names: Sequence[str], threads: int) -> Backend:
    """The choice is timed once and then kept, so that an index and its queries share one precision."""
    key = digest(bundle.fingerprint, names, processor_name(), processor_flags(), bool(find_spec("onnx_ir")))
    record = cache_folder() / "fast" / f"{key}.json"
    with suppress(LatechunkError, KeyError):  # no choice yet, or one that no longer passes
        choice = read_json(record)
        return open_checked(bundle, choice["backend"], choice["precision"], threads)

    best, untrusted, least, failure = None, None, math.inf, LatechunkError("no back end works here")
    for name in names:
        for precision in (each for each in backend_class(name).precisions if each not in _ONLY_ON_REQUEST):
            try:
                seconds = _trial(open_checked(Bundle.open(bundle.folder), name, precision, threads, trial=True), least)
            except LatechunkError as error:
                failure = error
            else:
                if seconds == math.inf:
                    untrusted = name, precision
                elif seconds < _CLEARLY_FASTER * least:
                    best, least = (name, precision), seconds
    if best is None:
        if untrusted is None:
            raise failure
        return open_checked(bundle, *untrusted, threads)  # all that this bundle can run here
    with suppress(LatechunkError):
        write_json(record, {"backend": best[0], "precision": best[1]})
    return open_checked(Bundle.open(bundle.folder), *best, threads)


def _trial(backend: Backend, to_beat: float) -> float:
    """Seconds a token on a typical batch, after one run to warm up. Infinite if short chunks may miss the gate."""
    if isinstance(backend, HostBackend) and not backend.trusted:
        return math.inf
    bundle, length = backend.bundle, min(_TRIAL_TOKENS, backend.bundle.recipe.window)
    sequences = max(1, backend.budget.tokens // 4 // length)
    ids = np.resize(read_probes(bundle)["document"][0].ids, sequences * length)
    batch = Batch(ids, np.full(sequences, length), np.arange(sequences)[:, None] * length + [0, length])
    least = math.inf
    for trial in range(1 + _TRIALS):
        began = time.perf_counter()
        list(backend.encode([batch], "document", "float32", bundle.program.dimensions))
        least = min(least, (time.perf_counter() - began) / len(ids))
        if trial and least > 2 * to_beat:
            break
    return least
