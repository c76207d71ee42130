"""Loops whose trips depend on a program id or on data, as reductions over a whole axis with a limit.

    for t in range(count(p)): acc += f(p, t)        ->        sum over every t of f(p, t)

That holds where the kernel's own masks, or one that is added, show that a trip beyond the count would change nothing.
The axes can then merge and be cut like any others. The masks also say where the work ends: see `find_limits`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Call, Expr, less
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.indices import guards_of, negation
from tilewright.mesh.analysis.nest import OPEN_EXTENT, Nest, Node, apply, reachable
from tilewright.mesh.analysis.simplify import neutral_term, sum_loops
from tilewright.mesh.analysis.softmax import flatten_softmax
from tilewright.mesh.analysis.tails import Beyond
from tilewright.mesh.analysis.vectorize import trips_of

_MOST_CASES = 8


@dataclass(frozen=True)
class Limit:
    """Where an axis ends for the reductions over it: from where one of the guards fails, nothing adds to them."""

    guards: tuple[Expr, ...]
    steered_by: frozenset[str]
    """The other axes and the counters on which that depends."""


def flatten_ragged(nest: Nest) -> Nest:
    for counter in [loop.counter for loop in nest.all(n.Loop)]:
        for trial in _attempts(nest, counter):
            loop = next(loop for loop in trial.all(n.Loop) if loop.counter == counter)
            if (extent := _whole_extent(trial, loop)) and (flat := _flattened(trial, loop, extent)):
                nest = flat
                break
    return nest


def _attempts(nest: Nest, counter: str) -> Iterator[Nest]:
    """The nest as it is, and then with a mask of our own that leaves out the trips beyond a loop's count."""
    loop = next((loop for loop in nest.all(n.Loop) if loop.counter == counter), None)
    if loop is None or loop.body or loop.proceeds != Expr(1) or loop.is_plain(nest):
        return
    yield nest
    inside = [node for node in reachable(loop.following) if counter in node.free]
    sums = [node for node in inside if isinstance(node, n.Dot | n.Reduce)]
    strides = [(load.offset.coefficient(counter), load.offset) for load in inside if isinstance(load, n.Load)]
    lanes = {
        lane
        for lane in {lane for node in sums for lane in node.over}
        if any(0 < stride == offset.coefficient(lane) * nest.extents[lane] for stride, offset in strides)
    }
    if len(lanes) != 1:
        return
    (lane,), size = lanes, nest.extents[min(lanes)]
    # With the lane in it, the guard lets the counter merge with that.
    guard = (Expr.of(counter) - loop.count) * size + Expr.of(lane)
    holds = n.Index(less(guard, 0), dtype=DType.BOOL, location=loop.location, defines=loop.defines)
    sums = [node for node in sums if lane in node.over]
    peaks = [node for node in sums if isinstance(node, n.Reduce) and node.primitive == "max"]
    terms = {node.inputs[0]: neutral_term(node) for node in peaks or sums}
    if any(counter not in term.free for term in terms):
        return
    is_exact = size % TILE == 0 and loop.count.variables <= nest.extents.keys()

    def visit(node: Node) -> Node:
        if isinstance(node, n.Load) and {counter, lane} <= node.free and not (is_exact or node.order):
            return node.but(guards=(*node.guards, guard), defines=(*node.defines, *loop.defines))
        return node

    masked = {term: apply("select", holds, term, n.Constant(value, dtype=term.dtype)) for term, value in terms.items()}
    yield nest.rewrite(substitutes=masked).rewrite(visit)


def _whole_extent(nest: Nest, loop: n.Loop) -> int | None:
    """The trips that a ragged loop could make in every program, if the extra ones would be harmless."""
    cases = _cases(Expr.of(loop.counter) - loop.count)
    if len(cases) > _MOST_CASES:
        return None
    tails = [Beyond(nest, facts) for facts in cases]
    pairs = list(zip(loop.carried, loop.following, strict=True))
    if not all(tail.same(following) is carried for tail in tails for carried, following in pairs):
        return None
    extent = nest.extents[loop.counter]
    if loop.count.variables <= nest.extents.keys():
        return extent
    # What lies beyond a length that only the data knows may be anything, so the kernel's masks must keep it out.
    loads = [node for node in reachable(loop.following) if isinstance(node, n.Load) and loop.counter in node.free]
    guards = [guard for load in loads for guard in load.guards]
    if not loads or not all(tail.excludes(load.guards) for load in loads for tail in tails):
        return None
    if any(load.memory.size >= OPEN_EXTENT // 2 for load in loads):
        return None
    return min(extent, OPEN_EXTENT // max(1, *(guard.coefficient(loop.counter) for guard in guards)))


def _cases(fact: Expr) -> list[list[Expr]]:
    """Given that `fact` is not negative: sets of simpler such facts, of which at least one holds throughout."""
    for atom, coefficient in fact.terms:
        if not isinstance(atom, Call) or coefficient > 0:
            continue
        rest, (a, *_), b = fact - Expr.of(atom) * coefficient, atom.arguments, atom.arguments[-1]
        if atom.function == "min":
            cases = _cases(rest + a * coefficient) + _cases(rest + b * coefficient)
        elif atom.function == "max":
            cases = [x + y for x in _cases(rest + a * coefficient) for y in _cases(rest + b * coefficient)]
        elif atom.function == "div" and b.is_constant and b.constant > 0:
            cases = _cases(rest * b.constant + (a - b.constant + 1) * coefficient)
        else:
            continue
        return [[fact, *case] for case in cases]
    return [[fact]]


def _flattened(nest: Nest, loop: n.Loop, extent: int) -> Nest | None:
    """None unless the loop goes altogether."""
    runs = less(0, loop.count, nest.ranges)

    def stretched(guarded: bool) -> Nest:
        def visit(node: Node) -> Node:
            if isinstance(node, n.Loop) and node.counter == loop.counter:
                return node.but(count=Expr(extent))
            if guarded and isinstance(node, n.Result) and node.loop.counter == loop.counter:
                condition = n.Index(runs, dtype=DType.BOOL, location=loop.location, defines=loop.defines)
                return apply("select", condition, node, node.loop.initial[node.number])
            return node

        return replace(nest.rewrite(visit), extents={**nest.extents, loop.counter: extent}, is_flattened=True)

    flat = sum_loops(stretched(False))
    if loop.counter in flat.counters:
        # A softmax of nothing but masked scores is NaN, where a loop of no trips leaves what it was given.
        flat = sum_loops(flatten_softmax(stretched(not runs.is_constant)))
    return None if loop.counter in flat.counters else flat


def find_limits(nest: Nest, axes: Collection[str], vector: Collection[str]) -> dict[str, Limit]:
    """For those of the axes that only reductions use, and that end sooner in some places than in others."""
    limits: dict[str, Limit] = {}
    for axis in axes:
        binders = [node for node in nest.nodes if axis in node.binds]
        if not binders or any(axis in node.free for node in (*nest.body, *nest.all(n.Loop))):
            continue
        found: dict[Expr, frozenset[str]] = {}
        for guard, source in _edges(nest, axis, vector).items():
            steering = n.Index(guard, dtype=DType.I32, defines=source.defines).free - {axis}
            tail = Beyond(nest, [guard])
            if steering.isdisjoint(nest.bound) and all(
                isinstance(node, n.Dot | n.Reduce) and steering <= node.free and tail.is_neutral(node)
                for node in binders
            ):
                found[guard] = steering.intersection(nest.extents)
        if found:
            limits[axis] = Limit(tuple(found), frozenset[str]().union(*found.values()))
    return limits


def _edges(nest: Nest, axis: str, vector: Collection[str]) -> dict[Expr, Node]:
    """The guards that fail from some point along the axis on, where that point moves."""
    return {
        guard: node
        for node in nest.nodes
        for guard in _guards(node)
        if guard.coefficient(axis) == 1 and guard.is_affine_in(*vector) and guard.variables != {axis}
    }


def _guards(node: Node) -> Iterator[Expr]:
    if isinstance(node, n.Load):
        yield from node.guards
    elif isinstance(node, n.Index) and node.dtype is DType.BOOL:
        yield from (*guards_of(node.value), *guards_of(negation(node.value)))


def is_endless(nest: Nest, limits: Mapping[str, Limit]) -> bool:
    """Whether data cuts short an axis that has no limit, and which may thus run over all that data could ask for."""
    unlimited = nest.bound.difference(limits)
    guards = (guard for load in nest.all(n.Load) for guard in load.guards)
    return any(guard.variables & unlimited and not guard.variables <= nest.extents.keys() for guard in guards)


def typical_length(nest: Nest) -> int:
    """A value with which to time plans, if all that data decides is where one axis ends. Otherwise 0."""
    axes, defines = [axis for axis in nest.axes if nest.is_open(axis)], nest.all(n.Define)
    if len(axes) != 1 or len(defines) != 1 or nest.counters:
        return 0
    guard = Expr.of(axes[0]) - Expr.of(defines[0].name)
    return trips_of(nest, axes[0]) * 5 // 8 + 1 if guard in _edges(nest, axes[0], axes) else 0
