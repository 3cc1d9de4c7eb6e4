"""Overlapping atlases against nilearn's maps masker, on simulated images."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.core.columns import Voxels
from bids_app.features.regions import fit_region_series, region_values
from bids_app.inputs.atlases import load_atlas
from bids_app.inputs.images import read_maps
from bids_app.simulate.cohort import Simulation, write_cohort


def write_blobs(path, shape, affine, centres, width):
    """Overlapping Gaussian maps of unequal height, with centres and a width in millimetres."""
    xyz = nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    maps = np.exp(-((xyz[..., None, :] - centres) ** 2).sum(axis=-1) / (2 * width**2))
    maps = np.where(maps > 0.02, maps, 0) * np.arange(1, len(centres) + 1)
    nib.Nifti1Image(maps.astype(np.float32), affine).to_filename(path)
    return path


@pytest.mark.parametrize("atlas_mm", [3, 2])
def test_series_and_maps_are_fitted_as_by_nilearn(tmp_path, atlas_mm):
    from nilearn.maskers import NiftiMapsMasker

    rng, affine = np.random.default_rng(0), np.diag([3.0, 3, 3, 1])
    fine = (36 // atlas_mm,) * 3, np.diag([atlas_mm] * 3 + [1.0])
    path = write_blobs(tmp_path / "maps.nii", *fine, rng.uniform(9, 24, (6, 3)), 5)
    bold = rng.uniform(500, 1500, (12, 12, 12, 1)) + rng.normal(0, 20, (12, 12, 12, 30))
    mask = rng.random((12, 12, 12)) > 0.2
    nib.Nifti1Image(bold, affine).to_filename(tmp_path / "bold.nii")
    masker = NiftiMapsMasker(path, nib.Nifti1Image(mask.astype("u1"), affine), standardize=None)
    expected = masker.fit_transform(tmp_path / "bold.nii")

    grid, raw = read_maps(tmp_path / "bold.nii")
    voxels, maps = (
        Voxels(grid, np.flatnonzero(mask.ravel("F"))),
        load_atlas(str(path), "").weights(grid),
    )
    means = raw[:, voxels.index].mean(axis=0)
    percent = 100 * (raw[:, voxels.index] / means - 1)
    signals, _ = fit_region_series(percent, means, voxels.index, maps, 6)
    r = np.corrcoef(signals.T, expected.T).diagonal(6)
    assert r.min() > 1 - 1e-8
    if atlas_mm == 3:
        fitted = region_values(voxels.spread(raw[:, voxels.index], np.nan), maps, True)
        np.testing.assert_allclose(fitted, expected, rtol=1e-4)


def test_a_model_keeps_its_overlapping_atlas_with_its_names(command, analyse, tmp_path):
    bids, out, files = tmp_path / "bids", tmp_path / "out", tmp_path / "files"
    write_cohort(bids, Simulation(n_subjects=12, n_runs=1, n_volumes=60, voxel_mm=16))
    files.mkdir()
    centres = np.array([[-30, -20, 10], [-10, -20, 10], [20, -30, 20], [20, 10, 10], [0, 30, 10]])
    affine = nib.affines.from_matvec(10 * np.eye(3), [-80, -100, -60])
    atlas = write_blobs(files / "blobs.nii.gz", (17, 20, 15), affine, centres, 15)
    (labels := files / "names.csv").write_text("name,network\na,one\nb,one\nc,two\nd,one\ne,two\n")
    options = ("--features", "connectivity", "--atlas", atlas, "--atlas-labels", labels)
    command(bids, out, "participant", *options)
    shutil.rmtree(files)
    quick = ("--repeats", "1", "--folds", "3", "--permutations", "0")
    result = analyse(bids, out, "--target", "group", "--regions", "one", *quick)
    assert result.metrics["restriction"]["regions"] == ["a", "b", "d"]

    again = tmp_path / "again"
    command(bids, again, "participant", "--apply", result.folder, "--participant-label", "01")
    first, second = (next(d.glob("sub-01/**/*mean_timeseries.tsv")) for d in (out, again))
    assert first.read_text() == second.read_text() and list(pd.read_table(first)) == [*"abcde"]
