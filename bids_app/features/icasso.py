"""ICASSO: which components come back when Infomax starts afresh on resampled voxels."""

from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array, one_hot, ratio
from bids_app.features.infomax import infomax, random_rotation, whiten

#: A restart draws its voxels with replacement, and at most this many for each component.
VOXELS_PER_COMPONENT = 500
#: Infomax stops once its gradient is this share of the gradient's own sampling error.
PRECISION = 0.25
MIN_MATCH = 0.5


@dataclass(frozen=True)
class Clusters:
    """For each cluster its ``centrotypes`` (a number of an estimate) and ``stability`` (Iq).

    A cluster of one estimate has stability zero, and is left out of the ``r_index``.
    """

    members: Array
    centrotypes: Array
    stability: Array
    r_index: float


def cluster_estimates(similarity: Array, n_clusters: int) -> Clusters:
    """Average-linkage clusters of estimates, from their absolute correlations ``(m, m)``."""
    from scipy.cluster.hierarchy import linkage

    size = len(similarity)
    merges = linkage((1 - similarity[np.triu_indices(size, 1)]).clip(0), "average")
    members = np.arange(size)
    for number, pair in enumerate(merges[: size - n_clusters, :2], size):
        members[(members == pair[0]) | (members == pair[1])] = number
    members = np.unique(members, return_inverse=True)[1]
    inside = one_hot(members, n_clusters)
    counts, totals = inside.sum(axis=0), inside.T @ similarity @ inside
    within = ratio(totals.diagonal() - counts, counts * (counts - 1), np.nan)
    outside = (totals.sum(axis=1) - totals.diagonal()) / (counts * (size - counts))
    between = totals / np.outer(counts, counts)
    np.fill_diagonal(between, 0)
    scatter = ((1 - within) / (1 - between.max(axis=1)))[counts > 1]
    return Clusters(
        members,
        (similarity @ inside * inside).argmax(axis=0),
        np.nan_to_num(within - outside),
        float(scatter.mean()),
    )


def icasso(white: Array, restarts: int, seed: int) -> tuple[Array, Array, float]:
    """The unmixing matrix of whitened maps ``(k, voxels)``, each row's stability, and the R-index.

    The centrotypes come from different draws of voxels, so they only start a last run on all of
    them. With a single restart there is just that run, and no stability.
    """
    size, n = white.shape
    rng = np.random.default_rng(seed)
    if restarts == 1:
        unmixing = infomax(white, random_rotation(size, rng), PRECISION / np.sqrt(n))
        return unmixing, np.full(size, np.nan), np.nan
    drawn, runs = min(n, VOXELS_PER_COMPONENT * size), []
    for _ in range(restarts):
        sample, sphere = whiten(white.take(np.sort(rng.integers(n, size=drawn)), axis=1))
        found = infomax(sample, random_rotation(size, rng), PRECISION / np.sqrt(drawn))
        runs.append(found @ sphere)
    # As the maps are white, sources correlate as their unmixing rows do.
    estimates = _unit_rows(np.vstack(runs))
    clusters = cluster_estimates(np.abs(estimates @ estimates.T), size)
    centrotypes = estimates[clusters.centrotypes]
    left, _, right = np.linalg.svd(centrotypes)
    unmixing = infomax(white, left @ right, PRECISION / np.sqrt(n))
    own = match_maps(_unit_rows(unmixing) @ centrotypes.T)
    return unmixing, np.where(own >= 0, clusters.stability[own], 0.0), clusters.r_index


def match_maps(correlations: Array) -> Array:
    """For each row its own column, in the best one-to-one matching; -1 if none is like it."""
    from scipy.optimize import linear_sum_assignment

    strength = np.nan_to_num(np.abs(correlations))
    strength[strength < MIN_MATCH] = 0
    rows, columns = linear_sum_assignment(strength, maximize=True)
    matched = np.full(len(strength), -1)
    matched[rows] = np.where(strength[rows, columns] > 0, columns, -1)
    return matched


def correlate_maps(first: Array, second: Array) -> Array:
    """Correlations ``(len(first), len(second))`` between maps over the same voxels."""
    left, right = (
        _unit_rows(maps - maps.mean(axis=1, keepdims=True, dtype=np.float32))
        for maps in (first, second)
    )
    return left @ right.T


def _unit_rows(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
