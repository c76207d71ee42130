"""The network and DRAM experiments, restated as programs.

The measurements do not say which cores took part. We take those nearest to core (0, 0), and let each core
finish with one peer before it starts on the next, which fits better than dealing its transfers round them.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

from benchmarks.silicon.cases import Case, kernel_cycles, read_rows, variant
from benchmarks.silicon.programs import X, Y, assemble, matrix
from tilewright.ir.index import Expr, call, equal
from tilewright.machine.files import load_mesh
from tilewright.machine.mesh import Mesh
from tilewright.machine.routing import routes
from tilewright.mesh import program as ir
from tilewright.mesh.sim.compute_time import scalar_cost
from tilewright.mesh.tensors import Layout
from tilewright.mesh.tile_ops import Buffer, Tiles

_GRIDS = {"wormhole": (8, 7), "blackhole": (11, 10)}
_PAGE_CYCLES = {"wormhole": 12, "blackhole": 4}
"""Fitted: the experiment finds its DRAM pages in a tighter loop than a kernel that walks a block."""
_MOST_BYTES = 1 << 26
"""Longer experiments only repeat the rates of shorter ones."""
_TURN = Expr.of("turn")


class Page(NamedTuple):
    """Stands in for a tile format, of which the clock needs only the size."""

    tile_bytes: int


def _transfer(reads: bool, size: int, layout: Layout, page: Expr) -> ir.Transfer:
    """Page `n` of an interleaved tensor is on core or bank `n`."""
    tiles = Tiles(Buffer(0, "data", Page(size), 1), 1, 1)
    return (ir.Read if reads else ir.Write)(matrix("data", 32, 32, Page(size), layout), page, ir.Region(1, 1), tiles)


def _batch(count: int, statement: ir.Statement) -> tuple[ir.Statement, ...]:
    barrier = ir.ReadBarrier() if isinstance(statement, ir.Read) else ir.WriteBarrier()
    return ir.Loop("turn", Expr(count), (statement,)), barrier


def _on(core: int, width: int, body: Sequence[ir.Statement]) -> ir.When:
    return ir.When(equal(Y * width + X, core), tuple(body))


def _program(cores: tuple[int, int], network: int, body: Sequence[ir.Statement]) -> ir.MeshProgram:
    return assemble(cores, **{"writer" if network else "reader": body})


def latencies(path: Path) -> Iterator[Case]:
    """Left out: multicasts from outside their rectangle, which a program cannot state, and those by a whole line at
    once, whose recorded times would have a core receive faster than its port can."""
    for row in read_rows(path):
        multicast, many = row["mechanism"] != "UNICAST", not row["pattern"].startswith("ONE")
        if row["stateful"] == "1" or (multicast and (many or row["loopback"] == "0")):
            continue
        memory = "L1" if row["memory"] == "L1" else "DRAM"
        group = "multicast" if multicast else f"{memory}, {'many cores' if many else 'one core'}"
        for size in (64 << shift for shift in range(11)):
            total = size * int(row["num_transactions"]) * (math.prod(_GRIDS[row["arch"]]) if many else 1)
            if row[f"cycles_{size}B"] and total <= _MOST_BYTES:
                keys = ("mechanism", "pattern", "memory", "num_subordinates", "same_axis", "noc", "num_transactions")
                name = f"{' '.join(row[key] for key in keys)} x {size} B"
                simulate = partial(_latency, row, _latency_program(row, size))
                yield Case(row["arch"], f"latency: {group}", name, float(row[f"cycles_{size}B"]), simulate, not many)


def _latency_program(row: dict[str, str], size: int) -> ir.MeshProgram:
    grid, count, network = _GRIDS[row["arch"]], int(row["num_transactions"]), int(row["noc"])
    senders, direction, receivers = row["pattern"].split("_")
    peers, side = int(row["num_subordinates"]), math.isqrt(int(row["num_subordinates"]))
    square = (side, side) if peers and side * side == peers else grid
    width, height = cores = {"ROW": (grid[0], 1), "COLUMN": (1, grid[1])}.get(receivers, square)
    transfer = partial(_transfer, direction == "FROM", size)
    if row["mechanism"] != "UNICAST":
        statement = ir.Multicast(Buffer(0, "data", Page(size), 1), ir.Cores(Expr(), Expr(), width, height))
    elif row["memory"] != "L1":
        statement = transfer(Layout.DRAM, Expr() if receivers == "ONE" else (Y * width + X) * count + _TURN)
    elif receivers == "ONE":
        statement = transfer(Layout.L1, Expr(grid[0] + (row["same_axis"] == "0")))
    else:
        peer = call("div", _TURN, count // peers) + (width * height - peers)
        statement = transfer(Layout.L1, call("div", peer, width) * grid[0] + call("rem", peer, width))
    body = _batch(count, statement)
    return _program(cores, network, [_on(0, width, body)] if senders == "ONE" else body)


def _latency(row: dict[str, str], program: ir.MeshProgram, machine: Mesh) -> float:
    # A chain of linked multicasts ends with one that is not linked.
    linked = row["mechanism"] == "MULTICAST_LINKED" and row["num_transactions"] != "1"
    page_cycles = _PAGE_CYCLES[row["arch"]] if row["memory"] == "DRAM_INTERLEAVED" else 0
    return kernel_cycles(program, variant(machine, _GRIDS[row["arch"]], page_cycles, linked))


def traces(path: Path) -> Iterator[Case]:
    """Each processor starts when it did, and makes its reads in their recorded order as fast as tracing allows.

    That pace is the best that any processor kept, for each size of read. No later issue time is given to the simulator.
    """
    machine = load_mesh("wormhole")
    cores = {machine.position(x, y): y * 8 + x for y in range(8) for x in range(8)}
    banks = {bank[0]: index for index, bank in enumerate(machine.dram.banks)}
    reads = defaultdict(lambda: defaultdict(list))
    for flow in read_rows(path.with_name("npe_trace_flows.csv")):
        reader, source = (int(flow["sx"]), int(flow["sy"])), (int(flow["dx"]), int(flow["dy"]))
        home = (Layout.L1, Expr(cores[source])) if source in cores else (Layout.DRAM, Expr(banks[source]))
        times = np.linspace(int(flow["first_issue"]), int(flow["last_issue"]), int(flow["count"]))
        read = _transfer(True, int(flow["bytes"]), *home)
        reads[flow["trace"]][cores[reader], int(flow["noc"][-1])] += [(time, read) for time in times]
    paces = defaultdict(lambda: math.inf)
    for issues in (issues for trace in reads.values() for issues in trace.values()):
        issues.sort(key=lambda issue: issue[0])
        if len(issues) > 1:
            size = issues[0][1].tensor.format
            paces[size] = min(paces[size], (issues[-1][0] - issues[0][0]) / (len(issues) - 1))
    idle = scalar_cost((), machine).element_cycles
    for row in read_rows(path):
        code = [], []
        for (core, network), issues in reads[row["trace"]].items():
            delay = ir.ScalarCode(Expr(1), Expr(round(issues[0][0] / idle)), (), None)
            code[network].append(_on(core, 8, [delay, *(read for _, read in issues), ir.ReadBarrier()]))
        program = assemble((8, 8), reader=code[0], writer=code[1])
        group = "trace: DRAM to L1" if row["trace"].startswith("DRAM") else "trace: L1 to L1"
        simulate = partial(_trace, program, paces[issues[0][1].tensor.format])
        yield Case("wormhole", group, row["trace"], float(row["span_cycles"]), simulate)


def _trace(program: ir.MeshProgram, pace: float, machine: Mesh) -> float:
    return kernel_cycles(program, variant(machine, (8, 8), pace - machine.noc.issue_cycles))


def wormhole_dram_rates(path: Path) -> Iterator[Case]:
    """In GB/s. Left out: dynamic virtual channels, which the vendor's runtime does not use."""
    machine = load_mesh("wormhole").with_cores(8, 10)
    for row in read_rows(path):
        if row["vc"] == "Static":
            count, reads, network = int(row["tensix_tiles"].split(",")[0]), "read" in row["direction"], int(row["noc"])
            banks = [index % int(row["dram_channels"]) for index in range(count)]
            if "carefully" in row["tensix_tiles"]:
                placements = [_beside_banks(machine, banks, reads, network)]
            else:
                placements = [random.Random(seed).sample(range(machine.cores), count) for seed in range(8)]
            programs = [_streams(machine.grid, cores, banks, reads, network, 8192, 32) for cores in placements]
            name = f"{row['dram_channels']} banks, {row['tensix_tiles']}, {row['direction']}, NoC {network}"
            simulate = partial(_rate, programs, count * 8192 * 32)
            yield Case("wormhole", "DRAM rate by placement", name, float(row["gb_per_s"]), simulate, len(programs) == 1)


def blackhole_dram_rates(path: Path) -> Iterator[Case]:
    """In GB/s, for the first run of each experiment."""
    machine = load_mesh("blackhole")
    for row in read_rows(path):
        if row["repeat"] == "0":
            count, size, transfers = (int(row[key]) for key in ("num_readers", "tx_bytes", "num_tx"))
            banks = [index % int(row["distinct_banks"]) for index in range(count)]
            program = _streams(machine.grid, range(count), banks, True, 0, size, transfers)
            group = "DRAM rate, one bank" if row["arm"] == "onechan" else "DRAM rate, placement unknown"
            measured = float(row["agg_bytes_per_cycle"]) * machine.clock_ghz
            simulate = partial(_rate, [program], count * size * transfers)
            yield Case("blackhole", group, f"{count} readers", measured, simulate)


def _beside_banks(machine: Mesh, banks: Sequence[int], reads: bool, network: int) -> list[int]:
    """A core for each of the banks, moved one at a time to where it adds least to the links' squared loads."""
    tables = routes(machine)
    paths = tables.bank_to_core[network] if reads else tables.core_to_bank[network].swapaxes(0, 1)
    chosen = {}
    for index, bank in list(enumerate(banks)) * 4:
        chosen.pop(index, None)
        used = paths[[banks[other] for other in chosen], list(chosen.values())]
        load = np.bincount(used.ravel(), minlength=tables.links + 1) + 0.5
        load[-1] = 0
        costs = (load[paths[bank]] ** 2).sum(axis=1)
        costs[list(chosen.values())] = np.inf
        chosen[index] = int(costs.argmin())
    return [chosen[index] for index in range(len(banks))]


def _streams(grid, cores, banks, reads, network, size, count) -> ir.MeshProgram:
    """Each core reads or writes one bank."""
    batches = (_batch(count, _transfer(reads, size, Layout.DRAM, Expr(bank))) for bank in banks)
    return _program(grid, network, [_on(core, grid[0], batch) for core, batch in zip(cores, batches, strict=True)])


def _rate(programs: Sequence[ir.MeshProgram], size: int, machine: Mesh) -> float:
    machine = variant(machine, programs[0].cores, 0)
    return mean(size / kernel_cycles(program, machine) * machine.clock_ghz for program in programs)
