"""Puts induction variables in closed form, which turns pointer increments into offsets that analysis can read."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

_Terms = list[tuple[str, SSAValue]]
"""Values, each with `add` or `sub`."""


def close_inductions(root: Operation) -> None:
    """Rewrite each carried integer that grows by a loop-invariant amount. `dce` then drops it from the loop.

    %last = for %i in range(0, %n) (%p = %first)        for %i in range(0, %n)
      load %p                                      =>     load %first + %i * %step
      yield %p + %step                                  %last = %first + max(%n, 0) * %step
    """
    # Inner loops go first: the closed result of one is a step of the loop around it.
    for loop in [op for op in root.walk(region_first=True) if isinstance(op, tw.ForOp)]:
        invariant = _invariant_ops(loop)
        for place, carried in enumerate(loop.body.block.args[1:]):
            terms = _growth(tw.yielded(loop.body)[place], carried, loop, invariant)
            if terms is not None:
                _close(loop, place, terms)


def _invariant_ops(loop: tw.ForOp) -> set[Operation]:
    invariant: set[Operation] = set()
    for op in loop.body.block.ops:
        if op.has_trait(Pure) and not op.regions and all(_is_invariant(v, loop, invariant) for v in op.operands):
            invariant.add(op)
    return invariant


def _is_invariant(value: SSAValue, loop: tw.ForOp, invariant: set[Operation]) -> bool:
    return value.owner in invariant or not loop.is_ancestor(value.owner)


def _growth(value: SSAValue, carried: SSAValue, loop: tw.ForOp, invariant: set[Operation]) -> _Terms | None:
    """The invariant terms that lead from `carried` to `value`, if nothing else does."""
    terms: _Terms = []
    while value is not carried:
        op = value.owner
        if not isinstance(op, tw.ApplyOp) or op.primitive.data not in ("add", "sub"):
            return None
        if dtype_of(value).is_float or dtype_of(value) is DType.BOOL:
            return None
        value, term = op.inputs
        if op.primitive.data == "add" and _is_invariant(value, loop, invariant):
            value, term = term, value
        if not _is_invariant(term, loop, invariant):
            return None
        terms.append((op.primitive.data, term))
    return terms


def _close(loop: tw.ForOp, place: int, terms: _Terms) -> None:
    body, first = loop.body.block, loop.initial[place]
    counter, carried, last = body.args[0], body.args[1 + place], loop.outputs[place]
    if not terms:
        carried.replace_all_uses_with(first)
        last.replace_all_uses_with(first)
        return
    increment = tw.yielded(loop.body)[place].owner
    assert isinstance(increment, Operation)
    outside = Builder.ahead_of(loop, increment.location)
    step = outside.constant(0, dtype_of(first), shape_of(first))
    for primitive, term in reversed(terms):
        _hoist(term, loop)
        step = outside.apply(primitive, step, term)

    def after(builder: Builder, trips: SSAValue) -> SSAValue:
        trips = builder.splat(builder.cast(trips, dtype_of(first)), shape_of(first))
        return builder.apply("add", first, builder.apply("mul", trips, step))

    if last.first_use is not None:
        last.replace_all_uses_with(after(outside, _trip_count(outside, loop)))
    inside = Builder(body, increment.location, body.first_op)
    now, start, stride = _widened(inside, [counter, loop.start, loop.step])
    carried.replace_all_uses_with(after(inside, inside.apply("div", inside.apply("sub", now, start), stride)))


def _hoist(value: SSAValue, loop: tw.ForOp) -> None:
    """Move an invariant value ahead of the loop. No pure operation can fail, so the loop need not run."""
    if isinstance(op := value.owner, Operation) and op.parent is loop.body.block:
        for operand in op.operands:
            _hoist(operand, loop)
        loop.body.block.detach_op(op)
        Builder.ahead_of(loop, op.location).insert(op)


def _widened(builder: Builder, values: Sequence[SSAValue]) -> list[SSAValue]:
    """The distance between two bounds may not fit their own type."""
    return [builder.cast(value, DType.I64) for value in values]


def _trip_count(builder: Builder, loop: tw.ForOp) -> SSAValue:
    return trips_between(builder, *_widened(builder, [loop.start, loop.stop, loop.step]))


def trips_between(builder: Builder, start: SSAValue, stop: SSAValue, step: SSAValue) -> SSAValue:
    sign = builder.apply("max", builder.apply("min", step, 1), -1)
    span = builder.apply("add", builder.apply("sub", stop, start), builder.apply("sub", step, sign))
    return builder.apply("max", builder.apply("div", span, step), 0)
