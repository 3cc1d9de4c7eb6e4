"""Which voxels and regions enough subjects have, and means over those who have them."""

import numpy as np

from bids_app.core.arrays import Array, ratio

#: A voxel or region is used if this share of the training rows that have its block have it.
MIN_COVERAGE = 0.9


def well_covered(counts: Array) -> Array:
    """Which columns enough training rows have. One truncated mask costs nobody else a voxel."""
    return counts >= max(1, MIN_COVERAGE * counts.max())


def present_regions(correlations: Array) -> Array:
    """Flags ``(subjects, d)`` of the regions that each of ``(subjects, d, d)`` has."""
    return np.isfinite(np.diagonal(correlations, axis1=1, axis2=2))


def covered_regions(correlations: Array) -> Array:
    """The numbers of the regions that enough subjects have."""
    return np.flatnonzero(well_covered(present_regions(correlations).sum(axis=0)))


def mean_where_known(correlations: Array) -> Array:
    """The mean of ``(subjects, d, d)``, each entry over the subjects that have it, or zero.

    Means over different subjects need not fit together as a correlation matrix.
    """
    present = present_regions(correlations)
    known = bool(present.all()) or np.isfinite(correlations)
    total = correlations.sum(axis=0, dtype=float, where=known)
    return ratio(total, present.T.astype(float) @ present)
