"""What an architecture's `build` returns."""

from dataclasses import dataclass

from latechunk_export.network import Network
from latechunk_export.tensors import Tensor


@dataclass(frozen=True)
class Encoder:
    network: Network
    position_limit: int
    # Only where queries run on other weights than documents.
    query_network: Network | None = None

    # What the family itself fixes of the recipe.
    prefixes: tuple[str, str] | None = None  # query, document
    mean_pooled: bool = False
    separator: str | None = None
    projection: Tensor | None = None
    native_int8: bool = False
    # The vendor's own code makes the vector: no special tokens are added, the document prefix is
    # plain text, and sentence-transformers modules are not read.
    vendor_recipe: bool = False
    fp16_safe: bool = True
