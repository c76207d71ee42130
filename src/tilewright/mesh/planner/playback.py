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

_OUTER_TRIPS, _INNER_TRIPS = (2, 4), (8, 12)
_MOST_CORNERS = 16
"""A schedule with more long loops than this allows is judged by its bound alone."""


@internal
def bound(problem: Problem, tables: Tables, estimate: Any) -> None:
    """No overlap can beat the busiest resource, or hide the first and last transfers behind computation."""
    rates, processors, runs, dram = problem.rates[0], tables.processors, 1.0, 0.0
    first = last = 0.0
    for role in range(3):
        processors[role].busy = 0.0
    for instruction in tables.script:
        if instruction.op == Op.LOOP:
            runs *= tables.cuts[instruction.item].count
        elif instruction.op == Op.END:
            runs /= tables.cuts[instruction.item].count
        elif instruction.op == Op.WORK:
            cost, trips = tables.costs[instruction.item], 1.0
            for variable in range(len(tables.cuts)):
                trips *= tables.cuts[variable].count if cost.over >> variable & 1 else 1.0
            skipped = (0.0, trips - 1, 1.0, 2.0, trips - 1)[cost.trips]
            processors[cost.role].busy += runs * (1 - skipped / trips) * cost.cycles
            dram += runs * (1 - skipped / trips) * cost.dram_cycles
            if tables.items[instruction.item].kind == Kind.READ and not processors[r.COMPUTE].busy:
                first = max(first, cost.cycles + tables.costs[instruction.item + 1].cycles)
            last = cost.cycles if tables.items[instruction.item].kind == Kind.WRITE else 0.0
    estimate.limit, estimate.bound = 3, dram
    for role in range(3):
        if processors[role].busy > estimate.bound:
            estimate.limit, estimate.bound = role, processors[role].busy
    estimate.bound = rates.launch + max(estimate.bound, first + processors[r.COMPUTE].busy + last)
    estimate.dram_bytes = dram * rates.banks / rates.bank


@internal
def play(problem: Problem, tables: Tables) -> float:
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
        total += weight * _run(problem.rates[0], tables)
    return float(problem.rates[0].launch + total)


@inlined
def _lengths(count: float, is_outer: int) -> tuple[int, int]:
    low, high = _OUTER_TRIPS if is_outer else _INNER_TRIPS
    return (low, high) if count > high else (math.floor(count), math.ceil(count))


@internal
def _run(rates: Any, tables: Tables) -> float:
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
        reading = writing = most = 0.0
        for processor in processors:
            if processor.item >= 0:
                share = costs[processor.item].dram_cycles / costs[processor.item].cycles
                most = max(most, share)
                is_write = tables.items[processor.item].kind == Kind.WRITE
                reading, writing = (reading, writing + share) if is_write else (reading + share, writing)
        # A bank loses time whenever a write follows a read, or a read a write.
        turns = rates.turning * reading * writing / max(reading + writing, 1e-9)
        slowness, step = 1 + rates.crossing * (reading + writing - most), math.inf
        slowness = max(slowness, reading + writing + turns * (1 / rates.turnaround - 1))
        for processor in processors:
            if processor.item >= 0:
                step = min(step, processor.left * (slowness if costs[processor.item].dram_cycles else 1.0))
        if step == math.inf:
            return now
        now += step
        for processor in processors:
            if processor.item >= 0:
                processor.left -= step / (slowness if costs[processor.item].dram_cycles else 1.0)
                processor.item = -1 if processor.left < 1e-3 else processor.item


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
                processor.item, processor.left = item, tables.costs[item].cycles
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
def _is_due(cost: Any, cuts: Array, counters: Array) -> bool:
    if cost.trips == Trips.ALL:
        return True
    first = last = True
    for variable in range(len(cuts)):
        if cost.over >> variable & 1:
            first, last = first and counters[variable] == 0, last and counters[variable] == cuts[variable].trips - 1
    return bool((True, first, not first, not (first or last), last)[cost.trips])
