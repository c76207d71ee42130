"""Reads a carried value's update as what an accumulator can do: keep, start again, or combine with an operand.

    s' = (s + x if c else s) if d else 0     =>     add x when c and d; start again from 0 when not d

The conditions move into LUTs, and out of the recurrence.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import reduce

from tilewright.cgra.loops.inductions import increment
from tilewright.cgra.loops.values import COMMUTATIVE, FALSE, TRUE, Value, make, select, settled, walk

Case = tuple[Value, Value]
"""A condition and a value. Of a list of cases, at most one holds."""


@dataclass(frozen=True)
class Update:
    operation: str
    """`select` takes the operand in place of the old value."""
    operand: Value
    enable: Value
    restart: Value = FALSE
    fresh: Value | None = None


def update_of(own: Value, following: Value, operations: Set[str], depth: int) -> Update:
    """`depth` is how many levels of `select` to look through."""
    cases = _cases(following, own, depth)
    moving = [(when, value) for when, value in cases if value is not own and own in value.variables]
    fresh = [(when, value) for when, value in cases if own not in value.variables]
    kept = _either([case for case in cases if case[1] is own])
    if moving and not any(own in when.variables for when, _ in fresh):
        rest = (settled(~kept), _either(fresh), _merged(fresh, own) if fresh else None)
        value = moving[0][1]
        if (
            len(moving) == 1
            and value.op in operations - {"select"}
            and own in value.args[: 1 + (value.op in COMMUTATIVE)]
        ):
            return Update(value.op, value.args[value.args[0] is own], *rest)
        steps = [(when, step) for when, each in moving if (step := increment(each, own))]
        if "add" in operations and len(steps) == len(moving):
            return Update("add", _merged(steps, own), *rest)
    if "select" in operations and kept is not FALSE and moving + fresh:
        return Update("select", _merged(moving + fresh, own), settled(~kept))
    return Update("select", _merged(cases, own) if depth > 1 else following, TRUE)


def _cases(value: Value, own: Value, depth: int) -> list[Case]:
    if value.op != "select" or not depth or not any(own in arm.variables for arm in value.args[:2]):
        return [(TRUE, value)]
    a, b, test = value.args
    cases = [
        (taken & when, each) for arm, taken in ((a, test), (b, ~test)) for when, each in _cases(arm, own, depth - 1)
    ]
    return [(_either([case for case in cases if case[1] is each]), each) for each in dict.fromkeys(v for _, v in cases)]


def _either(cases: Sequence[Case]) -> Value:
    return settled(reduce(lambda total, case: make("or", total, case[0]), cases, FALSE))


def _merged(cases: Sequence[Case], own: Value) -> Value:
    """A tree of selects, built as Huffman's code is, so that the values that take longest pass through the fewest."""
    depths: dict[Value, int] = {own: 1}
    for value in walk(value for _, value in cases):
        depths.setdefault(value, max((depths[arg] + 1 for arg in value.args if depths[arg]), default=0))
    trees = [(depths[value], when, value) for when, value in cases]
    while len(trees) > 1:
        (_, when, value), (depth, other_when, other), *trees = sorted(trees, key=lambda tree: tree[0])
        trees.append((depth + 1, settled(make("or", when, other_when)), select(other_when, other, value)))
    return trees[0][2]


def feeds_back(own: Value, roots: Sequence[Value], sources: Mapping[Value, Value]) -> bool:
    """Whether some values depend on a carried one. `sources` has what each load and carried value is made from."""
    reached = set[Value]().union(*(root.variables for root in roots))
    while more := set[Value]().union(*(sources[each].variables for each in reached if each in sources)) - reached:
        reached |= more
    return own in reached
