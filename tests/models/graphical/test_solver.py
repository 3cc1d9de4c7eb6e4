import cvxpy as cp
import numpy as np
import pytest
from sklearn.covariance import graphical_lasso
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from bids_app.core.linalg import Cholesky
from bids_app.models import GMRFClassifier, SparsePrecision
from bids_app.models.graphical.sinco import take_best_step
from bids_app.models.graphical.solver import Penalty, objective, rough_precision, sparse_precision


def observations(n=60, d=10):
    rng = np.random.default_rng(0)
    mixing = np.eye(d) + 0.5 * rng.normal(size=(d, d)) * (rng.random((d, d)) < 0.2)
    return rng.normal(size=(n, d)) @ mixing * rng.uniform(0.5, 2, d)


def by_cvxpy(covariance, rho, tau, p):
    precision = cp.Variable(covariance.shape, symmetric=True)
    edges = cp.multiply(1 - np.eye(len(covariance)), precision)
    loss = cp.trace(covariance @ precision) - cp.log_det(precision) + rho * cp.sum(cp.abs(edges))
    problem = cp.Problem(cp.Minimize(loss + tau * sum(cp.norm(row, p) for row in edges)))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return precision.value, problem.value


@parametrize_with_checks(
    [SparsePrecision(), SparsePrecision(tau=0.1, tol=1e-5), GMRFClassifier(tol=1e-4)]
)
def test_estimators_keep_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["dual", "sinco"])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("n", [8, 60])
def test_the_graphical_lasso_matches_scikit_learn(solver, diagonal, n):
    x = observations(n)
    covariance = np.cov(x.T, bias=True) + 0.3 * diagonal * np.eye(10)
    theirs = graphical_lasso(covariance, 0.3, tol=1e-11, enet_tol=1e-14, max_iter=1000)[1]
    ours = SparsePrecision(0.3, solver=solver, penalize_diagonal=diagonal, tol=1e-13).fit(x)
    assert ours.converged_
    np.testing.assert_allclose(ours.precision_, theirs, atol=1e-6)
    np.testing.assert_array_equal(ours.precision_ != 0, np.abs(theirs) > 1e-9)


def shared_sources(n, seed):
    """Correlations of 150 nodes that follow a few sources; the first node follows none."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 6)) @ np.random.default_rng(0).normal(size=(6, 150))
    correlations = np.corrcoef((x + rng.normal(size=x.shape)).T)
    correlations[0, 1:] = correlations[1:, 0] = 0
    return correlations


def test_a_start_from_a_similar_graph_saves_rounds_and_ends_at_the_same_optimum():
    covariance, penalty = shared_sources(2000, 1), Penalty(0.06)
    start = sparse_precision(shared_sources(2000, 2), penalty, 0.01).state
    cold, warm = (sparse_precision(covariance, penalty, 0.01, start=s) for s in (None, start))
    assert warm.converged and warm.iterations < cold.iterations
    values = [objective(covariance, solution.precision, penalty) for solution in (cold, warm)]
    assert np.ptp(values) <= 0.01


def test_dual_ascent_in_float32_is_within_its_gap_of_the_optimum():
    covariance, penalty = shared_sources(500, 1), Penalty(0.05, 0.1)
    rough, fine = (sparse_precision(covariance, penalty, tol) for tol in (0.03, 1e-4))
    values = [objective(covariance, solution.precision, penalty) for solution in (rough, fine)]
    assert rough.converged and -1e-4 <= values[0] - values[1] <= rough.gap + 1e-4


def test_a_large_matrix_is_inverted_by_halves():
    matrix = shared_sources(500, 1)
    factor = Cholesky(matrix)
    np.testing.assert_allclose(factor.inverse(), np.linalg.inv(matrix), atol=1e-9)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    matrix[-1, -1] = 0
    assert Cholesky(matrix).log_determinant == -np.inf


@pytest.mark.parametrize(("n", "alpha"), [(60, 0.6), (400, 0.15), (400, 0.001)])
def test_large_graphs_meet_the_optimality_conditions(n, alpha):
    x = observations(n, 170) / 3
    fit = SparsePrecision(alpha).fit(x)
    slack = (fit.covariance_ - np.cov(x.T, bias=True)) / alpha
    signs = -np.sign(fit.partial_correlation_)
    assert fit.converged_ and signs.any() and np.abs(slack).max() < 1.05
    np.testing.assert_allclose(slack[signs != 0], signs[signs != 0], atol=0.05)


def test_sinco_gains_what_it_predicts_and_keeps_the_inverse():
    covariance = np.cov(observations().T)
    precision, inverse = np.diag(1 / covariance.diagonal()), np.diag(covariance.diagonal())
    for _ in range(100):
        before = objective(covariance, precision, Penalty(0.2))
        gain = take_best_step(covariance, 0.2, precision, inverse)
        assert gain >= 0
        assert before - objective(covariance, precision, Penalty(0.2)) == pytest.approx(gain)
    np.testing.assert_allclose(inverse @ precision, np.eye(10), atol=1e-10)


def test_sincos_path_has_each_penaltys_own_solution():
    alphas = [0.2, 50.0, 0.1, 0.8]
    path = SparsePrecision(solver="sinco", tol=1e-11).path(observations(), alphas)
    singly = [SparsePrecision(alpha, tol=1e-11).fit(observations()).precision_ for alpha in alphas]
    np.testing.assert_allclose(path, singly, atol=1e-5)
    assert np.count_nonzero(path[1]) == 10 < np.count_nonzero(path[3]) < np.count_nonzero(path[2])


@pytest.mark.parametrize("p", [2, np.inf])
@pytest.mark.parametrize(("rho", "tau"), [(0.1, 0.2), (0.0, 0.9)])
def test_variable_selection_matches_cvxpy(p, rho, tau):
    covariance = np.corrcoef(observations(d=8).T)
    expected, optimum = by_cvxpy(covariance, rho, tau, p)
    ours = SparsePrecision(rho, tau, p, covariance="precomputed", tol=1e-10).fit(covariance)
    assert ours.dual_gap_ < 1e-8
    reached = objective(covariance, ours.precision_, Penalty(rho, tau, p))
    assert reached == pytest.approx(optimum, abs=1e-6)
    np.testing.assert_allclose(ours.precision_, expected, atol=1e-4)
    np.testing.assert_array_equal(ours.connected_, (np.abs(expected) > 1e-5).sum(axis=1) > 1)


def test_variable_selection_moves_where_block_descent_stalls():
    covariance = 0.3 + 0.7 * np.eye(6)
    ours = SparsePrecision(0, 0.5, covariance="precomputed").fit(covariance).precision_
    np.testing.assert_allclose(ours, by_cvxpy(covariance, 0, 0.5, 2)[0], atol=1e-4)
    r = 0.3 - 0.5 / np.sqrt(5)  # By symmetry, each correlation shrinks alike.
    assert ours[0, 1] == pytest.approx(-r / ((1 - r) * (1 + 5 * r)), abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"tau": 0.1}, {"solver": "sinco"}])
def test_each_solver_says_when_it_has_not_converged(options):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        assert not SparsePrecision(max_iter=2, **options).fit(observations()).converged_


@pytest.mark.parametrize(
    "options", [{"alpha": -1}, {"p": 1}, {"solver": "x"}, {"solver": "sinco", "tau": 1}]
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=f"{list(options)[-1]} must be"):
        SparsePrecision(**options).fit(observations())


@pytest.mark.parametrize("solver", ["dual", "sinco"])
def test_a_singular_covariance_needs_a_penalty(solver):
    with pytest.raises(ValueError, match="singular"):
        SparsePrecision(0, solver=solver).fit(observations(5))


def test_a_field_without_edges_is_naive_bayes():
    x, labels = observations(), np.arange(60) % 5 % 3
    ours = GMRFClassifier(1e6).fit(x, labels).predict_joint_log_proba(x)
    theirs = GaussianNB(var_smoothing=0).fit(x, labels).predict_joint_log_proba(x)
    np.testing.assert_allclose(ours, theirs, atol=1e-8, rtol=0)


@pytest.mark.parametrize("tol", [1e-2, 1e-7])
def test_strong_networks_are_solved_in_few_rounds_to_the_gap_that_is_claimed(tol):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 120)) + rng.normal(size=(300, 4))[:, np.arange(120) % 4]
    covariance, penalty = np.corrcoef(x.T), Penalty(0.05)
    ours = SparsePrecision(0.05, covariance="precomputed", tol=tol).fit(covariance)
    theirs = graphical_lasso(covariance, 0.05, tol=1e-9, enet_tol=1e-11, max_iter=1000)[1]
    above = objective(covariance, ours.precision_, penalty) - objective(covariance, theirs, penalty)
    assert -1e-8 < above <= ours.dual_gap_ <= tol
    assert ours.n_iter_ < 60


@pytest.mark.parametrize("rho", [0.05, 0.2, 2.0])
@pytest.mark.parametrize("warm", [False, True])
def test_a_rough_precision_is_close_to_that_of_scikit_learn(rho, warm):
    covariance = shared_sources(400, 1)[:40, :40]
    start = rough_precision(shared_sources(400, 2)[:40, :40], rho, 1e-3)[1] if warm else None
    theirs = graphical_lasso(covariance, rho, tol=1e-8, enet_tol=1e-10, max_iter=1000)[1]
    for settled, error in ((2e-3, 0.05), (1e-8, 1e-3)):
        ours = rough_precision(covariance, rho, settled, start)[0]
        assert np.linalg.norm(ours - theirs) < error * np.linalg.norm(theirs)


def test_a_rough_precision_that_does_not_settle_is_solved_exactly():
    covariance = np.corrcoef(observations().T)
    theirs = graphical_lasso(covariance, 0.1, tol=1e-8, enet_tol=1e-10)[1]
    np.testing.assert_allclose(rough_precision(covariance, 0.1, -1.0)[0], theirs, atol=0.02)
