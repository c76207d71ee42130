"""The element-wise operations, each defined once by what NumPy computes for it.

A name that starts with `u` reads its integer operands as unsigned. Integer arithmetic wraps, and integer
division truncates as in C, except that a division by zero gives zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array, DType


@dataclass(frozen=True, slots=True)
class Primitive:
    arity: int
    function: Callable[..., Any]


def _unsigned(value: Array) -> Array:
    return value if value.dtype == np.bool_ else value.view(f"u{value.itemsize}")


def _on_unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(_unsigned, operands))


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind == "i" else a / b


def _multiply_high(a: Array, b: Array) -> Any:
    wide = object if a.itemsize == 8 else np.uint64
    return np.asarray((a.astype(wide) * b.astype(wide)) >> (8 * a.itemsize)).astype(a.dtype)


def _power(a: Array, b: Array) -> Any:
    """An integer to a negative power is truncated, as a quotient is."""
    return np.power(a, np.abs(b)) * ((b >= 0) | (np.abs(a) == 1)) if a.dtype.kind == "i" else np.power(a, b)


def _erf(value: Array) -> Any:
    from scipy.special import erf  # Slow to import, and few kernels need it.

    return erf(value)


def _same(value: Array) -> Array:
    return value


_BY_ARITY: dict[int, dict[str, Callable[..., Any]]] = {
    1: {
        # Conversions differ only in how they read the operand and write the result; see `evaluate`.
        "cast": _same,
        "ucast": _unsigned,
        "cast_to_unsigned": _same,
        "bitcast": _same,
        "neg": np.negative,
        "abs": np.abs,
        "exp": np.exp,
        "exp2": np.exp2,
        "log": np.log,
        "log2": np.log2,
        "sqrt": np.sqrt,
        "rsqrt": lambda value: 1 / np.sqrt(value),
        "sin": np.sin,
        "cos": np.cos,
        "tanh": np.tanh,
        "atan": np.arctan,
        "erf": _erf,
        "floor": np.floor,
        "ceil": np.ceil,
        "trunc": np.trunc,
    },
    2: {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": _divide,
        "rem": np.fmod,
        "pow": _power,
        "udiv": _on_unsigned(np.floor_divide),
        "urem": _on_unsigned(np.remainder),
        "umulhi": _on_unsigned(_multiply_high),
        # `min` and `max` pass over a NaN; `minimum` and `maximum` return it.
        "min": np.fmin,
        "max": np.fmax,
        "minimum": np.minimum,
        "maximum": np.maximum,
        "umin": _on_unsigned(np.minimum),
        "umax": _on_unsigned(np.maximum),
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
        "shl": np.left_shift,
        "shr": np.right_shift,
        "ushr": _on_unsigned(np.right_shift),
        "eq": np.equal,
        "ne": np.not_equal,
        "lt": np.less,
        "le": np.less_equal,
        "gt": np.greater,
        "ge": np.greater_equal,
        "ult": _on_unsigned(np.less),
        "ule": _on_unsigned(np.less_equal),
        "ugt": _on_unsigned(np.greater),
        "uge": _on_unsigned(np.greater_equal),
    },
    3: {"select": np.where},
}

PRIMITIVES = {name: Primitive(arity, call) for arity, calls in _BY_ARITY.items() for name, call in calls.items()}
CONVERSIONS = frozenset({"cast", "ucast", "cast_to_unsigned", "bitcast"})
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "ult", "ule", "ugt", "uge"})


def evaluate(name: str, operands: Sequence[Array], result: DType) -> Array:
    """Apply a primitive. Floats narrower than 32 bits are computed in 32 and rounded once."""
    arrays = [np.asarray(operand) for operand in operands]
    if name == "bitcast":
        return arrays[0].view(result.numpy)
    arrays = [a.astype(np.float32) if a.itemsize < 4 and a.dtype.kind not in "iub" else a for a in arrays]
    with np.errstate(all="ignore"):
        value = np.asarray(PRIMITIVES[name].function(*arrays))
        if name == "cast_to_unsigned":
            value = value.astype(f"u{result.numpy.itemsize}")
        return value.astype(result.numpy, copy=False)
