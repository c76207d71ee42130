"""Compare the cost model with the simulator, and the search with a count of every choice of blocks."""

import argparse
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

import numpy as np
from scipy.optimize import least_squares

from benchmarks.mesh.cases import SUITES, Case
from benchmarks.mesh.measure import SETTINGS, launches_of
from tilewright.diagnostics import CheckError
from tilewright.machine.files import load_mesh
from tilewright.mesh.executable import depends_on_data
from tilewright.mesh.finalists import find_finalists, winner_of
from tilewright.mesh.planner import Candidate, Effort, Search
from tilewright.mesh.planner.friction import FRICTION
from tilewright.mesh.planner.rates import Rates
from tilewright.mesh.planner.records import BLOCKS, LAYOUT
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.target import MeshTarget

_MOST_BYTES = 1 << 29
"""Candidates with more DRAM traffic are left out, to keep this quick."""


@dataclass(frozen=True)
class Sample:
    """Candidates for one launch, in the model's order, with their simulated times."""

    search: Search
    genes: np.ndarray
    simulated: np.ndarray
    chosen: float = math.nan
    """The time of the plan that the compiler takes."""

    def errors(self) -> np.ndarray:
        """The logarithm of estimated over simulated, under the present `FRICTION`."""
        model = self.search.model
        model.problem.rates[...] = Rates(model.space.graph, model.space.machine).constants(None)
        return np.log(model.estimate(self.genes.copy(), played=True)["cycles"] / self.simulated)


def sample(target: MeshTarget, search: Search, candidates: Sequence[Candidate]) -> Iterator[Sample]:
    timed = {}
    for candidate in (candidate for candidate in candidates if candidate.dram_bytes < _MOST_BYTES):
        try:
            program = target.lowered(search.space.graph, candidate.plan)
        except CheckError:
            continue
        if not depends_on_data(program):
            timed[candidate.genes] = execute(program, target.machine, {}).cycles
    if timed:
        yield Sample(search, np.array(list(timed)), np.array(list(timed.values())))


def collect(cases: Sequence[Case], targets: Sequence[MeshTarget], count: int) -> tuple[list[Sample], list[Sample]]:
    """The cases take the targets in turn."""
    good, random = [], []
    for number, case in enumerate(cases):
        target = targets[number % len(targets)]
        for launch in launches_of(case.launch):
            search = target.searches(launch, Effort())[0]
            chosen = winner_of(find_finalists([search], launch, target.options)).cycles
            good += (replace(each, chosen=chosen) for each in sample(target, search, search.best(count)))
            random += sample(target, search, search.random(count // 4))
    return good, random


def enumerate_blocks(search: Search) -> tuple[int, float]:
    """How many choices of blocks the favourite's layout has, and the favourite's estimate over the best of them."""
    (favourite,), space = search.best(1), search.space
    choices = np.array(
        [*itertools.product(*(space.blocks(favourite.genes[LAYOUT], a) for a in range(len(space.axes))))]
    )
    rows = np.tile(favourite.genes, (len(choices), 1))
    rows[:, BLOCKS : BLOCKS + len(space.axes)] = choices
    bounds = search.model.estimate(rows, played=False)
    hopeful = rows[(bounds["fits"] > 0) & (bounds["bound"] <= favourite.cycles)]
    return len(choices), favourite.cycles / search.model.estimate(hopeful, played=True)["cycles"].min()


def fit(samples: Sequence[Sample]) -> None:
    start = dict(FRICTION)

    def residuals(logs: np.ndarray) -> np.ndarray:
        FRICTION.update(zip(start, np.array([*start.values()]) * np.exp(logs), strict=True))
        return np.concatenate([each.errors() for each in samples])

    residuals(least_squares(residuals, np.zeros(len(start)), loss="soft_l1", f_scale=0.05, bounds=(-3, 3)).x)
    print({name: round(float(value), 2) for name, value in FRICTION.items()})


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mesh.model", description=__doc__)
    parser.add_argument("-k", default="", metavar="PATTERN", help="take only the cases whose names match")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["random"])
    parser.add_argument("--candidates", type=int, default=50)
    parser.add_argument("--fit", action="store_true", help="first fit the model's friction to these cases")
    parser.add_argument("--blocks", action="store_true", help="only try every choice of blocks, beside the search")
    given = parser.parse_args()
    cases = [case for suite in given.suites for case in SUITES[suite]() if re.search(given.k, str(case))]
    targets = [MeshTarget(load_mesh(chip), each) for each in SETTINGS.values() for chip in ("wormhole", "blackhole")]
    if given.blocks:
        for case, target in zip(cases, itertools.cycle(targets)):
            count, gap = enumerate_blocks(target.searches(launches_of(case.launch)[0], Effort())[0])
            print(f"{case}: {count:,} choices of blocks, and the search's over the best is {gap:.3f}")
        return
    good, random = collect(cases, targets, given.candidates)
    if given.fit:
        fit(good + random)
    for name, samples in (("favourite", good), ("random", random)):
        errors = np.concatenate([each.errors() for each in samples])
        error, bias = np.expm1([abs(errors).mean(), errors.mean()])
        print(f"{len(errors)} {name} plans: error {error:.1%}, bias {bias:+.1%}")
    for name, times in (("first choice", (e.simulated[0] for e in good)), ("compiler's", (e.chosen for e in good))):
        gaps = [time / each.simulated.min() for time, each in zip(times, good, strict=True)]
        print(f"the {name} plan, over the best favourite: {geometric_mean(gaps):.3f}, at worst {max(gaps):.2f}")


if __name__ == "__main__":
    main()
