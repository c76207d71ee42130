"""Passes that remove what the translation repeats: arithmetic, loads, and work that a loop need do only once."""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from tilewright.frontends.c.folding import Folder
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import dtype_of

Loop = tw.ForOp | tw.WhileOp


def place_before(build: Folder, op: Operation) -> None:
    assert op.parent is not None
    build.block, build.before, build.location = op.parent, op, op.location


def folder_for(kernel: tw.KernelOp) -> Folder:
    return Folder(kernel.body.block, kernel.location, entry=kernel.body.block)


def is_invariant(value: SSAValue, loop: Loop) -> bool:
    return not loop.is_ancestor(value.owner)


def fold(kernel: tw.KernelOp) -> None:
    """Build each operation again, now that its operands may have become simpler."""
    build = folder_for(kernel)
    for op in [op for op in kernel.walk() if isinstance(op, tw.ApplyOp)]:
        place_before(build, op)
        op.result.replace_all_uses_with(build.apply(op.primitive.data, *op.inputs, dtype=dtype_of(op.result)))


def reuse_loads(kernel: tw.KernelOp) -> None:
    """Replace a load by the value last loaded from, or stored to, the same place. Buffers never alias.

    store %a[%i], %x                store %a[%i], %x
    %y = load %a[%i]        =>      use %x
    use %y
    """
    _reuse(kernel.body.block, {})


def _stored(op: Operation) -> set[SSAValue]:
    if isinstance(op, tw.StoreOp):
        return {op.buffer}
    return set[SSAValue]().union(*[_stored(inner) for region in op.regions for inner in region.block.ops])


def _reuse(block: Block, known: dict[tuple[SSAValue, SSAValue], SSAValue]) -> None:
    for op in block.ops:
        if isinstance(op, tw.LoadOp) and constant_of(op.mask):
            if (earlier := known.setdefault((op.buffer, op.offsets), op.result)) is not op.result:
                op.result.replace_all_uses_with(earlier)
        elif op.regions or isinstance(op, tw.StoreOp):
            stored, before = _stored(op), known
            known = {place: value for place, value in known.items() if place[0] not in stored}
            for region in op.regions:
                _reuse(region.block, dict(before if isinstance(op, tw.IfOp) else known))
            if isinstance(op, tw.StoreOp):
                known[op.buffer, op.offsets] = op.value


def hoist_invariants(loop: Loop, build: Folder) -> None:
    """Move arithmetic out of a loop, with the loads that its test or its addresses wait for, and those of variables."""
    stored = _stored(loop)
    for op in list(loop.walk()):
        if not isinstance(op, tw.ApplyOp | tw.LoadOp) or not all(is_invariant(each, loop) for each in op.operands):
            continue
        place_before(build, loop)
        if isinstance(op, tw.LoadOp):
            if op.buffer in stored:
                continue
            always_runs = isinstance(loop, tw.WhileOp) and op.parent is loop.condition.block
            if not always_runs and constant_of(op.offsets) is None:
                step = constant_of(loop.step) if isinstance(loop, tw.ForOp) else None
                if not step or op.parent is not loop.body.block or not _feeds_address(op.result, set()):
                    continue
                runs = build.apply("lt" if step > 0 else "gt", *loop.operands[:2])
                op.operands[2] = build.apply("and", op.mask, runs)
        assert op.parent is not None
        build.block.insert_op_before(op.parent.detach_op(op), loop)


def _feeds_address(value: SSAValue, seen: set[SSAValue]) -> bool:
    seen.add(value)
    return any(
        (isinstance(user, tw.LoadOp | tw.StoreOp) and user.offsets is value)
        or (isinstance(user, tw.ApplyOp) and user.result not in seen and _feeds_address(user.result, seen))
        for user in (use.operation for use in value.uses)
    )
