"""libdevice's special functions in fp32, within a few parts in a million.

Each is reduced to a smooth function on a short interval, which is interpolated from Python's own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.polynomial import chebyshev

from tilewright.frontends.triton.terms import Term, copysign, fn


def _fitted(function: Callable[[float], float], x: Term, low: float, high: float, degree: int) -> Term:
    middle, half = (low + high) / 2, (high - low) / 2
    series = chebyshev.chebinterpolate(np.vectorize(lambda t: function(middle + half * t)), degree)
    *lower, top = chebyshev.cheb2poly(series).tolist()
    t, total = (x - middle) * (1 / half), x.constant(top)
    for coefficient in reversed(lower):
        total = total * t + coefficient
    return total


def _gaussian(x: Term, sign: int) -> Term:
    """`exp(sign * x * x)` for `x >= 0`. The square of a multiple of 1/16 is exact, so little is left to round."""
    x = fn("minimum", x, 16)
    coarse = fn("floor", x * 16) * (1 / 16)
    return fn("exp", coarse * coarse * sign) * fn("exp", (x - coarse) * (x + coarse) * sign)


def _scaled_tail(x: Term) -> Term:
    """`exp(x * x) * erfc(x)` for `x >= 0`, which falls off as `t = 2 / (x + 2)` does."""

    def ratio(t: float) -> float:
        at = 2 / t - 2
        if at < 25:
            return math.exp(at * at) * math.erfc(at) / t
        return (1 - 0.5 / at**2 + 0.75 / at**4) / (at * math.sqrt(math.pi)) / t

    t = 2 / (x + 2)
    return t * _fitted(ratio, t, 0, 1, 11)


def _erfc(x: Term) -> Term:
    tail = _scaled_tail(abs(x)) * _gaussian(abs(x), -1)
    return fn("select", x < 0, 2 - tail, tail)


def _erfcx(x: Term) -> Term:
    tail = _scaled_tail(abs(x))
    return fn("select", x < 0, _gaussian(abs(x), 1) * 2 - tail, tail)


def _erfinv(x: Term) -> Term:
    """In terms of `w = -log(1 - x * x)`, as in Giles, "Approximating the erfinv function"."""

    def ratio(w: float) -> float:
        at = math.sqrt(-math.expm1(-w))
        return NormalDist().inv_cdf((1 + at) / 2) / math.sqrt(2) / at

    w = fn("neg", fn("log", (1 - x) * (x + 1)))
    far = _fitted(lambda root: ratio(root * root), fn("sqrt", w), 2, 4.1, 9)
    return x * fn("select", fn("eq", abs(x), 1), math.inf, fn("select", w < 4, _fitted(ratio, w, 0, 4, 9), far))


def _sinpi(x: Term) -> Term:
    """Every step of the reduction to a quarter of a turn is exact."""
    turn = fn("rem", abs(x), 2)
    half = fn("select", turn > 1, turn - 1, turn)
    size = fn("sin", fn("minimum", half, 1 - half) * math.pi)
    return fn("select", turn > 1, fn("neg", size), size) * copysign(x.constant(1), x)


def _cospi(x: Term) -> Term:
    return _sinpi(abs(fn("rem", abs(x), 2) - 1) - 0.5)


def _lgamma(x: Term) -> Term:
    """With its two zeros as factors up to 8, by Stirling's series beyond, and by reflection below a half."""

    def ratio(log: float) -> float:
        at = math.exp(log)
        return math.lgamma(at) / ((at - 1) * (at - 2))

    z = fn("select", x < 0.5, 1 - x, x)
    log, inverse = fn("log", z), 1 / z
    near = (z - 1) * (z - 2) * _fitted(ratio, log, math.log(0.5), math.log(8), 9)
    far = (z - 0.5) * (log - 1) + (inverse * (1 / 12 - inverse * inverse / 360) + (math.log(2 * math.pi) - 1) / 2)
    direct = fn("select", z < 8, near, far)
    return fn("select", x < 0.5, math.log(math.pi) - fn("log", abs(_sinpi(x))) - direct, direct)


def _tgamma(x: Term) -> Term:
    sine = _sinpi(x)
    sign = fn("select", x < 0, sine / abs(sine), copysign(x.constant(1), x))
    return fn("exp", _lgamma(x)) * sign


SPECIAL: dict[str, Callable[..., Term]] = {
    "erfcf": _erfc,
    "erfcxf": _erfcx,
    "normcdff": lambda x: _erfc(x * -math.sqrt(0.5)) * 0.5,
    "erfinvf": _erfinv,
    "sinpif": _sinpi,
    "cospif": _cospi,
    "lgammaf": _lgamma,
    "tgammaf": _tgamma,
}
