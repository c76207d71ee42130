"""The vendor's measured matmuls: its plans, through our lowering of an ordinary Triton kernel."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from ml_dtypes import bfloat16
from pydantic import BaseModel, Field, PositiveInt, model_validator

from benchmarks.baselines import ttnn
from benchmarks.silicon import vendor
from benchmarks.silicon.cases import FORMATS, LEFT_OUT, Case, nanoseconds, read_records
from examples.matmul import matmul_kernel
from tilewright import Tensor
from tilewright.frontends.triton.session import capture
from tilewright.ir.index import ceil_div
from tilewright.machine.files import load_mesh
from tilewright.machine.formats import TILE, Fidelity
from tilewright.machine.mesh import Mesh
from tilewright.mesh.lowering import lower
from tilewright.mesh.options import Accumulate, Options, Storage
from tilewright.mesh.plan import Plan
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.target import MeshTarget
from tilewright.mesh.tensors import Layout

CHIPS = {"n150": "wormhole", "p150": "blackhole"}
_LAYOUTS = {"DRAM": Layout.DRAM, "L1_block_sharded": Layout.L1_BLOCK}
_BLOCK = 64
_QUICK_PRODUCTS = 14_000
"""Rows with more tile products than this on each core take too long to be fitted to."""
Memory = Literal["DRAM", "L1_block_sharded"]
Side = Annotated[int, Field(ge=TILE)]


def restated(
    machine: Mesh,
    plan: Plan,
    shape: Sequence[int],
    storages: Sequence[Storage],
    fidelity: str,
    wide: bool = False,
    packer_adds: bool = True,
) -> MeshProgram:
    """Given M, K and N, and how A, B and the result are stored."""
    m, k, n = shape
    tensors = (Tensor(sides, bfloat16) for sides in ((m, k), (k, n), (m, n)))
    launch = capture(matmul_kernel, (ceil_div(m, _BLOCK), ceil_div(n, _BLOCK)), *tensors, m, n, k, _BLOCK)
    options = Options(
        fidelity=Fidelity(fidelity.lower()),
        accumulate=Accumulate.FP32 if wide else Accumulate.BF16,
        tensors=dict(zip(("a_ptr", "b_ptr", "c_ptr"), storages, strict=True)),
    )
    program = lower(MeshTarget(machine, options).tasks(launch), vendor.with_b_beside_the_store(plan), machine)
    return vendor.as_ttnn_runs_it(program, plan, packer_adds)


def as_measured(machine: Mesh, shape: Sequence[int], formats: ttnn.Formats, wide: bool) -> Plan:
    """TTNN's default, with the rule that the vendor calls a mistake: a single line of 16x16-tile blocks goes to 1D."""
    rows, columns = ceil_div(shape[0], 512), ceil_div(shape[2], 512)
    if rows == 1 < columns <= machine.grid[0] or columns == 1 < rows <= machine.grid[1]:
        return ttnn.matmul_1d(machine, 1, *shape, formats, wide, "n" if rows == 1 else "m")
    return ttnn.default_matmul(machine, 1, *shape, formats, wide)


class Gemm(BaseModel):
    """A row of gemm_flops.csv, without what was measured."""

    card: Literal["n150", "p150"]
    config: Literal["oob", "tuned"]
    grid_x: PositiveInt
    grid_y: PositiveInt
    m: Side
    k: Side
    n: Side
    dtype: Literal["BFLOAT16", "BFLOAT8_B", "BFLOAT4_B"]
    fidelity: Literal["LoFi", "HiFi2", "HiFi3", "HiFi4"]
    in0_mem: Memory
    in1_mem: Memory
    out_mem: Memory
    in0_block_w: PositiveInt | None = None
    per_core_m: PositiveInt | None = None
    per_core_n: PositiveInt | None = None
    out_block_h: PositiveInt | None = None
    out_block_w: PositiveInt | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.config == "tuned":
            if not (self.in0_block_w and self.per_core_m and self.per_core_n and self.out_block_h and self.out_block_w):
                raise ValueError("a tuned row needs all five of its block sizes")
            if self.m > TILE * self.per_core_m * self.grid_y or self.n > TILE * self.per_core_n * self.grid_x:
                raise ValueError("the cores' shares must cover the result")
            if ceil_div(self.k, TILE) % self.in0_block_w:
                raise ValueError("`in0_block_w` must divide the tiles along K")
        return self

    @property
    def is_suspect(self) -> bool:
        """The n150's default rows with m = 512 met a bug in TTNN. The p150 seems to throttle at its largest shape."""
        return (self.card, self.config, self.m) == ("n150", "oob", 512) or (self.card, self.m) == ("p150", 20480)

    def case(self, measured: float = np.nan) -> Case:
        """In nanoseconds by the host's clock."""
        chip, kind, shape = CHIPS[self.card], FORMATS[self.dtype], (self.m, self.k, self.n)
        machine = load_mesh(chip).with_cores(self.grid_x, self.grid_y)
        storages = [Storage(kind, _LAYOUTS[memory]) for memory in (self.in0_mem, self.in1_mem, self.out_mem)]
        if self.config == "tuned":
            share, blocks = (self.per_core_m, self.per_core_n), (self.out_block_h, self.out_block_w, self.in0_block_w)
            plan = ttnn.tuned_matmul(1, self.m, self.n, share, blocks, sharded=storages[2].layout.in_l1)
        else:
            plan = as_measured(machine, shape, (kind, kind, kind), False)
        simulate = partial(nanoseconds, restated(machine, plan, shape, storages, self.fidelity), machine.grid, True)
        group = f"GEMM: {self.config}, {'sharded' if storages[0].layout.in_l1 else 'in DRAM'}"
        name = f"{self.m}x{self.k}x{self.n} {kind} {self.fidelity} on {self.grid_x}x{self.grid_y}"
        is_for_fitting = math.prod(shape) / TILE**3 / machine.cores <= _QUICK_PRODUCTS
        return Case(chip, LEFT_OUT if self.is_suspect else group, name, measured, simulate, is_for_fitting, shape)


class MeasuredGemm(Gemm):
    time_ns: Annotated[float, Field(gt=0, allow_inf_nan=False)]


def gemms(path: Path) -> Iterator[Case]:
    return (row.case(row.time_ns) for row in read_records(path, MeasuredGemm))
