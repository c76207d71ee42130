"""MoDAF beside Optuna's samplers, and with each of its ideas left out: `python -m benchmarks.explore.samplers DIR`.

Runs and evaluations are kept in DIR, so the command can be stopped, and run again with more seeds.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import moocore
import numpy as np
import optuna
from matplotlib import rc_context
from matplotlib.figure import Figure
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from threadpoolctl import threadpool_limits

from benchmarks.explore.problems import NAMES, STANDARD, Problem, problem
from tilewright import MoDAFSampler

PEERS: dict[str, Callable[[int], BaseSampler]] = {
    "NSGA-II": lambda seed: NSGAIISampler(seed=seed),
    "TPE": lambda seed: TPESampler(seed=seed),
    "GP": lambda seed: GPSampler(seed=seed),
}
ABLATIONS: dict[str, Callable[[int], BaseSampler]] = {
    "no partition": lambda seed: MoDAFSampler(seed=seed, partition=False),
    "no hybrid": lambda seed: MoDAFSampler(seed=seed, hybrid=False),
    "no UCB": lambda seed: MoDAFSampler(seed=seed, dual=False),
}
SAMPLERS = {**PEERS, "MoDAF": lambda seed: MoDAFSampler(seed=seed), **ABLATIONS}


def curve(task: Problem, sampler: BaseSampler, evaluations: int) -> list[float]:
    """The hypervolume after each evaluation, as a share of the box from zero to the reference."""
    study, shares, volumes = optuna.create_study(directions=["minimize"] * 2, sampler=sampler), [], []
    for _ in range(evaluations):
        trial = study.ask(task.distributions)
        losses = task.losses(trial.params)
        if task.can_fail:
            trial.set_constraint("maps", float(math.inf in losses))
        study.tell(trial, list(losses))
        shares.append(np.minimum(np.divide(losses, task.reference), 1))
        volumes.append(float(moocore.hypervolume(np.array(shares), ref=[1, 1])))
    return volumes


def suggestion_seconds(trials: int = 200) -> float:
    """The median CPU time of one, on DTLZ2."""
    task = problem("dtlz2", Path())
    study, times = optuna.create_study(directions=["minimize"] * 2, sampler=NSGAIISampler(seed=0)), []
    for number in range(trials + 5):
        study.sampler = MoDAFSampler(seed=0) if number == trials else study.sampler
        start, trial = time.process_time(), study.ask(task.distributions)
        times.append(time.process_time() - start)
        study.tell(trial, list(task.losses(trial.params)))
    return float(np.median(times[trials:]))


def report(medians: dict[str, dict[str, np.ndarray]], half: int, plot: Path) -> None:
    print(
        f"| Problem | {' | '.join(PEERS)} | MoDAF | Evaluations to match | MoDAF at {half} | {' | '.join(ABLATIONS)} |"
    )
    print("|---" * (len(SAMPLERS) + 3) + "|")
    figure = Figure((3.2 * len(medians), 3.2), layout="constrained")
    for place, (name, curves) in enumerate(medians.items(), 1):
        best = max(curves[peer][-1] for peer in PEERS)
        reached = np.flatnonzero(curves["MoDAF"] >= best - 1e-12)
        cells = [f"{curves[each][-1]:.4f}" for each in (*PEERS, "MoDAF")]
        cells.append(str(reached[0] + 1) if len(reached) else "not reached")
        cells += [f"{curves[each][half - 1]:.4f}" for each in ("MoDAF", *ABLATIONS)]
        print(f"| {name} | {' | '.join(cells)} |")
        axes = figure.add_subplot(1, len(medians), place, title=name, xlabel="evaluations")
        for label, values in curves.items():
            style = {"linestyle": ":", "linewidth": 1} if label in ABLATIONS else {}
            axes.plot(np.arange(1, len(values) + 1), values, label=label, **style)
        axes.axvline(half, color="0.8", zorder=0)
    figure.axes[0].set_ylabel("median hypervolume")
    figure.axes[-1].legend(fontsize=8)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(plot, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--study-seeds", type=int, help="for the mesh and CGRA studies, which cost more")
    parser.add_argument("--evaluations", type=int, default=100, help="the ablations get half as many")
    parser.add_argument("--problems", nargs="+", choices=NAMES, default=NAMES)
    arguments, medians = parser.parse_args(), {}
    arguments.folder.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    for name in arguments.problems:
        task, medians[name] = problem(name, arguments.folder), {}
        for label, sampler in SAMPLERS.items():
            count, curves = arguments.evaluations // (2 if label in ABLATIONS else 1), []
            for seed in range(arguments.seeds if name in STANDARD else arguments.study_seeds or arguments.seeds):
                if not (file := arguments.folder / f"{name}-{label}-{count}-{seed}.json").exists():
                    file.write_text(json.dumps(curve(task, sampler(seed), count)))
                curves.append(json.loads(file.read_text()))
            medians[name][label] = np.median(curves, axis=0)
    report(medians, arguments.evaluations // 2, arguments.folder / "samplers.svg")
    print(f"\nA suggestion at 200 trials takes {suggestion_seconds():.2f} s of CPU.")


if __name__ == "__main__":
    main()
