"""The statistic of the permutation test: a studentised rank correlation of scores and labels.

Permuting r or the AUC tests whether the features are independent of the target. They are not where
only their noise goes with it, as motion does with symptoms, though nothing can then be predicted.
Dividing by a standard error that allows for unequal noise makes it a test of prediction (DiCiccio
and Romano, 2017). Ranks win back most of the power that this costs with a skewed target.
"""

from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array, encode_labels, one_hot, ranks, safe_divide
from bids_app.core.samples import Target
from bids_app.validation.metrics import Scores
from bids_app.validation.pipeline import contrast_scores

#: The weight of the scores' plain correlation, which orders permutations whose ranks tie. In a
#: small study many separate the classes perfectly, but seldom as widely as a real effect does.
TIE_BREAK = 1e-6
#: Values that centring has parted by less than this share of their range still tie.
ROUNDING = 1e-12


@dataclass(frozen=True)
class _Groups:
    """A partition of the rows, for sums along the last axis."""

    codes: Array
    sizes: Array

    @classmethod
    def of(cls, values: Array) -> "_Groups":
        codes = encode_labels(values)
        return cls(codes, np.bincount(codes))

    def sums(self, values: Array) -> Array:
        """From ``(..., rows)`` to ``(..., groups)``."""
        if len(self.sizes) == 1:
            return values.sum(axis=-1, keepdims=True)
        ordered = values[..., np.argsort(self.codes, kind="stable")]
        return np.add.reduceat(ordered, np.cumsum(self.sizes) - self.sizes, axis=-1)

    def centre(self, values: Array) -> Array:
        means = self.sums(values) / self.sizes
        return values - (means if len(self.sizes) == 1 else means[..., self.codes])


def ranked_scores(scores: Scores) -> Array:
    """The contrasts of ``Scores.ranked`` ``(n, rows, n_scores)``, as ``(k, n, rows)``."""
    return np.moveaxis(contrast_scores(scores.ranked.astype(float, copy=False)), -1, 0)


def studentised_correlation(
    target: Target, labels: Array, scores: Array, strata: Array, units: Array
) -> Array:
    """How surely the scores rise with the labels within strata, from -1 to 1.

    This is the t of the slope of the scores' ranks on the labels' ranks, with a sandwich standard
    error: the larger of those over units and over rows. It is given as ``t / sqrt(t² + rows)``,
    which has the same order, and is finite for a perfect fit. Constant scores or labels give 0.

    Parameters
    ----------
    labels : array of shape (n, rows)
    scores : array of shape (k, n, rows) or (k, 1, rows)
        From ``ranked_scores``, and averaged over the repeats.
    strata : array of shape (rows,)
        Labels are permuted only within these, so what lies between them is no evidence.
    units : array of shape (rows,)
        Rows of one unit are not independent.

    Returns
    -------
    array of shape (n,)
    """
    within, clusters = _Groups.of(strata), _Groups.of(units)
    # Ranked after centring, so that a site or a pair weighs by how far apart its members are.
    centred = within.centre(scores)
    x = within.centre(ranks(centred, ROUNDING))
    y = within.centre(_code_labels(target, labels, within))
    products, squares = (x * y).sum(axis=0), (y * y).sum(axis=0)
    total, label_spread = products.sum(axis=1), squares.sum(axis=1)
    residuals = products - safe_divide(total, label_spread)[:, None] * squares
    variance = (residuals**2).sum(axis=1)
    if len(clusters.sizes) < len(units):
        # Units can agree more than their rows allow: by luck, or as they share one order of trials.
        variance = np.maximum(variance, (clusters.sums(residuals) ** 2).sum(axis=1))
    statistic = safe_divide(total, np.sqrt(total**2 + len(units) * variance))
    spread = np.sqrt((centred**2).sum(axis=(0, 2)) * label_spread)
    plain = safe_divide((centred * y).sum(axis=(0, 2)), spread)
    # Scores that follow the strata alone leave only rounding, of which the quotient is anything.
    return np.where(np.abs(total) < 1e-9, 0, (1 - TIE_BREAK) * statistic) + TIE_BREAK * plain


def _code_labels(target: Target, labels: Array, strata: _Groups) -> Array:
    """What each score ``(k, n, rows)`` should rise with. Classes count alike, as in the AUC."""
    if target.numeric:
        return ranks(strata.centre(labels[None].astype(float)), ROUNDING)
    if target.n_scores == 2:
        return labels[None].astype(float)
    members = np.moveaxis(one_hot(labels, target.n_scores), -1, 0)
    weighted = safe_divide(members, members.mean(axis=-1, keepdims=True))
    return weighted - weighted.mean(axis=0)
