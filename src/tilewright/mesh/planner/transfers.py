"""What the loads, multicasts and stores of a schedule cost under one candidate, when all cores make them at once."""

from __future__ import annotations

import math
from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined, internal
from tilewright.machine.formats import FACE, TILE, ZERO_BYTES
from tilewright.mesh.balance import burst_pages
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner import traffic
from tilewright.mesh.planner.records import Kind, Look, Problem, Tables, Trips


@inlined
def elements(problem: Problem, cuts: Array, axis: int) -> float:
    return 1.0 if axis < 0 else min(cuts[axis].used * problem.variables[axis].unit, problem.variables[axis].extent)


@internal
def _groups(cuts: Array, needs: int, share: int) -> tuple[int, int, int, int]:
    """The width and height of the cores in use, and of those that get one block from one read."""
    width = height = 1
    across = down = 1 << 30
    for axis in range(len(cuts)):
        cut = cuts[axis]
        width, height = width * cut.x, height * cut.y
        if needs >> axis & 1:
            across = min(across, cut.x_weight) if cut.x > 1 else across
            down = min(down, cut.y_weight) if cut.y > 1 else down
    across = 1 if share == r.NONE or share == r.ALONG_Y else min(across, width)
    down = 1 if share == r.NONE or share == r.ALONG_X else min(down, height)
    return width, height, across, down


@inlined
def _crowding(problem: Problem, tables: Tables, number: int, group: Any, look: Look, taking_part: float) -> Any:
    """The blocks that cross the busiest link, and those that pile up on one bank. `group` is a sender and a shape."""
    rates, item, (sender, shape) = problem.rates[0], tables.items[number], group
    network = 0 if tables.costs[number].role == r.READER else len(problem.paths) - 1
    is_spread, steps = look.is_balanced and not item.in_l1, tables.steps[number]
    way, steps = len(problem.paths) if is_spread else network, steps[: len(steps) * look.is_close]
    crowd, most = traffic.moving(problem, tables.cuts, item, steps, way, sender, shape)
    if look.is_placed and item.is_placed and item.kind == Kind.READ and (is_spread or not network):
        crowd = min(crowd, rates.nearing * most)
    even = traffic.groups(shape) * taking_part / rates.banks
    return (crowd, max(even, rates.bunching * most)) if len(steps) else (crowd * taking_part, even)


@internal
def _transfer(problem: Problem, tables: Tables, number: int, sender: int, shape: Any, look: Look) -> None:
    """Move a block between each group's sender and the tensor's pages."""
    rates, item, cost, cuts = problem.rates[0], tables.items[number], tables.costs[number], tables.cuts
    network, is_read = (0 if cost.role == r.READER else len(problem.paths) - 1), item.kind == Kind.READ
    pages, is_spread = cuts[item.rows].used * cuts[item.columns].used, bool(look.is_balanced and not item.in_l1)
    taking_part, how_often, runs = _shares(problem, cuts, item, cost)
    senders = traffic.groups(shape) * taking_part
    crowd, pile = _crowding(problem, tables, number, (sender, shape), look, taking_part)

    # What each resource needs: the core's own port, the busiest link, the busiest bank, and the processor.
    alone, friction = 0.5 if is_spread else 1.0, rates.reading if is_read else rates.writing
    friction *= 1.0 if not is_spread else rates.spread_reading if is_read else rates.spread_writing
    port = alone * pages * (item.tile_bytes + rates.header) * (rates.last_link if network else rates.link)
    links, busiest = port * max(1.0, 1 + (crowd / alone - 1) * friction), port * crowd / alone
    service = 0.0 if item.in_l1 else max(item.tile_bytes * rates.bank, rates.access)
    banked = pile * pages * service * (rates.spread_banking if is_spread else rates.banking)
    queueing = _norm(links, banked, rates.spread_sharpness if is_spread else rates.sharpness)
    issuing = pages if is_read else pages + _cut_rows(problem, cuts, item)
    issuing *= rates.issue + rates.page + look.is_balanced * rates.sharing
    latency = (rates.read if is_read else rates.write) + (0.0 if item.in_l1 else rates.dram_latency)
    latency = (rates.waiting if is_read else rates.draining) * (latency + problem.paths.shape[3] * rates.hop)

    bursts = math.ceil(pages / burst_pages(rates.banks, traffic.groups(shape))) if is_read and not item.in_l1 else 1
    issuing, port = issuing + (bursts - 1) * latency, port + (bursts - 1) * latency * rates.pausing

    # Cores that repeat a transfer drift apart, until some wait out its latency while others use the links.
    drift = (runs - 1) / (runs + rates.settling) * (1 - 1 / max(senders, 1.0))
    together = max(issuing, queueing) + latency
    apart = max(max(issuing, port) + latency, queueing * rates.drifting, busiest * rates.filling)
    cost.cycles = how_often * (together + drift * (apart - together)) + 3 * rates.sync
    cost.dram_cycles = how_often * senders * pages * service / rates.banks
    cost.queue_cycles, cost.jammed = queueing / bursts, how_often * queueing / cost.cycles
    on_last = (rates.straying if is_read else 1 - rates.straying) if is_spread else min(network, 1)
    links *= how_often * (1 + is_spread)
    cost.first_cycles, cost.last_cycles = links * (1 - on_last), links * on_last


@inlined
def _shares(problem: Problem, cuts: Array, item: Any, cost: Any) -> tuple[float, float, float]:
    """The share of the cores that take part in a transfer, that of its trips in which it happens, and those trips."""
    taking_part = how_often = runs = 1.0
    for axis in range(problem.sizes.shape[2]):
        cut = cuts[axis]
        if not item.serves >> axis & 1:
            taking_part /= cut.cores
            how_often /= cut.trips if problem.variables[axis].is_parallel and item.needs >> axis & 1 else 1
        elif item.needs >> axis & 1:
            taking_part *= cut.filled * cut.block / cut.used
    for variable in range(len(cuts)):
        runs *= cuts[variable].count if (item.loops & ~cost.over) >> variable & 1 else 1.0
    return taking_part, how_often, max(runs, 1.0)


@inlined
def _norm(a: float, b: float, power: float) -> float:
    """The greater of the two, and more the closer they are."""
    return float((a**power + b**power) ** (1 / power))


@internal
def store(problem: Problem, tables: Tables, number: int, look: Look) -> None:
    shape = _groups(tables.cuts, tables.items[number].needs, r.NONE)
    _transfer(problem, tables, number, r.FIRST, shape, look)


@inlined
def _cut_rows(problem: Problem, cuts: Array, item: Any) -> float:
    """The packets in a mean block of the busiest core: a tile that the tensor's edge cuts goes as rows of faces."""
    rows = 1 if item.rows < 0 else problem.variables[item.rows].extent % TILE * (item.padded >> item.rows & 1)
    columns = (
        0 if item.columns < 0 else problem.variables[item.columns].extent % TILE * (item.padded >> item.columns & 1)
    )
    along = 2 * rows * cuts[item.columns].used / cuts[item.rows].trips
    down = math.ceil(columns / FACE) * elements(problem, cuts, item.rows) / cuts[item.columns].trips
    return float(along + down)


@inlined
def useful_slots(problem: Problem, cuts: Array, loops: int, slots: int) -> int:
    """A queue needs no more than it will ever be given blocks."""
    blocks = slots if loops >> problem.sizes.shape[2] else 1
    for axis in range(problem.sizes.shape[2]):
        blocks = min(blocks * cuts[axis].trips, slots) if loops >> axis & 1 else blocks
    return blocks


@internal
def load(problem: Problem, tables: Tables, number: int, row: Array, look: Look) -> int:
    """Returns how many semaphores it takes."""
    item, cost, cuts = tables.items[number], tables.costs[number], tables.cuts
    genes = row[item.gene : item.gene + r.LOAD_GENES]
    shape = _groups(cuts, item.needs, genes[r.SHARE])
    if (
        look.is_placed and shape[2] * shape[3] < shape[0] * shape[1]
    ):  # Cores that have moved form no smaller rectangles.
        shape = (shape[0], shape[1], 1, 1)
    if shape[2] == 1 or shape[3] == 1:
        genes[r.SHARE] = r.ALONG_X if shape[2] > 1 else r.ALONG_Y if shape[3] > 1 else r.NONE
    if genes[r.SHARE] == r.NONE or (genes[r.SHARE] >= r.RECTANGLE and genes[r.SENDER] == r.DIAGONAL):
        genes[r.SENDER] = r.FIRST
    if item.role >= 0:
        genes[r.PROCESSOR] = r.BY_READER if item.role == r.READER else r.BY_WRITER
    elif genes[r.PROCESSOR] == r.BY_RELAY and genes[r.SHARE] == r.NONE:
        genes[r.PROCESSOR] = r.BY_READER
    cost.role = r.WRITER if genes[r.PROCESSOR] == r.BY_WRITER else r.READER
    cost.slots = genes[r.DEPTH] = useful_slots(problem, cuts, item.loops, genes[r.DEPTH])
    if genes[r.KEEP] < 0 or not tables.laps[number, genes[r.KEEP], 1]:
        genes[r.KEEP] = -1
    else:
        cost.lap, cost.over = tables.laps[number, genes[r.KEEP], 0], tables.laps[number, genes[r.KEEP], 1]
        cost.trips, cost.slots, genes[r.DEPTH] = Trips.FIRST.value, 1, 1
        for axis in range(len(cuts)):
            cost.slots *= cuts[axis].trips if cost.lap >> axis & 1 else 1
    _transfer(problem, tables, number, genes[r.SENDER], shape, look)
    _pad(problem.rates[0], cuts, item, cost)
    return 0 if genes[r.SHARE] == r.NONE else 2 if genes[r.SHARE] <= r.RECTANGLE else 4


@inlined
def _pad(rates: Any, cuts: Array, item: Any, cost: Any) -> None:
    """Scalar code fills `per_tile` lines of each tile on an edge, unless `once` says that the network clears them."""
    size = item.tile_bytes * item.per_tile / TILE
    if item.columns >= 0 and item.padded >> item.columns & 1:
        cost.column_padding = size * rates.fill * cuts[item.rows].used
    if item.rows >= 0 and item.padded >> item.rows & 1:
        clearing = 2 * math.ceil(size / 2 / ZERO_BYTES) * (rates.issue + rates.page)
        each = clearing if item.once and not cost.column_padding else size * rates.fill
        cost.row_padding = each * cuts[item.columns].used


@internal
def multicast(problem: Problem, cuts: Array, item: Any, cost: Any, genes: Array) -> None:
    rates, share = problem.rates[0], genes[r.SHARE]
    network = 0 if genes[r.PROCESSOR] == r.BY_READER else len(problem.paths) - 1
    width, height, across, down = _groups(cuts, item.needs, share)
    size = cuts[item.rows].block * cuts[item.columns].block * item.held_bytes
    packets, busy = math.ceil(size / rates.packet), 0.0
    for stage in range(0 if share == r.NONE else 1 if share <= r.RECTANGLE else 2):
        shape = (width, height, across, down)
        if share > r.RECTANGLE:
            shape = (width, height, across, 1) if stage else (width, height, 1, down)
        crowd, hops = traffic.multicasting(problem, network, genes[r.SENDER], shape)
        reserving = 2 * hops * rates.hop
        sending = (size + packets * rates.header) * (rates.last_link if network else rates.link)
        sending += reserving * (1 if rates.linked else packets + 1)
        around = problem.paths.shape[3] * rates.hop * (1.0 if min(shape[2], shape[3]) > 1 else 0.5)
        busy += (1 + rates.sending * (crowd - 1)) * sending
        cost.cycles += rates.meeting * (around + rates.write + 2 * rates.issue + 4 * rates.sync)
    cost.cycles += busy
    busy *= rates.sprawling if share == r.RECTANGLE else 1.0
    cost.first_cycles, cost.last_cycles = (0.0, busy) if network else (busy, 0.0)
