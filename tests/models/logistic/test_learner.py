import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from bids_app.cli import main
from tests.support import Analysis, array_problem


def fit(x, labels, **options):
    """The logistic learner without its calibration, its rows, and what it learned from them."""
    problem = array_problem(x, labels, model="logistic", **options)
    learner, (_, rows) = problem.pipeline.learner.inner, problem.pipeline.fit_steps(problem.samples)
    return learner, rows, learner.fit(rows, labels)


@pytest.mark.parametrize("n_features", [4, 60])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_weights_minimise_the_penalised_balanced_log_loss(n_features, n_classes):
    rng = np.random.default_rng(0)
    labels = np.r_[np.arange(24) % n_classes, np.zeros(12, dtype=int)]
    _, rows, fitted = fit(rng.normal(size=(36, n_features)), labels, logistic_c=0.3)
    row_weights = len(labels) / (n_classes * np.bincount(labels)[labels])
    # The one decision function of two classes is the difference of their weights.
    penalty = 1.0 if n_classes == 2 else 0.5

    def loss(flat):
        weights, intercept = flat[n_classes:].reshape(-1, n_classes), flat[:n_classes]
        log_p = log_softmax(rows.matrix @ weights + intercept, axis=1)[np.arange(36), labels]
        return penalty * (weights**2).sum() - 0.3 * row_weights @ log_p

    best = minimize(loss, np.zeros((n_features + 1) * n_classes)).x[n_classes:]
    np.testing.assert_allclose(fitted.arrays["weights"].ravel(), best, atol=1e-4)


def test_a_planted_odds_ratio_is_recovered():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3)) * [1, 4, 1]
    labels = (rng.logistic(size=3000) < np.log(2) * x[:, 1] / 4 - 1).astype(int)
    learner, rows, fitted = fit(x, labels)
    first, *others = learner.explain(fitted, [], rows, labels).tables["coefficients"].rows
    assert first["feature"] == rows.feature_name(1) and (first["class"], first["reference"]) == (
        "1",
        "0",
    )
    assert first["odds_ratio"] == pytest.approx(2, abs=0.2)
    assert [row["odds_ratio"] for row in others] == pytest.approx([1, 1], abs=0.12)


def test_the_middle_one_of_three_ordered_classes_is_found():
    labels = np.arange(600) % 3
    x = np.random.default_rng(0).normal(size=(600, 5))
    x[:, 0] += 4 * labels
    learner, rows, fitted = fit(x, labels)
    predicted = learner.predict(fitted, rows).scores.argmax(axis=1)
    assert np.mean(predicted[labels == 1] == 1) > 0.9


def test_constant_features_favour_no_class():
    learner, rows, fitted = fit(np.ones((12, 5)), (np.arange(12) % 3 == 0).astype(int))
    np.testing.assert_allclose(learner.predict(fitted, rows).scores, 0, atol=1e-9)


def test_the_command_writes_its_table_report_section_and_methods(cohort, tmp_path):
    bids_dir, features = cohort
    options = ("--model", "logistic", "--conditions", "successfulStop", "--permutations", "19")
    call = [bids_dir, tmp_path, "group", "--features-dir", features, "--name", "a", *options]
    assert main([*call, "--repeats", "1", "--skip-bids-validation"]) == 0
    result = Analysis(tmp_path / "group/a")
    assert result.value("auc") > 0.9 and result.value("brier") < 0.2
    table = result.table("coefficients")
    assert len(table) == 100 and table["log_odds_ratio"].abs().is_monotonic_decreasing
    page = "".join(path.read_text() for path in tmp_path.rglob("*.html"))
    assert "Odds ratios" in page and "logistic regression with an l2 penalty" in page
    assert "scikit-learn" not in page
