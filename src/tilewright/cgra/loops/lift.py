"""Kernel IR to a loop nest, specialised on a launch.

    %r = if %c { store %a; yield %x } else { yield %y }     =>     store %a if %c;  %r = select(%x, %y, %c)

The IR's regions are its dominator tree, so a statement's guard is the conjunction of the conditions around it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from xdsl.ir import Operation, Region, SSAValue

from tilewright.cgra.loops.inductions import close_inductions, trip_count
from tilewright.cgra.loops.nest import Access, Body, Carry, Loop, Memory, counter_for, pruned
from tilewright.cgra.loops.primitives import applied, bits_type, computed_type, held_type, literal, rounded
from tilewright.cgra.loops.tiles import ZERO, Emitter, Index, Item, Tile
from tilewright.cgra.loops.values import FALSE, TRUE, Value, cast, make, select, variable, word
from tilewright.diagnostics import Location, UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.dialect import dtype_of, location_of, shape_of
from tilewright.ir.dtypes import DType
from tilewright.ir.launch import Launch

_DEEPEST = 48
"""A longer chain of tiles is cut by storing one."""


@dataclass
class Nest:
    body: Body = ()
    memories: list[Memory] = field(default_factory=list)
    """The launch's, in its order."""
    scalars: dict[str, Value] = field(default_factory=dict)
    """The parameters that stay run-time values."""
    failures: Memory = field(default_factory=lambda: Memory("assertion", DType.I32, 1))
    """Where a failed assertion leaves its number, counted from 1."""
    assertions: list[tuple[str, Location | None]] = field(default_factory=list)


def lift(launch: Launch, *, reassociates: bool, loops_end: bool = False) -> Nest:
    """With `loops_end`, a `while` is taken to end, and so goes if nothing needs its results."""
    lifter, parameters = _Lifter(launch, reassociates, loops_end), launch.kernel.op.arguments
    nest = lifter.nest
    for name, number in launch.scalars.items():
        dtype = dtype_of(parameters[name])
        if name in launch.kernel.dynamic:
            nest.scalars[name] = variable(name, held_type(dtype))
        lifter.values[parameters[name]] = nest.scalars.get(name) or literal(number, dtype)
    for memory in launch.memories:
        nest.memories.append(Memory(memory.name, held_type(memory.dtype), memory.size))
        lifter.written.update(nest.memories[-1:] * memory.written)
        lifter.buffers |= {parameters[view.parameter]: (nest.memories[-1], view.start) for view in memory.views}
    lifter.region(launch.kernel.op.body, (), TRUE)
    body = tuple(lifter.body)
    for counter, size in zip(lifter.programs, launch.grid, strict=True):
        if size != 1:
            lifter.loops += 1
            body = (Loop(counter, word(size, DType.I64), (), body, (lifter.loops,), launch.kernel.location),)
    nest.body = pruned(body)
    return nest


class _Lifter(Emitter):
    def __init__(self, launch: Launch, reassociates: bool, loops_end: bool) -> None:
        super().__init__()
        self.nest, self.grid, self.reassociates, self.loops_end = Nest(), launch.grid, reassociates, loops_end
        self.programs = [counter_for(word(n, DType.I64)) if n != 1 else ZERO for n in launch.grid]
        self.values: dict[SSAValue, Item] = {}
        self.buffers: dict[SSAValue, tuple[Memory, int]] = {}
        self.written: set[Memory] = set()

    def region(self, region: Region, arguments: Sequence[Item], guard: Value) -> list[Item]:
        self.values.update(zip(region.block.args, arguments, strict=False))
        (*ops, end), outer = region.block.ops, (self.guard, self.location)
        for op in ops:
            self.guard, self.location = guard, location_of(op)
            results = self.operation(op, [self.values[v] for v in op.operands if v not in self.buffers])
            self.values.update(zip(op.results, results, strict=True))
        self.guard, self.location = outer
        return [self.values[operand] for operand in end.operands]

    def recipe(self, result: SSAValue, operands: Sequence[Item], element: Callable[[Index], Value]) -> Item:
        depth = 1 + max((each.depth for each in operands if isinstance(each, Tile)), default=0)
        tile = Tile(shape_of(result), held_type(dtype_of(result)), element, None, depth)
        return self.settle(self.copy(tile) if depth > _DEEPEST else tile)

    def mapped(self, result: SSAValue, operands: Sequence[Item], function: Callable[[list[Value]], Value]) -> Item:
        return self.recipe(result, operands, lambda index: function([self.at(each, index) for each in operands]))

    def operation(self, op: Operation, operands: list[Item]) -> Sequence[Item]:
        match op:
            case tw.ConstantOp():
                return [self.mapped(op.result, (), lambda _: literal(op.number, dtype_of(op.result)))]
            case tw.ApplyOp():
                return [self.mapped(op.result, operands, partial(_applied, op))]
            case tw.ProgramIdOp():
                return [self.programs[op.axis.value.data]]
            case tw.GridSizeOp():
                return [word(self.grid[op.axis.value.data], DType.I32)]
            case tw.IotaOp():
                return [self.recipe(op.result, (), lambda index: index[0])]
            case tw.RearrangeOp() | tw.ReshapeOp():
                return [self.moved(op, operands[0])]
            case tw.DotOp():
                return [self.product(op, operands)]
            case tw.CombiningOp():
                return self.combined(op, _tiles(operands))
            case tw.LoadOp() | tw.StoreOp() | tw.AtomicOp():
                return self.accesses(op, operands)
            case tw.AssertOp():
                self.nest.assertions.append((op.text.data, self.location))
                with self.over(shape_of(op.condition)) as index:
                    number, failed = word(len(self.nest.assertions), DType.I32), ~self.at(operands[0], index)
                    self.body.append(Access(True, self.nest.failures, ZERO, number, self.guard & failed, self.location))
                return []
            case tw.IfOp():
                (test,) = _scalars(operands)
                arms = self.region(op.then, (), self.guard & test), self.region(op.otherwise, (), self.guard & ~test)
                return [
                    self.mapped(r, pair, lambda ab: select(test, *ab))
                    for r, *pair in zip(op.results, *arms, strict=True)
                ]
            case tw.ForOp() | tw.WhileOp():
                return self.repeat(op, operands)
        raise UnsupportedError(f"a CGRA cannot run `{op.name}`", self.location, hint="remove it from the kernel")

    def moved(self, op: tw.RearrangeOp | tw.ReshapeOp, item: Item) -> Item:
        old, new = shape_of(op.input), shape_of(op.result)
        if isinstance(op, tw.RearrangeOp):
            dims = list(op.dims.get_values())
        elif [n for n in old if n > 1] == [n for n in new if n > 1]:
            long = (dim for dim, n in enumerate(new) if n > 1)
            dims = [next(long) if n > 1 else 0 for n in old]
        else:
            (tile,) = _tiles([item])
            memory = self.stored(tile).memory
            assert memory is not None
            return self.view(memory, new)
        return self.recipe(
            op.result,
            [item],
            lambda index: self.at(item, tuple(index[d] if n > 1 else ZERO for d, n in zip(dims, old, strict=True))),
        )

    def product(self, op: tw.DotOp, operands: list[Item]) -> Item:
        dtype, wide = dtype_of(op.result), computed_type(dtype_of(op.result))

        def converted(tile: Tile, own: DType) -> Tile:
            element = lambda index: applied("cast", wide, [self.at(tile, index)], [own])  # noqa: E731
            return tile if own is wide else Tile(tile.shape, wide, element)

        lhs, rhs, addend = map(converted, _tiles(operands), map(dtype_of, op.operands))
        # A loop's own copy of a value that nothing else reads can take the sums itself.
        owned = addend.memory and op.addend.owner is op.parent_block() and op.addend.has_one_use()
        total = addend if owned and isinstance(op.parent_op(), tw.ForOp) else self.copy(addend)
        self.add_product(total, lhs, rhs)
        return total if wide is dtype else self.mapped(op.result, [total], lambda sums: rounded(sums[0], dtype))

    def combined(self, op: tw.CombiningOp, inputs: list[Tile]) -> list[Item]:
        def combine(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
            return _scalars(self.region(op.combiner, [*left, *right], self.guard))

        scans, reverse = isinstance(op, tw.ScanOp), isinstance(op, tw.ScanOp) and bool(op.reverse.value.data)
        tiles = self.fold(inputs, op.axis.value.data, combine, _neutral(op.combiner), scans=scans, reverse=reverse)
        return list(map(self.settle, tiles))

    def accesses(self, op: tw.LoadOp | tw.StoreOp | tw.AtomicOp, operands: list[Item]) -> list[Item]:
        shape, memory = shape_of(op.offsets), self.buffers[op.buffer][0]
        if isinstance(op, tw.LoadOp) and shape and memory not in self.written:
            return [self.mapped(op.result, operands, lambda values: self.access(op, values, TRUE))]
        rooms = [self.room(shape, memory.dtype) for _ in op.results if shape]
        with self.over(shape) as index:
            found = self.access(op, [self.at(each, index) for each in operands], self.guard)
            for room, result in zip(rooms, op.results, strict=False):
                if result.first_use:
                    self.store(room, index, found)
        return [*rooms] or [found] * len(op.results)

    def access(self, op: tw.LoadOp | tw.StoreOp | tw.AtomicOp, operands: list[Value], guard: Value) -> Value:
        (memory, start), (offset, mask, value, *expected) = self.buffers[op.buffer], operands
        offset, dtype = make("add", cast(offset, DType.I32), start), dtype_of(op.buffer)
        found = variable(memory.name, memory.dtype)
        if not isinstance(op, tw.StoreOp):
            self.body.append(Access(False, memory, offset, found, guard & mask, location_of(op)))
        if isinstance(op, tw.LoadOp):
            return select(mask, found, value)
        if expected:
            value = select(make("eq", cast(found, bits_type(dtype)), cast(expected[0], bits_type(dtype))), value, found)
        elif isinstance(op, tw.AtomicOp) and op.primitive.data != "exchange":
            value = applied(op.primitive.data, dtype, [found, value], [dtype, dtype])
        self.body.append(Access(True, memory, offset, value, guard & mask, location_of(op)))
        return select(mask, found, word(0, memory.dtype))

    def repeat(self, op: tw.ForOp | tw.WhileOp, operands: list[Item]) -> list[Item]:
        initials, guard = operands[len(operands) - len(op.initial) :], self.guard
        held = [self.copy(each) if isinstance(each, Tile) else variable("carried", each.dtype) for each in initials]
        outer, self.body, self.loops = self.body, [], self.loops + 1
        name, trips, proceed, self.guard = (self.loops,), None, TRUE, TRUE
        if isinstance(op, tw.ForOp):
            start, stop, step = _scalars(operands[:3])
            counter = counter_for(trips := trip_count(start, stop, step))
            index = make("add", make("mul", cast(counter, start.dtype), step), start)
            nexts = finals = self.region(op.body, [index, *held], TRUE)
        else:
            counter, test = counter_for(None), tw.yielded(op.condition)[0]
            flags = [p for p, each in enumerate(op.condition.block.args) if each is test and initials[p] is TRUE]
            if flags and len(op.condition.block.ops) == 1:  # A do-while loop, which carries its test.
                nexts = finals = self.region(op.body, [TRUE if v is held[flags[0]] else v for v in held], TRUE)
                (proceed,) = _scalars([nexts[flags[0]]])
            else:
                (proceed,) = _scalars(self.region(op.condition, held, TRUE))
                nexts, finals, self.guard = self.region(op.body, held, proceed), held, proceed
        self.assign(_tiles(held), _tiles(nexts))
        results = [each if isinstance(each, Tile) else variable("result", each.dtype) for each in held]
        carries = tuple(map(Carry, *map(_scalars, (held, initials, nexts, finals, results))))
        loop = Loop(counter, trips, carries, tuple(self.body), name, self.location, guard, proceed)
        loop, known = close_inductions(replace(loop, reassociates=self.reassociates))
        loop = replace(loop, may_not_end=not (self.loops_end or trips or loop.proceed is FALSE))
        self.body, self.guard = outer, guard
        if guard is FALSE or (trips and trips.number == 0):
            return initials
        self.body.append(replace(loop, carries=tuple(carry for carry in loop.carries if carry.result not in known)))
        return [known.get(each, each) if isinstance(each, Value) else each for each in results]


def _neutral(combiner: Region) -> Value | None:
    """What a sum, a maximum or a minimum can start from. The last two pass over a NaN."""
    block = combiner.block
    match list(block.ops):
        case [tw.ApplyOp() as op, end] if list(end.operands) == [op.result] and set(op.inputs) == set(block.args):
            dtype = dtype_of(op.result)
            least, most = (math.nan, math.nan) if dtype.is_float else dtype.limits
            number = {"add": -0.0, "max": least, "min": most}.get(op.primitive.data)
            return None if number is None or dtype is DType.BOOL else literal(number, dtype)
    return None


def _scalars(items: Sequence[Item]) -> list[Value]:
    return [each for each in items if isinstance(each, Value)]


def _tiles(items: Sequence[Item]) -> list[Tile]:
    return [each for each in items if isinstance(each, Tile)]


def _applied(op: tw.ApplyOp, operands: list[Value]) -> Value:
    value = applied(op.primitive.data, dtype_of(op.result), operands, [dtype_of(each) for each in op.inputs])
    for each in (value, *value.args):
        each.location = each.location if each in operands else location_of(op)
    return value
