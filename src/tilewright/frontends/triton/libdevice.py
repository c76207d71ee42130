"""The functions of libdevice, each a primitive or composed from primitives without losing accuracy near zero."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tilewright.frontends.triton.ttir import Refusal
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType


def _operator(primitive: str, *, reflected: bool = False) -> Callable[[_Term, _Term | float], _Term]:
    return lambda a, b: _f(primitive, b, a) if reflected else _f(primitive, a, b)


@dataclass(frozen=True)
class _Term:
    """A value with Python's operators, so that a formula reads as one."""

    builder: Builder
    value: SSAValue

    __add__, __sub__, __mul__, __truediv__ = _operator("add"), _operator("sub"), _operator("mul"), _operator("div")
    __rsub__, __rtruediv__ = _operator("sub", reflected=True), _operator("div", reflected=True)
    __lt__, __gt__, __or__ = _operator("lt"), _operator("gt"), _operator("or")

    def __abs__(self) -> _Term:
        return _f("abs", self)

    def constant(self, number: float) -> _Term:
        return _Term(self.builder, self.builder.constant(number, dtype_of(self.value), shape_of(self.value)))

    def to(self, dtype: DType) -> _Term:
        return _Term(self.builder, self.builder.cast(self.value, dtype))

    def bits_as(self, kind: str) -> _Term:
        dtype = DType(f"{kind}{8 * dtype_of(self.value).numpy.itemsize}")
        return _Term(self.builder, self.builder.cast(self.value, dtype, "bitcast"))


def _f(primitive: str, *operands: _Term | float) -> _Term:
    builder = next(operand.builder for operand in operands if isinstance(operand, _Term))
    return _Term(builder, builder.apply(primitive, *(x.value if isinstance(x, _Term) else x for x in operands)))


def _signbit(x: _Term) -> _Term:
    return x.bits_as("i") < 0


def _copysign(x: _Term, sign: _Term) -> _Term:
    return _f("select", _signbit(sign), _f("neg", abs(x)), abs(x))


def _log1p(x: _Term) -> _Term:
    """Goldberg, "What Every Computer Scientist Should Know About Floating-Point Arithmetic", theorem 4."""
    u = x + 1
    return _f("select", _f("eq", u, 1) | _f("eq", x, math.inf), x, _f("log", u) * (x / (u - 1)))


def _cosh(x: _Term) -> _Term:
    root = _f("exp", abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / root / root


def _asinh(x: _Term) -> _Term:
    a = abs(x)
    small = _log1p(a + a * a / (_f("sqrt", a * a + 1) + 1))
    return _copysign(_f("select", a > 2.0**28, _f("log", a) + math.log(2), small), x)


def _acosh(x: _Term) -> _Term:
    small = _log1p(x - 1 + _f("sqrt", x - 1) * _f("sqrt", x + 1))
    return _f("select", x > 2.0**28, _f("log", x) + math.log(2), small)


def _atan2(y: _Term, x: _Term) -> _Term:
    on_diagonal = _f("select", _f("eq", y, 0), 0, y.constant(1))  # 0 / 0 and inf / inf have angles too.
    angle = _f("atan", _f("select", _f("eq", abs(y), abs(x)), on_diagonal, abs(y / x)))
    return _copysign(_f("select", _signbit(x), math.pi - angle, angle), y)


def _round(x: _Term) -> _Term:
    """Halves go away from zero."""
    whole = _f("trunc", x)
    return _f("select", _f("ge", abs(x - whole), 0.5), whole + _copysign(x.constant(1), x), whole)


def _rint(x: _Term) -> _Term:
    """Halves go to the even neighbour."""
    return _f("select", _f("eq", abs(x - _f("trunc", x)), 0.5), _round(x * 0.5) * 2, _round(x))


def _hypot(x: _Term, y: _Term) -> _Term:
    large, small = _f("maximum", abs(x), abs(y)), _f("minimum", abs(x), abs(y))
    ratio = _f("min", small / large, 1)
    return large * _f("sqrt", ratio * ratio + 1)


def _power(x: _Term, n: _Term) -> _Term:
    return _f("pow", x, n.to(dtype_of(x.value)))


def _divide_toward_zero(x: _Term, y: _Term) -> _Term:
    """A product of two fp32 values is exact in fp64, so it shows whether the quotient was rounded away from zero."""
    quotient = x / y
    overshot = abs(quotient.to(DType.F64) * y.to(DType.F64)) > abs(x.to(DType.F64))
    return _f("select", overshot, (quotient.bits_as("i") - 1).bits_as("f"), quotient)


def _count_ones(x: _Term) -> _Term:
    """Sums neighbouring fields, doubling their width each time."""
    bits = 8 * dtype_of(x.value).numpy.itemsize
    for width in (1 << power for power in range(bits.bit_length() - 1)):
        low_fields = (2**bits - 1) // (2**width + 1)
        x = _f("and", x, low_fields) + _f("and", _f("ushr", x, width), low_fields)
    return x


def _count_leading_zeros(x: _Term) -> _Term:
    for power in range((8 * dtype_of(x.value).numpy.itemsize).bit_length() - 1):
        x = x | _f("ushr", x, 1 << power)
    return _count_ones(_f("xor", x, -1))


def _scale(x: _Term, n: _Term) -> _Term:
    """In two steps, since the power alone may overflow where the product does not."""
    half = n / 2
    return x * _power(x.constant(2), half) * _power(x.constant(2), n - half)


_PRIMITIVES = {
    **{name: name for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "atan", "erf")},
    **{name: name for name in ("floor", "ceil", "trunc", "abs", "min", "max", "umin", "umax", "umulhi")},
    **{f"{width}{name}": name for name in ("add", "sub", "mul", "div", "sqrt", "rsqrt") for width in "fd"},
    **{f"f{name}": name for name in ("abs", "min", "max")},
    "llabs": "abs",
    "fdivide": "div",
    "fmod": "rem",
}
_FORMULAS: dict[str, Callable[..., _Term]] = {
    "pow": _power,
    "powi": _power,
    "tan": lambda x: _f("sin", x) / _f("cos", x),
    "asin": lambda x: _f("atan", x / _f("sqrt", (1 - x) * (x + 1))),
    "acos": lambda x: _f("atan", _f("sqrt", (1 - x) / (x + 1))) * 2,
    "atan2": _atan2,
    "sinh": lambda x: _f("tanh", x) * _cosh(x),
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: _copysign(_log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x),
    "expm1": lambda x: _f("tanh", x * 0.5) * (_f("exp", x) + 1),
    "exp10": lambda x: _f("pow", 10, x),
    "log1p": _log1p,
    "log10": lambda x: _f("log2", x) * math.log10(2),
    "cbrt": lambda x: _copysign(_f("pow", abs(x), 1 / 3), x),
    "hypot": _hypot,
    "fma": lambda a, b, c: a * b + c,
    "frcp": lambda x: 1 / x,
    "drcp": lambda x: 1 / x,
    "fdim": lambda x, y: _f("maximum", x - y, 0),
    "saturate": lambda x: _f("min", _f("max", x, 0), 1),
    "copysign": _copysign,
    "fdiv_rz": _divide_toward_zero,
    **dict.fromkeys(("ldexp", "scalbn"), _scale),
    **dict.fromkeys(("popc", "popcll"), _count_ones),
    **dict.fromkeys(("clz", "clzll"), _count_leading_zeros),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: _f("select", _f("eq", x, 0), 0, _count_ones(_f("xor", x, x - 1)))),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("rint", "llrint", "nearbyint", "float2int", "double2int"), _rint),
    **dict.fromkeys(("signbit", "signbitd"), _signbit),
    **dict.fromkeys(("isnan", "isnand"), lambda x: _f("ne", x, x)),
    **dict.fromkeys(("isinf", "isinfd"), lambda x: _f("eq", abs(x), math.inf)),
    **dict.fromkeys(("finite", "isfinited"), lambda x: abs(x) < math.inf),
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong"), lambda x: x.bits_as("i")),
    **dict.fromkeys(("int_as_float", "uint_as_float", "longlong_as_double"), lambda x: x.bits_as("f")),
}


def call(builder: Builder, symbol: str, operands: Sequence[SSAValue]) -> SSAValue:
    """Call a function by its NVIDIA symbol, such as `__nv_fast_expf` or `__nv_fadd_rn`."""
    stem = re.sub(r"^__nv_(fast_)?|_rn$", "", symbol)
    for name in (stem, stem.removesuffix("f")):
        if name in _PRIMITIVES:
            return builder.apply(_PRIMITIVES[name], *operands)
        if name in _FORMULAS:
            return _FORMULAS[name](*(_Term(builder, operand) for operand in operands)).value
    raise Refusal(f"the external function `{symbol}`", "write it with the functions of `tl.math`")
