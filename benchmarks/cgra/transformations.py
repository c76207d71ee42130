"""What each loop transformation, and task flow, gains on PolyBench: `python -m benchmarks.cgra.transformations FOLDER`.

Each column adds one feature to those before it. Every column's arrays must be the same, and what gcc's build prints.
"""

from __future__ import annotations

import argparse
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks.cgra.device import replays
from benchmarks.gcc import on_device, with_gcc
from benchmarks.polybench import programs
from tilewright.cgra.features import Feature
from tilewright.cgra.target import CgraTarget
from tilewright.machine.files import load_fabric

STEPS = (Feature.TILING, Feature.FLOW, Feature.INTERCHANGE, Feature.FUSION, Feature.DISTRIBUTION, Feature.UNROLLING)
DENSE = ("gemm", "2mm", "3mm", "doitgen", "symm", "syrk", "syr2k", "trmm")
"""The products of matrices."""


@dataclass
class Ladder:
    """A device that runs its launch with more and more features."""

    cycles: list[int] = field(default_factory=list)
    outcomes: set[bytes] = field(default_factory=set)
    compile_seconds: float = 0.0

    def run(self, launch):
        for result, left in replays(launch, (self._compile(launch, count + 1) for count in range(len(STEPS)))):
            self.cycles.append(result.cycles)
            self.outcomes.add(left)

    def _compile(self, launch, count):
        start = time.process_time()
        executable = CgraTarget(load_fabric("fusion-fp"), features=frozenset(STEPS[:count])).compile(launch)
        self.compile_seconds = time.process_time() - start
        return executable


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="PolyBench's top folder")
    parser.add_argument("--size", default="SMALL", choices=["MINI", "SMALL", "MEDIUM"])
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run just these programs")
    options, gains, right = parser.parse_args(), {}, 0
    print(
        f"{'simulated':16}{'tiling: cycles':>15}"
        + "".join(f"{'+' + step:>14}" for step in STEPS[1:])
        + "  compile, CPU s"
    )
    for name, source in programs(options.folder, options.size).items():
        if name in (options.only or [name]):
            same = on_device(source, device := Ladder()) == with_gcc(source) and len(device.outcomes) == 1
            gains[name], right = [device.cycles[0] / cycles for cycles in device.cycles[1:]], right + same
            row = "".join(f"{gain:14.2f}" for gain in gains[name])
            print(
                f"{name:16}{device.cycles[0]:15,}{row}{device.compile_seconds:8.1f}{'' if same else '  DIFFERS'}",
                flush=True,
            )
    for label, names in (("all", list(gains)), ("dense", [name for name in DENSE if name in gains])):
        means = map(geometric_mean, zip(*(gains[name] for name in names), strict=True))
        print(f"{'mean of ' + label:31}" + "".join(f"{mean:14.2f}" for mean in means))
    slower = [name for name, row in gains.items() if row[-1] < 1]
    print(f"{right} of {len(gains)} match gcc; slower than with tiling alone: {', '.join(slower) or 'none'}")
    sys.exit(right < len(gains))


if __name__ == "__main__":
    main()
