from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import Ridge

from bids_app.core.columns import Grid, Voxels
from bids_app.core.samples import Block, rows_by_unit
from bids_app.models.ridge.scaling import ScaleVoxels
from bids_app.models.ridge.solver import PENALTIES, Spectrum, solve_ridge
from bids_app.validation.evaluation import cross_validate
from tests.support import array_problem


@pytest.mark.parametrize("noise", [1, 10, 30])
def test_the_penalty_and_the_held_out_scores_match_refitting(noise):
    rng = np.random.default_rng(0)
    x, units = rng.normal(size=(21, 30)), np.r_[np.arange(18) // 2, 9, 9, 9]
    x -= x.mean(axis=0)
    y = 5 + 3 * x[:, :10].sum(axis=1) + noise * rng.normal(size=21)
    spectrum = Spectrum.of(x @ x.T, np.full((21, 1), 21**-0.5))
    dual, errors, (penalty,) = solve_ridge(spectrum, y[None, :, None], rows_by_unit(units))

    candidates = PENALTIES * (x**2).sum(axis=1).mean()
    predicted, wanted = np.empty((len(candidates), 21)), np.empty(21)
    for out in units == np.arange(10)[:, None]:
        wanted[out] = y[out] - y[~out].mean()
        for row, candidate in zip(predicted, candidates, strict=True):
            row[out] = Ridge(candidate).fit(x[~out], y[~out]).predict(x[out]) - y[~out].mean()
    best = ((predicted - wanted) ** 2).sum(axis=1).argmin()
    assert penalty == pytest.approx(candidates[best])
    np.testing.assert_allclose(errors[0, :, 0], wanted - predicted[best], atol=1e-8)
    np.testing.assert_allclose(x.T @ dual[0, :, 0], Ridge(penalty).fit(x, y).coef_, atol=1e-8)


def wide_regression(effect, seed):
    """The predictions for 500 new rows, from 60 rows of 3,000 features, and their true values."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=560)
    x = rng.normal(size=(560, 3000)) + effect * y[:, None]
    problem = array_problem(x, y, plain_ridge=True)
    final, _ = problem.pipeline.fit(problem.samples.take(np.arange(60)), y[:60])
    return problem.pipeline.predict(final, problem.samples).scores[60:, 0], y[60:]


def test_predictions_of_a_number_are_not_too_small_when_features_outnumber_rows():
    # Any ridge that only chooses its penalty gives a slope of 2 or more here.
    slopes = [np.polyfit(*wide_regression(0.1, seed), 1)[0] for seed in range(5)]
    assert np.mean(slopes) == pytest.approx(1, abs=0.15)


def test_without_signal_predictions_stay_at_the_mean():
    spreads = [wide_regression(0, seed)[0].std() for seed in range(10)]
    assert min(spreads) > 0 and np.mean(np.square(spreads)) < 0.02


def test_constant_features_predict_the_mean():
    y = np.random.default_rng(0).normal(size=20)
    problem = array_problem(np.ones((20, 30)), y)
    final, _ = problem.pipeline.fit(problem.samples, y)
    np.testing.assert_allclose(problem.pipeline.predict(final, problem.samples).scores, y.mean())


def test_voxels_are_divided_by_the_smoothed_deviation_within_the_mask():
    rng, shape, spacing = np.random.default_rng(0), (12, 10, 8), np.array([2.0, 3.0, 4.0])
    inside = rng.random(shape) < 0.8
    grid = Grid(shape, np.diag([*spacing, 1]))
    voxels = Voxels(grid, np.flatnonzero(inside.ravel("F")))
    values = rng.normal(size=(30, len(voxels))) * rng.uniform(1, 5, len(voxels))
    values -= values.mean(axis=0)
    block = Block("glm", values.astype(np.float32), voxels)
    deviation, sigma = voxels.spread(values.std(axis=0)).reshape(shape, order="F"), 2.548 / spacing
    expected = gaussian_filter(deviation, sigma) / gaussian_filter(1.0 * inside, sigma)
    factor = ScaleVoxels().fit(block, {}).arrays["factor"]
    np.testing.assert_allclose(1 / factor, expected.ravel("F")[voxels.index], rtol=1e-3)

    unused = replace(block, values=block.values * (np.arange(len(voxels)) > 0))
    assert ScaleVoxels().fit(unused, {}).arrays["factor"][0] == 0


def test_a_noisy_region_does_not_drown_an_effect_in_a_quiet_one():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    x = rng.normal(size=(60, 600)) * np.repeat([1, 3], 300)
    x[:, 100:150] += 0.6 * labels[:, None]
    scaled, raw = (
        cross_validate(array_problem(x, labels, repeats=2, plain_ridge=off), 0).metrics["auc"]
        for off in (False, True)
    )
    assert scaled.value > 0.85 and raw.value < 0.7


def test_a_faint_background_gets_no_weight():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    x = rng.normal(size=(60, 2000)) * np.repeat([1, 1e-4], [200, 1800])
    x[:, 50:80] += labels[:, None]
    problem = array_problem(x, labels)
    fitted = problem.pipeline.fit(problem.samples, labels)
    weights = problem.pipeline.weights_and_patterns(*fitted)["glm"][0]
    assert np.abs(weights[220:]).max() < 0.01 * np.abs(weights[:200]).max()


def test_a_perfect_predictor_is_not_shrunk_in_a_small_sample():
    x = np.random.default_rng(0).normal(size=(12, 1))
    assert cross_validate(array_problem(x, 2 * x[:, 0] + 1), 0).metrics["r2"].value > 0.999
