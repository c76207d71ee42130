"""Plays one core's three processors block by block, to see how much of their work overlaps.

All the cores are taken to act alike, so the reader and the writer only compete for DRAM. Long loops are played for
two short lengths, and the time is extrapolated from those.
"""

from __future__ import annotations

import math
from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined, internal
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner.records import Kind, Op, Problem, Tables, Trips

_OUTER_TRIPS, _INNER_TRIPS = (2, 3), (6, 10)
_TYPICAL_TRIPS = 7
"""Of a long loop, over all the corners."""
_MOST_CORNERS = 16
"""A schedule with more long loops than this allows is judged by its bound alone."""


@internal
def bound(problem: Problem, tables: Tables, estimate: Any) -> None:
    """No overlap can beat the busiest resource, or hide the first and last transfers behind computation."""
    rates, processors, runs, dram = problem.rates[0], tables.processors, 1.0, 0.0
    first = last = 0.0
    played = 1.0
    for role in range(3):
        processors[role].busy = 0.0
    for instruction in tables.script:
        if instruction.op == Op.LOOP:
            runs *= tables.cuts[instruction.item].count
            played *= min(tables.cuts[instruction.item].count, _TYPICAL_TRIPS)
        elif instruction.op == Op.END:
            runs /= tables.cuts[instruction.item].count
            played /= min(tables.cuts[instruction.item].count, _TYPICAL_TRIPS)
        elif instruction.op == Op.WORK:
            cost, trips = tables.costs[instruction.item], 1.0
            estimate.steps += played
            for variable in range(len(tables.cuts)):
                trips *= tables.cuts[variable].count if cost.over >> variable & 1 else 1.0
            skipped = (0.0, trips - 1, 1.0, 2.0, trips - 1)[cost.trips]
            item = tables.items[instruction.item]
            padding = (
                cost.row_padding / tables.cuts[item.rows].count + cost.column_padding / tables.cuts[item.columns].count
            )
            processors[cost.role].busy += runs * (1 - skipped / trips) * (cost.cycles + padding)
            if item.kind == Kind.READ and cost.slots == 1 and cost.trips == Trips.ALL:
                estimate.exposed += (runs - 1) * cost.cycles
            dram += runs * (1 - skipped / trips) * cost.dram_cycles
            if tables.items[instruction.item].kind == Kind.READ and not processors[r.COMPUTE].busy:
                first = max(first, cost.cycles + tables.costs[instruction.item + 1].cycles)
            last = cost.cycles if tables.items[instruction.item].kind == Kind.WRITE else 0.0
    estimate.limit, estimate.bound = 3, dram
    for role in range(3):
        if processors[role].busy > estimate.bound:
            estimate.limit, estimate.bound = role, processors[role].busy
    estimate.bound = rates.launch + max(estimate.bound, first + processors[r.COMPUTE].busy + last)
    estimate.moving = processors[r.READER].busy + processors[r.WRITER].busy
    estimate.computing = processors[r.COMPUTE].busy
    estimate.dram_bytes = dram * rates.banks / rates.bank


@internal
def play(problem: Problem, tables: Tables, is_shared: int) -> float:
    """The time is close to linear in each loop's trips, so this interpolates between the corners of a box of them."""
    cuts, outer, shortened, corners, total = tables.cuts, 0, 0, 1, 0.0
    for place in range(len(tables.script)):
        instruction = tables.script[place]
        if instruction.op == Op.LOOP:
            for inner in tables.script[place + 1 : instruction.subject]:
                outer |= (inner.op == Op.LOOP) << instruction.item
    for variable in range(len(cuts)):
        low, high = _lengths(cuts[variable].count, outer >> variable & 1)
        shortened, corners = shortened | (low < high) << variable, corners << (low < high)
    for corner in range(corners if corners <= _MOST_CORNERS else 0):
        weight = 1.0
        for variable in range(len(cuts)):
            low, high = _lengths(cuts[variable].count, outer >> variable & 1)
            cuts[variable].trips = low
            if shortened >> variable & 1:
                beyond = (cuts[variable].count - low) / (high - low)
                cuts[variable].trips, weight = (high, weight * beyond) if corner & 1 else (low, weight * (1 - beyond))
                corner >>= 1
        total += weight * _run(problem.rates[0], tables, is_shared)
    return float(problem.rates[0].launch + total)


@inlined
def _lengths(count: float, is_outer: int) -> tuple[int, int]:
    low, high = _OUTER_TRIPS if is_outer else _INNER_TRIPS
    return (low, high) if count > high else (math.floor(count), math.ceil(count))


@internal
def _run(rates: Any, tables: Tables, is_shared: int) -> float:
    processors, costs, now = tables.processors, tables.costs, 0.0
    tables.queues[:] = 0
    for role in range(3):
        processors[role].pc, processors[role].item = 0, -1
    for number in range(len(costs)):
        if tables.items[number].kind == Kind.READ and costs[number].trips == Trips.FIRST:
            costs[number].slots = 1
            for variable in range(len(tables.cuts)):
                costs[number].slots *= tables.cuts[variable].trips if costs[number].lap >> variable & 1 else 1
    while True:
        while _proceed(tables, r.READER) | _proceed(tables, r.COMPUTE) | _proceed(tables, r.WRITER):
            pass
        slowness, step = _slowness(rates, tables, is_shared), math.inf
        for role in range(3):
            if processors[role].item >= 0:
                step = min(step, processors[role].left * (1.0 if role == r.COMPUTE else slowness))
        if step == math.inf:
            return now
        now += step
        for role in range(3):
            processors[role].left -= step / (1.0 if role == r.COMPUTE else slowness)
        for role in range(3):
            processor = processors[role]
            if processor.item >= 0 and processor.left < 1e-3:
                # A wait is played as the item that stands for the processor itself.
                waits = is_shared and role != r.COMPUTE
                processor.left = _wait(rates, tables, processor.item, processors[2 - role]) if waits else 0.0
                processor.item = role if processor.left > 0 else -1


@inlined
def _wait(rates: Any, tables: Tables, number: int, other: Any) -> float:
    """How long a barrier on shared networks takes on top, given what the core's other processor is doing."""
    if min(number, other.item) <= r.WRITER or other.left < 1e-3:
        return 0.0
    ours, theirs = tables.items[number].kind, tables.items[other.item].kind
    if ours == Kind.READ and theirs == Kind.READ:  # It queues behind what all the cores have asked for.
        return float(min(rates.trailing * tables.costs[other.item].queue_cycles, other.left))
    is_coupled = min(ours, theirs) >= Kind.MULTICAST and max(ours, theirs) <= Kind.WRITE
    return float(other.left * min(rates.coupling, 1.0)) if is_coupled else 0.0


@inlined
def _slowness(rates: Any, tables: Tables, is_shared: int) -> float:
    """By how much the reader and the writer hold each other up."""
    first, second = tables.processors[r.READER].item, tables.processors[r.WRITER].item
    if min(first, second) <= r.WRITER:
        return 1.0
    a, b = tables.costs[first], tables.costs[second]
    ours, theirs = a.dram_cycles / a.cycles, b.dram_cycles / b.cycles
    # A bank loses time whenever a write follows a read, or a read a write.
    turns = rates.turning * ours * theirs / max(ours + theirs, 1e-9) * (tables.items[second].kind == Kind.WRITE)
    clashing = (a.first_cycles * b.first_cycles + a.last_cycles * b.last_cycles) / (a.cycles * b.cycles)
    slowness = 1 + rates.crossing * min(ours, theirs) + rates.jostling * clashing
    if is_shared and tables.items[second].kind == Kind.READ == tables.items[first].kind:
        slowness = max(slowness, 1 + rates.flooding * min(a.jammed, b.jammed))
    return float(max(slowness, ours + theirs + turns * (1 / rates.turnaround - 1)))


@inlined
def _proceed(tables: Tables, role: int) -> bool:
    """Run an idle processor until it has work to do or must wait. Returns whether it changed a queue."""
    processor, counters, changed = tables.processors[role], tables.counters[role], False
    while processor.item < 0 and processor.pc < len(tables.script):
        instruction = tables.script[processor.pc]
        op, item, subject = instruction.op, instruction.item, instruction.subject
        if op == Op.LOOP:
            counters[len(tables.cuts) + processor.pc], counters[item] = counters[item], 0
            processor.pc = processor.pc if tables.cuts[item].trips else subject - 1
        elif op == Op.END:
            counters[item] += 1
            if counters[item] < tables.cuts[item].trips:
                processor.pc = subject
            else:
                counters[item] = counters[len(tables.cuts) + subject]
        elif tables.costs[item].role != role:
            pass
        elif op == Op.WORK:
            if tables.costs[item].cycles and _is_due(tables.costs[item], tables.cuts, counters):
                processor.item, processor.left = item, tables.costs[item].cycles + _padding(tables, item, counters)
        elif op == Op.PUSH or op == Op.POP:
            tables.queues[subject, int(op == Op.POP)] += 1
            changed = True
        else:
            held = tables.queues[subject, 0] - tables.queues[subject, 1]
            if held == 0 if op == Op.WAIT else held >= tables.costs[subject].slots:
                break
        processor.pc += 1
    return changed


@inlined
def _padding(tables: Tables, number: int, counters: Array) -> float:
    """Only the last block along an axis has any."""
    item, cost, cuts = tables.items[number], tables.costs[number], tables.cuts
    rows = cost.row_padding if cost.row_padding and counters[item.rows] == cuts[item.rows].trips - 1 else 0.0
    is_last = cost.column_padding and counters[item.columns] == cuts[item.columns].trips - 1
    return float(rows + (cost.column_padding if is_last else 0.0))


@inlined
def _is_due(cost: Any, cuts: Array, counters: Array) -> bool:
    if cost.trips == Trips.ALL:
        return True
    first = last = True
    for variable in range(len(cuts)):
        if cost.over >> variable & 1:
            first, last = first and counters[variable] == 0, last and counters[variable] == cuts[variable].trips - 1
    return bool((True, first, not first, not (first or last), last)[cost.trips])
