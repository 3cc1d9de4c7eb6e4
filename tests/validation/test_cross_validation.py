from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest, chisquare
from sklearn import metrics as reference

from bids_app.core.parallel import Workers
from bids_app.core.samples import Target
from bids_app.validation import evaluation
from bids_app.validation.evaluation import cross_validate
from bids_app.validation.metrics import Scores, compute_metrics
from bids_app.validation.pipeline import compress
from bids_app.validation.splits import ResamplingPlan
from tests.support import array_problem


def test_weighted_metrics_match_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(0, 2, 60), rng.integers(0, 3, 60)
    score = np.round(rng.normal(size=60) + labels)
    p = 1 / (1 + np.exp(-score))
    ours = compute_metrics(
        Target("y", ("a", "b")),
        labels[None],
        Scores(np.c_[0 * score, score], np.c_[1 - p, p])[None],
        weights[None],
    )
    for name, function, values in [
        ("auc", reference.roc_auc_score, score),
        ("balanced_accuracy", reference.balanced_accuracy_score, score > 0),
        ("sensitivity", reference.recall_score, score > 0),
        ("brier", reference.brier_score_loss, p),
    ]:
        assert ours[name][0] == pytest.approx(function(labels, values, sample_weight=weights))


def test_folds_keep_units_whole_and_balance_sites():
    table = {"unit": np.arange(60) // 2, "site": np.arange(60) // 20}
    splits = ResamplingPlan(repeats=3).splits(table)
    assert len({tuple(split.test) for split in splits}) == 15
    for split in splits:
        assert not set(table["unit"][split.train]) & set(table["unit"][split.test])
        assert np.bincount(table["site"][split.test]).tolist() == [4, 4, 4]


def test_labels_are_exchanged_only_within_blocks():
    table, labels = {"unit": np.arange(12), "site": np.arange(12) % 3}, np.arange(12)
    observed, *permuted = ResamplingPlan(permute_within="site").permuted_labels(
        table, labels, range(20)
    )
    assert (observed == labels).all()
    assert (np.array(permuted) % 3 == labels % 3).all()
    assert len({tuple(one) for one in permuted}) == 19


@pytest.mark.parametrize("model", ["ridge", "svm", "naive-bayes"])
def test_leave_one_out_on_noise_is_at_chance(model):
    rng, labels = np.random.default_rng(0), np.arange(20) % 2
    problems = [
        array_problem(rng.normal(size=(20, 300)), labels, model=model, cv="leave-one-out")
        for _ in range(12)
    ]
    areas = [cross_validate(problem, 0).metrics["auc"].value for problem in problems]
    assert np.mean(areas) == pytest.approx(0.5, abs=3 * np.std(areas) / np.sqrt(12))


def test_p_is_uniform_on_null_data_and_smallest_with_an_effect():
    rng = np.random.default_rng(0)

    def p_value(effect):
        y = rng.normal(size=24)
        problem = array_problem(rng.normal(size=(24, 60)) + effect * y[:, None], y, repeats=1)
        return cross_validate(problem, 19).metrics["r"].p

    null = np.array([p_value(0) for _ in range(150)])
    assert binomtest((null <= 0.05).sum(), 150, 0.05, alternative="greater").pvalue > 0.05
    assert (
        chisquare(np.bincount(np.ceil(5 * null - 1e-9).astype(int), minlength=6)[1:]).pvalue > 0.01
    )
    assert p_value(1) == 1 / 20


@pytest.mark.parametrize(("effect", "fewest", "most"), [(0, 0, 6), (0.5, 36, 40)])
def test_habituation_does_not_pass_for_trials_that_everybody_got_in_one_order(effect, fewest, most):
    rng, scans, rejected = np.random.default_rng(0), np.arange(240) // 24, 0
    for seed in range(40):
        labels, fading = np.tile(rng.permutation(24) % 2, 10), np.tile(np.linspace(1, -1, 24), 10)
        x = rng.normal(size=(240, 20)) + np.c_[fading, effect * labels] @ rng.normal(size=(2, 20))
        problem = array_problem(x, labels, {"unit": scans, "scan": scans})
        problem = replace(problem, plan=ResamplingPlan(permute_within="scan", seed=seed))
        rejected += cross_validate(problem, 19).metrics["auc"].p <= 0.05
    assert fewest <= rejected <= most


def test_short_scans_are_permuted_alike_only_if_their_labels_are():
    table, labels = {"scan": np.arange(9) // 3}, np.array([0, 1, 2, 2, 0, 1, 0, 1, 2])
    first, second, third = np.split(
        ResamplingPlan(permute_within="scan").permuted_labels(table, labels, range(99)), 3, 1
    )
    np.testing.assert_array_equal(first, third)
    assert len(np.unique(np.c_[first, second], axis=0)) > 30


def gappy_problem(**options):
    rng, labels = np.random.default_rng(0), np.arange(24) % 2
    x = rng.normal(size=(24, 900)) + 0.2 * labels[:, None]
    x[3, :200] = x[5] = x[:4, 300:400] = x[7, 500] = np.nan
    table = {"covariate:age": rng.normal(size=24), "covariate:sex": rng.choice(["F", "M"], 24)}
    return array_problem(x, labels, table, covariates=["age", "sex"], repeats=2, **options)


def test_compression_changes_no_prediction(monkeypatch):
    problem = gappy_problem(plain_ridge=True)
    assert compress(problem.samples, problem.pipeline).n_features < 100
    fast = cross_validate(problem, 0).scores.values[0]
    monkeypatch.setattr(evaluation, "compress", lambda samples, _: samples)
    np.testing.assert_allclose(fast, cross_validate(problem, 0).scores.values[0], atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"model": "svm", "svm_c": [1e-4, 1]}])
def test_results_do_not_depend_on_the_number_of_processes(options):
    one, two = (cross_validate(gappy_problem(**options), 50, Workers(n)) for n in (1, 2))
    assert one.metrics == two.metrics
