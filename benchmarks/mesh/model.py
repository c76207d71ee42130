"""Compare the cost model with the simulator, on its own favourites and on random legal plans."""

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
from scipy.optimize import least_squares

from benchmarks.mesh.cases import SUITES, Case
from benchmarks.mesh.measure import SETTINGS, launches_of
from tilewright.diagnostics import CheckError
from tilewright.machine.files import load_mesh
from tilewright.mesh.executable import depends_on_data
from tilewright.mesh.planner import Candidate, Effort, Search
from tilewright.mesh.planner.friction import FRICTION
from tilewright.mesh.planner.rates import Rates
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
            good += sample(target, search, search.best(count))
            random += sample(target, search, search.random(count // 4))
    return good, random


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
    given = parser.parse_args()
    cases = [case for suite in given.suites for case in SUITES[suite]() if re.search(given.k, str(case))]
    targets = [MeshTarget(load_mesh(chip), each) for each in SETTINGS.values() for chip in ("wormhole", "blackhole")]
    good, random = collect(cases, targets, given.candidates)
    if given.fit:
        fit(good + random)
    for name, samples in (("favourite", good), ("random", random)):
        errors = np.concatenate([each.errors() for each in samples])
        error, bias = np.expm1([abs(errors).mean(), errors.mean()])
        print(f"{len(errors)} {name} plans: error {error:.1%}, bias {bias:+.1%}")
    for count in (1, SETTINGS["default"].top_k):
        gaps = [each.simulated[:count].min() / each.simulated.min() for each in good]
        print(f"best of the first {count}, over the best of all: {geometric_mean(gaps):.3f}, at worst {max(gaps):.2f}")


if __name__ == "__main__":
    main()
