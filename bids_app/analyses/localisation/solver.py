"""Each feature's association with the target, as a statistic that can be permuted.

The largest of many statistics is far more sensitive to unequal noise than any one of them. So rows
are first brought to equal noise, which needs no label, and the slope is then divided by its
sandwich standard error. Either alone leaves up to 20% of false positives when a small group is
noisy.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bids_app.core.arrays import Array, encode_labels, gen_slices, one_hot, ranks, reciprocal
from bids_app.core.samples import Target

VALUES_AT_ONCE = 2**18
#: A row's noise is shrunk towards the average, as if this many further features had shown that.
PRIOR_FEATURES = 10
#: No row counts as quieter than this share of the average standard deviation.
LEAST_NOISE = 0.25
#: What is left of a column below this share of its length is float32's rounding.
ROUNDING = 1e-4


@dataclass(frozen=True)
class Nuisance:
    """What a test holds constant.

    Attributes
    ----------
    strata : array of shape (rows,)
        Labels are permuted only within these, and each has a mean of its own.
    covariates : array of shape (rows, k)
        Of unit length, and without NaN.
    """

    strata: Array
    covariates: Array

    def residuals(self, values: Array, weights: Array | None = None) -> Array:
        """Weighted least-squares residuals of ``(rows, columns)``, times the ``weights``."""
        codes = encode_labels(self.strata)
        weights = np.ones(len(codes)) if weights is None else weights
        lengths = np.sqrt(np.bincount(codes, weights**2))
        entries = (weights * reciprocal(lengths)[codes]).astype(np.float32)
        means = sparse.csr_array((entries, (np.arange(len(codes)), codes)))
        design = self.covariates * weights[:, None]
        vectors, sizes, _ = np.linalg.svd(design - means @ (means.T @ design), full_matrices=False)
        basis = vectors[:, sizes > ROUNDING].astype(np.float32)
        left = np.multiply(values, weights[:, None], dtype=np.float32, order="C")
        for columns in gen_slices(left.shape[1], VALUES_AT_ONCE // len(left)):
            part = left[:, columns]
            before = _sums_of_squares(part)
            part -= means @ (means.T @ part)
            if basis.size:
                part -= basis @ (basis.T @ part)
            part *= _sums_of_squares(part) > ROUNDING**2 * before
        return left

    def equalised(self, values: Array) -> Array:
        """The residuals of centred features ``(rows, columns)``, with equal noise in every row.

        A row that lacks the features is all zero, and stays so.
        """
        present = values.any(axis=1)
        squares = np.square(self.residuals(values, present.astype(float)))
        precision = reciprocal(squares.mean(axis=0)).astype(np.float32)
        n_features = np.count_nonzero(precision)
        noise = np.sqrt((squares @ precision + PRIOR_FEATURES) / (n_features + PRIOR_FEATURES))
        del squares
        return self.residuals(values, present / noise.clip(LEAST_NOISE).astype(float))

    @property
    def share_of_freedom(self) -> float:
        """The residuals' degrees of freedom, as a share of the rows."""
        used = len(np.unique(self.strata)) + self.covariates.shape[1] + 1
        return max(len(self.strata) - used, 1) / len(self.strata)


def _sums_of_squares(values: Array) -> Array:
    return np.einsum("ij,ij->j", values, values)


def code_labels(target: Target, labels: Array) -> Array:
    """Labels ``(rows,)`` as regressors ``(rows, contrasts)``: a number's ranks, the second of two
    classes, or each of more classes against the rest."""
    if target.numeric:
        return ranks(labels)[:, None] - (len(labels) - 1) / 2
    members = one_hot(labels, target.n_scores)
    return members[:, 1:] if target.n_scores == 2 else members


def robust_t(regressors: Array, features: Array, nuisance: Nuisance) -> tuple[Array, Array]:
    """The t of each feature's slope on each regressor, with a sandwich standard error.

    Parameters
    ----------
    regressors : array of shape (n, rows)
    features : array of shape (rows, columns)
        From ``Nuisance.equalised``.

    Returns
    -------
    first : array of shape (columns,)
        The t of the first regressor.
    largest : array of shape (n,)
        Each regressor's largest absolute t.
    """
    y = nuisance.residuals(regressors.T)
    y = np.ascontiguousarray((y * reciprocal(np.sqrt(_sums_of_squares(y)))).T, np.float32)
    squares = y * y
    cubes, fourth = 2 * squares * y, (squares * squares).sum(axis=1, keepdims=True)
    first, largest = np.empty(features.shape[1], np.float32), np.zeros(len(y), np.float32)
    for columns in gen_slices(features.shape[1], VALUES_AT_ONCE // len(y)):
        x = features[:, columns]
        x = x * reciprocal(np.abs(x).max(axis=0)).astype(np.float32)
        # The variance is the sum over rows of y² (x - slope y)², multiplied out.
        slopes, variance = y @ x, squares @ (x * x)
        variance *= np.float32(1 + ROUNDING)  # So that a perfect fit has a finite t.
        t = slopes * fourth
        t -= cubes @ x
        t *= slopes
        variance += t
        variance.clip(1e-30, np.inf, out=variance)  # NumPy is far quicker with both bounds.
        np.sqrt(variance, out=variance)
        np.divide(slopes, variance, out=t)
        first[columns] = t[0]
        np.maximum(largest, np.abs(t, out=t).max(axis=1), out=largest)
    scale = np.float32(nuisance.share_of_freedom**0.5)
    return first * scale, largest * scale


def unit_slopes(regressor: Array, features: Array, units: Array) -> Array:
    """Each unit's share ``(units, columns)`` of the features' slopes on a regressor ``(rows,)``,
    both being residuals. ``units`` numbers the rows' from 0. Columns have unit length."""
    weights = regressor * (np.abs(regressor) > ROUNDING * np.abs(regressor).max())
    slopes = sparse.csr_array((weights, (units, np.arange(len(units))))) @ features
    slopes *= reciprocal(np.abs(slopes).max(axis=0))
    return slopes * reciprocal(np.sqrt(_sums_of_squares(slopes))).astype(np.float32)


def flipped_t(signs: Array, slopes: Array) -> tuple[Array, Array]:
    """As ``robust_t``, for the one-sample t of ``unit_slopes`` under ``signs`` ``(n, units)``.
    Units that say nothing of the slope do not count."""
    n, largest = int(slopes.any(axis=1).sum()), np.zeros(len(signs), np.float32)
    first = np.empty(slopes.shape[1], np.float32)
    for columns in gen_slices(slopes.shape[1], VALUES_AT_ONCE // len(signs)):
        sums = signs @ slopes[:, columns]
        first[columns] = sums[0]
        np.maximum(largest, np.abs(sums).max(axis=1), out=largest)

    def t(sums: Array) -> Array:
        return sums * np.sqrt(max(n - 1, 0) / (n - sums**2).clip(ROUNDING))

    return t(first), t(largest)


def network_means(networks: Array, pairs: tuple[Array, ...], used: Array) -> tuple[Array, Array]:
    """The pairs of networks ``(2, n)`` that ``used`` edges join, and a sparse matrix ``(edges, n)``
    that averages each pair's edges. ``networks`` numbers each region's, with -1 for none."""
    ends = np.sort(networks[np.array(pairs)], axis=0)
    edges = np.flatnonzero(used & (ends[0] >= 0))
    joined, codes, counts = np.unique(
        ends[:, edges], axis=1, return_inverse=True, return_counts=True
    )
    entries = (1 / counts[codes.ravel()]).astype(np.float32), (edges, codes.ravel())
    return joined, sparse.csr_array(entries, shape=(len(used), len(counts)))
