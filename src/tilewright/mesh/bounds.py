"""The work that a launch cannot avoid under any plan, and the floor that this puts under its time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.ir.index import Expr, ceil_div
from tilewright.ir.launch import Launch
from tilewright.machine.formats import TILE
from tilewright.machine.mesh import Mesh
from tilewright.mesh.accesses import footprint, running
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.tasks.graph import TaskGraph
from tilewright.mesh.tasks.units import Units, register_type

_SAMPLES = 1 << 14
_MOST_LENGTHS = 1 << 22


@dataclass(frozen=True)
class Work:
    """What depends on data that is not known is left out."""

    products: float
    """Of two tiles, on the matrix unit."""
    vector_tiles: float
    """Element-wise operations, each counted for every tile."""
    vector_cycles: float
    """The same at the machine's rates, on one core."""
    dram_bytes: float

    def floor_cycles(self, graph: TaskGraph, machine: Mesh) -> int:
        """At datasheet rates, with every element-wise operation as quick as the matrix unit's addition."""
        matrix = self.products * graph.fidelity.phases * machine.matrix.phase_cycles
        vector = self.vector_tiles * machine.matrix.element_cycles
        dram = self.dram_bytes * machine.clock_ghz / machine.dram.datasheet_gb_per_s
        return int(max(matrix / machine.cores, vector / machine.cores, dram))


def compulsory_work(graph: TaskGraph, machine: Mesh, launch: Launch | None = None) -> Work:
    """With a launch, lengths that come from its arguments and its tensors count too."""
    units, points = Units(machine, graph.wide_registers), _Points(graph, launch)
    nest, tables = graph.analysis.nest, {True: machine.vector.float_cycles, False: machine.vector.integer_cycles}

    def tiles(node: n.Node) -> float:
        return points.count(node.free.union(node.binds), [*running(nest, node), *points.limits(node)]) / TILE**2

    operations: list[tuple[float, float]] = []
    for node in nest.nodes:
        if isinstance(node, n.Apply) and node.primitive not in ("cast", "mask") and (recipe := units.recipe(node)):
            operations.append((tiles(node), tables[recipe[0][1].is_float][recipe[0][0]]))
        elif isinstance(node, n.Reduce):
            operations.append((tiles(node), tables[register_type(node.dtype).is_float][node.primitive]))
    return Work(
        products=sum(map(tiles, nest.all(n.Dot))) / TILE,
        vector_tiles=sum(count for count, _ in operations),
        vector_cycles=sum(count * cycles for count, cycles in operations),
        dram_bytes=sum(_traffic(graph, points).values()),
    )


def traffic_without_reuse(graph: TaskGraph, blocks: Mapping[str, int], launch: Launch | None = None) -> float:
    """The DRAM bytes if every block of the result read its own operands."""
    nest, parallel, points, total = graph.analysis.nest, graph.analysis.parallel, _Points(graph, launch), 0.0
    for access in nest.all(n.Access):
        others = (axis for axis in parallel if axis not in access.free and isinstance(access, n.Load))
        copies = math.prod(ceil_div(nest.extents[axis], blocks.get(axis, 1)) for axis in others)
        total += copies * points.count(access.free, points.guards(access)) * _element_bytes(graph, access)
    return total


def _traffic(graph: TaskGraph, points: _Points) -> Counter[tuple[str, type]]:
    """The bytes of each memory that are read, and written, as far as its largest access shows."""
    sizes = Counter[tuple[str, type]]()
    for access in graph.analysis.nest.all(n.Access):
        if not (access.indirect or access.mask):
            size = min(points.distinct(access), access.memory.size) * _element_bytes(graph, access)
            sizes[access.memory.name, type(access)] = max(sizes[access.memory.name, type(access)], int(size))
    return sizes


def _element_bytes(graph: TaskGraph, access: n.Access) -> float:
    tensors = (tensor for tensor in graph.tensors if tensor.name == access.memory.name and not tensor.layout.in_l1)
    return next((tensor.format.tile_bytes / TILE**2 for tensor in tensors), 0.0)


def _data(graph: TaskGraph, launch: Launch) -> dict[str, tuple[list[str], Array]]:
    """The variables that are integer arguments, or plain loads: the axes of each, and its values over those."""
    nest, found = graph.analysis.nest, dict[str, tuple[list[str], Array]]()
    for variable, (name, dtype) in graph.scalars.items():
        if not dtype.is_float:
            found[variable] = [], np.array(int(launch.scalars[name]))
    for define in nest.all(n.Define) if launch.has_contents else ():
        load = define.value.inputs[0] if getattr(define.value, "primitive", "") == "cast" else define.value
        axes = sorted(load.free)
        if not isinstance(load, n.Load) or load.inputs or load.order or not load.free <= nest.extents.keys():
            continue
        if math.prod(shape := [nest.extents[axis] for axis in axes]) <= _MOST_LENGTHS:
            grid = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
            values = launch.contents(load.memory).take(load.offset.evaluate(grid), mode="clip").astype(np.int64)
            for guard in load.guards:
                values = np.where(guard.evaluate(grid) < 0, values, int(load.other))
            found[define.name] = axes, np.broadcast_to(values, shape)
    return found


class _Points:
    """Counts the points of a nest at which some guards hold."""

    def __init__(self, graph: TaskGraph, launch: Launch | None) -> None:
        self._nest, self._limits = graph.analysis.nest, graph.analysis.limits
        self._data = _data(graph, launch) if launch else {}
        self._ranges = self._nest.ranges | {name: (int(v.min()), int(v.max())) for name, (_, v) in self._data.items()}

    def limits(self, node: n.Node) -> list[Expr]:
        axes = node.free.union(node.binds)
        return [guard for axis, limit in self._limits.items() if axis in axes for guard in limit.guards]

    def guards(self, access: n.Access) -> list[Expr]:
        return [*footprint(self._nest, access).guards, *self.limits(access)]

    def distinct(self, access: n.Access) -> float:
        """Over the variables whose strides show that they reach different elements, with the rest at their best."""
        guards, extents, reach, kept = self.guards(access), self._nest.extents, 0, []
        strides = {name: abs(access.offset.coefficient(name)) for name in sorted(access.free) if name in extents}
        for name in sorted(strides, key=strides.__getitem__):
            if strides[name] > reach:
                kept.append(name)
                reach += strides[name] * (self._extent(name, guards) - 1)
        others = {name: Expr(self._best(name, guards)) for name in extents.keys() - kept}
        return self.count(kept, [guard.substitute(others) for guard in guards])

    def _best(self, name: str, guards: Sequence[Expr]) -> int:
        """The end of a variable's range at which the guards are easiest to meet."""
        last, own = self._nest.extents[name] - 1, [guard for guard in guards if name in guard.variables]
        slacks = [sum(guard.range({**self._ranges, name: (end, end)})[0] for guard in own) for end in (0, last)]
        return last if slacks[1] < slacks[0] else 0

    def _extent(self, name: str, guards: Iterable[Expr]) -> int:
        """Where a variable ends at the latest."""
        own = (guard for guard in guards if guard.coefficient(name) > 0 and guard.is_affine_in(name))
        limits = (ceil_div(-guard.without(name).range(self._ranges)[0], guard.coefficient(name)) for guard in own)
        return max(min([self._nest.extents[name], *limits]), 0)

    def count(self, variables: Iterable[str], guards: Sequence[Expr]) -> float:
        """Where a guard ties several variables together, this counts a sample."""
        named = frozenset[str]().union(*(guard.variables for guard in guards))
        if not named <= self._ranges.keys():
            return 0.0
        data = {name: self._data[name] for name in named.intersection(self._data)}
        named = named.difference(data).union(*(axes for axes, _ in data.values()))
        extents = {name: self._extent(name, guards) for name in named.union(variables).intersection(self._nest.extents)}
        ranges = self._ranges | {name: (0, extent - 1) for name, extent in extents.items()}
        share, open_guards = 1.0, [guard for guard in guards if guard.range(ranges)[1] >= 0]
        if open_guards and all(extents.values()):
            random = np.random.default_rng(0)
            points = {name: random.permutation(_SAMPLES) * extents[name] // _SAMPLES for name in sorted(named)}
            points |= {name: values[tuple(points[axis] for axis in axes)] for name, (axes, values) in data.items()}
            share = float(np.mean(np.all(np.broadcast_arrays(*(g.evaluate(points) < 0 for g in open_guards)), axis=0)))
        return share * math.prod(extents.get(name, 1) for name in variables)
