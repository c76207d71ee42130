"""The options of a run, as the command line and the Python API both take them, and the target that they describe."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from tilewright.diagnostics import InputError, suggest
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import Machine, load_machine
from tilewright.machine.formats import Fidelity
from tilewright.machine.mesh import Mesh
from tilewright.pipeline.plans import StoredPlan
from tilewright.pipeline.reference import ReferenceTarget
from tilewright.target import Target

if TYPE_CHECKING:
    from tilewright.cgra.target import CgraTarget
    from tilewright.mesh.plan import Plan

HOPPER = "hopper"
_OF_MESHES = ("fidelity", "accumulate", "tensors", "l1_budget")
Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class Settings:
    """docs/usage.md explains each."""

    machine: str | Path | Machine = "wormhole"
    cores: str | tuple[int, int] | None = None
    fidelity: str | None = None
    accumulate: str = "fp32"
    tensors: Mapping[str, str] = field(default_factory=dict)
    l1_budget: int | None = None
    plan: Plan | Mapping[str, Any] | str | Path | None = None
    top_k: int | None = None
    seed: int = 0
    cache: bool = True
    reassociate: bool = False

    @staticmethod
    def of(machine: str | Path | Machine, options: Mapping[str, Any]) -> Settings:
        for name in options.keys() - OPTIONS:
            raise InputError(f"there is no option `{name}`", hint=suggest(name, OPTIONS))
        return Settings(machine, **options)

    def __post_init__(self) -> None:
        for name, kind, example in (
            ("machine", str | Path | Machine, '"wormhole"'),
            ("cores", str | Sequence | None, "(8, 7)"),
            ("tensors", Mapping, '{"b_ptr": "bfp8,dram"}'),
            ("plan", BaseModel | Mapping | str | Path | None, '"plan.json"'),
        ):
            if not isinstance(value := getattr(self, name), kind):
                raise InputError(f"`{name}` cannot be {value!r:.60}", hint=f"write it as in `{name}={example}`")
        for name, least in (("l1_budget", 1), ("top_k", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None and (not isinstance(value, int) or value < least):
                raise InputError(f"`{name}` is {value!r}", hint=f"give a whole number, at least {least}")

    def load_machine(self) -> Machine | None:
        """None for those that have no description: the reference interpreter and the GPU."""
        if self.machine in (ReferenceTarget.name, HOPPER):
            return None
        machine = load_machine(self.machine) if isinstance(self.machine, str | Path) else self.machine
        if self.cores is None:
            return machine
        text = self.cores if isinstance(self.cores, str) else "x".join(map(str, self.cores))
        if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX]\s*(\d{1,9})\s*", text)):
            raise InputError(f"`{text}` is not a grid of cores", hint="give columns and rows, as in 8x7")
        if not isinstance(machine, Mesh):
            raise InputError(f"{machine.name} has no grid of cores to choose from", hint="leave out `--cores`")
        return machine.with_cores(int(match[1]), int(match[2]))

    def target(self, machine: Machine | None, plan: StoredPlan | None) -> Target:
        """Each kind is slow to import, and a run needs only one."""
        if isinstance(machine, Mesh):
            return self._mesh_target(machine, plan)
        if isinstance(machine, Fabric):
            return self.cgra_target(machine, plan)
        if self.machine == HOPPER:
            from tilewright.hopper.target import HopperTarget

            self._refuse(("cores", *_OF_MESHES, "plan"), "is not an option for hopper")
            return HopperTarget()
        return ReferenceTarget()

    def _mesh_target(self, mesh: Mesh, plan: StoredPlan | None) -> Target:
        from tilewright.mesh.options import Accumulate, Options, Storage
        from tilewright.mesh.plan import Plan
        from tilewright.mesh.target import MeshTarget

        options = Options(
            fidelity=_choose(Fidelity, self.fidelity) if self.fidelity else None,
            accumulate=_choose(Accumulate, self.accumulate),
            tensors={name: Storage.parse(str(text)) for name, text in self.tensors.items()},
            l1_budget=self.l1_budget,
            plan=plan.read(Plan) if plan else Plan(),
            top_k=self.top_k or Options.top_k,
            seed=self.seed,
            cache=self.cache,
        )
        return MeshTarget(mesh, options)

    def cgra_target(self, fabric: Fabric, plan: StoredPlan | None) -> CgraTarget:
        from tilewright.cgra.mapper import Search
        from tilewright.cgra.mapping import CgraPlan
        from tilewright.cgra.target import CgraTarget

        self._refuse(_OF_MESHES, f"is an option for meshes, and {fabric.name} is a CGRA")
        pinned = plan.read(CgraPlan) if plan else None
        return CgraTarget(fabric, Search(self.seed), pinned, reassociates=self.reassociate)

    def _refuse(self, options: Sequence[str], reason: str) -> None:
        for name in options:
            if getattr(self, name) != getattr(Settings(), name):
                raise InputError(f"`{name}` {reason}", hint="leave it out")


OPTIONS = tuple(option.name for option in fields(Settings) if option.name != "machine")


def _choose(kind: type[Choice], word: str) -> Choice:
    if str(word).lower() not in tuple(kind):
        raise InputError(f"`{word}` is not a choice of {kind.__name__.lower()}", hint=suggest(str(word), kind))
    return kind(word.lower())
