"""Turns the markers that `tilewright.tle` leaves in TTIR, and hints in the source, into the `tle` dialect."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Region, SSAValue
from xdsl.traits import Pure

import tilewright.tle
from tilewright.frontends.patching import Patches
from tilewright.frontends.refusal import Refusal
from tilewright.frontends.triton.pointers import Pointer, Value, start_of
from tilewright.frontends.triton.ttir import Op, type_of
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder
from tilewright.ir.dtypes import DType
from tilewright.ir.tle import dialect as tle
from tilewright.tle.values import MARKER

_OPS: dict[str, Any] = {op.name: op for op in tle.TLE.operations}
_PIPELINE = re.compile(r"\bin\s+(\w+\.)*pipeline\s*\(")
_HINT = re.compile(r"#\s*@hint:\s*shared_memory\b")


def provide_flagtree_paths(patches: Patches) -> None:
    """Let `triton.experimental.tle` and its modules be ours."""
    for root in ("triton.experimental.tle", "triton.experimental.tle.language"):
        modules = {f"{root}.{name}": getattr(tilewright.tle, name) for name in ("gpu", "dsa", "raw", "distributed")}
        for path, module in {root: tilewright.tle, **modules}.items():
            if path not in sys.modules:
                sys.modules[path] = module
                patches.callback(sys.modules.pop, path)


def is_marker(op: Op) -> bool:
    return op.name == "tt.extern_elementwise" and op.attributes["symbol"].startswith(MARKER)


def _source(op: Op) -> str:
    where = op.location and tw.source_location(op.location)
    return where.source if where else ""


def note_stages(builder: Builder, loop: Op) -> None:
    """`tle.gpu.pipeline` is `tl.range` itself, whose `num_stages` is only a tuning for some GPU."""
    if loop.attributes.get("num_stages", 0) > 0 and _PIPELINE.search(_source(loop)):
        builder.insert(tle.StagesOp.of(count=loop.attributes["num_stages"]))


def note_hint(builder: Builder, op: Op, results: Sequence[Value]) -> None:
    if op.name == "tt.load" and _HINT.search(_source(op)) and isinstance(results[0], SSAValue):
        builder.insert(tle.AsyncOp.of([results[0]]))


@dataclass
class Markers:
    """The markers of one kernel."""

    entry: Block
    allocations: dict[Hashable, SSAValue] = field(default_factory=dict)

    def translate(self, builder: Builder, op: Op, operands: Sequence[Any], calls: Hashable) -> Value:
        """`calls` tells apart the places where the function that holds `op` is inlined."""
        name, _, text = op.attributes["symbol"].partition(" ")
        kind, fields = _OPS.get(name), json.loads(text)
        match kind:
            case None if "primitive" in fields:
                return builder.apply(fields["primitive"], *operands)
            case None:
                _close(builder)
            case tle.AllocOp:
                return start_of(builder, self._allocate(builder, op, fields, calls))
            case tle.RemoteOp:
                rank = _before_repeating(builder, operands[1], range(len(tw.shape_of(operands[1]))))
                there = builder.insert(kind.of([buffer := _local(operands[0]), rank], [buffer.type])).result
                return Pointer((there,), operands[0].offsets)
            case tle.ShardIdOp:
                return builder.insert(tle.ShardIdOp.of([], [i32], **fields)).result
            case tle.SumOp | tle.GatherOp:
                own = operands[0] if kind is tle.SumOp else _before_repeating(builder, operands[0], [fields["dim"]])
                return builder.insert(kind.of([own], [operands[0].type], **fields)).results[0]  # type: ignore[no-any-return]
            case tle.PipeOp:
                builder.insert(kind.of([_local(operands[0]), operands[1]], **fields))
            case tle.WaitOp:
                builder.insert(kind.of([_local(operands[0]), operands[0].offsets, operands[1]]))
            case _ if issubclass(kind, tle.Scope):
                builder.block = builder.insert(kind.of(operands, [], [Region(Block())], **fields)).body.block
            case _:
                builder.insert(kind.of(operands, **fields))
        return builder.constant(0, DType.I32)

    def _allocate(self, builder: Builder, op: Op, fields: dict[str, Any], calls: Hashable) -> SSAValue:
        """Buffers last for the whole program, so all stand at its start."""
        if (key := (op, calls)) not in self.allocations:
            kind = tw.BufferType(tw.value_type(type_of(op.results[0]).dtype))
            alloc = tle.AllocOp.of([], [kind], number=len(self.allocations), **fields)
            start = next((each for each in self.entry.ops if not isinstance(each, tle.AllocOp)), None)
            self.allocations[key] = Builder(self.entry, builder.location, start).insert(alloc).result
        return self.allocations[key]


def _local(pointer: Pointer) -> SSAValue:
    if len(pointer.buffers) != 1 or not isinstance(pointer.buffers[0].owner, tle.AllocOp):
        raise Refusal("this use of anything but one of the program's own local buffers", "name the buffer directly")
    return pointer.buffers[0]


def _before_repeating(builder: Builder, value: SSAValue, added: Sequence[int]) -> SSAValue:
    """Drop the dimensions that were added to give a marker's operand the shape of its result."""
    kept = [dim for dim in range(len(tw.shape_of(value))) if dim not in added]
    shape = [tw.shape_of(value)[dim] for dim in kept]
    if not added or not isinstance(spread := value.owner, tw.RearrangeOp):
        return builder.reshape(value, shape)
    own = zip(spread.dims.get_values(), tw.shape_of(spread.input), strict=True)
    varying = {kept.index(dim): size for dim, size in own if size > 1}
    return builder.rearrange(builder.reshape(spread.input, list(varying.values())), list(varying), shape)


def _close(builder: Builder) -> None:
    """End a scope. Triton knew of none, so later code may use what was computed inside from values outside."""
    scope, block = builder.block.parent_op(), builder.block
    assert scope is not None and scope.parent is not None
    for op in list(block.ops):
        used = (value for inner in op.walk() for value in inner.operands if not op.is_ancestor(value.owner))
        is_pure = all(inner.has_trait(Pure) or isinstance(inner, tw.IfOp) for inner in op.walk())
        if is_pure and not any(scope.is_ancestor(value.owner) for value in used):
            scope.parent.insert_op_before(block.detach_op(op), scope)
    builder.insert(tw.YieldOp())
    builder.block = scope.parent
