"""Carried integers that grow steadily become functions of their loop's counter, which address generators can follow."""

from __future__ import annotations

from functools import cache

from tilewright.cgra.loops.nest import Loop, rewritten_loop
from tilewright.cgra.loops.values import Substitution, Value, cast, make, select, word
from tilewright.ir.dtypes import DType


def trip_count(start: Value, stop: Value, step: Value) -> Value:
    """The length of Python's `range(start, stop, step)`."""
    start, stop, step = (cast(value, DType.I64) for value in (start, stop, step))
    falls, zero = make("lt", step, 0), word(0, DType.I64)
    distance = select(falls, make("sub", start, stop), make("sub", stop, start))
    pace = make("max", step, make("sub", zero, step))
    return make("max", make("div", make("add", distance, make("sub", pace, 1)), pace), 0)


def increment(value: Value, base: Value) -> Value | None:
    """What sums and selections add to an integer `base` to make `value`, if that is all that they do with it."""

    @cache  # Both arms of `if (c) s += x` lead to the same `s`.
    def added(value: Value) -> Value | None:
        if value is base:
            return None if base.dtype.is_float or base.dtype is DType.BOOL else word(0, base.dtype)
        if value.op == "select":
            a, b = added(value.args[0]), added(value.args[1])
            return a and b and select(value.args[2], a, b)
        if value.op in ("add", "sub"):
            left, right = value.args[:: -1 if value.op == "add" and base not in value.args[0].variables else 1]
            if base not in right.variables and (inner := added(left)):
                return make(value.op, inner, right)
        return None

    return added(value)


def close_inductions(loop: Loop) -> tuple[Loop, dict[Value, Value]]:
    """The loop, and those of its results that are known without running it.

    for i < n, p from a by p + s: use(p)     =>     for i < n: use(a + i * s)
    """
    closed, known = {}, {}
    for carry in loop.carries:
        step = increment(carry.next, carry.variable)
        if carry.next is carry.variable:
            closed[carry.variable] = known[carry.result] = carry.initial
        elif step and step.variables.isdisjoint(loop.defined):
            closed[carry.variable] = make("add", make("mul", cast(loop.counter, step.dtype), step), carry.initial)
            if loop.trips:
                known[carry.result] = make("add", make("mul", cast(loop.trips, step.dtype), step), carry.initial)
    return rewritten_loop(loop, Substitution(closed)), known
