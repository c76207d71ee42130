"""Makes one program of each cluster, whose members run in lockstep along new leading dimensions of its tiles.

This is whole-function vectorisation (Karrenberg and Hack, CGO 2011) on structured control flow. Lockstep keeps every
barrier that its members reach together, and collectives become reductions and broadcasts, which targets already plan.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.diagnostics import UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.passes.inductions import trips_between
from tilewright.ir.tle import dialect as tle

Axes = frozenset[int]


@dataclass(frozen=True)
class _Wide:
    """A value with a leading dimension for each axis of the cluster that it varies along, or else in as many parts."""

    parts: Sequence[SSAValue]
    axes: Axes = frozenset()


def run_in_lockstep(kernel: tw.KernelOp, cluster: Sequence[int], *, unrolled: bool) -> tw.KernelOp:
    """The program ids must already count clusters. `unrolled` repeats operations in place of widening their tiles.

    %x = load %in[%shard * 8 + iota] : 8              %x = load %in[iota(4)[:, None] * 8 + iota] : 4x8
    %total = tle.sum(%x) : 8                 =>       %total = reduce add %x axis=0 : 8
    """
    body = Block(arg_types=kernel.body.block.arg_types)
    widener = _Widener(Builder(body, kernel.location), cluster, kernel, unrolled)
    widener.run(kernel.body, [_Wide([argument]) for argument in body.args], None)
    widener.builder.insert(tw.YieldOp())
    wide = tw.KernelOp(kernel.sym_name.data, list(kernel.arguments), Region(body))
    wide.location = kernel.location
    return wide


def variance(kernel: tw.KernelOp, every: Axes) -> dict[SSAValue, Axes]:
    """The axes that each value varies along, as a least fixed point."""
    found: dict[SSAValue, Axes] = defaultdict(frozenset)

    def union(values: Iterable[SSAValue]) -> Axes:
        return frozenset[int]().union(*(found[value] for value in values))

    def visit(block: Block, control: Axes) -> None:
        for op in block.ops:
            if isinstance(op, tw.IfOp):
                for side in op.regions:
                    visit(side.block, control | found[op.condition])
                    for result, value in zip(op.outputs, tw.yielded(side), strict=True):
                        found[result] |= union([value, op.condition])
            elif isinstance(op, tw.ForOp | tw.WhileOp):
                is_for = isinstance(op, tw.ForOp)
                own = union(op.operands[:3]) if is_for else union(tw.yielded(op.regions[0])) | control
                for region in op.regions:
                    visit(region.block, control | own)
                    for place, sources in enumerate(zip(op.initial, tw.yielded(op.body), strict=True)):
                        found[region.block.args[place + is_for]] = found[op.outputs[place]] = union(sources) | own
                found.update(dict.fromkeys(op.body.block.args[:is_for], own))
            else:
                axes = union(op.operands) | (control if isinstance(op, tw.LoadOp) else frozenset())
                if isinstance(op, tle.ShardIdOp | tle.Collective):
                    axis = every & {op.axis.value.data}
                    axes = axis if isinstance(op, tle.ShardIdOp) else axes - axis
                elif isinstance(op, tle.RemoteOp):
                    axes = found[op.rank]
                found.update(dict.fromkeys(op.results, every if isinstance(op, tw.AtomicOp | tle.AllocOp) else axes))

    before = -1
    while before != (before := sum(map(len, found.values()))):
        visit(kernel.body.block, frozenset())
    return found


class _Widener:
    def __init__(self, builder: Builder, cluster: Sequence[int], kernel: tw.KernelOp, unrolled: bool) -> None:
        self.builder, self.cluster, self.unrolled = builder, cluster, unrolled
        self.every = frozenset(axis for axis, size in enumerate(cluster) if size > 1)
        self.varies = variance(kernel, self.every)
        self.values: dict[SSAValue, _Wide] = {}

    def run(self, region: Region, arguments: Sequence[_Wide], active: _Wide | None) -> list[_Wide]:
        """`active` says which members have come this way, unless all have."""
        self.values.update(zip(region.block.args, arguments, strict=True))
        *ops, end = region.block.ops
        for op in ops:
            self.builder.location = op.location
            results = self._widen(op, [self.values[operand] for operand in op.operands], active)
            self.values.update(zip(op.results, self._group(results, op.results), strict=True))
        return [self.values[operand] for operand in end.operands]

    # Values

    def _lead(self, axes: Axes) -> list[int]:
        return [] if self.unrolled else [self.cluster[axis] for axis in sorted(axes)]

    def _members(self, axes: Axes) -> list[dict[int, int]]:
        """The place in the cluster of each part of a value."""
        apart = sorted(axes) if self.unrolled else []
        return [dict(zip(apart, at, strict=True)) for at in np.ndindex(*(self.cluster[axis] for axis in apart))]

    def _part(self, wide: _Wide, member: dict[int, int]) -> SSAValue:
        return wide.parts[self._members(wide.axes).index({axis: member[axis] for axis in wide.axes & member.keys()})]

    def _spread(self, wide: _Wide, axes: Axes, shape: Sequence[int] | None = None) -> list[SSAValue]:
        """The value along more axes. One that was a scalar may also be spread over a tile of `shape`."""
        lead, own = self._lead(axes), shape_of(wide.parts[0])[len(self._lead(wide.axes)) :]
        dims = [sorted(axes).index(axis) for axis in sorted(wide.axes) if lead]
        dims += range(len(lead), len(lead) + len(own))
        whole = [*lead, *(own if shape is None else shape)]
        return [self.builder.rearrange(self._part(wide, member), dims, whole) for member in self._members(axes)]

    def _flat(self, values: Iterable[_Wide], like: Sequence[SSAValue]) -> list[SSAValue]:
        return [part for value, old in zip(values, like, strict=True) for part in self._spread(value, self.varies[old])]

    def _group(self, parts: Sequence[SSAValue], like: Sequence[SSAValue]) -> list[_Wide]:
        rest = iter(parts)
        return [_Wide([next(rest) for _ in self._members(self.varies[old])], self.varies[old]) for old in like]

    def _map(self, make: Callable[..., SSAValue], *operands: _Wide, shape: Sequence[int] | None = None) -> _Wide:
        axes = frozenset[int]().union(*(operand.axes for operand in operands))
        return _Wide(list(map(make, *(self._spread(each, axes, shape) for each in operands))), axes)

    def _apply(self, primitive: str, *operands: _Wide, shape: Sequence[int] | None = None) -> _Wide:
        return self._map(partial(self.builder.apply, primitive), *operands, shape=shape)

    def _both(self, active: _Wide | None, test: _Wide, shape: Sequence[int] = ()) -> _Wide:
        return self._apply("and", active, test, shape=shape) if active else test

    def _not(self, test: _Wide) -> _Wide:
        return self._map(lambda part: self.builder.apply("xor", part, 1), test)

    def _greatest(self, wide: _Wide) -> SSAValue:
        parts = [self.builder.cast(part, DType.I32, "ucast") for part in wide.parts]
        value = reduce(partial(self.builder.apply, "max"), parts)
        for _ in self._lead(wide.axes):
            value = self.builder.reduce("max", value, 0)
        return value

    def _select(self, test: _Wide, sides: Iterable[tuple[_Wide, _Wide]], like: Sequence[SSAValue]) -> list[SSAValue]:
        chosen = (self._apply("select", test, *pair, shape=shape_of(v)) for pair, v in zip(sides, like, strict=True))
        return self._flat(chosen, like)

    # Operations

    def _widen(self, op: Operation, operands: list[_Wide], active: _Wide | None) -> Sequence[SSAValue]:
        match op:
            case tw.IfOp():
                return self._if(op, operands[0], active)
            case tw.ForOp():
                return self._for(op, operands, active)
            case tw.WhileOp():
                return self._while(op, operands, active)
            case tle.ShardIdOp() if lead := self._lead(self.varies[op.result]):
                return [self.builder.iota(lead)]
            case tle.ShardIdOp():
                return [self.builder.constant(at, DType.I32) for at in range(self.cluster[op.axis.value.data])]
            case tle.Collective():
                return self._collective(op, operands[0])
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp():
                operands[2] = self._both(active, operands[2], shape_of(op.mask))
            case tw.AssertOp() if active:
                operands[0] = self._apply("or", self._not(active), operands[0], shape=shape_of(op.condition))
            case tw.PrintOp():
                raise UnsupportedError("printing in a cluster is not supported", tw.location_of(op), hint="store it")
        axes = self.every if isinstance(op, tw.AtomicOp) else frozenset[int]().union(*(v.axes for v in operands))
        spread = [self._spread(operand, axes) for operand in operands[isinstance(op, tle.Access) :]]
        buffer = operands[0].parts if isinstance(op, tle.Access) else []
        copies = [
            self._copy(op, [*buffer, *(parts[number] for parts in spread)], self._lead(axes))
            for number in range(len(self._members(axes)))
        ]
        return [part for result in zip(*copies, strict=True) for part in result]

    def _copy(self, op: Operation, inputs: list[SSAValue], lead: list[int]) -> Sequence[SSAValue]:
        properties = dict(op.properties)
        match op:
            case tw.RearrangeOp():
                dims = [*range(len(lead)), *(len(lead) + dim for dim in op.dims.get_values())]
                return [self.builder.rearrange(inputs[0], dims, [*lead, *shape_of(op.result)])]
            case tw.ApplyOp():
                return [self.builder.apply(op.primitive.data, *inputs, dtype=dtype_of(op.result))]
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp() if constant_of(inputs[2]) == 0:
                return inputs[3:][: len(op.results)]
            case tw.CombiningOp():
                properties["axis"] = tle.attribute(op.axis.value.data + len(lead))
        types = [tw.value_type(dtype_of(result), [*lead, *shape_of(result)]) for result in op.results]
        regions = [self._combiner(region) for region in op.regions]
        copy = op.create(operands=inputs, result_types=types, properties=properties, regions=regions)
        return self.builder.insert(copy).results

    def _combiner(self, region: Region) -> Region:
        outer = {used: self.values[used] for op in region.walk() for used in op.operands if used in self.values}
        if any(wide.axes for wide in outer.values()):
            message = "a combining function that differs between the programs of a cluster is not supported"
            raise UnsupportedError(message, tw.source_location(self.builder.location), hint="make that value an input")
        region.clone_into(copy := Region(), 0, {old: wide.parts[0] for old, wide in outer.items()})
        return copy

    def _collective(self, op: tle.Collective, own: _Wide) -> list[SSAValue]:
        builder, axis, shape = self.builder, op.axis.value.data, shape_of(op.result)
        if self.unrolled or axis not in self.every:
            places = [[{**at, axis: n} for n in range(self.cluster[axis])] for at in self._members(own.axes - {axis})]
            lines = [[self._part(own, member) for member in line] for line in places]
            if not isinstance(op, tle.GatherOp):
                return [reduce(partial(builder.apply, "add"), line) for line in lines]
            return [builder.stack(line, len(self._lead(own.axes)) + op.dim.value.data) for line in lines]
        axes = own.axes | {axis}
        (value,), place = self._spread(own, axes), sorted(axes).index(axis)
        if not isinstance(op, tle.GatherOp):
            return [builder.reduce("add", value, place)]
        stacked = len(axes) - 1 + op.dim.value.data
        dims = [dim for dim in range(len(shape_of(value))) if dim != stacked]
        dims.insert(place, stacked)
        return [builder.rearrange(value, dims, [*self._lead(axes - {axis}), *shape])]

    # Control flow

    def _if(self, op: tw.IfOp, test: _Wide, active: _Wide | None) -> Sequence[SSAValue]:
        if test.axes:
            then = self.run(op.then, [], self._both(active, test))
            otherwise = self.run(op.otherwise, [], self._both(active, self._not(test)))
            return self._select(test, zip(then, otherwise, strict=True), op.outputs)
        sides = Region(Block()), Region(Block())
        for old, new in zip(op.regions, sides, strict=True):
            with self.builder.inside(new.block):
                self.builder.insert(tw.YieldOp(self._flat(self.run(old, [], active), op.outputs)))
        return self.builder.insert(tw.IfOp(test.parts[0], [v.type for v in tw.yielded(sides[0])], *sides)).outputs

    def _for(self, op: tw.ForOp, operands: Sequence[_Wide], active: _Wide | None) -> Sequence[SSAValue]:
        """Where the members' bounds differ, the loop runs for as long as any needs."""
        builder, (start, _, step) = self.builder, operands[:3]
        bounds, initial = [bound.parts[0] for bound in operands[:3]], self._flat(operands[3:], op.outputs)
        if differ := self.varies[op.body.block.args[0]]:
            trips = self._map(partial(trips_between, builder), *operands[:3])
            bounds = [builder.constant(0, DType.I32), self._greatest(trips), builder.constant(1, DType.I32)]
        body = Block(arg_types=[value.type for value in (bounds[0], *initial)])
        carried = self._group(body.args[1:], op.outputs)
        with builder.inside(body):
            if differ:
                trip = _Wide([builder.cast(body.args[0], dtype_of(op.step))])
                counter = self._apply("add", start, self._apply("mul", trip, step))
                going = self._apply("lt", trip, trips)
                after = self.run(
                    op.body, [_Wide(self._spread(counter, differ), differ), *carried], self._both(active, going)
                )
                following = self._select(going, zip(after, carried, strict=True), op.outputs)
            else:
                following = self._flat(self.run(op.body, [_Wide(body.args[:1]), *carried], active), op.outputs)
            builder.insert(tw.YieldOp(following))
        return builder.insert(tw.ForOp(bounds[0], bounds[1], bounds[2], initial, Region(body))).outputs

    def _while(self, op: tw.WhileOp, operands: Sequence[_Wide], active: _Wide | None) -> Sequence[SSAValue]:
        builder, initial = self.builder, self._flat(operands, op.outputs)
        condition, body = (Block(arg_types=[value.type for value in initial]) for _ in range(2))
        for block in (condition, body):
            with builder.inside(block):
                carried = self._group(block.args, op.outputs)
                going = self._both(active, self.run(op.condition, carried, active)[0])
                if block is condition:
                    following = [builder.apply("gt", self._greatest(going), 0)] if going.axes else going.parts
                else:
                    after = self.run(op.body, carried, going if going.axes else None)
                    following = self._select(going, zip(after, carried, strict=True), op.outputs)
                builder.insert(tw.YieldOp(following))
        return builder.insert(tw.WhileOp(initial, Region(condition), Region(body))).outputs
