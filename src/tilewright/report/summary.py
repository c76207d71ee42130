"""The few lines about each launch that go to standard error."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir.launch import Stage
from tilewright.target import Result


def duration(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e3)) if seconds * s >= 1), ("us", 1e6))
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:,.0f} {unit}"


def describe(result: Result, machine: str, *, explained: bool) -> str:
    heading = f"{result.kernel} on {machine}"
    if not result.cycles:
        return "\n".join([f"{heading}: not timed", *(f"  {label:<11}{text}" for label, text in result.summary)])
    time = f"{result.cycles:,} cycles = {duration(result.seconds)} (simulated)"
    if result.bound_cycles:
        time += f", {result.cycles / result.bound_cycles:.2f}x the bound of {result.bound_cycles:,}"
    lines = [("time", time), *result.summary]
    lines += [("why" * (not place), line) for place, line in enumerate(result.explanation if explained else ())]
    heading += f", compiled in {duration(result.compile_seconds)}"
    return "\n".join([heading, *(f"  {label:<11}{text}" for label, text in lines)])


def progress(result: Result, stage: Stage) -> str:
    """One line for one kernel of a whole model."""
    place = f"[{stage.number + 1:>{len(str(stage.count))}}/{stage.count}]"
    time = f"{result.cycles:>12,} cycles  {result.bottleneck}" if result.cycles else "not timed"
    return f"{place} {stage.layer[-44:]:<44} {result.kernel[:32]:<32} {time}"


def total(results: Sequence[Result]) -> str:
    cycles, seconds = sum(result.cycles for result in results), sum(result.seconds for result in results)
    return f"{len(results):,} launches" + f": {cycles:,} cycles = {duration(seconds)} (simulated)" * bool(cycles)


def size(count: float) -> str:
    unit, scale = next(((u, s) for u, s in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)) if count >= s), ("B", 1))
    return f"{count / scale:,.1f}".removesuffix(".0") + f" {unit}"
