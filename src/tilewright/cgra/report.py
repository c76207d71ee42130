"""The account of a run: each loop's II against its bounds, and where the cycles went."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import ceil
from typing import Any

from tilewright.cgra.sim.runs import Run
from tilewright.target import Result


def result_of(kernel: str, run: Run, plan: Mapping[str, Any]) -> Result:
    fabric, program, counters = run.tables.fabric, run.tables.program, run.soc.configurations
    parts: dict[int, list[int]] = {}
    for number, each in enumerate(program.configurations):
        for source in (each.loop.name[0], *each.loop.fused):
            parts.setdefault(source, []).append(number)
    loops = [_loop(run, parts[source]) for source in sorted(parts) if source not in program.outer_loops]
    added = [_loop(run, parts[source]) for source in sorted(parts) if source in program.outer_loops]
    stalls, far = int(counters["stalls"].sum()), int(counters["far"].sum())
    busy = {
        "array": int(counters["cycles"].sum()) - stalls,
        "dram" if far * fabric.dma.latency_cycles > stalls / 2 else "banks": stalls,
        "dma": run.count("dma_cycles"),
        "host": run.cycles - run.count("host_waits"),
    }
    work = sum(
        int(row["iterations"]) * sum(node.access is None and node.operation != "lut" for node in each.cdfg.graph.nodes)
        for row, each in zip(counters, program.configurations, strict=True)
    )
    data_bytes = sum(memory.size * memory.dtype.numpy.itemsize for memory in program.bases)
    data = min(run.count("dma_cycles"), data_bytes / fabric.dma.bytes_per_cycle)
    loads, instructions = counters["loads"].sum(), run.count("host_operations")
    summary = [("loop", describe_loop(loop)) for loop in loops] + [("added", describe_loop(loop)) for loop in added]
    summary.append(("array", f"{busy['array']:,} cycles, {stalls:,} more stalled; configurations loaded: {loads:,}"))
    if far:
        summary.append(("dram", f"{far:,} accesses went straight to DRAM, since their data do not fit the scratchpad"))
    summary.append(("host", f"{instructions:,} instructions in {busy['host']:,} cycles, around the array's loops"))
    details = {"loops": loops, "added_loops": added, "busy_cycles": busy, "host_instructions": instructions}
    bound, seconds = ceil(max(work / fabric.pes, data)), run.cycles / fabric.clock_ghz * 1e-9
    bottleneck = max(busy, key=busy.__getitem__)
    return Result(
        kernel, run.cycles, seconds, bound, bottleneck, run.count("dram_bytes"), plan, details=details, summary=summary
    )


def _loop(run: Run, numbers: list[int]) -> dict[str, Any]:
    """IIs are for one of the source's iterations. A loop that was split takes the sum of its parts'."""
    netlist, counters = run.tables.netlist, run.soc.configurations[numbers]
    parts = [run.tables.program.configurations[number] for number in numbers]
    location = parts[0].cdfg.graph.location
    copies = [part.loop.aim.copies if part.loop.aim else 1 for part in parts]

    def each_iteration(cycles: Iterable[int]) -> float:
        total = sum(Fraction(each, count) for each, count in zip(cycles, copies, strict=True))
        return int(total) if total.denominator == 1 else float(total)

    return {
        "line": location.line if location else 0,
        "ii": each_iteration(part.mapping.ii for part in parts),
        "res_mii": each_iteration(part.res_mii for part in parts),
        "rec_mii": each_iteration(part.rec_mii for part in parts),
        "unrolled": max(copies),
        "pes": max(part.mapping.pes(netlist) for part in parts),
        "alus": sum(
            node.access is None and node.operation not in ("lut", "halt")
            for part in parts
            for node in part.cdfg.graph.nodes
        ),
        "configurations": len(parts),
        "reconfigured_each_iteration": any(part.alternates for part in parts),
        "levels": min(part.levels for part in parts),
        "iterations": int((counters["iterations"] * copies).max()),
        "array_cycles": int(counters["cycles"].sum()),
    }


def describe_loop(loop: Mapping[str, Any]) -> str:
    ii, resources, recurrences = (f"{round(loop[name], 3):g}" for name in ("ii", "res_mii", "rec_mii"))
    text = f"II {ii} (resources {resources}, recurrences {recurrences}) on {loop['pes']} PEs"
    if loop.get("unrolled", 1) > 1:
        text += f", {loop['unrolled']} iterations at a time"
    if "proven_mii" in loop:
        text += f"; CP-SAT proves that II is at least {loop['proven_mii']}"
    if loop.get("configurations", 1) > 1:
        text += f", in {loop['configurations']} configurations"
        text += " that are loaded again in every iteration" * loop["reconfigured_each_iteration"]
    if loop.get("iterations"):
        text += f"; {loop['iterations']:,} iterations at {loop['array_cycles'] / loop['iterations']:.2f} cycles each"
    return f"line {loop['line']}: {text}" if loop.get("line") else text
