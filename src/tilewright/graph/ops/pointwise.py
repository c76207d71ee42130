"""Element-wise operators, with broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewright.diagnostics import InputError
from tilewright.graph.nodes import Node, Shape, compute
from tilewright.graph.terms import Const, Operand, Term, apply, const, select, widened
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr

Function = Callable[..., Term]


def common_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast together") from None


def pointwise(function: Function, *operands: Node, dtype: DType | None = None) -> Node:
    """Narrow floats are widened first, and the result is rounded once: to `dtype`, or else to the operands' type."""

    def element(at: Sequence[Expr]) -> Term:
        result = function(*(operand.broadcast_at(at).to(widened(operand.dtype)) for operand in operands))
        narrow = next((operand.dtype for operand in operands if widened(operand.dtype) is result.dtype), result.dtype)
        return result.to(dtype or narrow)

    return compute(common_shape(*(operand.shape for operand in operands)), element)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else compute(x.shape, lambda at: x[at].to(dtype))


exp, log, sqrt, tanh, floor, absolute = (
    partial(apply, name) for name in ("exp", "log", "sqrt", "tanh", "floor", "abs")
)
equal = partial(apply, "eq")


def maximum(a: Operand, b: Operand) -> Term:
    return apply("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Term:
    return apply("minimum", a, b)


def sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(x * (math.sqrt(2 / math.pi) + 0.044715 * math.sqrt(2 / math.pi) * (x * x))))
    return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))


def log1p(x: Term) -> Term:
    """Kahan's form, which makes up for the rounding of `1 + x`."""
    near = 1 + x
    return select(equal(near, 1), x, select(x > 1, log(near), log(near) * (x / (near - 1))))


def expm1(x: Term) -> Term:
    half = tanh(0.5 * x)
    return select(absolute(x) < 1, 2 * half / (1 - half), exp(x) - 1)


def sign(x: Term) -> Term:
    return select(x > 0, const(1, x.dtype), select(x < 0, -1, x))


def round_to_even(x: Term) -> Term:
    below = floor(x)
    is_odd = below - 2 * floor(0.5 * below) > 0
    return select((x - below > 0.5) + equal(x - below, 0.5) * is_odd, below + 1, below)


def _opposes(rest: Term, divisor: Term) -> Term:
    return apply("ne", rest, 0) * apply("xor", rest < 0, divisor < 0)


def remainder(a: Term, b: Term) -> Term:
    """With the sign of the divisor."""
    rest = apply("rem", a, b)
    return select(_opposes(rest, b), rest + b, rest)


def floor_divide(a: Term, b: Term) -> Term:
    """As Python's: `1 // 0.1` is 9, although `1 / 0.1` rounds to 10. A power of two divides without rounding."""
    if not a.dtype.is_float:
        return (a - remainder(a, b)) / b
    if isinstance(b, Const) and abs(math.frexp(b.value)[0]) == 0.5:
        return floor(a / b)
    rest = apply("rem", a, b)
    quotient = round_to_even((a - rest) / b)
    return select(equal(b, 0), a / b, select(_opposes(rest, b), quotient - 1, quotient))


def power(x: Node, exponent: Node | float) -> Node:
    def by_squaring(base: Term, count: int) -> Term:
        half = by_squaring(base * base, count // 2) if count > 1 else const(1, base.dtype)
        return base * half if count % 2 else half

    if isinstance(exponent, Node):
        wide = DType.F32 if not x.dtype.is_float and exponent.dtype.is_float else widened(x.dtype)
        return pointwise(lambda a, b: apply("pow", a.to(wide), b.to(wide)), x, exponent, dtype=x.dtype)
    if exponent in range(17):
        return pointwise(lambda a: by_squaring(a, int(exponent)), x)
    return pointwise(sqrt if exponent == 0.5 else lambda a: apply("pow", a, exponent), x)


def _asin(x: Term) -> Term:
    return apply("atan", x / sqrt((1 - x) * (1 + x)))


def _asinh(x: Term) -> Term:
    size = absolute(x)
    return sign(x) * select(size > 1e9, log(size) + math.log(2), log1p(size + x * x / (1 + sqrt(1 + x * x))))


def _half_exp(x: Term) -> Term:
    """`exp(|x|) / 2`, which is finite for a little longer than `exp(|x|)` is."""
    root = exp(0.5 * absolute(x))
    return 0.5 * root * root


def _if_float(primitive: str) -> Function:
    return lambda x: apply(primitive, x) if x.dtype.is_float else x


_PRIMITIVES = "neg abs exp exp2 log log2 sqrt rsqrt sin cos tanh atan erf sub div eq ne lt le gt ge and or xor"
FUNCTIONS: dict[str, Function] = {
    **{name: partial(apply, name) for name in _PRIMITIVES.split()},
    **{name: _if_float(name) for name in ("floor", "ceil", "trunc")},
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "maximum": maximum,
    "minimum": minimum,
    "fmod": partial(apply, "rem"),
    "remainder": remainder,
    "floor_divide": floor_divide,
    "not": lambda x: apply("xor", x, 1 if x.dtype is DType.BOOL else -1),
    "where": select,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: maximum(x, 0),
    "sigmoid": sigmoid,
    "softplus": lambda x: maximum(x, 0) + log1p(exp(-absolute(x))),
    "sign": sign,
    "round": lambda x: round_to_even(x) if x.dtype.is_float else x,
    "log1p": log1p,
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "expm1": expm1,
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "asin": _asin,
    "acos": lambda x: 2 * apply("atan", sqrt((1 - x) / (1 + x))),
    "sinh": lambda x: select(absolute(x) > 80, sign(x) * _half_exp(x), 0.5 * (expm1(x) - expm1(-x))),
    "cosh": lambda x: (half := _half_exp(x)) + 0.25 / half,
    "asinh": _asinh,
    "acosh": lambda x: select(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))),
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "isnan": lambda x: apply("ne", x, x),
    "isinf": lambda x: equal(absolute(x), math.inf) if x.dtype.is_float else const(False, DType.BOOL),
}
