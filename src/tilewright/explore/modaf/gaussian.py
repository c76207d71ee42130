"""The Gaussian process of one outcome: scikit-learn's regressor, with a kernel and a prior that suit few trials."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import block_diag, cho_solve
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel

from tilewright.explore.modaf.cube import Array

_LOG_BOUNDS = (-16.0, 9.0)


class Process:
    """Making one tunes its kernel, at a cost that grows with the cube of the trials."""

    def __init__(self, features: Array, values: Array) -> None:
        self._centre, self._scale = values.mean(), values.std() if np.ptp(values) else 1e-12
        self._model = GaussianProcessRegressor(SumKernel(_prior(features.shape[1])[0]), optimizer=_most_probable)
        self._model.fit(features, (values - self._centre) / self._scale)
        self.evidence = float(self._model.log_marginal_likelihood_value_ - len(values) * np.log(self._scale))
        """The log of the values' probability density."""

    def add(self, features: Array, values: Array) -> None:
        """Learn from further trials, with the kernel as it is."""
        old, targets = self._model, (values - self._centre) / self._scale
        self._model = GaussianProcessRegressor(old.kernel_, optimizer=None)
        self._model.fit(np.vstack([old.X_train_, features]), np.append(old.y_train_, targets))

    def predict(self, features: Array) -> tuple[Array, Array]:
        """Means and variances."""
        mean, deviation = self._model.predict(features, return_std=True)
        return self._centre + self._scale * mean, (self._scale * deviation) ** 2

    def held_out_error(self) -> float:
        """The mean square of leave-one-out residuals, in closed form (Rasmussen and Williams, equation 5.12)."""
        precisions = np.diag(cho_solve((self._model.L_, True), np.eye(len(self._model.L_))))
        return float(np.mean((self._scale * self._model.alpha_ / precisions) ** 2))


class SumKernel(Kernel):  # type: ignore[misc]
    """A constant, a smooth curve in each feature alone, a Matérn 5/2 surface over them all, and noise.

    Much of a design's cost is a sum over its fields, and a sum is learnt from a few trials for each field, where a
    surface needs exponentially many. `theta` holds the logs of: the surface's length along each feature, each curve's
    variance, the surface's variance, the curves' length, and the noise.
    """

    theta: Array = np.empty(0)  # In place of the library's property, which inspects the class at every use.

    def __init__(self, theta: Array) -> None:
        self.theta = theta

    def __sklearn_clone__(self) -> SumKernel:
        return SumKernel(self.theta)

    @property
    def bounds(self) -> Array:
        return np.tile(_LOG_BOUNDS, (len(self.theta), 1))

    def is_stationary(self) -> bool:
        return True

    def diag(self, points: Array) -> Array:
        """Without the noise: it stands for roughness that a further trial would not explain."""
        return np.full(len(points), 1 + np.exp(self.theta[points.shape[1] : -2]).sum())

    def __call__(self, points: Array, others: Array | None = None, eval_gradient: bool = False) -> Any:
        sizes = np.exp(self.theta)
        (lengths, heights), (height, length, noise) = sizes[:-3].reshape(2, -1), sizes[-3:]
        squares = (points[:, None] - (points if others is None else others)) ** 2
        radius = np.sqrt(squares @ (5 / lengths**2))
        decay = height * np.exp(-radius)
        surface, curves = (1 + radius + radius**2 / 3) * decay, np.exp(squares * (-0.5 / length**2))
        noises = noise * np.eye(len(points)) if others is None else 0.0
        covariance = 1 + surface + curves @ heights + noises
        if not eval_gradient:
            return covariance
        by_lengths = (5 / 3 * (1 + radius) * decay)[..., None] * squares / lengths**2
        by_length = (curves * squares) @ heights / length**2
        return covariance, np.dstack([by_lengths, curves * heights, surface, by_length, noises])


@cache
def _prior(size: int) -> tuple[Array, Array]:
    """The mean of a normal prior on `theta`, and the root of its covariance.

    The features' lengths are correlated, as are their variances, so what trials show of some is expected of the rest.
    """
    mean = np.log([*[np.sqrt(size) / 2] * size, *[2 / size] * size, 0.5, 0.7, 1e-3])
    return mean, np.linalg.cholesky(block_diag(np.eye(size) + 0.5, 4 * np.eye(size) + 4, [4.0], [0.5], [9.0]))


def _most_probable(objective: Callable[[Array], Any], start: Array, bounds: Array) -> tuple[Array, float]:
    """Searches in units of the prior's spread, where a few steps are enough."""
    mean, root = _prior((len(start) - 3) // 2)

    def posterior(steps: Array) -> tuple[float, Array]:
        loss, gradient = objective(np.clip(mean + root @ steps, *bounds.T))
        return loss + steps @ steps / 2, root.T @ gradient + steps

    best = minimize(posterior, np.zeros(len(mean)), jac=True, method="L-BFGS-B", options={"maxfun": 25, "ftol": 1e-3})
    return np.clip(mean + root @ best.x, *bounds.T), best.fun
