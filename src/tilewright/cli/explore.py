"""The `explore` command."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from tilewright.diagnostics import InputError, Location


def explore(
    file: Annotated[Path, typer.Argument(metavar="STUDY.toml")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the results (STUDY.results).")] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="In place of the study's budget.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="Local ones (one a core, up to 8).")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
    storage: Annotated[str | None, typer.Option(metavar="URL", help="Optuna's (study.db in the results).")] = None,
) -> None:
    """Search for the machines that run a workload best, or resume such a search."""
    from tilewright.explore.extra import require_extra

    require_extra()
    from tilewright.explore.study import read_study

    study, folder = read_study(file), out or file.with_suffix(".results")
    if scheduler and workers:
        raise InputError("`--workers` is for a local cluster", hint="leave it out, or leave out `--scheduler`")
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from tilewright.explore.cluster import open_cluster
    from tilewright.explore.records import open_records
    from tilewright.explore.results import front_table, write_results
    from tilewright.explore.search import search

    console, trials = Console(stderr=True, markup=False, highlight=False), trials or study.file.budget.trials
    workers = workers or min(len(os.sched_getaffinity(0)), 8)
    with open_records(study, folder, storage) as records:
        try:
            with (
                open_cluster(study.bundle, folder, scheduler, workers) as cluster,
                Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar,
            ):
                task = bar.add_task("", total=min(trials, study.space.size))

                def show() -> None:
                    done, text = len(records.designs), f"hypervolume {records.hypervolume:.4f}"
                    bar.update(task, completed=done, description=text)
                    if not console.is_terminal:
                        console.print(f"{done} trials, {text}")

                show()
                reason = search(records, cluster, trials, show)
        except KeyboardInterrupt:
            reason = "interrupted; run this again to resume"
        write_results(records, folder)
        designs, front = records.designs, records.front
        counts = ", ".join(f"{n} {status}" for status, n in Counter(each.outcome.status for each in designs).items())
        console.print(f"{len(designs)} of {study.space.size:,} designs tried ({counts}): {reason}", soft_wrap=True)
        if reason.startswith("interrupted"):
            raise typer.Exit(130)
        if not front:
            notes = [text for text, _ in Counter(each.outcome.reason for each in designs).most_common(3) if text]
            hint = f"see {folder / 'trials.csv'}; widen the space, loosen the constraints or give more `--trials`"
            raise InputError(
                "no design ran everything within the constraints", Location(str(file)), notes=notes, hint=hint
            )
        Console(width=None if sys.stdout.isatty() else 200).print(front_table(records))
        console.print(f"front.html, front.svg, the CSV files and machines/ are in {folder}", soft_wrap=True)
