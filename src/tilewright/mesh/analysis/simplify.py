"""Local rewrites of a nest, each of which leaves the values as Triton promises them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Call, Expr, Ranges
from tilewright.ir.primitives import evaluate
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node, apply, is_constant, reachable

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0, "ushr": 0}


def identity_of(primitive: str, dtype: DType) -> float:
    """The value that a reduction passes over."""
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return {"add": 0, "mul": 1, "max": low, "min": high}[primitive]


def neutral_term(total: n.Dot | n.Reduce) -> float:
    return 0 if isinstance(total, n.Dot) else identity_of(total.primitive, total.dtype)


def fold(primitive: str, operands: list[n.Constant], dtype: DType) -> float:
    arrays = [np.array(operand.value).astype(operand.dtype.numpy) for operand in operands]
    value = evaluate(primitive, arrays, dtype)
    return float(value) if dtype.is_float else int(value)


def simplify(
    nest: Nest,
    values: Mapping[str, Expr] | None = None,
    renamed: Mapping[str, str] | None = None,
    walk: Callable[[Node], Node] | None = None,
) -> Nest:
    """Put `values` in place of their axes, and simplify by the extents. An axis of extent 1 disappears.

    What was bound over an axis that is replaced is bound over the replacement's axes. Where that is several,
    `walk` says what becomes of a scan or a relabelling.
    """
    units = {axis: Expr() for axis, extent in nest.extents.items() if extent == 1}
    values = {axis: value.substitute(units) for axis, value in (values or {}).items()} | units
    values |= {old: Expr.of(new) for old, new in (renamed or {}).items()}
    ranges = nest.ranges

    def rebind(axes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(new for axis in axes for new in sorted(values.get(axis, Expr.of(axis)).variables)))

    def visit(node: Node) -> Node:
        if isinstance(node, n.Scan | n.Relabel) and walk and (walked := walk(node)) is not node:
            return walked
        if isinstance(node, n.Dot | n.Reduce | n.Relabel) and rebind(node.over) != node.over:
            node = node.but(over=rebind(node.over))
        elif isinstance(node, n.Define) and renamed and node.name in renamed:
            node = node.but(name=renamed[node.name])
        elif isinstance(node, n.Scan) and node.axis in values:
            node = node.but(axis=rebind((node.axis,))[0])
        elif isinstance(node, n.Loop | n.Carried) and renamed and node.counter in renamed:
            node = node.but(counter=renamed[node.counter])
        return _simplify(node, ranges)

    for counter in nest.counters:
        if counter in units and counter not in (renamed or {}):
            del values[counter]
    result = nest.rewrite(visit, lambda value: value.substitute(values, ranges))
    return result.with_body(effect for effect in result.body if not _never_runs(effect, ranges))


def _never_runs(effect: Node, ranges: Ranges) -> bool:
    return isinstance(effect, n.Store) and any(guard.range(ranges)[0] >= 0 for guard in effect.guards)


def _needed(guards: tuple[Expr, ...], ranges: Ranges) -> tuple[Expr, ...]:
    edges = (edge for guard in guards for edge in _straightened(guard, ranges))
    return tuple(guard for guard in dict.fromkeys(edges) if guard.range(ranges)[1] >= 0)


def _straightened(guard: Expr, ranges: Ranges) -> tuple[Expr, ...]:
    """`i == 0` is `i < 1` and `-i < 1`. Where `i` is never negative, `i != 0` is `-i < 0`."""
    match guard:
        case Expr(0, ((Call("zero", (value,)), -1),)):
            return value - 1, -value - 1
        case Expr(-1, ((Call("zero", (value,)), 1),)):
            low, high = value.range(ranges)
            return (-value if low >= 0 else value if high <= 0 else guard,)
    return (guard,)


def _simplify(node: Node, ranges: Ranges) -> Node:
    match node:
        case n.Index(value) if value.is_constant:
            return n.Constant(value.constant, dtype=node.dtype, location=node.location)
        case n.Apply():
            return _simplify_apply(node)
        case n.Load():
            guards, assumed = _needed(node.guards, ranges), _needed(node.assumed, ranges)
            other = node.other if guards or node.mask else 0
            unchanged = (guards, assumed) == (node.guards, node.assumed) and other is node.other
            return node if unchanged else node.but(guards=guards, assumed=assumed, other=other)
        case n.Store() if _needed(node.guards, ranges) != node.guards:
            return node.but(guards=_needed(node.guards, ranges))
        case n.Reduce(_, operand, ()):
            return operand
        case n.Reduce(primitive, n.Reduce(inner, operand, over)) if primitive == inner and not {*over} & {*node.over}:
            return node.but(operand=operand, over=node.over + over)
        case n.Reduce("max" | "min", n.Apply("mul", (value, n.Constant(scale))) as scaled) if _is_scale(scaled, scale):
            return scaled.but(operands=(_simplify(node.but(operand=value), ranges), scaled.operands[1]))
        case n.Reduce("add", n.Dot(_, _, over) as dot) if _is_stepping(node.over, dot):
            return dot.but(over=node.over + over)
        case n.Relabel(operand, over) if operand.free.isdisjoint(over):
            return operand
    return node


def _is_scale(product: Node, factor: float) -> bool:
    """Whether a product keeps the order of its other operand."""
    return product.dtype is DType.F32 and 0 < factor < math.inf


def _is_stepping(axes: tuple[str, ...], dot: n.Dot) -> bool:
    """Whether summing a dot over these axes only lengthens it."""
    return all(axis in dot.lhs.free and axis in dot.rhs.free and axis not in dot.over for axis in axes)


def _simplify_apply(node: n.Apply) -> Node:
    name, operands = node.primitive, node.operands
    constants = [operand for operand in operands if isinstance(operand, n.Constant)]
    if len(constants) == len(operands):
        return n.Constant(fold(name, constants, node.dtype), dtype=node.dtype, location=node.location)
    match name, operands:
        case "cast" | "bitcast", (only,) if only.dtype is node.dtype:
            return only
        case "select", (n.Constant(condition), then, otherwise):
            return then if condition else otherwise
        case "select", (condition, n.Apply("mul", (value, n.Constant(scale))) as scaled, n.Constant() as least):
            # With the scale outside, a maximum of this can apply it once.
            if _is_scale(scaled, scale) and least.value == -math.inf:
                return scaled.but(operands=(node.but(operands=(condition, value, least)), scaled.operands[1]))
        case "add" | "mul" | "min" | "max" | "and" | "or" | "xor", (n.Constant() as constant, other):
            return _simplify_apply(node.but(operands=(other, constant)))
        case _, (value, n.Constant(number)) if _NEUTRAL.get(name) == number:
            return value
        case "div", (value, divisor) if not isinstance(node, n.Quotient) and _is_shared(divisor, value):
            # Triton's division is itself within two units in the last place.
            inverse = apply("div", n.Constant(1.0, dtype=node.dtype), divisor, location=node.location)
            return node.but(primitive="mul", operands=(value, _simplify_apply(inverse)))
    return node


def _is_shared(divisor: Node, value: Node) -> bool:
    """Whether one reciprocal serves many elements."""
    if value.dtype is not DType.F32:
        return False
    if isinstance(divisor, n.Constant):
        return 1e-30 < abs(divisor.value) < 1e30
    return not value.free <= divisor.free


def sum_loops(nest: Nest) -> Nest:
    """Turn what a loop only accumulates into a reduction over its counter.

    Before: `acc = init; for t in range(8): acc += f(t)`. After: `init + sum over t of f(t)`.
    """

    def visit(node: Node) -> Node:
        if not isinstance(node, n.Result) or not node.loop.is_plain(nest):
            return node
        loop = node.loop
        steps = [_accumulation(*pair, loop) for pair in zip(loop.carried, loop.following, strict=True)]
        if None in steps or (step := steps[node.number]) is None:
            return node
        (primitive, terms), result = step, loop.initial[node.number]
        for term in terms:
            total = n.Reduce(primitive, term, (loop.counter,), dtype=node.dtype, location=term.location)
            result = (
                total if is_constant(result, identity_of(primitive, node.dtype)) else apply(primitive, result, total)
            )
        return result

    return simplify(nest.rewrite(visit))


def _accumulation(carried: n.Carried, following: Node, loop: n.Loop) -> tuple[str, list[Node]] | None:
    if not isinstance(following, n.Apply) or following.primitive not in ("add", "mul", "min", "max"):
        return None
    if carried.dtype is not DType.F32 and (carried.dtype is not DType.I32 or following.primitive == "mul"):
        return None
    terms: list[Node] = []
    pending: list[Node] = [following]
    while pending:
        term = pending.pop()
        if isinstance(term, n.Apply) and term.primitive == following.primitive and carried in reachable([term]):
            pending += reversed(term.operands)
        else:
            terms.append(term)
    others = [term for term in terms if term is not carried]
    if len(others) != len(terms) - 1 or not set(loop.carried).isdisjoint(reachable(others)):
        return None
    return following.primitive, others


def settle_carried(nest: Nest) -> Nest:
    """Let each carried value vary over just what its first and following values, and its trip count, vary over."""
    loops = nest.all(n.Loop)
    varies = {(loop.counter, carried.number): frozenset({loop.counter}) for loop in loops for carried in loop.carried}

    def visit(node: Node) -> Node:
        if isinstance(node, n.Carried):
            return node.but(varies=tuple(map(Expr.of, sorted(varies[node.counter, node.number]))))
        return node

    while varies:
        nest, before = nest.rewrite(visit), dict(varies)
        for loop in nest.all(n.Loop):
            for carried, initial, following in zip(loop.carried, loop.initial, loop.following, strict=True):
                varies[loop.counter, carried.number] |= initial.free | following.free | loop.steering
        if varies == before:
            break
    return nest


def as_reduction(dot: n.Dot) -> n.Reduce:
    lhs, rhs = (apply("cast", side, dtype=dot.dtype) for side in (dot.lhs, dot.rhs))
    return n.Reduce("add", apply("mul", lhs, rhs), dot.over, dtype=dot.dtype, location=dot.location)


def merge_defines(nest: Nest) -> Nest:
    """Give one name to the variables that have one value."""
    while True:
        first: dict[Node, str] = {}
        names = {define.name: first.setdefault(define.value, define.name) for define in nest.all(n.Define)}
        if not (renamed := {old: new for old, new in names.items() if old != new}):
            return nest
        nest = simplify(simplify(nest, renamed=renamed))


def expand_degenerate(nest: Nest) -> Nest:
    """Rewrite each dot and reduction that sums over an axis which its operands do not all have."""

    def visit(node: Node) -> Node:
        if isinstance(node, n.Dot) and not (node.over and {*node.over} <= node.lhs.free & node.rhs.free):
            node = as_reduction(node)
        if isinstance(node, n.Reduce) and not {*node.over} <= node.operand.free:
            copies = math.prod(nest.extents[axis] for axis in node.over if axis not in node.operand.free)
            total = node.but(over=tuple(axis for axis in node.over if axis in node.operand.free))
            if node.primitive == "mul":
                return _power(total, copies)
            return apply("mul", total, n.Constant(copies, dtype=node.dtype)) if node.primitive == "add" else total
        return node

    return nest if (expanded := nest.rewrite(visit)) is nest else simplify(expanded)


def _power(base: Node, exponent: int) -> Node:
    if exponent == 1:
        return base
    even = _power(apply("mul", base, base), exponent // 2)
    return apply("mul", even, base) if exponent % 2 else even
