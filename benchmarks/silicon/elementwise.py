"""The vendor's element-wise operations, as our lowering of a Triton kernel that takes one tile at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16

from benchmarks.silicon.cases import FORMATS, Case, nanoseconds, read_rows
from tilewright import Tensor
from tilewright.frontends.triton.session import capture
from tilewright.ir.index import ceil_div
from tilewright.machine.files import load_mesh
from tilewright.machine.formats import TILE, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh.lowering import lower
from tilewright.mesh.options import Accumulate, Options, Storage
from tilewright.mesh.plan import NO_AXIS, Delivery, Plan, Share
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.target import MeshTarget

UNARY, BINARY = ("EXP", "RELU", "ERF"), ("ADD", "SUB", "MUL")


@triton.jit
def elementwise_kernel(a_ptr, b_ptr, c_ptr, OP: tl.constexpr):
    at = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None] * 32 + tl.arange(0, 32)[None, :]
    a = tl.load(a_ptr + at)
    if OP == "EXP":
        c = tl.exp(a.to(tl.float32))
    elif OP == "ERF":
        c = tl.erf(a.to(tl.float32))
    elif OP == "RELU":
        c = tl.maximum(a, 0.0)
    elif OP == "ADD":
        c = a + tl.load(b_ptr + at)
    elif OP == "SUB":
        c = a - tl.load(b_ptr + at)
    else:
        c = a * tl.load(b_ptr + at)
    tl.store(c_ptr + at, c)


def elementwise(machine: Mesh, op: str, tiles: int, storages: Sequence[Storage]) -> MeshProgram:
    """TTNN gives each core a run of tiles, and moves them one by one, with a barrier after each."""
    wide = storages[0].format is Format.FP32
    tensors = (Tensor((tiles * TILE, TILE), np.float32 if wide else bfloat16) for _ in range(3))
    options = Options(
        accumulate=Accumulate.FP32 if wide else Accumulate.BF16,
        tensors=dict(zip(("a_ptr", "b_ptr", "c_ptr"), storages, strict=True)),
    )
    graph = MeshTarget(machine, options).tasks(capture(elementwise_kernel, (tiles,), *tensors, op))
    axes, height = graph.analysis.nest.axes, min(machine.grid[1], tiles)
    long = max(axes, key=graph.analysis.nest.extents.__getitem__)
    delivery = Delivery(share=Share.NONE, processor="reader", depth=2, keep=NO_AXIS)
    plan = Plan(
        blocks=dict.fromkeys(graph.analysis.vector, TILE),
        x=((long, min(machine.grid[0], ceil_div(tiles, height))),),
        y=((long, height),),
        waves=(long,),
        loads={"a_ptr": delivery, "b_ptr": delivery},
        stores={"c_ptr": 2},
    )
    return lower(graph, plan, machine)


def count_tiles(shape: str) -> int:
    *batch, height, width = (1, *map(int, shape.split("x")))
    return math.prod(batch) * ceil_div(height, TILE) * ceil_div(width, TILE)


def exponentials(path: Path) -> Iterator[Case]:
    """In nanoseconds, for every tenth row whose input is in DRAM. The output is taken to be there too.

    Left out: the rows of four dimensions, whose times do not follow their shapes (36 tiles in 1.2 ms, 29,000 in 6 us).
    """
    machine = load_mesh("wormhole")
    for row in [row for row in read_rows(path) if row["mem"] == "DRAM" and row["shape"].count("x") < 3][::10]:
        kind = FORMATS[row["dtype"]]
        program = elementwise(machine, "EXP", count_tiles(row["shape"]), [Storage(kind)] * 3)
        simulate = partial(nanoseconds, program, machine.grid, False)
        yield Case("wormhole", f"exp: {kind}", row["shape"], float(row["kernel_ns_median"]), simulate)
