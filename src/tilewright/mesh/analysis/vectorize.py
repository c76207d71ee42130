"""Chooses the axes that run along the rows and columns of tiles.

No value may have more than two of these *vector* axes. Every other axis is *scalar*: it is stepped through one
index at a time. The choice need not be the kernel's own, so a program that handles one row gets 31 neighbours.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.index import Expr, ceil_div
from tilewright.machine.formats import FACE, TILE
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.axes import can_split, split_axis
from tilewright.mesh.analysis.nest import Nest, Node, reachable
from tilewright.mesh.analysis.scans import can_fold, fold_axis
from tilewright.mesh.analysis.views import moves_by_lines, own_dimensions, tilings

_ASSUMED_TRIPS = 16
_MOST_CHOICES = 512
_LONGEST_WHOLE = 1024
"""An axis that is one block takes a tile for every 32 elements, unless it is folded, so a longer one soon fills L1."""
# Rough costs, where an operation on one tile costs 1.
_TRANSFER, _COLUMN, _ROUND_TRIP, _LINE, _ELEMENT = 3.0, 4.0, 2.0, 0.5, 0.2
_RETILING = 32
"""Whoever fixed a tensor's tiles meant them to move whole. Fuller ones would leave the work to a few cores."""


@dataclass(frozen=True)
class Choice:
    nest: Nest
    vector: tuple[str, ...]
    cost: float


def trips_of(nest: Nest, axis: str) -> int:
    """An axis's extent, or a guess at it if it is a count that only the data knows."""
    extent = nest.extents.get(axis, 1)
    if nest.is_open(axis):
        # The dimension of the caller's tensor that it runs along is the likeliest bound.
        steps = ((load.offset.coefficient(axis), own_dimensions(load.memory)[1]) for load in nest.all(n.Load))
        sizes = (size for step, dims in steps for stride, size in dims if stride == step)
        return min([*sizes] or [_ASSUMED_TRIPS * _LONGEST_WHOLE])
    return _ASSUMED_TRIPS if extent >= 1 << 24 and axis in nest.counters else extent


def size_of(nest: Nest, node: Node) -> int:
    return math.prod(trips_of(nest, axis) for axis in node.free)


def parallel_axes(nest: Nest) -> tuple[str, ...]:
    """The axes that cores may share out: those of the largest store, and every program id."""
    stores = nest.all(n.Store)
    largest = max(stores, key=lambda store: size_of(nest, store)).free if stores else frozenset()
    used = frozenset[str]().union(*(effect.free for effect in nest.body))
    return tuple(axis for axis in nest.axes if axis in largest or (axis in used and axis not in nest.lanes))


def whole_axes(nest: Nest) -> frozenset[str]:
    """The axes that must be one block."""
    local = nest.bound | (set(nest.axes) - set(parallel_axes(nest)))
    whole = set(nest.frozen)
    for node in nest.nodes:
        if isinstance(node, n.Scan):
            whole.add(node.axis)
        elif isinstance(node, n.Relabel):
            renamed = (axis for index in node.indices for axis in index.variables if index == Expr.of(axis))
            whole.update(node.operand.free.intersection(node.over), node.free & nest.lanes & {*renamed})
        elif isinstance(node, n.Dot | n.Reduce) and node.free & nest.counters:
            carried = (found for found in reachable([node]) if isinstance(found, n.Carried))
            whole.update(axis for found in carried if found.counter in node.free for axis in {*node.over} & found.free)
        elif isinstance(node, n.Loop) and node.body:
            whole.update(axis for carried in node.carried for axis in carried.free & local)
        elif (isinstance(node, n.Load) and node.order) or (isinstance(node, n.Store) and node.primitive):
            whole.update(node.free & local)
    return frozenset(whole).intersection(nest.axes)


def choose_vector_axes(nest: Nest, apart: frozenset[str] = frozenset()) -> Choice:
    """The cheapest choice. A long axis with no partner is folded into two, to fill whole tiles.

    The axes that are to stay `apart` are scalar, so that each of their indices can have a core.
    """
    for axis in sorted(whole_axes(nest)):
        if nest.extents[axis] > _longest_whole(nest, axis) and can_fold(nest, axis):
            whole = whole_axes(trial := fold_axis(nest, axis))
            if all(len(node.free & whole) <= 2 for node in trial.nodes if not isinstance(node, n.Loop)):
                nest = trial
    best = _choose(nest, apart)
    if not nest.body:
        return best
    largest = max(nest.nodes, key=lambda node: size_of(nest, node))
    axes = [axis for axis in best.vector if axis in largest.free]
    if axes and (len(axes) == 1 or min(nest.extents[axis] for axis in axes) < FACE):
        axis = max(axes, key=nest.extents.__getitem__)
        width = _natural_width(nest, axis)
        if axis not in whole_axes(nest) and can_split(nest, axis, width):
            folded = _choose(split_axis(nest, axis, width), apart)
            return folded if folded.cost < best.cost / 2 else best
    return best


def _longest_whole(nest: Nest, axis: str) -> int:
    """The vector unit sums along an axis much faster than scalar code joins the rows of a folded one."""
    walkers = [node for node in nest.nodes if isinstance(node, n.Scan | n.Relabel) and axis in node.binds]
    is_quick = len(walkers) == 1 and isinstance(scan := walkers[0], n.Scan) and scan.is_running_sum
    return _LONGEST_WHOLE * (1 + is_quick)


def _natural_width(nest: Nest, axis: str) -> int:
    """The row length of the caller's tensors, if they agree on one that wastes nothing."""
    shapes = {tuple(own_dimensions(access.memory)[1][-2:]) for access in nest.all(n.Access) if axis in access.free}
    match [*shapes]:
        case [((stride, rows), (1, columns))] if stride == columns < nest.extents[axis] and not (rows | columns) % TILE:
            return columns
    return TILE


def _choose(nest: Nest, apart: frozenset[str]) -> Choice:
    values = [node for node in nest.nodes if not isinstance(node, n.Loop)]
    frames = Counter(node.free for node in values if not isinstance(node, n.Access))
    accesses, dots = nest.all(n.Access), nest.all(n.Dot)
    spans = {node.free for node in values}
    scalar = apart.union(
        *(loop.steering for loop in nest.all(n.Loop)), *(d.free for d in nest.all(n.Define)), nest.placed
    )
    forced = whole_axes(nest)
    costs: dict[tuple[n.Access, frozenset[str]], tuple[float, bool]] = {}

    def fits(vector: frozenset[str]) -> bool:
        return all(len(span & vector) <= 2 for span in spans) and all(suits(dot, vector) for dot in dots)

    def extend(vector: frozenset[str], rest: list[str]) -> Iterator[frozenset[str]]:
        for place, axis in enumerate(rest):
            if fits(vector | {axis}):
                yield from extend(vector | {axis}, rest[place + 1 :])
        if all(vector.intersection(dot.over) for dot in dots):
            yield vector

    def cost(vector: frozenset[str]) -> float:
        total = float(sum(count * _tiles(nest, free, vector) for free, count in frames.items()))
        for access in accesses:
            if (key := (access, vector & access.free)) not in costs:
                costs[key] = _access_cost(nest, *key)
            # Only tiles are multicast or kept, so scalar code fetches an operand again for each product.
            once, is_tiled = costs[key]
            dots_of = () if is_tiled else (user for user in nest.users[access] if isinstance(user, n.Dot))
            total += once * max((_tiles(nest, dot.free - access.free - vector, vector) for dot in dots_of), default=1)
        return total

    optional = [axis for axis in nest.axes if axis not in scalar | forced]
    optional.sort(key=lambda axis: (not any(axis in dot.over for dot in dots), axis not in nest.lanes))
    choices = list(itertools.islice(extend(forced, optional), _MOST_CHOICES)) if fits(forced) else []
    if not choices or forced & scalar:
        culprit = next((node for node in values if len(node.free & forced) > 2), None) or (dots or values)[-1]
        raise UnsupportedError(
            "this value needs more than two dimensions in one block, and a core's tiles have two",
            culprit.location,
            hint="give the outer dimension its own loop or program id",
        )
    vector = min(choices, key=cost)
    return Choice(nest, tuple(axis for axis in nest.axes if axis in vector), cost(vector))


def suits(dot: n.Dot, vector: frozenset[str]) -> bool:
    lhs, rhs, over = dot.lhs.free & vector, dot.rhs.free & vector, vector.intersection(dot.over)
    return lhs & rhs == over and max(len(over), len(lhs - over), len(rhs - over)) <= 1


def _tiles(nest: Nest, free: frozenset[str], vector: frozenset[str]) -> int:
    return math.prod(ceil_div(trips_of(nest, axis), TILE) if axis in vector else trips_of(nest, axis) for axis in free)


def _access_cost(nest: Nest, access: n.Access, vector: frozenset[str]) -> tuple[float, bool]:
    """With whether it moves as tiles."""
    tiles = _tiles(nest, access.free, vector)
    for tiling in tilings(access, sorted(vector), nest.ranges):
        return (_TRANSFER + _COLUMN * (tiling.column is not None)) * tiles, True
    size = size_of(nest, access) * (_RETILING if access.memory.is_tiled else 1)
    if any(moves_by_lines(access, axis, nest.extents[axis]) for axis in vector):
        return size * _LINE / FACE + tiles, False
    along = any(n.step_along(access, axis) == 1 for axis in vector)
    return size * (_ELEMENT + _ROUND_TRIP / (FACE if along else 1)) + tiles, False
