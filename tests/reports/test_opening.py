"""The first three sentences claim no more than the results show."""

from bids_app.reports.sections.opening import opening
from bids_app.reports.written import read_analyses
from tests.reports.pages import redraw, words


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
    overlapping, new = (opening(analyses[name].metrics)["Result"] for name in ("all", "new"))
    assert overlapping.startswith(f"The model was trained on {seen} of these subjects")
    assert new.startswith(f"In the independent test set of {unseen} subjects")
    assert overlapping in words(out / "group.html")
    checklist = (out / "group/all/methods/TRIPOD-AI.md").read_text()
    assert f"{seen} had trained it" in checklist
    assert "independent test set" not in checklist
