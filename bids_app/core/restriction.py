"""How a block's columns follow from those that were loaded, in an analysis that is restricted."""

from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns


@dataclass(frozen=True, eq=False)
class RegionWeights:
    """A sparse matrix ``(regions, voxels)``: the ``region``, ``voxel`` and ``weight`` of entries,
    each ``(entries,)`` and in ascending order of the region."""

    region: Array
    voxel: Array
    weight: Array

    @classmethod
    def of(cls, voxels: list[Array], weights: list[Array] | None = None) -> "RegionWeights":
        """From each region's voxels, and their weights unless all are 1."""
        region = np.repeat(np.arange(len(voxels), dtype=np.int32), list(map(len, voxels)))
        weight = np.concatenate(weights) if weights else np.ones(len(region), np.float32)
        return cls(region, np.concatenate(voxels).astype(np.int32), weight)

    def at(self, index: Array) -> "RegionWeights":
        """The entries at these ascending voxels, which are numbered by their place in ``index``."""
        places = np.searchsorted(index, self.voxel).clip(max=len(index) - 1)
        kept = index[places] == self.voxel
        return RegionWeights(self.region[kept], places[kept].astype(np.int32), self.weight[kept])

    def by_region(self, n_regions: int) -> list[tuple[Array, Array]]:
        """Each region's voxels and their weights."""
        ends = np.searchsorted(self.region, np.arange(1, n_regions))
        return list(zip(np.split(self.voxel, ends), np.split(self.weight, ends), strict=True))

    def totals(self, n_regions: int) -> Array:
        """Each region's sum of absolute weights."""
        return np.bincount(self.region, np.abs(self.weight), n_regions)


@dataclass(frozen=True, eq=False)
class Selection:
    """What a restricted block keeps.

    Attributes
    ----------
    source : Columns
        The columns that the family loads.
    kept : array of shape (n,)
        The voxels or regions of ``source`` that remain; with ``weights``, which of its regions.
    weights : RegionWeights or None
        Over the columns of ``source``, if maps become a value for each region.
    fitted : bool
        Whether those values are fitted together by least squares, and not averaged.
    regions : tuple of str
        The atlas's regions that the kept voxels, or the values, are of.
    masked : bool
        Whether a mask chose the voxels.
    """

    source: Columns
    kept: Array
    weights: RegionWeights | None = None
    fitted: bool = False
    regions: tuple[str, ...] = ()
    masked: bool = False
