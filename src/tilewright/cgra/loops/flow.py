"""Task flow, after Adora (DAC 2025): DMA that overlaps the array's work, and none that repeats the last.

    for s: in(s); work(s); out(s)     =>     in(0); for s: { out(s - 1); in(s + 1); work(s) }; out(last)

Trips take turns in the two halves of a ping-pong buffer. The half is a parameter, so one configuration serves both.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from tilewright.cgra.loops.linear import linear
from tilewright.cgra.loops.nest import (
    Body,
    Buffer,
    Loop,
    Pipeline,
    Statement,
    Transfer,
    accesses,
    operands,
    statements,
)
from tilewright.cgra.loops.values import TRUE, Substitution, Value, cast, make, select, word
from tilewright.cgra.loops.windows import Window
from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div

_ALIGNMENT = 64
"""In elements. Both halves then meet the banks alike."""


def half_size(window: Window) -> int:
    return ceil_div(window.size, _ALIGNMENT) * _ALIGNMENT


def half_start(trip: Value, size: int) -> Value:
    return make("mul", make("and", trip, 1), size)


def alternating(windows: Sequence[Window], loop: Loop) -> list[bool]:
    """For each window of one memory, whether the next trip's is known ahead and has nothing that this one writes."""
    for written in (each for each in windows if each.is_written):
        start = linear(written.start).only(lambda atom: not atom.variables.isdisjoint(loop.defined))
        if list(start.terms) != [loop.counter] or any(
            written.meets(each, start.terms[loop.counter]) for each in windows
        ):
            return [False] * len(windows)
    uses = (each.start.variables | each.rows.variables | each.width.variables for each in windows)
    return [loop.trips is not None and used & loop.defined == {loop.counter} for used in uses]


def alternated(loop: Loop, doubled: Set[Buffer]) -> Body:
    """The loop's body starts and ends with the transfers of these buffers."""
    assert loop.trips is not None
    trips, trip, zero = cast(loop.trips, DType.I32), loop.counter, word(0, DType.I32)
    own = [each for each in loop.body if isinstance(each, Transfer) and each.buffer in doubled]
    fills, drains = ([each for each in own if each.direction == way] for way in ("in", "out"))

    def of_trip(transfers: list[Transfer], number: Value, happens: Value, *, aside: bool = False) -> Body:
        there, none = Substitution({trip: number}), word(0, DType.I64)
        return tuple(
            replace(
                each,
                start=there(each.start),
                rows=select(happens, there(each.rows), none),
                width=there(each.width),
                at=half_start(number, each.buffer.size // 2),
                aside=aside,
            )
            for each in transfers
        )

    runs, following = loop.guard & loop.repeats, make("add", trip, 1)
    body = (
        *of_trip([replace(each, direction="claim") for each in own if each.direction != "out"], trip, TRUE),
        *(each for each in loop.body if isinstance(each, Transfer) and each.direction != "out" and each not in own),
        *of_trip(drains, make("add", trip, -1), make("lt", zero, trip), aside=True),
        *of_trip(fills, following, make("lt", following, trips), aside=True),
        *(
            each
            for each in loop.body
            if not isinstance(each, Transfer) or (each.direction == "out" and each not in own)
        ),
    )
    return (*of_trip(fills, zero, runs), replace(loop, body=body), *of_trip(drains, make("add", trips, -1), runs))


def without_repeats(loop: Loop) -> Body:
    """Transfers that every trip would make alike are made once, around the loop."""
    inside = list(statements(loop.body))
    transfers = [each for each in inside if isinstance(each, Transfer)]
    sure = loop.trips is not None and loop.guard & loop.repeats is TRUE

    def is_steady(transfer: Transfer) -> bool:
        return transfer in loop.body and all(each.variables.isdisjoint(loop.defined) for each in operands(transfer))

    def may_leave(transfer: Transfer) -> bool:
        kin = [each for each in transfers if each.buffer.memory is transfer.buffer.memory]
        if not any(each.direction != "in" for each in kin):
            return is_steady(transfer)
        written = [each for each in kin if each.direction == "out"]
        return sure and all(map(is_steady, kin)) and {each.buffer for each in kin} == {each.buffer for each in written}

    leaving = [each for each in transfers if may_leave(each)]
    before, after = ([each for each in leaving if (each.direction == "out") == out] for out in (False, True))
    return (*before, replace(loop, body=tuple(each for each in loop.body if each not in leaving)), *after)


def deferred(body: Body) -> Body:
    """Transfers pass the pipelines that do not need them, which then start sooner and run while they are made."""
    done: list[Statement] = []
    waiting: list[Transfer] = []
    for each in body:
        if isinstance(each, Transfer) and (each.direction == "in" or each.aside):
            waiting.append(each)
            continue
        used = {access.space for access in accesses([each])} if isinstance(each, Pipeline) else set()
        needed = [t for t in waiting if (t.buffer in used and not t.aside) or t.buffer.memory in used]
        # Only the first is passed: the next one's configuration would come before them, and wait for the array.
        passes = isinstance(each, Pipeline) and not each.outputs and not any(t.aside for t in needed)
        first = needed if passes else waiting
        done += [*first, replace(each, body=deferred(each.body)) if isinstance(each, Loop) else each]
        done += [t for t in waiting if t not in first]
        waiting = []
    return (*done, *waiting)
