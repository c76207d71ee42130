"""Writes an assignment as kernel IR.

For a machine with tiles, each value is one tile over all the axes that it depends on, and the target cuts it into
blocks. For a machine without, the same term becomes a nest of scalar loops.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce as fold

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Block, Region, SSAValue

from tilewright.graph.buffers import Buffer
from tilewright.graph.kernels import Assignment
from tilewright.graph.masks import is_limit
from tilewright.graph.terms import Apply, Axis, Const, Datum, Holds, Index, Read, Reduce, Term, axes_in, identity_of
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Atom, Call, Expr
from tilewright.ir.launch import Kernel
from tilewright.ir.passes import run_passes
from tilewright.ir.text import format_ir

Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class _Tile:
    value: SSAValue
    axes: Axes = ()


def write_kernel(name: str, assignment: Assignment, scalar: bool) -> tuple[Kernel, dict[str, Buffer]]:
    """The kernel, and the buffer for each parameter. Nothing in it tells one repeat of a layer from another."""
    writer = _Writer(assignment, scalar)
    writer.store()
    writer.build.insert(tw.YieldOp())
    op = tw.KernelOp(name, list(writer.parameters), Region(writer.block))
    run_passes(op, ["cse", "dce"])
    text = format_ir(op)
    digest, has_lengths = hashlib.sha256(text.encode()).hexdigest(), any(map(is_limit, assignment.value.walk()))
    return Kernel(op, digest, stages=lambda: [("graph", text)], has_lengths=has_lengths), writer.parameters


class _Writer:
    def __init__(self, assignment: Assignment, scalar: bool) -> None:
        self.block = Block()
        self.build = Builder(self.block, UnknownLoc())
        self.parameters: dict[str, Buffer] = {}
        self._assignment, self._scalar = assignment, scalar
        self._arguments: dict[Buffer, SSAValue] = {}
        self._counters: dict[Axis, SSAValue] = {}
        """The axes that are loops here. The others are dimensions of tiles."""
        self._known: dict[tuple[Term, frozenset[SSAValue | None]], _Tile] = {}

    def store(self) -> None:
        target = self._assignment.target
        steps = {axis: _offset(target).coefficient(axis) for axis in target.free}
        axes = sorted(target.free, key=lambda axis: -steps[axis])

        def body(_: Sequence[SSAValue]) -> Sequence[SSAValue]:
            parts = self._index(_offset(target)), self._term(target.inside), self._term(self._assignment.value)
            lanes = () if self._scalar else tuple(axes)
            self.build.insert(tw.StoreOp(self._buffer(target, "out"), *(self._spread(part, lanes) for part in parts)))
            return ()

        self._loops(axes if self._scalar else (), (), body)

    def _buffer(self, read: Read, name: str | None = None) -> SSAValue:
        buffer = read.source
        assert isinstance(buffer, Buffer)
        if buffer not in self._arguments:
            kind = "in" if buffer.contents is None else "weight"
            self.parameters[name or f"{kind}{sum(other.startswith(kind) for other in self.parameters)}"] = buffer
            argument = self.block.insert_arg(tw.BufferType(tw.value_type(buffer.dtype)), len(self.block.args))
            self._arguments[buffer] = argument
        return self._arguments[buffer]

    def _loops(
        self,
        axes: Sequence[Axis],
        initial: Sequence[SSAValue],
        body: Callable[[Sequence[SSAValue]], Sequence[SSAValue]],
    ) -> Sequence[SSAValue]:
        if not axes:
            return body(initial)
        block = Block(arg_types=[tw.value_type(DType.I32), *(value.type for value in initial)])
        saved = self._counters, self._known
        self._counters, self._known = {**self._counters, axes[0]: block.args[0]}, dict(self._known)
        with self.build.inside(block):
            self.build.insert(tw.YieldOp(self._loops(axes[1:], block.args[1:], body)))
        self._counters, self._known = saved
        start, stop, step = (self.build.constant(bound, DType.I32) for bound in (0, axes[0].extent, 1))
        return self.build.insert(tw.ForOp(start, stop, step, initial, Region(block))).outputs

    def _lanes(self, axes: frozenset[Axis]) -> Axes:
        return tuple(sorted(axes - self._counters.keys()))

    def _spread(self, tile: _Tile, axes: Sequence[Axis | None]) -> SSAValue:
        shape = [axis.extent if axis else 1 for axis in axes]
        return self.build.rearrange(tile.value, [axes.index(axis) for axis in tile.axes], shape)

    def _apply(self, primitive: str, *operands: _Tile, dtype: DType | None = None) -> _Tile:
        axes = tuple(sorted({axis for operand in operands for axis in operand.axes}))
        return _Tile(self.build.apply(primitive, *(self._spread(each, axes) for each in operands), dtype=dtype), axes)

    def _constant(self, number: float, dtype: DType = DType.I32) -> _Tile:
        return _Tile(self.build.constant(number, dtype))

    def _index(self, index: Expr) -> _Tile:
        terms = sorted(index.terms, key=lambda term: not self._counters.keys() >= axes_in([Expr.of(term[0])]))
        parts = [self._apply("mul", self._atom(atom), self._constant(step)) for atom, step in terms]
        return fold(lambda total, part: self._apply("add", total, part), parts, self._constant(index.constant))

    def _atom(self, atom: Atom) -> _Tile:
        if isinstance(atom, Call):
            return self._apply(atom.function, *map(self._index, atom.arguments))
        if isinstance(atom, Datum):
            return self._term(atom.term)
        assert isinstance(atom, Axis)
        return _Tile(self._counters[atom]) if atom in self._counters else _Tile(self.build.iota([atom.extent]), (atom,))

    def _term(self, term: Term) -> _Tile:
        key = term, frozenset(map(self._counters.get, term.free))
        if key not in self._known:
            tile = self._make(term)
            self._known[key] = tile
        return self._known[key]

    def _make(self, term: Term) -> _Tile:
        match term:
            case Const():
                return self._constant(term.value, term.dtype)
            case Index():
                index = self._index(term.value)
                return _Tile(self.build.cast(index.value, term.dtype), index.axes)
            case Holds():
                tests = [self._apply("lt", self._index(guard), self._constant(0)) for guard in term.guards]
                return fold(lambda both, test: self._apply("and", both, test), tests)
            case Apply():
                return self._apply(term.primitive, *map(self._term, term.arguments), dtype=term.dtype)
            case Read():
                axes = self._lanes(term.free)
                parts = self._index(_offset(term)), self._term(term.inside), self._constant(term.other, term.dtype)
                load = tw.LoadOp(self._buffer(term), *(self._spread(part, axes) for part in parts))
                return _Tile(self.build.insert(load).result, axes)
        assert isinstance(term, Reduce)
        outer = self._counters
        self._counters = {axis: counter for axis, counter in outer.items() if axis not in term.axes}
        try:
            return self._dot(term) if term.primitive == "dot" and not self._scalar else self._reduce(term)
        finally:
            self._counters = outer

    def _reduce(self, term: Reduce) -> _Tile:
        if self._scalar:
            primitive = "add" if term.primitive == "dot" else term.primitive

            def step(carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
                factors = [self.build.cast(self._term(factor).value, term.dtype) for factor in term.factors]
                part = self.build.apply("mul", *factors) if len(factors) > 1 else factors[0]
                return [self.build.apply(primitive, carried[0], part)]

            start = self.build.constant(identity_of(primitive, term.dtype), term.dtype)
            return _Tile(self._loops(term.axes, [start], step)[0])
        kept = self._lanes(term.free)
        value = self._spread(self._term(term.factors[0]), (*kept, *term.axes))
        for dim in reversed(range(len(term.axes))):
            value = self.build.reduce(term.primitive, value, len(kept) + dim)
        return _Tile(value, kept)

    def _dot(self, term: Reduce) -> _Tile:
        """One summed axis goes to the matrix product, and the others are loops around it."""
        best, (lhs, rhs) = self._assignment.orientation.best, term.factors
        kept, inner = self._lanes(term.free), self._assignment.orientation.summed(term)
        row, column = (best(set(kept) & (a.free - b.free)) for a, b in ((lhs, rhs), (rhs, lhs)))
        batch = [axis for axis in kept if axis not in (row, column)]

        def step(carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
            left = self._spread(self._term(lhs), (*batch, row, inner))
            right = self._spread(self._term(rhs), (*batch, inner, column))
            return [self.build.insert(tw.DotOp(left, right, carried[0], exact=False)).result]

        zero = self._spread(self._constant(0, term.dtype), (*batch, row, column))
        (total,) = self._loops([axis for axis in term.axes if axis != inner], [zero], step)
        axes = tuple(filter(None, (*batch, row, column)))
        return _Tile(self.build.reshape(total, [axis.extent for axis in axes]), axes)


def _offset(read: Read) -> Expr:
    shape = read.source.shape
    return sum((index * math.prod(shape[dim + 1 :]) for dim, index in enumerate(read.indices)), Expr())
