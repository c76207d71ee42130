"""The plans that a user pins: one for every launch of its kernel, an earlier run's, or the fastest on a card."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.diagnostics import InputError, PlanError
from tilewright.documents import FORMAT, Document, Model, open_document
from tilewright.pipeline.timings import fastest_plans


@dataclass(frozen=True, eq=False)
class StoredPlan:
    """A plan that no target has read yet."""

    document: Document
    data: Mapping[str, Any]

    def read(self, model: type[Model]) -> Model:
        if (version := self.data.get("format", FORMAT)) != FORMAT:
            hint = f"this version of Tilewright reads format {FORMAT}"
            raise InputError(f"unknown format {version!r:.60}", self.document.locate(("format",)), hint=hint)
        return self.document.validate(model, self.data)


class Pins:
    def __init__(self, source: BaseModel | Mapping[str, Any] | str | Path | None) -> None:
        self._plans: list[tuple[object, StoredPlan]] = []
        self._launched = Counter[str]()
        self._is_run = False
        if source is None:
            return
        if isinstance(source, str | Path) and Path(source).is_dir():
            fastest, self._is_run = fastest_plans(Path(source)), True
            self._plans = [(plan.get("kernel"), StoredPlan(document, plan)) for document, plan in fastest]
            return
        if isinstance(source, str | Path):
            document = open_document(source)
        else:
            data = source.model_dump(mode="json", exclude_none=True) if isinstance(source, BaseModel) else dict(source)
            document = Document("<plan>", json.dumps(data, default=str), data)
        self._is_run = "launches" in document.data
        launches = document.data.get("launches", [{"kernel": document.data.get("kernel"), "plan": document.data}])
        if not isinstance(launches, list) or not all(_has_plan(launch) for launch in launches):
            where = document.locate(("launches",))
            raise InputError("each of `launches` must have a `plan`", where, hint="give a file that `--json` wrote")
        self._plans = [(launch.get("kernel"), StoredPlan(document, launch["plan"])) for launch in launches]

    def upcoming(self, kernel: str) -> StoredPlan | None:
        """For the kernel's next launch. A run's plans go to each kernel's launches in order."""
        own = [plan for name, plan in self._plans if name in (None, kernel)]
        place = self._launched[kernel] if self._is_run else 0
        return own[place] if place < len(own) else None

    def only(self) -> StoredPlan | None:
        """For a run that has one launch, whose name is not known yet."""
        return self._plans[0][1] if self._plans else None

    def advance(self, kernel: str) -> None:
        self._launched[kernel] += 1

    def check_used(self) -> None:
        for name, plan in self._plans:
            if name is not None and str(name) not in self._launched:
                launched = ", ".join(f"`{kernel}`" for kernel in self._launched) or "nothing"
                raise PlanError(
                    f"the plan is for the kernel `{name}`, and what ran was {launched}",
                    plan.document.locate(("kernel",)),
                    hint="remove the plan's `kernel` to use it anyway",
                )


def _has_plan(launch: object) -> bool:
    return isinstance(launch, dict) and isinstance(launch.get("plan"), dict)
