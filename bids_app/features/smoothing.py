"""Gaussian smoothing as three small matrix products, cropped to the voxels that are kept."""

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Voxels

FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


def gaussian_matrix(length: int, sigma: float) -> Array:
    """The ``(length, length)`` filter of one axis: cut at four sigma, reflected at the ends."""
    radius = int(4 * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    kernel = np.exp(-0.5 * (offsets / sigma) ** 2)
    rows = np.arange(length)[:, None]
    folded = (rows + offsets) % (2 * length)
    matrix = np.zeros((length, length))
    np.add.at(matrix, (rows, np.minimum(folded, 2 * length - 1 - folded)), kernel / kernel.sum())
    return matrix


class VoxelSampler:
    """Takes some voxels from volumes ``(z, y, x)``, after smoothing by ``fwhm`` millimetres.

    A CIFTI file does not say which vertices are neighbours, so it is never smoothed.
    """

    def __init__(self, voxels: Voxels, fwhm: float) -> None:
        self._index = voxels.index
        self._filters: list[Array] = []
        if not fwhm or voxels.grid.grayordinates:
            return
        subscripts = voxels.subscripts
        low, high = subscripts.min(axis=0), subscripts.max(axis=0) + 1
        self._index = np.ravel_multi_index(tuple((subscripts - low).T), high - low, order="F")
        self._reach = []
        for axis, sigma in enumerate(fwhm / FWHM_PER_SIGMA / voxels.grid.spacing):
            rows = gaussian_matrix(voxels.grid.shape[axis], sigma)[low[axis] : high[axis]]
            used = np.flatnonzero(rows.any(axis=0))
            self._reach.append(slice(used[0], used[-1] + 1))
            self._filters.append(np.ascontiguousarray(rows[:, self._reach[-1]], dtype=np.float32))
        self._filters[0] = np.ascontiguousarray(self._filters[0].T)

    def sample(self, volume: Array, out: Array) -> None:
        if self._filters:
            (along_x, along_y, along_z), (x, y, z) = self._filters, self._reach
            planes = along_y @ (volume[z, y, x] @ along_x)
            volume = along_z @ planes.reshape(len(planes), -1)
        volume.ravel().take(self._index, out=out, mode="clip")
