"""Forced choice, sensitivity at a set specificity and net benefit, through the command."""

import json

import numpy as np
import pandas as pd
import pytest

from bids_app.analyses.clinical.decision import threshold_grid, useful_range
from tests.designs import noisy_maps, two_groups, write_maps, write_people
from tests.reports.pages import figures, redraw, words

QUICK = ("--repeats", "2", "--permutations", "49")


def people(root, effects, **columns):
    dataset = write_people(root / "bids", **columns)
    write_maps(dataset[0], noisy_maps(np.random.default_rng(0), effects))
    return dataset


def patients(root, n=80, effect=0.6, **columns):
    return people(root, effect * (np.arange(n) % 2), group=two_groups(n), **columns)


def ranked_rightly(rows, keys):
    """Forced choice from the written predictions. The positive class sorts last."""
    wins = [
        (np.sign(np.diff(pair.sort_values("observed")["score"])[0]) + 1) / 2
        for _, pair in rows.groupby(["repeat", *keys])
        if pair["observed"].nunique() == len(pair) == 2
    ]
    return np.mean(wins)


def page_of(result):
    assert redraw(result.folder.parents[1], "group") == 0
    return next(result.folder.glob("*_report.html"))


@pytest.mark.parametrize("design", ["conditions", "visits"])
def test_forced_choice_sees_past_each_subject_s_own_level(analyse, tmp_path, design):
    rng = np.random.default_rng(0)
    dataset, level = write_people(tmp_path / "bids", age=np.arange(40)), 3 * rng.normal(size=40)
    for name, effect in (("a", 0), ("b", 3)):
        where = {"condition" if design == "conditions" else "session": name}
        write_maps(dataset[0], noisy_maps(rng, level + effect), **where)
    options = ("--decode", "a", "b")
    options = options if design == "conditions" else ("--sessions=separate", "--target=session")
    result = analyse(*dataset, *options, *QUICK, "--test-fraction", "0.25")
    for split, rows in result.table("predictions").groupby("split"):
        metrics = result.metrics[split]
        forced = metrics["forced_choice"]
        assert forced["value"] == pytest.approx(ranked_rightly(rows, ["participant_id"]))
        assert forced["ci"][0] < forced["value"] <= forced["ci"][1]
        assert forced["p"] == metrics["auc"]["p"] is not None
    assert result.value("forced_choice") > result.value("auc") + 0.1
    assert any("forced-choice accuracy" in line for line in result.metrics["summary"])
    assert "ranked rightly, ties counting half" in words(page_of(result))


def test_each_run_is_a_forced_choice(analyse, tmp_path):
    rng, dataset = np.random.default_rng(0), write_people(tmp_path / "bids", age=np.arange(4))
    for run in range(1, 6):
        for name, effect in (("a", 0), ("b", 0.6)):
            maps = noisy_maps(rng, np.full(4, effect))
            write_maps(dataset[0], maps, task=f"faces_run-{run}", condition=name)
    result = analyse(*dataset, "--decode", "a", "b", "--cv-unit", "run", *QUICK)
    expected = ranked_rightly(result.table("predictions"), ["participant_id", "run"])
    assert result.value("forced_choice") == pytest.approx(expected)


def test_pairs_that_share_their_number_do_not_count(analyse, tmp_path):
    severity = np.random.default_rng(1).normal(size=40).round(3)
    severity[1:10:2] = severity[:10:2]
    dataset = people(tmp_path, 0.5 * severity, severity=severity, twins=np.arange(40) // 2)
    result = analyse(*dataset, "--target", "severity", "--pair", "twins", *QUICK)
    expected = ranked_rightly(result.table("predictions"), ["pair"])
    assert result.value("forced_choice") == pytest.approx(expected)
    assert any("counts 15 of 20 pairs" in line for line in result.metrics["summary"])
    assert "at_specificity" not in result.metrics


def test_only_matched_pairs_that_one_model_scored_count(analyse, tmp_path):
    age = np.r_[np.repeat(np.arange(20.0, 39), 2), 5, 90]
    dataset = patients(tmp_path, 40, age=age, iq=np.random.default_rng(0).normal(100, 15, 40))
    result = analyse(*dataset, "--match", "age", *QUICK)
    expected = ranked_rightly(result.table("predictions").query("split == 'cv'"), ["pair"])
    assert result.value("forced_choice") == pytest.approx(expected)
    assert "forced_choice" not in result.metrics["test"]
    apart = analyse(*dataset, "--match", "age", "--cv-unit", "subject", *QUICK)
    assert "forced_choice" not in apart.metrics["cv"]


def test_pairs_that_the_model_cannot_tell_apart_count_half(analyse, tmp_path):
    twins = np.arange(40) // 2
    root, out = write_people(tmp_path / "bids", group=two_groups(40), twins=twins, age=20.5 + twins)
    out.mkdir()
    options = ("--features", "table", "--predictors", "age", "--pair", "twins")
    assert analyse(root, out, *options, *QUICK).value("forced_choice") == 0.5


def test_left_and_right_clicks_are_ranked_rightly(analyse, data):
    maps = data / "localizer/derivatives/maps"
    result = analyse(data / "localizer", maps, "--decode", "left", "right")
    expected = ranked_rightly(result.table("predictions"), ["participant_id"])
    assert result.value("forced_choice") == pytest.approx(expected) and expected > 0.85


@pytest.mark.parametrize(
    "options", [(), ("--model", "gp"), ("--model", "svm"), ("--predictors", "x")]
)
def test_the_saved_thresholds_give_the_test_set_s_rates(analyse, tmp_path, options):
    x = np.random.default_rng(2).normal(size=200) + np.arange(200) % 2
    dataset = patients(tmp_path, 200, x=x, wave=["old"] * 160 + ["new"] * 40)
    result = analyse(*dataset, "--test-set", "wave=new", *options, *QUICK[:3], "0")
    section, predictions = result.metrics["at_specificity"], result.table("predictions")
    for split, rows in predictions.groupby("split"):
        for percent, point in zip((80, 90), section[split], strict=True):
            called = rows.groupby("observed")[f"positive_at_{percent}"].mean()
            assert point["sensitivity"]["value"] == pytest.approx(called["patient"])
            assert point["specificity"]["value"] == pytest.approx(1 - called["control"])
    reached = [point["specificity"]["value"] for point in section["cv"]]
    assert reached == pytest.approx([0.8, 0.9], abs=0.06)
    saved = json.loads((result.folder / "model/model.json").read_text())
    limit = saved["fitted"]["parts"]["learner"]["params"]["thresholds"]["90"]
    tested = predictions.query("split == 'test'")
    assert ((tested["score"] > limit) == tested["positive_at_90"]).all()
    applied = analyse(*dataset, "--apply", result.folder, "--include", "wave=new")
    assert applied.metrics["at_specificity"] == {"test": section["test"]}
    assert "within the saved model's training set" in words(page_of(applied))


@pytest.mark.parametrize(("n", "nominal"), [(12, []), (26, [0.8])])
def test_a_threshold_that_some_fold_cannot_set_is_not_reported(analyse, tmp_path, n, nominal):
    result = analyse(*patients(tmp_path, n), *QUICK)
    points = result.metrics.get("at_specificity", {"cv": []})["cv"]
    assert [point["nominal"] for point in points] == nominal
    assert "positive_at_90" not in result.table("predictions")
    assert "forced_choice" not in result.metrics["cv"] and "decision" not in result.metrics


def test_net_benefit_is_that_of_a_population_with_this_prevalence(analyse, tmp_path):
    result = analyse(*patients(tmp_path, effect=1.0), "--prevalence", "0.2", *QUICK)
    rows, curve = result.table("predictions"), result.table("decision").set_index("threshold")
    # Equally many were studied, so each control stands for four.
    population = pd.concat([rows, *[rows.query("observed == 'control'")] * 3])
    ill = population["observed"] == "patient"
    for threshold in (0.05, 0.2, 0.5):
        gain = np.where(ill, 1, -threshold / (1 - threshold))
        treated = population["probability"] >= threshold
        assert curve["net_benefit"][threshold] == pytest.approx(np.mean(gain * treated), abs=1e-5)
        assert curve["treat_all"][threshold] == pytest.approx(gain.mean(), abs=1e-5)
    low, high = result.metrics["decision"]["beats_both"]["cv"]
    assert low < 0.2 < high
    page = page_of(result)
    assert "decision" in figures(page)
    for text in (f"from {low:.0%} to {high:.0%}", "Clinical utility: a decision curve", "Vickers"):
        assert text in words(page)
    assert "specificity reached 95% CI cross-validation 80%" in words(page)


def test_noise_has_no_clear_benefit(analyse, tmp_path):
    result = analyse(*patients(tmp_path, effect=0), "--prevalence", "0.004", *QUICK)
    assert result.metrics["decision"]["beats_both"] == {"cv": None}
    assert "at no threshold probability" in words(page_of(result))


def test_no_benefit_is_claimed_without_the_verdict_of_the_test(analyse, tmp_path):
    options = ("--prevalence", "0.2", "--repeats", "1", "--permutations", "9")  # So p >= 0.1.
    result = analyse(*patients(tmp_path, effect=1.0), *options)
    assert useful_range(result.table("decision"))
    assert result.metrics["decision"]["beats_both"] == {"cv": None}


def test_each_group_has_its_own_figures(analyse, tmp_path):
    rng, dataset = np.random.default_rng(0), write_people(tmp_path / "bids", group=two_groups(40))
    for name, effect in (("a", 0), ("b", 1)):
        write_maps(dataset[0], noisy_maps(rng, np.full(40, effect)), condition=name)
    options = ("--decode", "a", "b", "--target", "group", "--group-permutations", "9")
    result = analyse(*dataset, *options, "--prevalence", "0.3", *QUICK)
    assert all("forced_choice" in group["cv"] for group in result.metrics["groups"].values())
    page = page_of(result)
    assert "decision" in figures(page) and "patient, cross-validation 80%" in words(page)


def test_the_useful_range_is_the_longest_that_clears_both_lines():
    curve = {"threshold": np.arange(1, 7) / 10, "treat_all": [0.3, 0.2, 0.1, -0.1, -0.2, -0.3]}
    lows = [0.4, 0.1, 0.2, 0.1, 0.05, -0.1]
    assert useful_range(pd.DataFrame({**curve, "ci_low": lows})) == (0.3, 0.5)


@pytest.mark.parametrize(("prevalence", "least"), [(0.5, 0.01), (0.1, 0.01), (0.004, 0.0001)])
def test_thresholds_reach_well_below_the_prevalence(prevalence, least):
    grid = threshold_grid(prevalence)
    assert grid[0] == least and (np.diff(grid) > 0).all()
