"""The hybrid surrogate: a Gaussian process, a random forest and a deep ensemble, weighted by held-out error."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.neural_network import MLPRegressor

from tilewright.explore.modaf.cube import Array
from tilewright.explore.modaf.gaussian import Process

Belief = tuple[Array, Array]
"""Means and variances, with a row for each point and a column for each outcome."""

_MOST_TUNED = 64
_MOST_FITTED = 400
_TREES, _NETWORKS = 12, 3


class Surrogate:
    """Models each column of `outcomes`. The first `losses` may be modelled, and so predicted, by their logarithms."""

    def __init__(
        self, features: Array, outcomes: Array, losses: int, random: np.random.Generator, *, hybrid: bool
    ) -> None:
        tuned, rest = np.split(random.permutation(len(features))[:_MOST_FITTED], [_MOST_TUNED])
        fits = [_likelier(features, column, tuned) for column in outcomes.T[:losses]]
        fits += [(Process(features[tuned], column[tuned]), 0) for column in outcomes.T[losses:]]
        self._processes, signs = zip(*fits, strict=True)
        self.signs = np.array(signs)
        """0 for an outcome that is modelled as it is. Otherwise its sign, and the model is of sign * log |outcome|."""
        values = self.scaled(outcomes)
        if len(rest):
            for process, column in zip(self._processes, values.T, strict=True):
                process.add(features[rest], column[rest])
        rows = np.append(tuned, rest)
        committees = [kind(features[rows], values[rows], random) for kind in (_Forest, _Ensemble)] if hybrid else []
        errors = np.array([[each.held_out_error() for each in self._processes], *(each.errors for each in committees)])
        weights = ((errors.min(axis=0) + 1e-300) / (errors + 1e-300)) ** 4
        # The processes always take part. A committee that would have no say is not worth asking.
        heard = weights[1:].max(axis=1) > 0.01
        self._committees = [each for each, has_say in zip(committees, heard, strict=True) if has_say]
        weights = weights[np.append(True, heard)]
        self._weights = (weights / weights.sum(axis=0))[:, None]

    def scaled(self, outcomes: Array) -> Array:
        logs = self.signs * np.log(np.where(self.signs, np.abs(outcomes), 1))
        return np.where(self.signs, logs, outcomes)

    def predict(self, features: Array) -> Belief:
        """The moments of the mixture, so that where the models disagree it is less sure than any of them."""
        own = np.stack([process.predict(features) for process in self._processes], axis=-1)
        means, variances = np.stack([own, *(each.predict(features) for each in self._committees)], axis=1)
        mean = (self._weights * means).sum(axis=0)
        return mean, (self._weights * (variances + (means - mean) ** 2)).sum(axis=0)

    def assume(self, features: Array) -> None:
        """Take it that trials now running at these points will come out as predicted."""
        for process in self._processes:
            process.add(features, process.predict(features)[0])


def _likelier(features: Array, values: Array, rows: Array) -> tuple[Process, int]:
    """A process of the values or, as suits times and areas, of their logs: whichever makes them more probable."""
    plain, sign = Process(features[rows], values[rows]), int(np.sign(values[0]))
    if np.ptp(values[rows]) and (sign * values).min() > 1e-9 * np.abs(values).max():
        logs = np.log(sign * values[rows])
        if (logged := Process(features[rows], sign * logs)).evidence - logs.sum() > plain.evidence:
            return logged, sign
    return plain, 0


class _Committee:
    """Regressors that each saw part of the trials. They are judged on the rest, and their spread is the variance."""

    def __init__(self, features: Array, values: Array, random: np.random.Generator) -> None:
        self._centre, self._scale = values.mean(axis=0), values.std(axis=0) + 1e-300
        targets = (values - self._centre) / self._scale
        self._members, seen = self._fit(features, targets[:, 0] if targets.shape[1] == 1 else targets, random)
        unseen = np.array([~np.isin(np.arange(len(features)), rows) for rows in seen])[:, :, None]
        judges = unseen.sum(axis=0)
        guesses = np.where(judges, (self._votes(features) * unseen).sum(axis=0) / np.maximum(judges, 1), self._centre)
        self.errors = np.mean((guesses - values) ** 2, axis=0)

    def _fit(self, features: Array, targets: Array, random: np.random.Generator) -> tuple[list[Any], list[Array]]:
        """The members, and the rows that each saw."""
        raise NotImplementedError

    def _votes(self, features: Array) -> Array:
        votes = np.array([member.predict(features).reshape(len(features), -1) for member in self._members])
        return np.asarray(self._centre + self._scale * votes)

    def predict(self, features: Array) -> Belief:
        votes = self._votes(features)
        return votes.mean(axis=0), votes.var(axis=0)


class _Forest(_Committee):
    def _fit(self, features: Array, targets: Array, random: np.random.Generator) -> tuple[list[Any], list[Array]]:
        forest = RandomForestRegressor(_TREES, random_state=int(random.integers(1 << 31))).fit(features, targets)
        return forest.estimators_, forest.estimators_samples_


class _Ensemble(_Committee):
    def _fit(self, features: Array, targets: Array, random: np.random.Generator) -> tuple[list[Any], list[Array]]:
        seen = [np.delete(np.arange(len(features)), np.s_[fold::_NETWORKS]) for fold in range(_NETWORKS)]
        networks = [
            MLPRegressor(
                hidden_layer_sizes=(16, 16), solver="lbfgs", alpha=1e-2, max_iter=30, random_state=int(seed)
            ).fit(features[rows], targets[rows])
            for rows, seed in zip(seen, random.integers(1 << 31, size=_NETWORKS), strict=True)
        ]
        return networks, seen
