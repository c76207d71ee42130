"""Random C loops on `fusion`, `fusion-fp` and random fabrics, against gcc: `python -m benchmarks.cgra.fuzz`."""

from __future__ import annotations

import argparse
import random
import re
import sys
import traceback
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.cgra.device import replays
from benchmarks.random_c import agrees, random_program
from tilewright.cgra.target import CgraTarget
from tilewright.diagnostics import TilewrightError
from tilewright.ir.launch import Launch
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import load_fabric


def random_fabric(seed: int, base: str) -> Fabric:
    """With a scratchpad small enough that even short arrays must be staged."""
    pick = random.Random(seed).choice
    if pick(range(8)) == 0:
        return load_fabric("mesh-cgra-4x4").changed(
            {"rows": pick([2, 4]), "scratchpad": {"bank_bytes": pick([64, 4096])}}
        )
    reach = pick([1, 2, 4])
    networks = {
        kind: {"tracks": pick([1, 2]), "diagonals": pick([True, False]), "track_to_port": pick([2, 4])}
        for kind in ("word", "bit")
    }
    fused = {"mac": {"inner": "mul", "outer": "add", "latency": pick([1, 2])}, "xa": {"inner": "add", "outer": "xor"}}
    pe = {
        "lut_inputs": pick([0, 2, 3, 4]),
        "word_delays": pick([2, 6]),
        "bit_delays": pick([8, 28]),
        "fused": pick([{}, fused]),
    }
    return load_fabric(base).changed(
        {
            "rows": pick([1, 2, 4, 6]),
            "columns": pick([1, 3, 5]),
            "contexts": pick([1, 1, 2, 8]),
            "pe": pe | pick([{}, {}, {"accumulators": []}]),
            "network": networks | {"registered": pick(["alternate", "alternate", "all"])},
            "io": {"address_generators": pick([True, True, False]), "load_cycles": pick([1, 2, 3])},
            "scratchpad": {"banks": reach * pick([1, 3]), "reach": reach, "bank_bytes": pick([64, 128, 256, 4096])},
            "sequencer": {"queue": pick([1, 4]), "parameters": pick([6, 16])},
        }
    )


@dataclass
class Jury:
    """A device that runs each launch on several fabrics, and insists that they leave the same bytes."""

    fabrics: list[Fabric]
    dissent: list[int] = field(default_factory=list)

    def run(self, launch: Launch) -> None:
        executables = (CgraTarget(fabric).compile(launch) for fabric in reversed(self.fabrics))
        outcomes = [left for _, left in replays(launch, executables)][::-1]
        self.dissent += [place for place, outcome in enumerate(outcomes) if outcome != outcomes[0]]


def trial(seed: int, others: int) -> tuple[str, list[Fabric]]:
    """Even seeds keep to what `fusion` has."""
    base = "fusion-fp" if seed % 2 else "fusion"
    fabrics = [load_fabric(base), *(random_fabric(16 * seed + n, base) for n in range(others))]
    return random_program(seed, words_only=base == "fusion"), fabrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first program's")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--fabrics", type=int, default=1, help="random ones for each program, beside the preset")
    options, outcomes = parser.parse_args(), Counter[str]()
    loops = 0
    for seed in range(options.seed, options.seed + options.count):
        text, fabrics = trial(seed, options.fabrics)
        try:
            jury = Jury(fabrics)
            outcome, reason = "agree" if agrees(text, jury) and not jury.dissent else "differ", str(jury.dissent)
        except TilewrightError as error:
            outcome, reason = "are refused", error.message
        except Exception:
            outcome, reason = "crash", traceback.format_exc(limit=-2)
        outcomes[outcome] += 1
        loops += len(re.findall(r"\b(?:for|while) \(", text[: text.index("int main")])) * (outcome == "agree")
        if outcome != "agree" or outcomes.total() % 50 == 0:
            print(f"seed {seed}: {outcome} {reason} {dict(outcomes)}, with {loops} loops", flush=True)
    print(
        ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()), f"({loops} loops in those that agree)"
    )
    sys.exit(outcomes["agree"] < options.count)


if __name__ == "__main__":
    main()
