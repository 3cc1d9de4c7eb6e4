"""Scale voxels by their local variability, so that noisy places do not drown quiet ones."""

from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array, reciprocal
from bids_app.core.columns import Voxels
from bids_app.core.learning import Fitted
from bids_app.core.samples import Block, Table
from bids_app.features.preparation import Scale
from bids_app.features.volumes import VoxelSampler

#: Standard deviations are averaged over this FWHM: in millimetres, or in voxels if that is more.
POOLING_MM, POOLING_VOXELS = 6.0, 1.5
#: No voxel counts as less variable than this share of the typical one. Else the faint values that
#: smoothing or resampling leaves outside the brain would weigh as much as the brain.
LEAST_SPREAD = 1 / 3


@dataclass(frozen=True)
class ScaleVoxels(Scale):
    """Divide each voxel by the mean standard deviation around it, in the training rows.

    A voxel's own deviation includes the effect that is sought, so z-scoring would weaken a strong
    focal effect. Grayordinates have no known neighbours, so each has its own deviation.
    """

    name = "voxel scale"

    def fit(self, block: Block, table: Table) -> Fitted:
        assert isinstance(block.columns, Voxels)
        spread = np.sqrt(np.einsum("ij,ij->j", block.values, block.values) / len(block.values))
        if (varies := spread > 0).any():
            pooled = _local_mean(spread[varies], block.columns.subset(varies))
            typical = np.average(pooled, weights=pooled)  # No amount of background lowers it.
            spread[varies] = pooled.clip(LEAST_SPREAD * typical)
        return Fitted(arrays={"factor": reciprocal(spread)})

    def transform(self, fitted: Fitted, block: Block, table: Table) -> Block:
        divided_by = reciprocal(fitted.arrays["factor"]).astype(block.values.dtype)
        return replace(super().transform(fitted, block, table), divided_by=divided_by)


def _local_mean(values: Array, voxels: Voxels) -> Array:
    """The Gaussian-weighted mean of ``values`` ``(voxels,)`` around each voxel, within the mask."""
    sampler = VoxelSampler(voxels, max(POOLING_MM, POOLING_VOXELS * voxels.grid.spacing.mean()))
    sums, weights = smoothed = np.empty((2, len(voxels)), np.float32)
    for given, out in zip((values, np.ones_like(values)), smoothed, strict=True):
        sampler.sample(voxels.spread(given).reshape(voxels.grid.shape[::-1]), out)
    return sums / weights
