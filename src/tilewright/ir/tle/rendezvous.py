"""Rewrites a cluster's barriers and signals so that they hold when all its members follow the text in one order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.scratch import own_rank


def align_barriers(kernel: tw.KernelOp) -> None:
    """Members that take different sides of a branch meet at one barrier, between its two halves.

    if c: a; barrier; b             if c: a else: d
    else: d; barrier; e      =>     barrier
                                    if c: b else: e
    """
    for branch in [op for op in kernel.walk(region_first=True) if isinstance(op, tw.IfOp)]:
        then, otherwise = ([op for op in side.ops if isinstance(op, tle.BarrierOp)] for side in branch.regions)
        if [op.members for op in then] == [op.members for op in otherwise]:
            for pair in zip(then, otherwise, strict=True):
                if not _split(branch, pair):
                    break


def _split(branch: tw.IfOp, barriers: Sequence[tle.BarrierOp]) -> bool:
    sides = [list(side.ops) for side in branch.regions]
    heads = [_hoist(ops[: ops.index(barrier)], branch) for ops, barrier in zip(sides, barriers, strict=True)]
    crossing = [value for head in heads for value in _used_after(head)]
    if any(isinstance(value.type, tw.BufferType) for value in crossing):
        return False
    builder = Builder.ahead_of(branch, branch.location)
    zeros = _zeros(builder, crossing)
    yields = [[v if v.owner in head else zero for v, zero in zip(crossing, zeros, strict=True)] for head in heads]
    first = builder.insert(tw.IfOp(branch.condition, [v.type for v in crossing], *map(_region, heads, yields)))
    _redirect(crossing, first)
    Rewriter.insert_op(_detached(barriers[0]), InsertPoint.before(branch))
    Rewriter.erase_op(barriers[1])
    return True


def fence_waits(kernel: tw.KernelOp) -> None:
    """Put a barrier after each wait for a signal. One that needs a signal from later in the text then deadlocks."""
    for wait in _waits(kernel):
        assert wait.next_op
        Builder.ahead_of(wait.next_op, wait.location).insert(tle.BarrierOp.of(members=()))


def chain_signals(kernel: tw.KernelOp, cluster: Sequence[int], *, downwards: bool) -> None:
    """Members take turns, by rank, at the stretch from a wait to the last signal after it.

    wait; a; signal      =>     for turn in range(size):
                                    if rank == turn: wait; a; signal
                                    barrier
    """
    size, taken = math.prod(cluster), set[Operation]()
    for wait in (wait for wait in _waits(kernel) if wait not in taken):
        assert wait.parent
        ops, counters = list(wait.parent.ops), _counters(wait, tle.WaitOp)
        last = max((place for place, op in enumerate(ops) if counters & _counters(op, tw.AtomicOp)), default=-1)
        stretch = ops[ops.index(wait) : last + 1]
        if not stretch or any(isinstance(op, tle.BarrierOp | tle.Collective) for op in _within(stretch)):
            continue
        stretch = _hoist(stretch, wait)
        crossing = _used_after(stretch)
        if any(isinstance(value.type, tw.BufferType) for value in crossing):
            continue
        taken.update(_within(stretch))
        builder = Builder.ahead_of(ops[last + 1], wait.location)
        rank, zeros = own_rank(builder, cluster), _zeros(builder, crossing)
        body = Block(arg_types=[rank.type, *(value.type for value in crossing)])
        with builder.inside(body):
            turn = builder.apply("sub", size - 1, body.args[0]) if downwards else body.args[0]
            sides = _region(stretch, crossing), _region([], body.args[1:])
            own = builder.insert(tw.IfOp(builder.apply("eq", rank, turn), [v.type for v in crossing], *sides))
            builder.insert(tle.BarrierOp.of(members=()))
            builder.insert(tw.YieldOp(own.outputs))
        start, stop, step = (builder.constant(number, DType.I32) for number in (0, size, 1))
        _redirect(crossing, builder.insert(tw.ForOp(start, stop, step, zeros, Region(body))))


def _waits(kernel: tw.KernelOp) -> list[Operation]:
    """Each wait, or the outermost branch around it in its loop."""
    found = []
    for op in (op for op in kernel.walk() if isinstance(op, tle.WaitOp)):
        statement: Operation = op
        while isinstance(parent := statement.parent_op(), tw.IfOp):
            statement = parent
        found.append(statement)
    return list(dict.fromkeys(found))


def _counters(root: Operation, kind: type[tle.WaitOp | tw.AtomicOp]) -> set[tle.AllocOp | None]:
    return {tle.alloc_of(op.buffer) for op in root.walk() if isinstance(op, kind)}


def _within(ops: Iterable[Operation]) -> set[Operation]:
    return {inner for op in ops for inner in op.walk()}


def _hoist(ops: Sequence[Operation], ahead_of: Operation) -> list[Operation]:
    """Move out the arithmetic that needs nothing of the rest, so that addresses stay plain. Returns the rest."""
    rest: list[Operation] = []
    for op in ops:
        if op.has_trait(Pure) and not op.regions and not any(value.owner in rest for value in op.operands):
            Rewriter.insert_op(_detached(op), InsertPoint.before(ahead_of))
        else:
            rest.append(op)
    return rest


def _used_after(ops: Sequence[Operation]) -> list[SSAValue]:
    inside = _within(ops)
    return [value for op in ops for value in op.results if any(use.operation not in inside for use in value.uses)]


def _zeros(builder: Builder, like: Iterable[SSAValue]) -> list[SSAValue]:
    return [builder.constant(0, tw.dtype_of(value), tw.shape_of(value)) for value in like]


def _region(ops: Sequence[Operation], results: Sequence[SSAValue]) -> Region:
    return Region(Block([*map(_detached, ops), tw.YieldOp(results)]))


def _detached(op: Operation) -> Operation:
    assert op.parent
    return op.parent.detach_op(op)


def _redirect(values: Sequence[SSAValue], holder: Operation) -> None:
    """What is outside the operation that now holds these values uses its results."""
    for value, result in zip(values, holder.results, strict=True):
        value.replace_uses_with_if(result, lambda use: not holder.is_ancestor(use.operation))
