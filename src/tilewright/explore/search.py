"""The search: keep every worker busy with the sampler's next design until the budget is spent."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import optuna
from distributed import Future

from tilewright.diagnostics import InputError
from tilewright.explore.cluster import Cluster
from tilewright.explore.outcome import Outcome
from tilewright.explore.records import Records

_FIRST_RUN_SECONDS = 900
"""Added to the base machine's time limit: the first run on a computer compiles our own hot loops."""


def search(records: Records, cluster: Cluster, trials: int, progress: Callable[[], None]) -> str:
    """Returns why it stopped. `progress` is called after each trial."""
    space, budget = records.study.space, records.study.file.budget
    deadline = time.monotonic() + 60 * (budget.minutes or math.inf)
    if records.base is None:
        _try_base(records, cluster)
    running: dict[Future, optuna.Trial] = {}
    backlog, done = records.interrupted(), len(records.designs)

    def finish(trial: optuna.Trial, outcome: Outcome) -> None:
        nonlocal done
        records.tell(trial, outcome)
        done += 1
        progress()

    while True:
        slots = cluster.slots()
        while len(running) < slots and done + len(running) < min(trials, space.size) and time.monotonic() < deadline:
            trial = backlog.pop(0) if backlog else records.stored.ask(space.distributions)
            try:
                machine = space.machine(space.settings(trial.params))
            except InputError as error:
                finish(trial, Outcome(status="unmapped", reason=error.message))
            else:
                running[cluster.submit(machine, budget.trial_seconds)] = trial
        if not running:
            break
        for future, outcome in cluster.finished(running):
            finish(running.pop(future), outcome)
    if done >= space.size:
        return "the space has no more designs"
    return "the budget of trials is spent" if done >= trials else "the budget of minutes is spent"


def _try_base(records: Records, cluster: Cluster) -> None:
    """It is the yardstick, and shows up a workload that no machine could run before any trial is spent on it."""
    study = records.study
    future = cluster.submit(study.space.base, study.file.budget.trial_seconds + _FIRST_RUN_SECONDS)
    while cluster.slots() and not (finished := cluster.finished([future])):
        pass
    outcome = finished[0][1]
    if outcome.status in ("faulty", "lost"):
        path: tuple[str | int, ...] = ("workloads",)
        field, hint = "workloads", "try it with `tilewright plan`, and list what it reads in `data`"
        if outcome.workload is not None:
            path, field = ("workloads", outcome.workload, "file"), f"workloads[{outcome.workload}]"
        elif outcome.status == "faulty":
            path, field = ("model", "script"), "model.script"
            hint = "define `revise(machine, launches, figures)`, and return a dict of figures"
        raise InputError(
            f"`{field}` failed on the base machine: {outcome.reason}", study.document.locate(path), hint=hint
        )
    records.set_base(outcome)
    if params := study.space.params(study.space.base_settings):
        records.stored.enqueue_trial(dict(params), skip_if_exists=True)
