"""Studies with several visits, through the command. Data are simulated unless called real."""

import shutil

import numpy as np
import pandas as pd
import pytest

from bids_app.study.visits import in_order
from tests.designs import (
    QUICK,
    coupled_series,
    noisy_maps,
    together,
    two_groups,
    write_maps,
    write_people,
    write_series,
    write_sessions,
    write_table,
)
from tests.reports.pages import redraw, words

N = 30
CHANGE = ("--sessions", "change", "--session-label", "pre", "post")
DIFFERENCE = ("--target", "hamd@post - hamd@pre")


def write_trial(root, seed=0):
    """Maps and couplings follow each visit's score. The last subject has no second visit."""
    rng = np.random.default_rng(seed)
    ill = np.arange(N) % 2
    scores = {"pre": rng.normal(20, 3, N).round(1), "post": rng.normal(20 - 9 * ill, 3).round(1)}
    own = noisy_maps(rng, np.zeros(N))
    for session, hamd in scores.items():
        n = N if session == "pre" else N - 1
        write_maps(root, (own + noisy_maps(rng, hamd / 3))[:n], session)
        write_series(root, coupled_series(rng, (hamd[:n] - 16) / 10), session)
    age = rng.uniform(20, 60, N).round(1)
    quality = {"pre": ["ok"] * N, "post": ["fail"] + ["ok"] * (N - 1)}
    write_sessions(root, hamd=scores, age={"pre": age, "post": age + 1}, qc=quality)
    return (*write_people(root, response=two_groups(N)), scores)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    return write_trial(tmp_path_factory.mktemp("trial"))


def observed(result):
    return result.table("samples")["observed"].to_numpy()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--target", "response"), "--session-label pre"),
        (("--target", "response", "--sessions", "change"), "Name those two"),
        (("--target", "hamd", *CHANGE), "'hamd@post - hamd@pre'"),
        ((*DIFFERENCE, *CHANGE, "--exclude", "qc=fail"), "qc@pre"),
        (
            ("--target", "hamd", "--sessions", "separate", "--test-set", "qc=fail"),
            "splits the visits",
        ),
    ],
)
def test_what_is_ambiguous_is_asked_for(command, trial, tmp_path, options, message):
    code = 65 if "--test-set" in options else 64
    given = ("--features-dir", trial[1], "--dry-run", *options)
    assert message in command(trial[0], tmp_path / "o", "group", *given, expect=code).err


def test_the_baseline_does_not_see_the_later_scan(analyse, trial):
    before, after = (
        analyse(*trial[:2], *QUICK, "--target", "response", "--session-label", label)
        for label in ("pre", "post")
    )
    assert before.metrics["cv"]["auc"]["p"] > 0.05 and after.value("auc") > 0.9
    assert before.metrics["sessions"]["labels"] == {"pre": N}


def test_a_column_is_read_at_the_chosen_visit_or_at_the_one_that_it_names(analyse, trial):
    scores, options = trial[2], (*QUICK, "--session-label", "pre", "--target")
    np.testing.assert_allclose(observed(analyse(*trial[:2], *options, "hamd")), scores["pre"])
    np.testing.assert_allclose(observed(analyse(*trial[:2], *options, "hamd@post")), scores["post"])


@pytest.mark.parametrize("family", ["glm", "connectivity"])
def test_change_predicts_change_and_the_model_is_applied(analyse, trial, tmp_path, family):
    result = analyse(*trial[:2], *QUICK, *CHANGE, *DIFFERENCE, "--features", family)
    np.testing.assert_allclose(
        observed(result), (trial[2]["post"] - trial[2]["pre"])[:-1], atol=1e-9
    )
    assert result.value("r") > 0.75
    assert result.metrics["excluded"] == {"sub-030": "ses-post: no features"}
    applied = analyse(*write_trial(tmp_path / "new", seed=1)[:2], "--apply", result.folder)
    assert applied.value("r", "test") > 0.75
    assert redraw(result.folder.parents[1], "group") == 0
    for page in (
        next(applied.folder.glob("*report.html")),
        result.folder / "methods/CITATION.html",
    ):
        assert "the change from session pre to session post" in words(page)


def test_a_change_of_maps_is_the_second_minus_the_first(analyse, tmp_path):
    rng = np.random.default_rng(0)
    first, second = (noisy_maps(rng, effects) for effects in (np.zeros(16), np.arange(16) % 2))
    write_maps(tmp_path / "a", first, "2")
    write_maps(tmp_path / "a", second, "1")
    write_maps(tmp_path / "b", second - first)
    a, b = (write_people(tmp_path / name, group=two_groups(16)) for name in "ab")
    changed = analyse(*a, *QUICK, "--sessions", "change", "--session-label", "2", "1")
    by_hand = analyse(*b, *QUICK)
    scores = [result.table("predictions")["score"] for result in (changed, by_hand)]
    np.testing.assert_allclose(*scores, atol=1e-3)
    weights = [np.load(r.folder / "model/arrays.npz") for r in (changed, by_hand)]
    for name in weights[0]:
        np.testing.assert_allclose(weights[0][name], weights[1][name], atol=1e-3)


def test_each_visit_is_a_sample_with_its_own_label_and_covariate(analyse, trial):
    options = ("--sessions", "separate", "--target", "hamd", "--covariates", "age")
    result = analyse(*trial[:2], *QUICK, *options, "--exclude", "qc=fail")
    samples, predictions = result.table("samples"), result.table("predictions")
    assert len(samples) == 2 * N - 2 and result.metrics["n_subjects"] == N
    assert result.metrics["sessions"]["left_out"] == {"sub-001_ses-post": "qc is fail"}
    np.testing.assert_allclose(
        samples.query("session == 'post'")["observed"], trial[2]["post"][1:-1]
    )
    assert together(predictions, predictions["participant_id"])
    assert result.value("r") > 0.85 and "session" in result.metrics["audit"]["confounders"]


def test_a_score_and_a_brain_that_both_follow_the_visit_are_flagged(analyse, tmp_path):
    rng = np.random.default_rng(0)
    own = 3 * rng.normal(size=N)
    for number, session in enumerate("ab"):
        write_maps(tmp_path / "bids", noisy_maps(rng, np.full(N, 2 * number)), session)
    write_sessions(tmp_path / "bids", score={"a": own, "b": own + 3 + rng.normal(size=N)})
    dataset = write_people(tmp_path / "bids", group=two_groups(N))
    metrics = analyse(*dataset, *QUICK, "--sessions", "separate", "--target", "score").metrics
    assert metrics["audit"]["flagged"] == ["session"] and metrics["cv"]["r"]["p"] > 0.05


def test_a_trait_is_not_predicted_from_a_person_s_other_visit(analyse, tmp_path):
    rng = np.random.default_rng(0)
    own = noisy_maps(rng, np.zeros(N))
    for session in "123":
        write_maps(tmp_path / "bids", own + 0.3 * noisy_maps(rng, np.zeros(N)), session)
    result = analyse(
        *write_people(tmp_path / "bids", group=two_groups(N)), *QUICK, "--sessions", "separate"
    )
    auc = result.metrics["cv"]["auc"]
    assert auc["ci"][0] < 0.5 < auc["ci"][1] and auc["p"] > 0.05


def test_visits_are_classified_within_a_person(analyse, command, trial, tmp_path):
    result = analyse(*trial[:2], *QUICK, "--sessions", "separate", "--target", "session")
    assert result.metrics["target"]["counts"] == {"pre": N - 1, "post": N - 1}
    assert (
        result.metrics["target"]["positive"] == "post" and result.metrics["cv"]["auc"]["p"] <= 0.05
    )
    new = write_trial(tmp_path / "new", seed=1)
    assert analyse(*new[:2], "--apply", result.folder).value("auc", "test") > 0.65
    command(
        new[0], tmp_path / "p", "participant", "--apply", result.folder, "--features-dir", new[1]
    )
    assert list(pd.read_table(next((tmp_path / "p/sub-001").rglob("*.tsv")))["session"]) == [
        "pre",
        "post",
    ]


def test_a_baseline_model_is_applied_to_baselines(analyse, trial, tmp_path):
    model = analyse(*trial[:2], *QUICK, "--session-label", "pre", "--target", "hamd").folder
    new = write_trial(tmp_path / "new", seed=1)
    np.testing.assert_allclose(observed(analyse(*new[:2], "--apply", model)), new[2]["pre"])
    later = analyse(*new[:2], "--apply", model, "--session-label", "post")
    assert any("trained on session pre" in text for text in later.metrics["warnings"])


def test_the_training_subjects_other_visit_is_no_independent_test(analyse, trial):
    model = analyse(*trial[:2], *QUICK, "--session-label", "pre", "--target", "hamd").folder
    applied = analyse(*trial[:2], "--apply", model, "--session-label", "post")
    assert applied.metrics["applied"]["n_trained_on"] == N - 1


def test_a_model_s_columns_and_sessions_are_renamed_in_parts(analyse, command, trial, tmp_path):
    options = ("--session-label", "pre", "--target", "hamd@post", "--predictors", "hamd")
    model = ("--apply", analyse(*trial[:2], *QUICK, *options, "--features", "table").folder)
    new = write_people(tmp_path / "new", age=np.arange(N))
    write_sessions(new[0], hdrs={"t1": trial[2]["pre"], "t2": trial[2]["post"]})
    names = ("--rename", "hdrs=hamd", "t1=pre", "t2=post")
    np.testing.assert_allclose(observed(analyse(*new, *model, *names)), trial[2]["post"])
    late = command(
        new[0], tmp_path / "o", "group", *model, *names, "--session-label", "t2", expect=64
    )
    assert "is its target" in late.err


def test_scores_are_correlated_with_the_mean_over_the_visits(analyse, trial):
    options = ("--sessions", "separate", "--target", "response", "--correlate", "hamd")
    points = analyse(*trial[:2], *QUICK, *options).table("correlated")
    np.testing.assert_allclose(points["hamd"][:-1], (trial[2]["pre"] + trial[2]["post"])[:-1] / 2)


def test_visits_that_are_named_by_their_dates_are_matched_by_their_order(analyse, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(16):
        for day in (number, 100 + number):
            maps = noisy_maps(rng, np.arange(16) % 2)
            write_maps(tmp_path / "bids", maps, f"day{day}", skip=set(range(16)) - {number})
    dataset = write_people(tmp_path / "bids", group=two_groups(16))
    assert analyse(*dataset, *QUICK, "--sessions", "separate").metrics["cv"]["auc"]["p"] <= 0.02


def test_conditions_are_decoded_at_each_visit(analyse, tmp_path):
    rng = np.random.default_rng(0)
    for session in ("a", "b"):
        for effect, condition in enumerate(("neutral", "happy")):
            write_maps(
                tmp_path / "bids",
                noisy_maps(rng, np.full(10, effect)),
                session,
                condition=condition,
            )
    shutil.rmtree(tmp_path / "bids/features/sub-001/ses-b")
    dataset = write_people(tmp_path / "bids", age=np.arange(10))
    result = analyse(*dataset, *QUICK, "--decode", "neutral", "happy", "--sessions", "separate")
    assert result.metrics["n_samples"] == 38 and result.value("auc") > 0.9


def test_sessions_are_ordered_as_people_mean_them():
    assert in_order(["post", "pre"]) == ["pre", "post"]
    assert in_order(["m12", "m3", "baseline"]) == ["baseline", "m3", "m12"]


@pytest.mark.slow
def test_real_baseline_and_change_analyses_run(analyse, data, tmp_path):
    for session in "12":
        paths = sorted((data / f"stages/ses-{session}").glob("*.npy"))
        numbers = [int(path.name[7:10]) - 1 for path in paths]
        write_series(
            tmp_path / "bids", [np.load(p).astype(float).T for p in paths], session, numbers=numbers
        )
    write_table(tmp_path / "bids/participants.tsv", {"participant_id": ["sub-001"]})
    options = ("--phenotypes", data / "stages/bprs_change_scores.txt", "--target", "outcome@4")
    for design in (("--session-label", "1"), ("--sessions", "change", "--session-label", "1", "2")):
        result = analyse(tmp_path / "bids", tmp_path / "bids/features", *QUICK, *options, *design)
        # The study's authors could not predict this outcome either.
        assert result.metrics["n_subjects"] > 25 and result.metrics["cv"]["r"]["ci"][0] < 0
        assert result.metrics["related"] == []
