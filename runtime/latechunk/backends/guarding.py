"""Measuring, on a bundle's probes, which sequences a reduced precision on a CPU cannot be trusted with."""

from contextlib import suppress
from dataclasses import asdict

import numpy as np

from latechunk.backends.base import Rows
from latechunk.backends.host import Guard, HostBackend
from latechunk.batching import Batch
from latechunk.errors import LatechunkError
from latechunk.files import read_json, write_json
from latechunk.operations import Role
from latechunk.selfcheck import backend_stamp, read_probes
from latechunk.switches import Survey, Switch, survey
from latechunk.vectors import Gate, row_cosines
from latechunk.weights import Array

_SIZES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_MARGIN = Gate(mean=0.99925, worst=0.9975)  # stricter than the gate, since other text has worse cases than the probes
_SHORTEST_WITH_SINKS = 8  # such a model's probes are too few to show its worst case


def measured_guards(backend: HostBackend) -> dict[Role, Guard]:
    """For each encoder that needs one. Like the self-check, this is done once for a device and library version."""
    record = backend_stamp(backend, _SIZES, asdict(_MARGIN), _SHORTEST_WITH_SINKS)
    with suppress(LatechunkError, KeyError, TypeError):  # not measured yet, or damaged
        return {
            role: Guard(each["shortest"], tuple(Switch(**switch) for switch in each["switches"]), each["depth"])
            for role, each in read_json(record).items()
        }
    guards = {role: _measure(backend, role, batch) for role, (batch, _) in read_probes(backend.bundle).items()}
    guards = {role: guard for role, guard in guards.items() if guard.shortest > 1}
    with suppress(LatechunkError):
        write_json(record, {role: asdict(guard) for role, guard in guards.items()})
    return guards


def _measure(backend: HostBackend, role: Role, probe: Batch) -> Guard:
    program = backend.bundle.program
    operations, tokens = program.encoders[role], probe.by_token()
    found = survey(backend.bundle.weights, operations, probe)
    reduced = backend.run(tokens, role, "means", program.dimensions)
    passing = (size for size in _SIZES if _agrees(backend, probe, found, reduced, size))
    never = backend.bundle.recipe.position_limit + 1
    shortest = next(passing, never)
    switches = tuple(found.switches) if backend.sees_switches else ()
    if found.depth:  # one wrong sink can take even 200 tokens below the gate, so the switches must be watched
        shortest = max(shortest, _SHORTEST_WITH_SINKS) if switches else never
    if shortest == 1 or not backend.native:  # a graph's precise form is fp32 throughout, with a self-check of its own
        return Guard(shortest, switches, len(operations))
    for depth in filter(None, (found.depth, len(operations))):
        guard = backend.guards[role] = Guard(shortest, switches, depth)
        if _agrees(backend, probe, found, backend.run_precisely(tokens, role, "means", program.dimensions), 1):
            return guard
    raise LatechunkError(
        f"{backend.name} in {backend.precision} fails the self-check of {backend.bundle.folder} on this device: "
        "short chunks miss the gate"
    )


def _agrees(backend: HostBackend, probe: Batch, found: Survey, states: Rows, size: int) -> bool:
    """Whether the spans of `size` tokens pass in each sequence, so that no script hides behind another."""

    def vectors(rows: Array) -> Array:
        sums = np.pad(rows, [(1, 0), (0, 0)]).cumsum(axis=0, dtype=np.float64)
        means = ((sums[size:] - sums[:-size]) / size).astype(np.float32)
        return backend.head(means, "float32", backend.bundle.program.dimensions).values

    sequences = (np.split(rows, probe.lengths.cumsum()[:-1]) for rows in (found.states, states.values))
    cosines = [row_cosines(vectors(a), vectors(b)) for a, b in zip(*sequences, strict=True) if len(a) >= size]
    return bool(cosines) and all(map(_MARGIN.passes, cosines))
