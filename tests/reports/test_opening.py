"""The first three sentences claim no more than the results show."""

import pytest

from bids_app.core.findings import Estimate
from bids_app.reports.opening import answer, opening
from bids_app.reports.wording import estimate
from bids_app.reports.written import read_analyses
from tests.reports.pages import redraw, results_of, words

QUICK = ("--repeats", "1", "--permutations", "19")


def test_a_model_applied_to_its_training_subjects_is_no_independent_test(cohort, command, tmp_path):
    (bids_dir, features), out = cohort, tmp_path / "out"
    quick = ("--features-dir", features, "--permutations", "19")
    north = ("--include", "site=north")
    command(bids_dir, out, "group", *quick, *north, "--repeats", "1", "--name", "trained")
    applied = (*quick, "--apply", out / "group/trained/model")
    command(bids_dir, out, "group", *applied, "--name", "all")
    command(bids_dir, out, "group", *applied, "--exclude", "site=north", "--name", "new")
    assert redraw(out, "group") == 0

    analyses = read_analyses(out)
    seen, unseen = (analyses[name].metrics["n_subjects"] for name in ("trained", "new"))
    overlapping, new = (opening(analyses[name])["Result"] for name in ("all", "new"))
    assert overlapping.startswith(f"The model was trained on {seen} of these subjects")
    assert new.startswith(f"In the independent test set of {unseen} subjects")
    assert overlapping in words(out / "group.html")
    checklist = (out / "group/all/methods/TRIPOD-AI.md").read_text()
    assert f"{seen} had trained it" in checklist
    assert "independent test set" not in checklist


def test_with_sites_the_result_has_the_figure_within_them(cohort, analyse):
    metrics = analyse(*cohort, "--site", "site", *QUICK).metrics
    result = opening(results_of(metrics))["Result"]
    assert f"AUC within sites was {metrics['cv']['within_site_auc']['value']:.2f}" in result
    assert f"chance ({metrics['chance']['cv']['auc']:.2f})" in result


def test_a_correlation_comes_with_the_variance_that_is_explained(cohort, analyse):
    metrics = analyse(*cohort, "--target", "severity", *QUICK).metrics
    assert f"R² was {metrics['cv']['r2']['value']:.2f}" in opening(results_of(metrics))["Result"]


def test_pairs_that_were_not_tested_did_not_fail(cohort, analyse):
    metrics = analyse(*cohort, "--pairwise", "--repeats", "1", "--permutations", "0").metrics
    assert opening(results_of(metrics))["Result"].startswith("None was tested against chance")


def test_motion_counts_as_checked_under_any_name(cohort, analyse):
    metrics = analyse(*cohort, *QUICK).metrics
    confounders = metrics["audit"]["confounders"]
    del metrics["audit"]["not_checked"]  # As in format 1.
    confounders["func_mean_fd"] = confounders.pop("mean_fd")
    assert "head motion was not checked" not in opening(results_of(metrics))["Threats"]
    del confounders["func_mean_fd"]
    assert "head motion was not checked" in opening(results_of(metrics))["Threats"]


def test_held_out_runs_say_nothing_about_new_people(tiny, command, analyse, tmp_path):
    command(tiny, tmp_path / "out", "participant", "--features", "glm")
    decode = ("--decode", "go", "failed stop", "--cv-unit", "run", *QUICK)
    threats = opening(results_of(analyse(tiny, tmp_path / "out", *decode).metrics))["Threats"]
    assert "says nothing about new people" in threats


def test_a_time_series_is_set_beside_the_timing_and_counts_only_tested_models():
    accuracy = {"elastic_net": {"value": 0.41}, "timing_baseline": {"value": 0.45}}
    summary = {"accuracy": accuracy, "n_significant": 0, "n_tested": 0, "advantage": {}}
    summary |= {"variable": "rating", "source": "events", "unit": "trial", "schemes": ["runs"]}
    results = results_of({"kind": "timeseries", "timeseries": summary})
    assert answer(results).endswith("0.41, against 0.45 from the timing alone.")
    summary |= {"n_significant": 2, "n_tested": 3}
    assert answer(results).endswith("; 2 of 3 models beat chance.")


def test_a_single_pair_has_its_figure_on_the_group_page(cohort, analyse):
    analysis = analyse(*cohort, "--pairwise", "--conditions", "go", *QUICK)
    (test,), out = analysis.metrics["tests"], analysis.folder.parents[1]
    assert redraw(out, "group") == 0
    assert f"AUC {test['cv']['auc']['value']:.2f}" in words(out / "group.html")


@pytest.mark.parametrize(
    ("value", "ends", "shown"),
    [
        (0.0042, [0.0031, 0.0058], "0.0042 (95% CI 0.0031 to 0.0058)"),
        (-0.001, [-0.3, 0.31], "0.00 (95% CI -0.30 to 0.31)"),
        (0.0, [0.0, 1e-17], "0.00 (95% CI 0.00 to 0.00)"),
    ],
)
def test_an_error_in_a_small_unit_is_not_rounded_away(value, ends, shown):
    assert estimate(Estimate(value, ends)) == shown
