"""Terms: the value of one element, as an expression of its indices.

Equal terms are one object, so comparing and hashing them takes constant time however much they share.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, cast
from weakref import WeakValueDictionary

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, Function, Range, Ranges, call
from tilewright.ir.primitives import COMPARISONS

_numbers = itertools.count()


class Variable(str):
    """A name in an index expression that knows its own range."""

    span: Range


class Axis(Variable):
    """Counts from 0 to `extent`."""

    extent: int

    def __new__(cls, extent: int, name: str | None = None) -> Axis:
        axis = super().__new__(cls, name or f"p{next(_numbers)}")
        axis.extent, axis.span = extent, (0, extent - 1)
        return axis

    @property
    def index(self) -> Expr:  # type: ignore[override]
        return Expr.of(self) if self.extent != 1 else Expr()


class Datum(Variable):
    """An index that is read from a tensor, as in a gather."""

    term: Term

    def __new__(cls, term: Term) -> Datum:
        datum = super().__new__(cls, f"@{id(term)}")
        datum.term, datum.span = term, (-(1 << 28), 1 << 28)
        return datum


class _OwnRanges:
    def get(self, variable: Variable, default: Range) -> Range:
        return variable.span


RANGES = cast(Ranges, _OwnRanges())


def index_call(function: Function, *arguments: Expr | int) -> Expr:
    return call(function, *arguments, ranges=RANGES)


def axes_in(indices: Iterable[Expr]) -> frozenset[Axis]:
    found: set[Axis] = set()
    for variable in (variable for index in indices for variable in index.variables):
        found |= variable.term.free if isinstance(variable, Datum) else {cast(Axis, variable)}
    return frozenset(found)


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


class Source(Protocol):
    """Something whose elements can be read: a node of the graph, or later a buffer."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...


class _Interned(type):
    _known: ClassVar[WeakValueDictionary[tuple[Any, ...], Any]] = WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *(repr(field) if isinstance(field, float) else field for field in fields))
        if (term := cls._known.get(key)) is None:
            term = cls._known[key] = super().__call__(*fields)
        return term


@dataclass(frozen=True, eq=False)
class Term(metaclass=_Interned):
    dtype: DType

    @property
    def operands(self) -> tuple[Term, ...]:
        return ()

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return ()

    @cached_property
    def parts(self) -> tuple[Term, ...]:
        """The operands, and the terms that its indices are read from."""
        variables = sorted({variable for index in self.expressions for variable in index.variables})
        return (*self.operands, *(variable.term for variable in variables if isinstance(variable, Datum)))

    @cached_property
    def free(self) -> frozenset[Axis]:
        found = axes_in(self.expressions).union(*(operand.free for operand in self.operands))
        return found.difference(self.axes) if isinstance(self, Reduce) else found

    def walk(self) -> Iterator[Term]:
        """Each term within this one once, with the outer ones first."""
        seen, pending = {self}, [self]
        while pending:
            yield (term := pending.pop())
            fresh = [part for part in dict.fromkeys(term.parts) if part not in seen]
            seen.update(fresh)
            pending += reversed(fresh)

    def rebuilt(self, operand: Callable[[Term], Term], index: Callable[[Expr], Expr]) -> Term:
        """The same operation on other operands and indices."""
        return self

    def to(self, dtype: DType) -> Term:
        if dtype is self.dtype:
            return self
        if dtype is DType.BOOL:
            return apply("ne", self, 0)
        return Apply(dtype, "ucast" if self.dtype is DType.BOOL else "cast", (self,))

    def __add__(self, other: Operand) -> Term:
        return apply("or" if self.dtype is DType.BOOL else "add", self, other)

    def __sub__(self, other: Operand) -> Term:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Term:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Term:
        return apply("and" if self.dtype is DType.BOOL else "mul", self, other)

    def __truediv__(self, other: Operand) -> Term:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Term:
        return apply("div", other, self)

    def __neg__(self) -> Term:
        return apply("neg", self)

    def __lt__(self, other: Operand) -> Term:
        return apply("lt", self, other)

    def __gt__(self, other: Operand) -> Term:
        return apply("gt", self, other)

    __radd__, __rmul__ = __add__, __mul__


Operand = Term | float
"""A number stands for a constant of the other operands' type."""


@dataclass(frozen=True, eq=False)
class Const(Term):
    value: float


@dataclass(frozen=True, eq=False)
class Index(Term):
    value: Expr

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,)

    def rebuilt(self, operand: Callable[[Term], Term], index: Callable[[Expr], Expr]) -> Term:
        return Index(self.dtype, index(self.value))


@dataclass(frozen=True, eq=False)
class Holds(Term):
    """Whether every guard is negative."""

    guards: tuple[Expr, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.guards

    def rebuilt(self, operand: Callable[[Term], Term], index: Callable[[Expr], Expr]) -> Term:
        return holds(*map(index, self.guards))


@dataclass(frozen=True, eq=False)
class Read(Term):
    """An element of a source, or `other` if an index lies outside it."""

    source: Source
    indices: tuple[Expr, ...]
    other: float

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.indices

    @property
    def inside(self) -> Term:
        return within(self.indices, self.source.shape)

    def rebuilt(self, operand: Callable[[Term], Term], index: Callable[[Expr], Expr]) -> Term:
        return Read(self.dtype, self.source, tuple(map(index, self.indices)), self.other)


@dataclass(frozen=True, eq=False)
class Placed(Term):
    """A whole kernel's value, which is stored at `place` along one dimension. The rest of the result stays as it is."""

    value: Term
    dim: int
    place: Expr

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.value,)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.place,)

    def rebuilt(self, operand: Callable[[Term], Term], index: Callable[[Expr], Expr]) -> Term:
        return Placed(self.dtype, operand(self.value), self.dim, index(self.place))


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """An element-wise operation from `ir.primitives`."""

    primitive: str
    arguments: tuple[Term, ...]

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.arguments

    def rebuilt(self, operand: Callable[[Term], Term], index: Callable[[Expr], Expr]) -> Term:
        if self.primitive != "select":
            return Apply(self.dtype, self.primitive, tuple(map(operand, self.arguments)))
        if isinstance(condition := operand(self.arguments[0]), Const):
            return operand(self.arguments[1 if condition.value else 2])
        return select(condition, *map(operand, self.arguments[1:]))


@dataclass(frozen=True, eq=False)
class Reduce(Term):
    """Combines a term over some axes by a primitive. A `dot` has two factors, and may use a matrix unit."""

    primitive: str
    axes: tuple[Axis, ...]
    factors: tuple[Term, ...]

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.factors

    def rebuilt(self, operand: Callable[[Term], Term], index: Callable[[Expr], Expr]) -> Term:
        axes = [cast(Axis, atom) for axis in self.axes for atom, _ in index(axis.index).terms]
        factors = [operand(factor) for factor in self.factors]
        return dot(axes, *factors) if self.primitive == "dot" else reduce(self.primitive, axes, factors[0])


def const(value: float, dtype: DType) -> Term:
    """An integer wraps round to fit its type."""
    if dtype.is_float:
        return Const(dtype, float(value))
    low, high = dtype.limits
    return Const(dtype, int(bool(value)) if dtype is DType.BOOL else (int(value) - low) % (high - low + 1) + low)


def apply(primitive: str, *operands: Operand) -> Term:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Term))
    terms = tuple(operand if isinstance(operand, Term) else const(operand, dtype) for operand in operands)
    if primitive in ("mul", "div") and terms[1] is const(1, dtype):
        return terms[0]
    return Apply(DType.BOOL if primitive in COMPARISONS else dtype, primitive, terms)


def select(condition: Term, chosen: Operand, other: Operand) -> Term:
    dtype = next(side.dtype for side in (chosen, other) if isinstance(side, Term))
    yes, no = (side if isinstance(side, Term) else const(side, dtype) for side in (chosen, other))
    if isinstance(condition, Const):
        return yes if condition.value else no
    if isinstance(yes, Read) and isinstance(no, Const) and condition is yes.inside:
        return Read(dtype, yes.source, yes.indices, no.value)
    return Apply(dtype, "select", (condition, yes, no))


def holds(*guards: Expr) -> Term:
    spans = {guard: guard.range(RANGES) for guard in map(_coarsened, guards)}
    if any(low >= 0 for low, _ in spans.values()):
        return const(False, DType.BOOL)
    open_guards = tuple(sorted((guard for guard, (_, high) in spans.items() if high >= 0), key=str))
    return Holds(DType.BOOL, open_guards) if open_guards else const(True, DType.BOOL)


def _coarsened(guard: Expr) -> Expr:
    """Before: `32 * a + b - 64`, where `b < 32`. After: `a - 2`, which has the same sign."""
    if (step := math.gcd(*(step for _, step in guard.terms if abs(step) > 1))) > 1:
        quotient, rest = guard.split(step)
        low, high = rest.range(RANGES)
        if low // step == high // step:
            return quotient + low // step
    return guard


def within(indices: Sequence[Expr], shape: Sequence[int]) -> Term:
    return holds(*(guard for at, size in zip(indices, shape, strict=True) for guard in (-at - 1, at - size)))


def identity_of(primitive: str, dtype: DType) -> float:
    if primitive in ("add", "dot", "mul"):
        return int(primitive == "mul")
    least, most = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return least if primitive.startswith("max") else most


def reduce(primitive: str, axes: Sequence[Axis], term: Term) -> Term:
    if not volume(axes):
        return const(identity_of(primitive, term.dtype), term.dtype)
    axes = tuple(axis for axis in axes if axis.extent > 1)
    return Reduce(term.dtype, primitive, axes, (term,)) if axes else term


def dot(axes: Sequence[Axis], lhs: Term, rhs: Term) -> Term:
    """The sum of products, in at least 32 bits. It is a plain sum unless it has the form of a matrix product."""
    wide = widened(lhs.dtype)
    axes = tuple(axis for axis in axes if axis.extent != 1)
    if wide is DType.F32 and volume(axes) > 1 and lhs.free != rhs.free and lhs.free & rhs.free >= {*axes}:
        return Reduce(wide, "dot", axes, (lhs, rhs))
    return reduce("add", axes, lhs.to(wide) * rhs.to(wide))


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on this one is done."""
    return DType.F32 if dtype.is_float and dtype is not DType.F64 else dtype


def is_dot(term: Term) -> bool:
    return isinstance(term, Reduce) and term.primitive == "dot"


def rewrite(
    root: Term,
    axes: Mapping[str, Expr] | None = None,
    visit: Callable[[Term], Term] = lambda term: term,
    replaced: Mapping[Term, Term] | None = None,
) -> Term:
    """Give axes other values, replace some terms, and pass each other to `visit` once its parts are rewritten."""
    values, done = axes or {}, dict(replaced or {})

    def index(value: Expr) -> Expr:
        data = {str(each): Expr.of(Datum(term(each.term))) for each in value.variables if isinstance(each, Datum)}
        return value.substitute({**values, **data} if data else values, RANGES)

    def term(old: Term) -> Term:
        if old not in done:
            done[old] = visit(old.rebuilt(term, index))
        return done[old]

    return term(root)
