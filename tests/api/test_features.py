"""``load_features()``, ``load_model()`` and ``--export-features`` on simulated studies."""

import json

import numpy as np
import pandas as pd
import pytest

from bids_app import load_features, load_model, validate
from tests import designs
from tests.support import Analysis

N = 24
QUICK = {"repeats": 2, "permutations": 99}


@pytest.fixture
def rest(tmp_path):
    rng = np.random.default_rng(0)
    people = {"group": designs.two_groups(N), "site": np.repeat(["a", "b"], N // 2)}
    root, folder = designs.write_people(tmp_path / "bids", **people, age=rng.normal(40, 9, N))
    series = designs.coupled_series(rng, np.arange(N) % 2 * 0.6, regions=16).round(4)
    designs.write_series(root, series)
    return root, folder, series


def assert_same(result, analysis):
    ours, theirs = result.tables["predictions"], analysis.table("predictions")
    assert ours["fold"].tolist() == theirs["fold"].tolist()
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-5)


def test_connectivity_by_name_by_pattern_and_as_matrices_is_the_commands(rest, analyse):
    root, folder, series = rest
    command = analyse(root, folder, *designs.QUICK)
    features = load_features(folder, root)
    assert features.shape == (N, 120) and features.names[0] == "region0 - region1"
    result = validate(features, **QUICK)
    assert_same(result, command)
    assert result.metrics["cv"] == command.metrics["cv"]
    assert_same(validate(features, designs.two_groups(N), **QUICK), command)

    matrices = np.array([np.corrcoef(run.T) for run in series])
    y, sites = features.column("group"), features.column("site")
    assert_same(validate(matrices, y, sites=sites, **QUICK), command)
    fisher = np.arctanh(matrices[:, 0, 1])
    np.testing.assert_allclose(features.to_frame()["region0 - region1"], fisher, atol=1e-5)

    by_pattern = load_features("features/sub-{subject}/func/*_timeseries.tsv", root)
    assert_same(validate(by_pattern, "group", **QUICK), command)


def test_maps_of_conditions_and_of_visits_are_the_commands(tmp_path, analyse):
    rng = np.random.default_rng(0)
    root, folder = designs.write_people(tmp_path / "bids", group=designs.two_groups(12))
    for session in ("pre", "post"):
        for effect, condition in enumerate(("happy", "sad")):
            maps = designs.noisy_maps(rng, np.full(12, effect))
            designs.write_maps(root, maps, session, condition=condition)
    decode = ["--decode", "happy", "sad", "--session-label", "pre"]
    command = analyse(root, folder, *decode, *designs.QUICK)
    features = load_features(folder, root, decode=["happy", "sad"], session_label="pre")
    assert_same(validate(features, **QUICK), command)
    frame = features.to_frame()
    # A frame does not say which columns are neighbouring voxels, so they cannot be scaled.
    plain = {"standardize": False, "plain_ridge": True}
    as_array = validate(frame, features.rows["condition"], **plain, **QUICK)
    unscaled = analyse(root, folder, *decode, *designs.QUICK, "--plain-ridge")
    assert_same(as_array, unscaled)
    assert_same(validate(features, plain_ridge=True, **QUICK), unscaled)
    scores = load_model(command.folder).predict(features)["score"]
    np.testing.assert_allclose(
        load_model(command.folder).predict(frame)["score"], scores, atol=1e-5
    )

    command = analyse(root, folder, "--sessions", "separate", *designs.QUICK)
    features = load_features(folder, root, sessions="separate")
    assert_same(validate(features, features.column("group"), **QUICK), command)


def test_a_model_saved_from_python_predicts_as_apply_does(rest, tmp_path, analyse):
    root, folder, _ = rest
    features = load_features(folder, root)
    result = validate(features, covariates="age", harmonize="combat", repeats=1, permutations=0)
    saved = result.save(tmp_path / "out")
    applied = analyse(root, folder, "--apply", saved, "--permutations", "0", "--export-features")
    ours = load_model(saved).predict(features)
    np.testing.assert_allclose(ours["score"], applied.table("predictions")["score"], atol=1e-6)
    sidecar = json.loads(next(applied.folder.glob("*_featurematrix.json")).read_text())
    assert not sidecar["FittedOnEverybody"] and len(sidecar["FittedOnTrainingSet"]) == 2


@pytest.mark.parametrize("kind", ["tangent", "correlation"])
def test_the_exported_matrix_has_names_and_says_what_was_fitted(rest, analyse, kind):
    root, folder, series = rest
    options = ["--connectivity-kind", kind, "--repeats", "1", "--permutations", "0"]
    (path,) = analyse(root, folder, "--export-features", *options).folder.glob(
        "*_featurematrix.tsv"
    )
    matrix = pd.read_table(path, index_col="participant_id")
    assert list(matrix.index) == list(map(designs.subject, range(N)))
    correlations = np.array([np.corrcoef(run.T) for run in series])
    if kind == "tangent":
        from scipy.linalg import fractional_matrix_power, logm

        shrunk = 0.9 * correlations + 0.1 * np.eye(16)
        whitener = fractional_matrix_power(shrunk.mean(axis=0), -0.5)
        expected = [logm(whitener @ each @ whitener)[0, 1] for each in shrunk]
    else:
        expected = np.arctanh(correlations[:, 0, 1])
    np.testing.assert_allclose(matrix["region0 - region1"], expected, atol=1e-4)
    fitted = json.loads(path.with_suffix(".json").read_text())["FittedOnEverybody"]
    assert len(fitted) == (kind == "tangent")


def test_the_command_refuses_what_it_cannot_do(rest, tmp_path, command):
    root, folder, _ = rest
    start = (root, tmp_path / "out", "group", "--features-dir", folder)
    several = command(*start, "--export-features", "--target", "age", "group", expect=64)
    assert "one --target" in several.err
    assert "validate()" in command(*start, "--model", "estimator", expect=64).err


def test_an_output_folder_knows_its_dataset_and_its_motion(cohort, analyse):
    bids, out = cohort
    fused = ["glm", "connectivity"]
    command = analyse(bids, out, "--features", *fused, "--repeats", "1", "--permutations", "0")
    result = validate(load_features(out, features=fused), repeats=1, permutations=0)
    assert_same(result, command)
    assert result.metrics["audit"] == command.metrics["audit"]


def test_chosen_regions_go_into_the_features_and_the_saved_model(rest, tmp_path, analyse):
    root, folder, _ = rest
    regions = ["region0", "region1", "region2"]
    command = analyse(root, folder, "--regions", *regions, "--export-features", *designs.QUICK)
    features = load_features(folder, root, regions=regions)
    assert list(command.table("featurematrix"))[1:] == features.names
    result = validate(features, **QUICK)
    assert_same(result, command)
    ours = load_model(result.save(tmp_path / "out")).predict(load_features(folder, root))
    theirs = load_model(command.folder).predict(features.blocks["connectivity"].values)
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-6)


def write_bare_series(root, order):
    """Series without a header under numeric IDs, with their regions' labels in that order."""
    (root / "series").mkdir(parents=True)
    ill = np.arange(20) % 2
    for number, values in enumerate(designs.coupled_series(np.random.default_rng(0), ill)):
        np.savetxt(root / f"series/{100 + number}.txt", values[:, order])
    designs.write_table(root / "labels.tsv", {"name": np.array(list("ABCDEFGH"))[order]})
    designs.write_table(root / "t.tsv", {"Code": 100 + np.arange(20), "dx": designs.two_groups(20)})
    return (
        "--features-pattern",
        "series/{subject}.txt",
        "--atlas-labels",
        root / "labels.tsv",
        "--phenotypes",
        root / "t.tsv",
        "--id-column",
        "Code",
        "--permutations",
        "0",
    )


def test_labels_are_joined_by_an_index_of_any_name(tmp_path):
    write_bare_series(tmp_path, np.arange(8))
    labels = (
        pd.read_table(tmp_path / "t.tsv").set_index("Code")["dx"].sample(frac=1, random_state=0)
    )
    features = load_features("series/{subject}.txt", tmp_path)
    assert validate(features, labels, repeats=1, permutations=0).metrics["cv"]["auc"]["value"] == 1


def test_a_model_finds_its_regions_by_the_new_data_s_labels(command, tmp_path):
    for name, order in (("a", np.arange(8)), ("b", np.arange(8)[::-1])):
        options = write_bare_series(tmp_path / name, order)
        task = ("--target", "dx") if name == "a" else ("--apply", tmp_path / "out/group/a")
        command(tmp_path / name, tmp_path / "out", "group", *options, *task, "--name", name)
    assert Analysis(tmp_path / "out/group/b").value("auc", "test") == 1
