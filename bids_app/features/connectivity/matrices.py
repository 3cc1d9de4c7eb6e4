"""Another tool's connectivity matrices, as correlations."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.errors import DataError
from bids_app.features.connectivity.solver import SHRINKAGE

SCALES = {"correlation": "correlations", "fisher-z": "Fisher's z", "covariance": "covariances"}
#: Fisher's z of a correlation of 0.999, which no more than a few edges reach.
MAX_USUAL_Z = 3.8
#: Allows for rounding, as to three decimals or to half precision.
TOLERANCE = 2e-3


class Traits(NamedTuple):
    """What is on the diagonal, in words, and the edges' largest and 95th percentile magnitude."""

    diagonal: str
    largest: float
    usual: float


def symmetric(values: Array) -> Array | None:
    """The matrix, mirrored if only one triangle is filled in; None if it is not symmetric."""
    if values.shape[0] != values.shape[1]:
        return None
    below = np.tri(len(values), k=-1, dtype=bool)
    for empty in (below, below.T):
        if not np.nan_to_num(values[empty]).any():
            return np.where(empty, values.T, values)
    is_symmetric = np.allclose(values, values.T, TOLERANCE, TOLERANCE * _unit(values), True)
    return values if is_symmetric else None


def _unit(values: Array) -> float:
    return min(1.0, float(np.abs(values[np.isfinite(values)]).max(initial=0)))


def traits_of(values: Array) -> Traits | None:
    """None unless the values are a symmetric matrix."""
    if (matrix := symmetric(values)) is None:
        return None
    present = _present(matrix)
    diagonal, edges = matrix.diagonal()[present], np.abs(matrix[np.triu_indices(len(matrix), 1)])
    edges = edges[np.isfinite(edges)] if np.isfinite(edges).any() else np.zeros(1)
    if np.isnan(diagonal).all():
        kind = "NaN"
    elif np.allclose(diagonal, 0, atol=1e-30):
        kind = "zeros"
    elif np.allclose(diagonal, 1, atol=TOLERANCE):
        kind = "ones"
    # The z of a correlation that was clipped, or rounded, to just below 1 is large but finite.
    elif not np.isfinite(diagonal).all() or _is_clipped_z(diagonal, edges):
        kind = "the z of 1"
    else:
        kind = "variances"
    return Traits(kind, float(edges.max()), float(np.quantile(edges, 0.95)))


def _is_clipped_z(diagonal: Array, edges: Array) -> bool:
    is_constant = np.ptp(diagonal) < TOLERANCE and diagonal.min() > 2
    is_rounding = diagonal.min() > 17 and diagonal.max() < 19
    return bool((is_constant or is_rounding) and np.quantile(edges, 0.95) < MAX_USUAL_Z)


def _present(matrix: Array) -> Array:
    """Flags of the regions that have an edge. Tools write zeros or NaN for a region they lack."""
    known = np.isfinite(matrix) & (matrix != 0)
    np.fill_diagonal(known, False)
    return known.any(axis=0)


def scale_of(traits: Mapping[Path, Traits], read_as: str) -> str:
    """The key in ``SCALES`` of matrices that have one kind of diagonal."""
    path = max(traits, key=lambda path: traits[path].largest)
    diagonal, largest, _ = traits[path]
    if read_as == "correlation" and largest > 1 + TOLERANCE:
        raise DataError(f"{path} has an edge of {largest:.3g}, so it holds no correlations.")
    if read_as not in SCALES and diagonal == "variances":
        return "covariance"
    if (usual := traits[path].usual) > MAX_USUAL_Z:
        raise DataError(
            f"{path} has many edges beyond {usual:.3g}, so it holds neither correlations nor "
            "Fisher's z. Save one of those, or the time series."
        )
    if read_as in SCALES:
        return read_as
    n_beyond = sum(each.largest > 1 + TOLERANCE for each in traits.values())
    if diagonal == "ones" and 0 < n_beyond < len(traits) / 2:
        raise DataError(
            f"{path} has an edge of {largest:.3g}, though most of the matrices look like "
            "correlations. Correct it, or give --read-as fisher-z if all of them are that."
        )
    return "fisher-z" if largest > 1 + TOLERANCE or diagonal == "the z of 1" else "correlation"


def as_correlations(values: Array, scale: str) -> Array:
    """Correlations with a diagonal of ones, and NaN throughout for a region that is missing."""
    matrix = symmetric(values)
    assert matrix is not None
    present = _present(matrix)
    if scale == "covariance":
        present &= matrix.diagonal() > 0
        deviations = np.sqrt(np.where(present, matrix.diagonal(), np.nan))
        matrix = matrix / np.outer(deviations, deviations)
    matrix = np.tanh(matrix) if scale == "fisher-z" else matrix.clip(-1, 1)
    np.fill_diagonal(matrix, 1)
    return np.where(np.outer(present, present), (matrix + matrix.T) / 2, np.nan)


def require_invertible(correlations: Array, path: Path) -> None:
    """Refuse a matrix that has no logarithm or inverse even when it is shrunk."""
    present = np.isfinite(correlations.diagonal())
    matrix = correlations[np.ix_(present, present)]
    shrunk = (1 - SHRINKAGE) * matrix + SHRINKAGE * np.eye(len(matrix))
    if np.isnan(matrix).any() or np.linalg.eigvalsh(shrunk).min(initial=1) <= 0:
        raise DataError(
            f"{path} is no whole correlation matrix: it has gaps, or is not positive definite, as "
            "after thresholding. Give --connectivity-kind correlation, which takes edges singly."
        )
