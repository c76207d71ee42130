"""Time the mesh workloads under our planner and the baselines. Every time is simulated."""

import argparse
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from statistics import geometric_mean, mode

from benchmarks.baselines.planners import PLANNERS, ours
from benchmarks.mesh.cases import SUITES, Case
from benchmarks.mesh.measure import SETTINGS, Figures, measure
from tilewright.machine.files import load_mesh
from tilewright.machine.mesh import Mesh
from tilewright.mesh.options import Options, Technique

PEERS = ("ttnn", "tileloom")
FITTED = {
    "sustained_clock": 0.8, "launch_cycles": 1.2, "scalar.page_cycles": 1.2, "noc.issue_cycles": 1.2,
    "noc.link_bytes_per_cycle": 1.2, "noc.read_cycles": 1.2, "noc.write_cycles": 1.2, "noc.router_requests": 1.2,
    "noc.port_requests": 1.2, "dram.sustained_gb_per_s": 0.8, "dram.latency_cycles": 1.2, "dram.access_cycles": 1.2,
    "dram.queue_bytes": 1.2, "dram.turnaround_share": 0.8, "matrix.product_cycles": 1.2, "matrix.section_cycles": 1.2,
    "unpack.bytes_per_cycle": 0.8, "pack.accumulate_bytes_per_cycle": 0.8,
}  # fmt: skip
"""The fitted fields that a GEMM depends on, each with a move of 20% that leaves it legal."""


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))


def mean(values: Iterable[float]) -> str:
    return f"{geometric_mean(listed):.2f}" if (listed := list(values)) else "-"


@dataclass(frozen=True)
class Outcome:
    case: Case
    own: Figures
    others: dict[str, Figures]

    @staticmethod
    def of(case: Case, machine: Mesh, options: Options, names: Sequence[str]) -> "Outcome":
        others = {name: found for name in names if (found := measure(case, machine, options, PLANNERS[name]))}
        return Outcome(case, measure(case, machine, options, ours), others)

    @property
    def gain(self) -> float:
        """The faster peer's time over ours."""
        return min((self.others[name].cycles / self.own.cycles for name in PEERS if name in self.others), default=1)

    @property
    def is_slower(self) -> bool:
        return self.gain < 0.995

    @property
    def is_met(self) -> bool:
        return not self.is_slower and (self.gain >= 2 or self.own.cycles <= 1.1 * self.own.reference)


def summary_heading(first: str, names: Sequence[str]) -> None:
    heading(first, "target met", "slower", *names, "faster peer", "at worst", "ours over reference", "mostly bound by")


def summarise(label: str, outcomes: Sequence[Outcome], names: Sequence[str]) -> None:
    """Geometric means of each baseline's time over ours."""
    counts = f"{sum(o.is_met for o in outcomes)} of {len(outcomes)}", sum(o.is_slower for o in outcomes)
    times = (mean(o.others[name].cycles / o.own.cycles for o in outcomes if name in o.others) for name in names)
    gains, excess = [o.gain for o in outcomes], mean(o.own.cycles / o.own.reference for o in outcomes)
    row(label, *counts, *times, mean(gains), f"{min(gains):.2f}", excess, mode(o.own.bottleneck for o in outcomes))


def compare(cases: Sequence[Case], machine: Mesh, options: Options, names: Sequence[str]) -> None:
    heading("case", "ours", *names, "reference", "floor", "faster peer", "over reference", "target", "bound by")
    families: dict[str, list[Outcome]] = defaultdict(list)
    for case in cases:
        families[case.family].append(outcome := Outcome.of(case, machine, options, names))
        own, others = outcome.own, outcome.others
        times = (f"{others[name].cycles:,}" if name in others else "-" for name in names)
        ratios = f"{outcome.gain:.2f}", f"{own.cycles / own.reference:.2f}", "met" if outcome.is_met else "missed"
        row(case, f"{own.cycles:,}", *times, f"{own.reference:,.0f}", f"{own.floor:,}", *ratios, own.bottleneck)
    print()
    summary_heading("cases", names)
    outcomes = [outcome for family in families.values() for outcome in family]
    for label, members in (*families.items(), ("all", outcomes)):
        summarise(label, members, names)
    print()
    for name in names:
        traffic = mean(o.others[name].dram_bytes / o.own.dram_bytes for o in outcomes if name in o.others)
        print(f"`{name}` has {traffic}x our DRAM traffic.")


def perturb(cases: Sequence[Case], machine: Mesh, options: Options, names: Sequence[str]) -> None:
    summary_heading("field", names)
    for field, factor in FITTED.items():
        other = moved(machine, f"{field}*{factor}")
        summarise(f"`{field}` x {factor}", [Outcome.of(case, other, options, names) for case in cases], names)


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
    value = reduce(getattr, field.split("."), machine)
    value = round(value * float(factor)) if isinstance(value, int) else value * float(factor)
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
    parser.add_argument("--perturb", action="store_true", help="move each fitted field by 20%% in turn")
    given = parser.parse_args()
    cases = [case for suite in given.suites for case in SUITES[suite]() if re.search(given.k, str(case))]
    for name, setting in itertools.product(given.machines, given.settings):
        machine = reduce(moved, given.move, load_mesh(name))
        print(f"\n### {name}, {setting} precision, in cycles\n")
        if given.ablate:
            ablate(cases, machine, SETTINGS[setting])
        else:
            (perturb if given.perturb else compare)(cases, machine, SETTINGS[setting], given.baselines)


if __name__ == "__main__":
    main()
