"""Lowers the step of an online softmax: the maximum so far, and the sums shrunk to match it."""

from __future__ import annotations

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, less
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.lowering.sweeps import Sweeper
from tilewright.mesh.schedule import Rescale
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tasks.fusion import transposes

_LOWEST_FP32, _LOWEST_BF16 = (-(2 - 2.0**-bits) * 2.0**127 for bits in (23, 7))


def lower_rescale(context: Context, item: Rescale) -> None:
    code, walker, peak = context.code, context.walker, Sweeper(context, item.step)
    where, loops = peak.location, item.step.scope.chain[: -len(item.step.home.chain)]
    newest = [ops.Unpack(0, peak.total, location=where), *peak.placed(peak.task.ops)]
    if item.is_final:
        has_sums = code.all(less(0, walker.count(scope), code.ranges) for scope in loops)
    else:
        has_sums = 1 - code.hold(walker.at.trips[scope.axis] - 1 for scope in loops if scope.axis)
        # Until a row has met a score that is not masked, a finite peak keeps `-inf - peak` from being NaN.
        lowest = _LOWEST_FP32 if context.graph.wide_registers else _LOWEST_BF16
        newest.append(ops.Vector(0, "max", (0,), DType.F32, lowest, location=where))
    with code.when(1 - has_sums):
        peak.sweep(newest, peak.result)
    with code.when(has_sums):
        assert item.decay
        block, (function, scale) = peak.task.result, (item.rescaling.function, item.rescaling.scale)
        decay = [
            ops.Unpack(1, peak.result, location=where),
            ops.Vector(1, "sub", (1, 0), DType.F32, location=where),
            *([ops.Vector(1, "mul", (1,), DType.F32, scale, location=where)] if scale != 1 else []),
            ops.Vector(1, function, (1,), DType.F32, location=where),
            ops.Pack(1, context.storage.in_slot(item.decay, block, peak.frame), Expr(), location=where),
        ]
        peak.sweep([*newest, *decay], peak.result)
        for step in item.sums:
            total = Sweeper(context, step)
            _multiply(total, context.storage.in_slot(item.decay, block, total.frame), block)


def _multiply(total: Sweeper, factor: ops.Tiles, block: t.Block) -> None:
    where, is_turned = total.location, transposes(block.frame, total.frame)
    body: list[ops.TileOp] = [ops.Combine(0, "mul", total.total, factor, location=where)]
    if is_turned or total.context.graph.wide_registers:
        body = [
            ops.Unpack(0, total.total, location=where),
            ops.Unpack(1, factor, is_turned, location=where),
            ops.Vector(0, "mul", (0, 1), DType.F32, location=where),
        ]
    total.sweep(body, total.total)
