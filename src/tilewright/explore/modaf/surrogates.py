"""The hybrid surrogate: a Gaussian process, a random forest and a deep ensemble, weighted by held-out error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cho_solve
from scipy.optimize import minimize
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel
from sklearn.neural_network import MLPRegressor

from tilewright.explore.modaf.cube import Array

Belief = tuple[Array, Array]
"""Means and variances, with a row for each point and a column for each outcome."""

_MOST_TUNED = 64
"""The trials on which a kernel's parameters are tuned, at a cost that grows with their cube."""
_MOST_FITTED = 400
_PRIOR_SPREAD = 1.2
_TREES, _NETWORKS = 12, 3


class Surrogate:
    """Models each column of `outcomes`."""

    def __init__(self, features: Array, outcomes: Array, random: np.random.Generator, *, hybrid: bool) -> None:
        features, outcomes = features[-_MOST_FITTED:], outcomes[-_MOST_FITTED:]
        self._centre = outcomes.mean(axis=0)
        self._scale = np.where(np.ptp(outcomes, axis=0), outcomes.std(axis=0), 1e-12)
        targets = (outcomes - self._centre) / self._scale
        self._processes = _Processes(features, targets, random)
        self._others = [kind(features, targets, random) for kind in (_Forest, _Ensemble)] if hybrid else []
        errors = np.array([model.errors for model in (self._processes, *self._others)]) + 1e-9
        self._weights = errors**-3 / (errors**-3).sum(axis=0)

    def predict(self, features: Array) -> Belief:
        mean, variance = np.zeros((2, len(features), len(self._centre)))
        for model, weights in zip((self._processes, *self._others), self._weights, strict=True):
            if weights.max() > 1e-3:
                own = model.predict(features)
                mean, variance = mean + weights * own[0], variance + weights * own[1]
        return self._centre + self._scale * mean, self._scale**2 * variance

    def assume(self, features: Array) -> None:
        """Take it that trials now running at these points will come out as predicted."""
        self._processes.assume(features)


class _Processes:
    def __init__(self, features: Array, targets: Array, random: np.random.Generator) -> None:
        self._models, errors = [], []
        some = random.permutation(len(features))[:_MOST_TUNED]
        for column in targets.T:
            kernel = ConstantKernel(1.0, (1e-3, 1e2)) * Matern(np.ones(features.shape[1]), (0.05, 50), nu=2.5)
            kernel += ConstantKernel(0.3, (1e-4, 1e2)) * DotProduct(1.0, "fixed") ** 2 + WhiteKernel(1e-3, (1e-6, 1))
            model = GaussianProcessRegressor(kernel, optimizer=_most_probable).fit(features[some] - 0.5, column[some])
            if len(some) < len(features):
                model = GaussianProcessRegressor(model.kernel_, optimizer=None).fit(features - 0.5, column)
            self._models.append(model)
            # Leave-one-out residuals, in closed form (Rasmussen and Williams, equation 5.12).
            errors.append(np.mean((model.alpha_ / np.diag(cho_solve((model.L_, True), np.eye(len(model.L_))))) ** 2))
        self.errors = np.array(errors)

    def predict(self, features: Array) -> Belief:
        means, deviations = zip(*(each.predict(features - 0.5, return_std=True) for each in self._models), strict=True)
        noise = np.array([model.kernel_.k2.k2.noise_level for model in self._models])
        return np.column_stack(means), np.maximum(np.column_stack(deviations) ** 2 - noise, 1e-12)

    def assume(self, features: Array) -> None:
        self._models = [
            GaussianProcessRegressor(model.kernel_, optimizer=None).fit(
                np.vstack([model.X_train_, features - 0.5]), np.append(model.y_train_, model.predict(features - 0.5))
            )
            for model in self._models
        ]


def _most_probable(objective: Callable[[Array], Any], start: Array, bounds: Array) -> tuple[Array, float]:
    """Tune a kernel under a wide log-normal prior about its first values, which keeps few trials from misleading it."""
    spread = np.append(np.full(len(start) - 1, _PRIOR_SPREAD), 4.0)

    def posterior(theta: Array) -> tuple[float, Array]:
        loss, gradient = objective(theta)
        return loss + np.sum(((theta - start) / spread) ** 2) / 2, gradient + (theta - start) / spread**2

    best = minimize(
        posterior, start, jac=True, method="L-BFGS-B", bounds=bounds.tolist(), options={"maxfun": 16, "ftol": 1e-3}
    )
    return best.x, best.fun


class _Committee:
    """Regressors that each saw part of the trials. They are judged on the rest, and their spread is the variance."""

    def __init__(self, members: list[Any], seen: list[Array], features: Array, targets: Array) -> None:
        self._members = members
        unseen = np.array([~np.isin(np.arange(len(features)), rows) for rows in seen])[:, :, None]
        judged = unseen.any(axis=(0, 2))
        guesses = (self._votes(features) * unseen).sum(axis=0)[judged] / unseen.sum(axis=0)[judged]
        self.errors = np.mean((guesses - targets[judged]) ** 2, axis=0) if judged.any() else np.ones(targets.shape[1])

    def _votes(self, features: Array) -> Array:
        return np.array([member.predict(features).reshape(len(features), -1) for member in self._members])

    def predict(self, features: Array) -> Belief:
        votes = self._votes(features)
        return votes.mean(axis=0), votes.var(axis=0)


class _Forest(_Committee):
    def __init__(self, features: Array, targets: Array, random: np.random.Generator) -> None:
        forest = RandomForestRegressor(_TREES, random_state=int(random.integers(1 << 31)))
        forest.fit(features, _flat_if_single(targets))
        super().__init__(forest.estimators_, forest.estimators_samples_, features, targets)


class _Ensemble(_Committee):
    def __init__(self, features: Array, targets: Array, random: np.random.Generator) -> None:
        order = random.permutation(len(features))
        seen = [np.delete(order, np.s_[fold :: 2 * _NETWORKS]) for fold in range(_NETWORKS)]
        networks = [
            MLPRegressor(
                hidden_layer_sizes=(16, 16), solver="lbfgs", alpha=1e-2, max_iter=30, random_state=int(seed)
            ).fit(features[rows], _flat_if_single(targets[rows]))
            for rows, seed in zip(seen, random.integers(1 << 31, size=_NETWORKS), strict=True)
        ]
        super().__init__(networks, seen, features, targets)


def _flat_if_single(targets: Array) -> Array:
    return targets[:, 0] if targets.shape[1] == 1 else targets
