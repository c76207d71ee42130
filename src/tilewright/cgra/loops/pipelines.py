"""Turns innermost loops into pipelines, and moves the code around them in, a step at a time.

Odd steps sink the stores that follow the loop into its last iteration, so that the host need not wait for its results
and can work out the next row's bounds ahead. Even steps take in the whole of the enclosing loop.

    for i: s = 0; for j: s += a[i, j]; y[i] = s     =>     for i, j: s = (0 if first else s) + a[i, j]; y[i] = s if last
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from tilewright.cgra.loops.nest import (
    Access,
    Body,
    Buffer,
    Carry,
    Loop,
    Pipeline,
    Statement,
    accesses,
    operands,
    rewritten_access,
)
from tilewright.cgra.loops.values import TRUE, Substitution, Value, make, select, word
from tilewright.cgra.netlist import LEVELS
from tilewright.ir.dtypes import DType

MOST_JOINS = 2 * LEVELS - 1


def first(levels: Sequence[Loop]) -> Value:
    """Whether all of these loops are in their first trip."""
    return first(levels[1:]) & make("eq", levels[0].counter, 0) if levels else TRUE


def last(levels: Sequence[Loop]) -> Value:
    if not levels:
        return TRUE
    assert levels[0].trips is not None
    return last(levels[1:]) & make(
        "eq", levels[0].counter, make("add", make("cast", levels[0].trips, dtype=DType.I32), -1)
    )


def form_pipelines(body: Body, joins: Callable[[tuple[int, ...]], int]) -> Body:
    """`joins` gives the most steps to take for the innermost loop of a name."""
    done: list[Statement] = []
    rest = list(body)
    while rest:
        each = rest.pop(0)
        if isinstance(each, Loop) and each.is_innermost:
            each = _bare(each)
        elif isinstance(each, Loop):
            each = replace(each, body=form_pipelines(each.body, joins))
            each = _collapsed(each, joins) or each
        if isinstance(each, Pipeline) and each.levels[-1].trips and joins(each.levels[-1].name) > each.joins:
            following = list(accesses(list(takewhile(_is_near, rest))))
            count = max((place + 1 for place, access in enumerate(following) if access.stores), default=0)
            each, rest = _sunk(each, following[:count]), rest[count:]
            each = _preceded(each, done) if count else each
        done.append(each)
    return tuple(done)


def _is_near(statement: Statement) -> bool:
    return isinstance(statement, Access) and isinstance(statement.space, Buffer)


def _bare(loop: Loop) -> Pipeline:
    level = replace(loop, body=(), carries=(), guard=TRUE)
    return Pipeline((level,), loop.carries, tuple(accesses(loop.body)), loop.carries, loop.guard & loop.repeats)


def _sunk(pipeline: Pipeline, following: Sequence[Access]) -> Pipeline:
    if following and pipeline.runs is not TRUE:
        pipeline = _always_run(pipeline)
    results = Substitution({output.result: output.final for output in pipeline.outputs})
    moved = [rewritten_access(access, results) for access in following]
    moved = [replace(access, guard=access.guard & last(pipeline.levels), rare=True) for access in moved]
    loads = [_output(access.value) for access in moved if not access.stores]
    return replace(
        pipeline, body=(*pipeline.body, *moved), outputs=(*pipeline.outputs, *loads), joins=pipeline.joins + 1
    )


def _preceded(pipeline: Pipeline, done: list[Statement]) -> Pipeline:
    """Take from `done` the loads just before a pipeline for which the host would have to wait on its earlier runs."""
    written = {access.space for access in pipeline.body if access.stores}
    needed = set[Value]().union(*(level.trips.variables for level in pipeline.levels if level.trips))
    for load in list(takewhile(lambda each: isinstance(each, Access) and not each.stores, reversed(done))):
        assert isinstance(load, Access)
        if load.space in written and _is_near(load) and load.value not in needed:
            done.remove(load)
            moved = replace(load, guard=load.guard & first(pipeline.levels), rare=True)
            pipeline = replace(pipeline, body=(moved, *pipeline.body), outputs=(*pipeline.outputs, _output(load.value)))
        else:
            needed |= load.offset.variables | load.guard.variables
    return pipeline


def _output(value: Value) -> Carry:
    return Carry(value, word(0, value.dtype), value, value, value)


def _always_run(pipeline: Pipeline) -> Pipeline:
    """A loop with no trips gets one in which nothing happens."""
    runs, one, outer = pipeline.runs, word(1, DType.I64), pipeline.levels[0]
    assert outer.trips is not None
    trips = make("max", outer.trips, one) if runs is outer.repeats else select(runs, outer.trips, one)
    return replace(
        pipeline,
        levels=(replace(outer, trips=trips), *pipeline.levels[1:]),
        carries=tuple(replace(carry, next=select(runs, carry.next, carry.variable)) for carry in pipeline.carries),
        body=tuple(replace(access, guard=access.guard & runs) if access.stores else access for access in pipeline.body),
        outputs=tuple(
            replace(each, final=select(runs, each.final, _start(pipeline, each))) for each in pipeline.outputs
        ),
        runs=TRUE,
    )


def _start(pipeline: Pipeline, output: Carry) -> Value:
    """An output's initial value, in the form that lets it share its carried value's logic."""
    own = (
        carry.variable for carry in pipeline.carries if carry.next is output.final and carry.initial is output.initial
    )
    return next(own, output.initial)


def _collapsed(loop: Loop, joins: Callable[[tuple[int, ...]], int]) -> Pipeline | None:
    inner = [each for each in loop.body if not isinstance(each, Access)]
    if len(inner) != 1 or not isinstance(pipeline := inner[0], Pipeline) or loop.trips is None:
        return None
    depth, place = len(pipeline.levels), loop.body.index(pipeline)
    if depth == LEVELS or pipeline.joins != 2 * depth - 1 or joins(pipeline.levels[-1].name) < 2 * depth:
        return None
    if pipeline.runs is not TRUE or not all(level.trips and level.trips.number for level in pipeline.levels):
        return None
    pipeline = _sunk(pipeline, list(accesses(loop.body[place + 1 :])))
    starts, ends = first(pipeline.levels), last(pipeline.levels)
    before = [replace(access, guard=access.guard & starts, rare=True) for access in accesses(loop.body[:place])]
    results = Substitution({output.result: output.final for output in pipeline.outputs})
    carries, outputs = list(pipeline.carries), []
    for outer in loop.carries:
        final = results(outer.next)
        through = next((c for c in carries if (c.initial, c.next, c.level) == (outer.variable, final, depth)), None)
        uses = [value for each in (*before, *pipeline.body) for value in operands(each)]
        uses += [*(c.next for c in carries), *(c.initial for c in carries if c is not through)]
        if through and not any(
            outer.variable in value.variables for value in (*uses, *(results(c.next) for c in loop.carries))
        ):
            carries[carries.index(through)] = replace(through, initial=outer.initial, level=depth + 1)
        else:
            carries.append(replace(outer, next=select(ends, final, outer.variable), level=depth + 1))
        outputs.append(replace(outer, final=final))
    levels = (replace(loop, body=(), carries=(), guard=TRUE), *pipeline.levels)
    return Pipeline(
        levels, tuple(carries), (*before, *pipeline.body), tuple(outputs), loop.guard & loop.repeats, 2 * depth
    )
