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

from benchmarks.explore.problems import NAMES, Problem, problem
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


def report(curves: dict[str, dict[str, np.ndarray]], half: int) -> None:
    """`curves` has a row for each seed, by problem and sampler."""
    print(f"| Problem | {' | '.join(PEERS)} | MoDAF | MoDAF at {half} | Evaluations to match | Seeds that match |")
    print("|---" * (len(PEERS) + 5) + "|")
    for name, runs in curves.items():
        finals, ours = [np.median(runs[each][:, -1]) for each in PEERS], np.median(runs["MoDAF"], axis=0)
        reached, target = np.flatnonzero(ours >= max(finals)), max(finals)
        cells = [f"{each:.4f}" for each in (*finals, ours[-1], ours[half - 1])]
        cells += [str(reached[0] + 1) if len(reached) else "never", str((runs["MoDAF"][:, half - 1] >= target).sum())]
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nAfter {half} evaluations, with the seeds in which all three ideas do better and worse:\n")
    print(f"| Problem | All three | {' | '.join(ABLATIONS)} |\n" + "|---" * (len(ABLATIONS) + 2) + "|")
    for name, runs in curves.items():
        ours, others = runs["MoDAF"][:, half - 1], [runs[each][:, -1] for each in ABLATIONS]
        cells = [f"{np.median(each):.4f} ({(ours > each).sum()}:{(ours < each).sum()})" for each in others]
        print(f"| {name} | {np.median(ours):.4f} | {' | '.join(cells)} |")


def plot(curves: dict[str, dict[str, np.ndarray]], half: int, path: Path) -> None:
    """Medians, with the middle half of the seeds shaded."""
    figure = Figure((3.2 * len(curves), 3.2), layout="constrained")
    for place, (name, runs) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), place, title=name, xlabel="evaluations")
        for label, rows in runs.items():
            (low, median, high), counts = np.quantile(rows, [0.25, 0.5, 0.75], axis=0), np.arange(rows.shape[1]) + 1
            (line,) = axes.plot(counts, median, ":" if label in ABLATIONS else "-", label=label)
            if label not in ABLATIONS:
                axes.fill_between(counts, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.axvline(half, color="0.8", zorder=0)
    figure.axes[0].set_ylabel("hypervolume")
    figure.axes[-1].legend(fontsize=8)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--evaluations", type=int, default=64, help="the ablations get half as many")
    parser.add_argument("--problems", nargs="+", choices=NAMES, default=NAMES)
    arguments, curves = parser.parse_args(), dict[str, dict[str, np.ndarray]]()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    half = arguments.evaluations // 2
    for name in arguments.problems:
        task, curves[name] = problem(name, arguments.folder), {}
        for label, sampler in SAMPLERS.items():
            count = half if label in ABLATIONS else arguments.evaluations
            files = [arguments.folder / f"{name}-{label}-{count}-{seed}.json" for seed in range(arguments.seeds)]
            for seed, file in enumerate(files):
                if not file.exists():
                    file.write_text(json.dumps(curve(task, sampler(seed), count)))
            curves[name][label] = np.array([json.loads(file.read_text()) for file in files])
    report(curves, half)
    plot(curves, half, arguments.folder / "samplers.svg")
    print(f"\nA suggestion at 200 trials takes {suggestion_seconds():.2f} s of CPU.")


if __name__ == "__main__":
    main()
