"""The same simulated voxels as CIFTI and as volumes must give the same results."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from tests.inputs.cifti import convert_to_cifti
from tests.inputs.support import GLM, QUICK, one, scores

UNSMOOTHED = ("--smoothing-fwhm", "0")


def test_effect_maps_are_those_of_the_volumes(extract, small):
    volumes = extract(small, *GLM, *UNSMOOTHED)
    convert_to_cifti(small, keep_volumes=True)
    assert "in MNI152NLin2009cAsym space" in extract(small, "--dry-run").said
    made = extract(small, *GLM, "--space", "fsLR")
    assert "not smoothed" in made.said
    source = nib.load(one(small, "*run-1*dtseries.nii"))
    for run in ("*run-1_", "*stopsignal_"):
        name = "space-fsLR_den-*_contrast-go_stat-effect_statmap.dscalar.nii"
        image, expected = (
            nib.load(one(made.folder, run + name)),
            volumes.effect("go", f"{run}space*"),
        )
        assert image.header.get_axis(1) == source.header.get_axis(1)
        assert image.nifti_header.get_intent()[0] == "ConnDenseScalar"
        np.testing.assert_allclose(image.get_fdata()[0], expected[expected != 0], atol=1e-4)


def test_parcels_go_by_vertex_and_name(extract, small):
    atlas = convert_to_cifti(small)
    assert (
        "give --atlas FILE.dlabel.nii"
        in extract(small, "--features", "connectivity", expect=64).said
    )
    plain = ("--features", "connectivity", "--denoise", "none", "--high-pass-period", "0")
    ours = pd.read_table(
        one(extract(small, *plain, "--atlas", atlas).folder, "*run-1*mean_timeseries.tsv")
    )
    source = nib.load(one(small, "*run-1*dtseries.nii"))
    models = source.header.get_axis(1)
    inside = (models.name == "CIFTI_STRUCTURE_CORTEX_RIGHT") & (models.vertex // 40 == 1)
    mean = source.get_fdata()[1:, inside].mean(axis=1)
    assert list(ours) == [f"parcel{n}" for n in range(2, 21, 2)]
    np.testing.assert_allclose(ours["parcel14"][1:], 100 * (mean / mean.mean() - 1), atol=1e-3)


def test_faults_in_cifti_input(extract, small, tmp_path):
    labels = nib.load(one(small, "*run-1*mask.nii.gz"))
    labels = nib.Nifti1Image(np.indices(labels.shape)[0].astype("int16"), labels.affine)
    labels.to_filename(tmp_path / "slabs.nii")
    atlas = convert_to_cifti(small, keep_volumes=True)
    assert "volumes a NIfTI one" in extract(small, "--atlas", atlas, expect=64).said
    cifti = ("--space", "fsLR")
    assert (
        ".dlabel.nii" in extract(small, *cifti, "--atlas", tmp_path / "slabs.nii", expect=64).said
    )
    content = (path := one(small, "*run-2*dtseries.nii")).read_bytes()
    for damaged in (content[:-9], content[:900], content.replace(b"<BrainModel", b"<BrainMod l")):
        path.write_bytes(damaged)
        assert f"{path} is truncated or corrupt" in extract(small, *cifti, expect=65).said


@pytest.fixture
def surfaces(twelve, tmp_path):
    bids = shutil.copytree(twelve[0], tmp_path / "cifti")
    return bids, convert_to_cifti(bids)


@pytest.mark.slow
def test_both_levels_and_saved_models(extract, analyse, command, twelve, surfaces, tmp_path):
    bids, atlas = surfaces
    components = ("--ica-components", "5", "--ica-noise", "keep")
    folder = extract(bids, "--atlas", atlas, *components).folder
    volumes = extract(twelve[0], *GLM, "ica", *components, *UNSMOOTHED).folder
    glm = analyse(bids, folder, *QUICK)
    # Only volumes have neighbours to be scaled by.
    unscaled = (
        scores(analyse(*source, *QUICK, "--plain-ridge"))
        for source in ((bids, folder), (twelve[0], volumes))
    )
    np.testing.assert_allclose(*unscaled, atol=1e-3)
    ica = analyse(bids, folder, *QUICK, "--features", "ica", *components)
    edges = analyse(bids, folder, *QUICK, "--features", "connectivity")
    assert edges.metrics["blocks"] == {"connectivity": 45}
    size = nib.load(one(bids, "sub-01*dtseries.nii")).shape[1]
    assert nib.load(one(glm.folder, "*glmGo_stat-weight*dscalar.nii")).shape == (1, size)
    assert nib.load(next(ica.folder.glob("*components.dscalar.nii"))).shape == (5, size)
    in_volumes = analyse(twelve[0], volumes, *QUICK, "--features", "ica", *components)
    np.testing.assert_allclose(scores(ica), scores(in_volumes), atol=0.01)

    atlas.unlink()
    for number, result in enumerate((glm, ica, edges)):
        model, out = ("--apply", result.folder / "model"), tmp_path / f"new{number}"
        command(bids, out, "participant", *model, "--participant-label", "02")
        alone = pd.read_table(one(out, "sub-02*predictions.tsv"))["score"]
        assert alone[0] == pytest.approx(scores(analyse(bids, folder, *model))[1], abs=1e-3)
