"""The `tle` dialect: local buffers, clusters, pipes and concurrent partitions.

A local buffer is a `!tw.buffer` like any other, so `tw.load`, `tw.store` and `tw.atomic` reach it. The programs of a
cluster are neighbours along the grid's first axis.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from xdsl.dialects.builtin import I64, BoolAttr, DenseArrayBase, IntegerAttr, StringAttr, i32, i64
from xdsl.ir import Attribute, Dialect, Operation, Region, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, region_def, result_def, traits_def, var_operand_def
from xdsl.traits import MemoryWriteEffect, Pure, RecursiveMemoryEffect

from tilewright.diagnostics import InputError, KernelError
from tilewright.ir import dialect as tw
from tilewright.ir.launch import Launch
from tilewright.ir.syntax import Syntax

Access = tw.LoadOp | tw.StoreOp | tw.AtomicOp


class Extension(Syntax):
    @classmethod
    def of(
        cls,
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **properties: Any,
    ) -> Self:
        attributes = {name: attribute(value) for name, value in properties.items()}
        return cls.create(operands=operands, result_types=types, regions=regions, properties=attributes)


def attribute(value: Any) -> Attribute:
    if isinstance(value, bool):
        return BoolAttr.from_bool(value)
    if isinstance(value, int):
        return IntegerAttr(value, i64)
    return StringAttr(value) if isinstance(value, str) else DenseArrayBase.from_list(i64, list(value))


@irdl_op_definition
class AllocOp(Extension):
    """Memory of this program's own, with undefined contents. `layout` is a swizzle, or empty to leave that open."""

    name = "tle.alloc"
    number = prop_def(IntegerAttr)
    shape = prop_def(DenseArrayBase[I64])
    scope = prop_def(StringAttr)
    layout = prop_def(DenseArrayBase[I64])
    result = result_def(tw.BufferType)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.shape.get_values()

    @property
    def size(self) -> int:
        return math.prod(self.sizes)


@irdl_op_definition
class RemoteOp(Extension):
    """A local buffer as another program of the cluster has it."""

    name = "tle.remote"
    buffer = operand_def(tw.BufferType)
    rank = operand_def(i32)
    result = result_def(tw.BufferType)
    traits = traits_def(Pure())


@irdl_op_definition
class ClusterOp(Extension):
    """The launch's grid counts clusters of this shape, unless the whole grid is the one cluster."""

    name = "tle.cluster"
    shape = prop_def(DenseArrayBase[I64])
    whole_grid = prop_def(BoolAttr)
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class ShardIdOp(Extension):
    """This program's place along one axis of its cluster."""

    name = "tle.shard_id"
    axis = prop_def(IntegerAttr)
    result = result_def(i32)
    traits = traits_def(Pure())


@irdl_op_definition
class BarrierOp(Extension):
    """Waits for these ranks of the cluster, or for all if it names none."""

    name = "tle.barrier"
    members = prop_def(DenseArrayBase[I64])
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class MeetOp(Extension):
    """Passes `count` barriers, in a launch whose grid is cores. Those of each `rectangle` of that grid take part.

    Barriers match by their number, wherever they stand, and are passed even in a branch that is not taken.
    """

    name = "tle.meet"
    count = operand_def(i32)
    rectangle = prop_def(DenseArrayBase[I64])
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class WaitOp(Extension):
    """Waits until atomics have brought an element of a local buffer to `target`."""

    name = "tle.wait"
    buffer = operand_def(tw.BufferType)
    offset = operand_def()
    target = operand_def(i32)
    traits = traits_def(MemoryWriteEffect())


class Collective(Extension):
    """Every program along one axis of the cluster takes part."""

    axis = prop_def(IntegerAttr)
    input = operand_def()
    result = result_def()


@irdl_op_definition
class SumOp(Collective):
    name = "tle.sum"


@irdl_op_definition
class GatherOp(Collective):
    """The programs' tiles, stacked along a new dimension `dim`."""

    name = "tle.gather"
    dim = prop_def(IntegerAttr)


@irdl_op_definition
class PipeOp(Extension):
    """A step in a pipe's protocol. A local buffer with one element for each slot stands for the pipe.

    `acquire` waits until every reader has `release`d the slot's previous iteration, and `wait` for the `commit`.
    """

    name = "tle.pipe"
    action = prop_def(StringAttr)
    reader = prop_def(IntegerAttr)
    readers = prop_def(IntegerAttr)
    pipe = operand_def(tw.BufferType)
    iteration = operand_def(i32)
    traits = traits_def(MemoryWriteEffect())

    @property
    def capacity(self) -> int:
        assert isinstance(self.pipe.owner, AllocOp)
        return self.pipe.owner.size


class Scope(Extension):
    body = region_def("single_block")


@irdl_op_definition
class ConcurrentOp(Scope):
    """Runs the partitions in its body at the same time, and waits for all."""

    name = "tle.concurrent"
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def partitions(self) -> list[PartitionOp]:
        return [op for op in self.body.block.ops if isinstance(op, PartitionOp)]


@irdl_op_definition
class PartitionOp(Scope):
    """On a GPU it has `warps` of its own, or the kernel's if that is 0."""

    name = "tle.partition"
    warps = prop_def(IntegerAttr)
    registers = prop_def(IntegerAttr)
    traits = traits_def(RecursiveMemoryEffect())


@irdl_op_definition
class BlockCopyOp(Scope):
    """A copy between a local buffer and a descriptor's block at `corner`. The body does it by a load and a store."""

    name = "tle.block_copy"
    corner = var_operand_def(i32)
    traits = traits_def(RecursiveMemoryEffect())


@irdl_op_definition
class AsyncOp(Extension):
    """Asks that a loaded tile arrive through local memory."""

    name = "tle.async"
    input = operand_def()
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class StagesOp(Extension):
    """Asks that the loop around it keep `count` trips' loads in flight."""

    name = "tle.stages"
    count = prop_def(IntegerAttr)
    traits = traits_def(MemoryWriteEffect())


def alloc_of(buffer: SSAValue) -> AllocOp | None:
    """The allocation behind a local or a remote buffer."""
    owner = buffer.owner
    return alloc_of(owner.buffer) if isinstance(owner, RemoteOp) else owner if isinstance(owner, AllocOp) else None


def accesses(root: Operation, alloc: AllocOp) -> Iterator[Access]:
    return (op for op in root.walk() if isinstance(op, Access) and alloc_of(op.buffer) is alloc)


def name_of(alloc: AllocOp) -> str:
    """The variable that the source gives a buffer."""
    where = tw.location_of(alloc)
    assigned = where and re.match(r"(\w+)\s*=", where.source, re.ASCII)
    return assigned[1] if assigned else "buffer"


def quote(op: Operation) -> str:
    where = tw.location_of(op)
    return f"{where}: {where.source[:100]}" if where else "an unknown line"


def clusters_of(launch: Launch) -> tuple[tuple[int, ...], tuple[int, int, int]]:
    """The shape of a launch's clusters, and the grid of them."""
    declared = [op for op in launch.kernel.op.walk() if isinstance(op, ClusterOp)]
    if not declared:
        return (), launch.grid
    shape = declared[0].shape.get_values()
    for op in declared:
        if op.properties != declared[0].properties:
            notes, hint = [f"the other is at {quote(declared[0])}"], "use one mesh, and parts of it, throughout"
            raise KernelError(
                "this mesh differs from another in the kernel", tw.location_of(op), notes=notes, hint=hint
            )
    if not declared[0].whole_grid.value.data:
        return shape, launch.grid
    if launch.grid != (math.prod(shape), 1, 1):
        message = f"the grid is {launch.grid}, and this mesh has {math.prod(shape)} blocks"
        raise InputError(message, tw.location_of(declared[0]), hint="launch one program for each, along one axis")
    return shape, (1, 1, 1)


def is_extended(kernel: Operation) -> bool:
    return any(isinstance(op, Extension) for op in kernel.walk())


TLE = Dialect(
    "tle",
    [
        AllocOp,
        RemoteOp,
        ClusterOp,
        ShardIdOp,
        BarrierOp,
        MeetOp,
        WaitOp,
        SumOp,
        GatherOp,
        PipeOp,
        ConcurrentOp,
        PartitionOp,
        BlockCopyOp,
        AsyncOp,
        StagesOp,
    ],
)
