"""Thresholds for a set specificity: they reach it on new subjects, and hold nobody's score."""

from dataclasses import replace

import numpy as np
import pytest

from bids_app.models.thresholds import fit_thresholds
from bids_app.validation.evaluation import cross_validate
from tests.support import array_problem


def thresholds(negatives, units=None):
    n = len(negatives)
    table = {"unit": np.arange(n + 1) if units is None else np.r_[units, -1]}
    labels, scores = np.r_[np.zeros(n, int), 1], np.r_[negatives, 99.0][:, None] * [-0.5, 0.5]
    train = array_problem(scores, labels, table).samples
    return fit_thresholds(scores, labels, train)["thresholds"]


def test_the_rank_is_the_specificity_times_one_more_than_the_negatives():
    assert thresholds(np.arange(20.0, 0, -1)) == pytest.approx({"80": 16.8, "90": 18.9})


@pytest.mark.parametrize("n", [14, 19, 29, 30])
def test_no_threshold_is_a_subject_s_own_score(n):
    scores = np.random.default_rng(0).normal(size=n)
    assert np.abs(scores[:, None] - list(thresholds(scores).values())).min() > 1e-4


@pytest.mark.parametrize(("n", "set_for"), [(5, []), (6, ["80"]), (11, ["80"]), (12, ["80", "90"])])
def test_too_few_independent_negatives_set_no_threshold(n, set_for):
    assert list(thresholds(np.arange(5.0 * n), np.arange(5 * n) // 5)) == set_for


@pytest.mark.parametrize(
    "options", [{}, {"model": "gp"}, {"model": "svm"}, {"model": "naive-bayes"}, {"top_k": (10,)}]
)
def test_new_negatives_fall_below_as_often_as_promised(options):
    rng, labels, reached = np.random.default_rng(0), (np.arange(50) < 20).astype(int), []
    new = array_problem(rng.normal(size=(1000, 100)), np.arange(1000) % 2).samples
    for _ in range(60):
        features = rng.normal(size=(50, 100)) + 0.3 * labels[:, None]
        pipeline = (problem := array_problem(features, labels, **options)).pipeline
        prediction = pipeline.predict(pipeline.fit(problem.samples, labels)[0], new)
        limits = list(prediction.thresholds.values())
        reached.append((np.diff(prediction.scores) <= limits).mean(axis=0))
    np.testing.assert_allclose(np.mean(reached, axis=0), [0.8, 0.9], atol=0.035)


@pytest.mark.parametrize("model", ["ridge", "gp", "svm"])
def test_held_out_labels_change_no_threshold_of_their_fold(model):
    labels = np.arange(60) % 2
    features = np.random.default_rng(0).normal(size=(60, 20)) + 0.5 * labels[:, None]
    problem = array_problem(features, labels, model=model, repeats=1)
    flipped = labels ^ np.isin(np.arange(60), problem.splits[0].test)
    before, after = (
        [p.thresholds for p in cross_validate(replace(problem, labels=y), 0).predictions]
        for y in (labels, flipped)
    )
    assert len(before[0]) == 2 and before[0] == after[0] and before[1] != after[1]
