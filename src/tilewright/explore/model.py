"""The estimates: area, clock and energy, from a machine, its synthesised logic and its simulated activity.

Every coefficient is a round figure of our own for a process of about 22 nm, and none is calibrated against a chip.
They serve to rank designs. A study replaces any of them in its `[model]` table; docs/explore.md gives the formulas.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from tilewright.documents import Record
from tilewright.machine.fabric import Fabric
from tilewright.machine.mesh import Mesh

Cost = Annotated[float, Field(strict=True, ge=0, le=1e9)]
Metric = Literal["area_mm2", "seconds", "energy_joules", "watts", "cycles", "dram_bytes"]
Figures = dict[str, float]
Launches = Sequence[Mapping[str, Any]]
"""As `--json` writes them."""


class Model(Record):
    script: str | None = None
    """A Python file whose `revise(machine, launches, figures)` returns figures to use in place of these."""
    sram_mm2_per_mib: Cost = 1.5
    sram_mm2_per_bank: Cost = 0.002
    leakage_mw_per_mm2: Cost = 10
    dram_pj_per_byte: Cost = 60

    transistor_um2: Cost = 0.07
    gate_ps: Annotated[Cost, Field(ge=0.1, le=1000)] = 12
    register_ps: Annotated[Cost, Field(le=1e5)] = 80
    sram_ps: Annotated[Cost, Field(le=1e5)] = 300
    """To read a bank of 8 KiB. It grows with the fourth root of the size."""
    float_um2: Cost = 1500
    """For each 32-bit float operation that an ALU has. It grows with the square of the width."""
    operation_pj: Cost = 1.5
    host_instruction_pj: Cost = 10
    clock_fj_per_transistor: Cost = 0.005

    core_mm2: Cost = 2.0
    matrix_mm2: Cost = 16
    """For a matrix unit that takes one cycle a phase. A slower one is smaller in proportion."""
    link_mm2_per_byte: Cost = 0.004
    """For each core and network, and each byte a cycle."""
    dram_mm2_per_gb_per_s: Cost = 0.15
    busy_pj: dict[Literal["matrix", "vector", "unpack", "pack", "scalar", "noc"], Cost] = Field(default_factory=dict)
    """For each cycle that a core's resource works. These replace `BUSY_PJ` one by one."""


BUSY_PJ = {"matrix": 500.0, "vector": 60.0, "unpack": 80.0, "pack": 80.0, "scalar": 10.0, "noc": 40.0}


@dataclass(frozen=True)
class Logic:
    """What synthesis says of a fabric. Delays are in gates."""

    transistors: int
    float_operations: int
    """Summed over the ALUs. They are black boxes in the Verilog."""
    compute_gates: float
    memory_gates: float
    """Of the longest path through a bank, less the bank itself."""


def clock_ghz(model: Model, fabric: Fabric, logic: Logic) -> float:
    bank_ps = model.sram_ps * (fabric.scratchpad.bank_bytes / 8192) ** 0.25
    path_ps = max(logic.compute_gates * model.gate_ps, logic.memory_gates * model.gate_ps + bank_ps)
    return float(max(round(1000 / (model.register_ps + path_ps), 4), 1e-3))


def fabric_area_mm2(model: Model, fabric: Fabric, logic: Logic) -> float:
    floats = logic.float_operations * model.float_um2 * (fabric.word_bits / 32) ** 2
    sram = fabric.scratchpad.banks * _bank_mm2(model, fabric.scratchpad.bank_bytes)
    return (logic.transistors * model.transistor_um2 + floats) / 1e6 + sram


def mesh_area_mm2(model: Model, mesh: Mesh) -> float:
    links = model.link_mm2_per_byte * len(mesh.noc.networks) * mesh.noc.link_bytes_per_cycle
    core = model.core_mm2 + model.matrix_mm2 / mesh.matrix.phase_cycles + _bank_mm2(model, mesh.l1.usable_bytes) + links
    return mesh.cores * core + model.dram_mm2_per_gb_per_s * mesh.dram.datasheet_gb_per_s


def joules(model: Model, area_mm2: float, logic: Logic | None, launch: Mapping[str, Any]) -> float:
    """Of one launch. A mesh has no `logic`."""
    busy, picojoules = launch.get("busy_cycles", {}), launch["dram_bytes"] * model.dram_pj_per_byte
    if logic is None:
        # The simulator gives the busiest core's work, and every core in use is charged for as much.
        costs = {name: model.busy_pj.get(name, cost) for name, cost in BUSY_PJ.items()}  # type: ignore[call-overload]
        picojoules += launch["cores"][0] * launch["cores"][1] * sum(busy.get(name, 0) * costs[name] for name in costs)
    else:
        operations = sum(loop.get("iterations", 1) * loop.get("alus", loop["pes"]) for loop in launch["loops"])
        picojoules += operations * model.operation_pj + launch.get("host_instructions", 0) * model.host_instruction_pj
        picojoules += launch["cycles"] * logic.transistors * model.clock_fj_per_transistor / 1000
    return float(picojoules * 1e-12 + launch["seconds"] * area_mm2 * model.leakage_mw_per_mm2 / 1000)


def _bank_mm2(model: Model, size: int) -> float:
    return model.sram_mm2_per_bank + model.sram_mm2_per_mib * size / 2**20
