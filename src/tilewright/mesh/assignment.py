"""Which blocks each core takes under a plan."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from tilewright.ir.index import ceil_div
from tilewright.machine.formats import TILE
from tilewright.mesh.plan import Factors, Plan
from tilewright.mesh.schedule import Shape, Step
from tilewright.mesh.tasks.graph import TaskGraph


@dataclass(frozen=True)
class Digit:
    """An axis's part of one mesh coordinate: `coordinate // weight % size`."""

    weight: int = 1
    size: int = 1


def digits(factors: Factors) -> dict[str, Digit]:
    sizes = [size for _, size in factors]
    return {axis: Digit(math.prod(sizes[place + 1 :]), size) for place, (axis, size) in enumerate(factors)}


def group_size(factors: Factors, needs: Collection[str]) -> int:
    """How many neighbours along one direction differ only in axes outside `needs`."""
    size = 1
    for axis, factor in reversed(factors):
        if axis in needs and factor > 1:
            break
        size *= factor
    return size


def distinguishing_axes(graph: TaskGraph, step: Step) -> frozenset[str]:
    """The axes along which cores differ in what a load reads, or in how often."""
    passes = [scope.axis for scope in step.scope.chain if scope.axis and not scope.is_wave]
    return step.task.needs.union(passes, *map(graph.steering, passes))


@dataclass(frozen=True)
class Cut:
    """How one axis is cut. A core's place along it is `x digit + x.size * y digit`."""

    extent: int
    block: int
    x: Digit
    y: Digit

    @property
    def blocks(self) -> int:
        return ceil_div(self.extent, self.block)

    @property
    def cores(self) -> int:
        return self.x.size * self.y.size

    @property
    def trips(self) -> int:
        return ceil_div(self.blocks, self.cores)

    @property
    def tiles(self) -> int:
        return ceil_div(self.block, TILE)

    @property
    def last_tiles(self) -> int:
        return ceil_div(self.extent - (self.blocks - 1) * self.block, TILE)


@dataclass(frozen=True)
class Assignment:
    graph: TaskGraph
    plan: Plan
    """A complete one."""

    @cached_property
    def cuts(self) -> dict[str, Cut]:
        nest, x, y = self.graph.analysis.nest, digits(self.plan.x or ()), digits(self.plan.y or ())
        return {
            axis: Cut(nest.extents[axis], self.plan.blocks.get(axis, 1), x.get(axis, Digit()), y.get(axis, Digit()))
            for axis in nest.axes
        }

    @property
    def cores(self) -> tuple[int, int]:
        return math.prod(size for _, size in self.plan.x or ()), math.prod(size for _, size in self.plan.y or ())

    @cached_property
    def shape(self) -> Shape:
        looped = {axis for axis, cut in self.cuts.items() if cut.trips > 1}
        shared = {axis for axis, cut in self.cuts.items() if cut.cores > 1}
        return Shape.of(self.graph, self.plan.waves or (), looped, shared)

    def tiles(self, axis: str | None) -> int:
        return self.cuts[axis].tiles if axis else 1

    def area(self, axes: Collection[str | None]) -> int:
        return math.prod(map(self.tiles, axes))
