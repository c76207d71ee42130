"""A study's trials in Optuna's storage, and what can be read from them."""

from __future__ import annotations

import fcntl
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import moocore
import numpy as np
import optuna
from optuna.trial import TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from tilewright.diagnostics import InputError, Location
from tilewright.documents import FORMAT
from tilewright.explore.modaf import MoDAFSampler
from tilewright.explore.modaf.acquisition import ranks_of
from tilewright.explore.outcome import Outcome
from tilewright.explore.study import BASE_MACHINE, Study
from tilewright.machine.files import presets


@dataclass(frozen=True)
class Design:
    """A finished trial, or the base machine."""

    number: int | None
    settings: dict[str, Any]
    outcome: Outcome
    feasible: bool

    @property
    def label(self) -> str:
        return "base" if self.number is None else f"trial-{self.number}"

    @property
    def figures(self) -> dict[str, float]:
        return self.outcome.figures or {}


class Records:
    def __init__(self, study: Study, stored: optuna.Study) -> None:
        self.study, self.stored = study, stored

    def tell(self, trial: optuna.Trial, outcome: Outcome) -> None:
        """A design that does not map is complete, with infinite objectives and the constraint `maps` broken."""
        trial.set_user_attr("settings", self.study.space.settings(trial.params))
        trial.set_user_attr("outcome", outcome.model_dump())
        if outcome.status == "lost":
            self.stored.tell(trial, state=TrialState.FAIL)
            return
        for name, excess in self.study.file.violations(outcome.figures).items():
            if name not in trial.constraints:  # A run that was killed may have got this far.
                trial.set_constraint(name, excess)
        figures = outcome.figures
        self.stored.tell(trial, [figures[name] if figures else math.inf for name in self.study.file.objectives])

    def interrupted(self) -> list[optuna.Trial]:
        """The trials that were running when an earlier run was stopped."""
        frozen = self.stored.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        trials = [optuna.Trial(self.stored, each._trial_id) for each in frozen]
        for trial in trials:
            for name, distribution in self.study.space.distributions.items():
                trial._suggest(name, distribution)  # It may have been stopped before it had them all.
        return trials

    @property
    def base(self) -> Design | None:
        known = self.stored.user_attrs.get("base")
        return self._design(None, self.study.space.base_settings, known) if known else None

    def set_base(self, outcome: Outcome) -> None:
        self.stored.set_user_attr("base", outcome.model_dump())

    @property
    def designs(self) -> list[Design]:
        trials = self.stored.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.FAIL])
        return [
            self._design(trial.number, self.study.space.settings(trial.params), trial.user_attrs["outcome"])
            for trial in trials
            if "outcome" in trial.user_attrs
        ]

    @property
    def front(self) -> list[Design]:
        """The feasible designs that no other beats, in the order of the first objective."""
        designs = [design for design in self.designs if design.feasible]
        kept = ranks_of(self._losses(designs)) == 0 if designs else []
        return sorted(
            (design for design, keep in zip(designs, kept, strict=True) if keep),
            key=lambda design: design.figures[self.study.file.objectives[0]],
        )

    @property
    def hypervolume(self) -> float:
        """The share that the front dominates of the box from zero to twice the base machine's figures.

        If the base machine did not map, the first design that did stands in for it.
        """
        if not (front := self.front):
            return 0.0
        yardstick = next(design for design in (self.base, *self.designs) if design and design.figures)
        shares = self._losses(front) / np.maximum(2 * self._losses([yardstick]), 1e-300)
        return float(moocore.hypervolume(np.minimum(shares, 1), ref=np.ones(shares.shape[1])))

    def _losses(self, designs: list[Design]) -> Any:
        return np.array([[design.figures[name] for name in self.study.file.objectives] for design in designs])

    def _design(self, number: int | None, settings: dict[str, Any], stored: Any) -> Design:
        outcome = Outcome.model_validate(stored)
        return Design(number, settings, outcome, max(self.study.file.violations(outcome.figures).values()) <= 0)


@contextmanager
def open_records(study: Study, folder: Path, storage: str | None = None) -> Iterator[Records]:
    """Start the study, or take it up where it stopped. One run at a time may use a folder."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    where = Location(str(folder))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError(f"cannot write here: {error.strerror}", where, hint="give another `--out`") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("another run is using this folder", where, hint="wait, or give another `--out`") from None
        url = storage or URL.create("sqlite", database=str(folder.absolute() / "study.db")).render_as_string()
        try:
            stored = optuna.create_study(
                storage=url,
                study_name=study.name if storage else "study",
                sampler=MoDAFSampler(seed=study.file.seed),
                directions=["minimize"] * len(study.file.objectives),
                load_if_exists=True,
            )
        except (SQLAlchemyError, ImportError, RuntimeError, ValueError) as error:
            hint = "check `--storage`" if storage else "move study.db away, or give another `--out`"
            notes = str(error).splitlines()[:1]
            raise InputError("cannot open the study's database", where, notes=notes, hint=hint) from None
        _check_unchanged(study, stored, folder)
        yield Records(study, stored)


def _check_unchanged(study: Study, stored: optuna.Study, folder: Path) -> None:
    now = study.fingerprint | {"the database's format": str(FORMAT)}
    # A study that never got past its base machine has nothing to lose, and may be mended.
    if not stored.get_trials(deepcopy=False) and len(stored.directions) == len(study.file.objectives):
        stored.set_user_attr("base", None)
        stored.set_user_attr("fingerprint", now)
        with warnings.catch_warnings(action="ignore"):
            stored.set_metric_names(list(study.file.objectives))
    before = stored.user_attrs.get("fingerprint", {})
    changed = [name for name in now | before if now.get(name) != before.get(name)]
    if changed == [BASE_MACHINE] and study.file.base in presets():
        # Only an upgrade can have done this, and the user could not undo it.
        note = "note: the preset `%s` has changed since this study began. Its earlier trials keep their figures"
        logging.getLogger("tilewright").warning(note, study.file.base)
    elif changed:
        raise InputError(
            f"cannot resume the study in {folder}, since {changed[0]} has changed",
            study.document.locate((changed[0].strip("`"),)),
            hint="undo the change, or give another `--out`. To go on for longer, give `--trials`",
        )
