"""Does the brain's held-out score go with the target among subjects who are alike in a table?

The difference between two AUCs or correlations makes a poor test of that: it is quadratic in the
effect, and so has half the z. This is the generalised covariance measure (Shah and Peters, 2020).
"""

from math import erfc

import numpy as np

from bids_app.core.arrays import Array, encode_labels, one_hot, safe_divide
from bids_app.core.findings import Estimate
from bids_app.core.samples import Target
from bids_app.models.covariates import standardisation
from bids_app.validation.intervals import SMALLEST_P, shared_training_inflation

#: A wider table is held constant by as many principal components as this share of the units.
MAX_SHARE_OF_UNITS = 0.25


def partial_association(
    target: Target,
    labels: Array,
    brain: Array,
    table: Array,
    units: Array,
    n_folds: int | None,
    baseline: Array | None = None,
) -> Estimate:
    """The partial correlation of the brain's score with the target, and its one-sided p.

    Parameters
    ----------
    labels, units : array of shape (rows,)
    brain : array of shape (repeats, rows, n_scores)
        The held-out scores of the brain's model.
    table : array of shape (rows, columns)
        What is held constant, with NaN for missing values.
    n_folds : int or None
        The folds of each repeat, or None if the rows trained no model.
    baseline : array like ``brain``, optional
        The held-out scores of the table's model, of which a cubic is held constant too.
    """
    units = encode_labels(units)
    n_units = units.max() + 1
    known = _held_constant(baseline, table, int(MAX_SHARE_OF_UNITS * n_units))
    if target.numeric:
        responses = labels[:, None]
    else:
        responses, brain = (
            one_hot(labels, target.n_scores),
            brain - brain.mean(axis=-1, keepdims=True),
        )
    unexplained, by_repeat = (values - known @ (known.T @ values) for values in (responses, brain))
    residuals = [unexplained, by_repeat.mean(axis=0)]
    norms = np.linalg.norm(residuals, axis=(1, 2))
    if (freedom := n_units - known.shape[1]) < 3:
        return Estimate(np.nan)
    if (norms < 1e-6 * np.array([responses.std(), brain.std()]) * np.sqrt(len(labels))).any():
        return Estimate(0.0, p=1.0)  # Only rounding is left of one of them.
    products = np.bincount(units, (residuals[0] * residuals[1]).sum(axis=1))
    inflation = 1.0 if n_folds is None else shared_training_inflation(by_repeat, n_folds)
    deviation = np.sqrt(inflation * n_units**2 / freedom * products.var())
    z = safe_divide(products.sum(), deviation)
    p = max(erfc(z / 2**0.5) / 2, SMALLEST_P)
    return Estimate(float(safe_divide(products.sum(), norms.prod())), p=p)


def with_gain_p(gain: Estimate, p: float | None) -> Estimate:
    """A gain with the p of ``partial_association``. Information that the combined model turned into
    no gain is no added value."""
    return Estimate(gain.value, gain.ci, p if p is None or gain.value > 0 else max(p, 0.5))


def _held_constant(baseline: Array | None, table: Array, most: int) -> Array:
    """An orthonormal basis ``(rows, k)``: a constant, the table, and a cubic in its own score."""
    columns = principal_components(table)[:, :most]
    if baseline is not None:
        score = principal_components(baseline.mean(axis=0))
        columns = principal_components(np.hstack([columns, score, score**2, score**3]))
    return np.hstack([np.full((len(table), 1), len(table) ** -0.5), columns])


def principal_components(values: Array) -> Array:
    """Those of the standardised columns, of unit length and the largest first. NaN is the mean."""
    centre, scale = standardisation(values)
    vectors, lengths, _ = np.linalg.svd(np.nan_to_num(values - centre) * scale, full_matrices=False)
    return vectors[:, lengths > 1e-5]
