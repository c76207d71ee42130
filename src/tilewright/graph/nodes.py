"""The graph of a model: tensors that are given, and tensors that are defined by a term for each element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilewright.diagnostics import InputError, UnsupportedError
from tilewright.graph.terms import Axis, Const, Datum, Holds, Read, Reduce, Term, const
from tilewright.ir.dtypes import BY_NUMPY_NAME, Array, DType
from tilewright.ir.index import Expr

Shape = tuple[int, ...]
_numbers = itertools.count()


@dataclass(frozen=True)
class Layer:
    """The operator of the user's model that a node came from."""

    name: str = ""
    kind: str = "copy"


_layer = ContextVar("layer", default=Layer())  # noqa: B039


@contextmanager
def in_layer(name: str, kind: str) -> Iterator[None]:
    token = _layer.set(Layer(name, kind))
    try:
        yield
    finally:
        _layer.reset(token)


@dataclass(frozen=True, eq=False)
class Formula:
    """An element as a term of `axes`."""

    axes: tuple[Axis, ...]
    term: Term

    @cached_property
    def reads(self) -> tuple[Node, ...]:
        sources = (term.source for term in self.term.walk() if isinstance(term, Read))
        return tuple(source for source in dict.fromkeys(sources) if isinstance(source, Node))

    @cached_property
    def reductions(self) -> tuple[Reduce, ...]:
        return tuple(term for term in self.term.walk() if isinstance(term, Reduce))

    @cached_property
    def is_view(self) -> bool:
        """Whether it only picks elements of one tensor, or pads it."""
        return isinstance(self.term, Read | Const) and not self.term.parts

    @cached_property
    def is_free(self) -> bool:
        """Whether each reader may as well compute it: a view, a test of indices, or arithmetic on a lone integer."""
        is_lone = not (self.term.free or self.reductions) and all(node.size == 1 for node in self.reads)
        is_lone = is_lone and not any(term.dtype.is_float for term in self.term.walk())
        return self.is_view or is_lone or isinstance(self.term, Holds)


class Linear(NamedTuple):
    """`operand @ weight + bias`, with a constant matrix and a constant row."""

    operand: Node
    weight: Node
    bias: Node | None = None


@dataclass(eq=False, repr=False)
class Node:
    """A tensor: an input, a constant with `contents`, or the result of a `formula`."""

    shape: Shape
    dtype: DType
    formula: Formula | None = None
    on_tiles: Formula | None = None
    """The same values, in a form that suits a machine that moves only aligned tiles."""
    contents: Array | None = None
    patch: tuple[Node, Formula] | None = None
    """An operand from which it differs in one slice, and how to make it by writing that slice over the operand."""
    absorbs: Node | None = None
    """An operand that is worth computing in place, although it is under a reduction."""
    linear: Linear | None = None
    """The same values as a linear layer, if they are those of one."""
    softmax_of: Node | None = None
    """The scores, if this is their softmax along the last dimension."""
    lookups: tuple[tuple[Node, range], ...] = ()
    """The tensors that it takes indices from, each with the values that are allowed."""
    reshapes: dict[Shape, Node] = field(default_factory=dict)
    """Those that have been made of it, so that layers which each reshape it are seen to read the same."""
    layer: Layer = field(default_factory=_layer.get)
    number: float = field(default_factory=_numbers.__next__)
    """Greater than that of every node that it reads."""

    def __post_init__(self) -> None:
        self.is_constant: bool = (
            all(node.is_constant for node in self.formula.reads) if self.formula else self.contents is not None
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, indices: Expr | Sequence[Expr]) -> Term:
        return self.padded((indices,) if isinstance(indices, Expr) else indices, 0)

    def padded(self, indices: Sequence[Expr], other: float) -> Term:
        """An element, or `other` outside the tensor."""
        at, other = tuple(indices), float(other) if self.dtype.is_float else int(other)
        if len(at) != self.rank:
            raise InputError(f"a tensor of shape {self.shape} stands where {len(at)} dimensions are needed")
        return Read(self.dtype, self, at, other) if self.size else const(other, self.dtype)

    def broadcast_at(self, indices: Sequence[Expr]) -> Term:
        """The element that NumPy's broadcasting puts at a place in a larger tensor."""
        own = indices[len(indices) - self.rank :]
        return self[[index if size != 1 else Expr() for index, size in zip(own, self.shape, strict=True)]]

    def dim(self, dim: int, extra: int = 0) -> int:
        """A dimension's number, which may count from the end. `extra` dimensions are about to be added."""
        rank = max(self.rank + extra, 1)
        if not -rank <= dim < rank:
            raise InputError(f"a tensor of shape {self.shape} has no dimension {dim}")
        return dim % rank


Element = Callable[[list[Expr]], Term]


def compute(shape: Iterable[int], element: Element, on_tiles: Element | None = None) -> Node:
    """The tensor whose element at each list of indices is `element` of them."""
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0:
        raise InputError(f"the result would have the shape {shape}")
    if math.prod(shape) >= 1 << 31:
        raise UnsupportedError(f"a tensor of shape {shape} has more elements than a 32-bit index can count")
    axes = tuple(Axis(size) for size in shape)
    term = element([axis.index for axis in axes])
    if 0 in shape:
        return constant(np.zeros(shape, term.dtype.numpy))
    other = Formula(axes, on_tiles([axis.index for axis in axes])) if on_tiles else None
    return Node(shape, term.dtype, Formula(axes, term), other)


def dtype_for(dtype: np.dtype[np.generic]) -> DType:
    if dtype.name not in BY_NUMPY_NAME or not dtype.isnative:
        raise UnsupportedError(f"tensors of {dtype}")
    return DType.of(dtype)


def constant(array: Array) -> Node:
    return Node(array.shape, dtype_for(array.dtype), contents=array)


def full(shape: Iterable[int], value: float, dtype: DType) -> Node:
    return compute(shape, lambda _: const(value, dtype))


def index_from(term: Term) -> Expr:
    return Expr.of(Datum(term.to(DType.I32)))


def ancestors(roots: Iterable[Node], follow: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The roots and all that they lead to, each after those that it reads."""
    seen = set(pending := list(roots))
    while pending:
        fresh = set(follow(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return sorted(seen, key=lambda node: node.number)


def operands_of(node: Node) -> Sequence[Node]:
    return node.formula.reads if node.formula else ()
