"""The instructions that this processor has, and the four kinds of dot product built on them."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Literal

from llvmlite import binding, ir

from latechunk.backends.cpu.language import F32, I16, Value
from latechunk.errors import LatechunkError, check_choice

# Every operand is a 32-bit word: one fp32, two bf16 or int16, or four int8.
type Format = Literal["fp32", "bf16", "int16", "int8"]
VALUE_BYTES: dict[Format, int] = {"fp32": 4, "bf16": 2, "int16": 2, "int8": 1}
TILE_VECTORS = 3

_AVX2 = frozenset({"avx2", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_LEVELS = {"avx2": _AVX2, "avx512": _AVX512, "native": _AVX512 | {"avx512vnni", "avx512bf16", "avxvnni"}}


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM's type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_BF16 = _BFloat()


@dataclass(frozen=True)
class Processor:
    features: frozenset[str]

    @classmethod
    def detect(cls) -> "Processor":
        """`LATECHUNK_CPU=avx2` or `avx512` leaves out newer instructions, as an older processor would."""
        check_choice("LATECHUNK_CPU", level := os.environ.get("LATECHUNK_CPU", "native"), _LEVELS)
        features = _host_features() & _LEVELS[level]
        if not features >= _AVX2:
            raise LatechunkError("the cpu back end needs an x86-64 processor with AVX2; use ort-cpu")
        return cls(features if features >= _AVX512 else features & (_AVX2 | {"avxvnni"}))

    @property
    def lanes(self) -> int:
        return 16 if "avx512f" in self.features else 8

    @property
    def vnni(self) -> bool:
        return ("avx512vnni" if self.lanes == 16 else "avxvnni") in self.features

    @property
    def tile_rows(self) -> int:
        """A product keeps `tile_rows` by `TILE_VECTORS` sums in registers, of which there are 32 or 16."""
        return 8 if self.lanes == 16 else 4

    def dot(self, form: Format, total: Value, left: Value, right: Value) -> Value:
        """`total` plus each lane's dot product of two words. int8 needs VNNI, and its `left` has 128 added."""
        code, lanes, bits = total.code, self.lanes, 32 * self.lanes
        if form == "fp32":
            return left.bits(F32).fma(right.bits(F32), total)
        if form == "bf16":
            pairs = (side.bits(_BF16, 2 * lanes) for side in (left, right))
            return code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.ir.type, total, *pairs)
        if self.vnni:
            instruction = "vpdpbusd" if form == "int8" else "vpdpwssd"
            return code.call(f"llvm.x86.avx512.{instruction}.{bits}", total.ir.type, total, left, right)
        assert form == "int16"
        name = "avx2.pmadd.wd" if lanes == 8 else "avx512.pmaddw.d.512"
        return total + code.call(
            f"llvm.x86.{name}", total.ir.type, *(side.bits(I16, 2 * lanes) for side in (left, right))
        )


@cache
def _host_features() -> frozenset[str]:
    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
