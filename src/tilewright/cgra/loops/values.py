"""Scalar expressions. They are pure, shared and have no place in the program: equal expressions are one object.

Operations are the fabric's (`machine.fabric.OPERATIONS`), with `cast`, which keeps a value's low bits and its sign.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from tilewright.cgra.alu import code_of, evaluate
from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType

Span = tuple[int, int]
COMPARISONS = frozenset({"eq", "lt", "ult", "feq", "flt", "fle"})
COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "min", "max", "umin", "umax", "fadd", "fmul"})
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "div": 1, "udiv": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0, "ushr": 0}


@dataclass(eq=False)
class Value:
    op: str
    dtype: DType
    args: tuple[Value, ...]
    span: Span
    """The least and the greatest that its word can hold."""
    name: str = ""
    location: Location | None = None
    variables: frozenset[Value] = field(init=False)

    def __post_init__(self) -> None:
        self.variables = frozenset([self] if self.op == "variable" else ()).union(*(a.variables for a in self.args))

    @property
    def number(self) -> int | None:
        return self.span[0] if self.op == "constant" else None

    @cached_property
    def bits(self) -> int:
        """The width that an ALU is told."""
        return width(self.args[0].dtype if self.op in COMPARISONS or self.op in ("ftoi", "ftou") else self.dtype)

    @property
    def is_logic(self) -> bool:
        return self.dtype is DType.BOOL and self.op in ("and", "or", "xor", "select")

    def __repr__(self) -> str:
        return self.name or (str(self.number) if self.op == "constant" else self.op)

    def __and__(self, other: Value) -> Value:
        return make("and", self, other)

    def __invert__(self) -> Value:
        return make("xor", self, TRUE)


_INTERNED: WeakValueDictionary[tuple[object, ...], Value] = WeakValueDictionary()


def width(dtype: DType) -> int:
    return 8 * dtype.numpy.itemsize


def _limits(dtype: DType) -> Span:
    return (0, 1) if dtype is DType.BOOL else (-(1 << width(dtype) - 1), (1 << width(dtype) - 1) - 1)


def variable(name: str, dtype: DType, span: Span | None = None) -> Value:
    return Value("variable", dtype, (), span or _limits(dtype), name)


def word(number: int, dtype: DType) -> Value:
    """The constant with these bits."""
    low, high = _limits(dtype)
    number = (number - low) % (high - low + 1) + low
    return _INTERNED.setdefault((dtype, number), Value("constant", dtype, (), (number, number)))


def constant(number: float, dtype: DType) -> Value:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return word(int(np.array(number).astype(dtype.numpy).view(f"i{dtype.numpy.itemsize}")), dtype)
    return word(int(number), dtype)


FALSE, TRUE = word(0, DType.BOOL), word(1, DType.BOOL)


def cast(value: Value, dtype: DType) -> Value:
    return make("cast", value, dtype=dtype)


def select(condition: Value, a: Value, b: Value) -> Value:
    return make("select", a, b, condition)


def make(op: str, first: Value, *rest: Value | int, dtype: DType | None = None) -> Value:
    """An operation, simplified. A number is a constant of the first operand's type. `select` takes its test last."""
    args = (first, *(each if isinstance(each, Value) else constant(each, first.dtype) for each in rest))
    dtype = dtype or (DType.BOOL if op in COMPARISONS else first.dtype)
    if op in COMMUTATIVE and first.number is not None:
        args = args[::-1]
    key = (op, dtype, *map(id, args))
    if (known := _INTERNED.get(key)) is not None:
        return known
    value = Value(op, dtype, args, _span(op, dtype, args))
    if not value.variables:
        a, b, p = (*(arg.span[0] for arg in args), 0, 0)[:3]
        return word(a if op == "cast" else evaluate(code_of(op), value.bits, a, b, p), dtype)
    if value.span[0] == value.span[1]:
        return word(value.span[0], dtype)
    return _simpler(op, dtype, *args) or _INTERNED.setdefault(key, value)


def multiply_high(a: Value, b: Value) -> Value:
    """The upper half of an unsigned product."""
    half = width(a.dtype) // 2
    (a0, a1), (b0, b1) = ((make("and", each, (1 << half) - 1), make("ushr", each, half)) for each in (a, b))
    middle = make("add", make("mul", a1, b0), make("ushr", make("mul", a0, b0), half))
    other = make("add", make("mul", a0, b1), make("and", middle, (1 << half) - 1))
    return make("add", make("mul", a1, b1), make("add", make("ushr", middle, half), make("ushr", other, half)))


def _simpler(op: str, dtype: DType, a: Value, b: Value = FALSE, p: Value = FALSE) -> Value | None:
    if op == "cast":
        through = a.op == "cast" and width(a.dtype) >= min(width(dtype), width(a.args[0].dtype))
        return a if a.dtype is dtype else cast(a.args[0], dtype) if through else None
    if op == "select":
        return _simpler_select(a, b, p)
    if op in _RIGHT_IDENTITY and b.number == _RIGHT_IDENTITY[op]:
        return a
    if op in ("and", "or") and (a is b or b.number == (1 if dtype is DType.BOOL else -1)):
        return a if op == "and" else b
    if op == "and" and (mask := b.number) and mask & (mask + 1) == 0 and a.span[0] >= 0 and a.span[1] <= mask:
        return a
    if op in ("rem", "urem") and a.span[0] >= 0 and a.span[1] < b.span[0]:
        return a
    if op in ("min", "max") and (a.span[1] <= b.span[0] or b.span[1] <= a.span[0]):
        return a if (a.span[1] <= b.span[0]) == (op == "min") else b
    if op == "sub" and (a is b or b.number is not None or (a.op == "add" and b in a.args)):
        if b.number is not None:
            return make("add", a, -b.number)
        return word(0, dtype) if a is b else a.args[a.args[0] is b]
    if op in ("add", "xor", "max", "mul") and a.op == op and None not in (b.number, a.args[1].number):
        return make(op, a.args[0], make(op, a.args[1], b))
    if op == "lt" and b.op == "max" and a.number is not None and b.args[1].span[1] <= a.number:
        return make("lt", a, b.args[0])
    if op == "eq" and b.number in (0, 1) and a.op == "cast" and a.args[0].dtype is DType.BOOL:
        return a.args[0] if b.number else ~a.args[0]
    return None


def _simpler_select(a: Value, b: Value, p: Value) -> Value | None:
    if p.number is not None or a is b:
        return b if p is FALSE else a
    if p.op == "xor" and p.args[1] is TRUE:
        return select(p.args[0], b, a)
    if a.dtype is DType.BOOL and (b is FALSE or a is TRUE):
        return p & a if b is FALSE else make("or", p, b)
    if p.op == "lt" and p.args in ((a, b), (b, a)):
        return make("min" if p.args == (a, b) else "max", *p.args)
    return None


def _span(op: str, dtype: DType, args: tuple[Value, ...]) -> Span:
    (a, b), (c, d), limits = args[0].span, args[min(1, len(args) - 1)].span, _limits(dtype)
    corners: Iterable[int] = limits
    match op:
        case "cast":
            corners = a, b
        case "select":
            corners = a, b, c, d
        case "add" | "sub":
            corners = (a + c, b + d) if op == "add" else (a - d, b - c)
        case "mul":
            corners = a * c, a * d, b * c, b * d
        case "min" | "max":
            corners = (min(a, c), min(b, d)) if op == "min" else (max(a, c), max(b, d))
        case "lt" | "ult" if op == "lt" or min(a, c) >= 0:
            corners = int(b < c), int(a < d)
        case "eq":
            corners = int(a == b == c == d), int(a <= d and c <= b)
        case "and" if max(a, c) >= 0:
            corners = 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
        case "or" | "xor" if min(a, c) >= 0:
            corners = 0, (1 << max(b, d).bit_length()) - 1
        case "shl" | "shr" | "ushr" if c == d and 0 <= c < width(dtype):
            wrapped = (0, 2 * limits[1] + 1 >> c) if op == "ushr" and a < 0 else (a >> c, b >> c)
            corners = (a << c, b << c) if op == "shl" else wrapped
        case "div" | "udiv" if c > 0 and (op == "div" or a >= 0):
            corners = [x // y if x >= 0 else -(-x // y) for x in (a, b) for y in (c, d)]
        case "rem" | "urem" if c > 0:
            corners = (1 - d if a < 0 and op == "rem" else 0), d - 1
    low, high = min(corners), max(corners)
    return (low, high) if limits[0] <= low and high <= limits[1] else limits


def walk(roots: Iterable[Value], enter: Callable[[Value], bool] = bool) -> Iterator[Value]:
    """Each value once, after its operands. The operands of a value that `enter` refuses are passed over."""
    seen: set[Value] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, ready = stack.pop()
        if ready:
            yield value
        elif value not in seen:
            seen.add(value)
            stack += [(value, True), *((arg, False) for arg in reversed(value.args) if enter(value))]


class Substitution:
    """Replaces values throughout expressions."""

    def __init__(self, replacements: Mapping[Value, Value] | None = None) -> None:
        self.replacements = dict(replacements or {})
        self.known = dict(self.replacements)

    def add(self, old: Value, new: Value) -> None:
        """`old` must not have been in anything rewritten so far."""
        self.replacements[old] = self.known[old] = new

    def __call__(self, root: Value) -> Value:
        for value in walk([root], lambda value: value not in self.known):
            if value not in self.known:
                args = tuple(self.known[arg] for arg in value.args)
                new = self.known[value] = value if args == value.args else make(value.op, *args, dtype=value.dtype)
                new.location = new.location or value.location
        return self.known[root]


def conjuncts(condition: Value) -> list[Value]:
    return [each for each in walk([condition], lambda each: each.op == "and") if each.op != "and" and each is not TRUE]


def truth_table(root: Value, inputs: list[Value]) -> int:
    """Bit `n` is the value of some logic when its inputs are the bits of `n`."""
    rows = 1 << len(inputs)
    tables = {each: sum((row >> place & 1) << row for row in range(rows)) for place, each in enumerate(inputs)}
    tables |= {FALSE: 0, TRUE: (1 << rows) - 1}
    for value in walk([root], lambda each: each not in tables):
        if value not in tables:
            a, b, p = (*(tables[arg] for arg in value.args), 0)[:3]
            tables[value] = {"and": a & b, "or": a | b, "xor": a ^ b, "select": (a & p) | (b & ~p)}[value.op]
    return tables[root]


def settled(condition: Value) -> Value:
    """A condition, or the simplest of its parts that always has the same value."""
    parts = list(walk([condition], lambda each: each.is_logic))
    inputs = [each for each in parts if not each.is_logic and each.number is None]
    if len(inputs) > 8:
        return condition
    table = truth_table(condition, inputs)
    return next(each for each in (FALSE, TRUE, *parts) if truth_table(each, inputs) == table)
