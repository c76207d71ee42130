"""An Optuna search space as points of the unit cube."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

Array = NDArray[Any]


class Cube:
    """A point has one coordinate for each parameter. Each value of a discrete one owns an interval of it."""

    def __init__(self, space: Mapping[str, BaseDistribution]) -> None:
        self.space = dict(space)
        self._axes = [_Axis(distribution) for distribution in space.values()]
        self.pitches = np.array([axis.step / (axis.high - axis.low + axis.step) for axis in self._axes])
        """How far apart each parameter's values are, on average."""

    def encode(self, params: Sequence[Mapping[str, Any]]) -> Array:
        columns = [
            axis.place(np.array([distribution.to_internal_repr(each[name]) for each in params], float))
            for axis, (name, distribution) in zip(self._axes, self.space.items(), strict=True)
        ]
        return np.column_stack(columns)

    def decode(self, point: Array) -> dict[str, Any]:
        return {
            name: distribution.to_external_repr(float(axis.value(place)))
            for axis, place, (name, distribution) in zip(self._axes, point, self.space.items(), strict=True)
        }

    def snap(self, points: Array) -> Array:
        """The nearest points that the space has."""
        return np.column_stack([axis.place(axis.value(each)) for axis, each in zip(self._axes, points.T, strict=True)])

    def features(self, points: Array) -> Array:
        """What the models see."""
        return np.column_stack([axis.features(each) for axis, each in zip(self._axes, points.T, strict=True)])


class _Axis:
    def __init__(self, distribution: BaseDistribution) -> None:
        self.choices = len(distribution.choices) if isinstance(distribution, CategoricalDistribution) else 0
        numeric = IntDistribution(0, self.choices - 1) if self.choices else distribution
        assert isinstance(numeric, IntDistribution | FloatDistribution)
        self.low, self.high, self.step, self.log = numeric.low, numeric.high, numeric.step or 0, numeric.log
        self.start, self.end = self._scaled(np.array([self.low - self.step / 2, self.high + self.step / 2]))

    def _scaled(self, values: Array) -> Array:
        return np.log(values) if self.log else values

    def place(self, values: Array) -> Array:
        return np.asarray((self._scaled(values) - self.start) / (self.end - self.start))

    def features(self, places: Array) -> Array:
        """Choices have no order, so three or more take a column each. Counts act by ratios, so they take logs."""
        if self.choices > 2:
            return np.asarray(np.eye(self.choices)[self.value(places).astype(int)] / np.sqrt(2))
        if self.step and self.low > 0:
            return np.asarray(np.log(self.value(places) / self.low) / np.log((self.high + self.step) / self.low))
        return places

    def value(self, places: Array) -> Array:
        values = self.start + np.clip(places, 0, 1) * (self.end - self.start)
        values = np.exp(values) if self.log else values
        if self.step:
            values = self.low + np.round((values - self.low) / self.step) * self.step
        return np.asarray(np.clip(values, self.low, self.high))
