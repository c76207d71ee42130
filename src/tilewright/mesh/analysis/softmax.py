"""Recognises the online-softmax recurrence (Milakov and Gimelshein, 2018) as reductions that may go in any order.

A loop that rescales its sums whenever their running peak grows computes just what two plain passes would:

    for t: new = max(peak, p(t)); total = total * exp(peak - new) + f(t, exp(s(t) - new)); peak = new

    peak = max over t of p(t);  total = sum over t of f(t, exp(s(t) - peak))        where f is linear

In that form the loop is an axis like any other: the planner chooses its blocks, and cores may share it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from tilewright.ir.dtypes import DType
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node, apply, is_constant, reachable
from tilewright.mesh.analysis.simplify import identity_of, simplify

_MOST_SCALED = 256
"""A scaled copy of longer queries would take L1 that is better spent on the blocks."""


def flatten_softmax(nest: Nest) -> Nest:
    results = cache(lambda loop: _results(loop, nest))

    def visit(node: Node) -> Node:
        return results(node.loop).get(node.number, node) if isinstance(node, n.Result) else node

    flattened = nest.rewrite(visit) if nest.counters else nest
    return nest if flattened is nest else simplify(replace(flattened, is_flattened=True))


def scale_queries(nest: Nest, rounds: bool) -> Nest:
    """Before: `dot(q, k) * c`, with `max(dot(q, k)) * c`. After: `dot(q * c, k)`, since there are far fewer queries.

    That is exact if `c` is a power of two and the queries have fp32's range. Any other `c` needs a rounding, like those
    of 16-bit registers.
    """
    for peak in nest.all(n.Reduce):
        score, users = peak.operand, nest.users[peak]
        if peak.primitive != "max" or len(users) != 1 or len(others := set(nest.users[score]) - {peak}) != 1:
            continue
        match users[0], others.pop():
            case n.Apply("mul", (_, n.Constant(scale) as factor)) as top, n.Apply("mul", (_, same)) as scaled:
                is_allowed = same is factor and 2**-16 < scale <= 1 and (rounds or math.frexp(scale)[0] == 0.5)
                if is_allowed and (new := _with_scaled_queries(nest, score, factor, peak.over)):
                    return scale_queries(nest.rewrite(substitutes={scaled: new, top: peak.but(operand=new)}), rounds)
    return nest


def _with_scaled_queries(nest: Nest, score: Node, factor: Node, keys: tuple[str, ...]) -> Node | None:
    match score:
        case n.Apply("select", (condition, value, n.Constant(other) as least)) if other == -math.inf:
            new = _with_scaled_queries(nest, value, factor, keys) if len(nest.users[value]) == 1 else None
            return new and score.but(operands=(condition, new, least))
        case n.Dot(queries, _, over) if queries.free.isdisjoint(keys) and queries.dtype in (DType.BF16, DType.F32):
            if math.prod(nest.extents[axis] for axis in over) <= _MOST_SCALED:
                scaled = apply("mul", apply("cast", queries, dtype=DType.F32), factor)
                return score.but(lhs=apply("cast", scaled, dtype=queries.dtype))
    return None


def share_scales(nest: Nest) -> Nest:
    """Before: `exp(s * c - peak * c)`. After: `exp((s - peak) * c)`, where the matrix unit can do the subtraction."""

    def visit(node: Node) -> Node:
        match node:
            case n.Apply("sub", (n.Apply("mul", (score, a)), n.Apply("mul", (n.Reduce("max", of) as peak, b)))):
                if of is score and a is b and isinstance(a, n.Constant) and node.dtype is DType.F32:
                    return apply("mul", node.but(operands=(score, peak)), a)
        return node

    return nest.rewrite(visit) if any(found.primitive == "max" for found in nest.all(n.Reduce)) else nest


def _results(loop: n.Loop, nest: Nest) -> Mapping[int, Node]:
    """Nothing, unless every value that the loop carries is the peak or a rescaled sum."""
    if not loop.is_plain(nest):
        return {}
    for number, (carried, following) in enumerate(zip(loop.carried, loop.following, strict=True)):
        if isinstance(following, n.Apply) and following.primitive == "max" and carried in following.operands:
            return _Recurrence(loop, number, following).results(nest)
    return {}


class _Recurrence:
    def __init__(self, loop: n.Loop, number: int, new_peak: n.Apply) -> None:
        self.loop, self.number, self.peak, self.new_peak = loop, number, loop.carried[number], new_peak
        self.tainted: set[Node] = set()
        """What depends on earlier trips."""
        for node in reachable(loop.following):
            if node in loop.carried or not self.tainted.isdisjoint(node.inputs):
                self.tainted.add(node)

    def results(self, nest: Nest) -> dict[int, Node]:
        loop, where = self.loop, self.new_peak.location
        parts = [operand for operand in self.new_peak.operands if operand is not self.peak]
        sums = {carried.number: self._rescaled(carried) for carried in loop.carried if carried is not self.peak}
        if len(parts) != 1 or parts[0] in self.tainted or None in sums.values() or not sums:
            return {}
        start, peak = loop.initial[self.number], self._over_trips("max", parts[0])
        if not is_constant(start, identity_of("max", start.dtype)):
            peak = apply("max", start, peak, location=where)
        results = {self.number: peak}
        for number, found in sums.items():
            assert found
            function, term = found
            (term,) = replace(nest, body=(term,)).rewrite(substitutes={self.new_peak: peak}).body
            results[number], first = self._over_trips("add", term), loop.initial[number]
            if not (is_constant(first, 0) or is_constant(start, -math.inf)):
                kept = apply("mul", first, apply(function, apply("sub", start, peak, location=where)))
                results[number] = apply("add", kept, results[number])
        return results

    def _over_trips(self, primitive: str, term: Node) -> Node:
        return n.Reduce(primitive, term, (self.loop.counter,), dtype=term.dtype, location=term.location)

    def _rescaled(self, carried: n.Carried) -> tuple[str, Node] | None:
        """The exponential function and the term, if the next value is `carried * exp(peak - new) + term`."""
        following = self.loop.following[carried.number]
        if not isinstance(following, n.Apply) or following.primitive != "add" or carried.dtype is not DType.F32:
            return None
        for kept, term in (following.operands, following.operands[::-1]):
            if isinstance(kept, n.Apply) and kept.primitive == "mul" and carried in kept.operands:
                match kept.operands[kept.operands[0] is carried]:
                    case n.Apply("exp" | "exp2" as function, (n.Apply("sub", (old, new)),)):
                        if old is self.peak and new is self.new_peak and self._is_linear(term, function):
                            return function, term
        return None

    def _is_linear(self, node: Node, function: str) -> bool:
        """Whether a value is proportional to `function(-new_peak)`, and otherwise owes nothing to earlier trips."""
        moving = [operand for operand in node.inputs if operand in self.tainted]
        match node:
            case n.Apply(primitive, (n.Apply("sub", (score, peak)),)) if primitive == function:
                return peak is self.new_peak and score not in self.tainted
            case n.Apply("select", (condition, *sides)):
                sides = [side for side in sides if not is_constant(side, 0)]
                return condition not in self.tainted and all(self._is_linear(side, function) for side in sides)
            case n.Apply("add", operands):
                return all(self._is_linear(operand, function) for operand in operands)
            case n.Apply("mul" | "cast") if node.dtype.is_float:
                return len(moving) == 1 and self._is_linear(moving[0], function)
            case n.Dot() | n.Reduce("add") if self.peak.free.isdisjoint(node.over):
                return len(moving) == 1 and self._is_linear(moving[0], function)
        return False
