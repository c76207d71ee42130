"""Time the mesh workloads under our planner and the baselines. Every time is simulated."""

import argparse
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from statistics import geometric_mean

from benchmarks.baselines.planners import PLANNERS, ours
from benchmarks.mesh.cases import SUITES, Case
from benchmarks.mesh.measure import SETTINGS, Figures, measure
from tilewright.machine.files import load_mesh
from tilewright.machine.mesh import Mesh
from tilewright.mesh.options import Options, Technique

PEERS = ("ttnn", "tileloom")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))


def mean(values: Iterable[float]) -> str:
    return f"{geometric_mean(listed):.2f}" if (listed := list(values)) else "-"


def compare(cases: Sequence[Case], machine: Mesh, options: Options, names: Sequence[str]) -> None:
    """A case meets the target at twice the speed of the faster peer, or within 10% of the reference."""
    heading("case", "ours", *names, "reference", "floor", "over peers", "of reference", "target", "bound by")
    table: list[tuple[Figures, dict[str, Figures], bool]] = []
    for case in cases:
        own = measure(case, machine, options, ours)
        others = {name: found for name in names if (found := measure(case, machine, options, PLANNERS[name]))}
        gain = min((others[name].cycles / own.cycles for name in PEERS if name in others), default=1)
        is_met = gain >= 0.995 and (gain >= 2 or own.cycles <= 1.1 * own.reference)
        table.append((own, others, is_met))
        times = (f"{others[name].cycles:,}" if name in others else "-" for name in names)
        yardsticks = f"{own.reference:,.0f}", f"{own.floor:,}", f"{gain:.2f}", f"{own.cycles / own.reference:.2f}"
        row(case, f"{own.cycles:,}", *times, *yardsticks, "met" if is_met else "missed", own.bottleneck)
    print(f"\n{sum(is_met for *_, is_met in table)} of {len(table)} cases meet the target. Geometric means:")
    print(f"- our time over the reference: {mean(own.cycles / own.reference for own, *_ in table)}")
    for name in names:
        pairs = [(own, others[name]) for own, others, _ in table if name in others]
        speed, traffic = (mean(getattr(a, key) / getattr(b, key) for b, a in pairs) for key in ("cycles", "dram_bytes"))
        print(f"- `{name}` takes {speed}x our time and {traffic}x our DRAM traffic")
    peers = [[o[name].cycles / own.cycles for name in PEERS if name in o] for own, o, _ in table]
    if any(peers):
        print(f"- the faster peer takes {mean(min(gains) for gains in peers if gains)}x our time")


def ablate(cases: Sequence[Case], machine: Mesh, options: Options) -> None:
    whole = [measure(case, machine, options, ours) for case in cases]
    variants = {str(technique): replace(options, without=(technique,)) for technique in Technique}
    heading("without", "mean slowdown", "worst", "on")
    for name, variant in (variants | {"simulating the top k": replace(options, top_k=1)}).items():
        runs = zip(cases, (measure(case, machine, variant, ours) for case in cases), whole, strict=True)
        losses = {str(case): less.cycles / full.cycles for case, less, full in runs if less}
        row(name, mean(losses.values()), f"{max(losses.values()):.2f}", max(losses, key=losses.get))


def moved(machine: Mesh, change: str) -> Mesh:
    """`noc.hop_cycles*1.2` scales that field."""
    field, factor = change.split("*")
    value = reduce(getattr, field.split("."), machine) * float(factor)
    return machine.changed(reduce(lambda inner, key: {key: inner}, reversed(field.split(".")), value))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mesh", description=__doc__)
    parser.add_argument("-k", default="", metavar="PATTERN", help="take only the cases whose names match")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["paper", "field"])
    parser.add_argument("--machines", nargs="+", default=["wormhole", "blackhole"])
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--baselines", nargs="*", choices=[*PEERS, "naive"], default=[*PEERS, "naive"])
    parser.add_argument("--ablate", action="store_true", help="do without each technique in turn")
    parser.add_argument("--move", nargs="+", default=[], metavar="FIELD*FACTOR", help="scale the machine's fields")
    given = parser.parse_args()
    cases = [case for suite in given.suites for case in SUITES[suite]() if re.search(given.k, str(case))]
    for name, setting in itertools.product(given.machines, given.settings):
        machine = reduce(moved, given.move, load_mesh(name))
        print(f"\n### {name}, {setting} precision, in cycles\n")
        if given.ablate:
            ablate(cases, machine, SETTINGS[setting])
        else:
            compare(cases, machine, SETTINGS[setting], given.baselines)


if __name__ == "__main__":
    main()
