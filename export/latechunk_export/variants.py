"""Building one variant of a bundle from its operation list and weights."""

from latechunk.bundle import Bundle, FileRecord, Variant
from latechunk.files import replacing
from latechunk_export.lowerings import LOWERINGS


def build_variant(bundle: Bundle, target: str, precision: str) -> None:
    """Write the variant's files and list them in the manifest, which is saved last."""
    name, lowering = f"{target}-{precision}", LOWERINGS[target]
    graphs: dict[str, bytes] = {role: lowering(bundle, precision).encoder(role) for role in bundle.program.encoders}
    graphs["head"] = lowering(bundle, precision).head()
    parts = {part: _store(bundle, f"{name}.{part}.onnx", graph) for part, graph in graphs.items()}
    bundle.variants[name] = Variant(target, precision, parts)
    bundle.save()


def _store(bundle: Bundle, name: str, content: bytes) -> str:
    with replacing(bundle.folder / name) as draft:
        draft.write_bytes(content)
    bundle.files[name] = FileRecord.of(bundle.folder / name)
    return name
