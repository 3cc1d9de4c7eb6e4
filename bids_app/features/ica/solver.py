"""Infomax ICA, and ICASSO to measure how stable its components are across restarts.

Infomax is logistic maximum-likelihood ICA with a bias. It minimises Bell and Sejnowski's objective,
``mean(sum(2 log cosh((W z + b) / 2))) - log |det W|``. Steps are relative, ``W <- (I + E) W``, and
come from L-BFGS preconditioned by the Hessian that independent sources would have (Ablin, Cardoso
and Gramfort 2018).
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_app.core.arrays import Array, gen_slices, one_hot, safe_divide

MAX_ITERATIONS = 500
LBFGS_MEMORY = 3
#: A step's norm stays below one, so that it cannot pass through a singular matrix.
MAX_STEP = 0.7
MIN_CURVATURE = 0.02
#: The curvature along a source's own scale lies between 1.1 and 1.5 for any distribution.
SCALE_CURVATURE = 1.3
#: A chunk of the data has at most this many values, to stay in the CPU cache, and multiplications
#: in a product, as BLAS repacks the factors of a larger one. But it has this many voxels at least.
CHUNK_VALUES, CHUNK_MULTIPLICATIONS, LEAST_CHUNK_VOXELS = 30_000, 10**6, 256
#: A restart draws its voxels with replacement, and at most this many for each component.
VOXELS_PER_COMPONENT = 500
#: Infomax stops once its gradient is this share of the gradient's own sampling error. Restarts that
#: stopped sooner would lower the stability that is reported.
TOLERANCE = 0.25
MIN_MATCH_CORRELATION = 0.5


def whiten(signals: Array, counts: Array | None = None) -> tuple[Array, Array]:
    """Centre and whiten signals ``(k, n)``, whose samples count ``counts`` times. Returns them in
    float32, and the whitening matrix."""
    shares = (
        np.full(signals.shape[1], 1 / signals.shape[1]) if counts is None else counts / counts.sum()
    )
    centred = signals.astype(np.float64)
    centred -= (centred @ shares)[:, None]
    values, vectors = np.linalg.eigh(centred * shares @ centred.T)
    whitener = vectors / np.sqrt(values.clip(1e-12 * values[-1])) @ vectors.T
    return (whitener @ centred).astype(np.float32), whitener


def random_rotation(size: int, rng: np.random.Generator) -> Array:
    return np.linalg.qr(rng.standard_normal((size, size)))[0]


def infomax(
    white: Array, start: Array, tolerance: float = 1e-4, counts: Array | None = None
) -> Array:
    """Estimate the unmixing matrix of whitened signals.

    Parameters
    ----------
    white : ndarray of shape (components, samples)
    start : ndarray of shape (components, components)
        The initial unmixing matrix.
    tolerance : float
        Stop when no entry of the relative gradient exceeds this.
    counts : ndarray of shape (samples,), optional
        How often each sample counts, as in a bootstrap.

    Returns
    -------
    unmixing : ndarray of shape (components, components)
    """
    size, n = white.shape
    counts = np.ones(n, np.float32) if counts is None else counts.astype(np.float32)
    width = min(CHUNK_VALUES // size, CHUNK_MULTIPLICATIONS // (size * (size + 16 - size % 16)))
    parts = gen_slices(n, max(width - width % 16, LEAST_CHUNK_VOXELS))
    chunks = [_Chunk.of(white[:, part], counts[part]) for part in parts]
    total = float(counts.sum())
    # The last column is the bias, in the weights and in every gradient and step.
    weights = np.column_stack([start / np.linalg.norm(start, axis=1)[:, None] * 2, np.zeros(size)])
    point = _Point.at(weights, chunks, total)
    memory: deque[tuple[Array, Array, float]] = deque(maxlen=LBFGS_MEMORY)
    step_size = 1.0
    for _ in range(MAX_ITERATIONS):
        if np.abs(point.gradient).max() < tolerance:
            break
        step = -_inverse_hessian_times(point.gradient, memory, point.slopes, point.weights)
        step *= step_size * min(1.0, MAX_STEP / _spectral_norm_bound(step[:, :-1]))
        move = step.copy()
        move[:, :-1] = step[:, :-1] @ point.weights[:, :-1]
        new = _Point.at(point.weights + move, chunks, total)
        # The mean log cosh is convex, and the trapezoidal rule gives its change from the gradients.
        # Computing it would take as long as they do.
        if np.vdot(move, point.moments + new.moments) / 2 > new.log_det - point.log_det:
            step_size /= 3
            continue
        change = new.gradient - point.gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            memory.append((step, change, curvature))
        point, step_size = new, 1.0
    return point.weights[:, :-1]


class _Chunk(NamedTuple):
    """``signals`` ``(k + 1, samples)`` with a row of ones, and ``counted``, their transpose times
    the ``counts``, padded with zeros to the width of a vector register."""

    signals: Array
    counted: Array
    counts: Array

    @classmethod
    def of(cls, white: Array, counts: Array) -> "_Chunk":
        signals = np.vstack([white, np.ones(len(counts))], dtype=np.float32)
        counted = np.zeros((len(counts), len(signals) + -len(signals) % 16), np.float32)
        counted[:, : len(signals)] = (signals * counts).T
        return cls(signals, counted, counts)


def _spectral_norm_bound(matrix: Array) -> float:
    """An upper bound on the spectral norm: close to it, and cheaper."""
    square = matrix.T @ matrix
    return max(float(np.linalg.norm(square @ square)) ** 0.25, 1e-30)


class _Point(NamedTuple):
    """At some ``weights``: ``moments``, the gradient of the objective's first term, and the whole
    relative ``gradient``, all ``(k, k + 1)``; each score's mean slope; and ``log |det W|``."""

    weights: Array
    moments: Array
    gradient: Array
    slopes: Array
    log_det: float

    @classmethod
    def at(cls, weights: Array, chunks: Sequence[_Chunk], n: float) -> "_Point":
        """``n`` is the sum of the counts."""
        size, halves = len(weights), (weights / 2).astype(np.float32)
        sums, squares = np.zeros((size, chunks[0].counted.shape[1])), np.zeros(size)
        for signals, counted, counts in chunks:
            scores = halves @ signals
            sums += np.tanh(scores, out=scores) @ counted
            squares += np.square(scores, out=scores) @ counts
        moments, unmixing = sums[:, : size + 1] / n, weights[:, :-1]
        gradient = moments.copy()
        gradient[:, :-1] = moments[:, :-1] @ unmixing.T - np.eye(size)
        return cls(
            weights, moments, gradient, (1 - squares / n) / 2, np.linalg.slogdet(unmixing)[1]
        )


def _inverse_hessian_times(
    gradient: Array, memory: Sequence[tuple[Array, Array, float]], slopes: Array, weights: Array
) -> Array:
    """The L-BFGS two-loop recursion, with ``_precondition`` as the initial inverse Hessian."""
    residual, alphas = gradient.copy(), []
    for step, change, curvature in reversed(memory):
        alphas.append(np.vdot(step, residual) / curvature)
        residual -= alphas[-1] * change
    direction = _precondition(residual, slopes, (weights[:, :-1] ** 2).sum(axis=1))
    for (step, change, curvature), alpha in zip(memory, reversed(alphas), strict=True):
        direction += (alpha - np.vdot(change, direction) / curvature) * step
    return direction


def _precondition(gradient: Array, slopes: Array, variances: Array) -> Array:
    """Solve with the approximate Hessian, whose 2 x 2 blocks are made positive definite."""
    # Entries ij and ji share the block [[h_ij, 1], [1, h_ji]].
    h, square = np.outer(slopes, variances), gradient[:, :-1]
    min_eigenvalue = (h + h.T - np.sqrt((h - h.T) ** 2 + 4)) / 2
    h += (MIN_CURVATURE - min_eigenvalue).clip(0)
    solved = (h.T * square - square.T) / (h * h.T - 1)
    np.fill_diagonal(solved, square.diagonal() / SCALE_CURVATURE)
    return np.column_stack([solved, gradient[:, -1] / slopes.clip(MIN_CURVATURE)])


@dataclass(frozen=True)
class Clusters:
    """ICASSO's clusters of component estimates.

    Attributes
    ----------
    members : ndarray of shape (estimates,)
        The cluster of each estimate.
    centrotypes, stability : ndarray of shape (clusters,)
        The index of each cluster's most central estimate, and its quality index Iq.
    r_index : float
        Lower is better. Clusters of a single estimate are left out, and have stability zero.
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
    indicators = one_hot(members, n_clusters)
    counts = indicators.sum(axis=0)
    totals = indicators.T @ similarity @ indicators
    within = safe_divide(totals.diagonal() - counts, counts * (counts - 1), np.nan)
    outside = (totals.sum(axis=1) - totals.diagonal()) / (counts * (size - counts))
    between = totals / np.outer(counts, counts)
    np.fill_diagonal(between, 0)
    scatter = ((1 - within) / (1 - between.max(axis=1)))[counts > 1]
    centrotypes = (similarity @ indicators * indicators).argmax(axis=0)
    return Clusters(members, centrotypes, np.nan_to_num(within - outside), float(scatter.mean()))


def icasso(white: Array, restarts: int, seed: int) -> tuple[Array, Array, float]:
    """Run Infomax on bootstrap samples of voxels, and cluster the estimates.

    The centrotypes come from different samples, so they only initialise a final fit to all voxels.

    Parameters
    ----------
    white : ndarray of shape (components, voxels)
    restarts : int
        With 1, only the final fit is run, and the stability and R-index are NaN.
    seed : int

    Returns
    -------
    unmixing : ndarray of shape (components, components)
    stability : ndarray of shape (components,)
    r_index : float
    """
    size, n_voxels = white.shape
    rng = np.random.default_rng(seed)
    if restarts == 1:
        unmixing = infomax(white, random_rotation(size, rng), TOLERANCE / np.sqrt(n_voxels))
        return unmixing, np.full(size, np.nan), np.nan
    n_drawn, runs = min(n_voxels, VOXELS_PER_COMPONENT * size), []
    for _ in range(restarts):
        drawn, counts = np.unique(rng.integers(n_voxels, size=n_drawn), return_counts=True)
        sample, whitener = whiten(white.take(drawn, axis=1), counts)
        start = random_rotation(size, rng)
        runs.append(infomax(sample, start, TOLERANCE / np.sqrt(n_drawn), counts) @ whitener)
    # As the maps are white, sources correlate as their unmixing rows do.
    estimates = _unit_rows(np.vstack(runs))
    clusters = cluster_estimates(np.abs(estimates @ estimates.T), size)
    centrotypes = estimates[clusters.centrotypes]
    left, _, right = np.linalg.svd(centrotypes)
    unmixing = infomax(white, left @ right, TOLERANCE / np.sqrt(n_voxels))
    matched = match_maps(_unit_rows(unmixing) @ centrotypes.T)
    return unmixing, np.where(matched >= 0, clusters.stability[matched], 0.0), clusters.r_index


def match_maps(correlations: Array) -> Array:
    """Each row's column in the best one-to-one matching, or -1 if they correlate too weakly."""
    from scipy.optimize import linear_sum_assignment

    strength = np.nan_to_num(np.abs(correlations))
    strength[strength < MIN_MATCH_CORRELATION] = 0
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
