"""Planted clusters and networks, through the command and ``validate()``."""

import json
import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app import validate
from bids_app.cli import main
from bids_app.inputs.region_labels import read_labels
from tests.designs import subject, two_groups, write_people, write_series, write_table
from tests.support import Analysis, volume

N = 60
PATIENT = np.arange(N) % 2
QUICK = ("--repeats", "2", "--permutations", "99")
NETWORKS = np.repeat(["Default", "Limbic", "Motor", "Visual"], 4)
AFFINE = np.array([[6.0, 0, 0, -48], [0, 6, 0, -36], [0, 0, 6, -12], [0, 0, 0, 1]])
SHAPE = (17, 11, 6)
PLACES = nib.affines.apply_affine(AFFINE, np.indices(SHAPE).transpose(1, 2, 3, 0))
THALAMUS, PUTAMEN = (12, -18, 6), (-24, 6, 0)


def ball(centre):
    return np.exp(-((PLACES - centre) ** 2).sum(axis=-1) / 72)


def write_maps(root, effect, space="MNI152NLin2009cAsym"):
    noise = np.random.default_rng(0).normal(size=(N, *SHAPE))
    return write_values(root, noise + np.multiply.outer(PATIENT, effect), space)


def write_values(root, maps, space="MNI152NLin2009cAsym"):
    for number, values in enumerate(maps):
        who = subject(number)
        name = f"{who}_task-faces_space-{space}_contrast-happy_stat-effect_statmap.nii"
        (folder := root / "features" / who / "func").mkdir(parents=True)
        nib.Nifti1Image(values.astype(np.float32), AFFINE).to_filename(folder / name)
    severity = PATIENT + np.random.default_rng(1).normal(size=N) / 4
    stage = np.where(PATIENT, "ill", np.resize(["well", "well", "risk", "risk"], N))
    return write_people(root, group=two_groups(N), severity=severity, stage=stage)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """Patients have more in the right thalamus, and somewhat less in the left putamen."""
    return write_maps(tmp_path_factory.mktemp("maps"), 4 * ball(THALAMUS) - 2.5 * ball(PUTAMEN))


def planted_series(effect=0.2, seed=0):
    """All regions correlate, and only the default network's correlations differ in patients."""
    rng, in_default = np.random.default_rng(seed), NETWORKS == "Default"
    usual = 0.3 + 0.15 * np.equal.outer(NETWORKS, NETWORKS)
    matrices = usual + effect * np.multiply.outer(PATIENT, np.outer(in_default, in_default))
    factors = np.linalg.cholesky(np.where(np.eye(len(NETWORKS)), 1, matrices))
    return rng.normal(size=(N, 200, len(NETWORKS))) @ factors.mT


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    root = tmp_path_factory.mktemp("series")
    write_series(root, planted_series())
    names = [f"region{number}" for number in range(len(NETWORKS))]
    write_table(root / "labels.tsv", {"name": names, "network": NETWORKS})
    return write_people(root, group=two_groups(N))


def test_planted_clusters_are_found_and_named(analyse, maps):
    result = analyse(*maps, *QUICK)
    clusters = result.table("clusters")
    assert clusters[["region", "sign"]][:2].values.tolist() == [
        ["Right thalamus", 1],
        ["Left putamen", -1],
    ]
    assert clusters[[*"xyz"]][:2].values.tolist() == [[*THALAMUS], [*PUTAMEN]]
    assert (clusters["p_fwe"][:2] == 0.01).all() and "Right thalamus (" in clusters["spans"][0]
    significant = volume(result.folder, "*stat-fweLogp*.gz") > 1.3
    planted = (4 * ball(THALAMUS) + 2.5 * ball(PUTAMEN)).ravel(order="F")
    assert significant[planted > 2].all() and not significant[planted < 0.05].any()
    assert clusters["size_mm3"].sum() == 216 * significant.sum()
    pattern = volume(result.folder, "*stat-pattern*.gz")
    assert clusters["peak"][0] == pytest.approx(pattern[ball(THALAMUS).ravel(order="F").argmax()])
    words = result.metrics["localisation"]["in_words"]
    assert re.search(r"strongly in the right thalamus[^(]* \(higher in patient\)", words)
    assert re.search(r"the left putamen[^(]* \(lower in patient\)", words)


def test_one_cluster_lists_the_peak_of_each_region(analyse, tmp_path):
    left = (-12, -18, 6)
    effect = 6 * ball(THALAMUS) + 5 * ball(left) + 1.5 * ball((0, -18, 6))
    result = analyse(*write_maps(tmp_path / "bids", effect), *QUICK)
    peaks = result.table("peaks").query("cluster == 1").set_index("region")[[*"xyz"]]
    assert tuple(peaks.loc["Right thalamus"]) == THALAMUS
    assert tuple(peaks.loc["Left thalamus"]) == left
    assert all(
        f"{side} thalamus" in result.table("clusters")["spans"][0] for side in ("Left", "Right")
    )


@pytest.mark.parametrize(
    ("options", "contrast"),
    [
        (("--target", "severity"), "glm happy"),
        (("--target", "stage"), "glm happy class ill"),
        (("--model", "naive-bayes"), "glm happy"),
        (("--model", "gp"), "glm happy"),
    ],
)
def test_other_targets_and_models_find_it_too(analyse, maps, options, contrast):
    clusters = analyse(*maps, "--repeats", "1", "--permutations", "19", *options).table("clusters")
    first = clusters[clusters["contrast"] == contrast].iloc[0]
    assert (first["region"], first["sign"], first["p_fwe"]) == ("Right thalamus", 1, 0.05)


def test_without_permutations_there_is_no_p_and_no_claim(analyse, maps):
    result = analyse(*maps, "--repeats", "1", "--permutations", "0")
    clusters, section = result.table("clusters"), result.metrics["localisation"]
    assert clusters["region"][0] == "Right thalamus" and clusters["p_fwe"].isna().all()
    assert section["clusters_of"] == "strongest" and "in_words" not in section


def test_region_means_are_tested_and_lesioned_by_name(analyse, maps, tmp_path):
    labels = np.where(ball(THALAMUS) > 0.3, 1, 2 + (PLACES[..., 1] > 15)).astype(np.int16)
    nib.Nifti1Image(labels, AFFINE).to_filename(atlas := tmp_path / "parts.nii")
    write_table(tmp_path / "parts.tsv", {"index": [1, 2, 3], "name": ["core", "back", "front"]})
    result = analyse(*maps, *QUICK, "--atlas", atlas, "--region-means", "--lesions")
    tested = result.table("associations").set_index("variable")["p_fwe"]
    assert tested["core"] == 0.01 and tested["front"] > 0.05
    alone = result.table("lesions").set_index("network")["alone"]
    assert alone["core"] > 0.99 and alone["front"] < 0.7


def test_a_planted_network_is_found_and_no_other(analyse, series):
    """The model uses the tangent space, in which the effect spreads to the other networks."""
    labels = ("--atlas-labels", series[0] / "labels.tsv")
    result = analyse(*series, *QUICK, *labels, "--lesions")
    for suffix, count in (("edges", 6), ("networks", 1)):
        found = result.table(suffix).query("p_fwe <= 0.05")
        assert len(found) == count and (found[["network_1", "network_2"]] == "Default").all(
            axis=None
        )
        assert (found[["pattern", "t"]] > 0).all(axis=None)
    assert len(result.table("networks")) == 10
    lesions = result.table("lesions").set_index("network")
    default, others = lesions.loc["Default"], lesions.drop("Default")
    assert default["whole"] == pytest.approx(result.value("auc"), abs=1e-3)
    assert (
        default["without_low"] < 0.5 and default["change_high"] < -0.1 and default["alone"] > 0.95
    )
    assert (others["alone_low"] < 0.5).all() and (others["without"] > 0.95).all()
    for column, regions in (("alone", ["Motor"]), ("without", ["Default", "Limbic", "Visual"])):
        restricted = analyse(*series, *QUICK, *labels, "--regions", *regions)
        assert lesions[column]["Motor"] == pytest.approx(restricted.value("auc"), abs=1e-3)


def test_regions_without_networks_are_lesioned_one_by_one(analyse, series):
    result = analyse(*series, *QUICK, "--lesions")
    assert not list(result.folder.glob("*_networks.tsv"))
    assert result.metrics["lesions"]["on_correlations"]
    lesions = result.table("lesions").set_index("network").sort_values("alone", ascending=False)
    assert set(lesions.index[:4]) == {f"region{number}" for number in range(4)}
    assert lesions["alone"][:4].min() > 0.9 and lesions["alone"][4:].mean() < 0.6


@pytest.mark.parametrize("model", ["ridge", "svm", "naive-bayes"])
def test_a_lesion_of_maps_is_the_analysis_of_the_other_voxels(analyse, tmp_path, model):
    bids, features = write_maps(tmp_path / "bids", 2 * ball(THALAMUS))
    nib.Nifti1Image(np.int16(1 + (PLACES[..., 0] > -6)), AFFINE).to_filename(tmp_path / "sides.nii")
    write_table(tmp_path / "sides.tsv", {"index": [1, 2], "name": ["left", "right"]})
    options = ("--model", model, "--atlas", tmp_path / "sides.nii", "--repeats", "1")
    options += ("--permutations", "0")
    lesions = analyse(bids, features, *options, "--lesions").table("lesions").set_index("network")
    left = analyse(bids, features, *options, "--regions", "left").value("auc")
    assert lesions["without"]["right"] == pytest.approx(lesions["alone"]["left"], abs=0.005)
    assert lesions["without"]["right"] == pytest.approx(left, abs=0.02)
    assert left < 0.7 < lesions["alone"]["right"]


def test_lesions_that_cannot_be_made_are_refused_at_once(command, maps, series, tmp_path):
    native = write_maps(tmp_path / "native", 0 * ball(THALAMUS), space="box")
    for (bids, features), options, words in (
        (native, (), "needs an --atlas"),
        (series, ("--model", "graph-likelihood"), "not work with --model"),
        (maps, ("--features", "table", "--predictors", "severity"), "table is neither"),
        (maps, ("--target", "severity", "group"), "cannot go with --lesions"),
    ):
        options = ("--features-dir", features, "--lesions", "--dry-run", *options)
        assert words in command(bids, tmp_path / "out", "group", *options, expect=64).err


def correlations(series):
    return np.array([np.corrcoef(one.T) for one in series])


def test_python_gets_the_tables_and_stability_is_zero_on_noise(tmp_path):
    def metrics_of(effect, seed):
        X = correlations(planted_series(effect, seed))
        return validate(X, PATIENT, permutations=19, repeats=2, random_seed=seed)

    planted = metrics_of(0.3, 0)
    assert planted.metrics["pattern_stability"]["r"] > 0.7
    planted.save(tmp_path)
    edges = pd.read_table(next(tmp_path.rglob("*_edges.tsv")))[:6]
    assert (edges[["region_1", "region_2"]] <= 4).all(axis=None) and (edges["p_fwe"] == 0.05).all()
    on_noise = [metrics_of(0, seed).metrics["pattern_stability"]["r"] for seed in range(8)]
    assert abs(np.mean(on_noise)) < 0.15


def test_the_page_shows_the_tables_the_lesions_and_their_methods(series, tmp_path):
    options = ("--features-dir", series[1], "--atlas-labels", series[0] / "labels.tsv", *QUICK)
    assert main([series[0], tmp_path, "group", *options, "--lesions", "--nprocs", "1"]) == 0
    page = next(tmp_path.rglob("*_report.html")).read_text()
    for words in ("Strongest connections", "most strongly within Default", "virtual lesion"):
        assert words in page
    assert next(tmp_path.rglob("lesions.pdf"))


def test_heat_pain_is_found_where_it_is_known_to_be(command, data, tmp_path):
    options = ("--features-pattern", "maps/{subject}_{condition}.nii.gz", "--name", "pain", *QUICK)
    command(data / "woo", tmp_path, "group", *options, "--decode", "warmth", "heat")
    peaks = Analysis(tmp_path / "group" / "pain").table("peaks").query("p_fwe <= 0.05 and t > 0")
    for region in ("anterior insula", "posterior insula", "midcingulate", "thalamus", "operculum"):
        assert peaks["region"].str.contains(region).any()


def test_schaefer_parcels_have_the_networks_of_their_names(analyse, tmp_path):
    networks = np.repeat(["Default", "Limbic", "SomMot", "Vis"], 4)
    names = [f"7Networks_LH_{network}_{number}" for number, network in enumerate(networks)]
    for number, values in enumerate(planted_series()):
        path = tmp_path / "bids" / "features" / subject(number) / "func"
        name = f"{subject(number)}_task-rest_seg-Schaefer_timeseries.tsv"
        write_table(path / name, dict(zip(names, values.T, strict=True)))
    result = analyse(*write_people(tmp_path / "bids", group=two_groups(N)), *QUICK)
    assert result.table("networks").loc[0, ["network_1", "network_2"]].tolist() == ["Default"] * 2
    assert "restriction" not in result.metrics


def test_templateflows_schaefer_table_gives_the_published_networks(data):
    (ours,), (theirs,) = (data.glob(f"atlases/{start}*.tsv") for start in ("tpl", "atlas"))
    assert [r.network for r in read_labels(ours)] == [r.network for r in read_labels(theirs)]
    assert len({r.network for r in read_labels(ours)}) == 7


def test_the_default_spheres_are_named_by_the_anatomy_at_their_centres(analyse, cohort):
    options = ("--features", "connectivity", "--repeats", "1", "--permutations", "0")
    edges = analyse(*cohort, *options).table("edges")
    sidecar = json.loads(next(cohort[1].rglob("*_stat-mean_timeseries.json")).read_text())
    regions = pd.read_table(next(cohort[1].rglob("*_stat-mean_timeseries.tsv"))).columns
    x = dict(zip(regions, np.array(sidecar["RegionCoordinates"])[:, 0], strict=True))
    for side in (1, 2):
        lateral = edges[edges[f"region_{side}"].map(x).abs() > 10].dropna(subset=f"near_{side}")
        is_left = lateral[f"near_{side}"].str.startswith("Left")
        assert len(lateral) > 30 and (is_left == (lateral[f"region_{side}"].map(x) < 0)).all()
