"""Lengthens a kernel's axes to cover its buffers' margins, so that it moves whole tiles and writes its own zeros."""

from __future__ import annotations

from tilewright.graph.buffers import Buffer
from tilewright.graph.terms import (
    Axis,
    Read,
    Reduce,
    Term,
    axes_in,
    holds,
    identity_of,
    index_call,
    is_dot,
    rewrite,
    select,
)
from tilewright.ir.index import Expr


def cover_margins(target: Read, value: Term) -> tuple[Read, Term]:
    """Before: `y[i] = sum(x[i, k] for k < 50)` for `i < 20`. After: the same for `k < 64` and `i < 32`, masked."""
    longer = dict(_with_margins(target))
    reads = [term for term in value.walk() if isinstance(term, Read)]
    summed = {axis for term in value.walk() if isinstance(term, Reduce) for axis in term.axes} - target.free
    longer |= {old: new for read in reads for old, new in _with_margins(read, inner=True) if old in summed}
    ends = {new: old.extent for old, new in longer.items()}

    def masked(term: Term, axes: frozenset[Axis], neutral: float) -> Term:
        open_axes = (axis for axis in axes & ends.keys() if neutral or not _is_zero_beyond(term, axis, ends[axis]))
        return select(holds(*(axis.index - ends[axis] for axis in open_axes)), term, neutral)

    def visit(term: Term) -> Term:
        if isinstance(term, Reduce):
            neutral = identity_of(term.primitive, term.dtype)
            factors = tuple(masked(factor, frozenset(term.axes), neutral) for factor in term.factors)
            return Reduce(term.dtype, term.primitive, term.axes, factors)
        if isinstance(term, Read):
            places = [
                index_call("min", at, size - 1) if at.variables & ends.keys() else at
                for at, size in zip(term.indices[:-2], term.source.shape, strict=False)
            ]
            return Read(term.dtype, term.source, (*places, *term.indices[-2:]), term.other)
        return term

    axes: dict[str, Expr] = {old: new.index for old, new in longer.items()}
    covered = rewrite(target, axes)
    assert isinstance(covered, Read)
    value, outer = rewrite(value, axes, visit), axes_in(covered.indices[:-2]) & ends.keys()
    if not outer or len(covered.indices[-1].terms) != 1:
        return covered, masked(value, covered.free, 0)
    # One mask serves for the columns and for the outer margins: there, the last column lies before the first.
    (column,) = axes_in(covered.indices[-1:])
    end = ends.get(column, column.extent)
    beyond = sum((index_call("max", axis.index + 1 - ends[axis], 0) for axis in outer), Expr())
    value = select(holds(column.index - end + beyond * end), value, 0)
    return covered, masked(value, covered.free - outer - {column}, 0)


def _with_margins(read: Read, inner: bool = False) -> list[tuple[Axis, Axis]]:
    """Each axis that runs along a whole dimension that has a margin, with one that runs to the margin's end."""
    assert isinstance(read.source, Buffer)
    dims = list(zip(read.indices, read.source.pieces, strict=True))[-2 * inner :]
    return [
        (axis, Axis(piece.size + piece.margin, f"{axis}+{piece.margin}"))
        for index, piece in dims
        for axis in read.free
        if piece.margin and index == axis.index and axis.extent == piece.size
    ]


def _is_zero_beyond(term: Term, axis: Axis, end: int) -> bool:
    if isinstance(term, Read) and isinstance(term.source, Buffer) and not term.other:
        return any(at == axis.index and p.size <= end for at, p in zip(term.indices, term.source.pieces, strict=True))
    if is_dot(term):
        return any(_is_zero_beyond(factor, axis, end) for factor in term.operands)
    return False
