"""Strip-mining, which both staging and splitting rest on."""

from __future__ import annotations

from dataclasses import replace

from tilewright.cgra.loops.nest import Carry, Loop, counter_for, rewritten_loop
from tilewright.cgra.loops.values import TRUE, Substitution, cast, make, variable, word
from tilewright.ir.dtypes import DType


def strip_mine(loop: Loop, length: int) -> Loop:
    """for i < n: f(i)     =>     for s < ceil(n / length): for i < min(length, n - s * length): f(s * length + i)"""
    assert loop.trips is not None
    strips = make("div", make("add", loop.trips, length - 1), length)
    strip = counter_for(strips)
    left = make("sub", loop.trips, make("mul", cast(strip, DType.I64), length))
    even = loop.trips.number is not None and loop.trips.number % length == 0
    trips = word(length, DType.I64) if even else make("max", make("min", left, length), 1)
    counter = counter_for(trips)
    inner = rewritten_loop(loop, Substitution({loop.counter: make("add", make("mul", strip, length), counter)}))
    outer, carries = [], []
    for carry in inner.carries:
        between, result = variable("carried", carry.result.dtype), variable("result", carry.result.dtype)
        outer.append(Carry(between, carry.initial, result, result, carry.result))
        carries.append(replace(carry, initial=between, result=result))
    inner = replace(inner, counter=counter, trips=trips, carries=tuple(carries), guard=TRUE, is_tile=False)
    return replace(loop, counter=strip, trips=strips, carries=tuple(outer), body=(inner,), aim=None)
