from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge as ReferenceRidge

from bids_app.core.columns import Named
from bids_app.core.samples import rows_by_unit
from bids_app.models.ridge.kernel import Kernel, favour_shared_variation
from bids_app.validation.evaluation import cross_validate
from bids_app.validation.splits import Split
from tests.support import array_problem


def prepared(x, y, table=None, **options):
    problem = array_problem(x, y, table, **options)
    return problem.pipeline.learner, problem.pipeline.fit_steps(problem.samples)[1]


def without_places(samples):
    block = samples.blocks["glm"]
    named = replace(block, columns=Named(("",) * len(block.columns)), divided_by=None)
    return replace(samples, blocks={"glm": named})


def with_factors(rng, n, width, strength):
    """Noise and 20 patterns on which subjects differ, and each subject's loadings."""
    loadings = rng.normal(size=(n, 20))
    patterns = rng.normal(size=(20, width))
    return rng.normal(size=(n, width)) + strength * loadings @ patterns, loadings


def test_rows_are_compared_through_other_units_only():
    rng, units = np.random.default_rng(0), np.array([0, 1, 0, 2, 3, 3, 3, 4])
    x = rng.normal(size=(8, 12))
    gram = x @ x.T / (x**2).sum(axis=1).mean()
    found, mixing = favour_shared_variation(gram, np.zeros((8, 0)), rows_by_unit(units))
    added = np.zeros((8, 8))
    for i, j, k in np.ndindex(8, 8, 8):
        if units[k] not in (units[i], units[j]):
            added[i, j] += gram[i, k] * gram[k, j]
    weight = 1 / (1 + added.diagonal().mean())
    expected = gram + weight * added
    np.testing.assert_allclose(found, expected / expected.diagonal().mean())
    new = rng.normal(size=8)
    through_others = [new @ (gram[:, j] * (units != units[j])) for j in range(8)]
    expected_row = (new + weight * np.array(through_others)) / expected.diagonal().mean()
    np.testing.assert_allclose(new @ mixing, expected_row)


def test_independent_noise_is_not_taken_for_shared_variation_after_removing_covariates():
    design = np.c_[np.ones(30), np.arange(30) % 3 == 0, np.arange(30) % 3 == 1]
    removed = np.linalg.qr(design).Q
    gram = np.eye(30) - removed @ removed.T
    found, mixing = favour_shared_variation(gram, removed, rows_by_unit(np.arange(30)))
    np.testing.assert_allclose(found, gram, atol=1e-12)
    np.testing.assert_allclose(mixing, np.eye(30), atol=1e-12)


@pytest.mark.parametrize("own_units", [False, True])
@pytest.mark.parametrize("numeric", [False, True])
def test_the_saved_weights_score_new_rows_as_the_permutations_kernel_does(numeric, own_units):
    rng = np.random.default_rng(0)
    x, y = uneven_maps(rng, 90, own_units)
    x += 0.3 * rng.normal(size=(90, 1))
    y = y if numeric else (y > 0).astype(int)
    learner, samples = prepared(x, y, {"unit": np.arange(90) // 2})
    train, test = samples.take(np.arange(80)), samples.take(np.arange(80, 90))
    fitted = learner.fit(train, y[:80])
    assert fitted.params["own_units"] == own_units
    by_weights = learner.predict(fitted, test).scores
    (by_kernel,) = learner.score_permutations(train, y[None, :80], test)
    np.testing.assert_allclose(by_weights, by_kernel, atol=1e-3 * by_kernel.std())
    by_weights = learner.predict(fitted, test.concatenate_rows(train)).scores
    (by_kernel,) = learner.score_test_and_train(train, y[None, :80], test)
    np.testing.assert_allclose(by_weights, by_kernel, atol=1e-3 * by_kernel.std())


@pytest.mark.parametrize(("width", "plain"), [(200, True), (20, False)])
def test_plain_or_narrow_features_get_the_textbook_ridge(width, plain):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    x = with_factors(rng, 40, width, 0.5)[0] + rng.normal(size=(40, 1)) + y[:, None]
    learner, train = prepared(x, y, plain_ridge=plain)
    fitted = learner.fit(train, y)
    expected = ReferenceRidge(fitted.params["penalty"]).fit(train.matrix, y).coef_
    assert np.corrcoef(fitted.arrays["weights"][:, 1], expected)[0, 1] > 1 - 1e-6


def test_the_global_signal_is_damped_to_a_hundredth_of_the_variance():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(30, 5000))
    _, train = prepared(noise + 0.5 * rng.normal(size=(30, 1)), np.arange(30) % 2)
    (damping,) = Kernel.fit(train, plain=False)[0].parts[0].damping.values()
    x = train.matrix.astype(float)
    deviations = x.std(axis=0) / np.linalg.norm(x.std(axis=0))
    left = np.square(x @ deviations).sum() - np.square(x @ damping).sum()
    assert left / np.square(x).sum() == pytest.approx(0.01, rel=1e-3)

    _, train = prepared(noise, np.arange(30) % 2)
    assert not Kernel.fit(train, plain=False)[0].parts[0].damping["glm"].any()


@pytest.mark.parametrize("width", [60, 5000])
def test_an_effect_on_all_voxels_alike_is_still_found(width):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    x = rng.normal(size=(40, width)) + 0.6 * y[:, None]
    assert cross_validate(array_problem(x, y, repeats=2), 0).metrics["auc"].value > 0.97


def uneven_maps(rng, n, effect_is_in_loud_voxels):
    """A fifth of the voxels vary more: by noise, or by ten patterns, one of which is the target."""
    y, x = rng.normal(size=n), rng.normal(size=(n, 4000))
    if effect_is_in_loud_voxels:
        x[:, :800] += np.c_[y, rng.normal(size=(n, 9))] @ rng.normal(size=(10, 800)) * 0.6
    else:
        x[:, :800] *= 5
        x[:, 800:] += np.outer(y, 0.15 * rng.normal(size=3200))
    return x, y


@pytest.mark.parametrize("effect_is_in_loud_voxels", [False, True])
def test_maps_are_taken_in_the_units_that_predict_better(effect_is_in_loud_voxels):
    accuracies, choices = [], []
    for rng in map(np.random.default_rng, range(5)):
        x, y = uneven_maps(rng, 220, effect_is_in_loud_voxels)
        split, problem = Split(0, 0, np.arange(20), np.arange(20, 220)), array_problem(x, y)
        learner, scaled = problem.pipeline.learner, problem.prepare(split)[1:]
        as_given = array_problem(x, y, plain_ridge=True).prepare(split)[1:]
        sides = scaled, map(without_places, scaled), map(without_places, as_given)
        fits = [(learner.fit(train, y[:20]), test) for train, test in sides]
        scores = [learner.predict(*fit).scores[:, 0] for fit in fits]
        accuracies.append(np.corrcoef([y[20:], *scores])[0, 1:])
        choices.append(fits[0][0].params["own_units"])
    default, only_scaled, only_as_given = np.mean(accuracies, axis=0)
    assert np.mean(choices) == pytest.approx(float(effect_is_in_loud_voxels), abs=0.2)
    assert abs(only_scaled - only_as_given) > 0.05
    assert default > max(only_scaled, only_as_given) - 0.02


def test_a_target_that_follows_shared_variation_is_predicted_better_and_at_its_size():
    gains, slopes = [], []
    for rng in map(np.random.default_rng, range(4)):
        x, loadings = with_factors(rng, 800, 3000, 0.1)
        y = loadings[:, 0] + 1.5 * rng.normal(size=800)
        samples = without_places(prepared(x, y, plain_ridge=True)[1])
        train, test = samples.take(np.arange(200)), samples.take(np.arange(200, 800))
        scores = [
            learner.predict(learner.fit(train, y[:200]), test).scores[:, 0]
            for plain in (False, True)
            for learner in [array_problem(x, y, plain_ridge=plain).pipeline.learner]
        ]
        gains.append(np.subtract(*np.corrcoef([y[200:], *scores])[0, 1:]))
        slopes.append(np.polyfit(scores[0], y[200:], 1)[0])
    assert min(gains) > 0
    assert np.mean(slopes) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("n_units", [2, 4, 30])
def test_few_large_units_do_not_inflate_the_predictions(n_units):
    slopes = []
    for rng in map(np.random.default_rng, range(4)):
        x, loadings = with_factors(rng, 420, 2000, 0.1)
        y = loadings[:, 0] + 0.3 * rng.normal(size=420)
        problem = array_problem(x, y, {"unit": np.arange(420) % n_units})
        final, _ = problem.pipeline.fit(problem.samples.take(np.arange(120)), y[:120])
        scores = problem.pipeline.predict(final, problem.samples).scores[120:, 0]
        slopes.append(np.polyfit(scores, y[120:], 1)[0])
    assert np.mean(slopes) == pytest.approx(1, abs=0.25)


def test_a_target_that_only_a_distinct_subgroup_has_is_predicted_without_an_offset():
    rng, is_patient = np.random.default_rng(0), np.arange(700) % 2 == 1
    x, loadings = with_factors(rng, 700, 3000, 0.1)
    pattern = np.linalg.lstsq(loadings, x)[0][0]
    x += 4 * np.outer(is_patient, pattern)
    y = loadings[:, 0] + 0.7 * rng.normal(size=700)
    problem = array_problem(x, y)
    _, train, test = problem.prepare(Split(0, 0, np.arange(100), np.arange(100, 700)))
    rows = np.flatnonzero(is_patient[:100]), np.flatnonzero(is_patient[100:])
    means = []
    for plain in (False, True):  # The plain ridge shares the error of the training rows' mean.
        learner = replace(problem.pipeline.learner, plain_ridge=plain)
        (fit,) = learner.shared_fit(train, test).on_subsets([rows])
        means.append(fit.predict(learner, y[rows[0]])[0].scores.mean())
    assert means[0] == pytest.approx(means[1], abs=0.1 * y.std())


def test_thresholds_reach_their_specificity_in_new_subjects_on_average():
    reached, y = [], np.arange(364) % 2
    for rng in map(np.random.default_rng, range(80)):
        x = with_factors(rng, len(y), 600, 0.12)[0] + np.outer(0.3 * y, np.arange(600) < 60)
        problem = array_problem(x, y)
        _, train, test = problem.prepare(Split(0, 0, np.arange(64), np.arange(64, len(y))))
        fitted = problem.pipeline.learner.fit(train, y[:64])
        controls = np.diff(problem.pipeline.learner.predict(fitted, test).scores[y[64:] == 0])
        reached.append(
            [np.mean(controls <= limit) for limit in fitted.params["thresholds"].values()]
        )
    assert np.mean(reached, axis=0) == pytest.approx([0.8, 0.9], abs=0.025)
