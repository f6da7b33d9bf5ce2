"""A small vector language on llvmlite. Running a Python function on these objects emits its code.

Python loops unroll; `for i in code.range(n)` emits a real loop. A number or a scalar that meets a vector
is broadcast.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir

F32, POINTER = ir.FloatType(), ir.PointerType()
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))

type Number = Value | int | float
type Index = Value | int


def vector(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


class Value:
    def __init__(self, code: "Code", value: ir.Value) -> None:
        self.code, self.ir = code, value
        self.lanes: int = getattr(value.type, "count", 1)
        self.element = getattr(value.type, "element", value.type)

    def like(self, other: Number) -> "Value":
        return (
            other.broadcast(self.lanes)
            if isinstance(other, Value)
            else self.code.constant(other, self.element, self.lanes)
        )

    def _pair(self, other: Number) -> tuple[ir.Value, ir.Value]:
        wide = self.broadcast(other.lanes) if isinstance(other, Value) and self.lanes == 1 else self
        return wide.ir, wide.like(other).ir

    def _binary(self, on_floats: str, on_integers: str, other: Number) -> "Value":
        emit = getattr(self.code.builder, on_floats if self.element == F32 else on_integers)
        return Value(self.code, emit(*self._pair(other)))

    def _compare(self, relation: str, other: Number) -> "Value":
        builder = self.code.builder
        emit = builder.fcmp_ordered if self.element == F32 else builder.icmp_signed
        return Value(self.code, emit(relation, *self._pair(other)))

    def __add__(self, other: Number) -> "Value":
        return self._binary("fadd", "add", other)

    def __sub__(self, other: Number) -> "Value":
        return self._binary("fsub", "sub", other)

    def __mul__(self, other: Number) -> "Value":
        return self._binary("fmul", "mul", other)

    def __truediv__(self, other: Number) -> "Value":
        """Whole numbers round toward zero."""
        return self._binary("fdiv", "sdiv", other)

    def __mod__(self, other: Index) -> "Value":
        return self._binary("frem", "srem", other)

    def __and__(self, other: Index) -> "Value":
        return self._binary("", "and_", other)

    def __or__(self, other: Index) -> "Value":
        return self._binary("", "or_", other)

    def __lshift__(self, other: int) -> "Value":
        return self._binary("", "shl", other)

    def __rshift__(self, other: int) -> "Value":
        return self._binary("", "lshr", other)

    def __lt__(self, other: Number) -> "Value":
        return self._compare("<", other)

    def __gt__(self, other: Number) -> "Value":
        return self._compare(">", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def where(self, condition: "Value", otherwise: Number) -> "Value":
        return Value(self.code, self.code.builder.select(condition.ir, self.ir, self.like(otherwise).ir))

    def at_least(self, bound: Number) -> "Value":
        """Like `at_most`, this keeps a NaN."""
        return self.like(bound).where(self < bound, self)

    def at_most(self, bound: Number) -> "Value":
        return self.like(bound).where(self > bound, self)

    def fma(self, factor: Number, addend: Number) -> "Value":
        return self.intrinsic("fma", factor, addend)

    def intrinsic(self, name: str, *others: Number) -> "Value":
        suffix = "f32" if self.lanes == 1 else f"v{self.lanes}f32"
        return self.code.call(f"llvm.{name}.{suffix}", self.ir.type, self, *map(self.like, others))

    def pinned(self) -> "Value":
        """The same value, in a vector register, with no later load moved ahead of it. This emits no instruction."""
        signature = ir.FunctionType(self.ir.type, [self.ir.type])
        return Value(self.code, self.code.builder.asm(signature, "", "=x,0", [self.ir], side_effect=True))

    def bits(self, element: ir.Type, lanes: int | None = None) -> "Value":
        """The same bits as another type."""
        return Value(self.code, self.code.builder.bitcast(self.ir, vector(element, lanes or self.lanes)))

    def to(self, element: ir.Type) -> "Value":
        """A whole number as a float, or cut to fewer bits."""
        emit = self.code.builder.sitofp if element == F32 else self.code.builder.trunc
        return Value(self.code, emit(self.ir, vector(element, self.lanes)))

    def broadcast(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        empty = ir.Constant(ir.VectorType(self.element, lanes), ir.Undefined)
        return Value(self.code, self.code.builder.insert_element(empty, self.ir, I32(0))).shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int]) -> "Value":
        builder = self.code.builder
        if len(lanes) == 1:
            return Value(self.code, builder.extract_element(self.ir, I32(lanes[0]))) if self.lanes > 1 else self
        return Value(
            self.code,
            builder.shuffle_vector(self.ir, self.ir, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))),
        )

    def fold(self, combine: Any) -> "Value":
        """All lanes combined into a scalar."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        folded = combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half))).fold(combine)
        return combine(folded, self.shuffle([2 * half])) if self.lanes % 2 else folded


class Pointer:
    def __init__(self, code: "Code", value: ir.Value, element: ir.Type) -> None:
        self.code, self.ir, self.element = code, value, element

    def __add__(self, index: Index) -> "Pointer":
        moved = self.code.builder.gep(self.ir, [self.code.index(index).ir], source_etype=self.element)
        return Pointer(self.code, moved, self.element)

    def of(self, element: ir.Type) -> "Pointer":
        return Pointer(self.code, self.ir, element)

    def load(self, index: Index = 0, lanes: int = 1) -> Value:
        return Value(self.code, self.code.builder.load((self + index).ir, align=1, typ=vector(self.element, lanes)))

    def __getitem__(self, index: Index) -> Value:
        return self.load(index)

    def __setitem__(self, index: Index, value: Value) -> None:
        self.code.builder.store(value.ir, (self + index).ir, align=1)

    def prefetch(self) -> None:
        """Into the second-level cache."""
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self, *(self.code.constant(n, I32) for n in (0, 2, 1)))


class Variable:
    """A value that a loop or a branch changes. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._code, self._type = initial.code, initial.ir.type
        self._slot = initial.code.stack(self._type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot.ir, typ=self._type))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.ir, self._slot.ir)


class Code:
    """The body of one function, all of whose parameters are 64-bit whole numbers."""

    def __init__(self, module: ir.Module, name: str, parameters: int) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * parameters), name)
        self._entry = ir.IRBuilder(function.append_basic_block())
        self._start = function.append_basic_block()
        self.builder = ir.IRBuilder(self._start)
        self.parameters = [Value(self, argument) for argument in function.args]

    def finish(self) -> None:
        self._entry.branch(self._start)
        self.builder.ret_void()

    def stack(self, element: ir.Type, count: int = 1) -> Pointer:
        slot = self._entry.alloca(element, count if count > 1 else None)
        slot.type = POINTER
        return Pointer(self, slot, element)

    def constant(self, value: float | Sequence[float], element: ir.Type = F32, lanes: int = 1) -> Value:
        if isinstance(value, Sequence):
            return Value(self, ir.Constant(ir.VectorType(element, len(value)), list(value)))
        return self.constant([value] * lanes, element) if lanes > 1 else Value(self, ir.Constant(element, value))

    def index(self, value: Index) -> Value:
        return value if isinstance(value, Value) else self.constant(value, I64)

    def pointer(self, address: Value, element: ir.Type) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.ir, POINTER), element)

    def call(self, name: str, result: ir.Type, *arguments: Value | Pointer) -> Value:
        module, values = self.builder.module, [argument.ir for argument in arguments]
        function = module.globals.get(name) or ir.Function(
            module, ir.FunctionType(result, [v.type for v in values]), name
        )
        return Value(self, self.builder.call(function, values))

    def when(self, condition: Value) -> AbstractContextManager[object]:
        return self.builder.if_then(condition.ir)

    def repeat(self, condition: Any) -> Iterator[None]:
        """A loop that runs while `condition()` holds."""
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def range(self, stop: Index, start: Index = 0, step: int = 1) -> Iterator[Value]:
        counter = Variable(self.index(start))
        for _ in self.repeat(lambda: counter.value < stop):
            yield counter.value
            counter.value += step

    def runs(self, total: int, size: int) -> Iterator[tuple[Value, int]]:
        """(start, length) of runs that cover `total`: a loop over those of `size`, then the remainder."""
        whole = total - total % size
        if whole:
            for start in self.range(whole, step=size):
                yield start, size
        if total % size:
            yield self.index(whole), total % size
