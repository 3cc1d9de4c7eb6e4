from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from bids_app.core.arrays import one_hot
from bids_app.core.columns import Edges
from bids_app.core.samples import Block, Samples, Target
from bids_app.models.top_k.solver import Shortlist, best_columns, keep_columns, univariate_tests
from bids_app.validation.cross_validation import held_out_scores
from bids_app.validation.metrics import compute_metrics
from bids_app.validation.nested import Tuned
from bids_app.validation.splits import INNER_FOLDS
from tests.support import array_problem

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(30, 80)) * RNG.uniform(0.1, 10, 80)
LABELS = {"two": np.arange(30) % 3 // 2, "three": np.arange(30) % 3, "number": RNG.normal(size=30)}


def by_scipy(labels):
    if labels.dtype.kind == "f":
        return stats.pearsonr(FEATURES, labels[:, None]).pvalue
    return stats.f_oneway(*(FEATURES[labels == label] for label in set(labels))).pvalue


@pytest.mark.parametrize("kind", LABELS)
def test_ranks_and_false_discovery_rates_match_scipy(kind):
    labels, p = LABELS[kind], by_scipy(LABELS[kind])
    problem = array_problem(FEATURES, labels, top_k=7)
    final, prepared = problem.pipeline.fit(problem.samples, labels)
    weights = problem.pipeline.learner.weights(final.learner)
    assert set(np.flatnonzero(weights[:, 0])) == set(np.argsort(p)[:7])
    tests = univariate_tests(problem.target, prepared.matrix, labels, np.ones((30, 1)))
    np.testing.assert_allclose(tests.p, p, atol=1e-5)
    np.testing.assert_allclose(tests.q, stats.false_discovery_control(p), atol=1e-5)


@pytest.mark.parametrize("k", [1, 7, 40, 50])
@pytest.mark.parametrize("n_levels", [1, 3, 10**6])
def test_of_equal_shares_the_first_are_kept(k, n_levels):
    shares = np.random.default_rng(0).integers(n_levels, size=(6, 40)).astype(np.float32)
    expected = np.sort(np.argsort(-shares, kind="stable")[:, :k])
    np.testing.assert_array_equal(best_columns(shares, k), expected)


def test_t_allows_for_pairs_and_covariates():
    labels, age = np.arange(30) % 2, np.random.default_rng(1).normal(size=30)
    nuisance = np.column_stack([one_hot(np.arange(30) // 2, 15), age + labels])
    tests = univariate_tests(Target("y", ("a", "b")), FEATURES, labels, nuisance)
    fit = sm.OLS(FEATURES[:, 3], np.column_stack([labels, nuisance])).fit()
    assert (tests.statistic[3], tests.p[3]) == pytest.approx((fit.tvalues[0], fit.pvalues[0]))


def test_kept_edges_keep_their_names():
    edges = Edges(tuple("abcde"))
    samples = Samples({"c": Block("c", FEATURES[:, :10], edges)}, {"unit": np.arange(30)})
    kept = keep_columns(samples, np.array([0, 3, 4, 9]))
    assert [kept.feature_name(j) for j in range(4)] == [edges.name(j) for j in (0, 3, 4, 9)]


@pytest.mark.parametrize("model", ["ridge", "gmrf"])
@pytest.mark.parametrize("kind", ["two", "three"])
def test_batched_labellings_score_as_single_fits(model, kind):
    problem = array_problem(FEATURES, LABELS[kind], model=model, top_k=10)
    learner, (_, rows) = problem.pipeline.learner, problem.pipeline.fit_steps(problem.samples)
    permuted_labels = problem.permuted_labels(range(3))
    singly = [learner.predict(learner.fit(rows, labels), rows).scores for labels in permuted_labels]
    np.testing.assert_allclose(
        learner.score_permutations(rows, permuted_labels, rows), singly, 1e-3, 1e-3
    )


@pytest.mark.parametrize("kind", LABELS)
def test_tuned_batches_with_units_and_a_covariate_score_as_single_fits(kind):
    labels = LABELS[kind]
    rng, n = np.random.default_rng(0), len(labels)
    table = {"unit": np.arange(n) * 2 // 3, "covariate:age": rng.normal(size=n)}
    x = rng.normal(size=(n, 300)) + 0.2 * labels[:, None]
    problem = array_problem(x, labels, table, top_k=(5, 80), covariates=("age",))
    _, rows = problem.pipeline.fit_steps(problem.samples)
    tuned = next(one for one in problem.pipeline.learner.members() if isinstance(one, Tuned))
    permuted = np.array([labels, *(rng.permutation(labels) for _ in range(4))])
    for learner in (tuned, *tuned.candidates[::-1]):
        singly = [learner.predict(learner.fit(replace(rows), y), rows).scores for y in permuted]
        np.testing.assert_allclose(
            learner.score_permutations(rows, permuted, rows), singly, 1e-3, 1e-3
        )


@pytest.mark.parametrize(
    "options",
    [{"model": "naive-bayes", "top_k": 100}, {"model": "ridge", "top_k": 100}, {"model": "gmrf"}],
)
def test_ranked_noise_gives_chance_and_favours_no_class(options):
    labels, called_rare, correct = (np.arange(48) % 4 == 0).astype(int), [], []
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(48, 2000))
        called = (
            held_out_scores(array_problem(noise, labels, **options), labels[None])
            .values[0]
            .argmax(1)
        )
        called_rare.append(called.mean())
        correct.append((called[labels == 1].mean() + 1 - called[labels == 0].mean()) / 2)
    assert 0.33 < np.mean(called_rare) < 0.67
    assert 0.4 < np.mean(correct) < 0.6


def test_only_a_field_tells_apart_classes_that_differ_in_covariance_alone():
    labels = np.arange(160) % 2
    r, aucs = 0.7 * labels[:, None], {"gmrf": [], "svm": [], "naive-bayes": []}
    for seed in range(6):
        x = np.random.default_rng(seed).normal(size=(160, 20))
        x[:, 10:] = r * x[:, :10] + np.sqrt(1 - r**2) * x[:, 10:]
        for model, own in aucs.items():
            problem = array_problem(x, labels, model=model)
            scores = held_out_scores(problem, labels[None])
            own.append(compute_metrics(problem.target, labels[None], scores)["auc"][0])
    assert min(aucs.pop("gmrf")) > 0.85
    assert all(abs(np.mean(own) - 0.5) < 0.07 for own in aucs.values())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_new_rows_are_shifted_by_the_share_that_ranked_noise_would_have(n_classes):
    labels, target = np.minimum(np.arange(30) % 5, n_classes - 1), Target("y", ("a",) * n_classes)
    features = FEATURES + 10 * np.outer(labels, np.arange(80) < 3)
    features -= features.mean(axis=0)
    shortlist = Shortlist.of(target, features, labels[None], 7)
    null = stats.beta((n_classes - 1) / 2, (30 - n_classes) / 2)
    excess = 80 * null.expect(lambda share: share - null.mean(), lb=shortlist.shares.min())
    kept = shortlist.gather(features)
    midpoint = np.mean([kept[0, labels == label].mean(axis=0) for label in set(labels)], axis=0)
    np.testing.assert_allclose(
        shortlist.shifts(target, kept)[0], excess / shortlist.shares.sum() * midpoint, 1e-6
    )


@pytest.mark.parametrize("top_k", [(5, 40), (40, 5)])
def test_tuning_ranks_each_inner_fold_once(top_k, monkeypatch):
    problem, ranked, rank = array_problem(FEATURES, LABELS["number"], top_k=top_k), [], Shortlist.of
    monkeypatch.setattr(Shortlist, "of", lambda *given: ranked.append(given) or rank(*given))
    tuned = next(one for one in problem.pipeline.learner.members() if isinstance(one, Tuned))
    tuned.fit(problem.pipeline.fit_steps(problem.samples)[1], problem.labels)
    assert len(ranked) == INNER_FOLDS + 1
