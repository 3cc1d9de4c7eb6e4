from itertools import combinations

import numpy as np
import pytest
from scipy.stats import rankdata

from bids_app.core.samples import Target
from bids_app.validation.association import ranked_scores, studentised_correlation
from bids_app.validation.evaluation import cross_validate
from bids_app.validation.metrics import Scores
from bids_app.validation.permutation import STATISTIC
from tests.support import array_problem

NUMBER, CLASSES = Target("y"), Target("y", ("a", "b"))


def statistic(target, labels, scores, strata=None, units=None):
    rows = np.arange(len(scores))
    strata, units = 0 * rows if strata is None else strata, rows if units is None else units
    scores = np.asarray(scores, dtype=float)[None, None]
    return studentised_correlation(target, np.atleast_2d(labels), scores, strata, units)


def test_it_is_the_sandwich_t_of_the_ranks_with_ties():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 6, 50).astype(float)
    scores = np.round(0.3 * labels + rng.normal(size=50))
    x, y = (rankdata(values) - 25.5 for values in (scores, labels))
    slope = x @ y / (y @ y)
    t = x @ y / np.linalg.norm(y * (x - slope * y))
    assert statistic(NUMBER, labels, scores) == pytest.approx(t / np.sqrt(t**2 + 50), abs=1e-5)


@pytest.mark.parametrize("patients", [1, 2, 4])
def test_perfect_separation_beats_every_other_labelling(patients):
    labels = np.array([np.isin(range(8), rows) for rows in combinations(range(8), patients)])
    values = statistic(CLASSES, labels.astype(int), np.arange(8) ** 3)
    assert np.isfinite(values).all() and values[-1] > values[:-1].max()


def test_the_wider_of_two_perfect_separations_wins():
    labels = np.array([0, 0, 0, 1, 1, 1])
    wide, narrow = (statistic(CLASSES, labels, np.arange(6) + gap * labels) for gap in (9, 0))
    assert wide > narrow + 1e-8


def test_what_is_constant_gives_zero_and_a_perfect_fit_one():
    labels, sites = np.array([0, 0, 1, 0, 1, 1]), np.arange(6) // 3
    assert statistic(CLASSES, labels, np.full(6, 0.1)) == pytest.approx(0)
    assert statistic(CLASSES, 0 * labels, np.arange(6)) == 0
    assert statistic(CLASSES, labels, 0.1 + 0.7 * sites, sites) == pytest.approx(0)
    assert statistic(CLASSES, labels, labels) == pytest.approx(1)
    assert statistic(NUMBER, [1.0], [2.0]) == 0


def test_offsets_between_strata_change_nothing():
    rng, sites = np.random.default_rng(0), np.arange(30) % 3
    labels, scores = rng.normal(size=(2, 30))
    shifted = statistic(NUMBER, labels + 5 * sites, scores + 9 * sites, sites)
    assert shifted == pytest.approx(statistic(NUMBER, labels, scores, sites))


def test_copies_of_a_unit_are_no_more_evidence():
    labels, scores = np.random.default_rng(0).normal(size=(2, 20))
    once = statistic(NUMBER, labels, scores)
    thrice = statistic(NUMBER, labels.repeat(3), scores.repeat(3), units=np.arange(60) // 3)
    t = [value * np.sqrt(rows / (1 - value**2)) for value, rows in ((once, 20), (thrice, 60))]
    assert t[0] == pytest.approx(t[1], abs=1e-4)


def test_the_order_of_three_classes_does_not_matter():
    rng, rows, target = np.random.default_rng(0), np.arange(30), Target("y", ("a", "b", "c"))
    labels = rng.choice(3, (1, 30), p=[0.6, 0.2, 0.2])
    values = rng.normal(size=(1, 30, 3)) + np.eye(3)[labels]
    found = [
        studentised_correlation(target, own, ranked_scores(Scores(scores)), 0 * rows, rows)
        for own, scores in ((labels, values), (2 - labels, values[..., ::-1]))
    ]
    assert found[0] == pytest.approx(found[1]) and found[0] > 0.3


def test_an_evaluation_has_one_p_and_knows_chance():
    rng, sites = np.random.default_rng(0), np.arange(60) % 2
    labels = (rng.random(60) < 0.15 + 0.7 * sites).astype(int)
    features = rng.normal(size=(60, 10)) + 2 * sites[:, None]
    problem = array_problem(features, labels, {"site": sites}, site="site", repeats=2)
    cv = cross_validate(problem, 99)
    tested = {name: metric.p for name, metric in cv.metrics.items() if metric.p is not None}
    assert set(tested) == set(cv.chance) == set(cv.null.statistics) - {STATISTIC}
    assert set(tested.values()) == {cv.null.p_value(STATISTIC)}
    assert cv.chance["auc"] > 0.7 and cv.chance["within_site_auc"] < 0.55
    assert cross_validate(problem, 0).chance == {}
