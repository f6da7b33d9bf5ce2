"""Operations on rows, gathered so that one launch does several of them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from latechunk.backends.cuda.calls import ROW_MULTIPLE, Launch, Tensor, power_of_two
from latechunk.backends.cuda.kernels.transform import transform

STAGES = ("addend", "taps", "norm", "turns", "function", "factor")  # in the kernel's order
_TILE_VALUES = 2048


@dataclass(frozen=True)
class RunNorm:
    weight: Tensor | None
    bias: Tensor | None
    centre: bool
    epsilon: float


@dataclass(frozen=True)
class Pass:
    """A tensor, and the stages that it has yet to go through."""

    x: Tensor
    size: int | None = None  # of the runs of channels that the norm and rotary work on
    addend: Tensor | None = None
    total: Tensor | None = None  # where the sum is kept, if others read it
    taps: tuple[Tensor, int] | None = None  # and their count
    norm: RunNorm | None = None
    turns: Tensor | None = None
    function: str | None = None
    factor: tuple[Tensor, str | None] | None = None  # and its own function

    @property
    def stages(self) -> list[str]:
        return [stage for stage in STAGES if getattr(self, stage)]

    def accepts(self, stage: str, size: int | None) -> bool:
        in_order = all(STAGES.index(earlier) < STAGES.index(stage) for earlier in self.stages)
        # Convolution and rotary read neighbours from memory, where they have not been added to or convolved.
        stale = stage in ("taps", "turns") and (self.addend or self.taps)
        return in_order and size in (None, self.size or size) and not stale

    def head_arguments(self) -> tuple[tuple[Tensor | None, ...], dict[str, Hashable]]:
        """The tensors and constants of `normalise_and_turn`."""
        norm = self.norm or RunNorm(None, None, False, 0)
        constants = {"CENTRE": norm.centre, "EPSILON": norm.epsilon, "ROTATED": self.turns and self.turns.width}
        return (norm.weight, norm.bias, self.turns), dict(constants)

    def launch(self, out: Tensor, wide: Tensor | None) -> Launch:
        width, (tensors, constants) = self.x.width, self.head_arguments()
        size = self.size or math.gcd(width, 128)
        count = min(ROW_MULTIPLE, max(1, _TILE_VALUES // power_of_two(size)))
        (taps, lags), (factor, function) = self.taps or (None, 0), self.factor or (None, None)
        positions = Tensor("position", "i32") if taps or self.turns else None
        constants |= {"STRIDE": self.x.stride, "TAPS": lags, "FUNCTION": self.function, "FACTOR_FUNCTION": function}
        constants |= {"FACTOR_STRIDE": factor and factor.stride, "ADDEND_STRIDE": self.addend and self.addend.stride}
        constants |= {"WIDTH": width, "SIZE": size, "ROWS": count, "BLOCK": power_of_two(size)}
        tensors = (out, wide, self.total, self.x, positions, taps, factor, self.addend, *tensors)
        return Launch(transform, tensors, constants, lambda sizes: (sizes.rows // count * (width // size),))
