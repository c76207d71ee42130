"""Fitting a machine's fields to measurements."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.optimize import least_squares

from benchmarks.silicon.cases import Case, by_group
from tilewright.machine.mesh import Mesh


def fit(machine: Mesh, fields: Sequence[str], cases: Sequence[Case]) -> Mesh:
    """Change fields such as `noc.hop_cycles` to bring the errors down. Each group of cases weighs the same."""
    groups = by_group(cases).values()
    start = np.array([value_of(machine, field) for field in fields])

    def changed(logs: np.ndarray) -> Mesh:
        result = machine
        for field, value in zip(fields, start * np.exp(logs), strict=True):
            rounded = float(f"{min(value, 1) if field == 'sustained_clock' else value:.3g}")
            result = result.changed(reduce(lambda inner, key: {key: inner}, reversed(field.split(".")), rounded))
        return result

    def residuals(logs: np.ndarray) -> np.ndarray:
        trial = changed(logs)
        errors = [np.array([case.error(trial) for case in group]) for group in groups]
        # Beyond 5% an error counts in proportion, not squared, as the measurements have outliers.
        return np.concatenate([e / (e**2 + 0.05**2) ** 0.25 / np.sqrt(len(e)) for e in errors])

    def slopes(logs: np.ndarray) -> np.ndarray:
        # Simulated time is rough on a small scale, so the steps are wide.
        here = residuals(logs)
        return np.stack([(residuals(logs + step) - here) / step.sum() for step in -0.04 * np.eye(len(logs))], axis=1)

    return changed(least_squares(residuals, np.zeros(len(fields)), slopes, max_nfev=12, ftol=1e-3, xtol=1e-2).x)


def value_of(machine: Mesh, field: str) -> float:
    return reduce(lambda table, key: table[key], field.split("."), machine.model_dump())
