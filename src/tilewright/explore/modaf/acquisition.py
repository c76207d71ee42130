"""What a trial is worth: the hypervolume that it would add, on average (EHVI) or if it went well (UCB)."""

from __future__ import annotations

import moocore
import numpy as np
from optuna._hypervolume import get_non_dominated_box_bounds
from scipy.special import ndtr

from tilewright.explore.modaf.cube import Array

_MOST_POINTS = {4: 24, 5: 12}
"""By the number of objectives. The boxes around a front multiply with each, so a large front is thinned."""


def ranks_of(losses: Array) -> Array:
    """0 for the front, 1 for the front of the rest, and so on."""
    if losses.shape[1] == 1:
        return np.unique(losses[:, 0], return_inverse=True)[1]
    ranks = moocore.pareto_rank(np.minimum(losses, np.finfo(float).max))
    return np.asarray(ranks - ranks.min())


def reference_point(losses: Array) -> Array:
    """Far enough beyond the front that its ends count, however poor the worst trial was."""
    # A point that wins on one objective by a hair does not stretch the front in the others.
    coarse = np.round((losses - losses.min(axis=0)) / np.maximum(np.ptp(losses, axis=0), 1e-300) * 200)
    edge = np.maximum(losses[ranks_of(coarse) == 0].max(axis=0), np.quantile(losses, 0.9, axis=0))
    return np.asarray(edge + 0.1 * np.maximum(edge - losses.min(axis=0), 1e-12))


class Gain:
    """The region that no trial dominates yet, in boxes, over each of which an expectation has a closed form."""

    def __init__(self, losses: Array, reference: Array) -> None:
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
            below = _shortfall(edges, mean[:, [column]], np.maximum(deviation[:, [column]], 1e-150))
            lower, upper = places.reshape(2, -1)
            volumes *= np.maximum(below[:, upper] - below[:, lower], 0)
        return np.asarray(volumes.sum(axis=1))

    def optimistic(self, mean: Array, deviation: Array, beta: float) -> Array:
        return self.expected(mean - beta * deviation, np.zeros_like(mean))


def _shortfall(edges: Array, mean: Array, deviation: Array) -> Array:
    """The expectation of max(edge - loss, 0)."""
    gaps = np.where(finite := np.isfinite(edges), edges, 0) - mean
    z = np.clip(gaps / deviation, -40, 40)
    return np.asarray(finite * (gaps * ndtr(z) + deviation * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)))
