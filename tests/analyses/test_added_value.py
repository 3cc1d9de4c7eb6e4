"""Columns as predictors, alone and beside the brain. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from bids_app.core.samples import Target
from bids_app.registry import MODELS
from bids_app.validation.added_value import partial_association
from bids_app.validation.stacking import blend_weights
from tests.designs import (
    QUICK,
    coupled_series,
    noisy_maps,
    two_groups,
    write_maps,
    write_people,
    write_series,
)
from tests.reports.pages import redraw, words

N = 80
CLINIC = ("--predictors", "clin_*", "sex")


def write_clinic(root, seed=0, sexes=("f", "m")):
    """``mixed`` follows the table and the brain; ``charted`` the table, which the brain repeats."""
    rng = np.random.default_rng(seed)
    risk, factor, male = rng.normal(size=N), rng.normal(size=N), rng.integers(2, size=N)
    maps = noisy_maps(rng, factor)
    maps[:, -30:] += risk[:, None]
    write_maps(root, maps)
    write_series(root, coupled_series(rng, 0.4 * factor))
    mixed = risk + male + factor + 0.3 * rng.normal(size=N)
    return write_people(
        root,
        group=two_groups(2)[(mixed > np.median(mixed)).astype(int)],
        mixed=mixed,
        charted=risk + 0.3 * rng.normal(size=N),
        imaged=factor + 0.3 * rng.normal(size=N),
        clin_risk=1000 * risk,
        clin_noise=np.where(np.arange(N) % 7, rng.normal(size=N), np.nan),
        clin_note=[f"seen on day {n}" for n in range(N)],
        sex=np.array(sexes)[male],
        batch=np.resize(["a", "a", "a", "b"], N),
    )


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return write_clinic(tmp_path_factory.mktemp("clinic"))


def test_the_gain_is_found_and_its_parts_are_the_analyses_alone(analyse, clinic):
    options = (*QUICK, "--target", "mixed", "--plain-ridge")  # All voxels are equally noisy.
    result = analyse(*clinic, *options, *CLINIC)
    added = result.metrics["added_value"]
    assert added["predictors"] == ["clin_risk", "clin_noise", "sex"]
    assert (
        added["baseline"]
        == analyse(*clinic, *options, *CLINIC, "--features", "table").metrics["cv"]["r"]
    )
    assert added["brain"]["value"] == pytest.approx(analyse(*clinic, *options).value("r"), abs=1e-4)
    assert added["combined"] == result.metrics["cv"]["r"] and result.value("r") > 0.88
    gain = added["gain"]
    assert gain["value"] == pytest.approx(added["combined"]["value"] - added["baseline"]["value"])
    assert gain["ci"][0] > 0 and gain["p"] < 0.001
    assert redraw(result.folder.parents[1], "group") == 0
    page = words(next(result.folder.glob("*report.html")))
    assert "the brain added to it" in page and "stacking" in page


def test_neither_the_table_nor_the_brain_is_drowned(analyse, clinic):
    charted, imaged = (
        analyse(*clinic, *QUICK, "--target", name, *CLINIC).metrics["added_value"]
        for name in ("charted", "imaged")
    )
    assert charted["combined"]["value"] > charted["baseline"]["value"] - 0.01 > 0.9
    assert charted["gain"]["p"] > 0.05
    assert imaged["combined"]["value"] > imaged["brain"]["value"] - 0.02 > 0.85


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_combined_saved_and_applied(analyse, clinic, model):
    options = ("--repeats", "1", "--permutations", "2", "--features", "connectivity", *CLINIC)
    result = analyse(*clinic, *options, "--model", model, "--test-set", "batch=b")
    added = result.metrics["added_value"]
    assert added["combined"]["value"] > 0.8
    applied = analyse(
        *clinic, "--apply", result.folder, "--include", "batch=b", "--permutations", "2"
    )
    tested = result.table("predictions").query("split == 'test'")
    np.testing.assert_allclose(
        applied.table("predictions")["probability"], tested["probability"], atol=1e-4
    )
    for key, value in added["test"]["gain"].items():
        assert applied.metrics["added_value"]["gain"][key] == pytest.approx(value, abs=1e-3)
    assert redraw(result.folder.parents[1], "group") == 0


def test_a_table_alone_needs_no_images_and_is_applied_under_other_names(command, clinic, tmp_path):
    table = pd.read_table(clinic[0] / "participants.tsv").drop(columns="participant_id")
    write_people(tmp_path / "old", **table)
    options = ("--features", "table", *CLINIC, "--target", "mixed", "--name", "m", *QUICK)
    command(tmp_path / "old", tmp_path / "out", "group", *options)
    renamed = table.rename(columns={"clin_risk": "risk"}).replace({"f": "woman", "m": "man"})
    write_people(tmp_path / "new", **renamed)
    model = ("--apply", tmp_path / "out/group/m", "--skip-bids-validation")
    assert "clin_risk" in command(tmp_path / "new", tmp_path / "x", "group", *model, expect=64).err
    names = ("--rename", "risk=clin_risk", "woman=f", "man=m")
    before = command(tmp_path / "old", tmp_path / "p", "participant", *model).out
    assert command(tmp_path / "new", tmp_path / "q", "participant", *model, *names).out == before
    predicted = [float(line.split()[-1]) for line in before.splitlines()]
    assert np.corrcoef(predicted, table["mixed"])[0, 1] > 0.65


def test_a_wildcard_never_takes_in_the_target(analyse, clinic):
    options = ("--features", "table", "--predictors", "*", "--target", "mixed - charted", *QUICK)
    settings = next(analyse(*clinic, *options).folder.glob("*_settings.json")).read_text()
    assert '"imaged"' in settings and '"mixed"' not in settings and '"charted"' not in settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--predictors", "group"), "is the target"),
        (("--predictors", "sex", "--covariates", "sex"), "is a covariate"),
        (("--predictors", "clin_note"), "free text"),
        (("--features", "table"), "needs --predictors"),
    ],
)
def test_what_cannot_be_a_predictor_is_refused(command, clinic, tmp_path, options, message):
    given = ("--features-dir", clinic[1], "--dry-run", *options)
    assert message in command(clinic[0], tmp_path / "o", "group", *given, expect=64).err


def test_held_out_labels_change_no_combined_prediction(analyse, clinic, tmp_path):
    table = pd.read_table(clinic[0] / "participants.tsv").drop(columns="participant_id")
    table.loc[0, "mixed"] += 3
    options = ("--target", "mixed", *CLINIC, "--repeats", "1", "--permutations", "0")
    before, after = (
        analyse(root, clinic[1], *options).table("predictions")
        for root in (clinic[0], write_people(tmp_path / "edited", **table)[0])
    )
    held_out = before["fold"] == before["fold"][0]
    np.testing.assert_allclose(before["predicted"][held_out], after["predicted"][held_out])
    assert not np.allclose(before["predicted"][~held_out], after["predicted"][~held_out])


def test_filling_in_a_missing_predictor_is_no_added_value(analyse, clinic, tmp_path):
    table = pd.read_table(clinic[0] / "participants.tsv").drop(columns="participant_id")
    table.loc[::3, "clin_risk"] = np.nan
    options = ("--target", "charted", "--predictors", "clin_risk", *QUICK)
    result = analyse(write_people(tmp_path / "gaps", **table)[0], clinic[1], *options)
    added = result.metrics["added_value"]
    assert added["gain"]["value"] > 0.03 and added["gain"]["p"] > 0.05
    assert "p is from the other 53" in " ".join(result.metrics["summary"])


def test_each_pair_of_groups_gets_the_predictors(analyse, clinic):
    (test,) = analyse(*clinic, *QUICK, *CLINIC, "--pairwise").metrics["tests"]
    assert test["added_value"]["gain"]["p"] < 0.05


def test_blend_weights_are_non_negative_least_squares():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 50, 30, 1))
    targets = np.einsum("pl,plik->lik", rng.normal(size=(2, 50)), scores) + rng.normal(
        size=(50, 30, 1)
    )
    weights = blend_weights(scores, targets, np.ones((50, 30)))
    for number, ours in enumerate(weights.T):
        expected = nnls(scores[:, number, :, 0].T, targets[number, :, 0])[0]
        np.testing.assert_allclose(ours, expected if expected[1] else [1, 0], atol=1e-9)


def test_the_partial_correlation_is_that_of_the_residuals():
    rng = np.random.default_rng(0)
    table, brain = rng.normal(size=(2, 400, 2))
    labels = table.sum(axis=1) + 0.5 * brain[:, 0] + rng.normal(size=400)
    scores = (brain[:, :1] + table[:, :1])[None]
    partial = partial_association(Target("y"), labels, scores, table, np.arange(400), None)
    precision = np.linalg.inv(np.corrcoef([labels, scores.ravel(), *table.T]))
    assert partial.value == pytest.approx(
        -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    )
