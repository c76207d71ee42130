"""A builder that undoes what C's conversions add: widening before an address or a test, and truth held in an `int`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, Operand, constant_of
from tilewright.ir.dialect import dtype_of
from tilewright.ir.dtypes import DType
from tilewright.ir.primitives import COMPARISONS

_EXTENSIONS = ("cast", "ucast")
_MODULAR = ("add", "sub", "mul", "and", "or", "xor")
"""The low bits of these results depend only on the low bits of the operands."""
_NARROWING_DEPTH = 6
_OPPOSITES = {"eq": "ne", "lt": "ge", "le": "gt", "ult": "uge", "ule": "ugt"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def applied(value: SSAValue) -> tuple[str, Sequence[SSAValue]]:
    """The primitive and the inputs that make a value, if any do."""
    return (op.primitive.data, op.inputs) if isinstance(op := value.owner, tw.ApplyOp) else ("", ())


def width(dtype: DType) -> int:
    return 1 if dtype is DType.BOOL else 8 * dtype.numpy.itemsize


def unextended(value: SSAValue) -> tuple[str, SSAValue]:
    """The narrower integer that a value is an extension of, with the primitive that extends it."""
    primitive, inputs = applied(value)
    if primitive in _EXTENSIONS and not (dtype_of(value).is_float or dtype_of(inputs[0]).is_float):
        return (primitive, inputs[0]) if width(dtype_of(inputs[0])) < width(dtype_of(value)) else ("", value)
    return "", value


def fits_int(value: SSAValue) -> bool:
    """Whether a 64-bit value is the sign extension of its low 32 bits."""
    if (number := constant_of(value)) is not None:
        return abs(number) < 1 << 30
    primitive, source = unextended(value)
    return primitive == "cast" or (primitive == "ucast" and width(dtype_of(source)) < 32)


@dataclass
class Folder(Builder):
    """Constants go to the top of `entry`, once each, so that equal constants are the same value."""

    entry: Block = field(kw_only=True)
    _constants: dict[tuple[str, DType], SSAValue] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        for op in itertools.takewhile(lambda op: isinstance(op, tw.ConstantOp), self.entry.ops):
            self._constants[repr(constant_of(op.results[0])), dtype_of(op.results[0])] = op.results[0]

    def constant(self, number: float, dtype: DType, shape: Sequence[int] = ()) -> SSAValue:
        if not dtype.is_float:
            low, high = dtype.limits
            number = (int(number) - low) % (high - low + 1) + low
        key = (repr(float(number) if dtype.is_float else number), dtype)
        if key not in self._constants:
            self._constants[key] = Builder(self.entry, self.location, self.entry.first_op).constant(number, dtype)
        return self._constants[key]

    def truth(self, holds: bool) -> SSAValue:
        return self.constant(holds, DType.BOOL)

    def negate(self, value: SSAValue) -> SSAValue:
        return self.apply("xor", value, 1)

    def apply(self, primitive: str, *operands: Operand, dtype: DType | None = None) -> SSAValue:
        kind = dtype_of(next(operand for operand in reversed(operands) if isinstance(operand, SSAValue)))
        inputs = [each if isinstance(each, SSAValue) else self.constant(each, kind) for each in operands]
        folded = None
        if primitive == "select":
            folded = self._select(*inputs)
        elif kind.is_float or all(constant_of(value) is not None for value in inputs):
            pass
        elif primitive in _EXTENSIONS and dtype and not dtype.is_float:
            folded = self._resize(primitive, inputs[0], dtype)
        elif primitive in COMPARISONS:
            folded = self._compare(primitive, *inputs)
        elif len(inputs) == 2:
            folded = self._binary(primitive, *inputs)
        return folded or super().apply(primitive, *inputs, dtype=dtype)

    def total(self, terms: Sequence[tuple[SSAValue, int]], constant: int = 0, dtype: DType = DType.I32) -> SSAValue:
        """A sum of multiples."""
        result = self.constant(0, dtype)
        for value, factor in sorted(terms, key=lambda term: term[1] < 0):
            result = self.apply("sub" if factor < 0 else "add", result, self.apply("mul", value, abs(factor)))
        return self.apply("add", result, constant)

    def divide_exactly(self, value: SSAValue, divisor: int) -> SSAValue:
        """Divide a multiple of `divisor`, made without overflow."""
        primitive, inputs = applied(value)
        if primitive == "mul" and (factor := constant_of(inputs[1])) is not None and factor % divisor == 0:
            return self.apply("mul", inputs[0], factor // divisor)
        if divisor.bit_count() == 1:
            return self.apply("shr", value, divisor.bit_length() - 1)
        return self.apply("div", value, divisor)

    def _resize(self, primitive: str, value: SSAValue, dtype: DType) -> SSAValue | None:
        if width(dtype) < width(dtype_of(value)):
            return self._narrow(value, dtype, _NARROWING_DEPTH)
        inner, source = unextended(value)
        return self.cast(source, dtype, inner) if inner in ("ucast", primitive) else None

    def _narrow(self, value: SSAValue, dtype: DType, depth: int) -> SSAValue:
        extension, source = unextended(value)
        if extension:
            return self.cast(source, dtype, extension)
        primitive, inputs = applied(value)
        if depth and dtype is DType.I32:
            shifts = primitive == "shl" and constant_of(inputs[1]) in range(32)
            if primitive in _MODULAR or shifts:
                return self.apply(primitive, *(self._narrow(each, dtype, depth - 1) for each in inputs))
            if primitive == "select":
                return self.apply(primitive, inputs[0], *(self._narrow(each, dtype, depth - 1) for each in inputs[1:]))
        return Builder.apply(self, "cast", value, dtype=dtype)

    def _compare(self, primitive: str, left: SSAValue, right: SSAValue) -> SSAValue | None:
        if dtype_of(left) is DType.I64 and fits_int(left) and fits_int(right):
            return self.apply(primitive, self.cast(left, DType.I32), self.cast(right, DType.I32))
        source, number = unextended(left)[1], constant_of(right)
        if primitive in ("eq", "ne") and dtype_of(source) is DType.BOOL and number in (0, 1):
            return source if (primitive == "eq") == (number == 1) else self.negate(source)
        return None

    def _select(self, condition: SSAValue, then: SSAValue, otherwise: SSAValue) -> SSAValue | None:
        if (known := constant_of(condition)) is not None or then is otherwise:
            return then if known else otherwise
        if dtype_of(then) is DType.BOOL:
            if (number := constant_of(otherwise)) is not None:
                return self.apply("or", self.negate(condition), then) if number else self.apply("and", condition, then)
            if (number := constant_of(then)) is not None:
                if number:
                    return self.apply("or", condition, otherwise)
                return self.apply("and", self.negate(condition), otherwise)
        return None

    def _binary(self, primitive: str, left: SSAValue, right: SSAValue) -> SSAValue | None:
        if primitive in _MODULAR and primitive != "sub" and constant_of(left) is not None:
            return self.apply(primitive, right, left)
        number, (inner, inputs) = constant_of(right), applied(left)
        if number is None:
            return self.constant(0, dtype_of(left)) if primitive == "sub" and left is right else None
        if number == 0 and primitive in ("mul", "and", "or", "xor", "shl", "shr", "ushr"):
            return right if primitive in ("mul", "and") else left
        if dtype_of(left) is DType.BOOL:
            if primitive == "xor" and inner == "xor" and constant_of(inputs[1]) == 1:
                return inputs[0]
            has_opposite = inner in _OPPOSITES and (inner in ("eq", "ne") or not dtype_of(inputs[0]).is_float)
            if primitive == "xor" and has_opposite:
                return self.apply(_OPPOSITES[inner], *inputs)
            return right if primitive == "or" else None
        if primitive == "sub":
            return self.apply("add", left, -number)
        earlier = constant_of(inputs[1]) if len(inputs) == 2 else None
        if earlier is not None and primitive == inner and primitive in ("add", "mul"):
            return self.apply(primitive, inputs[0], earlier + number if primitive == "add" else earlier * number)
        return None
