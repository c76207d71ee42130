"""How much the cores that transfer at once crowd the network's links and the DRAM's banks."""

from __future__ import annotations

import math
from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined, internal
from tilewright.mesh.planner.records import DIAGONAL, LAST, Problem

READING, WRITING, MULTICASTING, DEPTH, FIGURES = range(5)


@inlined
def crowding(problem: Problem, network: int, sender: int, shape: tuple[int, int, int, int], figure: int) -> float:
    """`shape` is the width and height of the cores in use, and those of a group, from each of which one core acts.

    `READING` and `WRITING` give the load on the busiest link, in blocks, when each moves a block of an interleaved
    tensor. `MULTICASTING` gives the same when each sends a block to its group, and `DEPTH` the longest such route.
    """
    known = problem.crowding[network, sender, shape[0] - 1, shape[1] - 1, shape[2] - 1, shape[3] - 1]
    if known[figure] == 0:
        _count(problem, network, sender, shape, figure, known)
    return float(known[figure])


@internal
def _count(problem: Problem, network: int, sender: int, shape: Any, figure: int, known: Array) -> None:
    rates, loads, marks = problem.rates[0], problem.loads[0], problem.loads[1]
    width, height, across, down = shape
    loads[:], marks[:] = 0, -1
    for y in range(0, height, down):
        for x in range(0, width, across):
            turn = across * down - 1 if sender == LAST else 0
            if sender == DIAGONAL and min(across, down) == 1:
                turn = y if down == 1 else x
            core = (y + turn // across % down) * rates.grid_x + x + turn % across
            for other in range(rates.banks if figure <= WRITING else across * down):
                if figure <= WRITING:
                    bank = rates.cores + other
                    for link in (
                        problem.paths[network, bank, core] if figure == READING else problem.paths[network, core, bank]
                    ):
                        loads[link] += 1 / rates.banks
                    continue
                member = (y + other // across) * rates.grid_x + x + other % across
                known[DEPTH] = max(known[DEPTH], problem.hops[network, core, member], 1)
                for link in problem.paths[network, core, member]:
                    loads[link] += marks[link] != core and member != core
                    marks[link] = core if member != core else marks[link]
    for link in range(len(loads) - 1):
        known[min(figure, MULTICASTING)] = max(known[min(figure, MULTICASTING)], loads[link], 1)


@inlined
def banks_in_use(banks: int, pitch: int, rows: int, columns: Any) -> int:
    """How many banks serve the blocks that all the cores want at once, from a tensor with `pitch` pages in a row.

    Pages are dealt to the banks in turn, so a narrow column of a tensor may lie on only a few.
    """
    common, seen, count = math.gcd(pitch, banks), 0, 0
    for column in range(min(columns.block, common)):
        for core in range(min(columns.cores, common)):
            bit = 1 << (core * columns.trips * columns.block + column) % common
            count += not seen & bit
            seen |= bit
    return int(min(count * (banks // common), rows * columns.block * columns.cores))
