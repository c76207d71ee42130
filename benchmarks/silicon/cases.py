"""A measurement with the program that restates it, and the errors over many of them."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tilewright.machine.mesh import Mesh
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.sim.engine import execute


@dataclass(frozen=True)
class Case:
    chip: str
    group: str
    name: str
    measured: float
    simulate: Callable[[Mesh], float]
    """Gives the same quantity as `measured`."""

    def error(self, machine: Mesh) -> float:
        """The logarithm of simulated over measured."""
        return float(np.log(self.simulate(machine) / self.measured))


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def kernel_cycles(program: MeshProgram, machine: Mesh) -> float:
    """What a profiler on the cores sees: the time without the launch."""
    timing = execute(program, machine, {})
    assert not timing.blocked
    return timing.cycles - machine.launch_cycles


@cache
def variant(machine: Mesh, grid: tuple[int, int], page_cycles: float | None = None, linked: bool = True) -> Mesh:
    """The machine as an experiment used it."""
    scalar = {} if page_cycles is None else {"page_cycles": page_cycles}
    return machine.changed({"grid": grid, "scalar": scalar, "noc": {"linked_multicast": linked}})


def by_group(cases: Iterable[Case]) -> dict[tuple[str, str], list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.chip, case.group].append(case)
    return groups


def summarise(errors: Sequence[float]) -> str:
    """The geometric-mean error, the bias and the worst error."""
    sizes = np.abs(errors)
    worst = errors[int(sizes.argmax())]
    return f"{len(errors):5} {np.expm1(sizes.mean()):7.1%} {np.expm1(np.mean(errors)):+7.1%} {np.expm1(worst):+7.1%}"
