"""Relatives, and the same person under two IDs, through the command. All data are simulated."""

import numpy as np
import pandas as pd
import pytest

from bids_app.study.relatives import merge_overlapping
from tests.designs import (
    N_VOXELS,
    QUICK,
    noisy_maps,
    subject,
    together,
    two_groups,
    write_maps,
    write_people,
)
from tests.reports.pages import redraw, words

FAMILIES = np.repeat(np.arange(30), 2)


def write_siblings(root, **columns):
    """Siblings who share a label and a third of their variance. The label is in no map."""
    rng = np.random.default_rng(0)
    write_maps(
        root, rng.normal(size=(30, N_VOXELS))[FAMILIES] + 1.4 * noisy_maps(rng, np.zeros(60))
    )
    columns = {"family_id": [f"F{number}" for number in FAMILIES], **columns}
    return write_people(root, group=two_groups(30)[FAMILIES], **columns)


@pytest.fixture(scope="module")
def siblings(tmp_path_factory):
    first = np.arange(60) % 2 == 0
    return write_siblings(
        tmp_path_factory.mktemp("siblings"), wave=np.where(first & (FAMILIES < 8), "late", "early")
    )


def test_a_family_column_is_used_unasked(analyse, siblings):
    result = analyse(*siblings, *QUICK)
    assert result.metrics["related"] == [[subject(n), subject(n + 1)] for n in range(0, 60, 2)]
    predictions = result.table("predictions")
    assert together(predictions, predictions["family"])
    auc = result.metrics["cv"]["auc"]
    assert auc["ci"][0] < 0.5 < auc["ci"][1] and auc["p"] > 0.05
    assert redraw(result.folder.parents[1], "group") == 0
    methods = words(result.folder / "methods/CITATION.html")
    assert "cross-validation over families" in methods and "Winkler" in methods


def test_without_the_column_only_likeness_joins_relatives(analyse, siblings):
    result = analyse(*siblings, *QUICK, "--family-id", "none")
    assert "family_column" not in result.metrics
    found = set(map(tuple, result.metrics["related"]))
    assert found and found < {(subject(n), subject(n + 1)) for n in range(0, 60, 2)}


def test_a_drawn_test_set_holds_whole_families(analyse, siblings):
    samples = analyse(*siblings, *QUICK, "--test-fraction", "0.3").table("samples")
    assert len(samples) == 60 and (samples.groupby("family")["split"].nunique() == 1).all()


def test_a_named_test_set_is_not_predicted_from_its_relatives(analyse, siblings):
    result = analyse(*siblings, *QUICK, "--test-set", "wave=late")
    assert result.metrics["n_test_subjects"] == 8
    assert result.metrics["excluded"] == {
        subject(n): "related to a test subject" for n in range(1, 16, 2)
    }


def test_matched_pairs_and_their_relatives_share_a_fold(analyse, tmp_path):
    rng = np.random.default_rng(1)
    families = np.r_[np.repeat(np.arange(6), 2), np.arange(6, 54)]
    write_maps(tmp_path / "bids", noisy_maps(rng, np.zeros(60)))
    groups = rng.permutation(np.repeat(["control", "patient"], [36, 24]))
    dataset = write_people(
        tmp_path / "bids", group=groups, famid=families, age=rng.uniform(20, 30, 60)
    )
    result = analyse(*dataset, *QUICK, "--match", "age", "--caliper", "age=3")
    predictions = result.table("predictions")
    assert (predictions.groupby("family")["split"].nunique() == 1).all()
    training = predictions[predictions["split"] == "cv"]
    assert together(training, training["family"]) and together(training, training["pair"])


def test_one_discordant_pair_does_not_spoil_p(analyse, tmp_path):
    ill = np.r_[np.arange(30) % 2, 0, 0, 1, 1, 0, 1]
    write_maps(tmp_path / "bids", noisy_maps(np.random.default_rng(0), 2.0 * ill))
    twins = np.r_[np.arange(30), 30, 30, 31, 31, 32, 32]
    dataset = write_people(tmp_path / "bids", group=two_groups(2)[ill], twins=twins)
    assert analyse(*dataset, *QUICK, "--pair", "twins").metrics["cv"]["auc"]["p"] == 0.01


def test_a_design_with_few_permutations_says_how_few(analyse, tmp_path):
    write_maps(tmp_path / "bids", noisy_maps(np.random.default_rng(0), 3.0 * (np.arange(8) % 2)))
    dataset = write_people(tmp_path / "bids", group=two_groups(8), pair=np.arange(8) // 2)
    metrics = analyse(*dataset, *QUICK, "--pair", "pair").metrics
    assert metrics["validation"]["distinct_permutations"] == 16
    assert any("only 16 distinct permutations" in text for text in metrics["warnings"])


@pytest.mark.parametrize("nobody", ["n/a", "0", "none"])
def test_those_without_a_family_stand_alone(analyse, tmp_path, nobody):
    write_maps(tmp_path / "bids", noisy_maps(np.random.default_rng(0), np.zeros(20)))
    dataset = write_people(
        tmp_path / "bids", group=two_groups(20), family_id=[7, 7, *[nobody] * 18]
    )
    assert analyse(*dataset, *QUICK).metrics["related"] == [["sub-001", "sub-002"]]


def test_a_column_of_a_few_large_groups_is_refused_as_families(command, siblings, tmp_path):
    options = ("--features-dir", siblings[1], "--family-id", "wave", "--dry-run")
    assert (
        "are one family" in command(siblings[0], tmp_path / "o", "group", *options, expect=65).err
    )


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """The last six subjects have the first six's scans. One of the copies has the other label."""
    root, originals = tmp_path_factory.mktemp("copies"), np.r_[np.arange(34), np.arange(6)]
    write_maps(root, noisy_maps(np.random.default_rng(0), np.zeros(34))[originals])
    groups = two_groups(34)[np.r_[originals[:-1], 0]]
    return write_people(root, group=groups, batch=np.where(np.arange(40) < 28, "old", "new"))


def test_copies_share_a_fold_and_are_named_with_their_clash(analyse, copies):
    result = analyse(*copies, *QUICK)
    assert result.metrics["related"] == [[subject(n), subject(n + 34)] for n in range(6)]
    predictions = result.table("predictions")
    assert together(predictions, (predictions["participant_id"].str[4:].astype(int) - 1) % 34)
    assert [case["labels_differ"] for case in result.metrics["look_alikes"]] == [False] * 5 + [True]
    assert "sub-006 = sub-040, labelled patient and control" in " ".join(result.metrics["warnings"])
    assert redraw(result.folder.parents[1], "group") == 0
    assert "Too alike to be independent" in words(next(result.folder.glob("*report.html")))


def test_a_copy_in_the_test_set_takes_its_original_out_of_training(analyse, copies):
    metrics = analyse(*copies, *QUICK, "--test-set", "batch=new").metrics
    assert list(metrics["excluded"]) == [subject(n) for n in range(6)]
    assert len(metrics["look_alikes"]) == 6


def test_overlapping_sets_are_merged():
    assert merge_overlapping(["ab", "de", "x", "cb", "ef"]) == [list("abc"), list("def")]


def test_subjects_are_selected_by_comparisons_and_by_a_motion_column(analyse, tmp_path):
    write_maps(tmp_path / "bids", noisy_maps(np.random.default_rng(0), np.zeros(24)))
    age, motion = np.arange(14.0, 38), np.where(np.arange(24) == 10, 0.6, 0.1)
    age[5], motion[11] = np.nan, np.nan
    dataset = write_people(tmp_path / "bids", group=two_groups(24), age=age, **{"mean FD": motion})
    options = ("--include", "age>=18", "age < 36", "--exclude", "age>34", "--max-mean-fd", "0.5")
    reasons = pd.Series(analyse(*dataset, *QUICK, *options).metrics["excluded"])
    assert reasons.groupby(reasons).groups.keys() >= {"age>34", "mean FD is missing"}
    assert list(reasons.index) == [subject(n) for n in (0, 1, 2, 3, 5, 10, 11, 21, 22, 23)]
