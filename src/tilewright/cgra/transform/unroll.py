"""Unroll-and-jam, and the balancing of the chains that it leaves in a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from tilewright.cgra.loops.nest import (
    Access,
    Body,
    Carry,
    Loop,
    Statement,
    counter_for,
    rewritten_access,
    use_counts,
)
from tilewright.cgra.loops.values import TRUE, Substitution, Value, cast, make, select, variable, word
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div

_EXACT = frozenset({"add", "mul", "and", "or", "xor", "min", "max", "umin", "umax"})
_ROUNDED = frozenset({"fadd", "fmul", "fmin", "fmax"})


def is_associative(op: str, loop: Loop) -> bool:
    return op in _EXACT or (op in _ROUNDED and loop.reassociates)


def is_whole(loop: Loop, factor: int) -> bool:
    """Whether unrolling it so far leaves no loop."""
    return loop.guard is TRUE and loop.trips is not None and 0 < (loop.trips.number or 0) <= factor


def fresh(old: Value, copy: Substitution) -> Value:
    copy.add(old, new := variable(old.name, old.dtype, old.span))
    return new


def copied_access(access: Access, copy: Substitution, live: Value = TRUE) -> Access:
    new = rewritten_access(access, copy)
    return replace(new, guard=new.guard & live, value=new.value if access.stores else fresh(access.value, copy))


def unroll_and_jam(loop: Loop, factor: int) -> tuple[Body, dict[Value, Value]]:
    """The code, and the loop's results if no loop is left. The inner loops' bounds must not change with its trips.

    for i < n: for j: f(i, j)     =>     for i < ceil(n / 2): for j: f(2 * i, j); f(2 * i + 1, j) if 2 * i + 1 < n

    A ragged end is guarded, not peeled, since another loop would need another configuration.
    """
    assert loop.trips is not None and (loop.is_innermost or not loop.carries)
    trips = make("div", make("add", loop.trips, factor - 1), factor)
    whole = is_whole(loop, factor)
    counter = word(0, DType.I32) if whole else counter_for(trips)
    first = make("mul", counter, factor)
    copies = [Substitution({loop.counter: make("add", first, n)}) for n in range(factor)]
    lives = [TRUE, *(_is_live(loop.trips, counter, factor, n) for n in range(1, factor))]
    held = [carry.initial if whole else carry.variable for carry in loop.carries]
    body: list[Statement] = []
    if not loop.is_innermost:
        body += _jammed(loop.body, copies, lives)
    for copy, live in zip(copies, lives, strict=True) if loop.is_innermost else ():
        for carry, value in zip(loop.carries, held, strict=True):
            copy.add(carry.variable, value)
        body += _jammed(loop.body, [copy], [live])
        held = [select(live, copy(carry.next), value) for carry, value in zip(loop.carries, held, strict=True)]
    if whole:
        return tuple(body), {carry.result: value for carry, value in zip(loop.carries, held, strict=True)}
    carries = tuple(replace(carry, next=value, final=value) for carry, value in zip(loop.carries, held, strict=True))
    return (replace(loop, counter=counter, trips=trips, carries=carries, body=tuple(body)),), {}


def _is_live(trips: Value, counter: Value, factor: int, copy: int) -> Value:
    if trips.number is not None:
        return make("lt", counter, ceil_div(trips.number - copy, factor))
    return make("lt", make("mul", counter, factor), make("add", cast(trips, DType.I32), -copy))


def _jammed(body: Body, copies: Sequence[Substitution], lives: Sequence[Value]) -> Body:
    done: list[Statement] = []
    for is_straight, run in groupby(body, lambda each: isinstance(each, Access)):
        some = list(run)
        for copy, live in zip(copies, lives, strict=True) if is_straight else ():
            done += [copied_access(each, copy, live) for each in some if isinstance(each, Access)]
        for loop in (each for each in some if isinstance(each, Loop)):
            pairs = [(copy, carry) for copy in copies for carry in loop.carries]
            starts = [(fresh(carry.variable, copy), copy(carry.initial)) for copy, carry in pairs]
            inner = _jammed(loop.body, copies, lives)
            carries = tuple(
                Carry(*start, copy(carry.next), copy(carry.final), fresh(carry.result, copy))
                for start, (copy, carry) in zip(starts, pairs, strict=True)
            )
            done.append(replace(loop, body=inner, carries=carries))
    return tuple(done)


def rebalanced(body: Body) -> Body:
    """((s + a) + b) + c     =>     s + ((a + b) + c), if that is exact or allowed, and the steps are unseen."""
    return tuple(_rebalanced(each) if isinstance(each, Loop) else each for each in body)


def _rebalanced(loop: Loop) -> Loop:
    if not (loop.is_innermost and loop.aim):
        return replace(loop, body=rebalanced(loop.body))
    uses, carries = use_counts(loop), []
    for carry in loop.carries:
        op, link, parts = carry.next.op, carry.next, []
        while link.op == op and is_associative(op, loop) and uses[link] <= 1 + (link is carry.next):
            link, part = link.args[:: 1 if carry.variable in link.args[0].variables else -1]
            parts.append(part)
        if len(parts) > 1 and link is carry.variable and not any(link in part.variables for part in parts):
            while len(parts) > 1:
                parts = [*parts[2:], make(op, *parts[:2])]
            carry = replace(carry, next=make(op, link, *parts), final=make(op, link, *parts))
        carries.append(carry)
    return replace(loop, carries=tuple(carries))
