"""Turns local buffers into tile values where their accesses allow, so that the planner may size and place them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.passes.dce import eliminate_dead_code
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.offsets import OffsetReader


def promote_buffers(kernel: tw.KernelOp) -> None:
    """Each load takes the value that was stored, in a variable of the loops and branches between if need be.

    store %buffer[%slot + iota], %tile
    %seen = load %buffer[%slot + iota]      =>      use %tile
    use %seen
    """
    reader = OffsetReader()
    for alloc in [op for op in kernel.walk() if isinstance(op, tle.AllocOp)]:
        own = list(tle.accesses(kernel, alloc))
        if any(op.buffer is not alloc.result and not isinstance(op, tw.LoadOp) for op in own):
            continue
        first = reader[own[0].offsets] if own else None
        is_variable = all(
            first and (at := reader[op.offsets]) and at.is_same(first) and op.buffer is alloc.result for op in own
        )
        if first and is_variable and first.is_injective and not first.terms and tw.AtomicOp not in map(type, own):
            start = Builder.ahead_of(alloc, alloc.location).constant(0, tw.dtype_of(alloc.result), first.pattern.shape)
            _carry(kernel.body.block, alloc.result, start)
            continue
        for op in own:
            if isinstance(op, tw.LoadOp) and op.buffer is alloc.result:
                _forward(op, reader)
    drop_unread_stores(kernel, lambda buffer: tle.alloc_of(buffer) is not None)


def drop_unread_stores(kernel: tw.KernelOp, may_go: Callable[[SSAValue], bool]) -> None:
    def home(buffer: SSAValue) -> object:
        return tle.alloc_of(buffer) or buffer

    while True:
        eliminate_dead_code(kernel)
        ops = list(kernel.walk())
        read = {home(op.operands[0]) for op in ops if isinstance(op, tw.LoadOp | tw.AtomicOp | tle.WaitOp)}
        dead = [op for op in ops if isinstance(op, tw.StoreOp) and home(op.buffer) not in read and may_go(op.buffer)]
        if not dead:
            return
        for op in dead:
            Rewriter.erase_op(op)


def _replace(load: tw.LoadOp, value: SSAValue) -> None:
    Rewriter.replace_op(load, [], [Builder.ahead_of(load, load.location).apply("select", load.mask, value, load.other)])


def _writes(op: Operation, buffer: SSAValue) -> bool:
    return any(isinstance(inner, tw.StoreOp | tw.AtomicOp) and inner.buffer is buffer for inner in op.walk())


def _earlier_writes(op: Operation, buffer: SSAValue) -> Iterator[Operation]:
    """What may have written a buffer before `op`, the latest first. A loop around it counts as a whole."""
    while not isinstance(op, tw.KernelOp):
        earlier, parent = op.prev_op, op.parent_op()
        assert parent is not None
        op = earlier or parent
        if (earlier or isinstance(op, tw.ForOp | tw.WhileOp)) and _writes(op, buffer):
            yield op


def _forward(load: tw.LoadOp, reader: OffsetReader) -> None:
    if not ((wanted := reader[load.offsets]) and wanted.is_injective):
        return
    for store in _earlier_writes(load, load.buffer):
        if not (isinstance(store, tw.StoreOp) and (written := reader[store.offsets])):
            return
        if written.is_same(wanted) and (constant_of(store.mask) or store.mask is load.mask):
            _replace(load, store.value)
            return
        if not written.is_apart(wanted):
            return


def _carry(block: Block, buffer: SSAValue, value: SSAValue) -> SSAValue:
    """Follow a buffer's contents through a block, and return what it then holds."""
    for op in list(block.ops):
        if isinstance(op, tw.LoadOp) and op.buffer is buffer:
            _replace(op, value)
        elif isinstance(op, tw.StoreOp) and op.buffer is buffer:
            value = Builder.ahead_of(op, op.location).apply("select", op.mask, op.value, value)
            Rewriter.erase_op(op)
        elif _writes(op, buffer):
            value = _carry_through(op, buffer, value)
        else:
            for region in op.regions:
                _carry(region.block, buffer, value)
    return value


def _carry_through(op: Operation, buffer: SSAValue, value: SSAValue) -> SSAValue:
    is_loop = not isinstance(op, tw.IfOp)
    for region in op.regions:
        block, end = region.block, region.block.last_op
        last = _carry(block, buffer, block.insert_arg(value.type, len(block.args)) if is_loop else value)
        if end and not (isinstance(op, tw.WhileOp) and region is op.condition):
            end.operands = [*end.operands, last]
    wider = type(op).create(
        operands=[*op.operands, *[value] * is_loop],
        result_types=[*op.result_types, value.type],
        regions=[op.detach_region(region) for region in op.regions],
        location=op.location,
    )
    Rewriter.replace_op(op, wider, wider.results[:-1])
    return wider.results[-1]
