"""Rewrites `while` loops as endless `for` loops that carry their own condition, so that one lifter serves for both."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dialect import yielded
from tilewright.ir.dtypes import DType

UNKNOWN_TRIPS = 2**31 - 1


def rotate_whiles(kernel: tw.KernelOp) -> tuple[tw.KernelOp, set[Operation]]:
    """Before: `while test(x): x = step(x)`. After: `go = test(x); for ...: x = step(x); go = test(x)`.

    Returns a copy, and its loops that must stop when their last carried value is false.
    """
    if not any(isinstance(op, tw.WhileOp) for op in kernel.walk()):
        return kernel, set()
    kernel, rotated = kernel.clone(), set[Operation]()
    while loop := next((op for op in kernel.walk() if isinstance(op, tw.WhileOp)), None):
        build = Builder.ahead_of(loop, loop.location)
        bounds = [build.constant(number, DType.I32) for number in (0, UNKNOWN_TRIPS, 1)]
        initial = [*loop.initial, *_inline(build, loop.condition, loop.initial)]
        body = Block(arg_types=[value.type for value in (bounds[0], *initial)])
        with build.inside(body):
            following = _inline(build, loop.body, body.args[1:-1])
            build.insert(tw.YieldOp([*following, *_inline(build, loop.condition, following)]))
        rotated.add(endless := build.insert(tw.ForOp(bounds[0], bounds[1], bounds[2], initial, Region(body))))
        for old, new in zip(loop.outputs, endless.outputs, strict=False):
            old.replace_all_uses_with(new)
        Rewriter.erase_op(loop)
    return kernel, rotated


def _inline(build: Builder, region: Region, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    values: dict[SSAValue, SSAValue] = dict(zip(region.block.args, arguments, strict=True))
    for op in list(region.block.ops)[:-1]:
        build.location = op.location
        build.insert(op.clone(values))
    return [values.get(value, value) for value in yielded(region)]
