"""The vendor's exponential and its tuned matmuls, restated as programs."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.silicon.cases import Case, kernel_cycles, read_rows, variant
from tests.sim.programs import X, Y, assemble, matrix, multicast_matmul
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, ceil_div
from tilewright.machine.formats import TILE, Fidelity, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as ir
from tilewright.mesh.tensors import Layout
from tilewright.mesh.tile_ops import Buffer, Pack, Setup, Tiles, Unpack, Vector

_FORMATS = {"FLOAT32": Format.FP32, "BFLOAT16": Format.BF16, "BFLOAT8_B": Format.BFP8, "BFLOAT4_B": Format.BFP4}
_CHIPS = {"n150": "wormhole", "p150": "blackhole"}
_THROTTLED = ("p150", "20480")


def exponentials(folder: Path) -> Iterator[Case]:
    """In nanoseconds, for every tenth row whose input is in DRAM. The output is taken to be there too.

    Left out: the rows of four dimensions, whose times do not follow their shapes (36 tiles in 1.2 ms, 29,000 in 6 us).
    """
    rows = [
        row for row in read_rows(folder / "predictor_exp.csv") if row["mem"] == "DRAM" and row["shape"].count("x") < 3
    ]
    for row in rows[::10]:
        *batch, height, width = (1, *map(int, row["shape"].split("x")))
        tiles, format = math.prod(batch) * ceil_div(height, TILE) * ceil_div(width, TILE), _FORMATS[row["dtype"]]
        simulate = partial(_nanoseconds, _exponential(tiles, format), False)
        yield Case("wormhole", f"exp: {format}", row["shape"], float(row["kernel_ns_median"]), simulate)


def _exponential(tiles: int, format: Format) -> ir.MeshProgram:
    """As the vendor's unary kernels do it: a run of tiles to each core, one at a time, with a barrier after each."""
    share, core = ceil_div(tiles, 64), X * 8 + Y
    source, target = (Tiles(Buffer(index, "tile", format, 1, 2), 1, 1) for index in range(2))
    place = matrix("data", TILE, TILE * tiles, format, Layout.DRAM), core * share + Expr.of("tile"), ir.Region(1, 1)
    exp = Vector(0, "exp", (0,), DType.F32)
    sweep = ir.Sweep(1, 1, 1, 1, (Unpack(0, source), Setup(exp), exp, Pack(0, target)))

    def each_tile(*body: ir.Statement) -> list[ir.Statement]:
        return [ir.Loop("tile", call("div", tiles + 63 - core, 64), body)]

    full, free = source.buffer, target.buffer
    return assemble(
        (8, 8),
        reader=each_tile(ir.Reserve(full), ir.Read(*place, source), ir.ReadBarrier(), ir.Push(full)),
        compute=each_tile(ir.Reserve(free), ir.Wait(full), sweep, ir.Pop(full), ir.Push(free)),
        writer=each_tile(ir.Wait(free), ir.Write(*place, target), ir.WriteBarrier(), ir.Pop(free)),
        wide=format is Format.FP32,
    )


def matmuls(folder: Path) -> Iterator[Case]:
    """In nanoseconds by the host's clock. Left out: the largest p150 shape, at which the card seems to throttle."""
    for row in read_rows(folder / "gemm_flops.csv"):
        if row["config"] == "tuned" and (row["card"], row["m"]) != _THROTTLED:
            m, k, n, width, height = (int(row[key]) for key in ("m", "k", "n", "grid_x", "grid_y"))
            block, resident = (int(row["out_block_h"]), int(row["out_block_w"])), row["in0_mem"] != "DRAM"
            program = multicast_matmul(
                *(m, k, n, (width, height)),
                block=block,
                depth=int(row["in0_block_w"]),
                sub_block=_sharded_sub_block(*block) if resident else None,
                format=_FORMATS[row["dtype"]],
                fidelity=Fidelity(row["fidelity"].lower()),
                resident=resident,
                store=not resident,
            )
            name = f"{m}x{k}x{n} {_FORMATS[row['dtype']]} {row['fidelity']}"
            group = f"tuned matmul in {'L1' if resident else 'DRAM'}"
            yield Case(_CHIPS[row["card"]], group, name, float(row["time_ns"]), partial(_nanoseconds, program, True))


def _sharded_sub_block(rows: int, columns: int) -> tuple[int, int]:
    """A sharded result is packed in place, so TTNN needs a sub-block to be one row or as wide as the block."""
    width = max(width for width in range(1, 9) if columns % width == 0)
    return math.gcd(rows, 8 // width) if width == columns else 1, width


def _nanoseconds(program: ir.MeshProgram, with_launch: bool, machine: Mesh) -> float:
    cycles = kernel_cycles(program, variant(machine, program.cores))
    return (cycles + with_launch * machine.launch_cycles) / machine.clock_ghz
