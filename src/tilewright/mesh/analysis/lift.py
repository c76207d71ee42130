"""Lifts a launch's kernel IR into a nest.

Values are lifted on demand, one element at a time, so a tile becomes a function of its lanes. Branches become guards
on accesses and selects on results. A loop that carries nothing may become an axis like any program id.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tilewright.diagnostics import UnsupportedError
from tilewright.ir import dialect as tw
from tilewright.ir.dialect import dtype_of, location_of, shape_of, yielded
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, less
from tilewright.ir.launch import Launch
from tilewright.ir.tle.dialect import MeetOp
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.combiners import extremum_with_index, plain_reduction
from tilewright.mesh.analysis.indices import Indices, Point, guards_of, negation, source_of
from tilewright.mesh.analysis.lanes import Lanes
from tilewright.mesh.analysis.messages import describe
from tilewright.mesh.analysis.nest import Nest, Node, apply
from tilewright.mesh.analysis.whiles import UNKNOWN_TRIPS, rotate_whiles

_MOST_PARALLEL_TRIPS = 1 << 24
MAX_VARIABLES = 60
TOO_WIDE = -(2**31)
"""What a variable holds in place of a 64-bit value that does not fit it."""
_RUNTIME_TYPES = (DType.I32, DType.F32)
_PROGRAM_IDS = tuple(Expr.of(f"pid{axis}") for axis in range(3))


@dataclass(frozen=True)
class Reading:
    """Choices in how a kernel is read. Each is a gain where it works, and the first reading that works is kept."""

    parallel_loops: bool = True
    """Take the trips of a loop that carries nothing to be independent. That is proved afterwards."""
    scalar_addresses: bool = True
    """Let a scalar that was loaded take part in affine addresses, although it ties a block to one program."""
    sum_atomics: bool = True
    """Take an atomic to be a reduction with one result for each address. That is proved afterwards."""
    flat_softmax: bool = True
    """Turn an online softmax into plain reductions."""
    flat_ragged: bool = True
    """Do the same with a loop whose trips vary, where its masks allow."""
    tangled: frozenset[str] = frozenset()
    """Memories whose accesses may overlap in any way."""
    local: frozenset[str] = frozenset()
    """The local buffers, whose narrow steps are joined and whose scattering programs stay apart."""
    meets: bool = False
    """Whether the programs are cores that meet at barriers."""


@dataclass(frozen=True)
class _Predicate:
    guards: tuple[Expr, ...] = ()
    masks: tuple[Node, ...] = ()
    trips: tuple[Expr, ...] = ()
    """The counters of the loops around that became axes."""
    in_loop: bool = False

    def __and__(self, other: _Predicate) -> _Predicate:
        guards, masks, trips = self.guards + other.guards, self.masks + other.masks, self.trips + other.trips
        return _Predicate(guards, masks, trips, self.in_loop or other.in_loop)

    @property
    def mask(self) -> Node | None:
        return _conjunction(self.masks) if self.masks else None


def _conjunction(masks: tuple[Node, ...]) -> Node:
    return masks[0] if len(masks) == 1 else apply("and", masks[0], _conjunction(masks[1:]))


def runtime_variable(number: int) -> str:
    """The variable of a parameter that stays a run-time value."""
    return f"argument{number}"


def with_wide_arguments_fixed(launch: Launch) -> Launch:
    """Only arguments of 32 bits can stay run-time values. A program is specialised on the others."""
    kernel = launch.kernel
    fixed = {name for name, value in kernel.op.arguments.items() if dtype_of(value) not in _RUNTIME_TYPES}
    return replace(launch, kernel=replace(kernel, dynamic=kernel.dynamic - fixed)) if kernel.dynamic & fixed else launch


class Lifter:
    def __init__(self, launch: Launch, reading: Reading) -> None:
        self.reading = reading
        self._kernel, self._whiles = rotate_whiles(launch.kernel.op)
        self.lanes = Lanes(self._kernel)
        self.indices = Indices(launch.grid, self._define)
        self.extents: dict[str, int] = {}
        self.unordered: set[str] = set()
        """The counters that became axes."""
        self.repeating: set[int] = set()
        """The order of each store that is inside a loop."""
        self._nodes: dict[tuple[SSAValue, Point], Node] = {}
        self._homes: dict[Operation, Node] = {}
        self._given: dict[SSAValue, Node] = {}
        self._defines: list[n.Define] = []
        self._has_lengths = launch.kernel.has_lengths
        self._variables: dict[Node, Expr] = {}
        self._predicates: dict[Block, _Predicate] = {}
        self._numbers = itertools.count(1)
        self._views = {view.parameter: (memory, view) for memory in launch.memories for view in memory.views}
        self._names = {value: name for name, value in self._kernel.arguments.items()}
        for axis in (2, 1, 0):
            self._declare(f"pid{axis}", launch.grid[axis])
        for number, (value, name) in enumerate(self._names.items()):
            if name in launch.scalars:
                self._bind_scalar(value, launch.scalars[name], runtime_variable(number), name in launch.kernel.dynamic)

    def lift(self) -> Nest:
        body = self._effects(self._kernel.body.block)
        if len(self.extents) > MAX_VARIABLES:
            raise UnsupportedError(
                f"the kernel has {len(self.extents)} distinct dimensions and loops, and the limit is {MAX_VARIABLES}",
                location_of(self._kernel),
                hint="write unrolled stages as a loop",
            )
        return Nest(body, self.extents, frozenset(axis for axis in self.extents if axis.startswith("lane")))

    def _bind_scalar(self, value: SSAValue, number: float, variable: str, dynamic: bool) -> None:
        dtype = dtype_of(value)
        if dynamic and dtype in _RUNTIME_TYPES:
            self._given[value] = n.Index(Expr.of(variable), dtype=dtype)
            self.indices.known[value] = Expr.of(variable)
            self.indices.ranges[variable] = DType.I32.limits
        elif dtype.is_float:
            self._given[value] = n.Constant(float(dtype.numpy.type(number)), dtype=dtype)
        else:
            low, high = dtype.limits
            self.indices.known[value] = Expr((int(number) - low) % (high - low + 1) + low)

    def _declare(self, name: str, extent: int) -> Expr:
        self.extents[name] = extent
        self.indices.ranges[name] = self.indices.plausible[name] = (0, extent - 1)
        return Expr.of(name)

    def _point(self, owner: Operation | SSAValue) -> Point:
        lanes = self.lanes.of(owner)
        return tuple(Expr() if lane is None else self._declare(f"lane{lane}", self.lanes.sizes[lane]) for lane in lanes)

    def _define(self, value: SSAValue, at: Point) -> Expr:
        if (data := self.node(value, at)) not in self._variables:
            self._variables[data] = self._variable(data)
        return self._variables[data]

    def _variable(self, data: Node) -> Expr:
        name, is_condition = f"value{next(self._numbers)}", data.dtype is DType.BOOL
        self.indices.ranges[name] = DType.I32.limits if data.dtype is DType.I64 else data.dtype.limits
        if narrowed := data.dtype is DType.I64:
            cut = apply("cast", apply("cast", data, dtype=DType.I32), dtype=DType.I64)
            data = apply(
                "select", apply("eq", cut, data, dtype=DType.BOOL), data, n.Constant(TOO_WIDE, dtype=cut.dtype)
            )
        if data.dtype is not DType.I32:
            data = apply("ucast" if data.dtype is DType.BOOL else "cast", data, dtype=DType.I32)
        self._defines.append(n.Define(name, data, narrowed, dtype=DType.I32, location=data.location))
        return less(0, Expr.of(name)) if is_condition else Expr.of(name)

    # Effects

    def _effects(self, block: Block) -> tuple[Node, ...]:
        effects: list[Node] = []
        for op in block.ops:
            if isinstance(op, tw.AssertOp | tw.PrintOp):
                effects += self._messages(op)
            elif isinstance(op, MeetOp):
                effects.append(self._meet(op))
            elif isinstance(op, tw.IfOp):
                effects += self._effects(op.then.block) + self._effects(op.otherwise.block)
            elif isinstance(op, tw.ForOp) and self._runs_once(op):
                effects += self._effects(op.body.block)
            elif any(map(self._is_ordered, op.walk())):
                unordered = self._as_axis(op) if isinstance(op, tw.ForOp) else None
                effects += (self._home(op),) if unordered is None else unordered
        return tuple(effects)

    def _is_ordered(self, op: Operation) -> bool:
        if isinstance(op, tw.LoadOp | tw.StoreOp | tw.AtomicOp):
            return self._views[self._names[op.buffer]][0].written
        return isinstance(op, tw.AssertOp | tw.PrintOp | MeetOp)

    def _meet(self, op: MeetOp) -> Node:
        count, core = self.indices.read(op.count, define=False), _PROGRAM_IDS[:2]
        assert count is not None
        parts = count, core, op.rectangle.get_values(), next(self._numbers)
        return n.Meet(*parts, dtype=DType.BOOL, location=location_of(op))

    def _messages(self, op: tw.AssertOp | tw.PrintOp) -> Iterator[Node]:
        for number, value in enumerate(op.operands or [None]):
            at, when = self._point(op) if value else (), self._predicate(op.parent)
            places = [n.Index(index, dtype=DType.I32) for index in (*_PROGRAM_IDS, *at)]
            text, shown = describe(op, number, self.node(value, at) if value else None, len(at))
            if fails := isinstance(op, tw.AssertOp):
                when &= self._condition(op.operands[0], at, holds=False)
            parts = text, (*places, *shown), when.guards, when.mask, fails
            yield n.Message(*parts, dtype=DType.BOOL, location=location_of(op), defines=tuple(self._defines))

    def _predicate(self, block: Block | None) -> _Predicate:
        """When a block runs."""
        if block is None or (owner := block.parent_op()) is None:
            return _Predicate()
        if block not in self._predicates:
            self._predicates[block] = self._predicate(owner.parent)
            if isinstance(owner, tw.IfOp):
                self._predicates[block] &= self._condition(owner.condition, (), block is owner.then.block)
            elif isinstance(owner, tw.ForOp):
                self._predicates[block] &= _Predicate(in_loop=True)
        return self._predicates[block]

    def _condition(self, value: SSAValue, at: Point, holds: bool = True) -> _Predicate:
        if (found := self.indices.read(value, at, define=self.reading.scalar_addresses)) is not None:
            return _Predicate(tuple(guards_of(found if holds else negation(found))))
        value, at = source_of(value, at)
        if holds and isinstance(op := value.owner, tw.ApplyOp) and op.primitive.data == "and":
            return self._condition(op.inputs[0], at) & self._condition(op.inputs[1], at)
        mask = self.node(value, at)
        return _Predicate(masks=(mask if holds else apply("xor", mask, n.Constant(1, dtype=DType.BOOL)),))

    def _access(self, op: tw.LoadOp | tw.StoreOp | tw.AtomicOp, at: Point) -> Node:
        memory, view = self._views[self._names[op.buffer]]
        offset = self.indices.read(op.offsets, at, define=self.reading.scalar_addresses, address=True)
        indirect = self.node(op.offsets, at) if offset is None else None
        own, outer = self._condition(op.mask, at), self._predicate(op.parent)
        value = self.node(op.other if isinstance(op, tw.LoadOp) else op.value, at)
        if value.dtype is DType.BOOL:  # In a tensor it is an integer, and in a register a float.
            value = (
                value.but(dtype=DType.I8) if isinstance(value, n.Constant) else apply("ucast", value, dtype=DType.I8)
            )
        access = n.Load(
            memory=memory,
            offset=(offset or Expr()) + view.start,
            indirect=indirect,
            guards=own.guards,
            assumed=outer.guards,
            mask=(own & outer).mask,
            order=next(self._numbers) if memory.written else 0,
            dtype=value.dtype,
            location=location_of(op),
            defines=tuple(self._defines),
        )
        if isinstance(op, tw.LoadOp):
            return access.but(other=value.value) if isinstance(value, n.Constant) else access
        shared = ("memory", "offset", "indirect", "mask", "order", "dtype", "location", "defines")
        store = n.Store(value=value, guards=(own & outer).guards, **{name: getattr(access, name) for name in shared})
        if outer.in_loop:
            self.repeating.add(store.order)
        if isinstance(op, tw.StoreOp):
            # Where cores meet, each makes its own stores, since it may read them back with no barrier between.
            return store.but(repeats=_PROGRAM_IDS[:2]) if self.reading.meets else store
        repeats = (*_PROGRAM_IDS, *outer.trips, *at)
        return store.but(
            primitive=op.primitive.data, repeats=repeats, expected=op.expected and self.node(op.expected, at)
        )

    # Loops

    def _runs_once(self, op: tw.ForOp) -> bool:
        """If so, this binds its variable, and it is lifted as straight code."""
        start, stop, step = (self.indices.read(value, define=False, address=True) for value in op.operands[:3])
        if not (start and stop and step and step.is_constant):
            return False
        low, high = (stop - start).range(self.indices.ranges)
        if is_once := 0 < low <= high <= step.constant:
            self.indices.known[op.body.block.args[0]] = start
            self._predicates[op.body.block] = self._predicate(op.parent)
        return is_once

    def _trips(self, op: tw.ForOp, counter: str) -> tuple[Expr, Expr]:
        """Bind the loop's variable. Returns the number of trips, and a guard that holds during them."""
        start, stop, step = (self.indices.read(v, define=True, address=True) or Expr() for v in op.operands[:3])
        ranges = self.indices.ranges
        sign = -1 if step.range(ranges)[1] < 0 else 1
        turns = less(step * sign, 0, ranges)  # Only the run may tell which way it goes.
        distance = (stop - start + step) * sign - 1 + 2 * turns
        count = call("max", call("div", distance, step * sign, ranges=ranges), 0, ranges=ranges)
        trip = self._declare(counter, max(min(count.range(ranges)[1], UNKNOWN_TRIPS), 1))
        if not count.variables <= self.extents.keys():
            self.indices.plausible[counter] = (0, 1)
        self.indices.known[op.body.block.args[0]] = start + step * trip
        return count, (start + step * trip - stop) * sign if turns.is_constant else trip - count

    def _as_axis(self, op: tw.ForOp) -> tuple[Node, ...] | None:
        """The effects of a loop whose counter becomes an axis, if it can."""
        bounds = [self.indices.read(value, define=False, address=True) for value in op.operands[:3]]
        known = all(bound and bound.variables <= self.extents.keys() for bound in bounds)
        if op.initial or not (known and self.reading.parallel_loops):
            return None
        counter = f"trip{next(self._numbers)}"
        _, running = self._trips(op, counter)
        if self.extents[counter] > _MOST_PARALLEL_TRIPS:
            return None
        inside = _Predicate(guards=(running,), trips=(Expr.of(counter),), in_loop=True)
        self._predicates[op.body.block] = self._predicate(op.parent) & inside
        self.unordered.add(counter)
        return self._effects(op.body.block)

    def _only_when(self, count: Expr, when: _Predicate) -> Expr:
        """No trips on a path that is not taken, where the bounds may be garbage."""
        bounds = n.Index(count, dtype=DType.I32, defines=tuple(self._defines))
        for guard in when.guards:
            count = count * less(guard, 0, self.indices.ranges)
        # A mask that varies over more than the bounds do would tie their other axes to single programs.
        for mask in (mask for mask in when.masks if bounds.defines and mask.free <= bounds.free):
            count = count * self._variable(mask)
        return count

    def _loop(self, op: tw.ForOp) -> n.Loop:
        counter, where = f"trip{next(self._numbers)}", location_of(op)
        count, _ = self._trips(op, counter)
        if not count.is_constant or op in self._whiles:
            count = self._only_when(count, self._predicate(op.parent))
        values = op.body.block.args[1:]
        points = [self._point(value) for value in values]
        carried = []
        for number, (value, point) in enumerate(zip(values, points, strict=True)):
            carried.append(
                n.Carried(counter, number, (Expr.of(counter), *point), dtype=dtype_of(value), location=where)
            )
            self._nodes[value, point] = carried[-1]
        initial = tuple(map(self.node, op.initial, points))
        body = self._effects(op.body.block)
        following = tuple(map(self.node, yielded(op.body), points))
        proceeds = Expr(1)
        if op in self._whiles:
            proceeds = self._variable(_conjunction((carried[-1], *self._predicate(op.parent).masks)))
        parts = counter, count, tuple(carried), initial, following, body, proceeds
        return n.Loop(*parts, dtype=DType.I32, location=where, defines=tuple(self._defines))

    # Values

    def node(self, value: SSAValue, at: Point = ()) -> Node:
        key = source_of(value, at)
        if key not in self._nodes:
            self._nodes[key] = self._given.get(key[0]) or self._lift(*key)
        return self._nodes[key]

    def _lift(self, value: SSAValue, at: Point) -> Node:
        op = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
        assert isinstance(op, Operation)
        dtype, where = dtype_of(value), location_of(op)
        is_limit = self._has_lengths and dtype is DType.BOOL and max(shape_of(value), default=1) > 1
        if (index := self.indices.read(value, at, define=is_limit)) is not None:
            return n.Index(index, dtype=dtype, location=where, defines=tuple(self._defines))
        match op:
            case tw.ConstantOp():
                return n.Constant(float(dtype.numpy.type(op.number)), dtype=dtype, location=where)
            case tw.ApplyOp() if op.primitive.data == "div" and _is_truncated(value):
                return n.Quotient("div", tuple(self.node(v, at) for v in op.inputs), dtype=dtype, location=where)
            case tw.ApplyOp():
                return apply(op.primitive.data, *(self.node(v, at) for v in op.inputs), dtype=dtype, location=where)
            case tw.IfOp():
                sides = (yielded(side)[op.outputs.index(value)] for side in (op.then, op.otherwise))
                return apply("select", self.node(op.condition), *(self.node(s, at) for s in sides), location=where)
            case tw.LoadOp():
                ordered, other = self._is_ordered(op), self.node(op.other, at)
                load = _relabel(self._home(op), self._point(op), at) if ordered else self._access(op, at)
                load = apply("cast", load, dtype=dtype)
                return load if isinstance(other, n.Constant) else apply("select", self.node(op.mask, at), load, other)
            case tw.AtomicOp():
                return apply("cast", _relabel(self._home(op), self._point(op), at), dtype=dtype)
            case tw.DotOp():
                product = _relabel(self._home(op), self._point(op)[:-1], at)
                return apply("add", self.node(op.addend, at), product, location=where)
            case tw.CombiningOp():
                return _relabel(*self._combine(op, op.outputs.index(value)), at)
            case tw.ForOp() if self._runs_once(op):
                if isinstance(value, BlockArgument):
                    return self.node(op.initial[value.index - 1], at)
                return self.node(yielded(op.body)[op.outputs.index(value)], at)
            case tw.ForOp() if isinstance(value, BlockArgument):
                return _relabel(self._nodes[value, self._point(value)], self._point(value), at)
            case tw.ForOp():
                loop, number = self._home(op), op.outputs.index(value)
                assert isinstance(loop, n.Loop)
                result = n.Result(loop, number, dtype=dtype, location=where)
                return _relabel(result, self._point(op.body.block.args[number + 1]), at)
        raise UnsupportedError(f"`{op.name}` cannot run on a mesh", where, hint="try `--machine reference`")

    def _home(self, op: Operation) -> Node:
        """An operation that is lifted once, at its own lanes."""
        if op not in self._homes:
            if isinstance(op, tw.ForOp):
                self._homes[op] = self._loop(op)
            elif isinstance(op, tw.DotOp):
                self._homes[op] = self._dot(op)
            else:
                assert isinstance(op, tw.LoadOp | tw.StoreOp | tw.AtomicOp)
                self._homes[op] = self._access(op, self._point(op))
        return self._homes[op]

    def _dot(self, op: tw.DotOp) -> Node:
        *batch, row, column, inner = self._point(op)
        lhs, rhs = self.node(op.lhs, (*batch, row, inner)), self.node(op.rhs, (*batch, inner, column))
        dtype, where, over = dtype_of(op.result), location_of(op), tuple(inner.variables)
        if lhs.dtype.is_float and lhs.dtype is not DType.F64 and not (op.exact.value.data and lhs.dtype is DType.F32):
            return apply("cast", n.Dot(lhs, rhs, over, dtype=DType.F32, location=where), dtype=dtype)
        product = apply("mul", apply("cast", lhs, dtype=dtype), apply("cast", rhs, dtype=dtype), location=where)
        return n.Reduce("add", product, over, dtype=dtype, location=where)

    def _combine(self, op: tw.CombiningOp, number: int) -> tuple[Node, Point]:
        """One result of a reduction or a scan, and the lanes that it has."""
        point, dim, total = self._point(op), op.axis.value.data, isinstance(op, tw.ReduceOp)
        home = point[:dim] + point[dim + 1 :] if total else point
        operands = tuple(self.node(value, point) for value in op.inputs)
        if point[dim].is_constant:
            return operands[number], home
        (axis,), dtype, where = point[dim].variables, operands[number].dtype, location_of(op)
        for place, argument in enumerate(op.combiner.block.args):
            self._given[argument] = n.Parameter(place, dtype=dtype_of(argument))
        combined = tuple(map(self.node, yielded(op.combiner)))
        if total and (primitive := plain_reduction(combined)):
            return n.Reduce(primitive, operands[0], (axis,), dtype=dtype, location=where), home
        if total and (primitive := extremum_with_index(combined)) and operands[1].dtype is DType.I32:
            best = n.Reduce(primitive, operands[0], (axis,), dtype=operands[0].dtype, location=where)
            loses = apply("lt" if primitive == "max" else "gt", operands[0], best, dtype=DType.BOOL, location=where)
            places = apply("select", loses, n.Constant(DType.I32.limits[1], dtype=DType.I32), operands[1])
            return (best, n.Reduce("min", places, (axis,), dtype=DType.I32, location=where))[number], home
        reverse = isinstance(op, tw.ScanOp) and bool(op.reverse.value.data)
        walk = (shape_of(op.inputs[0])[dim] - 1 - point[dim],) if reverse else (point[dim],)
        operands = tuple(_relabel(operand, (point[dim],), walk) for operand in operands)
        scan = n.Scan(operands, axis, self.extents[axis], combined, number, total, dtype=dtype, location=where)
        return _relabel(scan, (point[dim],), walk), home


def _is_truncated(value: SSAValue) -> bool:
    """Whether the whole part of a float is taken."""
    users = (use.operation for use in value.uses if isinstance(use.operation, tw.ApplyOp))
    return dtype_of(value).is_float and any(
        op.primitive.data in ("floor", "ceil", "trunc")
        or (op.primitive.data in ("cast", "cast_to_unsigned") and not dtype_of(op.result).is_float)
        for op in users
    )


def _relabel(value: Node, home: Point, at: Point) -> Node:
    moved = {axis: index for lane, index in zip(home, at, strict=True) if lane != index for axis in lane.variables}
    if not moved:
        return value
    return n.Relabel(value, tuple(moved), tuple(moved.values()), dtype=value.dtype, location=value.location)
