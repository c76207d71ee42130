"""Says, for people, what limits a program."""

from __future__ import annotations

from tilewright.machine.mesh import Mesh
from tilewright.mesh.sim.trace import Timing

RESOURCES = {
    "dram": "the busiest DRAM bank",
    "noc": "the busiest link",
    "matrix": "the matrix unit",
    "vector": "the vector unit",
    "unpack": "the unpacker",
    "pack": "the packer",
    "scalar": "scalar code",
    "issue": "issuing transfers",
    "launch": "the launch itself",
}


def bottleneck(timing: Timing, machine: Mesh) -> tuple[str, str]:
    """The resource that works for the largest share of the time, by name and in words."""
    busy = {**timing.busy_cycles, "launch": machine.launch_cycles}
    name, other, *_ = sorted(busy, key=busy.__getitem__, reverse=True)
    first, second = (f"{RESOURCES[key]} {busy[key] / max(timing.cycles, 1):.0%}" for key in (name, other))
    return name, f"{name} ({first} of the time, {second})"
