"""A measurement with the program that restates it, and the errors over many of them."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from tilewright.diagnostics import InputError, Location
from tilewright.machine.formats import Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.sim.engine import execute

Model = TypeVar("Model", bound=BaseModel)
LEFT_OUT = "GEMM: left out"
FORMATS = {"FLOAT32": Format.FP32, "BFLOAT16": Format.BF16, "BFLOAT8_B": Format.BFP8, "BFLOAT4_B": Format.BFP4}


@dataclass(frozen=True)
class Case:
    chip: str
    group: str
    name: str
    measured: float
    simulate: Callable[[Mesh], float]
    """Gives the same quantity as `measured`."""
    is_for_fitting: bool = True
    """Not if it is slow to simulate, or its program is a guess."""
    shape: tuple[int, ...] = ()
    """Cross-validation keeps the cases of one shape together."""

    def error(self, machine: Mesh) -> float:
        """The logarithm of simulated over measured."""
        return float(np.log(self.simulate(machine) / self.measured))


def read_rows(path: Path) -> list[dict[str, str]]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as stream:
            return list(csv.DictReader(stream))
    except (OSError, ValueError, csv.Error) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read the file: {reason}", Location(str(path)), hint="give a CSV file") from None


def read_records(path: Path, model: type[Model]) -> Iterator[Model]:
    for line, row in enumerate(read_rows(path), 2):
        try:
            yield model.model_validate({key: value for key, value in row.items() if key and value})
        except ValidationError as error:
            fault, hint = error.errors()[0], "docs/calibration.md describes the columns"
            message = "".join(f"`{key}`: " for key in fault["loc"]) + fault["msg"].removeprefix("Value error, ")
            raise InputError(message, Location(str(path), line), hint=hint) from None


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


def nanoseconds(program: MeshProgram, grid: tuple[int, int], with_launch: bool, machine: Mesh) -> float:
    cycles = kernel_cycles(program, variant(machine, grid))
    return (cycles + with_launch * machine.launch_cycles) / machine.clock_ghz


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
