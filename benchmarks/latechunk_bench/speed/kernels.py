"""Where the `cuda` back end spends its time."""

from latechunk.backends.cuda.backend import NativeCuda
from latechunk.batching import Batch, pack
from latechunk_bench.speed.engines import Engine, Setup, open_engine
from latechunk_bench.speed.workloads import Workload


def profile(engine: Engine, setup: Setup, workload: Workload) -> dict[str, float]:
    """Seconds in each kernel, on the workload's first batch."""
    embedder = open_engine(engine, setup)
    assert isinstance(embedder.backend, NativeCuda)
    windows = [window for plan in embedder.plan(workload.texts, context="late") for window in plan.windows]
    first = pack([len(window.ids) for window in windows], embedder.backend.budget)[0]
    batch = Batch.of([windows[index] for index in first])
    embedder.backend.kernel_seconds(batch)  # plans the products
    return embedder.backend.kernel_seconds(batch)
