"""Every feature family with every model: nothing leaks, and the saved form predicts alike."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

from bids_app import registry
from bids_app.cli import main
from bids_app.simulate.cohort import Simulation, write_cohort
from tests.conftest import QUIET
from tests.every_family import FAMILIES, extract, write_atlas
from tests.support import Analysis, edit_table

SMALL = Simulation(n_subjects=20, n_volumes=90, voxel_mm=14, effect=3.0, coupling=0.5)
ANALYSIS = (
    *("--folds", "3", "--repeats", "1", "--permutations", "0", "--ica-restarts", "1"),
    *("--ica-components", "4", "--ica-noise", "keep", "--test-set", "release=new"),
)
ADJUSTED = ("--covariates", "age", "sex", "--site", "site", "--harmonize", "combat")


def cases():
    """Each family with ridge and each model with connectivity; the other pairs are slow."""
    for family in FAMILIES:
        for model, reference in registry.MODELS.items():
            if family != "connectivity" and reference.learner().input_kind != "matrix":
                continue
            options = ("--features", family, "--model", model)
            options += ("--decode", "go", "stopSuccess") * (family == "trials")
            options += ("--top-k", "10", "--top-k-models", "gmrf") * (model == "gmrf")
            # Of so few features and subjects, the default may choose none.
            options += ("--cpm-threshold", "0.5") * (model == "cpm")
            quick = model == "ridge" or family == "connectivity"
            yield pytest.param(
                options, id=f"{family}-{model}", marks=[pytest.mark.slow] * (not quick)
            )
    yield pytest.param(("--features", "glm", "connectivity", *ADJUSTED), id="fused-adjusted")
    yield pytest.param(("--features", "glm", "--target", "severity", *ADJUSTED), id="number")
    yield pytest.param(("--features", "glm", "--decode", "go", "stopFailure"), id="decode")
    tuned = ("--model", "svm", "--svm-c", "0.01", "1", "--top-k", "5", "20")
    yield pytest.param(("--features", "connectivity", *tuned), id="tuned", marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The folders ``bids`` and ``out``, and in ``other`` the features of other people under the
    same IDs. The atlas is gone."""
    root = tmp_path_factory.mktemp("every")
    atlas = write_atlas(root, SMALL)
    write_cohort(root / "bids", SMALL)
    edit_table(
        root / "bids/participants.tsv", lambda t: t.assign(release=["old"] * 16 + ["new"] * 4)
    )
    extract(root / "bids", root / "out", atlas)
    write_cohort(root / "others", replace(SMALL, seed=1, n_subjects=1))
    extract(root / "others", root / "other", atlas)
    atlas.unlink()
    return root


@pytest.fixture(scope="module", params=cases())
def trained(request, study, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    options = (*ANALYSIS, *request.param)
    call = [study / "bids", out, "group", "--features-dir", study / "out", "--name", "a"]
    assert main([*call, *options, *QUIET]) == 0
    return options, Analysis(out / "group/a")


def test_a_held_out_prediction_ignores_the_other_held_out_subjects(
    analyse, study, trained, tmp_path
):
    options, before = trained
    rows = before.table("predictions")
    fold = rows.query("participant_id == 'sub-01'")["fold"].iloc[0]
    held_out = rows["participant_id"][(rows["fold"] == fold) | (rows["split"] == "test")]

    def relabel(table):
        own = table["participant_id"].isin(held_out)
        table.loc[own, "group"] = table["group"].map({"control": "patient", "patient": "control"})
        table.loc[own, "severity"] = "-7.5"
        table.loc[table["participant_id"] == "sub-01", "age"] = "98.5"
        return table

    (tmp_path / "bids").mkdir()
    edit_table(shutil.copy(study / "bids/participants.tsv", tmp_path / "bids"), relabel)
    features = tmp_path / "features"
    features.mkdir()
    for path in (study / "out").iterdir():
        source = study / "other" if path.name == "sub-01" else study / "out"
        (features / path.name).symlink_to(source / path.name)
    after = analyse(tmp_path / "bids", features, *options).table("predictions")

    first, second = (t.query(f"split == 'cv' and fold == {fold}") for t in (rows, after))
    changed = [table["participant_id"] == "sub-01" for table in (first, second)]
    assert first["score"][changed[0]].tolist() != second["score"][changed[1]].tolist()
    assert_same(first[~changed[0]], second[~changed[1]])


def test_the_saved_model_predicts_as_it_did_the_test_set(
    analyse, command, study, trained, tmp_path
):
    options, analysis = trained
    model = shutil.copytree(analysis.folder / "model", tmp_path / "model")
    for path in filter(lambda path: path.is_file(), model.rglob("*")):
        assert path.name.endswith((".json", ".npz", ".nii.gz")) and b"sub-" not in path.read_bytes()
    expected = analysis.table("predictions").query("split == 'test'")
    external = analyse(study / "bids", study / "out", "--apply", model, "--include", "release=new")
    assert_same(expected, external.table("predictions"))
    if "trials" not in options:
        alone = ("--apply", model, "--participant-label", "18", "--skip-bids-validation")
        command(study / "bids", tmp_path / "new", "participant", *alone)
        own = pd.read_table(tmp_path / "new/sub-18/func/sub-18_desc-a_predictions.tsv")
        assert_same(expected.query("participant_id == 'sub-18'"), own)


def assert_same(first, second):
    columns = [
        name for name in ("participant_id", "predicted", "score", "probability") if name in first
    ]
    assert len(first)
    pd.testing.assert_frame_equal(
        *(table[columns].reset_index(drop=True) for table in (first, second)),
        rtol=1e-4,
        atol=1e-5,
        check_dtype=False,
    )
