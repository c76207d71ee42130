"""Where in the iteration space a point of the lowered program is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tilewright.ir.dtypes import Array
from tilewright.ir.index import Expr, call, equal, less
from tilewright.machine.formats import TILE
from tilewright.mesh.assignment import Assignment, Cut, Digit
from tilewright.mesh.lowering.code import Code
from tilewright.mesh.program import CORE_X, CORE_Y
from tilewright.mesh.schedule import Scope
from tilewright.mesh.tasks import graph as t


@dataclass(frozen=True)
class Position:
    """By axis: the block that is current, and which of this core's trips that is."""

    blocks: Mapping[str, Expr]
    trips: Mapping[str, Expr] = field(default_factory=dict)
    counts: Mapping[str, Expr] = field(default_factory=dict)
    values: dict[str, Expr] = field(default_factory=dict)
    """Each axis's first element in the block, and each counter and defined variable."""


class Walker:
    """Opens the loops of a schedule, and keeps the position."""

    def __init__(self, assignment: Assignment, code: Code, parts: Array | None) -> None:
        """`parts` says, for each core, which other's blocks it takes."""
        self.code, self.cuts, self._parts, self._width = code, assignment.cuts, parts, assignment.cores[0]
        self._x, self._y = Expr.of(CORE_X), Expr.of(CORE_Y)
        if parts is not None:
            self._x, self._y = self._looked_up("part", parts, self._x, self._y)
        self._parallel = assignment.graph.analysis.parallel
        graph, self._limits = assignment.graph, assignment.graph.analysis.limits
        steering = frozenset[str]().union(*map(graph.steering, graph.analysis.nest.extents))
        self._uneven = steering - graph.analysis.nest.bound
        ends = [*(-guard for limit in self._limits.values() for guard in limit.guards), *(o.count for o in graph.loops)]
        self._growing = {a for a in self._uneven for end in ends for total in end.sums() if total.coefficient(a) > 0}
        self._staggered, self._bound = assignment.plan.staggered, graph.analysis.nest.bound
        self._arguments = set(graph.scalars)
        self.places = {axis: code.let(f"{axis}_core", self._place(cut)) for axis, cut in self.cuts.items()}
        """This core's place among those that share each axis."""
        blocks = {axis: self.places[axis] for axis, cut in self.cuts.items() if cut.trips == 1}
        self.at = Position(blocks, values={axis: block * self.cuts[axis].block for axis, block in blocks.items()})

    def _looked_up(self, name: str, table: Array, x: Expr, y: Expr) -> tuple[Expr, Expr]:
        index = call("min", y * self._width + x, len(table) - 1, ranges=self.code.ranges)
        found = self.code.look_up(name, tuple(table.tolist()), index)
        return call("rem", found, self._width), call("div", found, self._width)

    def _digit(self, coordinate: Expr, digit: Digit) -> Expr:
        ranges = self.code.ranges
        return call("rem", call("div", coordinate, digit.weight, ranges=ranges), digit.size, ranges=ranges)

    def _place(self, cut: Cut) -> Expr:
        return self._digit(self._x, cut.x) + self._digit(self._y, cut.y) * cut.x.size

    def peer(self, axis: str, place: Expr) -> tuple[Expr, Expr]:
        """The core that differs from this one only in its place along an axis."""
        cut, ranges = self.cuts[axis], self.code.ranges
        x, y = (call(function, place, cut.x.size, ranges=ranges) for function in ("rem", "div"))
        x = self._x + (x - self._digit(self._x, cut.x)) * cut.x.weight
        y = self._y + (y - self._digit(self._y, cut.y)) * cut.y.weight
        return (x, y) if self._parts is None else self._looked_up("peer", self._parts.argsort(), x, call("max", y, 0))

    def value(self, expression: Expr) -> Expr:
        return expression.substitute(self.at.values, self.code.ranges)

    def exists(self, axes: frozenset[str] | set[str]) -> list[Expr]:
        """Guards that hold unless this core has run out of blocks along one of the axes."""
        return [block - self.cuts[axis].blocks for axis, block in self.at.blocks.items() if axis in axes]

    def is_first(self, serves: frozenset[str]) -> list[Expr]:
        """Guards that hold in the first block of every other axis that cores or waves share out."""
        others = (axis for axis in self.cuts if axis not in serves)
        return [(self.at.blocks if axis in self._parallel else self.places)[axis] - 1 for axis in others]

    def is_last(self, axis: str) -> Expr:
        return equal(self.at.blocks[axis], self.cuts[axis].blocks - 1, self.code.ranges)

    def _end(self, axis: str, anywhere: frozenset[str] = frozenset()) -> Expr | None:
        """Where an axis's limit ends it, for the current blocks of other axes, or all the blocks of those `anywhere`.

        None if that is not yet known.
        """
        if (limit := self._limits.get(axis)) is None:
            return None
        ranges, end = self.code.ranges, Expr(self.cuts[axis].extent)
        # What data defines may differ from block to block in any way.
        known = (self.at.values.keys() & self.cuts.keys() if anywhere else self.at.values.keys()) | self._arguments
        spans = {other: cut.extent if other in anywhere else cut.block for other, cut in self.cuts.items()}
        for guard in limit.guards:
            if not (guard.variables - {axis} - anywhere <= known and guard.is_affine_in(*anywhere)):
                return None
            rise = sum(max(-guard.coefficient(other), 0) * (span - 1) for other, span in spans.items())
            end = call("min", end, rise - self.value(guard.without(axis, *anywhere)), ranges=ranges)
        return call("max", end, 0, ranges=ranges) * self.code.hold(self.exists(limit.steered_by - anywhere))

    def live_tiles(self, axis: str | None, anywhere: frozenset[str] = frozenset()) -> Expr | None:
        """How many of the current block's tiles along an axis come before its limit, if it has one."""
        if axis is None or (end := self._end(axis, anywhere)) is None:
            return None
        ranges = self.code.ranges
        live = call("max", end - self.at.values[axis], 0, ranges=ranges)
        tiles = call("div", live + TILE - 1, TILE, ranges=ranges)
        return self.code.let(f"{axis}_live", call("min", tiles, self.cuts[axis].tiles, ranges=ranges))

    @contextmanager
    def enter(self, scope: Scope) -> Iterator[None]:
        assert scope.axis
        axis, outer = scope.axis, self.at
        count = self.count(scope)
        name, location = (axis, scope.loop.task.location) if scope.loop else (f"{axis}_trip", None)
        with self.code.loop(name, count, location) as trip:
            self.at = replace(outer, trips={**outer.trips, axis: trip}, counts={**outer.counts, axis: count})
            if scope.loop:
                self.at = replace(self.at, values={**outer.values, axis: trip})
            else:
                block = self.code.let(f"{axis}_block", self._block(axis, trip))
                values = {**outer.values, axis: block * self.cuts[axis].block}
                self.at = replace(self.at, blocks={**outer.blocks, axis: block}, values=values)
            yield
        self.at = outer

    def count(self, scope: Scope) -> Expr:
        """Every core makes every wave, since an idle one may still have to pass on what it does not need."""
        assert scope.axis
        if scope.loop and isinstance(loop := scope.loop.task, t.Loop):
            return self.value(loop.count) * self.code.hold(self.exists(loop.steered_by))
        cut = self.cuts[scope.axis]
        if (end := self._end(scope.axis)) is not None:
            ahead = end + (cut.cores - self.places[scope.axis]) * cut.block - 1
            return self.code.let(
                f"{scope.axis}_trips", call("div", ahead, cut.cores * cut.block, ranges=self.code.ranges)
            )
        if scope.is_wave or cut.cores * cut.trips == cut.blocks:
            return Expr(cut.trips)
        return self.code.let(
            f"{scope.axis}_trips", call("min", cut.trips, cut.blocks - self.places[scope.axis] * cut.trips)
        )

    def _block(self, axis: str, trip: Expr) -> Expr:
        cut, place = self.cuts[axis], self.places[axis]
        if axis in self._limits:  # Dealt round, so that the cores have equal shares wherever it ends.
            return trip * cut.cores + place
        if axis not in self._uneven or cut.cores == 1:
            is_turned = self._staggered and axis in self._parallel and axis not in self._bound
            return place * cut.trips + (call("rem", trip + place, cut.trips) if is_turned and cut.cores > 1 else trip)
        # Where work grows along the axis, as in causal attention, deal the blocks out and back to even it.
        turn = trip * cut.cores + call("select", call("rem", trip, 2), cut.cores - 1 - place, place)
        if axis not in self._growing:
            return turn
        # The largest go first, so that a round which not every core takes part in is a short one.
        return call("select", less(turn, cut.blocks, self.code.ranges), cut.blocks - 1 - turn, turn)
