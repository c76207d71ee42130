"""Merges concurrent partitions into one sequence, in which their loops advance together."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType
from tilewright.ir.passes.inductions import trips_between
from tilewright.ir.tle import dialect as tle


def interleave_partitions(kernel: tw.KernelOp) -> None:
    """Writers go ahead of their readers. Whether every wait is then met in time is for the checker to say.

    concurrent
      partition: for %i: wait %i; use; release %i         =>      for %i: acquire %i; fill; commit %i
      partition: for %i: acquire %i; fill; commit %i                      wait %i; use; release %i
    """
    for op in [op for op in kernel.walk(region_first=True) if isinstance(op, tle.ConcurrentOp)]:
        queues = [_take(partition.body.block)[0] for partition in _writers_first(op.partitions)]
        _interleave(Builder.ahead_of(op, op.location), queues)
        Rewriter.erase_op(op)


def _writers_first(partitions: list[tle.PartitionOp]) -> list[tle.PartitionOp]:
    def pipes(partition: Operation, action: str) -> set[SSAValue]:
        return {op.pipe for op in partition.walk() if isinstance(op, tle.PipeOp) and op.action.data == action}

    def starts_by_waiting(partition: Operation) -> bool:
        steps = (op.action.data for op in partition.walk() if isinstance(op, tle.PipeOp))
        return next((action for action in steps if action in ("wait", "commit")), None) == "wait"

    def lacking(partition: Operation) -> tuple[int, bool]:
        others = (pipes(other, "commit") for other in partitions if other is not partition)
        return len(pipes(partition, "wait") & set().union(*others)), starts_by_waiting(partition)

    ordered = []
    while partitions:
        ordered.append(partitions.pop(partitions.index(min(partitions, key=lacking))))
    return ordered


def _take(block: Block) -> tuple[list[Operation], Operation]:
    """Empty a block. Returns its operations, and apart from them its `yield`."""
    *ops, end = [block.detach_op(op) for op in list(block.ops)]
    return ops, end


def _move(builder: Builder, ops: Sequence[Operation]) -> None:
    for op in ops:
        Builder(builder.block, op.location, builder.before).insert(op)


def _is_pipe_loop(op: Operation) -> bool:
    return isinstance(op, tw.ForOp) and any(isinstance(inner, tle.PipeOp) for inner in op.walk())


def _interleave(builder: Builder, queues: list[list[Operation]]) -> None:
    while True:
        for queue in queues:
            while queue and not _is_pipe_loop(queue[0]):
                _move(builder, [queue.pop(0)])
        if not (queues := [queue for queue in queues if queue]):
            return None
        loops = [loop for queue in queues if isinstance(loop := queue.pop(0), tw.ForOp)]
        builder.location = loops[0].location
        if len({tuple(loop.operands[:3]) for loop in loops}) > 1:
            return _merge_unequal(builder, loops, queues)
        _merge_equal(builder, loops)


def _rebind(olds: Sequence[SSAValue], news: Sequence[SSAValue]) -> None:
    for old, new in zip(olds, news, strict=True):
        old.replace_all_uses_with(new)


def _merge_equal(builder: Builder, loops: Sequence[tw.ForOp]) -> None:
    initial = [value for loop in loops for value in loop.initial]
    body = Block(arg_types=[value.type for value in (loops[0].start, *initial)])
    _rebind([loop.body.block.args[0] for loop in loops], [body.args[0]] * len(loops))
    _rebind([value for loop in loops for value in loop.body.block.args[1:]], body.args[1:])
    queues, ends = zip(*(_take(loop.body.block) for loop in loops), strict=True)
    with builder.inside(body):
        _interleave(builder, list(queues))
        builder.insert(tw.YieldOp([value for end in ends for value in end.operands]))
    merged = builder.insert(tw.ForOp(loops[0].start, loops[0].stop, loops[0].step, initial, Region(body)))
    _rebind([value for loop in loops for value in loop.outputs], merged.outputs)
    for op in (*ends, *loops):
        op.erase()


def _merge_unequal(builder: Builder, loops: Sequence[tw.ForOp], rests: Sequence[list[Operation]]) -> None:
    """Each partition takes one trip a round, and does all that follows its loop in the round after its last."""
    counts = [builder.cast(trips_between(builder, loop.start, loop.stop, loop.step), DType.I32) for loop in loops]
    most = counts[0]
    for count in counts[1:]:
        most = builder.apply("max", most, count)
    initial = [value for loop in loops for value in loop.initial]
    body, following = Block(arg_types=[most.type, *(value.type for value in initial)]), list[SSAValue]()
    with builder.inside(body):
        for loop, count, rest in zip(loops, counts, rests, strict=True):
            carried = body.args[1 + len(following) :][: len(loop.initial)]
            distance = builder.apply("mul", builder.cast(body.args[0], tw.dtype_of(loop.step)), loop.step)
            _rebind(loop.body.block.args, [builder.apply("add", loop.start, distance), *carried])
            _rebind(loop.outputs, carried)
            ops, end = _take(loop.body.block)
            following += _when(builder, builder.apply("lt", body.args[0], count), [*ops, end], carried)
            _when(builder, builder.apply("eq", body.args[0], count), [*rest, tw.YieldOp()], [])
            loop.erase()
        builder.insert(tw.YieldOp(following))
    zero, one = (builder.constant(number, DType.I32) for number in (0, 1))
    builder.insert(tw.ForOp(zero, builder.apply("add", most, one), one, initial, Region(body)))


def _when(builder: Builder, test: SSAValue, ops: list[Operation], others: Sequence[SSAValue]) -> Sequence[SSAValue]:
    sides = Region(Block(ops)), Region(Block([tw.YieldOp(others)]))
    return builder.insert(tw.IfOp(test, [value.type for value in others], *sides)).outputs
