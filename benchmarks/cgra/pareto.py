"""The Pareto search against Optuna's NSGA-II, on PolyBench's deep nests: `python -m benchmarks.cgra.pareto FOLDER`.

Both ask the same model about the same space: the legal orders, and each loop's unrolling factors. NSGA-II runs until it
has our front's hypervolume, or has had its trials. A point that it repeats is looked up, and counts as no evaluation.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from statistics import geometric_mean

import moocore
import numpy as np
import optuna

from benchmarks.cgra.device import loops_of
from benchmarks.polybench import programs
from tilewright.cgra.features import EVERY_FEATURE
from tilewright.cgra.netlist import netlist_of
from tilewright.cgra.transform.model import Model
from tilewright.cgra.transform.pareto import explore, factors_of, front, orders_of
from tilewright.cgra.transform.structures import bands_in, structures_of
from tilewright.machine.files import load_fabric

_POPULATION = 20
_NEARLY = 0.99


def hypervolume(estimates, worst):
    """Of the logarithms, so that halving either figure counts alike anywhere."""
    points = np.log([(each.array_cycles, each.dma_cycles) for each in front(estimates)]).reshape(-1, 2)
    return moocore.hypervolume(points, ref=np.log(worst)) if len(points) else 0.0


def nsga(model, goal, worst, seed, trials):
    """The seconds and the evaluations until it reaches a hypervolume, and the one that it reached."""
    orders, choices = orders_of(model, EVERY_FEATURE), [factors_of(model, n) for n in range(len(model.band.loops))]
    sampler = optuna.samplers.NSGAIISampler(population_size=_POPULATION, seed=seed)
    study = optuna.create_study(directions=["minimize"] * 2, sampler=sampler)
    found, seconds, volume = [], 0.0, 0.0
    while len(study.get_trials(deepcopy=False)) < trials and volume < goal:
        start, trial = time.process_time(), study.ask()
        order = orders[trial.suggest_categorical("order", range(len(orders)))]
        factors = tuple(some[trial.suggest_int(f"loop{n}", 0, len(some) - 1)] for n, some in enumerate(choices))
        each = model.estimate(order, factors)
        # What the array cannot hold is the worse the larger it is, which leads the population back.
        study.tell(
            trial, (each.array_cycles, each.dma_cycles) if each else np.multiply(worst, np.prod(factors)).tolist()
        )
        seconds += time.process_time() - start
        if each:
            found = front([*found, each])
            volume = hypervolume(found, worst)
    return seconds, model.evaluations, volume


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="PolyBench's top folder")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run just these programs")
    options, netlist, rows = parser.parse_args(), netlist_of(load_fabric("fusion-fp")), []
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"{'':16}{'ours: ms':>9}{'points':>7}{'NSGA-II: ms':>12}{'points':>7}{'its hypervolume over ours':>27}")
    for name, source in programs(options.folder, "SMALL").items():
        if name not in (options.only or [name]):
            continue
        *_, distributed = structures_of(loops_of(source), EVERY_FEATURE)
        bands = [(band, means) for band, means in bands_in(distributed, {}) if not band.around]
        band, means = max(bands, key=lambda each: np.prod(each[1]), default=(None, ()))
        if len(means) < 3:
            continue
        model = Model(band, means, netlist, EVERY_FEATURE)
        start, found = time.process_time(), explore(model, EVERY_FEATURE)
        seconds = time.process_time() - start
        if not found:
            continue
        worst = 1.1 * model.plain_cycles(), 2 * max(each.dma_cycles for each in front(found))
        ours = hypervolume(found, worst)
        runs = [
            nsga(Model(band, means, netlist, EVERY_FEATURE), _NEARLY * ours, worst, seed, options.trials)
            for seed in range(options.seeds)
        ]
        theirs, points, volume = np.median(runs, axis=0)
        rows.append((theirs / seconds, points / model.evaluations, volume / ours))
        print(
            f"{name:16}{1e3 * seconds:9.0f}{model.evaluations:7}{1e3 * theirs:12.0f}{points:7.0f}{volume / ours:27.3f}",
            flush=True,
        )
    times, points, volumes = map(geometric_mean, zip(*rows, strict=True))
    print(f"NSGA-II: {times:.1f}x the CPU time, {points:.1f}x the evaluations, {volumes:.3f} of the hypervolume")


if __name__ == "__main__":
    main()
