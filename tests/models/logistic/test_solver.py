import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from bids_app.models.logistic.solver import solve_logistic


def problem(n_features, n_classes):
    """Correlated features of 40 rows, and six label sets whose last class is the largest."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, n_features)) + rng.normal(size=(40, 1))
    labels = (np.arange(40) % (n_classes + 1)).clip(max=n_classes - 1)
    return x, np.array([rng.permutation(labels) for _ in range(6)])


@pytest.mark.parametrize("n_classes", [2, 3, 5])
@pytest.mark.parametrize(("n_features", "c"), [(1, 1.0), (8, 0.01), (8, 100.0), (60, 1.0)])
def test_each_label_set_is_fitted_as_by_scikit_learn(n_features, c, n_classes):
    x, label_sets = problem(n_features, n_classes)
    solved = solve_logistic(x, label_sets, n_classes, c)
    for labels, weights, intercepts in zip(label_sets, *solved, strict=True):
        theirs = LogisticRegression(C=c, class_weight="balanced", solver="newton-cg", tol=1e-9)
        expected = theirs.fit(x, labels).predict_log_proba(x)
        np.testing.assert_allclose(log_softmax(x @ weights + intercepts, 1), expected, atol=1e-5)


@pytest.mark.parametrize("units", [1e-6, 1e3, 1e9])
def test_the_optimum_is_reached_in_any_units(units):
    """There the weights are the weighted errors' sum of rows, and those errors cancel."""
    x, label_sets = problem(200, 2)
    x = (x - x.mean(axis=0)) * units
    solved = solve_logistic(x, label_sets, 2, 1.0)
    for labels, weights, intercepts in zip(label_sets, *solved, strict=True):
        signs, difference = 2 * labels - 1, np.diff(weights)[:, 0]
        margins = signs * (x @ difference + np.diff(intercepts))
        errors = signs * 20 / np.bincount(labels)[labels] / (1 + np.exp(margins))
        np.testing.assert_allclose(difference, errors @ x, atol=1e-3 * np.abs(difference).max())
        assert abs(errors.sum()) < 1e-4 * np.abs(errors).sum()
