"""What the samplers are compared on: three standard problems, and two studies whose evaluations are memoised."""

from __future__ import annotations

import atexit
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution

from tilewright.explore.process import TrialProcess
from tilewright.explore.study import read_study


@dataclass(frozen=True)
class Problem:
    distributions: dict[str, BaseDistribution]
    losses: Callable[[Mapping[str, Any]], Sequence[float]]
    """Infinite for a design that does not map."""
    reference: Sequence[float]
    """Of the hypervolume. No sampler is told it."""
    can_fail: bool = False


def zdt1(x: np.ndarray) -> list[float]:
    g = 1 + 9 * x[1:].mean()
    return [x[0], g - math.sqrt(x[0] * g)]


def dtlz2(x: np.ndarray) -> list[float]:
    radius, angle = 1 + ((x[1:] - 0.5) ** 2).sum(), x[0] * math.pi / 2
    return [radius * math.cos(angle), radius * math.sin(angle)]


def branin_currin(x: np.ndarray) -> list[float]:
    u, v, (a, b) = 15 * x[0] - 5, 15 * x[1], x
    branin = (v - 5.1 * (u / 2 / math.pi) ** 2 + 5 * u / math.pi - 6) ** 2 + 10 * (1 - 1 / 8 / math.pi) * math.cos(u)
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return [branin + 10, (1 - math.exp(-1 / max(2 * b, 1e-12))) * float(ratio)]


STANDARD = {
    "zdt1": (zdt1, 6, (1.1, 1.1)),
    "dtlz2": (dtlz2, 6, (1.1, 1.1)),
    "branin-currin": (branin_currin, 2, (18, 6)),
}
NAMES = (*STANDARD, "mesh", "cgra")


def problem(name: str, folder: Path) -> Problem:
    if name not in STANDARD:
        return _study(Path(__file__).with_name(f"{name}.toml"), folder / f"{name}-designs.jsonl")
    function, size, reference = STANDARD[name]
    space: dict[str, BaseDistribution] = {f"x{place}": FloatDistribution(0, 1) for place in range(size)}
    return Problem(space, lambda params: function(np.array([params[name] for name in space])), reference)


def _study(file: Path, memo: Path) -> Problem:
    """The reference is the one that `tilewright explore` shows its progress by: twice the base machine's figures."""
    study = read_study(file)
    atexit.register((process := TrialProcess(study.bundle)).close)
    known: dict[str, list[float]] = dict(map(json.loads, memo.read_text().splitlines())) if memo.exists() else {}

    def losses(settings: Mapping[str, Any]) -> list[float]:
        if (key := json.dumps(settings)) not in known:
            outcome = process.evaluate(study.space.machine(settings), 900)
            assert outcome.status in ("mapped", "unmapped"), outcome.reason
            known[key] = [outcome.figures[name] if outcome.figures else math.inf for name in study.file.objectives]
            with memo.open("a") as stream:
                print(json.dumps([key, known[key]]), file=stream)
        return known[key]

    reference = [2 * each for each in losses(study.space.base_settings)]
    return Problem(study.space.distributions, lambda params: losses(study.space.settings(params)), reference, True)
