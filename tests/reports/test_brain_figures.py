"""Slices, surfaces and edges, drawn from results with planted places."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from nibabel import cifti2
from scipy.spatial import ConvexHull

from bids_app.analyses.sections import Question, TargetSummary
from bids_app.reports import maps
from bids_app.reports.brains import COLD_HOT, template
from bids_app.reports.maps.statistics import tested as rows_of_map
from bids_app.reports.written import Part, Results, read_analyses
from tests.inputs.cifti import save
from tests.reports.test_drawing import DEFICIENCIES, seen

AFFINE = nib.affines.from_matvec(4 * np.eye(3), (-80, -112, -72))
REGIONS = {
    "Insula": (-38, 18, 0),
    "Motor": (40, -20, 55),
    "Cuneus": (8, -82, 20),
    "Net_7": (24, 2, 0),
}


def results_in(folder, **settings):
    """The folder as the results of an analysis in adult MNI space."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix in (".gz", ".nii", ".tsv")]
    results = Results(folder, files, settings=settings)
    results.cohort = type("Cohort", (), {"extraction": {}})
    study = Question("subject", "ridge", TargetSummary("pain", []))
    results.parts = [type("Study", (Part,), {"classes": [], "study": study})("", {})]
    return results


def drawn(builder, results):
    return {getattr(block, "name", block.kind): block for block in builder(results)}


def texts(figure):
    artists = figure.drawing.findobj(lambda artist: hasattr(artist, "get_text"))
    return " ".join(" ".join(artist.get_text() for artist in artists).split())


def write_spot(folder, space="MNI", codes="RAS", affine=AFFINE):
    values = np.zeros((40, 50, 40), np.float32)
    values[10, 38, 23] = 5  # At (-40, 40, 20).
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", codes)))
    image = nib.Nifti1Image(values, affine).as_reoriented(turn)
    image.to_filename(folder / f"space-{space}_contrast-glm_stat-pattern_statmap.nii.gz")


@pytest.mark.parametrize("codes", ["RAS", "LAS", "PIR"])
def test_a_left_frontal_spot_is_drawn_and_named_there_however_it_is_stored(tmp_path, codes):
    write_spot(tmp_path, codes=codes)
    figure = drawn(maps.voxel_maps, results_in(tmp_path))["map-pattern"]
    assert "z = 20 Left middle frontal gyrus y = 40" in texts(figure)
    axes = figure.drawing.axes[0]
    axial = np.array_split(np.asarray(axes.images[0].get_array(), int), 3, axis=1)[0]
    rows, columns = np.nonzero(np.ptp(axial, axis=2) > 0)
    middle = [template().centres(axis).mean() for axis in (0, 1)]
    assert middle[0] + columns.mean() - (axial.shape[1] - 1) / 2 == pytest.approx(-40, abs=1.1)
    assert middle[1] - rows.mean() + (axial.shape[0] - 1) / 2 == pytest.approx(40, abs=1.1)
    spot = (columns.mean() + 0.5) / axial.shape[1], 1 - (rows.mean() + 0.5) / len(axial)
    assert axes.lines[0].get_xydata()[0] == pytest.approx(spot, abs=0.01)
    sides = {text.get_text(): text.get_position()[0] for text in axes.texts}
    assert sides["L"] < spot[0] < 0.5 < sides["R"]


def test_other_brains_and_tilted_images_get_no_names(tmp_path):
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(x=0.2))
    for space, affine in (("MNIInfant", AFFINE), ("MNI", tilt @ AFFINE)):
        (folder := tmp_path / space).mkdir()
        write_spot(folder, space, affine=affine)
        blocks = drawn(maps.voxel_maps, results_in(folder))
        assert blocks["map-pattern"].data["region"].tolist() == [""]
        assert not blocks["viewer"].content["anatomy"]


def test_the_slices_pass_through_the_tables_clusters(reported):
    results = read_analyses(reported)["a"]
    figure = drawn(maps.voxel_maps, results)["map-clusters"]
    clusters = results.table("clusters").query("cluster == 1 and p_fwe <= 0.05")
    assert len(clusters) and (figure.data["p_fwe"] <= 0.05).all()
    for cluster in clusters.fillna("").itertuples():
        assert (figure.data[["x", "y", "z"]] == [cluster.x, cluster.y, cluster.z]).all(axis=1).any()
        assert f"z = {round(cluster.z)} {cluster.region}".strip() in texts(figure)


@pytest.mark.parametrize(
    ("column", "values", "label"),
    [
        ("group", ["old", "very old"], "glmGoGroupVeryOld"),
        ("groups", ["A vs B", "A vs C+"], "glmGoAVsCPlus"),
    ],
)
def test_a_map_gets_the_rows_of_its_own_group(tmp_path, column, values, label):
    rows = {column: values * 2, "contrast": ["glm go"] * 2 + ["glm"] * 2, "p_fwe": [1, 2, 3, 4]}
    pd.DataFrame(rows).to_csv(tmp_path / "desc-a_peaks.tsv", sep="\t", index=False)
    results = results_in(tmp_path)
    results.parts = [Part(value, {}, {column: value}) for value in values]
    assert rows_of_map(results, "peaks", {"contrast": label})["p_fwe"].tolist() == [2]


def write_edges(folder, names=tuple(REGIONS), **sidecar):
    values = np.zeros((4, 4))
    values[0, 1], values[2, 3] = -2, 1
    table = pd.DataFrame(values + values.T, pd.Index(names, name="region"), names)
    path = folder / "contrast-connectivity_stat-pattern_desc-a_relmat.tsv"
    table.to_csv(path, sep="\t")
    path.with_suffix(".json").write_text(json.dumps(sidecar))


def test_edges_join_their_named_regions_and_networks_are_sorted(tmp_path):
    write_edges(tmp_path, RegionCoordinates=[*REGIONS.values()], RegionNetworks=[*"BABA"])
    (tmp_path / "desc-a_edges.tsv").write_text(
        "contrast\tregion_1\tregion_2\tpattern\tp_fwe\n"
        "connectivity\tInsula\tMotor\t-2\t0.01\nconnectivity\tCuneus\tNet_7\t1\t0.4\n"
    )
    (tmp_path / "desc-a_networks.tsv").write_text(
        "contrast\tnetwork_1\tnetwork_2\tt\tp_fwe\n"
        "connectivity\tA\tB\t-4.25\t0.02\nconnectivity\tB\tB\t0.1\t0.9\n"
    )
    blocks = drawn(maps.edge_maps, results_in(tmp_path))
    assert set(blocks) == {"connectome-pattern", "edges-pattern", "networks"}

    brain = blocks["connectome-pattern"]
    assert "1 Insula 2 Motor 3 Cuneus 4 Net_7 (near the right putamen)" in texts(brain)
    from_above = brain.drawing.axes[-1]
    _outline, lines = from_above.collections
    assert not from_above.xaxis_inverted()
    assert np.array(lines.get_segments()).tolist() == [[[8, -82], [24, 2]], [[-38, 18], [40, -20]]]
    assert [red > blue for red, _, blue, _ in lines.get_colors()] == [True, False]
    assert [dashes is not None for _, dashes in lines.get_linestyles()] == [True, False]

    matrix = blocks["edges-pattern"]
    assert matrix.data["region"].tolist() == ["Motor", "Net_7", "Insula", "Cuneus"]
    axes = matrix.drawing.axes[0]
    assert axes.images[0].get_array()[0].tolist() == [0, 0, -2, 0]
    assert [text.get_text() for text in axes.texts] == ["A", "B"]
    assert [line[1, 1] for line in axes.collections[-1].get_segments()] == [0.5, 2.5]
    summary = blocks["networks"].drawing.axes[0]
    assert summary.images[0].get_array().tolist() == [[None, -4.25], [-4.25, 0.1]]
    assert summary.lines[0].get_xydata().tolist() == [[0, 1], [1, 0]]


def test_what_is_significant_is_coloured_by_its_t_and_not_by_the_pattern(tmp_path):
    write_spot(tmp_path)
    pattern = nib.load(path := next(tmp_path.iterdir()))
    t = nib.Nifti1Image(-pattern.get_fdata(), pattern.affine)
    t.to_filename(str(path).replace("stat-pattern", "stat-tFwe"))
    figure = drawn(maps.voxel_maps, results_in(tmp_path))["map-clusters"]
    pixels = np.asarray(figure.drawing.axes[0].images[0].get_array(), int)
    warmth = pixels[..., 0] - pixels[..., 2]
    assert warmth.min() < 0 == warmth.max() and "point to higher pain" in figure.caption

    write_edges(tmp_path, RegionCoordinates=[*REGIONS.values()])
    (tmp_path / "desc-a_edges.tsv").write_text(
        "contrast\tregion_1\tregion_2\tpattern\tt\tp_fwe\nconnectivity\tInsula\tMotor\t-2\t6\t0.01\n"
    )
    brain = drawn(maps.edge_maps, results_in(tmp_path))["connectome-pattern"]
    ((red, _, blue, _),) = brain.drawing.axes[-1].collections[-1].get_colors()
    assert red > blue


def test_regions_without_names_or_places_are_listed_with_advice(tmp_path):
    write_edges(tmp_path, [f"AAL{number:03}" for number in range(4)])
    blocks = drawn(maps.edge_maps, results_in(tmp_path))
    assert set(blocks) == {"notes", "edges-pattern", "table"}
    assert all(
        o in " ".join(blocks["notes"].sentences) for o in ("--atlas FILE", "--atlas-labels T")
    )
    assert blocks["table"].rows[0] == ("AAL000", "AAL001", "-2")


def test_an_infants_atlas_is_drawn_on_no_adult(tmp_path):
    write_edges(tmp_path, RegionCoordinates=[*REGIONS.values()])
    results = results_in(tmp_path, atlas="/a/tpl-MNIInfant_cohort-1_dseg.nii.gz")
    assert "connectome-pattern" not in drawn(maps.edge_maps, results)


def test_a_cifti_map_is_drawn_on_a_mesh_if_there_is_one(tmp_path, monkeypatch):
    points = np.random.default_rng(0).normal(size=(600, 3))
    points *= 50 / np.linalg.norm(points, axis=1, keepdims=True)
    triangles = ConvexHull(points).simplices
    inward = np.linalg.det(points[triangles]) < 0
    triangles[inward] = triangles[inward, ::-1]
    # Only the front of the left hemisphere's outer side is active. The right has a medial wall.
    kept = np.flatnonzero(points[:, 0] > -30)
    left = cifti2.BrainModelAxis.from_surface(np.arange(600), 600, "cortex_left")
    models = left + cifti2.BrainModelAxis.from_surface(kept, 600, "cortex_right")
    values = np.r_[5.0 * ((points[:, 0] < -25) & (points[:, 1] > 15)), np.zeros(len(kept))]
    path = tmp_path / "space-fsLR_contrast-go_stat-t_statmap.dscalar.nii"
    save(path, values[None], cifti2.ScalarAxis(["t"]), models, "ConnDenseScalar")

    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path / "empty"))
    (summary,) = maps.surface_maps(results_in(tmp_path))
    assert summary.name == "structures-t" and "TEMPLATEFLOW_HOME" in summary.caption

    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path / "home"))
    (folder := tmp_path / "home/tpl-fsLR").mkdir(parents=True)
    arrays = (np.float32(points), "pointset"), (np.int32(triangles), "triangle")
    for side in "LR":
        (folder / f"tpl-fsLR_den-32k_hemi-{side}_inflated.surf.gii").touch()
        mesh = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(*array) for array in arrays])
        mesh.to_filename(folder / f"mine_hemi-{side}.surf.gii")
    drawing = drawn(maps.surface_maps, results_in(tmp_path))["surface-t"].drawing
    (picture := FigureCanvasAgg(drawing)).draw()
    box = drawing.axes[0].get_window_extent()
    pixels = np.asarray(picture.buffer_rgba(), int)[:, int(box.x0) : int(box.x1)]
    warm = np.nonzero(pixels[..., 0] - pixels[..., 2] > 40)[1] / pixels.shape[1]
    # It is in the first of four views, where the front points left.
    assert len(warm) > 100 and warm.max() < 1 / 8


@pytest.mark.parametrize("deficiency", DEFICIENCIES)
def test_colour_blind_readers_tell_the_signs_of_an_overlay_apart(deficiency):
    lab = seen(COLD_HOT(np.linspace(0, 1, 99), bytes=True)[:, :3], deficiency)
    assert np.linalg.norm(lab - lab[::-1], axis=1)[:33].min() > 20
