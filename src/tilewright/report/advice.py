"""What to try next. Each hint follows from a figure of the launch, and says what it would cost in accuracy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.machine.formats import Fidelity, Format
from tilewright.report.summary import size
from tilewright.report.table import SATURATED
from tilewright.report.timeline import BINS, Activity, State, Timeline
from tilewright.target import Result

if TYPE_CHECKING:
    from tilewright.mesh.executable import MeshExecutable
    from tilewright.mesh.sim.trace import Timing

_MOST_HINTS = 4
_NEAR_BOUND = 1.2
_NOTABLE = 0.15
_NARROWER = {Format.FP32: Format.BF16, Format.BF16: Format.BFP8}


def advise_mesh(executable: MeshExecutable, result: Result, timing: Timing, timeline: Timeline) -> list[str]:
    machine, (width, height) = executable.machine, executable.program.cores
    shares = {name: busy / timeline.cycles for name, busy in timing.busy_cycles.items()}
    shares["launch"] = machine.launch_cycles / timeline.cycles
    first, second, *_ = sorted(shares, key=shares.__getitem__, reverse=True)
    hints = []
    if result.cycles <= _NEAR_BOUND * result.bound_cycles:
        gain = 1 - result.bound_cycles / result.cycles
        hints.append(f"No plan can save more than {gain:.0%} here. To gain more, do less work or move fewer bytes.")
    stall, share = _longest(timeline, lambda activity: activity.state.is_stall, "compute")
    if shares[first] < SATURATED and first != "launch" and stall and share > _NOTABLE:
        hints.append(
            f"Nothing is busy for more than {shares[first]:.0%} of the time, and the average compute processor spends "
            f"{share:.0%} in `{stall.name}`{_at(stall)}. Try a `--plan` with deeper queues or more multicast."
        )
    for name in (first, second) if shares[second] > 0.8 * shares[first] else (first,):
        hints += _relief(name, executable, result, timing, timeline)
    active = np.flatnonzero(timeline.shares()[:, list(State).index(State.COMPUTING)].any(axis=0))
    if first != "launch" and len(active) and (ends := 1 - (np.ptp(active) + 1) / BINS) > _NOTABLE / 2:
        hints.append(
            f"For {ends:.0%} of the time no core computes, as the first blocks arrive and the last leave. "
            "A larger launch, or fusing this one with its neighbours, pays that less often."
        )
    if width * height <= machine.cores / 2 and first not in ("dram", "launch"):
        hints.append(
            f"Only {width * height} of {machine.cores} cores have work. More programs, or a batch, would use the rest."
        )
    if result.cycles > _NEAR_BOUND * result.bound_cycles and len(result.explanation) > 1:
        hints.append("Simulate more of the planner's candidates with `--top-k 16`, or pin your own with `--plan`.")
    return list(dict.fromkeys(hints))[:_MOST_HINTS]


def _relief(name: str, executable: MeshExecutable, result: Result, timing: Timing, timeline: Timeline) -> Iterator[str]:
    """Ways to take load off one resource."""
    machine, program = executable.machine, executable.program
    if name == "launch":
        yield (
            f"Starting the launch takes {machine.launch_cycles / result.cycles:.0%} of its time. "
            "Fuse this kernel with its neighbours, or give it more work."
        )
    if name == "matrix" and executable.work.products and program.fidelity.phases > 1:
        lower = list(Fidelity)[program.fidelity.phases - 2]
        yield (
            f"Each tile product takes {program.fidelity.phases} passes at {program.fidelity}. "
            f"`--fidelity {lower}` takes {lower.phases}, and leaves out low bits of the operands."
        )
    elif (
        name in ("matrix", "vector", "pack")
        and (sweep := _longest(timeline, lambda activity: activity.state is State.COMPUTING, "compute"))[0]
    ):
        yield (
            f"The longest computation is `{sweep[0].name}`{_at(sweep[0])}, at {sweep[1]:.0%} of the time. "
            "Move element-wise work out of the inner loop, or use cheaper functions there."
        )
    if name in ("vector", "pack") and program.wide_registers:
        yield "`--accumulate bf16` halves the bytes packed and doubles the registers, but rounds every partial result."
    if name == "scalar" and (code := _longest(timeline, lambda activity: activity.state is State.SCALAR))[0]:
        yield (
            f"Scalar code{_at(code[0])} takes {code[1]:.0%} of the time, one element at a time. "
            "Accesses that cover whole, aligned 32x32 tiles of a row-major tensor avoid it."
        )
    if name == "dram":
        banks, least = timing.link_cycles[-len(machine.dram.banks) :], executable.work.dram_bytes
        if least and result.dram_bytes > 1.25 * least:
            yield (
                f"DRAM moves {size(result.dram_bytes)}, which is {result.dram_bytes / least:.1f}x the compulsory "
                "traffic. Narrower operands fit larger blocks in L1, and sizes that are multiples of 32 pad less."
            )
        if banks.max() > 1.3 * banks.mean():
            yield (
                f"Bank {banks.argmax()} works {banks.max() / banks.mean():.1f}x as long as the average bank. "
                "Try another layout with `--tensor`."
            )
    if name in ("dram", "noc", "unpack", "issue"):
        yield from _storage(executable, in_l1=name in ("dram", "noc"))


def _storage(executable: MeshExecutable, *, in_l1: bool) -> Iterator[str]:
    machine, tensors = executable.machine, executable.program.tensors
    sizes = {tensor: tensor.pages * tensor.format.tile_bytes for tensor in tensors}
    if wide := [tensor for tensor in tensors if tensor.format in _NARROWER]:
        tensor = max(wide, key=sizes.__getitem__)
        narrower = _NARROWER[tensor.format]
        yield (
            f"`--tensor {tensor.name}={narrower}` shrinks that tensor from {size(sizes[tensor])} to "
            f"{size(tensor.pages * narrower.tile_bytes)}, and rounds its values."
        )
    room = machine.cores * machine.l1.core_bytes / 4
    placed = any(tensor.layout.in_l1 for tensor in tensors)
    if in_l1 and not placed and (small := [tensor for tensor in tensors if sizes[tensor] < room]):
        tensor = max(small, key=sizes.__getitem__)
        yield f"If `{tensor.name}` can stay on chip between launches, `--tensor {tensor.name}=l1` keeps it off DRAM."


def _longest(
    timeline: Timeline, wanted: Callable[[Activity], bool], role: str | None = None
) -> tuple[Activity | None, float]:
    """With its share of the time on the average core."""
    totals = timeline.role_totals()
    cycles = totals[list(timeline.roles).index(role)] if role else totals.max(axis=0)
    found = [(each, time / timeline.cycles) for each, time in zip(timeline.activities, cycles, strict=True)]
    return max((pair for pair in found if wanted(pair[0])), key=lambda pair: pair[1], default=(None, 0.0))


def _at(activity: Activity) -> str:
    return f" at {PurePath(str(activity.location)).name}" if activity.location else ""


def advise_cgra(result: Result) -> list[str]:
    busy = result.details.get("busy_cycles", {})
    reliefs = {
        "host": "goes to the host, around the loops. Longer inner loops, perfectly nested, leave it less to do.",
        "dma": "goes to DMA, for data and configurations. Try narrower types, or more `dma.bytes_per_cycle`.",
        "dram": "goes to single accesses to DRAM, for data that do not fit the scratchpad. Block the loop to fit.",
        "banks": "goes to stalls, where accesses meet in a bank. Try other strides, or more `scratchpad.banks`.",
    }
    notable = [name for name in reliefs if busy.get(name, 0) > _NOTABLE * result.cycles]
    hints = [(busy[name], f"{busy[name] / result.cycles:.0%} of the time {reliefs[name]}") for name in notable]
    for loop in result.details["loops"]:
        hints.append((loop.get("array_cycles", 0), _advise_loop(loop)))
    return [text for _, text in sorted(hints, key=lambda hint: -hint[0])][:_MOST_HINTS]


def _advise_loop(loop: Mapping[str, Any]) -> str:
    name, ii = f"The loop at line {loop['line']}" if loop.get("line") else "The loop", loop["ii"]
    if loop.get("configurations", 1) > 1:
        return f"{name} is split into {loop['configurations']} configurations. A larger fabric may hold it in one."
    if ii > max(loop["res_mii"], loop["rec_mii"]):
        return f"{name} has II {ii}, above both of its bounds. Try another `--seed`, or a fabric with more wires."
    if ii == 1:
        return f"{name} already starts an iteration in every cycle. Unrolling it may put more PEs to work."
    if loop["rec_mii"] >= loop["res_mii"]:
        return f"{name} is held to II {ii} by a value that each iteration takes from the last. Shorten that chain."
    return f"{name} is held to II {ii} by its busiest units or bank. It needs fewer operations, or a larger fabric."
