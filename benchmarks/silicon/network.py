"""The recorded traces and the DRAM rate experiments, restated as programs."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.silicon.cases import Case, kernel_cycles, read_rows, variant
from benchmarks.silicon.programs import assemble, batch, delay, on_core, on_network, transfer
from tilewright.ir.index import Expr
from tilewright.machine.files import load_mesh
from tilewright.machine.mesh import Mesh
from tilewright.machine.routing import routes
from tilewright.mesh import program as ir
from tilewright.mesh.tensors import Layout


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
        read = transfer(True, int(flow["bytes"]), *home)
        reads[flow["trace"]][cores[reader], int(flow["noc"][-1])] += [(time, read) for time in times]
    paces = defaultdict(lambda: math.inf)
    for issues in (issues for trace in reads.values() for issues in trace.values()):
        issues.sort(key=lambda issue: issue[0])
        if len(issues) > 1:
            size = issues[0][1].tensor.format
            paces[size] = min(paces[size], (issues[-1][0] - issues[0][0]) / (len(issues) - 1))
    for row in read_rows(path):
        code = [], []
        for (core, network), issues in reads[row["trace"]].items():
            start = delay(machine, issues[0][0])
            code[network].append(on_core(core, 8, [start, *(read for _, read in issues), ir.ReadBarrier()]))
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
    """In GB/s, for the first run of each experiment. The readers are the first cores, row by row, on NoC 0."""
    machine = load_mesh("blackhole")
    for row in read_rows(path):
        if row["repeat"] == "0":
            count, size, transfers = (int(row[key]) for key in ("num_readers", "tx_bytes", "num_tx"))
            banks = [index % int(row["distinct_banks"]) for index in range(count)]
            program = _streams(machine.grid, range(count), banks, True, 0, size, transfers)
            group = "DRAM rate, one bank" if row["arm"] == "onechan" else "DRAM rate, all banks"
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
    batches = (batch(count, transfer(reads, size, Layout.DRAM, Expr(bank))) for bank in banks)
    return on_network(grid, network, [on_core(core, grid[0], body) for core, body in zip(cores, batches, strict=True)])


def _rate(programs: Sequence[ir.MeshProgram], size: int, machine: Mesh) -> float:
    machine = variant(machine, programs[0].cores, 0)
    return mean(size / kernel_cycles(program, machine) * machine.clock_ghz for program in programs)
