"""Sweeps of the graphical lasso by columns (Friedman, Hastie and Tibshirani 2008).

Each column's lasso is solved on its active set by one small linear system, so a few sweeps
suffice however strongly the variables correlate. That wins on large, sparse graphs.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from bids_app.core.arrays import Array

MAX_SWEEPS = 40
MAX_SOLVES_PER_COLUMN = 30
#: At most this many edges join a column at once; most of the others would leave again.
NEWCOMERS = 20


def column_sweeps(covariance: Array, rho: float | Array, fitted: Array) -> Iterator[Array]:
    """Improve a feasible ``fitted`` covariance in place, and yield each sweep's precision rows.

    The sweeps end early if the graph is so dense that whole-matrix steps are cheaper.
    """
    size = len(covariance)
    rhos, densest = np.broadcast_to(rho, covariance.shape), (40 * size**2) ** (1 / 3)
    signs, precision = np.zeros((size, size)), np.diag(1 / covariance.diagonal())
    for _ in range(MAX_SWEEPS):
        edges = 0
        for node in range(size):
            edges += _update(
                node, covariance[node], rhos[node], fitted, signs[node], precision[node]
            )
            if edges > densest * (node + 10):
                return
        yield precision


def _update(node: int, own: Array, rho: Array, fitted: Array, signs: Array, row: Array) -> int:
    """Refit one column, with its ``signs`` and its ``row`` of the precision. Gives its edges."""
    for _ in range(MAX_SOLVES_PER_COLUMN):
        active = signs.nonzero()[0]
        neighbours, assumed = fitted.take(active, 0), signs[active]
        slopes = target = own[active] - rho[active] * assumed
        if len(active):
            slopes = lapack.dposv(neighbours.take(active, 1).T, target, 1, 1)[1]
        left = own - slopes @ neighbours
        left[node] = 0
        excess = np.abs(left) - rho
        excess[active] = 0
        joining = (excess > 0).nonzero()[0]
        excess = excess[joining]
        if len(joining) > NEWCOMERS:
            joining = joining[excess.argpartition(-NEWCOMERS)[-NEWCOMERS:]]
        signs[active[slopes * assumed < 0]] = 0
        signs[joining] = np.sign(left[joining])
        # A rough solution serves until the next sweep, if clipping it leaves the matrix definite.
        unexplained = own[node] - slopes @ target
        if unexplained > 0 and excess @ excess <= 0.1 * unexplained**2:
            fitted[node] = fitted[:, node] = own - np.minimum(np.maximum(left, -rho), rho)
            row.fill(0)
            row[active], row[node] = slopes / -unexplained, 1 / unexplained
            break
    return len(active)
