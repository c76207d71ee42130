"""What a trial is worth: the hypervolume that it would add, on average (EHVI) or if it went well (UCB)."""

from __future__ import annotations

import moocore
import numpy as np
from optuna._hypervolume import get_non_dominated_box_bounds
from scipy.special import ndtr

from tilewright.explore.modaf.cube import Array

_MOST_POINTS = {4: 24, 5: 12}
"""By the number of objectives. The boxes around a front multiply with each, so a large front is thinned."""
_ROOT = 1 / 3
"""A loss that is modelled by its log is judged by this power of it. Judged as it is, a few designs that are a hundred
times too slow would make every gain among the fast ones look like none. By its log, a tail towards 0 has no end."""
_BELOW_ZERO = 0.02
"""What a gain keeps of its worth below 0, where a loss has twice been 0 and never less, as errors and counts are."""


def ranks_of(losses: Array) -> Array:
    """0 for the front, 1 for the front of the rest, and so on."""
    if losses.shape[1] == 1:
        return np.unique(losses[:, 0], return_inverse=True)[1]
    ranks = moocore.pareto_rank(np.minimum(losses, np.finfo(float).max))
    return np.asarray(ranks - ranks.min())


def reference_point(losses: Array) -> Array:
    """Beyond the worst trial. One that followed the front would close in on whichever part was found first."""
    return np.asarray(losses.max(axis=0) + 0.1 * np.maximum(np.ptp(losses, axis=0), 1e-12))


class Gain:
    """The region that no trial dominates yet, in boxes, over each of which an expectation has a closed form.

    Losses are on the surrogate's scale, which `signs` gives.
    """

    def __init__(self, losses: Array, reference: Array, signs: Array) -> None:
        zeros = np.abs(losses) <= 1e-9 * np.ptp(losses, axis=0)
        self._floored = (signs == 0) & (zeros.sum(axis=0) > 1) & (zeros | (losses > 0)).all(axis=0)
        self._powers = _ROOT * signs
        losses, count = np.minimum(losses, reference), len(reference)
        if count == 1:
            self._lower, self._upper = np.array([[-np.inf]]), losses.min(axis=0, keepdims=True)
            return
        front = moocore.filter_dominated(losses)
        if count > 3:
            shares = moocore.hv_contributions(front, ref=reference)
            front = front[np.argsort(-shares)[: _MOST_POINTS.get(count, 6)]]
        self._lower, self._upper = get_non_dominated_box_bounds(front, reference)

    def expected(self, mean: Array, deviation: Array) -> Array:
        """For independent normal losses."""
        volumes = np.ones((len(mean), len(self._lower)))
        for column in range(mean.shape[1]):
            edges, places = np.unique([self._lower[:, column], self._upper[:, column]], return_inverse=True)
            belief = mean[:, [column]], np.maximum(deviation[:, [column]], 1e-150), self._powers[column]
            below = _shortfall(edges, *belief)
            if self._floored[column]:
                below -= (1 - _BELOW_ZERO) * np.minimum(below, _shortfall(np.zeros(1), *belief))
            lower, upper = places.reshape(2, -1)
            volumes *= np.maximum(below[:, upper] - below[:, lower], 0)
        return np.asarray(volumes.sum(axis=1))

    def optimistic(self, mean: Array, deviation: Array, beta: float) -> Array:
        return self.expected(mean - beta * deviation, np.zeros_like(mean))


def _shortfall(edges: Array, mean: Array, deviation: Array, power: float) -> Array:
    """The expectation of max(u(edge) - u(loss), 0), where u(x) is exp(power * x) / power, or x if the power is 0."""
    edges = np.where(finite := np.isfinite(edges), edges, 0)
    z = np.clip((edges - mean) / deviation, -40, 1e9)
    if not power:
        return np.asarray(finite * ((edges - mean) * ndtr(z) + deviation * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)))
    partial_mean = np.exp(np.minimum(power * mean + (power * deviation) ** 2 / 2, 300)) * ndtr(z - power * deviation)
    return np.asarray(finite * (np.exp(power * edges) * ndtr(z) - partial_mean) / power)
