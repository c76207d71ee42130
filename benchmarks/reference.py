"""The reference: a launch's compulsory work at the best rates that real cards sustain with operands in DRAM."""

from collections.abc import Mapping
from typing import Any

from tilewright.machine.formats import Fidelity
from tilewright.machine.mesh import Mesh

SUSTAINED = {"wormhole": (0.65, 267), "blackhole": (0.79, 420)}
"""The share of the HiFi2 peak, and GB/s."""


def reference_cycles(machine: Mesh, work: Mapping[str, Any]) -> float:
    """From a launch's `work`. A tile product is taken to lose the same cycles at any fidelity as it does at HiFi2."""
    share, gb_per_s = SUSTAINED[machine.name]
    product = (Fidelity(work["fidelity"]).phases + 2 * (1 / share - 1)) * machine.matrix.phase_cycles
    compute = (work["products"] * product + work["vector_cycles"]) / machine.cores
    return machine.launch_cycles + max(compute, work["dram_bytes"] * machine.clock_ghz / gb_per_s)
