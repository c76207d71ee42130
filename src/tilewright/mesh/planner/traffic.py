"""How much the cores that transfer at once crowd the network's links and the DRAM's banks.

A `shape` is the width and height of the cores in use, and those of a group, from each of which one core acts. Loads are
in blocks. Counting them is slow, so each is kept under a hash of all that it depends on.
"""

from __future__ import annotations

from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined, internal
from tilewright.mesh.balance import balance
from tilewright.mesh.planner.records import DIAGONAL, LAST, Kind, Problem

_MULTIPLIER = 0x5851F42D4C957F2D
_MIXED_PAGES = 8
"""Cores drift apart, so the trips that hold about this many of a core's pages are in demand at once."""


@inlined
def _mixed(key: int, *numbers: int) -> int:
    for number in numbers:
        key = (key ^ key >> 29) * _MULTIPLIER + number
    return key


@inlined
def _place(key: int, entries: int) -> int:
    return (key * _MULTIPLIER >> 32) % entries


@inlined
def _sender(sender: int, shape: Any, group: int) -> tuple[int, int]:
    """The place of the core that acts for a group, counting along the rows."""
    width, _, across, down = shape
    y, x = divmod(group, width // across)
    turn = across * down - 1 if sender == LAST else 0
    if sender == DIAGONAL and min(across, down) == 1:
        turn = y if down == 1 else x
    return x * across + turn % across, y * down + turn // across % down


@inlined
def groups(shape: Any) -> int:
    return int(shape[0] // shape[2] * (shape[1] // shape[3]))


@internal
def multicasting(problem: Problem, network: int, sender: int, shape: Any) -> tuple[float, float]:
    """The load on the busiest link when each sends a block to its group, and the hops of the longest route."""
    key, grid_x = _mixed(1, network, sender, *shape), problem.rates[0].grid_x
    known = problem.known[_place(key, len(problem.known))]
    if known.key != key:
        loads, marks, across, down = problem.loads[0], problem.loads[1], shape[2], shape[3]
        loads[:], marks[:], known.other = 0, -1, 1
        for group in range(groups(shape)):
            x, y = _sender(sender, shape, group)
            for other in range(across * down):
                core, member = (
                    y * grid_x + x,
                    (y - y % down + other // across) * grid_x + x - x % across + other % across,
                )
                known.other = max(known.other, problem.hops[network, core, member])
                for link in problem.paths[network, core, member]:
                    loads[link] += marks[link] != core and member != core
                    marks[link] = core if member != core else marks[link]
        known.key, known.link = key, _most(loads[:-1])
    return known.link, known.other


@internal
def moving(problem: Problem, cuts: Array, item: Any, steps: Array, network: int, sender: int, shape: Any) -> Any:
    """The loads on the busiest link and the busiest home of pages, when each moves a block of a tensor.

    `steps` gives the rows and columns of pages from one index of each axis to the next. With none, every core is taken
    to want as much from every home. One more network than the machine has stands for two that are balanced.
    """
    rates, writing = problem.rates[0], item.kind == Kind.WRITE
    key = even = _mixed(2, network, sender, int(writing), item.in_l1, *shape)
    for axis in range(len(steps)):
        cut, size = cuts[axis], problem.variables[axis].size
        key = _mixed(key, item.needs >> axis & 1, item.serves >> axis & 1, cut.x, cut.y, cut.x_weight, cut.y_weight)
        if item.needs >> axis & 1:
            key = _mixed(
                key, steps[axis, 0], steps[axis, 1], cut.block, cut.turned, size, problem.variables[axis].is_limited
            )
    if len(steps):
        key = _mixed(key, item.rows, item.columns, item.pitch, item.shard_rows, item.shard_columns, item.across)
        key = _mixed(key, item.inmost)
    known = problem.known[_place(key, len(problem.known))]
    if known.key == key:
        return known.link, known.other
    demand, own_choice = problem.demand[:, : rates.cores if item.in_l1 else rates.banks], even
    if item.across and len(steps):
        own_choice = key
    choices = problem.choices[_place(own_choice, len(problem.choices))]
    if network == len(problem.paths) and choices[-1] != own_choice:
        _demand(problem, cuts, item, steps if item.across else steps[:0], 1, sender, shape, demand)
        balance(problem.paths, demand, writing, problem.loads[0], choices)
        choices[-1] = own_choice
    _demand(problem, cuts, item, steps, _MIXED_PAGES, sender, shape, demand)
    _route(problem, item, network, demand, choices)
    known.key, known.link, known.other = key, _most(problem.loads[0, :-1]), _most(problem.loads[1])
    return known.link, known.other


@internal
def _route(problem: Problem, item: Any, network: int, demand: Array, choices: Array) -> None:
    """Add up the loads on the links, and on the homes."""
    problem.loads[:] = 0
    for core in range(len(demand)):
        for home in range(demand.shape[1]):
            amount, other = demand[core, home], home if item.in_l1 else len(demand) + home
            way = network if network < len(problem.paths) else (network - 1) * (choices[core] >> home & 1)
            source, target = (core, other) if item.kind == Kind.WRITE else (other, core)
            for step in range(problem.hops[way, source, target] + 2 if amount else 0):
                problem.loads[0, problem.paths[way, source, target, step]] += amount
            problem.loads[1, home] += amount


@inlined
def _most(loads: Array) -> float:
    most = 0.0
    for load in loads:
        most = max(most, load)
    return most


@internal
def _demand(
    problem: Problem, cuts: Array, item: Any, steps: Array, most: int, sender: int, shape: Any, demand: Array
) -> None:
    """By core and home. A core's first blocks say where its pages lie, and its mean block how many there are."""
    homes, trips = demand.shape[1], 1
    rows, columns, demand[:] = cuts[item.rows].block, cuts[item.columns].block, 0
    down = across = 0
    if 0 <= item.inmost < len(steps) and item.needs >> item.inmost & 1:
        trips = min(cuts[item.inmost].trips, max(most // (rows * columns), 1), homes)
        down, across = steps[item.inmost, 0] * cuts[item.inmost].block, steps[item.inmost, 1] * cuts[item.inmost].block
    for group in range(groups(shape)):
        x, y = _sender(sender, shape, group)
        wanted, amount, row, column = demand[y * problem.rates[0].grid_x + x], 1.0, 0, 0
        for axis in range(len(steps)):
            cut, size = cuts[axis], problem.variables[axis].size
            is_dealt = problem.variables[axis].is_limited
            place = x // cut.x_weight % cut.x + y // cut.y_weight % cut.y * cut.x
            start = place * cut.block * (1 if is_dealt else cut.trips)
            if not item.serves >> axis & 1:
                amount *= start == 0
            elif item.needs >> axis & 1:
                amount *= 1.0 if is_dealt else min(max(size - start, 0) / cut.trips / cut.used, 1.0)
                start += cut.turned * (place % cut.trips) * cut.block
                row, column = row + start * steps[axis, 0], column + start * steps[axis, 1]
        if not len(steps):
            wanted[:] = 1 / homes
        elif amount:
            for trip in range(trips):
                share = amount / (rows * columns * trips)
                _deal(item, row + trip * down, column + trip * across, rows, columns, share, wanted)


@inlined
def _deal(item: Any, row: int, column: int, rows: int, columns: int, amount: float, wanted: Array) -> None:
    """Count the pages of a block at their homes."""
    homes = len(wanted)
    for line in range(row, row + rows):
        if item.across:
            for place in range(column, column + columns):
                wanted[(line // item.shard_rows * item.across + place // item.shard_columns) % homes] += amount
        else:
            home = (line * item.pitch + column) % homes
            for place in range(min(columns, homes)):
                wanted[home] += amount * ((columns - place + homes - 1) // homes if columns > homes else 1)
                home = home + 1 if home + 1 < homes else 0
