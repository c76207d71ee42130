"""Turns the local buffers that are left into further tensors of the launch, with a part for each owner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, StringAttr, i32
from xdsl.ir import SSAValue

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Argument, Launch, Tensor
from tilewright.ir.tle import dialect as tle

PartOf = Callable[[Builder, SSAValue | None], SSAValue]
"""Gives the number of a peer's part from its rank, or of the program's own from None."""


def places_in(builder: Builder, cluster: Sequence[int]) -> list[SSAValue]:
    return [builder.insert(tle.ShardIdOp.of([], [i32], axis=axis)).result for axis in range(len(cluster))]


def number_of(builder: Builder, places: Sequence[SSAValue], sizes: Sequence[int]) -> SSAValue:
    """The number of a point of a box, counting along its last axis first."""
    number = builder.constant(0, DType.I32, tw.shape_of(places[0]) if places else ())
    for place, size in zip(places, sizes, strict=True):
        number = builder.apply("add", builder.apply("mul", number, size), place)
    return number


def own_rank(builder: Builder, cluster: Sequence[int]) -> SSAValue:
    return number_of(builder, places_in(builder, cluster), cluster)


def make_scratch(kernel: tw.KernelOp, parts: int, part_of: PartOf) -> dict[str, Tensor]:
    scratch, block = {}, kernel.body.block
    for alloc in [op for op in kernel.walk() if isinstance(op, tle.AllocOp)]:
        name = f"local.{alloc.number.value.data}.{tle.name_of(alloc)}"
        scratch[name] = Tensor((parts, *alloc.sizes), tw.dtype_of(alloc.result))
        kernel.parameters = ArrayAttr([*kernel.parameters, StringAttr(name)])
        memory = block.insert_arg(alloc.result.type, len(block.args))
        for op in list(tle.accesses(kernel, alloc)):
            builder, owner = Builder.ahead_of(op, op.location), op.buffer.owner
            part = part_of(builder, owner.rank if isinstance(owner, tle.RemoteOp) else None)
            start = builder.apply("mul", builder.cast(part, tw.dtype_of(op.offsets)), alloc.size)
            offsets = builder.apply("add", builder.splat(start, tw.shape_of(op.offsets)), op.offsets)
            op.operands = [memory, offsets, *op.operands[2:]]
    return scratch


def as_arguments(scratch: Mapping[str, Tensor], launch: Launch) -> dict[str, Argument]:
    return {name: np.zeros(t.shape, t.dtype) if launch.has_contents else t for name, t in scratch.items()}
