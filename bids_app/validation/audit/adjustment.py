"""The AUC or r that remains among subjects who are alike in some confounders.

A confounder is one value for each row: floats with NaN, or strings with "" for missing.
"""

from collections.abc import Sequence

import numpy as np

from bids_app.core.arrays import Array, dummies, one_hot, safe_divide
from bids_app.core.findings import Estimate
from bids_app.core.samples import Target
from bids_app.validation.added_value import partial_association, principal_components
from bids_app.validation.audit.solver import is_known, rank_splines
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_estimate, resampling_weights
from bids_app.validation.metrics import Scores, compute_metrics, ranking_metric

#: Confounders get splines while their terms are fewer than this share of the rows.
MAX_SHARE_OF_ROWS = 0.25
#: Confounders that leave less of the target's variance than this cannot be told from it.
LEAST_UNEXPLAINED = 0.01


def confounder_terms(confounders: Sequence[Array]) -> Array:
    """An orthonormal basis ``(rows, k)`` of a constant and smooth functions of the confounders.

    Numbers get cubic splines, or where the rows are too few, a parabola or a line.
    """
    for degree in (3, 2, 1):
        terms = np.hstack([_terms(values, degree) for values in confounders])
        basis = principal_components(terms)
        if basis.shape[1] <= MAX_SHARE_OF_ROWS * len(basis):
            break
    return np.hstack([np.full((len(basis), 1), len(basis) ** -0.5), basis])


def _terms(values: Array, degree: int) -> Array:
    if values.dtype.kind != "f":
        return dummies(values)
    known = is_known(values)
    terms = values[known, None] - np.median(values[known])
    terms = safe_divide(terms, np.abs(terms).max()) ** np.arange(1, min(degree, 2) + 1)
    if degree == 3:
        terms = np.hstack([terms[:, :1], rank_splines(values[known])])
    filled = np.zeros((len(values), terms.shape[1]))
    filled[known] = terms
    return np.column_stack([filled, ~known])


def is_separable(target: Target, labels: Array, terms: Array) -> bool:
    """Whether any rows that are alike in the confounders differ in the target."""
    coded = _coded(target, labels)
    unexplained = coded - terms @ (terms.T @ coded)
    return bool((unexplained.var(axis=0) > LEAST_UNEXPLAINED * coded.var(axis=0)).any())


def remaining_metric(
    target: Target, labels: Array, scores: Scores, terms: Array, weights: Array | None = None
) -> Array:
    """The adjusted metric ``(repeats, n)`` for ``n`` sets of row ``weights``, or for the rows.

    For a number it is the partial correlation. For classes, the scores are regressed on the
    confounders together with the class, and the confounders' part is taken out. The class is in
    the regression so that a true difference between the classes keeps its size.
    """
    weights = np.ones((1, len(labels))) if weights is None else weights
    values = scores.ranked.transpose(1, 0, 2)
    flat, coded, k = values.reshape(len(labels), -1), _coded(target, labels), terms.shape[1]
    if target.numeric:
        design, flat = terms, np.hstack([flat, coded])
    else:
        design = np.hstack([terms, coded / np.sqrt(len(labels))])
    # A trace of a penalty settles what a resample leaves open, in the confounders' favour.
    penalty = np.diag(np.where(np.arange(design.shape[1]) < k, 1e-9, 1e-5))
    metrics = []
    for row_weights in weights:
        weighted = design.T * row_weights
        slopes = np.linalg.solve(weighted @ design + penalty, weighted @ flat)
        rest = flat - terms @ slopes[:k]
        if target.numeric:
            products = (rest.T * row_weights) @ rest
            spreads = np.sqrt(products.diagonal())
            metrics.append(safe_divide(products[-1, :-1], spreads[:-1] * spreads[-1]))
        else:
            adjusted = Scores(rest.reshape(values.shape).transpose(1, 0, 2))
            metrics.append(
                compute_metrics(target, labels[None], adjusted, row_weights[None])["auc"]
            )
    return np.transpose(metrics)


def adjusted_estimate(
    target: Target,
    labels: Array,
    scores: Scores,
    terms: Array,
    units: Array,
    n_folds: int | None,
    seed: int,
) -> Estimate:
    """The remaining metric, with an interval that repeats the adjustment in each resample, and the
    p of the test of added value. ``n_folds`` is None if the rows trained no model."""
    metric = ranking_metric(target)
    if not is_separable(target, labels, terms):  # The data fit any value.
        return Estimate(0.0, (-1.0, 1.0)) if target.numeric else Estimate(0.5, (0.0, 1.0))
    values = remaining_metric(target, labels, scores, terms, resampling_weights(units, seed))
    inflation = SHARED_TRAINING if n_folds else 1.0
    estimate = bootstrap_estimate(metric, values, target, labels, units, inflation, scores)
    return Estimate(
        estimate.value, estimate.ci, adds_p(target, labels, scores, terms, units, n_folds)
    )


def adds_p(
    target: Target, labels: Array, scores: Scores, terms: Array, units: Array, n_folds: int | None
) -> float | None:
    """The p of the scores' association with the target, given the confounders."""
    return partial_association(target, labels, scores.ranked, terms, units, n_folds).p


def with_brain(target: Target, confounders: Scores, brain: Scores, terms: Array) -> Scores:
    """The confounders' scores, plus the part of the brain's that the confounders do not explain.

    No weights are fitted, as the held-out scores of one fold have seen the labels of the others.
    """
    if target.numeric:
        own = brain.deviation[..., None]
    else:
        assert brain.probabilities is not None
        own = np.log(brain.probabilities.clip(1e-12))
    added = confounders.values + own - terms @ (terms.T @ own)
    return Scores(added, training_mean=confounders.training_mean)


def _coded(target: Target, labels: Array) -> Array:
    coded = labels[:, None] if target.numeric else one_hot(labels, target.n_scores)[:, 1:]
    return coded - coded.mean(axis=0)
