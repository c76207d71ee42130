"""Random affine nests under random legal schedules, against gcc: `python -m benchmarks.cgra.nests`.

The search would leave nests this small alone. Here every transformation that the dependences allow may be drawn.
"""

from __future__ import annotations

import argparse
import random
import sys
import traceback
from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle, islice

import numpy as np

from benchmarks.cgra.device import replays
from benchmarks.random_c import agrees
from tilewright.cgra.backend import Backend, Piece
from tilewright.cgra.compiler import compile_pieces
from tilewright.cgra.features import EVERY_FEATURE
from tilewright.cgra.loops.lift import lift
from tilewright.cgra.loops.nest import Aim, Transfer, defined, statements
from tilewright.cgra.mapper import Search
from tilewright.cgra.netlist import netlist_of
from tilewright.cgra.target import CgraExecutable
from tilewright.cgra.transform.band import Schedule
from tilewright.cgra.transform.structures import bands_in, parts_of, structures_of, transformed
from tilewright.machine.files import load_fabric

_SIDE = 26


def random_nests(seed: int) -> str:
    """A program around a function called `loops`."""
    pick = random.Random(seed).choice
    lengths = [pick(range(2, 12)) for _ in range(2)]

    def subscript(counters):
        if not counters or pick(range(10)) == 0:
            return str(pick(range(3)))
        i = pick(counters)
        return pick([*[f"{i} + 1"] * 6, i, f"{i} + 2", f"{i} + {pick(counters)}", f"12 - {i}", f"2 * {i}"])

    def element(counters, arrays):
        name = pick(arrays)
        if name == "w":
            return f"w[{subscript(counters[-1:])}]"
        return f"{name}[{subscript(counters[:-1] or counters)}][{subscript(counters)}]"

    def statement(counters):
        terms = [
            pick([element(counters, "aabbcdw")] * 5 + ["s", pick([*counters, "3"])]) for _ in range(pick([1, 2, 2]))
        ]
        guard = f"if ({element(counters, 'ab')} & 2) " * (pick(range(8)) == 0)
        return (
            f"{guard}{pick([element(counters, 'bccddw')] * 4 + ['s'])} {pick(['=', '+=', '+='])} {' * '.join(terms)};\n"
        )

    def loop(counters):
        i = "ijk"[len(counters)]
        low, high = pick(
            [("0", pick(lengths))] * 6 + [(pick(["1", *counters]), pick(lengths)), ("0", pick(["n", *counters]))]
        )
        inside = [*counters, i]
        kinds = pick(["l", "l", "l", "sl", "ls", "ll", "zlr", "wu", "s"] if len(inside) < 3 else ["s", "s", "ss"])
        parts = {
            "l": lambda: loop(inside),
            "s": lambda: statement(inside),
            "z": lambda: f"s = {pick(['0', element(inside, 'ac')])};\n",
            "r": lambda: f"{element(inside, 'cd')} = s;\n",
            "w": lambda: f"for (int p = 0; p < 6; p++) w[p] = {element([*inside, 'p'], 'ac')};\n",
            "u": lambda: f"for (int p = 0; p < {pick([5, 6, 7])}; p++) {element([*inside, 'p'], 'cd')} += w[p];\n",
        }
        return f"for (int {i} = {low}; {i} < {high}; {i}++) {{\n{''.join(parts[kind]() for kind in kinds)}}}\n"

    return f"""#include <stdio.h>
#define N {_SIDE}
{pick(["unsigned", "unsigned", "unsigned long"])} a[N][N], b[N][N], c[N][N], d[N][N], w[N];
unsigned loops(int n) {{
__typeof__(w[0]) s = 1;
{"".join(loop([]) for _ in range(pick([1, 1, 2])))}return s;
}}
int main(void) {{
    unsigned x = {seed};
#define NEXT ((x = x * 1664525 + 1013904223) >> 8)
    for (int i = 0; i < N; i++) for (int j = 0; j < N; j++)
        a[i][j] = NEXT, b[i][j] = NEXT, c[i][j] = NEXT, d[i][j] = NEXT, w[j] = NEXT;
    printf("%u\\n", loops({pick(range(3, 12))}));
    for (int i = 0; i < N; i++) for (int j = 0; j < N; j++)
        printf("%lx %lx %lx %lx\\n", (long)b[i][j], (long)c[i][j], (long)d[i][j], (long)w[j]);
}}
"""


@dataclass
class Scrambler:
    """A device that runs each launch under several random schedules, and insists that they leave the same bytes."""

    random: random.Random
    count: int
    drawn: Counter[str] = field(default_factory=Counter)
    dissents: bool = False

    def run(self, launch):
        nest = lift(launch, reassociates=False)
        bodies = list(islice(cycle(structures_of(nest.body, EVERY_FEATURE)), self.count))
        self.drawn["fused or distributed"] += sum(body is not nest.body for body in bodies)
        executables = (self._executable(nest, body) for body in bodies)
        self.dissents |= len({left for _, left in replays(launch, executables)}) > 1

    def _executable(self, nest, body):
        changes = {"scratchpad": {"bank_bytes": self.random.choice([256, 1024, 16384])}}
        netlist = netlist_of(load_fabric("fusion-fp").changed(changes))
        backend, pieces, kept = Backend(netlist, Search(), "loops", None), [], list(defined(body))
        for part in parts_of(body):
            choices = {band: self._schedule(band) for band, _ in bands_in(part, {})}
            pieces.append(Piece(transformed(part, choices, kept), flows=True))
            if backend.lower_all(pieces[-1:], kept)[0].unmapped:
                pieces[-1], choices = Piece(transformed(part, {}, kept), flows=True), {}
            for schedule, _ in choices.values():
                self.drawn["interchanged"] += list(schedule.order) != sorted(schedule.order)
                self.drawn["jammed"] += any(schedule.factors[n] > 1 for n in schedule.order[:-1])
                self.drawn["tiled"] += any(schedule.tiles)
        compiled = compile_pieces(nest, pieces, backend)
        self.drawn["ping-pong"] += any(isinstance(s, Transfer) and s.aside for s in statements(compiled.stages[-1][1]))
        return CgraExecutable(netlist, compiled, EVERY_FEATURE)

    def _schedule(self, band):
        pick, order = self.random.choice, self.random.choice(list(band.orders()))
        factors = [1] * len(order)
        for loop in (pick(order) for _ in range(3)):
            trial = [pick([2, 2, 3, 4]) if n == loop else factor for n, factor in enumerate(factors)]
            factors = trial if np.prod(trial) <= 6 and band.allows(order, trial) else factors
        tiles = [pick([0, 0, 1, 2, 4, 6]) * band.may_tile(order, n) for n in range(len(order))]
        return Schedule(order, tuple(factors), tuple(tiles)), Aim(
            pick([1, 2]), pick([0, 0, 1, 2, 3]), int(np.prod(factors))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first program's")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--schedules", type=int, default=4, help="for each program")
    options, outcomes, drawn = parser.parse_args(), Counter[str](), Counter[str]()
    for seed in range(options.seed, options.seed + options.count):
        device, reason = Scrambler(random.Random(seed), options.schedules, drawn), ""
        try:
            outcome = "agree" if agrees(random_nests(seed), device) and not device.dissents else "differ"
        except Exception:
            outcome, reason = "fail", traceback.format_exc(limit=-3)
        outcomes[outcome] += 1
        if outcome != "agree":
            print(f"seed {seed}: {outcome} {reason}", flush=True)
    print(", ".join(f"{count} {what}" for what, count in (*outcomes.items(), *drawn.items())))
    sys.exit(outcomes["agree"] < options.count)


if __name__ == "__main__":
    main()
