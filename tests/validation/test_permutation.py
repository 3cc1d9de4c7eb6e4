import numpy as np
import pytest

from bids_app.validation.permutation import (
    STATISTIC,
    NullDistribution,
    choose_n_permutations,
    max_statistic_test,
    permutation_test,
)


def test_a_sequential_test_stops_at_the_twentieth_exceedance():
    statistics = np.r_[0.5, np.tile([0.4, 0.6], 500)]
    whole, stopped = (
        permutation_test(lambda batch: {"auc": statistics[batch]}, 1000, sequential=sequential)
        for sequential in (False, True)
    )
    assert (whole.n_permutations, whole.p_value("auc")) == (1000, 501 / 1001)
    assert (stopped.n_permutations, stopped.p_value("auc")) == (40, 20 / 40)


def test_a_sequential_test_stops_by_its_statistic_alone():
    large, small = np.r_[0.5, np.tile([0.4, 0.6], 500)], np.r_[1.0, np.zeros(1000)]

    def count(tested, recorded):
        def statistics_of(batch):
            return {"auc": recorded[batch], STATISTIC: tested[batch]}

        return permutation_test(statistics_of, 1000, sequential=True).n_permutations

    assert (count(large, small), count(small, large)) == (40, 1000)


def test_an_error_is_better_when_it_is_smaller():
    null = NullDistribution(dict.fromkeys(["mae", "r"], np.r_[0.1, np.ones(9)]))
    assert (null.p_value("mae"), null.p_value("r")) == (0.1, 1)


def test_family_wise_p_counts_the_maxima_that_reach_a_value():
    null = NullDistribution({"maximum": np.array([5.0, 1, 2, 3])})
    assert null.family_wise_p("maximum", np.array([5.0, 2, 0.5])).tolist() == [0.25, 0.75, 1]


def test_features_are_tested_over_several_batches_as_if_all_were_held():
    statistics = np.random.default_rng(0).normal(size=(2501, 7))
    tests = max_statistic_test(lambda batch: iter(statistics[batch]), 2500)
    np.testing.assert_allclose(tests.p, (statistics >= statistics[0]).mean(axis=0))
    maxima = statistics.max(axis=1, keepdims=True)
    np.testing.assert_allclose(tests.p_fwe, (maxima >= statistics[0]).mean(axis=0))


@pytest.mark.parametrize(
    ("requested", "seconds", "expected"),
    [(None, 0, 1000), (None, 0.2, 499), (None, 0.5, 199), (None, 100, 99), (5, 100, 5), (0, 0, 0)],
)
def test_the_default_count_falls_with_the_cost(requested, seconds, expected):
    assert choose_n_permutations(requested, seconds * 1e9) == expected
