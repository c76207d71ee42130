"""Fitting a machine's fields to measurements, and the errors on measurements that a fit has not seen."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from benchmarks.silicon.cases import Case
from tilewright.machine.mesh import Mesh

_STEP = 0.15
"""Simulated time is rough on a small scale, so slopes are taken over a wide step."""
_DAMPINGS = (1e-5, 1e-4, 1e-3)
_LONGEST_MOVE = 0.7


def value_of(machine: Mesh, field: str) -> float:
    return reduce(lambda table, key: table[key], field.split("."), machine.model_dump())


def scaled(machine: Mesh, fields: Sequence[str], logs: Sequence[float]) -> Mesh:
    """Multiply each field by the exponential of its log, to three figures and within the field's limits."""
    limits = dict.fromkeys(("sustained_clock", "dram.turnaround_share"), 1.0)
    limits["dram.sustained_gb_per_s"] = machine.dram.datasheet_gb_per_s
    for field, log in zip(fields, logs, strict=True):
        value = float(f"{min(value_of(machine, field) * np.exp(log), limits.get(field, np.inf)):.3g}")
        machine = with_value(machine, field, value)
    return machine


def with_value(machine: Mesh, field: str, value: float) -> Mesh:
    return machine.changed(reduce(lambda inner, key: {key: inner}, reversed(field.split(".")), value))


def errors_of(machine: Mesh, cases: Sequence[Case]) -> np.ndarray:
    return np.array([case.error(machine) for case in cases])


def fit(machine: Mesh, fields: Sequence[str], cases: Sequence[Case], rounds: int = 4) -> Mesh:
    """Change fields such as `noc.hop_cycles` to bring the squared errors down, by Levenberg and Marquardt's method."""
    cases = [case for case in cases if case.is_for_fitting]
    errors = errors_of(machine, cases)
    for _ in range(rounds):
        slopes = _slopes(machine, fields, cases, errors)
        trials = [scaled(machine, fields, _move(slopes, errors, damping)) for damping in _DAMPINGS]
        trial, after = min(((trial, errors_of(trial, cases)) for trial in trials), key=lambda pair: pair[1] @ pair[1])
        if after @ after > 0.99 * errors @ errors:
            break
        machine, errors = trial, after
    return machine


def cross_validate(machine: Mesh, fields: Sequence[str], cases: Sequence[Case], folds: int) -> np.ndarray:
    """Each case's error under a fit, started from `machine`, to only those cases whose shapes are in other folds.

    The shapes are dealt to the folds in order of size.
    """
    shapes = sorted({case.shape for case in cases}, key=lambda shape: (math.prod(shape), shape))
    fold_of, errors = np.array([shapes.index(case.shape) % folds for case in cases]), np.empty(len(cases))
    for fold in set(fold_of):
        seen = [case for case, own in zip(cases, fold_of, strict=True) if own != fold]
        unseen = [case for case, own in zip(cases, fold_of, strict=True) if own == fold]
        errors[fold_of == fold] = errors_of(fit(machine, fields, seen), unseen)
    return errors


def _slopes(machine: Mesh, fields: Sequence[str], cases: Sequence[Case], errors: np.ndarray) -> np.ndarray:
    nearby = (errors_of(scaled(machine, [field], [-_STEP]), cases) for field in fields)
    return np.stack([(errors - other) / _STEP for other in nearby], axis=1)


def _move(slopes: np.ndarray, errors: np.ndarray, damping: float) -> np.ndarray:
    curvature = slopes.T @ slopes + damping * len(errors) * np.eye(slopes.shape[1])
    return np.clip(np.linalg.solve(curvature, -slopes.T @ errors), -_LONGEST_MOVE, _LONGEST_MOVE)
