"""Says, for people, what limits a program and why its plan was chosen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.machine.mesh import Mesh
from tilewright.mesh.planner import Candidate
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.sim.trace import Timing

_RESOURCES = {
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
_LIMITS = {"reader": "its reader", "compute": "computation", "writer": "its writer", "dram": "DRAM"}


@dataclass(frozen=True)
class Finalist:
    candidate: Candidate
    program: MeshProgram
    timing: Timing | None = None

    @property
    def cycles(self) -> float:
        return self.timing.cycles if self.timing else self.candidate.cycles


def bottleneck(timing: Timing, machine: Mesh) -> tuple[str, str]:
    """The resource that works for the largest share of the time, by name and in words."""
    busy = {**timing.busy_cycles, "launch": machine.launch_cycles}
    name, other, *_ = sorted(busy, key=busy.__getitem__, reverse=True)
    first, second = (f"{_RESOURCES[key]} {busy[key] / max(timing.cycles, 1):.0%}" for key in (name, other))
    return name, f"{name} ({first} of the time, {second})"


def explain(winner: Finalist, finalists: Sequence[Finalist], considered: int) -> list[str]:
    kind = "simulated" if winner.timing else "estimated"
    limit = _LIMITS[winner.candidate.limit]
    lines = [f"of {considered:,} candidates, the best takes {winner.cycles:,.0f} cycles ({kind}), limited by {limit}"]
    for other in sorted(finalists, key=lambda finalist: finalist.cycles):
        if other is not winner:
            lines.append(f"{other.cycles / winner.cycles - 1:+.1%}, {_why(other, winner)}: {other.candidate.plan}")
    return lines


def _why(loser: Finalist, winner: Finalist) -> str:
    traffic = loser.candidate.dram_bytes / max(winner.candidate.dram_bytes, 1)
    cores, most = (finalist.program.cores[0] * finalist.program.cores[1] for finalist in (loser, winner))
    if traffic > 1.02:
        return f"with {traffic:.2f}x the DRAM traffic"
    if loser.timing and winner.timing:
        extra = {name: cycles - winner.timing.busy_cycles[name] for name, cycles in loser.timing.busy_cycles.items()}
        if extra[name := max(extra, key=extra.__getitem__)] > max(loser.cycles - winner.cycles, 0) / 2:
            return f"with {extra[name]:,.0f} more cycles for {_RESOURCES[name]}" + f" on {cores} cores" * (cores < most)
    return "with less overlap"
