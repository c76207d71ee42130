"""Kernel values with Python's operators, so that a formula reads as one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType


def _operator(primitive: str, *, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda a, b: fn(primitive, b, a) if reflected else fn(primitive, a, b)


@dataclass(frozen=True)
class Term:
    builder: Builder
    value: SSAValue

    __add__, __sub__, __mul__, __truediv__ = _operator("add"), _operator("sub"), _operator("mul"), _operator("div")
    __rsub__, __rtruediv__ = _operator("sub", reflected=True), _operator("div", reflected=True)
    __lt__, __gt__, __or__ = _operator("lt"), _operator("gt"), _operator("or")

    def __abs__(self) -> Term:
        return fn("abs", self)

    def constant(self, number: float) -> Term:
        return Term(self.builder, self.builder.constant(number, dtype_of(self.value), shape_of(self.value)))

    def to(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.cast(self.value, dtype))

    def bits_as(self, kind: str) -> Term:
        dtype = DType(f"{kind}{8 * dtype_of(self.value).numpy.itemsize}")
        return Term(self.builder, self.builder.cast(self.value, dtype, "bitcast"))


def fn(primitive: str, *operands: Term | float) -> Term:
    builder = next(operand.builder for operand in operands if isinstance(operand, Term))
    return Term(builder, builder.apply(primitive, *(x.value if isinstance(x, Term) else x for x in operands)))


def signbit(x: Term) -> Term:
    return x.bits_as("i") < 0


def copysign(x: Term, sign: Term) -> Term:
    return fn("select", signbit(sign), fn("neg", abs(x)), abs(x))
