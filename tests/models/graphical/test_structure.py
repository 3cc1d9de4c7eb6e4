import numpy as np
import pytest
from scipy.stats import multivariate_normal

from bids_app.core.columns import Edges
from bids_app.core.samples import Block, Samples, Target
from bids_app.models.graphical.learners import GraphLikelihood, fit_graph, log_likelihoods
from bids_app.models.graphical.solver import Penalty, default_penalty, partial_correlations
from bids_app.models.graphical.structure import PenaltySearch, compare_edges, edge_influences
from bids_app.validation.splits import ResamplingPlan

TARGET = Target("group", ("a", "b"))


def subjects(covariance, count, volumes, rng):
    root = np.linalg.cholesky(covariance)
    return np.array(
        [np.corrcoef(root @ rng.normal(size=(len(root), volumes))) for _ in range(count)]
    )


def module(size, members, r):
    """A fully connected module among independent nuisance nodes."""
    covariance = np.eye(size)
    covariance[:members, :members] = r + (1 - r) * np.eye(members)
    return covariance


def test_likelihood_is_the_density_of_the_series_without_the_missing_regions():
    covariance = module(6, 4, 0.4)
    series = np.random.default_rng(0).normal(size=(50, 6))
    series = (series - series.mean(axis=0)) / series.std(axis=0)
    correlations = np.array([np.corrcoef(series.T)] * 2)
    correlations[1, 0] = correlations[1, :, 0] = np.nan
    expected = [
        multivariate_normal(cov=covariance[start:, start:]).logpdf(series[:, start:]).mean()
        for start in (0, 1)
    ]
    np.testing.assert_allclose(log_likelihoods(np.linalg.inv(covariance), correlations), expected)


def test_a_larger_group_does_not_win_for_its_size():
    rng, labels, leads = np.random.default_rng(0), (np.arange(24) % 4 == 0).astype(int), []
    for _ in range(5):
        values = subjects(module(20, 10, 0.3), 64, 40, rng)
        block = Block("c", values, Edges(tuple(map(str, range(20)))), "covariance")
        block.per_row["volumes"] = np.full(64, 40)
        samples, learner = Samples({"c": block}, {"unit": np.arange(64)}), GraphLikelihood(TARGET)
        fitted = learner.fit(samples.take(np.arange(24)), labels)
        leads.append(learner.predict(fitted, samples.take(np.arange(24, 64))).scores.argmax(axis=1))
    assert 0.35 < np.mean(leads) < 0.65


@pytest.mark.parametrize("p", [2, np.inf])
def test_variable_selection_drops_nuisance_nodes(p):
    truth, false_edges, likelihoods, nuisances = module(50, 15, 0.3), [], [], []
    for seed in range(3):
        train, test = np.split(subjects(truth, 112, 40, np.random.default_rng(seed)), [12])
        search = PenaltySearch(
            train, np.zeros(12), ResamplingPlan(folds=3).splits({"unit": np.arange(12)})
        )
        lasso = search.lasso(default_penalty(50, 12 * 40))
        graphs = [
            fit_graph(train, one, 1e-6).precision for one in (lasso, search.selection(lasso, p))
        ]
        false_edges.append([np.count_nonzero(graph[truth == 0]) // 2 for graph in graphs])
        likelihoods.append([log_likelihoods(graph, test).mean() for graph in graphs])
        nuisances.append(partial_correlations(graphs[1])[15:].any(axis=1).sum())
    assert np.diff(false_edges).max() < 0
    assert np.diff(likelihoods).min() > 0
    assert max(nuisances) < 35 / 2


def test_the_chosen_penalty_suits_all_subjects_not_the_fewer_of_a_fold():
    train, test = np.split(subjects(module(100, 15, 0.3), 112, 40, np.random.default_rng(0)), [12])
    search = PenaltySearch(
        train, np.zeros(12), ResamplingPlan(folds=3).splits({"unit": np.arange(12)})
    )
    rho = search.lasso(default_penalty(100, 12 * 40)).rho
    graphs = [fit_graph(train, Penalty(rho * 2**step), 1e-6).precision for step in (-0.5, 0, 0.5)]
    assert np.argmax([log_likelihoods(graph, test).mean() for graph in graphs]) == 1


def test_selection_drops_nothing_where_every_node_matters():
    train = subjects(module(15, 15, 0.5), 12, 200, np.random.default_rng(0))
    search = PenaltySearch(
        train, np.zeros(12), ResamplingPlan(folds=3).splits({"unit": np.arange(12)})
    )
    lasso = search.lasso(default_penalty(15, 12 * 200))
    assert search.score(search.selection(lasso, 2)) > search.score(lasso) - 0.05


def test_influence_is_the_first_order_change_of_the_partial_correlations():
    mean, nudge = module(6, 4, 0.4), np.random.default_rng(0).normal(0, 1e-3, (6, 6))
    correlations = np.array([mean + nudge + nudge.T, mean - nudge - nudge.T])
    moved, still = (partial_correlations(np.linalg.inv(one)) for one in (correlations[0], mean))
    influences = edge_influences(correlations, np.linalg.inv(mean))
    np.testing.assert_allclose(influences[0], (moved - still)[np.triu_indices(6, 1)], atol=5e-5)


@pytest.mark.parametrize("planted", [False, True])
def test_edge_tests_find_the_planted_edge_and_hold_their_level(planted):
    labels, rng = np.arange(30) % 2, np.random.default_rng(0)
    other = module(20, 10, 0.3)
    other[18, 19] = other[19, 18] = 0.35 * planted
    correlations = np.empty((30, 20, 20))
    for label, covariance in enumerate([module(20, 10, 0.3), other]):
        correlations[labels == label] = subjects(covariance, 15, 100, rng)
    influences = edge_influences(
        correlations, fit_graph(correlations, Penalty(0.03), 1e-5).precision
    )
    permuted_labels = ResamplingPlan().permuted_labels(
        {"unit": np.arange(len(labels))}, labels, range(500)
    )
    tests = compare_edges(TARGET, influences, permuted_labels)
    p, corrected = tests.p, tests.p_fwe
    assert np.flatnonzero(corrected <= 0.05).tolist() == [189] * planted
    assert 0.01 < np.mean(p <= 0.05) < 0.1


@pytest.mark.parametrize(("rho", "tau"), [(0.07, 0.0), (0.07, 0.05), (0.25, 0.0)])
def test_permutations_score_as_converged_graphs_do(rho, tau):
    rng, labels = np.random.default_rng(0), np.arange(16) % 2
    values = subjects(module(40, 20, 0.4), 40, 100, rng)
    values[0, 3] = values[0, :, 3] = values[20, 5] = values[20, :, 5] = np.nan
    block = Block("c", values, Edges(tuple(map(str, range(40)))), "covariance")
    block.per_row["volumes"] = np.full(40, 100)
    samples = Samples({"c": block}, {"unit": np.arange(40)})
    permuted = np.array([rng.permutation(labels) for _ in range(3)])
    ours = GraphLikelihood(TARGET, rho, tau).score_permutations(
        samples.take(np.arange(16)), permuted, samples.take(np.arange(16, 40))
    )
    for own, scores in zip(permuted, ours, strict=True):
        graphs = (fit_graph(values[:16][own == k], Penalty(rho, tau), 1e-8) for k in (0, 1))
        first, second = (log_likelihoods(graph.precision, values[16:]) for graph in graphs)
        assert np.std(np.diff(scores)[:, 0] - second + first) < 0.1 * np.std(second - first)


@pytest.mark.parametrize("tau", [0.0, 0.05])
def test_inner_folds_score_as_graphs_of_their_own_rows_do(tau):
    values = subjects(module(40, 20, 0.4), 40, 100, np.random.default_rng(0))
    block = Block("c", values, Edges(tuple(map(str, range(40)))), "covariance")
    block.per_row["volumes"] = np.full(40, 100)
    samples, labels = Samples({"c": block}, {"unit": np.arange(40)}), np.arange(40) % 2
    subsets = np.arange(40) // 20 == np.array([[0], [1]])
    learner = GraphLikelihood(TARGET, selection_penalty=tau)
    for rows, scores in zip(subsets, learner.score_subsets(samples, labels, subsets), strict=True):
        train, test = (samples.take(np.flatnonzero(flags)) for flags in (rows, ~rows))
        expected = learner.predict(learner.fit(train, labels[rows]), test).scores
        assert np.std(scores[~rows] - expected) < 0.1 * np.std(expected)
