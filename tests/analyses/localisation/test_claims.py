"""What is said of the signal's place claims no more, and no less, than was tested."""

import json
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app import validate
from bids_app.analyses.localisation.summary import open_confounders
from bids_app.reports.columns import readable_columns
from bids_app.reports.opening import opening
from bids_app.validation.audit.explanation import Audit
from tests.analyses.localisation.test_command import (
    AFFINE,
    PATIENT,
    PLACES,
    THALAMUS,
    N,
    ball,
    correlations,
    planted_series,
    write_maps,
    write_values,
)
from tests.reports.pages import results_of

QUICK = ("--repeats", "1", "--permutations", "39")


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """The ill have more in the right thalamus, which is region 1 of three."""
    root = tmp_path_factory.mktemp("claims")
    labels = np.where(ball(THALAMUS) > 0.3, 1, 2 + (PLACES[..., 1] > 15)).astype(np.int16)
    nib.Nifti1Image(labels, AFFINE).to_filename(root / "atlas.nii")
    return write_maps(root, 4 * ball(THALAMUS))


def methods(result):
    return " ".join(
        json.loads((result.folder / "methods/paragraphs.json").read_text())["paragraphs"]
    )


def test_effects_of_each_subjects_own_are_no_effect_in_the_population():
    rng, groups, labels = np.random.default_rng(0), np.arange(320) // 20, np.arange(320) % 2
    slopes = rng.normal(size=(16, 30)) + 2.5 * (np.arange(30) == 0)
    X = rng.normal(size=(320, 30)) + slopes[groups] * (labels[:, None] - 0.5)
    result = validate(X, labels, groups=groups, repeats=1, permutations=99)
    assert result.metrics["localisation"]["significant"] == {"variable": 1}
    assert result.tables["associations"]["t"].iloc[0] > 5


def test_each_pair_is_described_as_it_was_tested(analyse, maps):
    options = ("--target", "stage", "--classes", "well", "risk", "ill", "--pairwise")
    result = analyse(*maps, *QUICK, *options)
    caption = json.loads(next(result.folder.glob("*_clusters.json")).read_text())["Description"]
    untested, _, significant = caption.partition("such clusters.")
    assert "well vs risk" in untested and "ill" not in untested
    assert "well vs ill" in significant and "each go with the target" in significant
    assert "No p is corrected for the number" in caption
    for words in ("corrected p of 0.05 or less or,", "not corrected for the number of pairs"):
        assert words in methods(result)
    assert "blocks" not in methods(result)


def test_a_region_counts_once_however_many_classes_differ_in_it(analyse, maps):
    options = ("--target", "stage", "--atlas", maps[0] / "atlas.nii", "--region-means")
    result = analyse(*maps, *QUICK, *options)
    rows, section = result.table("associations"), result.metrics["localisation"]
    found = rows["variable"][rows["p_fwe"] <= 0.05]
    assert section["tested"] == {"region": 3}
    assert section["significant"] == {"region": found.nunique()} and found.nunique() < len(found)
    assert "(higher in ill than in the rest)" in section["in_words"]


def test_lesions_of_a_model_at_chance_name_nothing():
    X = correlations(planted_series(0, seed=1))
    result = validate(X, PATIENT, repeats=1, permutations=19, lesions=True)
    assert result.metrics["lesions"]["in_words"].endswith("so the lesions point to no region.")
    assert (result.tables["lesions"]["p_holm"] > 0.05).all()


def test_lesions_say_that_they_leave_out_the_predictors(analyse, maps):
    options = ("--atlas", maps[0] / "atlas.nii", "--lesions", "--predictors", "severity")
    result = analyse(*maps, *QUICK, *options)
    words = result.metrics["lesions"]["in_words"]
    assert words.startswith("The lesions used the brain data alone.")
    assert "needed 1 of the 3 regions: without region 1," in words
    assert "without the subjects' table" in methods(result)


def test_a_test_that_cannot_reject_is_no_negative_finding(analyse, maps):
    result = analyse(*maps, "--repeats", "1", "--permutations", "9")
    words = result.metrics["localisation"]["in_words"]
    assert words == "There were too few permutations to test any single voxel."
    assert "too few permutations for any p" in methods(result)


def test_a_flagged_confounder_does_not_hide_that_nothing_was_found(analyse, maps):
    metrics = analyse(*maps, *QUICK, "--target", "stage", "--classes", "well", "risk").metrics
    conclusion = {
        "split": "cv",
        "metric": "auc",
        "adjusted": {"value": 0.5},
        "remainder": "nothing",
    }
    metrics["audit"] |= {"flagged": ["site"], "conclusion": conclusion}
    assert opening(results_of(metrics))["Verdict"].startswith("No evidence that it works")


def test_a_numbers_pattern_is_no_larger_than_the_features_spread():
    rng = np.random.default_rng(0)
    result = validate(rng.normal(size=(N, 20)), rng.normal(size=N) / 50, repeats=1, permutations=0)
    assert 0.1 < result.tables["associations"]["pattern"].abs().max() < 1.3


def test_an_interval_of_whole_numbers_is_one_column():
    columns = readable_columns(pd.DataFrame({"alone": [1], "alone_low": [1], "alone_high": [1]}))
    assert [column.cells for column in columns.values()] == [["1.00"], ["1.00 to 1.00"]]


def test_only_confounders_that_the_test_left_open_are_named_and_plainly():
    tests = {name: SimpleNamespace(kind=kind) for name, kind in (("lab", "site"), ("fd", "motion"))}
    audit = Audit({}, ["lab", "fd"], confounders=tests)
    assert open_confounders(audit, within_sites=True) == ["head motion"]
    assert open_confounders(audit, within_sites=False) == ["lab", "head motion"]


@pytest.mark.parametrize("effect_is_in_loud_voxels", [False, True])
def test_lesions_use_the_units_that_ridge_chose(analyse, tmp_path, effect_is_in_loud_voxels):
    """Region 1 varies most: by noise, or by a few patterns, one of which is the illness."""
    rng, labels = np.random.default_rng(0), 1 + np.indices(PLACES.shape[:3])[0] // 3
    loud, values = labels == 1, rng.normal(size=(N, *labels.shape))
    if effect_is_in_loud_voxels:
        loadings = np.c_[2 * PATIENT, rng.normal(size=(N, 4))]
        values[:, loud] += 0.6 * loadings @ rng.normal(size=(5, loud.sum()))
    else:
        values[:, loud] *= 8
        values[:, labels == 2] += 0.7 * np.outer(PATIENT, rng.normal(size=loud.sum()))
    atlas = tmp_path / "atlas.nii"
    nib.Nifti1Image(labels.astype(np.int16), AFFINE).to_filename(atlas)
    result = analyse(
        *write_values(tmp_path / "study", values), *QUICK, "--atlas", atlas, "--lesions"
    )
    is_scaled = not effect_is_in_loud_voxels
    chosen = {"in_final_model": is_scaled, "n_folds_scaled": 5 * is_scaled, "n_folds": 5}
    assert result.metrics["voxel_scaling"] == chosen
    lesions = result.metrics["lesions"]
    assert lesions["whole"]["value"] == pytest.approx(result.value("auc"), abs=0.01)
    assert (
        f"needed 1 of the 6 regions: without region {2 if is_scaled else 1}," in lesions["in_words"]
    )
