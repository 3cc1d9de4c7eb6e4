"""Anatomical names for places in the brain, from the atlas that we ship or from ``--atlas``."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from bids_app.core.arrays import Array
from bids_app.core.columns import ANY_MNI, Grid, Voxels, same_anatomy
from bids_app.inputs.atlases import OverlappingMaps, Parcels, is_atlas_file, load_atlas
from bids_app.inputs.images import read_map
from bids_app.inputs.region_labels import read_labels

#: A place outside every region is named after the nearest one within this distance.
REACH_MM = 4.0
SHIPPED = Path(__file__).parents[1] / "reports" / "assets" / "anatomy"


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A label image that names places.

    Attributes
    ----------
    name : str
        The atlas's name, which fits "the ... atlas".
    reference : str or None
        Its key in ``references.bib``; None for a user's atlas.
    labels : ndarray of shape grid.shape
        Each voxel's index into ``names``, which start with "" for the background.
    licence : str
        The terms that must go with a copy of ``labels``.
    """

    name: str
    reference: str | None
    grid: Grid
    labels: Array
    names: tuple[str, ...]
    licence: str = ""

    def names_at(self, coordinates: Array) -> list[str]:
        """Name the region at or near each of ``(n, 3)`` places in millimetres; "" if none is."""
        return [self.names[self._label_near(place)] for place in np.reshape(coordinates, (-1, 3))]

    def names_of(self, voxels: Voxels) -> Array:
        """Name the region that each voxel's centre lies in, ``(voxels,)``; "" if it is in none."""
        subscripts = np.rint(self._subscripts(voxels.coordinates))
        inside, labels = self._holds(subscripts), np.zeros(len(voxels), int)
        labels[inside] = self.labels[tuple(subscripts[inside].astype(int).T)]
        return np.array(self.names, dtype=object)[labels]

    def _subscripts(self, places: Array) -> Array:
        return apply_affine(np.linalg.inv(self.grid.affine), places)

    def _holds(self, subscripts: Array) -> Array:
        return np.all((subscripts >= 0) & (subscripts < self.grid.shape), axis=1)

    def _label_near(self, place: Array) -> int:
        if not np.isfinite(place).all():
            return 0
        centre = self._subscripts(place)
        reach = np.ceil(REACH_MM / self.grid.spacing).astype(int)
        voxels = np.indices(2 * reach + 1).reshape(3, -1).T - reach + np.rint(centre).astype(int)
        voxels = voxels[self._holds(voxels)]
        voxels = voxels[self.labels[tuple(voxels.T)] > 0]
        places = apply_affine(self.grid.affine, voxels)
        distances = np.linalg.norm(places - place, axis=1).round(3)
        if not len(voxels) or distances.min() > max(REACH_MM, self.grid.spacing.max()):
            return 0
        # Ties go to the lower label, however the image is oriented.
        return int(self.labels[tuple(voxels[distances == distances.min()].T)].min())


@cache
def load_anatomy(
    space: str, atlas: str | None = None, atlas_labels: Path | None = None
) -> Anatomy | None:
    """The names for images in ``space``, or None if there are none. It needs no network.

    A volume given as ``--atlas`` is used if its regions have names. Otherwise adult MNI space,
    which includes the subcortex of CIFTI files, has the names of FreeSurfer's Destrieux atlas.
    """
    if is_atlas_file(atlas):
        given = load_atlas(atlas, space or None, Path(atlas_labels) if atlas_labels else None)
        assert isinstance(given, Parcels | OverlappingMaps)
        if not given.grid.grayordinates and not all(map(str.isdigit, given.regions)):
            return Anatomy(given.label, None, given.grid, _labels(given), ("", *given.regions))
    return _shipped() if same_anatomy(space, ANY_MNI) else None


def _labels(atlas: Parcels | OverlappingMaps) -> Array:
    """Number the regions from 1. Where maps overlap, the smallest, most specific one wins."""
    labels, members = np.zeros(atlas.grid.size, np.int16), atlas.members(atlas.grid)
    for number in np.argsort([-len(voxels) for voxels in members], kind="stable"):
        labels[members[number]] = number + 1
    return labels.reshape(atlas.grid.shape, order="F")


@cache
def _shipped() -> Anatomy:
    grid, image = read_map(SHIPPED.with_suffix(".nii.gz"))
    names = ("", *(region.name for region in read_labels(SHIPPED.with_suffix(".tsv"))))
    labels = image.astype(np.int16).reshape(grid.shape, order="F")
    licence = SHIPPED.with_suffix(".LICENSE.txt").read_text(encoding="utf-8")
    return Anatomy("Destrieux", "destrieux2010", grid, labels, names, licence)
