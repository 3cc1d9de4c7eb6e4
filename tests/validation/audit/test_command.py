import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from bids_app.simulate.cohort import Simulation, write_cohort
from tests.support import Analysis, edit_table

STOP = ("--conditions", "successful stop")
QUICK = ("--repeats", "2", "--permutations", "0")


@pytest.fixture
def altered(cohort, tmp_path):
    """The cohort with further phenotypes, each a function of the table."""

    def make(**columns):
        (tmp_path / "bids").mkdir(exist_ok=True)
        table = shutil.copy(cohort[0] / "participants.tsv", tmp_path / "bids")
        edit_table(table, lambda rows: rows.assign(**columns))
        return tmp_path / "bids", cohort[1]

    return make


@pytest.mark.parametrize(
    ("planted", "name", "remedy"),
    [
        ({"motion": 0.2}, "mean_fd", "--covariates mean_fd"),
        ({"site_bias": 0.85, "site_effect": 0.6}, "site", "AUC within sites"),
    ],
)
def test_groups_that_differ_only_by_a_confounder_are_flagged(
    command, tmp_path, planted, name, remedy
):
    bids_dir, out = tmp_path / "bids", tmp_path / "out"
    write_cohort(bids_dir, Simulation(n_subjects=24, voxel_mm=14, n_volumes=70, **planted))
    command(bids_dir, out, "participant", "--features", "glm")
    said = command(bids_dir, out, "group", *QUICK, "--name", "a").out
    audit = Analysis(out / "group/a").metrics["audit"]
    assert audit["flagged"] == [name] and audit["confounds_only"]["auc"]["value"] > 0.75
    assert audit["brain_adds"]["p"] > 0.05
    assert f"confounded by {name}" in said and remedy in said


def test_a_true_effect_with_balanced_confounders_is_not_flagged(analyse, cohort):
    result = analyse(*cohort, *STOP, *QUICK)
    audit = result.metrics["audit"]
    assert audit["flagged"] == [] == result.metrics["warnings"]
    assert set(audit["confounders"]) == {"age", "sex", "site", "mean_fd"}
    assert audit["confounds_only"]["auc"]["value"] < 0.65 and audit["brain_adds"]["ci"][0] > 0
    north = pd.read_table(cohort[0] / "participants.tsv").query("site == 'north'")
    rows = result.table("predictions").merge(north["participant_id"])
    expected = balanced_accuracy_score(rows["observed"], rows["predicted"])
    reported = result.table("subgroups").set_index("level")["balanced_accuracy"]["north"]
    assert reported == pytest.approx(expected)


def test_matched_confounders_count_as_guessing(analyse, cohort):
    result = analyse(*cohort, *QUICK, "--cv", "leave-one-out", "--match", "sex", "site")
    audit = result.metrics["audit"]
    assert audit["confounds_only"]["auc"]["value"] < 0.5 and audit["flagged"] == []
    assert audit["brain_adds"]["value"] == pytest.approx(result.value("auc") - 0.5)


def test_a_condition_that_one_group_lacks_is_flagged(analyse, cohort, tmp_path):
    features = shutil.copytree(cohort[1], tmp_path / "features")
    (features / "dataset_description.json").unlink()
    for number in range(2, 21, 2):
        next(features.glob(f"sub-{number:02}/func/*contrast-go_stat-effect*.gz")).unlink()
    result = analyse(cohort[0], features, *QUICK, "--conditions", "go", "failed stop")
    assert "missing_conditions" in result.metrics["audit"]["flagged"]


def test_odd_columns_are_audited_or_skipped(analyse, altered):
    dataset = altered(
        age=["old", *map(str, range(23))],
        sex="n/a",
        gender=["F", "n/a"] * 12,
        scanner=lambda t: t["participant_id"],
        site=lambda t: t["group"],
        motion=["1e30", *map(str, range(23))],
    )
    result = analyse(*dataset, *STOP, *QUICK, "--audit", "severity")
    audit = result.metrics["audit"]
    assert audit["flagged"] == ["site", "severity"]
    assert set(audit["confounders"]) == {"site", "severity", "motion", "mean_fd"}
    assert "cannot tell the two apart" in " ".join(result.metrics["warnings"])


def test_decoding_cannot_be_confounded_by_a_subject(analyse, cohort):
    audit = analyse(*cohort, *QUICK, "--decode", "go", "failedStop").metrics["audit"]
    assert audit["flagged"] == [] and audit["confounds_only"] == {} and "brain_adds" not in audit


def test_a_number_is_audited_on_its_test_set_too(analyse, altered):
    dataset = altered(age=lambda t: 30 + t["severity"].astype(float) + np.arange(24) % 3)
    options = ("--target", "severity", "--test-fraction", "0.25")
    audit = analyse(*dataset, *STOP, *QUICK, *options).metrics["audit"]
    assert (
        audit["flagged"] == ["age", "group"] and audit["test"]["confounds_only"]["r"]["value"] > 0.8
    )


def test_combat_removes_a_site_and_says_when_it_cannot(analyse, altered, command, tmp_path):
    dataset, combat = altered(lab=lambda t: t["group"]), ("--harmonize", "combat")
    assert analyse(*dataset, *STOP, *QUICK, *combat, "--site", "lab").value("auc") < 0.75
    result = analyse(*dataset, *STOP, *QUICK, *combat, "--site", "site", "--cv-unit", "site")
    assert result.metrics["harmonize"]["unseen_sites"] == ["north", "south"]
    assert "left as they are" in result.metrics["warnings"][0] and result.value("auc") > 0.9
    without = (*combat, "--site", "none", "--features-dir", dataset[1])
    assert "--site" in command(dataset[0], tmp_path / "out", "group", *without, expect=64).err


def test_analyses_on_the_same_folds_are_compared(command, cohort, tmp_path):
    features = {"maps": '"glm"', "edges": '"connectivity"', "both": '["glm", "connectivity"]'}
    tables = [f'[[analysis]]\nname = "{n}"\nfeatures = {f}\n' for n, f in features.items()]
    other = '[[analysis]]\nname = "other"\nfeatures = "glm"\nfolds = 3\n'
    (config := tmp_path / "study.toml").write_text("".join(tables) + other)
    options = ("--features-dir", cohort[1], "--config", config, "--repeats", "1", *STOP)
    command(cohort[0], tmp_path / "out", "group", *options, "--permutations", "0")
    maps, edges, both, other = (Analysis(tmp_path / "out/group" / n) for n in (*features, "other"))
    rows = maps.table("comparisons").set_index("against")
    assert rows["difference"]["edges"] == pytest.approx(maps.value("auc") - edges.value("auc"))
    assert rows["p"]["edges"] < 0.05 < rows["p"]["both"] and "comparisons" not in other.metrics
    assert edges.metrics["comparisons"][0]["difference"] < 0
    assert 0 < edges.metrics["audit"]["motion_connectivity"]["median_absolute_r"] < 0.5
    assert both.value("auc") > 0.95 and sum(both.metrics["fusion"]["weights"].values()) == 1


def test_the_learning_curve_ends_at_the_result(analyse, cohort):
    result = analyse(*cohort, *QUICK, "--learning-curve", "--site", "none")
    curve = result.table("learning")
    assert curve["value"].iloc[-1] == pytest.approx(result.value("auc"))
    np.testing.assert_allclose(curve["n_train"], 19.2 * curve["share"], atol=1.5)
    half = curve.set_index("share")["value"][0.5]
    gain = result.metrics["learning_curve"]["gain"]["value"]
    assert gain == pytest.approx(result.value("auc") - half) and gain > 0


def test_prevalence_moves_the_odds_and_nothing_else(analyse, cohort):
    equal, rare = (analyse(*cohort, *QUICK, *more) for more in ((), ("--prevalence", "0.1")))
    first, second = (one.table("predictions")["probability"] for one in (equal, rare))
    np.testing.assert_allclose(second / (1 - second), first / (1 - first) / 9, rtol=1e-3)
    assert equal.metrics["cv"] == rare.metrics["cv"]
    hits, alarms = 0.1 * rare.value("sensitivity"), 0.9 * (1 - rare.value("specificity"))
    reported = rare.metrics["prevalence"]["positive_predictive_value"]
    assert reported["value"] == pytest.approx(hits / (hits + alarms))
    found, cleared = (rare.metrics["cv"][name]["ci"][0] for name in ("sensitivity", "specificity"))
    assert reported["ci"][0] == pytest.approx(found / (found + 9 * (1 - cleared)))
    assert reported["ci"][0] < 0.5 < reported["ci"][1]


def test_twins_are_permuted_together_and_a_site_that_is_the_label_gets_no_p(analyse, altered):
    dataset = altered(
        twins=lambda t: t["group"] + (t.index // 4).astype(str), lab=lambda t: t["group"]
    )
    quick = (*STOP, "--repeats", "1", "--permutations", "99")
    twins = analyse(*dataset, *quick, "--cv-unit", "pair", "--pair", "twins")
    assert twins.metrics["cv"]["auc"]["p"] <= 0.03
    sites = analyse(*dataset, *quick, "--site", "lab").metrics
    assert sites["cv"]["auc"]["p"] is None and "no p value" in sites["warnings"][0]
