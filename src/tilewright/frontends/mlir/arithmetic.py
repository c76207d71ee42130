"""The operations of `arith` and `math`, and how they correspond to the primitives, in both directions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tilewright.frontends.mlir.parsing import Op, Refusal
from tilewright.ir.builder import Builder, constant_of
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
_CONVERSIONS = {
    **dict.fromkeys(("extsi", "trunci", "sitofp", "fptosi", "extf", "truncf", "index_cast"), "cast"),
    **dict.fromkeys(("extui", "uitofp", "index_castui"), "ucast"),
    "fptoui": "cast_to_unsigned",
    "bitcast": "bitcast",
}
# As MLIR numbers them. Float predicates n and 15 - n are each other's negation.
_INTEGER_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "ult", "ule", "ugt", "uge")
_ORDERED_PREDICATES = {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le"}


def compute(build: Builder, op: Op, operands: Sequence[SSAValue]) -> SSAValue:
    """The operands have one shape."""
    name, dtype = op.name.partition(".")[2], op.results[0].dtype
    if name in ("divui", "remui", "ceildivui") and op.results[0].type == "index":
        name = name.replace("ui", "si")  # An index that is read as unsigned is not negative.
    if primitive := PRIMITIVES.get(f"{op.name.partition('.')[0]}.{name}"):
        on_bits = {"add": "xor", "sub": "xor", "mul": "and"} if dtype is DType.BOOL else {}
        return build.apply(on_bits.get(primitive, primitive), *operands)
    if name in _CONVERSIONS:
        return convert(build, operands[0], dtype, _CONVERSIONS[name])
    match name, operands:
        case "select", _:
            known = constant_of(operands[0])
            return build.apply("select", *operands) if known is None else operands[1 if known else 2]
        case "cmpi", _:
            return build.apply(_INTEGER_PREDICATES[op.attributes["predicate"]], *operands)
        case "cmpf", [a, b]:
            return _compare_floats(build, op.attributes["predicate"], a, b)
        case "ceildivsi" | "floordivsi" | "ceildivui", [a, b]:
            prefix, upwards = "u" * name.endswith("ui"), name.startswith("ceil")
            rest = build.apply(f"{prefix}rem", a, b)
            alike = build.apply("ge", build.apply("xor", rest, b), 0) if not prefix else build.apply("eq", b, b)
            moves = build.apply("and", build.apply("ne", rest, 0), alike if upwards else build.apply("xor", alike, 1))
            return build.apply("add" if upwards else "sub", build.apply(f"{prefix}div", a, b), build.cast(moves, dtype))
        case "fma", [a, b, c]:
            a, b, c = (build.cast(each, DType.F64 if dtype is DType.F64 else DType.F32) for each in (a, b, c))
            return build.cast(build.apply("add", build.apply("mul", a, b), c), dtype)
        case "fpowi", [a, b]:
            return build.apply("pow", a, build.cast(b, dtype))
    raise Refusal(f"`{op.name}`", "docs/mlir.md lists the operations that are")


def convert(build: Builder, value: SSAValue, dtype: DType, primitive: str) -> SSAValue:
    if dtype is DType.BOOL and not dtype_of(value).is_float:
        return build.apply("ne", build.apply("and", value, 1), 0)
    result = build.cast(value, dtype, primitive)
    return build.apply("neg", result) if dtype_of(value) is DType.BOOL and primitive == "cast" else result


def _compare_floats(build: Builder, number: int, a: SSAValue, b: SSAValue) -> SSAValue:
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
