"""tt-metal's NoC estimator experiments, restated from test_noc_estimator.cpp, its kernels and stats_collector.py.

In L1, a core finishes with one peer before it starts on the next, row by row, and a row of the file gives the median of
the cores' own times. In DRAM, core `n` starts at bank `n`, the cores first meet at a barrier, and a row gives the time
from the first start to the last end. Which rows and columns were fused off on the cards is not known.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.silicon.cases import Case, read_rows, variant
from benchmarks.silicon.programs import TURN, Page, X, Y, batch, delay, on_core, on_network, transfer
from tilewright.ir.index import Expr, call
from tilewright.machine.files import load_mesh
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as ir
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.tensors import Layout
from tilewright.mesh.tile_ops import Buffer

Row = Mapping[str, str]
_GRIDS = {"wormhole": (8, 7), "blackhole": (11, 10)}
_MOST_BYTES = 1 << 26
"""Longer experiments only repeat the rates of shorter ones."""
_PEER = Expr.of("peer")

# What the experiments' own code takes, in cycles. These are fitted, and are no part of a machine.
_LOOP_CYCLES = {"wormhole": {"DRAM_INTERLEAVED": 12}, "blackhole": {"DRAM_INTERLEAVED": 4, "FROM L1": 11}}
"""For each transfer: to find the next page, or to set a read's channel."""
_PEER_CYCLES = 12
"""To load the next peer's coordinates."""
_POLL_CYCLES = 12
"""Between two cores leaving the barrier, which all of them poll on one core."""


def latencies(path: Path) -> Iterator[Case]:
    """Left out: multicasts from outside their rectangle, which a program cannot state, and those by a whole line at
    once, whose recorded times would have a core receive faster than its port can."""
    for row in read_rows(path):
        multicast, many = row["mechanism"] != "UNICAST", not row["pattern"].startswith("ONE")
        if row["stateful"] == "1" or (multicast and (many or row["loopback"] == "0")):
            continue
        action = "read" if "FROM" in row["pattern"] else "write"
        memory = "L1" if row["memory"] == "L1" else "DRAM"
        group = "multicast" if multicast else f"{memory}, {f'many cores {action}' if many else 'one core'}"
        for size in (64 << shift for shift in range(11)):
            total = size * int(row["num_transactions"]) * (math.prod(_GRIDS[row["arch"]]) if many else 1)
            if row[f"cycles_{size}B"] and total <= _MOST_BYTES:
                keys = ("mechanism", "pattern", "memory", "num_subordinates", "same_axis", "noc", "num_transactions")
                name = f"{' '.join(row[key] for key in keys)} x {size} B"
                simulate = partial(_latency, row, _program(row, size))
                yield Case(row["arch"], f"latency: {group}", name, float(row[f"cycles_{size}B"]), simulate, not many)


def _program(row: Row, size: int) -> ir.MeshProgram:
    grid, count, machine = _GRIDS[row["arch"]], int(row["num_transactions"]), load_mesh(row["arch"])
    senders, direction, receivers = row["pattern"].split("_")
    peers, side = int(row["num_subordinates"]), math.isqrt(int(row["num_subordinates"]))
    square = (side, side) if peers and side * side == peers else grid
    width, height = cores = {"ROW": (grid[0], 1), "COLUMN": (1, grid[1])}.get(receivers, square)
    move, core, sender = partial(transfer, direction == "FROM", size), Y * width + X, 0
    if row["mechanism"] != "UNICAST":
        body = batch(count, ir.Multicast(Buffer(0, "data", Page(size), 1), ir.Cores(Expr(), Expr(), width, height)))
    elif row["memory"] != "L1":
        page = core + TURN if row["memory"] == "DRAM_INTERLEAVED" else core
        body = delay(machine, _POLL_CYCLES, core), *batch(count, move(Layout.DRAM, page))
    elif receivers == "ONE":
        body = batch(count, move(Layout.L1, Expr(grid[0] + (row["same_axis"] == "0"))))
    else:
        peer = _PEER + (width * height - peers)  # A lone core that is among its peers is the first, and skips itself.
        turns, barrier = batch(
            count // peers, move(Layout.L1, call("div", peer, width) * grid[0] + call("rem", peer, width))
        )
        body = ir.Loop(str(_PEER), Expr(peers), (delay(machine, _PEER_CYCLES), turns)), barrier
        if senders == "ONE" and peers == width * height:
            cores, sender = (width + 1, height), width
    return on_network(cores, int(row["noc"]), [on_core(sender, cores[0], body)] if senders == "ONE" else body)


def _latency(row: Row, program: ir.MeshProgram, machine: Mesh) -> float:
    # A chain of linked multicasts ends with one that is not linked.
    linked = row["mechanism"] == "MULTICAST_LINKED" and row["num_transactions"] != "1"
    in_l1, (senders, direction, _) = row["memory"] == "L1", row["pattern"].split("_")
    page_cycles = _LOOP_CYCLES[row["arch"]].get(f"{direction} L1" if in_l1 else row["memory"], 0)
    ends = execute(program, variant(machine, _GRIDS[row["arch"]], page_cycles, linked), {}).core_cycles
    return float(np.median(ends) if in_l1 and senders != "ONE" else ends.max()) - machine.launch_cycles
