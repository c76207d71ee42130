"""What each item of a schedule costs under one candidate, in time on the busiest core and in that core's L1.

These formulas share nothing with the simulator but the machine's rates.
"""

from __future__ import annotations

import math
from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined, internal
from tilewright.machine.formats import FACE
from tilewright.mesh.plan import RELAY_SLOTS
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner import transfers
from tilewright.mesh.planner.records import Kind, Problem, Tables, Trips
from tilewright.mesh.planner.transfers import elements
from tilewright.mesh.subblocks import strip_grain, strip_width, subblock


@internal
def cut_axes(problem: Problem, cuts: Array, row: Array) -> bool:
    """False if a core that shares a reduction would have no part of it. The last cut stands for no axis."""
    axes, is_legal, is_staggered = problem.sizes.shape[2], True, False
    sizes, weights = problem.sizes[row[r.LAYOUT]], problem.weights[row[r.LAYOUT]]
    for number in range(len(cuts)):
        cut = cuts[number]
        cut.block = cut.trips = cut.cores = cut.x = cut.y = cut.x_weight = cut.y_weight = 1
        cut.count = cut.used = cut.filled = 1.0
        cut.live = cut.turned = 0
        if number < axes:
            variable = problem.variables[number]
            cut.block, cut.x, cut.y = row[r.BLOCKS + number], sizes[0, number], sizes[1, number]
            cut.x_weight, cut.y_weight, cut.cores = weights[0, number], weights[1, number], cut.x * cut.y
            blocks = -(-variable.size // cut.block)
            cut.count = cut.trips = -(-blocks // cut.cores)
            cut.used = min(cut.block, variable.size / cut.trips)
            cut.filled = variable.size / (cut.block * cut.trips * cut.cores)
            is_wave = variable.is_parallel and not variable.is_bound and min(cut.cores, cut.trips) > 1
            cut.turned, is_staggered = is_wave * row[r.STAGGERED], is_staggered or is_wave
            is_legal &= not variable.is_bound or (cut.cores - 1) * cut.trips < blocks
        elif number < len(cuts) - 1:
            variable, rounds = problem.variables[number], 0
            for axis in range(axes):
                if variable.steering >> axis & 1 and cuts[axis].cores > 1:
                    rounds = max(rounds, cuts[axis].trips)
            # Blocks are dealt out and back, so only an odd round leaves the cores uneven.
            cut.count = variable.mean + (variable.most - variable.mean) * (rounds % 2) / max(rounds, 1)
    for number in range(axes):
        if problem.variables[number].is_limited:
            _cut_short(problem, cuts, number)
    row[r.STAGGERED] *= is_staggered
    return is_legal


@internal
def _cut_short(problem: Problem, cuts: Array, number: int) -> None:
    """An axis with a limit. Its blocks are dealt round, and the busiest core has the first."""
    variable, cut = problem.variables[number], cuts[number]
    tiles, spread, rounds, is_shared, step = variable.mean, variable.most - variable.mean, 1, False, 1
    for axis in range(problem.sizes.shape[2]):
        if variable.steering >> axis & 1:
            # A block goes as far as its longest row.
            tiles, step = tiles + (cuts[axis].block - 1) / 2, max(step, cuts[axis].block)
            if not variable.is_drawn:
                tiles = _dealt(cuts[axis], problem.variables[axis].size, tiles, spread)
            rounds, is_shared = rounds * cuts[axis].trips, is_shared or cuts[axis].cores > 1
    if is_shared and variable.is_drawn:  # The unluckiest core sets the pace.
        tiles += 0.8 * spread / math.sqrt(rounds)
    tiles, lap = min(tiles, variable.size), cut.block * cut.cores
    cut.count = min(max((tiles - 0.5) / lap + 0.5, 1.0), cut.trips)
    cut.live = min((tiles + (cut.cores - 1) * min(cut.block, tiles) / 2) / cut.cores / cut.count, cut.block)
    cut.grain = strip_grain(cut.block, step)
    cut.left, cut.masked = (strip_width(cut.block) - cut.grain) / 2 / cut.count, step / cut.count
    if variable.is_drawn or cut.trips > 1:
        cut.used, cut.filled = cut.live, cut.live / cut.block * min(variable.mean / tiles, 1.0)
    if variable.is_drawn:  # The last block is short, so about one block's work overlaps with nothing.
        cut.count += 1.0


@inlined
def _dealt(cut: Any, size: int, mean: float, spread: float) -> float:
    """The busiest core's mean over its trips, where work grows evenly along an axis that is dealt out and back."""
    blocks, most = -(-size // cut.block), 0.0
    pairs = blocks // (2 * cut.cores)
    for place in (0, cut.cores - 1):
        turns, total = 2 * pairs, pairs * (2 * pairs * cut.cores - 1)
        for turn in (2 * pairs * cut.cores + place, 2 * (pairs + 1) * cut.cores - 1 - place):
            turns, total = (turns + 1, total + turn) if turn < blocks else (turns, total)
        most = max(most, turns * mean + spread * (turns - (2 * total + turns) / blocks))
    return float(most / cut.trips)


@internal
def cost_items(problem: Problem, tables: Tables, row: Array, estimate: Any, is_close: bool) -> None:
    """Also resets the genes that make no difference, so that equal plans are equal rows."""
    rates, cuts, semaphores, merges = problem.rates[0], tables.cuts, 0, False
    look, estimate.l1_bytes = r.Look(row[r.BALANCED], row[r.PLACED], is_close), 0
    for number in range(len(tables.items)):
        item, cost = tables.items[number], tables.costs[number]
        cost.role, cost.slots, cost.trips, cost.over = item.role, item.slots, item.trips, item.over
        cost.lap = cost.cycles = cost.dram_cycles = cost.first_cycles = cost.last_cycles = 0
        cost.queue_cycles = cost.jammed = cost.row_padding = cost.column_padding = 0
        tiles = cuts[item.rows].block * cuts[item.columns].block
        if item.kind == Kind.READ:
            semaphores += transfers.load(problem, tables, number, row, look)
        elif item.kind == Kind.MULTICAST:
            read = tables.costs[number - 1]
            cost.role, cost.trips, cost.over = read.role, read.trips, read.over
            if row[item.gene + r.PROCESSOR] == r.BY_RELAY:
                cost.role = r.WRITER
                estimate.l1_bytes += int(RELAY_SLOTS * tiles * item.held_bytes)
            transfers.multicast(problem, cuts, item, cost, row[item.gene : item.gene + r.LOAD_GENES])
        elif item.kind == Kind.STAGE:
            read, send = tables.costs[number - 2], tables.costs[number - 1]
            cost.role = read.role if read.role == send.role else r.NOBODY
        elif item.kind == Kind.WRITE:
            transfers.store(problem, tables, number, look)
        elif item.kind == Kind.SWEEP:
            cost.cycles = _sweep(rates, cuts, item)
        elif item.kind == Kind.MERGE:
            merges = True
            semaphores += _merge(problem, cuts, item, cost, row)
        elif item.kind == Kind.SCALAR:
            rows, columns = elements(problem, cuts, item.rows), elements(problem, cuts, item.columns)
            cost.cycles = item.once + rows * (columns * item.per_tile + math.ceil(columns / FACE) * item.per_section)
        elif item.gene >= 0:
            cost.slots = row[item.gene] = transfers.useful_slots(problem, cuts, item.loops, row[item.gene])
        estimate.l1_bytes += int(cost.slots * tiles * item.tile_bytes)
    row[r.FAN_IN] = row[r.FAN_IN] if merges else 2
    estimate.fits = estimate.l1_bytes <= rates.l1_bytes and semaphores <= rates.semaphores


@internal
def shorten_queues(problem: Problem, tables: Tables, row: Array, l1_bytes: int) -> bool:
    """Whether a candidate that was too large for L1 now fits. The queues in the fewest loops lose slots first."""
    excess = l1_bytes - problem.rates[0].l1_bytes
    for loops in range(len(tables.cuts) + 1 if excess > 0 else 0):
        for item in tables.items[::-1]:
            is_load = item.kind == Kind.READ
            if item.gene >= 0 and item.kind != Kind.MULTICAST and loops == item.slots * is_load:
                gene, slot = item.gene + r.DEPTH * is_load, int(item.tile_bytes)
                slot *= tables.cuts[item.rows].block * tables.cuts[item.columns].block
                lost = min(row[gene] - problem.least[gene], -(-excess // slot))
                row[gene], excess = row[gene] - max(lost, 0), excess - max(lost, 0) * slot
                if excess <= 0:
                    return True
    return False


@internal
def _sweep(rates: Any, cuts: Array, item: Any) -> float:
    """Along an axis with a limit, there are wide strips and then narrow ones. A sum takes those a tile at a time."""
    total = 0.0
    for narrow in range(8):
        rows, down = _strips(cuts[item.rows], cuts[item.rows].block, narrow & 1, item.masking)
        columns, across = _strips(cuts[item.columns], cuts[item.columns].block, narrow & 2, item.masking)
        depth, deep = _strips(cuts[item.depth], cuts[item.depth].used, narrow & 4, 0.0)
        depth, deep = (1.0, depth * deep) if narrow & 4 else (depth, deep)
        if down * across * deep:
            total += down * across * deep * _strip(rates, item, int(rows), int(columns), depth)
            total += down * across * rows * columns * item.masking if narrow & 3 else 0.0
    return total


@inlined
def _strips(cut: Any, whole: float, is_narrow: int, masking: float) -> tuple[float, float]:
    """The tiles that one kind of sweep takes along an axis, and how many such sweeps a block has."""
    if not cut.live:
        return float(whole), 0.0 if is_narrow else 1.0
    width = strip_width(cut.block)
    rest = min(cut.left + (cut.masked if masking else 0.0), cut.live)
    return (float(cut.grain), rest / cut.grain) if is_narrow else (float(width), (cut.live - rest) / width)


@internal
def _strip(rates: Any, item: Any, rows: int, columns: int, depth: float) -> float:
    """The math unit and the packer work on alternate sub-blocks, so the slower of the two sets the pace."""
    height, width = subblock(rows, columns, item.registers)
    tiles = height * width
    section = item.per_section + tiles * (item.per_tile + depth * item.per_depth)
    if item.held_bytes:
        short, long = min(height, width), max(height, width)
        held, streamed = (item.held_bytes, item.tile_bytes) if width >= height else (item.tile_bytes, item.held_bytes)
        runs = math.ceil(short / rates.held_tiles)
        unpacking = (short * held + runs * long * streamed) * rates.unpack + runs * rates.unpack_call
        reloading = (short - runs) * max(2 * held * rates.unpack - rates.product, 0.0)
        products = math.ceil(height / rates.unit) * math.ceil(width / rates.unit) * rates.unit**2
        products *= depth if rates.unit == 1 else math.ceil(depth / rates.unit) * rates.unit
        section += max(depth * unpacking, products * rates.product + depth * reloading)
    packing = tiles * item.pack
    drain = min(section, packing) if item.trips == Trips.ALL or item.trips == Trips.LAST else 0.0
    return float((item.once + rows * columns // tiles * max(section, packing) + drain) * item.period)


@internal
def _merge(problem: Problem, cuts: Array, item: Any, cost: Any, row: Array) -> int:
    """Up a tree, and `slots` says whether back down. Returns how many semaphores it takes."""
    rates, widest, semaphores = problem.rates[0], 2, 0
    for axis in range(len(cuts)):
        widest = max(widest, cuts[axis].cores) if item.needs >> axis & 1 else widest
    cost.slots = row[r.FAN_IN] = min(row[r.FAN_IN], widest)
    tiles = cuts[item.rows].block * cuts[item.columns].block
    sending = tiles * item.tile_bytes * rates.last_link * rates.gathering
    meeting = rates.merging * (item.once + item.period * 2 * (rates.write + problem.paths.shape[3] * rates.hop))
    for axis in range(len(cuts)):
        cores = cuts[axis].cores if item.needs >> axis & 1 else 1
        semaphores += (cores > 1 and item.period > 0) * (2 + item.slots)
        while cores > 1:
            children = min(cost.slots, cores) - 1
            cost.cycles += meeting + children * sending + tiles * (item.pack + children * item.per_depth)
            cost.cycles += item.slots * (meeting + children * sending + 2 * tiles * item.pack)
            cores, semaphores = -(-cores // cost.slots), semaphores + item.slots
    return semaphores
