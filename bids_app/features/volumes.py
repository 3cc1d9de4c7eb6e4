"""Smoothing of BOLD volumes, and detection of damaged ones, as they are read."""

from functools import lru_cache

import numpy as np

from bids_app.core.arrays import Array, gen_slices
from bids_app.core.columns import Grid, Voxels

FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))
#: A filter matrix is banded, so it is applied in blocks of rows that skip its zero columns.
_ROWS_PER_BLOCK = 12
#: Damage is detected from this many voxels, evenly spread over the mask.
N_PROBES = 2048
#: A voxel is an outlier if it differs from its median over time by more than this fraction.
MAX_VOXEL_CHANGE = 0.5
#: The share of voxels that may be outliers. Motion alone causes many at the brain's edge.
MAX_OUTLIER_SHARE = 0.1
MAX_INTERIOR_OUTLIER_SHARE = 0.01
#: The interior lies this far inside the mask, in millimetres.
EDGE_MM = 8.0
#: The largest relative change in a volume's mean. Motion changes it by a few percent.
MAX_MEAN_CHANGE = 0.2
#: The largest ratio of a volume's peak value to the median peak.
MAX_PEAK_RATIO = 4.0
#: The nonzero blocks of a banded matrix, each as rows, columns and float32 values.
Bands = list[tuple[slice, slice, Array]]


def gaussian_matrix(length: int, sigma: float) -> Array:
    """A 1-D Gaussian filter as a matrix, truncated at four sigma and reflected at the ends."""
    radius = int(4 * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    kernel = np.exp(-0.5 * (offsets / sigma) ** 2)
    rows = np.arange(length)[:, None]
    folded = (rows + offsets) % (2 * length)
    matrix = np.zeros((length, length))
    np.add.at(matrix, (rows, np.minimum(folded, 2 * length - 1 - folded)), kernel / kernel.sum())
    return matrix


def _used_columns(rows: Array) -> slice:
    used = np.flatnonzero(rows.any(axis=0))
    return slice(used[0], used[-1] + 1)


def _banded_blocks(matrix: Array) -> Bands:
    blocks = []
    for rows in gen_slices(len(matrix), _ROWS_PER_BLOCK):
        columns = _used_columns(matrix[rows])
        # Column order spares BLAS a transposition along x.
        blocks.append((rows, columns, matrix[rows, columns].astype(np.float32, order="F")))
    return blocks


@lru_cache(maxsize=4)  # Every fold smooths within the same mask, which is quicker than this.
def _plan_smoothing(
    grid: Grid, numbers: bytes, fwhm: float
) -> tuple[Array, tuple[slice, ...], list[Bands]]:
    """For the voxels with these ``numbers``: their index ``(voxels,)`` in their bounding box, the
    part of a volume ``(z, y, x)`` that smoothing them needs, and the filter of each axis."""
    subscripts = np.array(np.unravel_index(np.frombuffer(numbers, np.intp), grid.shape[::-1]))
    low, high = subscripts.min(axis=1), subscripts.max(axis=1) + 1
    index = np.ravel_multi_index(tuple(subscripts - low[:, None]), high - low)
    full = map(gaussian_matrix, grid.shape[::-1], fwhm / FWHM_PER_SIGMA / grid.spacing[::-1])
    filters = [matrix[start:end] for matrix, start, end in zip(full, low, high, strict=True)]
    support = tuple(map(_used_columns, filters))
    return index, support, [_banded_blocks(m[:, s]) for m, s in zip(filters, support, strict=True)]


class VoxelSampler:
    """Extracts ``voxels`` from volumes ``(z, y, x)``, after smoothing by ``fwhm`` millimetres.

    CIFTI data are never smoothed, as the file does not say which vertices are neighbours.
    """

    def __init__(self, voxels: Voxels, fwhm: float) -> None:
        self._index = voxels.index
        #: For each axis, its filter and a buffer for the filtered volume.
        self._passes: list[tuple[Bands, Array]] = []
        if not fwhm or voxels.grid.grayordinates:
            return
        numbers = voxels.index.astype(np.intp, copy=False).tobytes()
        self._index, self._support, filters = _plan_smoothing(voxels.grid, numbers, fwhm)
        shape = [support.stop - support.start for support in self._support]
        self._cropped = np.empty(shape, np.float32)
        for axis, bands in enumerate(filters):
            shape[axis] = bands[-1][0].stop
            self._passes.append((bands, np.empty(shape, np.float32)))

    def sample(self, volume: Array, out: Array) -> None:
        """Write the voxels' values into float32 ``out``. ``volume`` may have any real dtype."""
        if not self._passes:
            out[:] = volume.ravel().take(self._index)
            return
        self._cropped[:] = volume[self._support]
        volume = self._cropped
        for axis, (bands, filtered) in enumerate(self._passes):
            source, target = volume.swapaxes(axis, 1), filtered.swapaxes(axis, 1)
            for rows, columns, weights in bands:
                np.matmul(weights, source[:, columns], out=target[:, rows])
            volume = filtered
        volume.ravel().take(self._index, out=out, mode="wrap")  # "wrap" is the fastest mode.


def probe_voxels(mask: Voxels) -> tuple[Array, Array]:
    """The grid indices ``(probes,)`` of the voxels checked for damage, and which are interior."""
    count = min(N_PROBES, len(mask))
    index = mask.index[np.linspace(0, len(mask) - 1, count).astype(np.intp)]
    grid = mask.grid
    interior = np.full(count, not grid.grayordinates)
    inside = np.zeros(grid.size, dtype=bool)
    inside[mask.index] = True
    centres = np.column_stack(np.unravel_index(index, grid.shape, order="F"))
    steps = np.diag(np.ceil(EDGE_MM / grid.spacing).astype(int))
    for step in (*steps, *-steps):
        moved = centres + step
        interior &= ((moved >= 0) & (moved < grid.shape)).all(axis=1)
        interior &= inside[np.ravel_multi_index(moved.T, grid.shape, mode="clip", order="F")]
    return index, interior


def find_damaged_volumes(probes: Array, interior: Array, peaks: Array, kept: Array) -> Array:
    """Flag the volumes that are far too bright or dark, in whole or in part.

    ``probes`` ``(volumes, probes)`` holds the probe voxels' values, zero where not finite, and
    ``peaks`` each volume's largest magnitude. Only ``kept`` volumes are compared and flagged.
    """
    damaged = np.zeros(len(kept), dtype=bool)
    probes, peaks = probes[kept], peaks[kept]
    if not kept.any() or (probes < 0).mean() > 0.25:  # Demeaned series have no baseline.
        return damaged
    medians = np.median(probes, axis=0)
    baseline = medians.mean(dtype=np.float64)
    # Dim voxels are noisy, so their limit is relative to the whole brain's baseline.
    limits = MAX_VOXEL_CHANGE * np.maximum(medians, np.float32(baseline))
    outliers = np.abs(probes - medians) > limits
    excess = probes.mean(axis=1, dtype=np.float64) - baseline
    non_steady_state = np.logical_and.accumulate(excess > MAX_MEAN_CHANGE * baseline)
    damaged[kept] = (
        (outliers.mean(axis=1) > MAX_OUTLIER_SHARE)
        | (outliers[:, interior].sum(axis=1) > max(1, MAX_INTERIOR_OUTLIER_SHARE * interior.sum()))
        | ((np.abs(excess) > MAX_MEAN_CHANGE * baseline) & ~non_steady_state)
        | (peaks / MAX_PEAK_RATIO > np.median(peaks))
    )
    return damaged
