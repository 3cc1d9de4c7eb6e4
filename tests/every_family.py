"""Every feature family of a small simulated cohort."""

import nibabel as nib
import numpy as np

from bids_app import registry
from bids_app.cli import main
from bids_app.simulate.brain import SPACE
from tests.conftest import QUIET

#: Time series are predicted within a subject, so they have no group model. A table is no image.
#: ALFF and ReHo are XCP-D's.
FAMILIES = [n for n in registry.FAMILIES if n not in ("timeseries", "table", "alff", "reho")]
EXTRACTION = (
    *("--paradigm", "stop-signal", "--ica-components", "4"),
    *("--network-measures", "degree", "--network-threshold", "0.4"),
)


def write_atlas(folder, simulation):
    """The brain's eight octants as a label image."""
    voxels, path = simulation.brain.voxels, folder / f"space-{SPACE}_seg-eight_dseg.nii.gz"
    octants = 1 + (voxels.coordinates > np.median(voxels.coordinates, axis=0)) @ [1, 2, 4]
    labels = voxels.spread(octants.astype(np.int16)).reshape(voxels.grid.shape, order="F")
    nib.save(nib.Nifti1Image(labels, voxels.grid.affine), path)
    return path


def extract(bids_dir, out, atlas):
    options = ("--features", *FAMILIES, "--atlas", atlas, *EXTRACTION, *QUIET)
    assert main([bids_dir, out, "participant", "--skip-bids-validation", *options]) == 0
