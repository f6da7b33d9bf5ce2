"""Compiling graphs into TensorRT plans, with either `tensorrt` or `tensorrt_rtx`."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latechunk.backends.gpu import Gpu
from latechunk.backends.tensorrt_library import MOST_SPANS, RTX, Library, Profile
from latechunk.errors import LatechunkError, first_line
from latechunk.files import cache_folder, digest, replacing


@dataclass(frozen=True)
class BuiltPlan:
    content: Any  # a buffer
    activation_bytes: int  # the builder's own figure, for the hungriest profile


class EngineBuilder:
    def __init__(self, arch: str | None, say: Callable[[str], None] = lambda line: None) -> None:
        """For this machine's GPU or, with `arch` such as "sm89", for another."""
        self._say = say
        self.library = Library.preferred()
        try:
            local = Gpu().arch
        except LatechunkError as error:
            if arch is None:
                raise LatechunkError(f"{error}; to build an engine for another machine, give --arch") from error
            local = None
        self.arch = arch or str(local)
        self._cross = self.arch != local
        if self._cross:
            self.library = Library.named(RTX, f"building for {arch} without that GPU")
            known = [name.lower() for name in dir(self.library.api.ComputeCapability) if name.startswith("SM")]
            if arch not in known:
                raise LatechunkError(f"{RTX} builds for {', '.join(known)}, not {arch!r}: export on that GPU instead")

    def build(self, graph: Path, profiles: list[Profile]) -> BuiltPlan:
        trt, log = self.library.api, self.library.log
        log.clear()
        builder = trt.Builder(self.library.logger)
        # The graph's own types set each layer's precision. Only TensorRT 10 has to be told so.
        typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = builder.create_network(0 if typed is None else 1 << int(typed))
        parser = trt.OnnxParser(network, self.library.logger)
        if not parser.parse(graph.read_bytes(), str(graph)):
            cause = first_line(Exception(parser.get_error(0))) if parser.num_errors else self.library.last_error()
            raise LatechunkError(f"{self.library.version} cannot parse {graph.name}: {cause}")

        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)  # what the graph leaves in fp32 needs all of its digits
        config.progress_monitor = _monitor(trt, graph.name, self._say)
        for limits in profiles:
            config.add_optimization_profile(_profile(builder, network, limits))
        if self.library.name == RTX:
            config.num_compute_capabilities = 1
            capability = getattr(trt.ComputeCapability, self.arch.upper() if self._cross else "CURRENT")
            if not config.set_compute_capability(capability, 0):
                raise LatechunkError(f"{self.library.version} does not support {self.arch}")
        timings = self._load_timings(config)

        content = builder.build_serialized_network(network, config)
        if content is None:
            raise LatechunkError(f"{self.library.version} cannot build {graph.name}: {self.library.last_error()}")
        if unused := next((line for _, line in log if "unused input" in line.lower()), None):
            raise LatechunkError(f"{self.library.version} would ignore an input of {graph.name}: {unused}")
        if timings:
            with suppress(LatechunkError), replacing(timings) as draft:
                draft.write_bytes(config.get_timing_cache().serialize())
        sizes = [int(found[1]) for _, line in log if (found := re.search(r"Total Activation Memory: (\d+)", line))]
        return BuiltPlan(content, max(sizes, default=0))

    def _load_timings(self, config: Any) -> Path | None:
        """The cache of kernel timings. RTX times nothing while it builds; it has a cache at run time."""
        if self.library.name == RTX:
            return None
        path = cache_folder() / "tensorrt" / f"{digest(self.library.version, Gpu().name)}.timings"
        for stored in (path.read_bytes() if path.exists() else b"", b""):  # a damaged cache starts again
            self._timings = config.create_timing_cache(stored)  # the config does not keep it alive
            if self._timings is not None and config.set_timing_cache(self._timings, False):
                return path
        return None


def _profile(builder: Any, network: Any, limits: Profile) -> Any:
    ranges: dict[str, list[tuple[int, ...]]] = {
        "input_ids": [(1, 1), (limits.sequences, limits.longest), (limits.sequences, limits.longest)],
        "lengths": [(1,), (limits.sequences,), (limits.sequences,)],
    }
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.name in ("spans", "means"):
            ranges[tensor.name] = [(rows, tensor.shape[1]) for rows in (1, 256, MOST_SPANS)]
        if tensor.name in ranges:
            profile.set_shape(tensor.name, *ranges[tensor.name])
    return profile


def _monitor(trt: Any, label: str, say: Callable[[str], None]) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        """Reports the builder's outermost phases, in tenths."""

        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self._steps: dict[str, int] = {}

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            if not parent:
                self._steps[name] = steps

        def step_complete(self, name: str, step: int) -> bool:
            steps = self._steps.get(name)
            if steps and (step + 1) * 10 // steps > step * 10 // steps:
                say(f"{label}: {name} {step + 1}/{steps}")
            return True

        def phase_finish(self, name: str) -> None:
            self._steps.pop(name, None)

    return Monitor()
