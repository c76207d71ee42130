"""Rules for the TTIR operations that make, move and multiply whole tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import Region, SSAValue

from tilewright.frontends.triton.pointers import Pointer, Value, flatten, join, unflatten
from tilewright.frontends.triton.rules import translates
from tilewright.frontends.triton.ttir import Op, type_of
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

_TF32 = 0


def _move(value: SSAValue | Pointer, move: Callable[[SSAValue], SSAValue]) -> Value:
    return value.map(move) if isinstance(value, Pointer) else move(value)


@translates("tt.make_range")
def _range(builder: Builder, op: Op) -> Value:
    return builder.apply("add", builder.iota(type_of(op.results[0]).shape), op.attributes["start"])


@translates("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans")
def _rearrange(builder: Builder, op: Op, value: SSAValue | Pointer) -> Value:
    shape, dims = type_of(op.results[0]).shape, list(range(len(type_of(op.operands[0]).shape)))
    if op.name == "tt.expand_dims":
        dims = [dim + (dim >= op.attributes["axis"]) for dim in dims]
    elif op.name == "tt.trans":
        dims = [op.attributes["order"].index(dim) for dim in dims]
    return _move(value, lambda part: builder.rearrange(part, dims, shape))


@translates("tt.reshape", "tt.unsplat")
def _reshape(builder: Builder, op: Op, value: SSAValue | Pointer) -> Value:
    return _move(value, lambda part: builder.reshape(part, type_of(op.results[0]).shape))


def reduce(builder: Builder, inputs: Sequence[SSAValue], axis: int, combiner: Region) -> Sequence[SSAValue]:
    """Triton flattens a tile to reduce all of it. One dimension at a time keeps its shape, and the elements' order."""
    tiles = [op.input for value in inputs if isinstance(op := value.owner, tw.ReshapeOp)]
    if len(shape_of(inputs[0])) > 1 or len(tiles) < len(inputs) or len(shapes := {*map(shape_of, tiles)}) > 1:
        return builder.insert(tw.ReduceOp(inputs, axis, combiner)).outputs
    for dim in reversed(range(len(shapes.pop()))):
        tiles = list(builder.insert(tw.ReduceOp(tiles, dim, combiner.clone())).outputs)
    return tiles


@translates("tt.dot")
def _dot(builder: Builder, op: Op, lhs: SSAValue, rhs: SSAValue, addend: SSAValue) -> Value:
    # Triton asks for "ieee" by default wherever the operands are not fp32, but there it means nothing.
    exact = dtype_of(lhs) is DType.F32 and op.attributes["inputPrecision"] != _TF32
    return builder.insert(tw.DotOp(lhs, rhs, addend, exact=exact)).result


@translates("tt.join", "tt.cat")
def _stack(builder: Builder, op: Op, first: Value, second: Value) -> Value:
    source = type_of(op.operands[0]).shape
    axis = len(source) if op.name == "tt.join" else 0
    shape = (*source[:axis], 2, *source[axis:])
    dims = [dim for dim in range(len(shape)) if dim != axis]
    is_first = builder.apply("eq", builder.iota(shape, axis), 0)
    forms, parts = [join(first, second)], []
    for pair in zip(flatten(builder, [first], forms), flatten(builder, [second], forms), strict=True):
        stacked = builder.apply("select", is_first, *(builder.rearrange(half, dims, shape) for half in pair))
        parts.append(builder.reshape(stacked, type_of(op.results[0]).shape))
    return unflatten(parts, forms)[0]


def _pick(builder: Builder, chosen: SSAValue, value: SSAValue) -> SSAValue:
    """The one chosen element along the last axis. Adding -0.0 changes no number, not even a zero's sign."""
    primitive = "or" if dtype_of(value) is DType.BOOL else "add"
    return builder.reduce(primitive, builder.apply("select", chosen, value, -0.0), len(shape_of(value)) - 1)


@translates("tt.split")
def _split(builder: Builder, op: Op, value: SSAValue | Pointer) -> list[Value]:
    shape = type_of(op.operands[0]).shape
    side = builder.iota(shape, len(shape) - 1)
    return [_move(value, partial(_pick, builder, builder.apply("eq", side, half))) for half in (0, 1)]


@translates("tt.gather")
def _gather(builder: Builder, op: Op, source: SSAValue | Pointer, indices: SSAValue) -> Value:
    axis, rank = op.attributes["axis"], len(shape_of(indices))
    shape = (*shape_of(indices), type_of(op.operands[0]).shape[axis])
    wanted = builder.rearrange(builder.cast(indices, DType.I32), range(rank), shape)
    chosen = builder.apply("eq", wanted, builder.iota(shape, rank))
    dims = [rank if dim == axis else dim for dim in range(rank)]
    return _move(source, lambda part: _pick(builder, chosen, builder.rearrange(part, dims, shape)))


@translates("tt.histogram")
def _histogram(builder: Builder, op: Op, values: SSAValue, mask: SSAValue | None = None) -> Value:
    shape = (*type_of(op.results[0]).shape, *shape_of(values))
    bins = builder.cast(builder.iota(shape, 0), DType.I64)
    hits = builder.apply("eq", builder.rearrange(builder.cast(values, DType.I64, "ucast"), [1], shape), bins)
    if mask is not None:
        hits = builder.apply("and", hits, builder.rearrange(mask, [1], shape))
    return builder.reduce("add", builder.cast(hits, DType.I32, "ucast"), 1)
