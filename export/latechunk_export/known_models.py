"""Models that need prefixes which their own files do not declare, and how to know their offspring."""

import re
from dataclasses import dataclass

import numpy as np

from latechunk.errors import LatechunkError
from latechunk_export.checkpoint import Checkpoint

# Relative distances between weight samples. ModernBERT-base lies 0.15 from modernbert-embed-base, which
# was trained from it; all-MiniLM-L12-v2 lies 1.5 from its sibling e5-small-v2.
_SAME_MODEL = 0.07
_RELATED_MODEL = 0.6


@dataclass(frozen=True)
class Family:
    name: str
    pattern: str  # searched for in the checkpoint's names
    prefixes: tuple[str, str]  # query, document
    shapes: tuple[tuple[str, int, int, int], ...] = ()  # model type, width, layers, vocabulary
    sample: tuple[str, tuple[float, ...]] | None = None  # the start of one matrix's diagonal


_NOMIC = ("search_query: ", "search_document: ")
_E5 = ("query: ", "passage: ")
# fmt: off
FAMILIES = (
    Family(
        "nomic-ai/modernbert-embed-base", r"modernbert-embed-(base|large)", _NOMIC, (("modernbert", 768, 22, 50368),),
        ("layers.21.mlp.Wo.weight", (
            0.0914, -0.0257, -0.121, 0.0273, -0.0966, -0.023, -0.252, -0.027, 0.00777, 0.136, 0.217, 0.103,
            -0.106, -0.131, -0.185, -0.121, 0.0767, 0.0995, 0.183, 0.0131, -0.154, -0.149, -0.0837, 0.0696,
        )),
    ),
    Family("nomic-ai/nomic-embed-text", r"nomic-embed-text", _NOMIC, (("nomic_bert", 768, 12, 30528),)),
    Family(
        "intfloat/e5-small-v2", r"(?<![a-z0-9])e5-small-v2", _E5, (("bert", 384, 12, 30522),),
        ("encoder.layer.11.output.dense.weight", (
            -0.000914, -0.000737, 0.000242, -0.00071, 0.00205, 0.000718, -0.00555, 0.0000695, -0.016, -0.00143,
            0.00168, 0.0032, -0.00128, 0.000773, -0.000362, -0.00356, 0.000178, 0.00077, 0.000431, 0.000788,
            -0.00168, -0.00102, -0.000232, 0.0284,
        )),
    ),
    Family(
        "intfloat/e5", r"(?<![a-z0-9])e5-(small|base|large)(?!-instruct)", _E5,
        (("bert", 768, 12, 30522), ("bert", 1024, 24, 30522), ("bert", 384, 12, 250037),
         ("xlm-roberta", 768, 12, 250002), ("xlm-roberta", 1024, 24, 250002)),
    ),
)
# fmt: on


def known_prefixes(checkpoint: Checkpoint, window: int) -> tuple[tuple[str, str], str]:
    """The (query, document) prefixes and the reason for them. Refuses where it cannot tell."""
    names = _names(checkpoint)
    if any(re.search(r"e5-\w+-instruct", name) for name in names):
        raise _undecided(checkpoint, "is an instructed e5 model", ("Instruct: <task>\\nQuery: ", ""))
    for family in FAMILIES:
        if any(re.search(family.pattern, name) for name in names):
            return family.prefixes, f"its name or lineage is that of {family.name}"

    config = checkpoint.config
    sizes = (config.get("hidden_size", config.get("n_embd")), config.get("num_hidden_layers", config.get("n_layer")))
    shape = (config.get("model_type"), *sizes, config.get("vocab_size"))
    pretrained_only = any("MaskedLM" in str(name) for name in config.get("architectures", []))
    for family in (family for family in FAMILIES if shape in family.shapes):
        if family.sample:
            distance = _distance(checkpoint, *family.sample)
            if distance <= _SAME_MODEL:
                return family.prefixes, f"its weights are those of {family.name}, or tuned from them"
            if distance <= _RELATED_MODEL and not pretrained_only:
                raise _undecided(checkpoint, f"has weights close to those of {family.name}", family.prefixes)
        elif checkpoint.revision is None and window >= 512 and not pretrained_only:
            raise _undecided(checkpoint, f"has the shape of {family.name}", family.prefixes)
    return ("", ""), "none is declared or known"


def _names(checkpoint: Checkpoint) -> list[str]:
    """What the checkpoint is called, and what its config and its model card say it was made from."""
    path = checkpoint.folder
    own = path.parent.parent.name if path.parent.name == "snapshots" else path.name
    names = [checkpoint.name if checkpoint.revision else own, str(checkpoint.config.get("_name_or_path", ""))]
    if (path / "README.md").is_file():
        card = (path / "README.md").read_text(encoding="utf-8", errors="replace")
        names += re.findall(r"^base_model:(.*(?:\n\s*- .*)*)", card, re.MULTILINE)
    return [name.lower().replace("_", "-") for name in names]


def _distance(checkpoint: Checkpoint, name: str, sample: tuple[float, ...]) -> float:
    matrix = checkpoint.weights.root("model", "bert")[name]
    diagonal = np.diagonal(matrix.read(np.arange(len(sample))))
    return float(np.linalg.norm(diagonal - sample) / np.linalg.norm(sample))


def _undecided(checkpoint: Checkpoint, evidence: str, prefixes: tuple[str, str]) -> LatechunkError:
    return LatechunkError(
        f"{checkpoint.name} declares no prefixes but {evidence}, which needs them: give "
        f"--query-prefix '{prefixes[0]}' --document-prefix '{prefixes[1]}', or '' for both if it takes none"
    )
