"""Integer expressions over named variables, kept as a canonical sum so that equal sums compare equal.

An expression is `constant + sum(coefficient * atom)`, where an atom is a variable or a call. The integers are
unbounded; `div` and `rem` truncate as in C; a condition is 1 or 0.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

Function = Literal["mul", "div", "rem", "min", "max", "and", "or", "xor", "negative", "zero", "select"]
Range = tuple[int, int]
"""The least and the greatest value."""
Ranges = Mapping[str, Range]

UNBOUNDED: Range = (-(2**63), 2**63 - 1)


@dataclass(frozen=True)
class Call:
    """`negative` and `zero` test their one argument. `select` takes a condition and two values."""

    function: Function
    arguments: tuple[Expr, ...]

    @cached_property
    def text(self) -> str:
        return f"{self.function}({', '.join(map(str, self.arguments))})"

    def __str__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)


Atom = str | Call


@dataclass(frozen=True)
class Expr:
    constant: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    @staticmethod
    def of(value: Expr | Atom | int) -> Expr:
        if isinstance(value, Expr):
            return value
        return Expr(0, ((value, 1),)) if isinstance(value, str | Call) else Expr(int(value))

    def __add__(self, other: Expr | int) -> Expr:
        other = Expr.of(other)
        if not (self.terms and other.terms):
            return Expr(self.constant + other.constant, self.terms or other.terms)
        sums = dict(self.terms)
        for atom, coefficient in other.terms:
            sums[atom] = sums.get(atom, 0) + coefficient
        terms = sorted((term for term in sums.items() if term[1]), key=lambda term: str(term[0]))
        return Expr(self.constant + other.constant, tuple(terms))

    def __mul__(self, other: Expr | int) -> Expr:
        if isinstance(other, Expr):
            return call("mul", self, other)
        if other == 1:
            return self
        return Expr(self.constant * other, tuple((atom, c * other) for atom, c in self.terms)) if other else Expr()

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | int) -> Expr:
        return self + -other

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def __str__(self) -> str:
        return self.format(str)

    def format(self, spell: Callable[[Atom], str]) -> str:
        """The sum in infix form, with each atom as `spell` writes it."""
        parts = [(c, spell(atom) if abs(c) == 1 else f"{abs(c)} * {spell(atom)}") for atom, c in self.terms]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(atom for total in self.sums() for atom, _ in total.terms if isinstance(atom, str))

    def sums(self) -> Iterator[Expr]:
        """This sum, and every sum inside its calls."""
        yield self
        for atom, _ in self.terms:
            if isinstance(atom, Call):
                for argument in atom.arguments:
                    yield from argument.sums()

    def coefficient(self, variable: str) -> int:
        return next((coefficient for atom, coefficient in self.terms if atom == variable), 0)

    def without(self, *variables: str) -> Expr:
        """The sum less the terms that are just one of these variables."""
        return Expr(self.constant, tuple(term for term in self.terms if term[0] not in variables))

    def is_affine_in(self, *variables: str) -> bool:
        return self.without(*variables).variables.isdisjoint(variables)

    def split(self, divisor: int) -> tuple[Expr, Expr]:
        """`quotient, rest` with `self == divisor * quotient + rest`, moving to the quotient every term that divides."""
        whole, part = divmod(self.constant, divisor)
        quotient = tuple((atom, c // divisor) for atom, c in self.terms if c % divisor == 0)
        return Expr(whole, quotient), Expr(part, tuple(term for term in self.terms if term[1] % divisor))

    def range(self, ranges: Ranges) -> Range:
        """Bounds on the value. They are tight if the expression is affine."""
        low = high = self.constant
        for atom, coefficient in self.terms:
            least, most = ranges.get(atom, UNBOUNDED) if isinstance(atom, str) else _call_range(atom, ranges)
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return low, high

    def substitute(self, values: Mapping[str, Expr], ranges: Ranges | None = None) -> Expr:
        """Replace variables, and simplify by what `ranges` says of those that are then left."""
        if not any(isinstance(atom, Call) or atom in values for atom, _ in self.terms):
            return self
        total = Expr(self.constant)
        for atom, coefficient in self.terms:
            if isinstance(atom, str):
                value = values.get(atom) or Expr.of(atom)
            else:
                value = call(atom.function, *(a.substitute(values, ranges) for a in atom.arguments), ranges=ranges)
            total += value * coefficient
        return total

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The value, given integers or integer arrays that broadcast together."""
        total: Any = self.constant
        for atom, coefficient in self.terms:
            if isinstance(atom, str):
                value = values[atom]
            else:
                value = _EVALUATE[atom.function](*(argument.evaluate(values) for argument in atom.arguments))
            total = total + (value if coefficient == 1 else value * coefficient)
        return total


def _divide(a: Any, b: Any) -> Any:
    quotient = abs(a) // (abs(b) + (b == 0)) * (b != 0)
    return quotient - 2 * quotient * ((a < 0) != (b < 0))


_EVALUATE: dict[Function, Callable[..., Any]] = {
    "mul": operator.mul,
    "div": _divide,
    "rem": lambda a, b: (a - b * _divide(a, b)) * (b != 0),
    "min": np.minimum,
    "max": np.maximum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "negative": lambda a: (a < 0) * 1,
    "zero": lambda a: (a == 0) * 1,
    "select": np.where,
}


def _call_range(atom: Call, ranges: Ranges) -> Range:
    bounds = [argument.range(ranges) for argument in atom.arguments]
    (low, high), (other_low, other_high) = bounds[0], bounds[-1]
    match atom.function:
        case "negative":
            return int(high < 0), int(low < 0)
        case "zero":
            return int(low == high == 0), int(low <= 0 <= high)
        case "select":
            return min(bounds[1][0], other_low), max(bounds[1][1], other_high)
        case "min":
            return min(low, other_low), min(high, other_high)
        case "max":
            return max(low, other_low), max(high, other_high)
        case "mul" | "div" if atom.function == "mul" or other_low > 0:
            corners = [_EVALUATE[atom.function](a, b) for a in (low, high) for b in (other_low, other_high)]
            return min(corners), max(corners)
        case "div":
            return -max(-low, high), max(-low, high)
        case "rem":
            largest = max(-other_low, other_high, 1) - 1
            return max(min(low, 0), -largest), min(max(high, 0), largest)
        case "and" if low >= 0 or other_low >= 0:
            return 0, min(most for least, most in bounds if least >= 0)
    power = 1 << max(abs(bound) for pair in bounds for bound in pair).bit_length()
    return (0 if min(low, other_low) >= 0 else -power), power - 1


def call(function: Function, *arguments: Expr | int, ranges: Ranges | None = None) -> Expr:
    """Apply a function, simplifying as far as the variables' ranges allow."""
    operands, ranges = tuple(map(Expr.of, arguments)), ranges or {}
    if all(operand.is_constant for operand in operands):
        return Expr(int(_EVALUATE[function](*(operand.constant for operand in operands))))
    if function in ("mul", "min", "max", "and", "or", "xor"):
        operands = tuple(sorted(operands, key=lambda operand: (operand.is_constant, str(operand))))
    if (simpler := _simplify(function, operands, ranges)) is not None:
        return simpler
    atom = Call(function, operands)
    low, high = _call_range(atom, ranges)
    return Expr(low) if low == high else Expr.of(atom)


def _simplify(function: Function, operands: tuple[Expr, ...], ranges: Ranges) -> Expr | None:
    a, b = operands[0], operands[-1]
    match function:
        case "mul" if b.is_constant:
            return a * b.constant
        case "div" | "rem" if b.is_constant and b.constant > 0:
            return _simplify_division(function, a, b.constant, ranges)
        case "min" | "max":
            low, high = (a - b).range(ranges)
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (function == "min") else b
        case "and" if b.is_constant and a.range(ranges)[0] >= 0 and b.constant >= 0 == b.constant & (b.constant + 1):
            return call("rem", a, b.constant + 1, ranges=ranges)
        case "or" | "xor" if b == Expr():
            return a
        case "select" if a.is_constant or operands[1] == b:
            return operands[1] if a.constant else b
    return None


def _simplify_division(function: Function, value: Expr, divisor: int, ranges: Ranges) -> Expr | None:
    quotient, rest = value.split(divisor)
    low, high = rest.range(ranges)
    if rest != Expr() and (low < 0 or value.range(ranges)[0] < 0):
        return None
    if low // divisor == high // divisor:
        return quotient + low // divisor if function == "div" else rest - low // divisor * divisor
    if quotient == Expr():
        return None
    smaller = call(function, rest, divisor, ranges=ranges)
    return quotient + smaller if function == "div" else smaller


def less(a: Expr | int, b: Expr | int, ranges: Ranges | None = None) -> Expr:
    return call("negative", Expr.of(a) - b, ranges=ranges)


def equal(a: Expr | int, b: Expr | int, ranges: Ranges | None = None) -> Expr:
    return call("zero", Expr.of(a) - b, ranges=ranges)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)
