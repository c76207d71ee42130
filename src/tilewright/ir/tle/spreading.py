"""Gives each member of a cluster a core of its own, so that a remote buffer is a neighbour's local memory.

The launch's grid becomes a rectangle of cores, tiled by the clusters' own rectangles. If there are more clusters than
tiles, each tile runs several in turn, in the same buffers. All that cores do together is to meet: see `MeetOp`.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.diagnostics import UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div
from tilewright.ir.launch import Kernel, Launch, Tensor
from tilewright.ir.passes import run_passes
from tilewright.ir.text import format_ir
from tilewright.ir.tle import dialect as tle
from tilewright.ir.tle.lockstep import Axes, variance
from tilewright.ir.tle.scratch import as_arguments, make_scratch, number_of, own_rank, places_in

Size = tuple[int, int]


def shares_memory(kernel: tw.KernelOp) -> bool:
    """Whether the members of a cluster may pass anything to each other through a buffer or a tensor."""
    ops = list(kernel.walk())
    read = {op.buffer for op in ops if isinstance(op, tw.LoadOp | tw.AtomicOp) and not tle.alloc_of(op.buffer)}
    reread = any(isinstance(op, tw.StoreOp | tw.AtomicOp) and op.buffer in read for op in ops)
    return any(isinstance(op, tle.RemoteOp) or (reread and isinstance(op, tle.BarrierOp)) for op in ops)


@dataclass(frozen=True, eq=False)
class Members:
    """What one member of a cluster runs, with its barriers, buffers and collectives."""

    source: Kernel
    op: tw.KernelOp
    """Its program ids count clusters."""
    cluster: tuple[int, ...]
    grid: tuple[int, int, int]
    tolerated: frozenset[LocationAttr]
    """The stores that would race if they changed anything."""

    def spread(self, launch: Launch, mesh: Size) -> Launch:
        """`launch` is the same in lockstep."""
        kernel, scratch, (columns, rows) = _spread(self, mesh)
        own = {name: value for name, value in launch.arguments.items() if name not in launch.kernel.scratch}
        return Launch(kernel, (columns, rows, 1), {**own, **as_arguments(scratch, launch)})


@lru_cache(maxsize=256)
def _spread(members: Members, mesh: Size) -> tuple[Kernel, dict[str, Tensor], Size]:
    kernel, cluster = members.op.clone(), members.cluster
    atomics = [op for op in kernel.walk() if isinstance(op, tw.AtomicOp)]
    # Nothing orders one cluster's atomics on a tensor with another's, so such clusters run one after another.
    at_once = math.prod(members.grid) if all(tle.alloc_of(op.buffer) for op in atomics) else 1
    (width, height), (across, down) = _arrange(math.prod(cluster), at_once, mesh, kernel)
    _exchange_through_buffers(kernel, cluster)
    _Meetings(kernel, cluster, (width, height)).insert(members.tolerated)

    builder = Builder(Block(), kernel.location)
    x, y = (builder.insert(tw.ProgramIdOp(axis)).result for axis in (0, 1))
    (column, right), (row, below) = (_digits(builder, *pair) for pair in ((x, (across, width)), (y, (down, height))))
    places = _digits(builder, number_of(builder, (below, right), (height, width)), cluster)
    _run_in_waves(builder, kernel, members.grid, number_of(builder, (row, column), (down, across)), across * down)

    def part_of(builder: Builder, rank: SSAValue | None) -> SSAValue:
        if rank is None:
            return number_of(builder, (y, x), mesh[::-1])
        pairs = zip((row, column), _digits(builder, rank, (height, width)), (height, width), strict=True)
        return number_of(builder, [number_of(builder, pair, (1, size)) for *pair, size in pairs], mesh[::-1])

    scratch = make_scratch(kernel, math.prod(mesh), part_of)
    for op in [op for op in kernel.walk() if isinstance(op, tle.ShardIdOp)]:
        Rewriter.replace_op(op, [], [places[op.axis.value.data]])
    run_passes(kernel, ["cse", "dce"])
    source, text = members.source, format_ir(kernel)
    digest = hashlib.sha256(f"{source.digest}{text}".encode()).hexdigest()
    spread = replace(source, op=kernel, digest=digest, stages=lambda: [*source.stages(), ("spread", text)])
    names = frozenset(scratch)
    return replace(spread, scratch=names, per_core=names), scratch, (across * width, down * height)


def _arrange(size: int, clusters: int, mesh: Size, kernel: Operation) -> tuple[Size, Size]:
    """A cluster's rectangle and how many there are each way: for the fewest waves, idle cores and hops, in turn."""
    ways = [
        (ceil_div(clusters, across * down), across * down, width + size // width, -across, width, down)
        for width in range(1, mesh[0] + 1)
        if size % width == 0
        for across in range(1, mesh[0] // width + 1)
        for down in range(1, mesh[1] // (size // width) + 1)
    ]
    if not ways:
        message = f"no rectangle of the {mesh[0]}x{mesh[1]} cores has {size}"
        raise UnsupportedError(message, tw.location_of(kernel), hint="use a smaller cluster")
    *_, across, width, down = min(ways)
    return (width, size // width), (-across, down)


def _digits(builder: Builder, number: SSAValue, sizes: Sequence[int]) -> list[SSAValue]:
    """The point of a box that has a number. The inverse of `number_of`."""
    digits = []
    for axis, size in enumerate(sizes):
        digit = builder.apply("div", number, math.prod(sizes[axis + 1 :]))
        digit = builder.apply("rem", digit, size) if math.prod(sizes[:axis]) > 1 else digit
        digits.append(digit if size > 1 else builder.constant(0, DType.I32))
    return digits


def _run_in_waves(builder: Builder, kernel: tw.KernelOp, grid: Sequence[int], tile: SSAValue, tiles: int) -> None:
    """Put the kernel's body after what `builder` has made, for cluster `tile`, then `tile + tiles` and so on."""
    block, top, count = kernel.body.block, builder.block, math.prod(grid)
    queries = [op for op in kernel.walk() if isinstance(op, tw.ProgramIdOp | tw.GridSizeOp)]
    *ops, end = [block.detach_op(op) for op in list(block.ops)]
    top.add_ops(op for op in ops if isinstance(op, tle.AllocOp))
    if count > tiles:
        bounds = [builder.constant(number, DType.I32) for number in (0, ceil_div(count, tiles), 1)]
        builder.block = Block(arg_types=[tile.type])
        Builder(top, builder.location).insert(tw.ForOp(bounds[0], bounds[1], bounds[2], [], Region(builder.block)))
        tile = builder.apply("add", builder.apply("mul", builder.block.args[0], tiles), tile)
    ids = _digits(builder, tile, grid[::-1])[::-1]
    sizes = [builder.constant(size, DType.I32) for size in grid]
    body = [op for op in ops if not isinstance(op, tle.AllocOp)]
    if count % tiles:
        sides = Region(Block([*body, tw.YieldOp()])), Region(Block([tw.YieldOp()]))
        builder.insert(tw.IfOp(builder.apply("lt", tile, count), [], *sides))
    else:
        builder.block.add_ops(body)
    if count > tiles:
        builder.insert(tw.YieldOp())
    block.add_ops([*(top.detach_op(op) for op in list(top.ops)), end])
    for op in queries:
        Rewriter.replace_op(op, [], [(ids if isinstance(op, tw.ProgramIdOp) else sizes)[op.axis.value.data]])


def _exchange_through_buffers(kernel: tw.KernelOp, cluster: Sequence[int]) -> None:
    """Each member of a collective puts its tile in a buffer, and reads those of the others."""
    taken = max((op.number.value.data for op in kernel.walk() if isinstance(op, tle.AllocOp)), default=-1)
    for number, op in enumerate([op for op in kernel.walk() if isinstance(op, tle.Collective)], taken + 1):
        shape, dtype, axis = tw.shape_of(op.input), tw.dtype_of(op.input), op.axis.value.data
        kind = tw.BufferType(tw.value_type(dtype))
        top = Builder(kernel.body.block, op.location, kernel.body.block.first_op)
        own = top.insert(tle.AllocOp.of([], [kind], number=number, shape=shape or (1,), scope="smem", layout=())).result
        builder = Builder.ahead_of(op, op.location)
        offsets = number_of(builder, [builder.iota(shape, dim) for dim in range(len(shape))], shape)
        everywhere = builder.constant(1, DType.BOOL, shape)
        builder.insert(tw.StoreOp(own, offsets, everywhere, op.input))
        builder.insert(tle.BarrierOp.of(members=()))
        places, parts = places_in(builder, cluster), list[SSAValue]()
        for place in range(cluster[axis]):
            places[axis] = builder.constant(place, DType.I32)
            peer = builder.insert(tle.RemoteOp.of([own, number_of(builder, places, cluster)], [kind])).result
            parts.append(builder.insert(tw.LoadOp(peer, offsets, everywhere, builder.constant(0, dtype, shape))).result)
        builder.insert(tle.BarrierOp.of(members=()))
        if isinstance(op, tle.GatherOp):
            Rewriter.replace_op(op, [], [builder.stack(parts, op.dim.value.data)])
        else:
            Rewriter.replace_op(op, [], [reduce(partial(builder.apply, "add"), parts)])


class _Meetings:
    """Makes a meeting of each barrier, and lets members take turns at what they may not do at once."""

    def __init__(self, kernel: tw.KernelOp, cluster: Sequence[int], rectangle: Size) -> None:
        self.kernel, self.cluster, self.rectangle = kernel, cluster, rectangle
        self.varies: dict[SSAValue, Axes] = variance(kernel, frozenset(range(len(cluster))))

    def insert(self, tolerated: frozenset[LocationAttr]) -> None:
        ops = list(self.kernel.walk())
        atomics = [op for op in ops if isinstance(op, tw.AtomicOp)]
        shared = {None, *(tle.alloc_of(op.buffer) for op in atomics if isinstance(op.buffer.owner, tle.RemoteOp))}
        contended: list[Operation] = [op for op in atomics if tle.alloc_of(op.buffer) in shared]
        contended += [op for op in ops if isinstance(op, tw.StoreOp) and op.location in tolerated]
        turns = dict.fromkeys(self._uneven_loop(op) or op for op in contended)
        for op in [op for op in ops if isinstance(op, tle.BarrierOp)]:
            if self._uneven_loop(op):
                message = "this barrier is in a loop whose trips may differ between the members"
                raise UnsupportedError(message, tw.location_of(op), hint="give the loop the same bounds in all")
            self._meet_ahead_of(op, op.location)
            Rewriter.erase_op(op)
        for turn in turns:
            self._take_turns(turn)
        # No member starts on the next cluster, or ends, while another may still use its buffers.
        *_, end = self.kernel.body.block.ops
        if not (isinstance(last := end.prev_op, tle.MeetOp) and constant_of(last.count)):
            self._meet_ahead_of(end, self.kernel.location)

    def _meet_ahead_of(self, op: Operation, location: LocationAttr, count: SSAValue | None = None) -> None:
        builder = Builder.ahead_of(op, location)
        builder.insert(tle.MeetOp.of([count or builder.constant(1, DType.I32)], rectangle=self.rectangle))

    def _take_turns(self, op: Operation) -> None:
        """Rank `r` does it after `r + 1` of the cluster's `size + 1` meetings."""
        builder, size = Builder.ahead_of(op, op.location), math.prod(self.cluster)
        rank = own_rank(builder, self.cluster)
        before, after = builder.apply("add", rank, 1), builder.apply("sub", size, rank)
        assert op.next_op
        self._meet_ahead_of(op, op.location, before)
        self._meet_ahead_of(op.next_op, op.location, after)

    def _uneven_loop(self, op: Operation) -> Operation | None:
        """The outermost loop around an operation of which the members may make different numbers of trips."""
        around, diverged = [], False
        while (parent := op.parent_op()) and parent is not self.kernel:
            around.append(op := parent)
        for outer in reversed(around):
            if isinstance(outer, tw.IfOp):
                diverged |= bool(self.varies[outer.condition])
                continue
            steering = outer.operands[:3] if isinstance(outer, tw.ForOp) else tw.yielded(outer.regions[0])
            if any(self.varies[value] or (diverged and constant_of(value) is None) for value in steering):
                return outer
        return None
