"""Says, for people, why a plan was chosen."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.mesh.bottleneck import RESOURCES
from tilewright.mesh.finalists import Finalist

_LIMITS = {"reader": "its reader", "compute": "computation", "writer": "its writer", "dram": "DRAM"}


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
            return f"with {extra[name]:,.0f} more cycles for {RESOURCES[name]}" + f" on {cores} cores" * (cores < most)
    return "with less overlap"
