"""The kernel IR's primitives in the fabric's operations.

A float of fewer than 32 bits is held as its bits, in an integer. It is widened for each operation and rounded after it.
"""

from __future__ import annotations

import math

import numpy as np

from tilewright.cgra.loops.values import FALSE, Value, cast, constant, make, multiply_high, select, width, word
from tilewright.ir.dtypes import DType

_SAME_WIDTH = {DType.F32: DType.I32, DType.F64: DType.I64}
_FRACTION, _BIAS, _INFINITY = 23, 127, 0x7F80_0000
"""Of a 32-bit float."""


def bits_type(dtype: DType) -> DType:
    return DType(f"i{width(dtype)}") if dtype.is_float else dtype


def held_type(dtype: DType) -> DType:
    return bits_type(dtype) if width(dtype) < 32 else dtype


def computed_type(dtype: DType) -> DType:
    return dtype if held_type(dtype) is dtype else DType.F32


def literal(number: float, dtype: DType) -> Value:
    if (held := held_type(dtype)) is dtype:
        return constant(number, dtype)
    with np.errstate(over="ignore"):
        return word(int(np.array(number).astype(dtype.numpy).view(held.numpy)), held)


def applied(name: str, dtype: DType, operands: list[Value], types: list[DType]) -> Value:
    """`types` are the operands' in the IR, and `dtype` the result's."""
    if name in ("select", "bitcast"):
        return _primitive(name, held_type(dtype), *operands)
    return rounded(_primitive(name, computed_type(dtype), *map(widened, operands, types)), dtype)


def _format(dtype: DType) -> tuple[int, int, int]:
    """The bits of the fraction, the exponent's bias, and the bits of the largest number."""
    info = dtype.finfo
    return info.nmant, 1 - info.minexp, literal(float(info.max), dtype).span[0]


def widened(value: Value, dtype: DType) -> Value:
    if held_type(dtype) is dtype:
        return value
    (fraction, bias, largest), bits, sign = _format(dtype), cast(value, DType.I32), 1 << width(dtype) - 1
    if bias == _BIAS:
        return cast(make("shl", bits, _FRACTION - fraction), DType.F32)
    size = make("and", bits, sign - 1)
    moved = make("shl", size, _FRACTION - fraction)
    scaled = cast(make("fmul", cast(moved, DType.F32), constant(2.0 ** (_BIAS - bias), DType.F32)), DType.I32)
    unsigned = select(make("lt", size, largest + 1), scaled, make("or", moved, _INFINITY))
    return cast(make("or", unsigned, make("and", bits, 1 << 31)), DType.F32)


def rounded(value: Value, dtype: DType) -> Value:
    """To the nearest, and to the even one of two."""
    if (held := held_type(dtype)) is dtype:
        return value
    (fraction, bias, largest), bits, sign = _format(dtype), cast(value, DType.I32), 1 << width(dtype) - 1
    size, dropped = make("and", bits, (1 << 31) - 1), _FRACTION - fraction
    nudge = make(
        "add", make("and", make("shr", size, dropped), 1), (1 << dropped - 1) - 1 - (_BIAS - bias << _FRACTION)
    )
    result = make("min", make("shr", make("add", size, nudge), dropped), largest + 1)
    if bias != _BIAS:  # A sum with this number has the subnormal's bits at its low end.
        anchor = constant(2.0 ** (1 - bias + dropped), DType.F32)
        tiny = make("sub", cast(make("fadd", cast(size, DType.F32), anchor), DType.I32), cast(anchor, DType.I32))
        result = select(make("lt", size, _BIAS + 1 - bias << _FRACTION), tiny, result)
    result = select(make("lt", size, _INFINITY + 1), result, word(sign - 1, DType.I32))
    return cast(make("or", result, make("and", make("shr", bits, 32 - width(dtype)), sign)), held)


def _unsigned(value: Value, dtype: DType) -> Value:
    return make("and", cast(value, dtype), (1 << min(width(value.dtype), width(dtype))) - 1)


def _convert(name: str, dtype: DType, a: Value) -> Value:
    if name == "bitcast" or a.dtype is dtype:
        return cast(a, dtype)
    if dtype is DType.BOOL:
        return ~make("feq" if a.dtype.is_float else "eq", a, 0)
    if a.dtype.is_float:
        wide = "ftou" if name == "cast_to_unsigned" and dtype is DType.I64 else "ftoi"
        return make("fcast", a, dtype=dtype) if dtype.is_float else cast(make(wide, a, dtype=DType.I64), dtype)
    if name != "ucast":
        return make("itof", a, dtype=dtype) if dtype.is_float else cast(a, dtype)
    if dtype.is_float:
        return make("utof" if a.dtype is DType.I64 else "itof", _unsigned(a, DType.I64), dtype=dtype)
    return _unsigned(a, dtype)


def _primitive(name: str, dtype: DType, a: Value, b: Value = FALSE, c: Value = FALSE) -> Value:
    """One of `ir.primitives` in the fabric's operations."""
    if name in ("cast", "ucast", "cast_to_unsigned", "bitcast"):
        return _convert(name, dtype, a)
    if name == "select":
        return select(a, b, c)
    if name.endswith(("gt", "ge")):
        return _primitive(name.replace("g", "l"), dtype, b, a)
    if name == "ne":
        return ~_primitive("eq", dtype, a, b)
    if a.dtype.is_float:
        return _float_primitive(name, a, b)
    if a.dtype is DType.BOOL and name not in ("and", "or", "xor"):
        wide = _primitive(name, DType.I32, cast(a, DType.I32), cast(b, DType.I32))
        return ~make("xor", a, b) if name == "eq" else _convert("cast", DType.BOOL, wide)
    match name:
        case "le" | "ule":
            return ~make(name.replace("le", "lt"), b, a)
        case "neg":
            return make("sub", word(0, dtype), a)
        case "abs":
            return make("max", a, make("sub", word(0, dtype), a))
        case "umulhi":
            return multiply_high(a, b)
    return make(name.removesuffix("imum"), a, b)


def _float_primitive(name: str, a: Value, b: Value) -> Value:
    kind, sign = _SAME_WIDTH[a.dtype], 1 << width(a.dtype) - 1
    match name:
        case "neg" | "abs":
            return cast(
                make("xor", cast(a, kind), sign) if name == "neg" else make("and", cast(a, kind), sign - 1), a.dtype
            )
        case "rsqrt":
            return make("fdiv", constant(1, a.dtype), make("fsqrt", a))
        case "minimum" | "maximum":
            return select(
                make("feq", a, a) & make("feq", b, b), make(f"f{name[:3]}", a, b), constant(math.nan, a.dtype)
            )
    return make(f"f{name}", a) if b is FALSE else make(f"f{name}", a, b)
