"""Cuts a launch that is too large for a core into two, between which its local buffers keep their contents."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import Pure

from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Launch, Tensor
from tilewright.ir.passes import run_passes
from tilewright.ir.text import format_ir
from tilewright.ir.tle.dialect import Access, MeetOp
from tilewright.ir.tle.scratch import number_of

_SPILL = "local.spill."
_SPILL_COST = 2
"""A store and a load, against the accesses, products and reductions by which the two parts are unequal."""


def cut_launch(launch: Launch) -> list[Launch]:
    """Two launches that do the same, or none if the kernel is one statement. Values cross through scratch memory."""
    written = {view.parameter for memory in launch.memories if memory.written for view in memory.views}
    constants = {value for name, value in launch.kernel.op.arguments.items() if name not in written}
    block, again = _main_block(launch.kernel.op.body.block, constants)
    *ops, _ = block.ops
    # Spills weigh nothing, so each part is lighter than the whole, and cutting ends.
    spilt = {value for name, value in launch.kernel.op.arguments.items() if name.startswith(_SPILL)}
    weights = [0 if op in again or not spilt.isdisjoint(op.operands) else _weight(op) for op in ops]
    before = list(itertools.accumulate(weights))
    effects = [place for place, op in enumerate(ops) if weights[place]]
    # Members of a cluster take turns between two meetings whose counts differ by rank. Those stay together.
    turns = list(itertools.accumulate(isinstance(op, MeetOp) and constant_of(op.count) is None for op in ops))
    cuts = (next(at for at in range(place, len(ops)) if turns[at] % 2 == 0) + 1 for place in effects[:-1])
    crossing = {cut: _crossing(ops, cut, again) for cut in cuts}
    if not crossing:
        return []
    unevenness = {at: abs(before[at - 1] - before[-1] / 2) for at in crossing}
    # Each part that does not fit costs a whole compile, so it does not pay to shave a few statements off.
    middle = [at for at in crossing if unevenness[at] <= before[-1] / 4] or crossing
    cut = min(middle, key=lambda at: unevenness[at] + _SPILL_COST * len(crossing[at]))
    spills = {f"{_SPILL}{launch.kernel.name}.{number}": value for number, value in enumerate(crossing[cut])}
    tensors = {name: Tensor((math.prod(launch.grid), *shape_of(v)), _stored(v)) for name, v in spills.items()}
    arrays = {name: np.zeros(t.shape, t.dtype) if launch.has_contents else t for name, t in tensors.items()}
    parts = []
    for number in (1, 2):
        copies: dict[SSAValue, SSAValue] = {}
        blocks: dict[Block, Block] = {}
        kernel = launch.kernel.op.clone(copies, blocks)
        kernel.sym_name = StringAttr(f"{launch.kernel.name}.{number}")
        *own, _ = blocks[block].ops
        for name, value in spills.items():
            # Saved as soon as it is made, a value need not cross any later cut of the first part.
            at = own[cut if number == 2 else ops.index(value.owner) + 1]  # type: ignore[arg-type]
            _spill(kernel, at, name, copies[value], launch.grid, saves=number == 1)
        for place in reversed(range(cut, len(ops)) if number == 1 else range(cut)):
            if number == 1 or ops[place] not in again:
                blocks[block].erase_op(own[place])
        run_passes(kernel, ["cse", "dce"])
        whole, stage = launch.kernel, ("cut", format_ir(kernel))
        part = replace(whole, op=kernel, digest=f"{whole.digest}.{number}.{cut}", scratch=whole.scratch | set(spills))
        part = replace(part, stages=lambda whole=whole, stage=stage: [*whole.stages(), stage])  # type: ignore[misc]
        parts.append(replace(launch, kernel=part, arguments={**launch.arguments, **arrays}))
    return parts


def _weight(op: Operation) -> int:
    return sum(isinstance(inner, Access | tw.DotOp | tw.CombiningOp) for inner in op.walk())


def _main_block(block: Block, constants: set[SSAValue]) -> tuple[Block, set[Operation]]:
    """The block to cut, with what is repeatable in it. After an early return, that is one side of a branch."""
    *ops, _ = block.ops
    again = _repeatable(ops, constants)
    match [op for op in ops if op not in again]:
        case [tw.IfOp() as branch]:
            sides = [side.block for side in branch.regions if len(side.block.ops) > 1]
            if len(sides) == 1 and not branch.outputs:
                return _main_block(sides[0], constants)
    return block, again


def _repeatable(ops: Sequence[Operation], constants: set[SSAValue]) -> set[Operation]:
    """What the second part can compute for itself: index arithmetic, and loads of what nothing writes."""
    found = set()
    for op in ops:
        is_cheap = isinstance(op, tw.LoadOp) or (op.has_trait(Pure) and not op.regions and not _weight(op))
        if is_cheap and constants.issuperset(op.operands):
            found.add(op)
            constants.update(op.results)
    return found


def _crossing(ops: Sequence[Operation], cut: int, again: set[Operation]) -> list[SSAValue]:
    used = {value for op in ops[cut:] for inner in op.walk() for value in inner.operands}
    return [value for op in ops[:cut] if op not in again for value in op.results if value in used]


def _stored(value: SSAValue) -> DType:
    return DType.I32 if dtype_of(value) is DType.BOOL else dtype_of(value)


def _spill(kernel: tw.KernelOp, at: Operation, name: str, value: SSAValue, grid: Sequence[int], *, saves: bool) -> None:
    block, shape, builder = kernel.body.block, shape_of(value), Builder.ahead_of(at, at.location)
    kernel.parameters = ArrayAttr([*kernel.parameters, StringAttr(name)])
    memory = block.insert_arg(tw.BufferType(tw.value_type(_stored(value))), len(block.args))
    places = [builder.splat(builder.insert(tw.ProgramIdOp(axis)).result, shape) for axis in range(3)]
    places += [builder.iota(shape, dim) for dim in range(len(shape))]
    offsets, everywhere = number_of(builder, places, (*grid, *shape)), builder.constant(1, DType.BOOL, shape)
    if saves:
        builder.insert(tw.StoreOp(memory, offsets, everywhere, builder.cast(value, _stored(value), "ucast")))
    else:
        loaded = builder.insert(tw.LoadOp(memory, offsets, everywhere, builder.constant(0, _stored(value), shape)))
        value.replace_all_uses_with(builder.cast(loaded.result, dtype_of(value)))
