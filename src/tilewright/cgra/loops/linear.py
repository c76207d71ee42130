"""An offset as a sum of multiples of values. The sum equals it modulo 2^32, which is all that an address needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from tilewright.cgra.loops.values import Span, Value, cast, make, walk, width, word
from tilewright.ir.dtypes import DType

_LARGEST_STRIDE = 1 << 26
"""A product by more than this is there to wrap round, as in a hash."""


@dataclass(frozen=True)
class Linear:
    constant: int = 0
    terms: Mapping[Value, int] = field(default_factory=dict)

    def __add__(self, other: Linear) -> Linear:
        sums = {atom: self.terms.get(atom, 0) + other.terms.get(atom, 0) for atom in (*self.terms, *other.terms)}
        return Linear(self.constant + other.constant, {atom: factor for atom, factor in sums.items() if factor})

    def __mul__(self, factor: int) -> Linear:
        return Linear(self.constant * factor, {atom: each * factor for atom, each in self.terms.items() if factor})

    def __sub__(self, other: Linear) -> Linear:
        return self + other * -1

    def only(self, keep: Callable[[Value], bool]) -> Linear:
        """Some of the terms, without the constant."""
        return Linear(0, {atom: factor for atom, factor in self.terms.items() if keep(atom)})

    @cached_property
    def span(self) -> Span:
        ends = [sorted(factor * end for end in atom.span) for atom, factor in self.terms.items()]
        return self.constant + sum(low for low, _ in ends), self.constant + sum(high for _, high in ends)

    @property
    def value(self) -> Value:
        total = word(0, DType.I32)
        for atom, factor in sorted(self.terms.items(), key=lambda term: term[1] < 0):
            total = make("sub" if factor < 0 else "add", total, make("mul", cast(atom, DType.I32), abs(factor)))
        return make("add", total, self.constant)


def _is_open(value: Value) -> bool:
    if value.dtype.is_float or not value.args or value.args[0].dtype.is_float or width(value.args[0].dtype) < 32:
        return False
    factor = value.args[-1].number
    match value.op:
        case "add" | "sub" | "cast":
            return width(value.dtype) >= 32
        case "mul" | "shl" if factor is not None:
            return (
                abs(factor) < _LARGEST_STRIDE if value.op == "mul" else 0 <= factor < _LARGEST_STRIDE.bit_length() - 1
            )
    return value.op == "and" and factor == 0xFFFF_FFFF


@lru_cache(maxsize=1 << 14)
def linear(root: Value) -> Linear:
    sums: dict[Value, Linear] = {}
    for value in walk([root], _is_open):
        if value.number is not None:
            sums[value] = Linear((value.number + 2**31) % 2**32 - 2**31)
        elif not _is_open(value):
            sums[value] = Linear(0, {value: 1})
        elif value.op in ("add", "sub"):
            sums[value] = sums[value.args[0]] + sums[value.args[1]] * (1 if value.op == "add" else -1)
        else:
            factor = value.args[-1].span[0]
            sums[value] = sums[value.args[0]] * (
                factor if value.op == "mul" else 1 << factor if value.op == "shl" else 1
            )
    return sums[root]


def exactly(value: Value) -> Linear:
    """A sum that equals the value itself, though it be the value alone."""
    form = linear(value)
    fits = all(-(2**31) <= end < 2**31 for end in (*form.span, *value.span))
    return form if fits else Linear(0, {value: 1})
