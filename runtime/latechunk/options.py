"""The settings of one embedding call, checked and with the model's defaults filled in."""

from dataclasses import dataclass, replace
from typing import TypedDict

from latechunk.bundle import Bundle
from latechunk.errors import LatechunkError, check_choice, check_integer
from latechunk.text.recipe import Recipe
from latechunk.vectors import DTYPES

CONTEXTS = ("auto", "blend", "late", "none")
DEFAULT_CHUNK_SIZE = 128
DEFAULT_OVERLAP = 512
SMALLEST_WINDOW = 8
_BLEND_WINDOW, _BLEND_WINDOW_CHUNKS = 512, 4


class Settings(TypedDict, total=False):
    """The keywords of `embed`, `stream` and `plan`. `docs/python.md` describes them."""

    dtype: str
    dimensions: int | None
    context: str
    chunk_size: int
    window: int | None
    overlap: int | None
    headings: bool


@dataclass(frozen=True)
class Options:
    dtype: str
    dimensions: int
    context: str
    chunk_size: int
    window: int
    overlap: int
    headings: bool

    @property
    def columns(self) -> int:
        """The width of a stored vector."""
        return self.dimensions // 8 if self.dtype == "ubinary" else self.dimensions

    def for_chunks_alone(self, recipe: Recipe) -> "Options":
        """In a blend, a short window limits the context, and a chunk alone is still read whole."""
        if self.context != "blend" or self.window >= recipe.window:
            return self
        return replace(self, window=recipe.window, overlap=_default_overlap(recipe.window))


def _default_overlap(window: int) -> int:
    return min(DEFAULT_OVERLAP, window // 4)


def resolve_options(
    bundle: Bundle,
    dtype: str = "float32",
    dimensions: int | None = None,
    context: str = "auto",
    chunk_size: int = DEFAULT_CHUNK_SIZE,
    window: int | None = None,
    overlap: int | None = None,
    headings: bool = False,
) -> Options:
    recipe, full = bundle.recipe, bundle.program.dimensions
    check_choice("dtype", dtype, DTYPES)
    check_choice("context", context, CONTEXTS)
    dimensions = check_integer("dimensions", full if dimensions is None else dimensions, 1, full)
    if dtype == "ubinary" and dimensions % 8:
        raise LatechunkError(f"ubinary packs 8 dimensions a byte, so dimensions cannot be {dimensions}")
    chunk_size = check_integer("chunk_size", chunk_size, 1)
    if context == "auto":  # a separator means that the model was trained on context
        context = "blend" if recipe.separator is None else "late"
    if window is None:
        nearby = max(_BLEND_WINDOW, _BLEND_WINDOW_CHUNKS * chunk_size)
        window = min(recipe.window, nearby) if context == "blend" else recipe.window
    window = check_integer("window", window, SMALLEST_WINDOW, recipe.position_limit)
    overlap = _default_overlap(window) if overlap is None else overlap
    return Options(
        dtype=dtype,
        dimensions=dimensions,
        context=context,
        chunk_size=chunk_size,
        window=window,
        overlap=check_integer("overlap", overlap, 0, window - 1),
        headings=bool(headings),
    )
