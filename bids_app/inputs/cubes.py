"""A coarse grid over the grey matter of the MNI brain, for graphs that need no parcellation."""

from pathlib import Path

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Grid, Voxels
from bids_app.inputs.images import read_map

CUBES = "grid"
CUBE_MM = 12
#: A cube is a node if the template's grey matter fills this share of it, which gives about 900.
MIN_GREY_SHARE = 0.3


def grey_matter_cubes(template: Path) -> tuple[Grid, Array, Array]:
    """From a 1 mm map of grey matter: its grid, labels from 1 over it, and the cubes' centres.

    The faces of the cubes lie on the midline, so that none spans the hemispheres.
    """
    grid, grey = read_map(template, "MNI")
    voxels = Voxels(grid, np.flatnonzero(grey > 0))
    steps = np.floor(voxels.coordinates / CUBE_MM).astype(int)
    lowest, shape = steps.min(axis=0), np.ptp(steps, axis=0) + 1
    cube = np.ravel_multi_index(tuple((steps - lowest).T), shape)
    shares = np.bincount(cube, grey[voxels.index] / grey.max()) / CUBE_MM**3
    nodes = shares >= MIN_GREY_SHARE
    labels = (nodes * nodes.cumsum()).astype(np.float32)
    places = np.column_stack(np.unravel_index(np.flatnonzero(nodes), shape)) + lowest
    return grid, voxels.spread(labels[cube]), CUBE_MM * (places + 0.5)
