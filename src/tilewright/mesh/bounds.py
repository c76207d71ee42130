"""The work that a launch cannot avoid under any plan, and the floor that this puts under its time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.ir.index import Expr, ceil_div
from tilewright.machine.formats import TILE
from tilewright.machine.mesh import Mesh
from tilewright.mesh.accesses import footprint, running
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest
from tilewright.mesh.tasks.graph import TaskGraph
from tilewright.mesh.tasks.units import Units, register_type

_SAMPLES = 1 << 12


@dataclass(frozen=True)
class Work:
    """What depends on the tensors' contents is left out."""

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


def compulsory_work(graph: TaskGraph, machine: Mesh) -> Work:
    nest, units = graph.analysis.nest, Units(machine, graph.wide_registers)
    tables = {True: machine.vector.float_cycles, False: machine.vector.integer_cycles}

    def tiles(node: n.Node) -> float:
        return _count(nest, node.free.union(node.binds), running(nest, node)) / TILE**2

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
        dram_bytes=sum(_traffic(graph).values()),
    )


def traffic_without_reuse(graph: TaskGraph, blocks: Mapping[str, int]) -> float:
    """The DRAM bytes if every block of the result read its own operands."""
    nest, parallel, total = graph.analysis.nest, graph.analysis.parallel, 0.0
    for access in nest.all(n.Access):
        others = (axis for axis in parallel if axis not in access.free and isinstance(access, n.Load))
        copies = math.prod(ceil_div(nest.extents[axis], blocks.get(axis, 1)) for axis in others)
        total += copies * _count(nest, access.free, footprint(nest, access).guards) * _element_bytes(graph, access)
    return total


def _traffic(graph: TaskGraph) -> Counter[tuple[str, type]]:
    """The bytes of each memory that are read, and written, as far as its largest access shows."""
    nest, sizes = graph.analysis.nest, Counter[tuple[str, type]]()
    for access in nest.all(n.Access):
        if not (access.indirect or access.mask):
            size = min(_distinct(nest, access), access.memory.size) * _element_bytes(graph, access)
            sizes[access.memory.name, type(access)] = max(sizes[access.memory.name, type(access)], int(size))
    return sizes


def _element_bytes(graph: TaskGraph, access: n.Access) -> float:
    tensors = (tensor for tensor in graph.tensors if tensor.name == access.memory.name and not tensor.layout.in_l1)
    return next((tensor.format.tile_bytes / TILE**2 for tensor in tensors), 0.0)


def _distinct(nest: Nest, access: n.Access) -> float:
    """Counts over the variables whose strides show that they reach different elements, with the rest at their best."""
    guards, reach, kept = footprint(nest, access).guards, 0, []
    strides = {name: abs(access.offset.coefficient(name)) for name in sorted(access.free) if name in nest.extents}
    for name in sorted(strides, key=strides.__getitem__):
        if strides[name] > reach:
            kept.append(name)
            reach += strides[name] * (_extent(nest, name, guards) - 1)
    others = {name: Expr(_best(nest, name, guards)) for name in nest.extents.keys() - kept}
    return _count(nest, kept, [guard.substitute(others) for guard in guards])


def _best(nest: Nest, name: str, guards: Sequence[Expr]) -> int:
    """The end of a variable's range at which the guards are easiest to meet."""
    last = nest.extents[name] - 1
    slacks = [
        sum(g.range({**nest.ranges, name: (end, end)})[0] for g in guards if name in g.variables) for end in (0, last)
    ]
    return last if slacks[1] < slacks[0] else 0


def _extent(nest: Nest, name: str, guards: Iterable[Expr]) -> int:
    """Where a variable ends, by the guards that it alone decides."""
    own = (guard for guard in guards if guard.variables == {name} and guard.coefficient(name) > 0)
    limits = (ceil_div(-guard.constant, guard.coefficient(name)) for guard in own if guard.is_affine_in(name))
    return max(min([nest.extents[name], *limits]), 0)


def _count(nest: Nest, variables: Iterable[str], guards: Sequence[Expr]) -> float:
    """The points at which the guards hold. Where a guard ties several variables together, this counts a sample."""
    named = frozenset[str]().union(*(guard.variables for guard in guards))
    if not named <= nest.extents.keys():
        return 0.0
    extents = {name: _extent(nest, name, guards) for name in sorted(named.union(variables)) if name in nest.extents}
    ranges = {name: (0, extent - 1) for name, extent in extents.items()}
    share, open_guards = 1.0, [guard for guard in guards if guard.range(ranges)[1] >= 0]
    if open_guards and all(extents.values()):
        random = np.random.default_rng(0)
        points = {name: random.permutation(_SAMPLES) * extents[name] // _SAMPLES for name in sorted(named)}
        share = float(np.mean(np.all(np.broadcast_arrays(*(g.evaluate(points) < 0 for g in open_guards)), axis=0)))
    return share * math.prod(extents.get(name, 1) for name in variables)
