"""Rewrites an operation that a fabric lacks in terms of those that it has."""

from __future__ import annotations

from tilewright.cgra.loops.values import Value, cast, make, multiply_high, select, width, word
from tilewright.diagnostics import Location, UnsupportedError
from tilewright.ir.dtypes import DType
from tilewright.machine.fabric import Fabric

_LOW_BITS_SUFFICE = frozenset({"add", "sub", "mul", "and", "or", "xor", "select", "cast"})
_ON_UNSIGNED = {"lt": "ult", "shr": "ushr", "min": "umin", "max": "umax", "div": "udiv", "rem": "urem"}
_ON_UNSIGNED |= {name: name for name in ("eq", *_ON_UNSIGNED.values())}
_WORDS = {"fadd": "a floating-point sum", "fmul": "a floating-point product", "div": "a division", "rem": "a remainder"}


def fits_word(value: Value, fabric: Fabric) -> bool:
    """A 32-bit array keeps the low half of a 64-bit integer. This says whether that is all there is."""
    return -(1 << fabric.word_bits - 1) <= value.span[0] and value.span[1] < 1 << fabric.word_bits - 1


def too_wide(fabric: Fabric, location: Location | None) -> UnsupportedError:
    message = f"this needs 64-bit values, and {fabric.name} has {fabric.word_bits}-bit words"
    return UnsupportedError(message, location, hint="use `--machine fusion-fp`, or a narrower type")


def legalized(value: Value, fabric: Fabric, location: Location | None) -> Value | None:
    """An equal value that is nearer to what the fabric has, or nothing if it has this operation."""
    location = value.location or location
    if value.op != "cast" and value.op not in fabric.operations and (other := expanded(value)) is None:
        what = _WORDS.get(value.op, f"the operation `{value.op}`")
        hint = f"use `--machine fusion-fp`, or add `{value.op}` to `pe.operations` in a machine file"
        raise UnsupportedError(f"this loop needs {what}, which {fabric.name} lacks", location, hint=hint)
    if any(width(each.dtype) > fabric.word_bits for each in (value, *value.args)):
        if (narrow := _narrowed(value, fabric)) is None:
            raise too_wide(fabric, location)
        if narrow is not value:
            return narrow
    return None if value.op == "cast" or value.op in fabric.operations else other


def _narrowed(value: Value, fabric: Fabric) -> Value | None:
    if DType.F64 in (each.dtype for each in (value, *value.args)):
        return None
    if value.op in _LOW_BITS_SUFFICE or value.op == "ftoi":
        return value
    a, b = value.args[0], value.args[-1]
    if value.op in ("shl", "shr", "ushr") and not 0 <= b.span[0] <= b.span[1] < 32:
        return None
    exact = fits_word(a, fabric) and fits_word(b, fabric)
    if value.op == "shl" or (exact and value.op not in ("ushr", "udiv", "urem", "utof")):
        return value
    if value.op in _ON_UNSIGNED and all(each.span[0] >= 0 and each.span[1] < 2**32 for each in value.args):
        return cast(make(_ON_UNSIGNED[value.op], cast(a, DType.I32), cast(b, DType.I32)), value.dtype)
    return None


def expanded(value: Value) -> Value | None:
    """The same in simpler operations, where there is a way."""
    a, b = value.args[0], value.args[-1]
    match value.op:
        case "select" if value.is_logic:
            return make("or", b & a, ~b & value.args[1])
        case "min" | "max" | "umin" | "umax":
            # Not through `select`, which would see the minimum in this again.
            test = make("ult" if value.op[0] == "u" else "lt", a, b)
            return Value("select", a.dtype, (a, b, test) if value.op.endswith("min") else (b, a, test), value.span)
        case "rem" | "urem" if b.number and b.number > 0:
            if b.number & b.number - 1 == 0 and (value.op == "urem" or a.span[0] >= 0):
                return make("and", a, b.number - 1)
            return make("sub", a, make("mul", make(value.op.replace("rem", "div"), a, b), b))
        case "div" | "udiv" if b.number and b.number > 0:
            return _divided(a, b.number, signed=value.op == "div" and a.span[0] < 0)
    return None


def _divided(a: Value, divisor: int, *, signed: bool) -> Value | None:
    """By shifts, or by a product with the divisor's reciprocal (Granlund and Montgomery, 1994).

    Spans are signed: unless `signed`, a small negative number stands for a very large one.
    """
    if divisor & divisor - 1 == 0:
        biased = select(make("lt", a, 0), make("add", a, divisor - 1), a) if signed else a
        return make("shr" if signed else "ushr", biased, divisor.bit_length() - 1)
    if width(a.dtype) > 32 and (max(map(abs, a.span)) >= 2**31 or (a.span[0] < 0 and not signed)):
        return None
    x = cast(a, DType.I32) if signed else make("and", cast(a, DType.I32), (1 << min(width(a.dtype), 32)) - 1)
    largest, negative = max(map(abs, x.span)), make("lt", x, 0)
    shift = largest.bit_length() + divisor.bit_length()
    if largest < 2**14 and shift < 32 and (signed or x.span[0] >= 0):
        quotient = make("shr", make("mul", x, 2**shift // divisor + 1), shift)
        return cast(make("add", quotient, cast(negative, DType.I32)), a.dtype)
    size = select(negative, make("mul", x, -1), x) if signed else x
    extra = (divisor - 1).bit_length()
    high = multiply_high(size, word(2**32 * (2**extra - divisor) // divisor + 1, DType.I32))
    quotient = make("ushr", make("add", make("ushr", make("sub", size, high), 1), high), extra - 1)
    return cast(select(negative, make("mul", quotient, -1), quotient) if signed else quotient, a.dtype)
