"""MLIR's `arith` and `math`, which Triton's IR uses too, and how they correspond to the primitives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

_MATH = ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "atan", "erf", "floor", "ceil", "trunc")
ON_FLOATS = {
    **{name: f"arith.{name}f" for name in ("add", "sub", "mul", "div", "rem", "neg", "minimum", "maximum")},
    **{name: f"math.{name}" for name in _MATH},
    "min": "arith.minnumf",
    "max": "arith.maxnumf",
    "abs": "math.absf",
    "pow": "math.powf",
}
ON_INTEGERS = {
    **{name: f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{name: f"arith.{name}si" for name in ("div", "rem", "min", "max", "shr")},
    **{f"u{name}": f"arith.{name}ui" for name in ("div", "rem", "min", "max", "shr")},
    "abs": "math.absi",
    "pow": "math.ipowi",
}
PRIMITIVES = {operation: name for table in (ON_FLOATS, ON_INTEGERS) for name, operation in table.items()}
_ON_ONE_BIT = {"add": "xor", "sub": "xor", "mul": "and", "max": "and", "min": "or"}
"""Read as signed, a set bit is -1."""
_CONVERSIONS = {
    **{f"arith.{name}": "cast" for name in ("extsi", "trunci", "sitofp", "fptosi", "extf", "truncf", "index_cast")},
    **{f"arith.{name}": "ucast" for name in ("extui", "uitofp", "index_castui")},
    "arith.fptoui": "cast_to_unsigned",
    "arith.bitcast": "bitcast",
}
_ROUNDED_DIVISIONS = ("arith.ceildivsi", "arith.floordivsi", "arith.ceildivui")
_OTHERS = ("arith.select", "arith.cmpi", "arith.cmpf", "math.fma", "math.fpowi")
OPERATIONS = frozenset({*PRIMITIVES, *_CONVERSIONS, *_ROUNDED_DIVISIONS, *_OTHERS})
# As MLIR numbers them. Float predicates n and 15 - n are each other's negation.
_INTEGER_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "ult", "ule", "ugt", "uge")
_ORDERED_PREDICATES = {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le"}
_UNORDERED_NOT_EQUAL = 13


def compute(
    build: Builder, name: str, operands: Sequence[SSAValue], dtype: DType, attributes: Mapping[str, Any]
) -> SSAValue:
    """One of `OPERATIONS`, on operands of one shape, with a result of `dtype`."""
    if primitive := PRIMITIVES.get(name):
        return build.apply(_ON_ONE_BIT.get(primitive, primitive) if dtype is DType.BOOL else primitive, *operands)
    if name in _CONVERSIONS:
        return _convert(build, operands[0], dtype, _CONVERSIONS[name])
    if name in _ROUNDED_DIVISIONS:
        return _divide_rounding(build, *operands, upwards="ceil" in name, signed=name.endswith("si"))
    match name:
        case "arith.cmpi":
            predicate = _INTEGER_PREDICATES[attributes["predicate"]]
            is_reversed = dtype_of(operands[0]) is DType.BOOL and predicate in ("lt", "le", "gt", "ge")
            return build.apply(predicate, *(reversed(operands) if is_reversed else operands))
        case "arith.cmpf":
            return _compare_floats(build, attributes["predicate"], *operands)
        case "math.fma":
            a, b, c = (build.cast(each, DType.F64 if dtype is DType.F64 else DType.F32) for each in operands)
            return build.cast(build.apply("add", build.apply("mul", a, b), c), dtype)
        case "math.fpowi":
            return build.apply("pow", operands[0], build.cast(operands[1], dtype))
    assert name == "arith.select"
    return build.apply("select", *operands)


def _convert(build: Builder, value: SSAValue, dtype: DType, primitive: str) -> SSAValue:
    if dtype is DType.BOOL and not dtype_of(value).is_float:
        return build.apply("ne", build.apply("and", value, 1), 0)
    result = build.cast(value, dtype, primitive)
    return build.apply("neg", result) if dtype_of(value) is DType.BOOL and primitive == "cast" else result


def _divide_rounding(build: Builder, a: SSAValue, b: SSAValue, *, upwards: bool, signed: bool) -> SSAValue:
    """The truncated quotient, moved by one where it is not exact and was cut the other way."""
    rest = build.apply("rem" if signed else "urem", a, b)
    moves = build.apply("ne", rest, 0)
    if signed:
        moves = build.apply("and", moves, build.apply("ge" if upwards else "lt", build.apply("xor", rest, b), 0))
    quotient = build.apply("div" if signed else "udiv", a, b)
    return build.apply("add" if upwards else "sub", quotient, build.cast(moves, dtype_of(a)))


def _compare_floats(build: Builder, number: int, a: SSAValue, b: SSAValue) -> SSAValue:
    if number == _UNORDERED_NOT_EQUAL:
        return build.apply("ne", a, b)
    match ordered := min(number, 15 - number):
        case 0:
            result = build.constant(0, DType.BOOL, shape_of(a))
        case 6:
            result = build.apply("or", build.apply("lt", a, b), build.apply("gt", a, b))
        case 7:
            result = build.apply("and", build.apply("eq", a, a), build.apply("eq", b, b))
        case _:
            result = build.apply(_ORDERED_PREDICATES[ordered], a, b)
    return result if number == ordered else build.apply("xor", result, 1)
