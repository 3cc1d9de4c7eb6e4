"""A value for each region from values at voxels: means, or least squares on overlapping maps."""

from typing import Any

import numpy as np

from bids_app.core.arrays import Array, gen_slices, safe_divide
from bids_app.core.restriction import RegionWeights
from bids_app.features.connectivity.solver import MIN_REGION_COVERAGE


def fit_region_series(
    series: Array, means: Array, index: Array, maps: RegionWeights, n_regions: int
) -> tuple[Array, Array]:
    """As ``region_means``, for overlapping ``maps`` on the grid: their least-squares fit to each
    raw volume, as in nilearn's ``NiftiMapsMasker``.

    A signal is the change at its map's peak, in percent of the mean image under the map.
    """
    inside = maps.at(index)
    matrix = _sparse(inside, n_regions, len(index))
    totals = inside.totals(n_regions)
    coverage = safe_divide(totals, maps.totals(n_regions))
    peaks = abs(matrix).max(axis=1).toarray().ravel()
    scale = safe_divide(peaks * totals, abs(matrix) @ means)
    signals = _solve(
        (matrix @ matrix.T).toarray(), _project(matrix.multiply(means).tocsr(), series)
    )
    return np.where(coverage >= MIN_REGION_COVERAGE, signals * scale, np.nan), coverage


def region_values(values: Array, weights: RegionWeights, fitted: bool) -> Array:
    """Maps ``(rows, voxels)`` as float32 ``(rows, regions)``, from each row's known voxels.

    A region is NaN in a row that lacks most of it.
    """
    n_regions = int(weights.region.max()) + 1
    matrix, known = _sparse(weights, n_regions, values.shape[1]), np.isfinite(values)
    sums, covered = _project(matrix, np.where(known, values, 0)), _project(abs(matrix), known)
    if fitted:
        gram, by_voxel = (matrix @ matrix.T).toarray(), matrix.tocsc()
        rows_by_gaps: dict[bytes, list[int]] = {}
        for row, has in enumerate(known):
            rows_by_gaps.setdefault(np.packbits(has).tobytes(), []).append(row)
        for rows in rows_by_gaps.values():
            gaps = by_voxel[:, ~known[rows[0]]]
            sums[rows] = _solve(gram - (gaps @ gaps.T).toarray(), sums[rows])
    else:
        sums = safe_divide(sums, covered)
    enough = (covered > 0) & (covered >= MIN_REGION_COVERAGE * weights.totals(n_regions))
    return np.where(enough, sums, np.nan).astype(np.float32)


def _sparse(weights: RegionWeights, n_regions: int, n_voxels: int) -> Any:
    from scipy.sparse import csr_array  # Late: label atlases need none of it.

    entries = weights.weight.astype(float), (weights.region, weights.voxel)
    return csr_array(entries, shape=(n_regions, n_voxels))


def _project(matrix: Any, values: Array) -> Array:
    """``values @ matrix.T``, a few rows at a time, as each part is copied to float64."""
    return np.vstack([(matrix @ values[rows].T).T for rows in gen_slices(len(values), 32)])


def _solve(gram: Array, projections: Array) -> Array:
    """Least squares from the normal equations. A map with no voxel gets zero."""
    lengths = np.sqrt(gram.diagonal().clip(0))
    scale = safe_divide(np.ones(len(gram)), np.where(lengths > 1e-6 * lengths.max(), lengths, 0))
    inverse = np.linalg.pinv(gram * np.outer(scale, scale), 1e-10, hermitian=True)
    return (projections * scale) @ inverse * scale
