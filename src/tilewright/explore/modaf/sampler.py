"""MoDAF as an Optuna sampler: choose a region, model the trials, and search the region for the best next one.

The method is known to us from a summary of the Fusion SoC workshop's slides, which names its three ideas and gives no
constants. Those here are ours. A batch is built greedily, with each running trial taken to come out as predicted,
where qEHVI proper integrates over their outcomes.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.search_space import intersection_search_space
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState
from scipy.special import ndtr
from scipy.stats import qmc
from sklearn import config_context
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from tilewright.explore.modaf.acquisition import Gain, reference_point
from tilewright.explore.modaf.cube import Array, Cube
from tilewright.explore.modaf.partition import choose_region, whole_space
from tilewright.explore.modaf.surrogates import Surrogate

_CANDIDATES = 192
_STEPS = (0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02)
"""How far each round of the search for the best candidate strays from the last round's leaders."""
_LEADERS = 12
_BETA = 0.5
_UNCHECKED = {"skip_parameter_validation": True, "assume_finite": True}
_THREADS = ThreadpoolController()


class MoDAFSampler(BaseSampler):
    """A sampler for expensive studies with one objective or several.

    It learns to avoid trials that fail, are pruned, return an infinity or break a constraint (`Trial.set_constraint`).
    A suggestion depends only on the seed and the study's trials, so a resumed study goes on as it would have.
    `partition`, `hybrid` and `dual` turn off the SVM tree, all models but the Gaussian process, and UCB.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        n_startup_trials: int = 6,
        partition: bool = True,
        hybrid: bool = True,
        dual: bool = True,
    ) -> None:
        self._seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._startup, self._partition, self._hybrid, self._dual = n_startup_trials, partition, hybrid, dual

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        trials = study.get_trials(deepcopy=False)
        # Until one is complete, any trial shows the space, so that the first batch is spread out and repeats nothing.
        begun = (each.distributions for each in trials if each.distributions and each.number != trial.number)
        space = intersection_search_space(trials) or next(begun, {})
        return {name: distribution for name, distribution in space.items() if not distribution.single()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """At random: for the first trial, and for a parameter that only some trials have."""
        random = np.random.default_rng([self._seed, trial.number, *param_name.encode(errors="replace")])
        return Cube({param_name: param_distribution}).decode(random.random(1))[param_name]

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        cube, random = Cube(search_space), np.random.default_rng([self._seed, trial.number])
        trials = [
            each
            for each in study.get_trials(deepcopy=False)
            if all(each.distributions.get(name) == kind for name, kind in search_space.items())
        ]
        history = _History(cube, trials, study.directions)
        if len(trials) < self._startup or history.sound.sum() < 3:
            design = qmc.Sobol(len(search_space), seed=self._seed).random_base2((trial.number + 64).bit_length())
            points = cube.snap(design[trial.number :])
            return cube.decode(points[history.is_new(points).argmax()])
        # The matrices are small, and threads would only contend for the cores that evaluate trials.
        with _THREADS.limit(limits=1), warnings.catch_warnings(), config_context(**_UNCHECKED):
            warnings.simplefilter("ignore", ConvergenceWarning)
            return cube.decode(self._suggest(history, random, optimistic=self._dual and trial.number % 2 == 1))

    def _suggest(self, history: _History, random: np.random.Generator, *, optimistic: bool) -> Array:
        cube, features, count = history.cube, history.cube.features(history.points), history.objectives
        model = Surrogate(features[history.sound], history.outcomes[history.sound], count, random, hybrid=self._hybrid)
        losses = model.scaled(history.outcomes[history.feasible if history.feasible.any() else history.sound])[
            :, :count
        ]
        reference = reference_point(losses)
        ranked = np.where(history.feasible[:, None], history.outcomes[:, :count], np.inf)
        region = choose_region(features, ranked) if self._partition else whole_space(ranked)
        front = losses if history.feasible.any() else reference[None]
        if len(history.running):
            model.assume(cube.features(history.running))
            believed = model.predict(cube.features(history.running))[0]
            front = np.vstack([front, believed[(believed[:, count:] <= 0).all(axis=1), :count]])
        gain, survival = Gain(front, reference, model.signs[:count]), _survival(features, history.sound, random)

        def worth(points: Array) -> Array:
            seen = cube.features(points)
            mean, variance = model.predict(seen)
            belief = mean[:, :count], np.sqrt(variance[:, :count])
            # Where even the optimistic outcome adds nothing, the expectation still shows which way to go.
            value = gain.expected(*belief)
            value = gain.optimistic(*belief, _BETA) + 1e-3 * value if optimistic else value
            chance = ndtr(-mean[:, count:] / np.sqrt(variance[:, count:] + 1e-300)).prod(axis=1)
            # Where there is nothing to gain, a trial that gives a result is still better than one that fails.
            value = (value * chance * region.share(seen) + 1e-300) * survival(seen)
            return np.where(history.is_new(points), value, -1.0)

        return _maximise(worth, cube, history.points[region.leaders], random)


class _History:
    """The trials as arrays. An outcome is an objective, as a loss, or a constraint."""

    def __init__(self, cube: Cube, trials: Sequence[FrozenTrial], directions: Sequence[StudyDirection]) -> None:
        ended = [trial for trial in trials if trial.state.is_finished()]
        self.cube, self.objectives = cube, len(directions)
        self.points = cube.encode([trial.params for trial in ended])
        self.running = cube.encode([trial.params for trial in trials if trial.state == TrialState.RUNNING])
        self._taken = {point.tobytes() for point in np.vstack([self.points, self.running]).round(9)}
        constraints = [trial.constraints for trial in ended]
        names = sorted({name for each in constraints for name in each})
        signs = np.array([-1 if direction == StudyDirection.MAXIMIZE else 1 for direction in directions])
        outcomes = np.full((len(ended), len(signs) + len(names)), np.inf)
        for row, trial, limits in zip(outcomes, ended, constraints, strict=True):
            if trial.state == TrialState.COMPLETE:
                row[:] = [*signs * trial.values, *(limits.get(name, 0.0) for name in names)]
        self.sound = np.isfinite(outcomes).all(axis=1)
        self.feasible = self.sound & (outcomes[:, len(signs) :] <= 0).all(axis=1)
        # A constraint that no sound trial has broken teaches nothing yet.
        broken = (outcomes[self.sound] > 0).any(axis=0)
        self.outcomes = outcomes[:, broken | (np.arange(len(broken)) < len(signs))]

    def is_new(self, points: Array) -> Array:
        return np.array([point.tobytes() not in self._taken for point in points.round(9)])


def _survival(features: Array, sound: Array, random: np.random.Generator) -> Callable[[Array], Array]:
    """The chance that a trial gives a result at all, squared: the models are most hopeful where no result came."""
    if sound.all():
        return lambda points: np.ones(len(points))
    trees = ExtraTreesRegressor(16, random_state=int(random.integers(1 << 31))).fit(features, sound).estimators_
    return lambda points: np.mean([tree.predict(points) for tree in trees], axis=0) ** 2


def _maximise(worth: Callable[[Array], Array], cube: Cube, starts: Array, random: np.random.Generator) -> Array:
    """An evolutionary search, since forests and discrete parameters have no gradient."""
    size = starts.shape[1]
    points, values = np.empty((0, size)), np.empty(0)
    for step in _STEPS:
        parents, mates = starts[random.integers(len(starts), size=(2, _CANDIDATES))]
        children = np.where(random.random(parents.shape) < 0.25, mates, parents)
        moved = random.random(parents.shape) < random.uniform(1 / size, max(0.6, 1 / size), (_CANDIDATES, 1))
        spreads = np.maximum(step * random.uniform(0.2, 1.5, (_CANDIDATES, 1)), 0.6 * cube.pitches)
        children += moved * random.normal(0, spreads)
        if not len(points):
            children = np.vstack([children, random.uniform(-0.1, 1.1, (_CANDIDATES, size))])
        children = np.unique(cube.snap(children), axis=0)
        points, first = np.unique(np.vstack([points, children]), axis=0, return_index=True)
        values = np.append(values, worth(children))[first]
        starts = points[np.argsort(-values)[:_LEADERS]]
    return np.asarray(starts[0])
