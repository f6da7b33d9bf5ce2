"""The `cuda` back end alone, from token ids to int8 rows in host memory, on a config's shape.

    python -m latechunk_bench.speed.encoder_only CONFIG.json[:PRECISION]...

This is how inference engines quote their speed. It needs no checkpoint, so the largest models take seconds.
"""

import gc
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

from latechunk.backends.cuda.backend import NativeCuda
from latechunk.batching import Batch
from latechunk.bundle import Variant
from latechunk.files import read_json
from latechunk.machine import default_threads
from latechunk_bench.speed import hardware
from latechunk_bench.speed.memory import DevicePeak
from latechunk_bench.speed.stand_in import stand_in_bundle
from latechunk_bench.speed.workloads import arithmetic

_SHAPES = ((128, 1), (512, 64), (4096, 8), (32_768, 1))  # tokens, sequences
_SPAN, _VOCABULARY, _SECONDS = 128, 30_000, 1.5


def _batch(length: int, sequences: int) -> Batch:
    starts = np.arange(0, length * sequences, _SPAN)
    ids = np.random.default_rng(0).integers(0, _VOCABULARY, length * sequences)
    return Batch(ids, np.full(sequences, length), np.stack([starts, starts + _SPAN], axis=1))


def _seconds(backend: NativeCuda, batches: list[Batch]) -> float:
    """The median for one batch, once its graph is recorded."""
    seconds: list[float] = []
    while len(seconds) < 4 or sum(seconds[2:]) < _SECONDS:
        began = time.perf_counter()
        rows = list(backend.encode(batches, "document", "int8", backend.bundle.program.dimensions))
        seconds.append(time.perf_counter() - began)
        assert rows[0].finite.all()
    return median(seconds[2:]) / len(batches)


def _measure(config: Path, precision: str, product_rate: float) -> None:
    bundle, memory = stand_in_bundle(read_json(config)), DevicePeak()
    variant = Variant("cuda", precision or NativeCuda.default_precision(bundle), {}, exported=False)
    with memory:
        backend = NativeCuda(bundle, variant, default_threads())
        for length, sequences in _SHAPES:
            if length <= bundle.recipe.position_limit:
                batch = _batch(length, sequences)
                seconds = _seconds(backend, [batch] * (2 if sequences > 1 else 1))
                print(
                    f"{config.stem} {variant.precision} {length}x{sequences}: {seconds * 1e3:.2f} ms, "
                    f"{len(batch.ids) / seconds:,.0f} tokens/s, "
                    f"{arithmetic(bundle, batch.lengths) / seconds / product_rate:.0%} of the product rate"
                )
    print(f"{config.stem} {variant.precision}: {memory.bytes / 1e9:.1f} GB at most, beside the CUDA context")


if __name__ == "__main__":
    machine = hardware.describe(default_threads(), gpu=True)
    rate = machine["product_rates"]["bf16"]
    print(f"{machine['device']}: {rate / 1e12:.0f} TFLOP/s in one large bf16 product; {machine['versions']}")
    for path, _, wanted in (argument.partition(":") for argument in sys.argv[1:]):
        _measure(Path(path), wanted, rate)
        gc.collect()  # frees its device memory
