"""``--features-pattern`` and XCP-D's maps and matrices, through the command, on simulated data."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from scipy.io import savemat

from bids_app.cli import main
from bids_app.core.errors import ExpectedError
from bids_app.core.parallel import Workers
from bids_app.settings.model import Settings
from bids_app.study.cohort import assemble_cohort
from bids_app.study.loading import load_samples
from bids_app.study.study import define_study
from tests.designs import subject, two_groups, write_people, write_series
from tests.support import Analysis

N, REGIONS, VOLUMES = 16, 10, 40
NAMES = [f"region{k}" for k in range(REGIONS)]
FAST = ("--repeats", "1", "--permutations", "0", "--folds", "2")
#: SPM's box around the brain, in coarse voxels.
SHAPE, AFFINE = (13, 16, 13), nib.affines.from_matvec(np.diag([-12.0, 12, 12]), [72, -108, -66])


def simulate_series(n=N, volumes=VOLUMES):
    """Shared networks, and in every second subject one more connection."""
    rng = np.random.default_rng(0)
    series = rng.normal(size=(n, volumes, 3)) @ rng.normal(size=(3, REGIONS))
    series += rng.normal(size=series.shape)
    series[1::2, :, 1] += 2 * series[1::2, :, 0]
    return series.round(4)


SERIES = simulate_series()
CORRELATIONS = np.array([np.corrcoef(x.T) for x in SERIES])
MAPS = np.random.default_rng(1).normal(size=(N, *SHAPE)).astype(np.float32)
MAPS[1::2, 4:8, 4:8, 4:8] += 2


@pytest.fixture
def root(tmp_path):
    return write_people(tmp_path / "study", group=two_groups(N))[0]


@pytest.fixture
def run(command, root, tmp_path):
    def analyse(name, *options):
        command(root, tmp_path / "out", "group", "--name", name, *FAST, *options)
        return Analysis(tmp_path / "out/group" / name)

    return analyse


def write(root, name, save, arrays):
    for number, values in enumerate(arrays):
        path = root / name.replace("{subject}", f"{number + 1:03}")
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, values)
    return name


def load(root, pattern, **options):
    settings = Settings(bids_dir=root, features_pattern=pattern, target="group", **options)
    study = define_study(assemble_cohort(settings))
    (block,) = load_samples(study, Workers(1, 2**30)).blocks.values()
    return block


def assert_same_predictions(first, second):
    pd.testing.assert_frame_equal(
        first.table("predictions"), second.table("predictions"), atol=1e-4
    )


def save_cifti(path, values):
    voxel = np.eye(REGIONS, dtype=bool)[:, :, None, None]
    models = (cifti2.BrainModelAxis.from_mask(mask, affine=np.eye(4)) for mask in voxel)
    parcels = cifti2.ParcelsAxis.from_brain_models(list(zip(NAMES, models, strict=True)))
    rows = parcels if "pconn" in path.name else cifti2.SeriesAxis(0, 2, len(values))
    nib.save(cifti2.Cifti2Image(values, (rows, parcels)), path)


def save_image(path, values, affine=AFFINE, kind=nib.Nifti1Image):
    nib.save(kind(values, affine), path)


def with_diagonal(matrix, value):
    return np.where(np.eye(REGIONS, dtype=bool), value, matrix)


def fisher(matrix, diagonal):
    return with_diagonal(np.arctanh(with_diagonal(matrix, 0)), diagonal)


def frame(values):
    return pd.DataFrame(values, columns=NAMES)


LABELS = [str(10 + 3 * k) for k in range(REGIONS)]
SERIES_FORMATS = {
    "a.npy": np.save,
    "transposed.npy": lambda p, x: np.save(p, x.T),
    "baselines.npy": lambda p, x: np.save(p, (x + 100 * np.arange(REGIONS) ** 0.5).T),
    "a.txt": np.savetxt,
    "comment.txt": lambda p, x: np.savetxt(p, x.T, header="made by a script\nTR 2 s"),
    "afni.1D": lambda p, x: np.savetxt(
        p, x, delimiter="\t", header="\t".join(f"#{n}" for n in LABELS), comments=""
    ),
    "labels.csv": lambda p, x: pd.DataFrame(x, columns=LABELS).to_csv(p, index=False),
    "pandas.csv": lambda p, x: pd.DataFrame(x).to_csv(p),
    "pandasTransposed.csv": lambda p, x: pd.DataFrame(x.T).to_csv(p),
    "names.tsv": lambda p, x: frame(x).to_csv(p, sep="\t", index=False),
    "rowNames.csv": lambda p, x: frame(x).T.to_csv(p),
    "onlyRowNames.csv": lambda p, x: frame(x).T.to_csv(p, header=False),
    "r.txt": lambda p, x: frame(x).to_csv(p, sep=" ", index_label=False, quoting=2),
    "time.csv": lambda p, x: frame(x).set_axis(0.8 * np.arange(len(x))).to_csv(p, index_label="t"),
    "german.csv": lambda p, x: frame(x).to_csv(p, sep=";", decimal=",", index=False),
    "a.mat": lambda p, x: savemat(p, {"ROISignals": x, "TR": 2.0}),
    "a.ptseries.nii": save_cifti,
}
MATRIX_FORMATS = {
    "a.npy": np.save,
    "zeros.txt": lambda p, r: np.savetxt(p, with_diagonal(r, 0)),
    "upper.npy": lambda p, r: np.save(p, np.triu(r, 1)),
    "infinite.csv": lambda p, r: np.savetxt(p, fisher(r, np.inf), delimiter=","),
    "clipped.npy": lambda p, r: np.save(p, fisher(r, 7.25)),
    "nan.csv": lambda p, r: frame(fisher(r, np.nan)).set_axis(NAMES).to_csv(p),
    "covariance.npy": lambda p, r: np.save(p, r * np.outer(*[np.arange(1, REGIONS + 1)] * 2)),
    "conn.mat": lambda p, r: savemat(
        p,
        {
            "Z": np.c_[fisher(r, np.nan), np.ones(REGIONS)],
            "names": np.array(NAMES, object),
            "names2": np.array([*NAMES, "Grey Matter"], object),
        },
    ),
    "a.pconn.nii": save_cifti,
}


@pytest.mark.parametrize("ending", SERIES_FORMATS)
def test_series_give_numpys_correlations(root, ending):
    block = load(root, write(root, "x/{subject}_" + ending, SERIES_FORMATS[ending], SERIES))
    np.testing.assert_allclose(block.values, CORRELATIONS, atol=1e-5)
    assert (block.per_row["volumes"] == VOLUMES).all()
    assert list(block.columns.regions) in (NAMES, LABELS, [str(k + 1) for k in range(REGIONS)])


@pytest.mark.parametrize("ending", MATRIX_FORMATS)
def test_matrices_give_their_correlations(root, ending):
    block = load(root, write(root, "x/{subject}_" + ending, MATRIX_FORMATS[ending], CORRELATIONS))
    np.testing.assert_allclose(block.values, CORRELATIONS, atol=1e-5)


def test_the_regions_axis_is_settled_or_asked_for(root):
    noise = np.random.default_rng(0).normal(size=(N, REGIONS, VOLUMES))
    pattern = write(root, "{subject}.npy", np.save, noise)
    with pytest.raises(ExpectedError, match="--read-as regions-in-columns or"):
        load(root, pattern)
    assert load(root, pattern, read_as="regions-in-rows").values.shape[1] == REGIONS
    (root / "labels.tsv").write_text("\n".join(["name", *NAMES]))
    assert list(load(root, pattern, atlas_labels=root / "labels.tsv").columns.regions) == NAMES
    # One is as long as it is wide, and one was saved the other way round.
    write(root, pattern, np.save, [noise[0, :, :REGIONS], noise[1].T, noise[2, :, :30]])
    np.testing.assert_allclose(
        load(root, pattern).values[:2],
        [np.corrcoef(noise[0, :, :REGIONS]), np.corrcoef(noise[1])],
        atol=1e-5,
    )


def test_columns_go_by_name_whatever_their_order_and_case(root):
    pattern = write(root, "{subject}.tsv", SERIES_FORMATS["names.tsv"], SERIES)
    frame(SERIES[0]).rename(columns=str.upper).iloc[:, ::-1].to_csv(root / "001.tsv", index=False)
    block = load(root, pattern)
    order = [block.columns.regions.index(name) for name in NAMES]
    np.testing.assert_allclose(block.values[:, order][:, :, order], CORRELATIONS, atol=1e-5)


@pytest.mark.parametrize("cell", ["#DIV/0!", "1.5*"])
def test_a_faulty_first_cell_is_no_name_or_comment(root, cell):
    pattern = write(root, "{subject}.txt", np.savetxt, SERIES)
    text = (root / "001.txt").read_text()
    (root / "001.txt").write_text(f"{cell} {text.partition(' ')[2]}")
    with pytest.raises(ExpectedError, match=r"line 1: .* is not a number"):
        load(root, pattern)


def test_a_lost_region_is_not_taken_for_a_shorter_scan(root):
    pattern = write(root, "{subject}.npy", np.save, [SERIES[0][:, 1:], *SERIES[1:]])
    with pytest.raises(ExpectedError, match=r"001.npy \(40 x 9\).*same regions"):
        load(root, pattern)


def test_an_empty_region_of_a_matrix_is_missing(root):
    matrices = CORRELATIONS.copy()
    matrices[0, 3], matrices[0, :, 3] = 0, 0
    values = load(root, write(root, "{subject}.npy", np.save, matrices)).values
    assert np.isnan(values[0, 3]).all() and np.isnan(values).sum() == 2 * REGIONS - 1


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (np.where(np.abs(CORRELATIONS) > 0.55, np.sign(CORRELATIONS), 0), {}, "positive definite"),
        (with_diagonal(100 * CORRELATIONS, 0), {}, "neither correlations nor"),
        (SERIES[:, :REGIONS], {}, "square but not symmetric"),
        ([SERIES[0], *CORRELATIONS[1:]], {}, "001.npy .* is no symmetric matrix"),
        (np.hstack([CORRELATIONS, CORRELATIONS[:, :1]]), {}, "further rows or columns"),
        ([with_diagonal(3 * CORRELATIONS[0], 1), *CORRELATIONS[1:]], {}, "though most of"),
        (CORRELATIONS[:, 0], {}, r"of shape \(10,\)"),
        ([np.array([[{}, {}]] * 2)] * N, {}, "cannot be read"),
        (CORRELATIONS, {"model": "graph-likelihood"}, "number of volumes"),
        (CORRELATIONS, {"features": "glm"}, "gives connectivity features"),
    ],
)
def test_unusable_files_are_refused(root, arrays, options, message):
    with pytest.raises(ExpectedError, match=message):
        load(root, write(root, "{subject}.npy", np.save, arrays), **options)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("roi/{subject}.1D", r"Expected: roi/\{subject\}.1D\n  Found: +rois/A_0"),
        ("rois/*.npy", "needs {subject}"),
        ("rois/{subjects}.npy", "Did you mean '{subject}'"),
        ("rois/{subject}_*.npy", "both match as sub-A"),
        ("rois/{condition}_{subject}.npy", "is for maps"),
    ],
)
def test_a_faulty_pattern_is_explained(root, pattern, message):
    write(root, "rois/A_{subject}.npy", np.save, SERIES)
    with pytest.raises(ExpectedError, match=message):
        load(root, pattern)


def test_a_pattern_predicts_as_bids_names_do(root, run):
    write_series(root, SERIES)
    by_name = run("names", "--features-dir", root / "features")
    series = write(root, "rois/Site_a_{subject}_x.npy", lambda p, x: np.save(p, x.T), SERIES)
    assert_same_predictions(by_name, run("s", "--features-pattern", series.replace("Site_a", "*")))
    name = "xcp/sub-{subject}/func/sub-{subject}_task-rest_seg-A_stat-pearsoncorrelation_relmat.tsv"
    save = lambda p, r: frame(r).set_axis(NAMES).to_csv(p, sep="\t", index_label="Node")  # noqa: E731
    write(root, name, save, CORRELATIONS)
    assert_same_predictions(by_name, run("relmat", "--features-dir", root / "xcp"))
    assert by_name.value("auc") > 0.9


def test_maps_predict_alike_by_any_name(root, run):
    stem = "xcp/sub-{subject}/func/sub-{subject}_task-rest_space-MNI152NLin6Asym_"
    for ending in ("contrast-a_stat-effect_statmap", "stat-alff_boldmap", "reho"):
        write(root, f"{stem}{ending}.nii", save_image, MAPS)
    write(root, f"{stem}stat-alff_desc-smooth_boldmap.nii", save_image, MAPS[::-1])
    by_name = run("names", "--features-dir", root / "xcp")
    for name in ("alff", "reho"):
        assert_same_predictions(
            by_name, run(name, "--features-dir", root / "xcp", "--features", name)
        )
    write(root, "spm/{subject}/con.img", lambda p, x: save_image(p, x, kind=nib.Nifti1Pair), MAPS)
    # The header alone says that this one is stored from left to right.
    flipped = nib.Nifti1Pair(MAPS[0], AFFINE).as_reoriented([[0, -1], [1, 1], [2, 1]])
    nib.save(flipped, root / "spm/001/con.img")
    assert_same_predictions(by_name, run("spm", "--features-pattern", "spm/{subject}/con.*"))


def test_old_analyze_pairs_are_placed_by_their_origin(root):
    save = lambda p, x: save_image(p, x, kind=nib.Spm2AnalyzeImage)  # noqa: E731
    block = load(root, write(root, "{subject}.img", save, MAPS).replace(".img", ".*"))
    np.testing.assert_allclose(block.columns.grid.affine, AFFINE)
    np.testing.assert_array_equal(block.values[3], MAPS[3].ravel(order="F"))


def test_dense_cifti_maps(root):
    models = cifti2.BrainModelAxis.from_surface(np.arange(50), 60, "cortex_left")
    maps, axes = MAPS.reshape(N, 1, -1)[..., :50], (cifti2.ScalarAxis(["a"]), models)
    save = lambda p, x: nib.save(cifti2.Cifti2Image(x, axes), p)  # noqa: E731
    block = load(root, write(root, "{subject}.dscalar.nii", save, maps))
    np.testing.assert_array_equal(block.values, maps[:, 0])
    assert block.columns.grid.space == "fsLR"


def test_maps_in_their_own_spaces_are_refused(root):
    pattern = write(root, "{subject}.nii", save_image, MAPS)
    save_image(root / "002.nii", MAPS[1], np.diag([3.0, 3, 3, 1]))
    with pytest.raises(ExpectedError, match=r"002\.nii does not place it in MNI"):
        load(root, pattern)


def test_decoding_needs_no_table_and_a_dry_run_shows_the_reading(command, tmp_path):
    for condition, maps in (("rest", MAPS[::2]), ("pain", MAPS[1::2])):
        write(tmp_path / "in", f"s_{{subject}}-{condition}.nii", save_image, maps)
    call = (tmp_path / "in", tmp_path / "out", "group", "--decode", "rest", "pain", "--name", "a")
    call += ("--features-pattern", "s_{subject}-{condition}.nii", *FAST)
    shown = command(*call, "--dry-run").err
    assert "16 files of 8 subjects" in shown and "in MNI space by their headers" in shown
    assert "s_001-pain.nii: subject 001, condition pain" in shown
    assert not (tmp_path / "out").exists()
    command(*call)
    assert Analysis(tmp_path / "out/group/a").value("auc") == 1


def test_a_published_table_with_sessions_and_runs(command, tmp_path):
    root, series = tmp_path / "in", simulate_series(volumes=4 * VOLUMES)
    for part, name in enumerate(("pre_1", "pre_2", "post_1", "post_2")):
        write(root, f"02_S_{{subject}}/{name}.npy", np.save, series[:, part::4])
    table = {"subject": range(N), "PTID": [f"02_S_{k + 1:03}" for k in range(N)]}
    pd.DataFrame(table | {"dx": two_groups(N)}).to_csv(root / "t.csv")
    call = (root, tmp_path / "out", "group", "--target", "dx", "--name", "a", *FAST)
    call += ("--features-pattern", "{subject}/{session}_{run}.npy", "--phenotypes", root / "t.csv")
    assert "Did you mean 'PTID'" in command(*call, "--id-column", "PTI", expect=64).err
    assert "--sessions" in command(*call, "--id-column", "PTID", expect=64).err
    command(*call, "--id-column", "PTID", "--sessions", "separate")
    result = Analysis(tmp_path / "out/group/a")
    assert len(result.table("predictions")) == 2 * N and result.value("auc") > 0.9


def test_a_saved_model_is_applied_to_a_pattern(command, root, run, tmp_path):
    pattern = write(root, "a/{subject}.npy", np.save, SERIES)
    (root / "labels.tsv").write_text("\n".join(["name", *NAMES]))
    restricted = ("--atlas-labels", root / "labels.tsv", "--regions", *NAMES[:4])
    model = run("trained", "--features-pattern", pattern, *restricted).folder
    assert "{subject}" not in (model / "model/model.json").read_text()
    applied = run("applied", "--features-pattern", pattern, "--apply", model)
    assert applied.metrics["applied"]["n_trained_on"] == N
    # One subject's file, the other way round: only the model can say which are its regions.
    write(tmp_path / "new", "{subject}.txt", np.savetxt, [SERIES[0].T])
    options = ("--features-pattern", "{subject}.txt", "--apply", model)
    command(tmp_path / "new", tmp_path / "one", "participant", *options)
    (path,) = (tmp_path / "one" / subject(0)).rglob("*_predictions.tsv")
    assert pd.read_table(path)["score"][0] == pytest.approx(
        applied.table("predictions")["score"][0], abs=1e-4
    )


def test_a_model_of_maps_is_applied_only_in_its_space(command, root, run, tmp_path):
    model = run("a", "--features-pattern", write(root, "a/{subject}.nii", save_image, MAPS)).folder
    named = write(root, "sub-{subject}_space-MNI152NLin6Asym_map.nii", save_image, MAPS)
    assert run("b", "--features-pattern", named, "--apply", model).value("auc", "test") == 1
    native = write(root, "c/{subject}.nii", lambda p, x: save_image(p, x, np.eye(4)), MAPS)
    options = ("--features-pattern", native, "--apply", model)
    assert "nor, by its header" in command(root, tmp_path / "c", "group", *options, expect=65).err


def test_names_go_by_the_files_content(command, root, tmp_path):
    def name(folder, series):
        pattern = str(root / write(root, folder + "/{subject}.npy", np.save, series))
        options = ("--features-pattern", pattern, "--dry-run")
        return command(root, tmp_path / "out", "group", *options).out.partition(":")[0]

    assert name("a", SERIES) == name("b", SERIES) != name("a", SERIES[::-1])


def test_the_methods_say_how_matrices_were_read(root, tmp_path):
    pattern = write(root, "{subject}.npy", MATRIX_FORMATS["clipped.npy"], CORRELATIONS)
    options = ("--features-pattern", pattern, "--nprocs", "1", *FAST)
    assert main([root, tmp_path / "out", "group", *options]) == 0
    (methods,) = (tmp_path / "out").glob("group/*/methods/CITATION.md")
    assert "read as Fisher's z and converted to correlations" in methods.read_text()
