"""The functions of libdevice, each a primitive or composed from primitives without losing accuracy near zero."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from tilewright.frontends.refusal import Refusal
from tilewright.frontends.triton.special import SPECIAL
from tilewright.frontends.triton.terms import Term, copysign, fn, signbit
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of
from tilewright.ir.dtypes import DType


def _log1p(x: Term) -> Term:
    """Goldberg, "What Every Computer Scientist Should Know About Floating-Point Arithmetic", theorem 4."""
    u = x + 1
    return fn("select", fn("eq", u, 1) | fn("eq", x, math.inf), x, fn("log", u) * (x / (u - 1)))


def _cosh(x: Term) -> Term:
    root = fn("exp", abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / root / root


def _asinh(x: Term) -> Term:
    a = abs(x)
    small = _log1p(a + a * a / (fn("sqrt", a * a + 1) + 1))
    return copysign(fn("select", a > 2.0**28, fn("log", a) + math.log(2), small), x)


def _acosh(x: Term) -> Term:
    small = _log1p(x - 1 + fn("sqrt", x - 1) * fn("sqrt", x + 1))
    return fn("select", x > 2.0**28, fn("log", x) + math.log(2), small)


def _atan2(y: Term, x: Term) -> Term:
    on_diagonal = fn("select", fn("eq", y, 0), 0, y.constant(1))  # 0 / 0 and inf / inf have angles too.
    angle = fn("atan", fn("select", fn("eq", abs(y), abs(x)), on_diagonal, abs(y / x)))
    return copysign(fn("select", signbit(x), math.pi - angle, angle), y)


def _round(x: Term) -> Term:
    """Halves go away from zero."""
    whole = fn("trunc", x)
    return fn("select", fn("ge", abs(x - whole), 0.5), whole + copysign(x.constant(1), x), whole)


def _rint(x: Term) -> Term:
    """Halves go to the even neighbour."""
    return fn("select", fn("eq", abs(x - fn("trunc", x)), 0.5), _round(x * 0.5) * 2, _round(x))


def _hypot(x: Term, y: Term) -> Term:
    large, small = fn("maximum", abs(x), abs(y)), fn("minimum", abs(x), abs(y))
    ratio = fn("min", small / large, 1)
    return large * fn("sqrt", ratio * ratio + 1)


def _power(x: Term, n: Term) -> Term:
    return fn("pow", x, n.to(dtype_of(x.value)))


def _divide_toward_zero(x: Term, y: Term) -> Term:
    """A product of two fp32 values is exact in fp64, so it shows whether the quotient was rounded away from zero."""
    quotient = x / y
    overshot = abs(quotient.to(DType.F64) * y.to(DType.F64)) > abs(x.to(DType.F64))
    return fn("select", overshot, (quotient.bits_as("i") - 1).bits_as("f"), quotient)


def _count_ones(x: Term) -> Term:
    """Sums neighbouring fields, doubling their width each time."""
    bits = 8 * dtype_of(x.value).numpy.itemsize
    for width in (1 << power for power in range(bits.bit_length() - 1)):
        low_fields = (2**bits - 1) // (2**width + 1)
        x = fn("and", x, low_fields) + fn("and", fn("ushr", x, width), low_fields)
    return x


def _count_leading_zeros(x: Term) -> Term:
    for power in range((8 * dtype_of(x.value).numpy.itemsize).bit_length() - 1):
        x = x | fn("ushr", x, 1 << power)
    return _count_ones(fn("xor", x, -1))


def _scale(x: Term, n: Term) -> Term:
    """In three steps, since the power alone may overflow where the product does not."""
    most = 3 * (1000 if dtype_of(x.value) is DType.F64 else 120)
    n = fn("max", fn("min", n, most), -most)
    third = n / 3
    step = _power(x.constant(2), third)
    return x * step * step * _power(x.constant(2), n - third * 2)


_PRIMITIVES = {
    **{name: name for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "atan", "erf")},
    **{name: name for name in ("floor", "ceil", "trunc", "abs", "min", "max", "umin", "umax", "umulhi")},
    **{f"{width}{name}": name for name in ("add", "sub", "mul", "div", "sqrt", "rsqrt") for width in "fd"},
    **{f"f{name}": name for name in ("abs", "min", "max")},
    "llabs": "abs",
    "fdivide": "div",
    "fmod": "rem",
}
_FORMULAS: dict[str, Callable[..., Term]] = {
    "pow": _power,
    "powi": _power,
    "tan": lambda x: fn("sin", x) / fn("cos", x),
    "asin": lambda x: fn("atan", x / fn("sqrt", (1 - x) * (x + 1))),
    "acos": lambda x: fn("atan", fn("sqrt", (1 - x) / (x + 1))) * 2,
    "atan2": _atan2,
    "sinh": lambda x: fn("tanh", x) * _cosh(x),
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: copysign(_log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x),
    "expm1": lambda x: fn("tanh", x * 0.5) * (fn("exp", x) + 1),
    "exp10": lambda x: fn("pow", 10, x),
    "log1p": _log1p,
    "log10": lambda x: fn("log2", x) * math.log10(2),
    "cbrt": lambda x: copysign(fn("pow", abs(x), 1 / 3), x),
    "rcbrt": lambda x: copysign(fn("pow", abs(x), -1 / 3), x),
    "hypot": _hypot,
    "rhypot": lambda x, y: 1 / _hypot(x, y),
    "fma": lambda a, b, c: a * b + c,
    "frcp": lambda x: 1 / x,
    "drcp": lambda x: 1 / x,
    "fdim": lambda x, y: fn("maximum", x - y, 0),
    "saturate": lambda x: fn("min", fn("max", x, 0), 1),
    "copysign": copysign,
    "fdiv_rz": _divide_toward_zero,
    **dict.fromkeys(("ldexp", "scalbn"), _scale),
    **dict.fromkeys(("popc", "popcll"), _count_ones),
    **dict.fromkeys(("clz", "clzll"), _count_leading_zeros),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: fn("select", fn("eq", x, 0), 0, _count_ones(fn("xor", x, x - 1)))),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("rint", "llrint", "nearbyint", "float2int", "double2int"), _rint),
    **dict.fromkeys(("signbit", "signbitd"), signbit),
    **dict.fromkeys(("isnan", "isnand"), lambda x: fn("ne", x, x)),
    **dict.fromkeys(("isinf", "isinfd"), lambda x: fn("eq", abs(x), math.inf)),
    **dict.fromkeys(("finite", "isfinited"), lambda x: abs(x) < math.inf),
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong"), lambda x: x.bits_as("i")),
    **dict.fromkeys(("int_as_float", "uint_as_float", "longlong_as_double"), lambda x: x.bits_as("f")),
}


def call(builder: Builder, symbol: str, operands: Sequence[SSAValue]) -> SSAValue:
    """Call a function by its NVIDIA symbol, such as `__nv_fast_expf` or `__nv_fadd_rn`."""
    stem = re.sub(r"^__nv_(fast_)?|_rn$", "", symbol)
    if stem in SPECIAL:
        return SPECIAL[stem](*(Term(builder, operand) for operand in operands)).value
    for name in (stem, stem.removesuffix("f")):
        if name in _PRIMITIVES:
            return builder.apply(_PRIMITIVES[name], *operands)
        if name in _FORMULAS:
            return _FORMULAS[name](*(Term(builder, operand) for operand in operands)).value
    raise Refusal(f"the external function `{symbol}`", "write it with the functions of `tl.math`")
