"""Permutations keep a design's structure, reach all that it allows, and are counted rightly."""

from collections import Counter

import numpy as np
import pytest

from bids_app.validation.splits import ResamplingPlan


def drawn(plan, table, labels, n=3000):
    table = {name: np.array(list(values)) for name, values in table.items()}
    permuted = plan.permuted_labels(table, np.array(labels), range(1, n))
    return Counter(map(tuple, permuted.tolist())), plan.count_permutations(table, np.array(labels))


def test_families_trade_with_those_of_their_size_and_members_within():
    counts, counted = drawn(ResamplingPlan(), {"unit": "abccddeee"}, [1, 2, 3, 4, 5, 6, 7, 7, 8])
    # Two singletons, two pairs with two orders each, and the place of one in a trio.
    assert len(counts) == counted == 2 * (2 * 2 * 2) * 3
    assert max(counts.values()) < 3 * min(counts.values())
    for labels in counts:
        assert set(labels[:2]) == {1, 2}
        assert set(labels[2:4]) in ({3, 4}, {5, 6})
        assert sorted(labels[6:]) == [7, 7, 8]


def test_subjects_trade_visit_for_visit_with_those_who_have_the_same_visits():
    table = {"unit": "aabbccd", "participant_id": "aabbccd", "session": "1221131"}
    counts, counted = drawn(ResamplingPlan(), table, range(7), 100)
    assert set(counts) == {(0, 1, 2, 3, 4, 5, 6), (3, 2, 1, 0, 4, 5, 6)}
    assert counted == 2


def test_families_stay_within_their_sites():
    table = {"unit": "aabbccdd", "site": "xxxxyyxy"}
    counts, counted = drawn(ResamplingPlan(permute_within="site"), table, [0, 0, 1, 1, 2, 3, 4, 5])
    assert {labels[4:] for labels in counts} == {(2, 3, 4, 5), (3, 2, 4, 5)}
    assert len(counts) == counted == 4


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([0, 1, 0, 1, 0, 1], 8), ([0, 0, 1, 1, 0, 0], 3), ([0, 0, 1, 1, 0, 1], 12)],
    ids=["discordant", "concordant", "mixed"],
)
def test_pairs_of_any_kind_can_be_permuted(labels, expected):
    table = {"unit": "aabbcc", "pair": "aabbcc"}
    counts, counted = drawn(ResamplingPlan(permute_within="pair"), table, labels)
    assert len(counts) == counted == expected


def test_a_pair_s_members_trade_all_their_visits():
    table = {"unit": "aaaa", "pair": "aaaa", "participant_id": "1122", "session": "xyxy"}
    counts, _ = drawn(ResamplingPlan(permute_within="pair"), table, [0, 0, 1, 1], 50)
    assert set(counts) == {(0, 0, 1, 1), (1, 1, 0, 0)}


def test_siblings_conditions_are_swapped_together():
    table = {"unit": "aaaabb", "participant_id": "112233"}
    counts, counted = drawn(ResamplingPlan(permute_within="unit"), table, [0, 1, 1, 0, 0, 1])
    assert {labels[:4] for labels in counts} == {(0, 1, 1, 0), (1, 0, 0, 1)}
    assert len(counts) == counted == 4


def test_a_held_out_site_is_not_predicted_from_relatives_at_another():
    table = {"unit": np.array(list("abccde")), "site": np.array(list("xxxyyy"))}
    first, second = ResamplingPlan(split_by="site").splits(table)
    assert (first.test.tolist(), first.train.tolist()) == ([0, 1, 2], [4, 5])
    assert (second.test.tolist(), second.train.tolist()) == ([3, 4, 5], [0, 1])
