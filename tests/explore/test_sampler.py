import math

import moocore
import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from sklearn.gaussian_process.kernels import RBF, Matern

import tilewright as tw
from benchmarks.explore.problems import problem
from tilewright.explore.modaf.acquisition import Gain
from tilewright.explore.modaf.cube import Cube
from tilewright.explore.modaf.gaussian import SumKernel
from tilewright.explore.modaf.partition import choose_region
from tilewright.explore.modaf.surrogates import Surrogate


def new_study(directions=("minimize", "minimize"), **options):
    return optuna.create_study(directions=directions, sampler=tw.MoDAFSampler(seed=0, **options))


@pytest.mark.parametrize("signs", [(0, 0), (1, 0, -1)])
def test_expected_gain_agrees_with_sampled_hypervolumes(signs):
    def judged(losses):
        return np.column_stack([3 * s * np.exp(s * x / 3) if s else x for s, x in zip(signs, losses.T, strict=True)])

    random, count = np.random.default_rng(0), len(signs)
    losses, reference = random.uniform(0.5, 2, (12, count)), np.full(count, 2.2)
    mean, deviation = np.full((1, count), 0.7), np.full((1, count), 0.3)
    front, corner = judged(losses), judged(reference[None])[0]
    draws = judged(random.normal(mean, deviation, (3000, count)))
    after = [moocore.hypervolume(np.vstack([front, draw]), ref=corner) for draw in draws]
    sampled = np.mean(after) - moocore.hypervolume(front, ref=corner)
    assert Gain(losses, reference, np.array(signs)).expected(mean, deviation) == pytest.approx([sampled], rel=0.06)


def test_the_kernel_agrees_with_the_librarys_parts_and_with_its_own_differences():
    random = np.random.default_rng(0)
    points, theta = random.random((5, 2)), random.normal(size=7)
    sizes = np.exp(theta)
    curves = sum(sizes[2 + axis] * RBF(sizes[5])(points[:, [axis]]) for axis in range(2))
    covariance, gradient = SumKernel(theta)(points, eval_gradient=True)
    np.testing.assert_allclose(
        covariance, 1 + sizes[4] * Matern(sizes[:2], nu=2.5)(points) + curves + sizes[6] * np.eye(5)
    )
    differences = [(SumKernel(theta + step)(points) - covariance) / 1e-7 for step in np.eye(7) * 1e-7]
    np.testing.assert_allclose(gradient, np.dstack(differences), atol=1e-5)


@pytest.mark.filterwarnings("ignore:lbfgs failed")
def test_a_product_is_modelled_by_its_log_and_a_sum_as_it_is():
    random = np.random.default_rng(0)
    points, unseen = random.random((70, 3)), random.random((20, 3))

    def outcomes(x):
        return np.column_stack([np.exp(x @ [3, -2, 1]), x @ [3, 2, 1] + 0.1, -np.exp(x @ [1, 2, 3])])

    model = Surrogate(points, outcomes(points), 3, random, hybrid=True)
    assert list(model.signs) == [1, 0, -1]
    np.testing.assert_allclose(model.predict(unseen)[0], model.scaled(outcomes(unseen)), atol=0.02)


def test_every_point_of_the_cube_is_a_design_that_encodes_back_to_it():
    space = {
        "log": FloatDistribution(1e-4, 10, log=True),
        "stepped": FloatDistribution(0.1, 0.7, step=0.2),
        "whole": IntDistribution(-3, 9, step=4),
        "doubling": IntDistribution(1, 300, log=True),
        "choice": CategoricalDistribution([None, "a", 2.5]),
    }
    cube = Cube(space)
    points = cube.snap(np.random.default_rng(0).uniform(-0.1, 1.1, (200, 5)))
    designs = [cube.decode(point) for point in points]
    for design in designs:
        optuna.trial.create_trial(params=design, distributions=space, value=0)  # It checks them.
    np.testing.assert_allclose(cube.encode(designs), points, atol=1e-9)
    assert {design["whole"] for design in designs} == {-3, 1, 5, 9}


def test_the_tree_leads_to_the_better_part_of_the_space():
    points = np.random.default_rng(0).random((80, 2))
    region = choose_region(points, np.column_stack([points[:, 0], 1 - points[:, 0]]) + points[:, [1]])
    near, far = region.share(np.array([points[region.leaders[0]], [0.5, 0.95]]))
    assert region.cuts and points[region.leaders, 1].max() < 0.3 and near > far


def test_it_finds_most_of_a_known_front():
    task, study = problem("zdt1", None), new_study()
    for _ in range(22):
        trial = study.ask(task.distributions)
        study.tell(trial, task.losses(trial.params))
    volume = moocore.hypervolume([trial.values for trial in study.trials], ref=[1.1, 1.1])
    assert volume > 0.9 * (0.21 + 2 / 3)  # The true front's, by integration.


def test_it_maximises_one_objective_within_a_constraint_and_avoids_failures():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        if trial.suggest_categorical("kind", ["sound", "broken", "endless"]) == "broken":
            raise optuna.TrialPruned
        trial.set_constraint("sum", x + y - 1)
        return -math.inf if trial.params["kind"] == "endless" else 2 * x + y

    study = new_study(["maximize"])
    study.optimize(objective, n_trials=16)
    assert [trial.params["kind"] for trial in study.trials[-5:]] == ["sound"] * 5
    assert study.best_value > 1.8


def test_a_batch_repeats_no_design_and_depends_only_on_the_seed():
    space = {"a": IntDistribution(0, 3), "b": IntDistribution(0, 3)}

    def designs():
        study = new_study(n_startup_trials=4)
        for size in (4, 4):
            for trial in [study.ask(space) for _ in range(size)]:
                study.tell(trial, [trial.params["a"], 3 - trial.params["a"] + trial.params["b"]])
        return [tuple(trial.params.values()) for trial in study.trials]

    first = designs()
    assert len(set(first)) == 8 and designs() == first


def test_a_first_batch_as_large_as_the_space_covers_it():
    study, space = new_study(), {"a": IntDistribution(0, 3), "b": CategoricalDistribution("xyz")}
    assert len({tuple(study.ask(space).params.values()) for _ in range(12)}) == 12


def test_it_copes_with_conditional_parameters_and_flat_objectives():
    def objective(trial):
        extra = trial.suggest_int("extra", 1, 5) if trial.suggest_float("x", 0, 1) > 0.5 else 0
        return 1.0, 0.0, extra, trial.params["x"]

    study = new_study(["minimize"] * 4, n_startup_trials=4)
    study.optimize(objective, n_trials=6)
    assert len({trial.params["x"] for trial in study.trials}) == 6
