import cvxpy as cp
import numpy as np
import pytest
from sklearn.svm import SVC, SVR

from bids_app.models.svm.solver import DualProblem, solve_svm
from tests.support import array_problem

#: Rows, features, copied rows and C. Between them they reach every method.
SHAPES = [
    (40, 500, 0, 1.0),
    (40, 500, 6, 1.0),
    (40, 500, 0, 0.002),
    (40, 38, 0, 1.0),
    (40, 3, 0, 1.0),
    (60, 8, 10, 0.1),
    (120, 60, 0, 0.02),
]


def gram_matrix(n, width, copies):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, width)) + rng.normal(size=(n, 2)) @ rng.normal(size=(2, width)) / 2
    x[n - copies :] = x[:copies]
    x -= x.mean(axis=0)
    return x @ x.T


@pytest.mark.parametrize("n_targets", [1, 8])
@pytest.mark.parametrize(("n", "width", "copies", "c"), SHAPES)
def test_classes_are_scored_as_by_libsvm(n, width, copies, c, n_targets):
    gram = gram_matrix(n, width, copies)
    signs = np.random.default_rng(1).choice([-1.0, -1.0, 1.0], size=(n_targets, n))
    duals, intercepts = solve_svm(
        gram, DualProblem(signs, c * signs.clip(max=0), c * signs.clip(0))
    )
    for target, dual, intercept in zip(signs, duals, intercepts, strict=True):
        theirs = SVC(C=c, kernel="precomputed", tol=1e-6).fit(gram, target).decision_function(gram)
        np.testing.assert_allclose(gram @ dual + intercept, theirs, atol=1e-3)


@pytest.mark.parametrize(("n", "width", "copies", "c"), SHAPES)
def test_numbers_are_predicted_as_by_libsvm(n, width, copies, c):
    gram, values = gram_matrix(n, width, copies), np.random.default_rng(1).normal(size=(6, n))
    caps = np.full(values.shape, c)
    duals, intercepts = solve_svm(gram, DualProblem(values, -caps, caps, 0.1))
    for target, dual, intercept in zip(values, duals, intercepts, strict=True):
        theirs = SVR(C=c, kernel="precomputed", tol=1e-8).fit(gram, target).predict(gram)
        np.testing.assert_allclose(gram @ dual + intercept, theirs, atol=1e-3)


def test_one_huge_row_does_not_soften_the_other_rows_margins():
    x, signs = np.random.default_rng(0).normal(size=(40, 500)), np.resize([1.0, -1.0], (1, 40))
    x[0] *= 1e4
    gram = (x - x.mean(axis=0)) @ (x - x.mean(axis=0)).T
    (dual,), (intercept,) = solve_svm(gram, DualProblem(signs, signs.clip(max=0), signs.clip(0)))
    assert (signs * (gram @ dual + intercept)).min() == pytest.approx(1, abs=0.01)


def fitted_weights(x, labels):
    problem = array_problem(x, labels, model="svm")
    weights = problem.pipeline.fit(problem.samples, labels)[0].learner.arrays["weights"]
    return weights[:, 1] - weights[:, 0]


def test_classes_weigh_alike_as_in_scikit_learn():
    labels = np.arange(40) % 3 // 2
    x = np.random.default_rng(0).normal(size=(40, 8)) + labels[:, None]
    theirs = SVC(kernel="linear", class_weight="balanced", tol=1e-6).fit(x, labels).coef_[0]
    np.testing.assert_allclose(fitted_weights(x, labels), theirs, atol=1e-3)


def test_overlapping_classes_in_large_units_reach_the_optimum():
    labels = np.arange(100) % 2
    x = 300 * (np.random.default_rng(0).normal(size=(100, 10)) + 0.2 * labels[:, None])
    weights, intercept = cp.Variable(10), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(2 * labels - 1, x @ weights + intercept)))
    cp.Problem(cp.Minimize(cp.sum_squares(weights) / 2 + loss)).solve(cp.CLARABEL)
    np.testing.assert_allclose(300 * fitted_weights(x, labels), 300 * weights.value, atol=1e-3)


def test_constant_features_score_nothing():
    assert not fitted_weights(np.ones((20, 5)), np.arange(20) % 2).any()
