"""Dead code elimination, by marking from the effects backwards, so that a dead cycle through a loop goes too."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import MemoryWriteEffect

from tilewright.ir import dialect as tw

_Control = tw.ForOp | tw.WhileOp | tw.IfOp
_Node = Operation | SSAValue


def eliminate_dead_code(root: Operation, *, keep_waits: bool = True) -> None:
    """Remove what no effect depends on: operations, loads, carried values and the results of conditionals.

    %s, %t = for %i ... (%a = %x, %b = %y)          %s = for %i ... (%a = %x)
      yield add(%a, %i), mul(%b, %b)         =>       yield add(%a, %i)
    store %s                                        store %s
    """
    # A `while` stays because it may be waiting for another program.
    kept = (tw.KernelOp, tw.WhileOp) if keep_waits else tw.KernelOp
    roots = (op for op in root.walk() if op.has_trait(MemoryWriteEffect) or isinstance(op, kept))
    pending: list[_Node] = list(roots)
    live = set(pending)
    while pending:
        for node in _needs(pending.pop()):
            if node not in live:
                live.add(node)
                pending.append(node)
    for region in root.regions:
        _sweep(region.block, live)


def _needs(node: _Node) -> Iterator[_Node]:
    if isinstance(node, Operation):
        if parent := node.parent_op():
            yield parent
        match node:
            case tw.ForOp():
                yield from (node.start, node.stop, node.step)
            case tw.WhileOp():
                yield from tw.yielded(node.condition)
            case tw.CombiningOp():
                yield from (*node.inputs, *tw.yielded(node.combiner))
            case _:
                yield from node.operands
        return
    assert isinstance(node, OpResult | BlockArgument)
    op = node.op if isinstance(node, OpResult) else node.block.parent_op()
    assert op is not None
    yield op
    is_counter = isinstance(op, tw.ForOp) and isinstance(node, BlockArgument)
    if isinstance(op, _Control) and (place := node.index - is_counter) >= 0:
        yield op.results[place]
        if isinstance(op, tw.IfOp):
            yield from (tw.yielded(op.then)[place], tw.yielded(op.otherwise)[place])
        else:
            yield from (op.initial[place], tw.yielded(op.body)[place])


def _sweep(block: Block, live: set[_Node]) -> None:
    for op in reversed(list(block.ops)):
        if isinstance(op, tw.YieldOp):
            continue
        if op not in live:
            block.erase_op(op)
        elif isinstance(op, _Control):
            _sweep_control(op, live)
        else:
            for region in op.regions:
                _sweep(region.block, live)


def _sweep_control(op: _Control, live: set[_Node]) -> None:
    kept = [result.index for result in op.results if result in live]
    for region in op.regions if isinstance(op, tw.IfOp) else [op.body]:
        end = region.block.last_op
        assert end is not None
        end.operands = [end.operands[place] for place in kept]
    for region in op.regions:
        _sweep(region.block, live)
    if len(kept) == len(op.results):
        return
    operands = list(op.operands)
    if not isinstance(op, tw.IfOp):
        operands[len(operands) - len(op.initial) :] = [op.initial[place] for place in kept]
        for region in op.regions:
            for result, argument in zip(op.results, region.block.args[-len(op.results) :], strict=True):
                if result not in live:
                    region.block.erase_arg(argument)
    slim = type(op).create(
        operands=operands,
        result_types=[op.results[place].type for place in kept],
        regions=[op.detach_region(region) for region in op.regions],
        location=op.location,
    )
    results = dict(zip(kept, slim.results, strict=True))
    Rewriter.replace_op(op, slim, [results.get(result.index) for result in op.results])
