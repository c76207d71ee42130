"""What a search's candidates may really take, given the times of those that have been simulated.

The cost model errs alike on plans that are alike. Its error, as a logarithm, is taken to be a Gaussian process over
the plans' traits, and the next plan to simulate is the one with the greatest expected improvement (Jones, Schonlau and
Welch, 1998). The constants are those under which the errors on the `fitting` shapes are likeliest, rounded.
"""

from __future__ import annotations

import math

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.mesh.planner import records as r
from tilewright.mesh.planner.search import Candidate, Search

_POOL = 400
_BIAS, _ERROR, _COMMON_ERROR, _OWN_ERROR = 0.02, 0.075, 0.017, 0.014
"""The mean error, and the deviations of what like plans share, of what all share, and of the rest."""
_SURE_OF_COMPUTE = 0.3
"""The share of the error that goes if a plan spends all its time computing."""
_GENES = {r.BALANCED: 0.85, r.STAGGERED: 0.4, r.LAYOUT: 0.2}
_LOAD_GENES = {r.SHARE: 0.3, r.PROCESSOR: 0.4, r.SENDER: 0.4, r.DEPTH: 0.12, r.KEEP: 0.4}
_CORES, _BLOCKS, _TRIPS = 0.2, 0.35, 0.65
"""How fast likeness decays where plans differ in a trait. The loads share their weights, and so do the axes."""


class Belief:
    def __init__(self, search: Search) -> None:
        self.search = search
        self._rows, self._estimates = search.ranked(_POOL)
        self._traits, self._weights = _traits(search, self._rows)
        cycles, computing = self._estimates["cycles"], self._estimates["computing"] + search.space.machine.launch_cycles
        self._means, self._floors = np.log(cycles) + _BIAS, np.log(np.minimum(computing, cycles))
        self._room = self._means - self._floors
        self._scales = 1 - _SURE_OF_COMPUTE * np.minimum(computing / cycles, 1) ** 2
        self._variances = self._scales**2 * (_ERROR**2 + _COMMON_ERROR**2 + _OWN_ERROR**2)
        self._explained = np.empty((0, len(cycles)))
        self._is_open = np.ones(len(cycles), np.bool_)

    def most_promising(self, cycles: float | None) -> tuple[float, int]:
        """The share that a candidate is expected to take off a time, and its place. With none, the model's best."""
        if not self._is_open.any():
            return -math.inf, 0
        if cycles is None:
            return 1 / self._estimates["cycles"][place := int(self._is_open.argmax())], place
        # No overlap hides the computation, so whatever a plan might gain beyond that does not count.
        floors = np.minimum(self._floors, self._means - self._room)
        gains = self._gains(math.log(cycles)) - self._gains(np.minimum(floors, math.log(cycles)))
        gains[~self._is_open] = -math.inf
        return float(gains.max()), int(gains.argmax())

    def take(self, place: int) -> Candidate:
        self._is_open[place] = False
        return self.search.candidate(self._rows[place], self._estimates[place])

    def observe(self, place: int, cycles: float) -> None:
        likeness = np.exp(-((self._traits != self._traits[place]) @ self._weights))
        covariances = self._scales * self._scales[place] * (_ERROR**2 * likeness + _COMMON_ERROR**2)
        deviation = math.sqrt(self._variances[place])
        column = (covariances - self._explained[:, place] @ self._explained) / deviation
        self._means += column * (math.log(cycles) - self._means[place]) / deviation
        self._variances -= column**2
        self._explained = np.vstack([self._explained, column])

    def _gains(self, level: float | Array) -> Array:
        """The mean shortfall of each time below a level. A logistic curve stands for the normal one."""
        widths = np.sqrt(self._variances) / 1.7
        gains: Array = widths * np.logaddexp(0, (level - self._means) / widths)
        return gains


def _traits(search: Search, rows: Array) -> tuple[Array, Array]:
    """A row for each plan, and a weight for each column."""
    space, loads = search.space, np.array([*search.space.load_genes.values()], int)
    cores = space.factors[rows[:, r.LAYOUT]].prod(axis=1)
    blocks = rows[:, r.BLOCKS : r.BLOCKS + len(space.axes)]
    trips = -(-np.array([*space.sizes.values()], int) // (blocks * cores))
    parts = [(cores, _CORES), (blocks, _BLOCKS), (trips, _TRIPS)]
    parts += [(rows[:, [gene]], weight) for gene, weight in _GENES.items()]
    parts += [(rows[:, loads + gene], weight) for gene, weight in _LOAD_GENES.items()]
    weights = [weight / table.shape[1] for table, weight in parts for _ in table.T]
    return np.hstack([table for table, _ in parts]), np.array(weights)
