"""What each operation computes, for the simulated ALUs, the simulated host and constant folding.

Every value is held in 64 bits, sign-extended from its own width; a float is its bits, and a truth value is 0 or 1.
`bits` is the width of the result, or of the operands for a comparison or a conversion to an integer.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import Any, cast

import numpy as np

from tilewright.jit import entry, inlined, internal
from tilewright.machine.fabric import OPERATIONS

_NAMES = [name.upper() for name in ("none", *OPERATIONS, "load", "store", "lut", "halt")]
Op = cast(Any, IntEnum)("Op", _NAMES, start=0)


def code_of(name: str) -> int:
    return int(Op[name.upper()])


@inlined
def wrap(value: int, bits: int) -> int:
    return value << 64 - bits >> 64 - bits


@inlined
def _unsigned(value: int, bits: int) -> np.uint64:
    return np.uint64(value) << np.uint64(64 - bits) >> np.uint64(64 - bits)


@inlined
def _real(value: int, bits: int) -> float:
    return np.float64(np.int32(value).view(np.float32)) if bits == 32 else np.int64(value).view(np.float64)


@inlined
def _word(number: float, bits: int) -> int:
    """Rounding a double's sum, product, quotient or root of two floats gives the float's own."""
    return int(np.float32(number).view(np.int32)) if bits == 32 else int(np.float64(number).view(np.int64))


@inlined
def compute(code: int, bits: int, a: int, b: int, p: int) -> int:
    if code == Op.ADD:
        return wrap(a + b, bits)
    if code == Op.MUL:
        return wrap(a * b, bits)
    if code == Op.FADD:
        return _word(_real(a, bits) + _real(b, bits), bits)
    if code == Op.FMUL:
        return _word(_real(a, bits) * _real(b, bits), bits)
    if code == Op.SELECT:
        return a if p & 1 else b
    if code == Op.PASS:
        return wrap(a, bits)
    if code == Op.SUB:
        return wrap(a - b, bits)
    if code == Op.LT:
        return int(a < b)
    return _integer(code, bits, a, b) if code < Op.FADD else _float(code, bits, a, b)


@internal
def _integer(code: int, bits: int, a: int, b: int) -> int:
    x, y = _unsigned(a, bits), _unsigned(b, bits)
    if code == Op.AND:
        return a & b
    if code == Op.OR:
        return a | b
    if code == Op.XOR:
        return a ^ b
    if code == Op.SHL:
        return wrap(a << b, bits) if 0 <= b < bits else 0
    if code == Op.SHR:
        return a >> (b if 0 <= b < bits else 63)
    if code == Op.USHR:
        return wrap(int(np.int64(x >> y)), bits) if 0 <= b < bits else 0
    if code == Op.EQ:
        return int(a == b)
    if code == Op.ULT:
        return int(x < y)
    if code in (Op.MIN.value, Op.MAX.value):
        return a if (a < b) == (code == Op.MIN) else b
    if code in (Op.UMIN.value, Op.UMAX.value):
        return a if (x < y) == (code == Op.UMIN) else b
    if b == 0:
        return 0
    if code in (Op.UDIV.value, Op.UREM.value):
        return wrap(int(np.int64(x // y if code == Op.UDIV else x % y)), bits)
    quotient = int(np.int64(np.uint64(abs(a)) // np.uint64(abs(b))))
    quotient = -quotient if (a < 0) != (b < 0) else quotient
    return wrap(quotient if code == Op.DIV else a - quotient * b, bits)


@internal
def _float(code: int, bits: int, a: int, b: int) -> int:
    x, y = _real(a, bits), _real(b, bits)
    if code == Op.FSUB:
        return _word(x - y, bits)
    if code == Op.FDIV:
        return _word(x / y, bits)
    if Op.FEQ <= code <= Op.FLE:
        return int(x == y if code == Op.FEQ else x < y if code == Op.FLT else x <= y)
    if code in (Op.FMIN.value, Op.FMAX.value):
        return a if y != y or (x <= y if code == Op.FMIN else x >= y) else b
    if code == Op.ITOF:
        return _word(np.float64(np.float32(a)) if bits == 32 else np.float64(a), bits)
    if code == Op.UTOF:
        return _word(np.float64(np.float32(np.uint64(a))) if bits == 32 else np.float64(np.uint64(a)), bits)
    if code in (Op.FTOI.value, Op.FTOU.value):
        if code == Op.FTOU and 2.0**63 <= x < 2.0**64:
            return int(np.int64(np.uint64(x)))
        return int(x) if abs(x) < 2.0**63 else -(2**63)
    if code == Op.FCAST:
        return _word(_real(a, 96 - bits), bits)
    return _word(_function(code, np.float32(x), np.float32(y)) if bits == 32 else _function(code, x, y), bits)


@internal
def _function(code: int, x: Any, y: Any) -> float:
    """The C library's, in the operands' own precision."""
    if code == Op.FSQRT:
        return math.sqrt(x)
    if Op.FFLOOR <= code <= Op.FTRUNC:
        return float(np.floor(x) if code == Op.FFLOOR else np.ceil(x) if code == Op.FCEIL else np.trunc(x))
    if code in (Op.FREM.value, Op.FPOW.value):
        return float(np.fmod(x, y) if code == Op.FREM else math.pow(x, y))
    if code in (Op.FEXP.value, Op.FEXP2.value):
        return float(math.exp(x) if code == Op.FEXP else np.exp2(x))
    if code in (Op.FLOG.value, Op.FLOG2.value):
        return float(math.log(x) if code == Op.FLOG else np.log2(x))
    if code in (Op.FSIN.value, Op.FCOS.value):
        return math.sin(x) if code == Op.FSIN else math.cos(x)
    return math.tanh(x) if code == Op.FTANH else math.atan(x) if code == Op.FATAN else math.erf(x)


@entry
def evaluate(code: int, bits: int, a: int, b: int, p: int) -> int:
    return compute(code, bits, a, b, p)
