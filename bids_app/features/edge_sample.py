"""A fixed random sample of voxel pairs, the same for every subject, grid and mask."""

from functools import cache

import numpy as np

from bids_app.core.arrays import Array, chunks
from bids_app.core.columns import Voxels

#: Points are drawn in this box around the MNI brain, which holds a little under a quarter of them.
_LOW_MM, _HIGH_MM = (-96, -132, -78), (96, 96, 114)
#: Each point is paired with those that follow it, which gives about 200,000 pairs in a brain.
N_POINTS, PARTNERS = 20_000, 200
_SEED = 0


@cache
def sample_points() -> Array:
    """Distinct points in whole millimetres, ``(N_POINTS, 3)``."""
    extent = np.subtract(_HIGH_MM, _LOW_MM)
    # The legacy generator's stream is frozen, so that other versions of numpy draw the same.
    drawn = np.random.RandomState(_SEED).randint(extent.prod(), size=2 * N_POINTS, dtype=np.int64)
    distinct = drawn[np.sort(np.unique(drawn, return_index=True)[1])][:N_POINTS]
    return np.column_stack(np.unravel_index(distinct, extent)) + _LOW_MM


def sampled_edges(units: Array, voxels: Voxels, order: Array) -> tuple[Array, Array]:
    """The pairs that join two of these voxels, as numbers of points ``(pairs, 2)``; their r.

    ``units`` has the unit series of ``voxels`` in the given ``order``.
    """
    points, grid = sample_points(), voxels.grid
    inverse = np.linalg.inv(grid.affine)
    # The nudge settles ties in the same way however the image is oriented.
    nearest = np.rint((points + 1e-3) @ inverse[:3, :3].T + inverse[:3, 3]).astype(int)
    number = np.ravel_multi_index(tuple(nearest.T), grid.shape, mode="clip", order="F")
    node = voxels.spread(np.argsort(order), outside=-1)[number]
    inside = np.flatnonzero((node >= 0) & ((nearest >= 0) & (nearest < grid.shape)).all(axis=1))
    own, ends, values = units[node[inside]], [np.empty((0, 2), int)], [np.empty(0)]
    for part in chunks(len(inside), PARTNERS):
        later = slice(part.start, part.stop + PARTNERS)
        first, second = inside[part, None], inside[later]
        paired = (first < second) & (second <= first + PARTNERS) & (node[first] != node[second])
        rows, columns = np.nonzero(paired)
        ends.append(np.column_stack([first[rows, 0], second[columns]]))
        values.append((own[part] @ own[later].T)[paired])
    return np.vstack(ends), np.concatenate(values)
