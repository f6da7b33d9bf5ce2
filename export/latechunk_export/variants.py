"""Building one variant of a bundle from its operation list and weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from latechunk.backends import backend_class, resolve_precision
from latechunk.backends.tensorrt_library import plan_key, profiles_for
from latechunk.bundle import INT8_WEIGHTS, Bundle, FileRecord, Variant
from latechunk.errors import LatechunkError
from latechunk.files import replacing
from latechunk.selfcheck import is_intact
from latechunk_export.engines import EngineBuilder
from latechunk_export.lowerings import LOWERINGS
from latechunk_export.quantising import write_int8_weights


@dataclass(frozen=True)
class Request:
    target: str
    precision: str | None = None
    arch: str | None = None
    by_user: bool = True  # false when a load builds it on demand
    say: Callable[[str], None] = lambda line: None


def build_variant(bundle: Bundle, request: Request) -> None:
    """Write the variant's files and list them in the manifest, which is saved last."""
    target, precision = request.target, resolve_precision(bundle, request.target, request.precision)
    if request.arch and target != "tensorrt":
        raise LatechunkError(f"--arch applies to the tensorrt target, not to {target}")
    builder = EngineBuilder(request.arch, request.say) if target == "tensorrt" else None

    if target in LOWERINGS and precision != "fp32" and not backend_class(target).on_gpu:
        build_variant(bundle, replace(request, precision="fp32", by_user=False))  # for chunks too short for the other

    name, parts = f"{target}-{precision}", {}
    if precision == "int8":
        parts["int8"] = INT8_WEIGHTS
        if not (bundle.is_whole(INT8_WEIGHTS) and is_intact(bundle, INT8_WEIGHTS)):  # every target shares it
            with replacing(bundle.folder / INT8_WEIGHTS) as draft:
                write_int8_weights(bundle, draft)
            bundle.files[INT8_WEIGHTS] = FileRecord.of(bundle.folder / INT8_WEIGHTS)
    graphs: dict[str, bytes] = {}
    if lowering := LOWERINGS.get(target):  # native back ends walk the operation list and need no graph
        graphs = {role: lowering(bundle, precision).encoder(role) for role in bundle.program.encoders}
        graphs["head"] = lowering(bundle, precision).head()
    parts |= {part: _store(bundle, f"{name}.{part}.onnx", graph) for part, graph in graphs.items()}
    built_for = {}
    if builder:
        built_for = plan_key(bundle, parts, builder.library, builder.arch)
        name = f"{name}-{builder.arch}-{builder.library.name}"
        for part in graphs:
            profiles = profiles_for(bundle)[: 1 if part == "head" else None]
            request.say(f"building the {part} engine with {builder.library.version} for {builder.arch}")
            plan = builder.build(bundle.folder / parts[part], profiles)
            parts[f"{part}.plan"] = _store(bundle, f"{name}.{part}.plan", plan.content)
    exported = request.by_user or any(
        each.exported and (each.target, each.precision) == (target, precision) for each in bundle.variants.values()
    )
    bundle.variants[name] = Variant(target, precision, parts, exported, built_for)
    bundle.save()


def _store(bundle: Bundle, name: str, content: Any) -> str:
    with replacing(bundle.folder / name) as draft:
        draft.write_bytes(content)
    bundle.files[name] = FileRecord.of(bundle.folder / name)
    return name
