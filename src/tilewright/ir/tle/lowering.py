"""From a launch in the `tle` dialect to one in plain kernel IR, with directives for the planner."""

from __future__ import annotations

import hashlib
import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.diagnostics import Location, UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Kernel, Launch, Tensor
from tilewright.ir.passes import run_passes
from tilewright.ir.text import format_ir
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.checker import Deadlock, run_clusters
from tilewright.ir.tle.lockstep import run_in_lockstep
from tilewright.ir.tle.partitions import interleave_partitions
from tilewright.ir.tle.promotion import drop_unread_stores, promote_buffers
from tilewright.ir.tle.rendezvous import align_barriers, chain_signals, fence_waits
from tilewright.ir.tle.scratch import as_arguments, make_scratch, number_of, own_rank
from tilewright.ir.tle.spreading import Members, shares_memory

_MOST_REMEMBERED = 256
_MOST_UNROLLED = 16
"""The members of a cluster whose code one core might hold."""
_lowered: OrderedDict[str, tuple[Kernel, dict[str, Tensor]]] = OrderedDict()
_Sync = tle.BarrierOp | tle.PipeOp | tle.WaitOp | tle.Collective


def check(launch: Launch) -> frozenset[LocationAttr]:
    """Run the first and the last cluster for races and bounds, and the synchronisation of all that may differ.

    Returns the places of the stores that would race if they changed anything.
    """
    tolerated: set[Operation] = set()
    if any(isinstance(op, tle.AllocOp | _Sync) for op in launch.kernel.op.walk()):
        run_clusters(launch, {0, math.prod(tle.clusters_of(launch)[1]) - 1}, tolerated)
        _check_waits(launch, launch.kernel.op)
    return frozenset(op.location for op in tolerated)


def _check_waits(launch: Launch, kernel: tw.KernelOp) -> bool:
    """Follow only what decides who waits for whom. Returns whether that depends on run-time values."""
    if not any(isinstance(op, _Sync) for op in kernel.walk()):
        return False
    skeleton = kernel.clone()
    _erase(skeleton, tle.AsyncOp, tw.PrintOp, tw.AssertOp)
    drop_unread_stores(skeleton, lambda buffer: True)
    ops = list(skeleton.walk())
    reads_data = any(isinstance(op, tle.Access) and not tle.alloc_of(op.buffer) for op in ops)
    reads_data |= any(skeleton.arguments[name].first_use for name in launch.kernel.dynamic)
    differs = any(isinstance(op, tw.ProgramIdOp) for op in ops)
    count = math.prod(tle.clusters_of(launch)[1]) if differs else 1
    run_clusters(replace(launch, kernel=Kernel(skeleton, "")), range(count))
    return reads_data


def lower(launch: Launch) -> Launch:
    """Check a launch and lower it. Buffers that do not become values are further arguments, a part to each program."""
    kernel, scratch = _lowered.get(launch.signature) or _lower_anew(launch)
    return Launch(kernel, tle.clusters_of(launch)[1], {**launch.arguments, **as_arguments(scratch, launch)})


def _lower_anew(launch: Launch) -> tuple[Kernel, dict[str, Tensor]]:
    source, (cluster, grid), kernel = launch.kernel, tle.clusters_of(launch), launch.kernel.op.clone()
    align_barriers(kernel)
    tolerated = check(replace(launch, kernel=Kernel(kernel, "", source.dynamic)))
    depths, stages = tuple(_depths(kernel)), []

    def finish(stage: str) -> None:
        run_passes(kernel, ["cse", "dce"])
        stages.append((stage, format_ir(kernel)))

    interleave_partitions(kernel)
    try:
        reads_data = _check_waits(launch, kernel)
    except Deadlock as error:
        message = "these partitions cannot be merged into one sequence: this step would come too early"
        hint = "give each partition a `for` loop that takes one step of each pipe on each trip"
        raise UnsupportedError(message, error.location, notes=error.notes, hint=hint) from None
    kernel = _with_signals_in_order(launch, kernel, cluster)
    _erase(kernel, tle.PipeOp, tle.AsyncOp, tle.StagesOp, tle.ClusterOp, tle.BlockCopyOp)
    finish("interleave-partitions")
    _assert_waits(kernel)
    promote_buffers(kernel)
    finish("promote-buffers")
    _count_clusters(kernel, cluster)
    spread = None
    if math.prod(cluster) > 1 and shares_memory(kernel):
        so_far = replace(source, stages=lambda: [*source.stages(), *stages[:-1]], depths=depths)
        spread = Members(so_far, kernel.clone(), cluster, grid, tolerated).spread
    _erase(kernel, tle.BarrierOp)
    scratch = make_scratch(kernel, math.prod((*grid, *cluster)), partial(_part_of, cluster=cluster, grid=grid))
    run_passes(kernel, ["cse", "dce"])
    if tle.is_extended(kernel) or math.prod(cluster) > 1:
        # A block that goes through shared memory cannot be cut, and a core's blocks have two dimensions.
        rank = max((len(tw.shape_of(result)) for op in kernel.walk() for result in op.results), default=0)
        unrolled = (
            bool(scratch) and math.prod(cluster) <= _MOST_UNROLLED and rank + sum(size > 1 for size in cluster) > 2
        )
        kernel = run_in_lockstep(kernel, cluster, unrolled=unrolled)
    finish("lockstep")
    digest = hashlib.sha256(f"{launch.kernel.digest}{stages[-1]}".encode()).hexdigest()
    plain = Kernel(kernel, digest, source.dynamic, lambda: [*source.stages(), *stages], depths, frozenset(scratch))
    plain = replace(plain, spread=spread)
    if not reads_data:
        _lowered[launch.signature] = plain, scratch
    if len(_lowered) > _MOST_REMEMBERED:
        _lowered.popitem(last=False)
    return plain, scratch


def _with_signals_in_order(launch: Launch, kernel: tw.KernelOp, cluster: Sequence[int]) -> tw.KernelOp:
    """Where a member waits for a signal from later in the text, members take turns, in an order that works."""

    def works(trial: tw.KernelOp) -> bool:
        try:
            _check_waits(launch, trial)
        except (Deadlock, UnsupportedError):
            return False
        return True

    if not any(isinstance(op, tle.WaitOp) for op in kernel.walk()):
        return kernel
    fence_waits(fenced := kernel.clone())
    for downwards in () if works(fenced) else (False, True):
        chain_signals(chained := kernel.clone(), cluster, downwards=downwards)
        if works(chained):
            return chained
    return kernel


def _erase(kernel: tw.KernelOp, *kinds: type[Operation]) -> None:
    """A scope leaves its body behind."""
    for op in [op for op in kernel.walk() if isinstance(op, kinds)]:
        for region in op.regions:
            region.block.erase_op(list(region.block.ops)[-1])
            Rewriter.inline_block(region.block, InsertPoint.before(op))
        Rewriter.erase_op(op)


def _depths(kernel: tw.KernelOp) -> Iterator[tuple[Location, int]]:
    """The slots of each load that a staged loop holds, or that fills a pipe. The innermost comes last."""
    for op in kernel.walk():
        ops: list[Operation] = []
        if isinstance(op, tle.StagesOp) and op.parent:
            ops, depth = list(op.parent.ops), op.count.value.data
        elif isinstance(op, tle.PipeOp) and op.action.data == "acquire":
            later, depth = op.next_op, op.capacity
            while later and not (isinstance(later, tle.PipeOp) and later.pipe is op.pipe):
                ops, later = [*ops, later], later.next_op
        for load in (inner for each in ops for inner in each.walk() if isinstance(inner, tw.LoadOp)):
            if not tle.alloc_of(load.buffer) and (where := tw.location_of(load)):
                yield where, depth


def _assert_waits(kernel: tw.KernelOp) -> None:
    """In lockstep, a signal has arrived in time or never will."""
    for op in [op for op in kernel.walk() if isinstance(op, tle.WaitOp)]:
        builder = Builder.ahead_of(op, op.location)
        count = builder.insert(tw.LoadOp(op.buffer, op.offset, builder.constant(1, DType.BOOL), op.target)).result
        text = "the signal comes earlier in the kernel's text than this wait, or along a chain of ranks"
        builder.require(builder.apply("ge", count, op.target), text)
        Rewriter.erase_op(op)


def _count_clusters(kernel: tw.KernelOp, cluster: Sequence[int]) -> None:
    """Make the grid's first axis count clusters. `program_id // size` is then the same for all members."""
    size = math.prod(cluster)
    for op in [op for op in kernel.walk() if isinstance(op, tw.ProgramIdOp | tw.GridSizeOp)] if size > 1 else ():
        if op.axis.value.data:
            continue
        builder = Builder.ahead_of(op, op.location)
        clusters = builder.insert(type(op)(0)).result
        programs = builder.apply("mul", clusters, size)
        for user in [use.operation for use in op.result.uses if isinstance(use.operation, tw.ApplyOp)]:
            if user.primitive.data == "div" and constant_of(user.inputs[1]) == size:
                Rewriter.replace_op(user, [], [clusters])
        rank = own_rank(builder, cluster) if isinstance(op, tw.ProgramIdOp) else 0
        Rewriter.replace_op(op, [], [builder.apply("add", programs, rank)])


def _part_of(builder: Builder, rank: SSAValue | None, cluster: Sequence[int], grid: Sequence[int]) -> SSAValue:
    """Each program of the launch has a part of its own."""
    ids = [builder.insert(tw.ProgramIdOp(axis)).result for axis in (2, 1, 0)]
    return number_of(builder, [*ids, rank or own_rank(builder, cluster)], [*grid[::-1], math.prod(cluster)])
