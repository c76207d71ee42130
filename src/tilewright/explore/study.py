"""The study file."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tilewright.diagnostics import InputError
from tilewright.documents import Document, FieldError, Record, open_document
from tilewright.explore.model import Figures, Metric, Model
from tilewright.explore.space import Space, read_space
from tilewright.explore.workloads import Bundle, Workload, pack
from tilewright.machine.files import Machine, load_machine, presets

Positive = Annotated[float, Field(strict=True, gt=0, le=1e18)]
BASE_MACHINE = "the base machine"


class Budget(Record):
    trials: Annotated[int, Field(strict=True, ge=1, le=100_000)]
    trial_seconds: Annotated[Positive, Field(le=1e6)] = 300
    minutes: Positive | None = None
    """Of one run of the command. No trial starts after that."""


class Limit(Record):
    min: Positive | None = None
    max: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.min or self.max) or (self.min and self.max and self.min > self.max):
            raise FieldError([], "a constraint needs a `max`, or a `min` below any `max`", "write `{ max = 2.5 }`")
        return self

    def excess(self, value: float) -> float:
        """As a share of the limit. It is positive if the limit is broken."""
        return max(value / self.max - 1 if self.max else -1, 1 - value / self.min if self.min else -1)


class StudyFile(Record):
    base: str
    objectives: Annotated[tuple[Metric, ...], Field(min_length=1)] = ("area_mm2", "seconds")
    seed: Annotated[int, Field(strict=True, ge=0)] = 0
    budget: Budget
    space: Annotated[dict[str, Any], Field(min_length=1)]
    constraints: dict[Metric, Limit] = Field(default_factory=dict)
    workloads: Annotated[tuple[Workload, ...], Field(min_length=1)]
    model: Model = Field(default_factory=Model)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.objectives)) < len(self.objectives):
            raise FieldError(["objectives"], "`objectives` names one figure twice", "name each once")
        return self

    def violations(self, figures: Figures | None) -> dict[str, float]:
        """Optuna's constraints, each positive if broken. A design that did not map has no figures."""
        limits = {name: limit.excess(figures[name]) if figures else 1.0 for name, limit in self.constraints.items()}
        return {"maps": 0.0 if figures else 1.0, **{str(name): excess for name, excess in limits.items()}}


@dataclass(frozen=True)
class Study:
    document: Document
    file: StudyFile
    space: Space
    bundle: Bundle

    @property
    def name(self) -> str:
        return Path(self.document.file).stem

    @property
    def fingerprint(self) -> dict[str, str]:
        """A digest of each thing that the results depend on, by the name that a user knows it by."""
        parts = {f"`{key}`": json.dumps(value).encode() for key, value in self.file.model_dump(mode="json").items()}
        parts |= {BASE_MACHINE: self.space.base.digest.encode()}
        parts |= {f"the file {name}": content for name, content in self.bundle.files.items()}
        return {name: hashlib.sha256(content).hexdigest()[:16] for name, content in parts.items()}


def read_study(path: str | Path) -> Study:
    document = open_document(path)
    file = document.validate(StudyFile)
    base = _base(file.base, document)
    space = read_space(base, document)
    return Study(document, file, space, pack(file.workloads, file.model, base, document))


def _base(name: str, document: Document) -> Machine:
    path = Path(document.file).parent / name
    try:
        return load_machine(name if name in presets() or not (path.suffix or path.is_file()) else path)
    except InputError as error:
        if error.location and error.location.line:
            raise
        raise InputError(f"`base`: {error.message}", document.locate(("base",)), hint=error.hint) from None
