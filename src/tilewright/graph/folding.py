"""Computes with NumPy what is known ahead of time: constants, weights in their final order, and shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.graph.nodes import Node, ancestors, operands_of
from tilewright.graph.terms import Apply, Axis, Const, Datum, Holds, Index, Read, Reduce, Term
from tilewright.ir.dtypes import Array
from tilewright.ir.index import Expr
from tilewright.ir.primitives import PRIMITIVES, evaluate


def contents_of(root: Node, inputs: Mapping[Node, Array] | None = None) -> Array:
    """The elements of a node that depends only on constants and on `inputs`. Those of constants are remembered."""
    known = dict(inputs or {})
    for node in ancestors([root], lambda node: operands_of(node) if node.contents is None else ()):
        if node.contents is not None:
            known[node] = node.contents
        elif node.formula:
            known[node] = tabulate(node.formula.term, node.formula.axes, known)
            node.contents = known[node] if node.is_constant else None
    return known[root]


def is_index_arithmetic(root: Node) -> bool:
    """Whether it is an input, or is made of constants and integer inputs alone, as a shape is."""
    computed = ancestors([root], lambda node: () if node.is_constant else operands_of(node))
    return not root.formula or all(node.is_constant or not node.dtype.is_float for node in computed)


def tabulate(root: Term, axes: Sequence[Axis], known: Mapping[Node, Array] | None = None) -> Array:
    """A term's value at every point of some axes. It may be a view of a constant."""
    bound = (axis for term in root.walk() if isinstance(term, Reduce) for axis in term.axes)
    every = list(dict.fromkeys((*axes, *bound)))
    grids = dict(zip(every, np.indices([axis.extent for axis in every], sparse=True), strict=True))

    def spanning(array: Array, some: frozenset[Axis]) -> Array:
        return np.broadcast_to(array, [axis.extent if axis in some else 1 for axis in every])

    def index(expression: Expr) -> Array:
        data = {each: value(each.term) for each in expression.variables if isinstance(each, Datum)}
        return np.asarray(expression.evaluate({**grids, **data}))  # type: ignore[dict-item]

    def read(term: Read) -> Array:
        assert isinstance(term.source, Node)
        array = known[term.source] if known else contents_of(term.source)
        is_inside = isinstance(term.inside, Const) and term.inside.value
        if is_inside and all(isinstance(atom, Axis) for at in term.indices for atom, _ in at.terms):
            offset = sum((at * stride for at, stride in zip(term.indices, array.strides, strict=True)), Expr())
            first = np.atleast_1d(array)[tuple(slice(at.constant, None) for at in term.indices)]
            first = first.view(f"u{array.itemsize}")
            shape = [axis.extent if axis in term.free else 1 for axis in every]
            return as_strided(first, shape, [offset.coefficient(axis) for axis in every]).view(array.dtype)
        places = tuple(np.clip(index(at), 0, size - 1) for at, size in zip(term.indices, array.shape, strict=True))
        return np.where(value(term.inside), array[places], np.array(term.other).astype(array.dtype))

    def reduced(term: Reduce) -> Array:
        factors = [spanning(value(factor), factor.free.union(term.axes)) for factor in term.factors]
        dims, labels = tuple(map(every.index, term.axes)), list(range(len(every)))
        if term.primitive != "dot":
            return np.asarray(PRIMITIVES[term.primitive].function.reduce(factors[0], dims, keepdims=True))  # type: ignore[attr-defined]
        lhs, rhs = (factor.astype(term.dtype.numpy) for factor in factors)
        kept = [label for label in labels if label not in dims]
        return np.expand_dims(np.einsum(lhs, labels, rhs, labels, kept, optimize=True), dims)

    @cache
    def value(term: Term) -> Array:
        match term:
            case Const():
                result = np.array(term.value)
            case Index():
                result = index(term.value)
            case Holds():
                result = np.all(np.broadcast_arrays(*(index(guard) < 0 for guard in term.guards)), axis=0)
            case Apply():
                result = evaluate(term.primitive, [value(each) for each in term.arguments], term.dtype)
            case Read():
                result = read(term)
            case Reduce():
                result = reduced(term)
        return np.asarray(result).astype(term.dtype.numpy, copy=False)

    with np.errstate(all="ignore"):
        table = spanning(value(root), frozenset(axes))
    value.cache_clear()
    return table.reshape([axis.extent for axis in axes])
