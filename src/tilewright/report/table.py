"""A run's launches as rows, with the columns of Tenstorrent's tt-perf-report, and its kernels' totals."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.machine.formats import TILE, Fidelity
from tilewright.machine.mesh import Mesh
from tilewright.target import Result

MOST_ROWS = 2000
SATURATED = 0.65
"""The share of its peak from which a resource counts as the limit, as in tt-perf-report."""
_LINE_CHARACTERS = 2000


def launch_rows(results: Sequence[Result], machine: object, profile_of: Mapping[int, int]) -> list[dict[str, Any]]:
    """The longest launches, in the order of the run."""
    longest = heapq.nlargest(MOST_ROWS, range(len(results)), key=lambda number: results[number].cycles)
    return [{"id": n, "profile": profile_of.get(n), **_row(results[n], machine)} for n in sorted(longest)]


def kernel_totals(results: Sequence[Result]) -> list[dict[str, Any]]:
    totals: dict[str, dict[str, Any]] = {}
    for result in results:
        total = totals.setdefault(result.kernel, {"kernel": result.kernel})
        for name in ("cycles", "bound_cycles", "seconds"):
            total[name] = total.get(name, 0) + getattr(result, name)
        total["launches"] = total.get("launches", 0) + 1
    return sorted(totals.values(), key=lambda total: -total["cycles"])


def bottleneck_totals(results: Sequence[Result]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for result in results:
        totals[result.bottleneck] = totals.get(result.bottleneck, 0) + result.cycles
    return totals


def _row(result: Result, machine: object) -> dict[str, Any]:
    row = {name: getattr(result, name) for name in ("kernel", "cycles", "seconds", "bound_cycles", "bottleneck")}
    details, busy = result.details, dict(result.details.get("busy_cycles", {}))
    row |= {"dram_bytes": result.dram_bytes, "layer": details.get("layer"), "busy": busy, "summary": result.summary}
    row["explanation"] = [line[:_LINE_CHARACTERS] for line in result.explanation]
    if "loops" in details:
        loops = details["loops"]
        row |= {"cores": max((loop["pes"] for loop in loops), default=0), "ii": [loop["ii"] for loop in loops]}
    if isinstance(machine, Mesh) and result.cycles and "matrix_flops" in details:
        cores, flops, fidelity = details["cores"][0] * details["cores"][1], details["matrix_flops"], details["fidelity"]
        busy["launch"] = machine.launch_cycles
        peak = cores * 2 * TILE**3 / (Fidelity(fidelity).phases * machine.matrix.phase_cycles)
        dram = result.dram_bytes / result.seconds / 1e9 / machine.dram.datasheet_gb_per_s
        matrix = flops / result.cycles / peak
        bound = ("SLOW", "DRAM", "FLOP", "BOTH")[(dram >= SATURATED) + 2 * (matrix >= SATURATED)]
        row |= {"cores": cores, "dram_share": dram, "bound": bound}
        row |= {"flops": flops, "flops_share": matrix, "fidelity": fidelity} if flops else {}
    return row
