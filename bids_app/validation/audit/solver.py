"""Permutation tests of a confounder, and predictions of the target from confounders alone.

A confounder is one value for each row: floats with NaN, or strings with "" for missing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bids_app.core.arrays import (
    Array,
    dummies,
    encode_labels,
    gen_slices,
    one_hot,
    ranks,
    safe_divide,
    softmax,
)
from bids_app.core.samples import Target
from bids_app.models.calibration import balanced_weights
from bids_app.models.covariates import encode_design, standardisation
from bids_app.validation.cross_validation import cross_predict, standardise_scores
from bids_app.validation.exchangeability import varies_within
from bids_app.validation.metrics import Scores
from bids_app.validation.permutation import permutation_test
from bids_app.validation.splits import Split

PERMUTATIONS = 999
#: Rounds of swaps between the observed order and a conditional copy (Berrett et al., 2020).
SWAP_ROUNDS = 50
MIN_ROWS = 6
MIN_ROWS_FOR_CURVE = 40
#: In a test, a U-shape's variance counts for this much beside a trend's, which is more common.
CURVE_WEIGHT = 0.5
#: The ridge penalty on standardised confounders, in rows: enough for rare categories, no more.
PENALTY = 1.0
#: James-Stein shrinkage keeps at least this share of the weights.
MIN_SHARE = 0.05


def is_known(values: Array) -> Array:
    return np.isfinite(values) if values.dtype.kind == "f" else values != ""


def _uniform_ranks(values: Array) -> Array:
    """Ranks scaled to lie between 0 and 1."""
    return (ranks(values) + 0.5) / len(values)


def association_p(
    target: Target, labels: Array, confounder: Array, blocks: Array, rng: np.random.Generator
) -> float:
    """The p of the confounder's association with the target, permuting within ``blocks``."""
    known = is_known(confounder)
    if known.sum() < MIN_ROWS or not varies_within(blocks[known], confounder[known]):
        return np.nan
    y = labels[known]
    responses = _uniform_ranks(y)[:, None] if target.numeric else one_hot(y, target.n_scores)
    return _variance_p(responses, confounder[known], _shuffles(blocks[known], rng))


def partial_confounder_p(
    target: Target, labels: Array, scores: Array, confounder: Array, rng: np.random.Generator
) -> float:
    """Spisak's (2022) test that ``scores`` ``(rows, k)`` are independent of the confounder, given
    the target. Their R² is compared with that of copies of the confounder that keep its relation
    to the target. For classes, shuffling within each gives such copies exactly, with no model.
    """
    known = is_known(confounder)
    labels, confounder = labels[known], confounder[known]
    if len(labels) < MIN_ROWS or not (target.numeric or varies_within(labels, confounder)):
        return np.nan
    orders = _cpt_orders(labels, confounder, rng) if target.numeric else _shuffles(labels, rng)
    return _variance_p(scores[known], confounder, orders)


def _shuffles(blocks: Array, rng: np.random.Generator) -> Array:
    """Orders ``(1 + PERMUTATIONS, rows)`` that keep each row in its block; the first moves none."""
    numbers = encode_labels(blocks)
    shuffled = np.argsort(numbers + rng.random((PERMUTATIONS, len(numbers))), axis=1)
    places = np.argsort(np.argsort(numbers, kind="stable"))
    return np.vstack([np.arange(len(numbers)), shuffled[:, places]])


def _variance_p(responses: Array, confounder: Array, orders: Array) -> float:
    """The p of the variance in ``responses`` that the confounder explains: by a trend or a U-shape
    in its ranks, or by its categories' means."""
    centred, numeric = responses - responses.mean(axis=0), confounder.dtype.kind == "f"
    values = _trend_and_curve(confounder) if numeric else encode_labels(confounder)

    def explained_variance(batch: range) -> dict[str, Array]:
        if numeric:
            explained = ((values[:, orders[batch]] @ centred) ** 2).sum(axis=(0, 2))
        else:
            copies = values[orders[batch]]
            sizes = np.bincount(values)
            cells = (copies + len(sizes) * np.arange(len(copies))[:, None]).ravel()
            sums = (np.bincount(cells, np.tile(column, len(copies))) for column in centred.T)
            explained = sum(total.reshape(len(copies), -1) ** 2 @ (1 / sizes) for total in sums)
        return {"explained": explained / (explained.max() or 1.0)}  # Ties are judged on one scale.

    null = permutation_test(explained_variance, PERMUTATIONS, batch_size=len(orders))
    return null.p_value("explained")


def _trend_and_curve(values: Array) -> Array:
    """The ranks' linear and quadratic terms ``(2, rows)``, the second down-weighted."""
    basis, triangle = np.linalg.qr(_uniform_ranks(values)[:, None] ** np.arange(3))
    # Two distinct values have no curve.
    return basis.T[1:] * (np.abs(triangle.diagonal()[1:, None]) > 1e-9) * [[1], [CURVE_WEIGHT**0.5]]


def _cpt_orders(labels: Array, confounder: Array, rng: np.random.Generator) -> Array:
    """Row orders for the conditional permutation test (CPT), given a numeric target.

    Each round offers disjoint pairs of rows a swap, at the odds that a model of the confounder
    given the target assigns. The rounds lead backwards from the observed order to a hub, and from
    there forwards to each copy, which makes the copies and the observed order exchangeable.
    """
    n, basis = len(labels), rank_splines(labels)
    if confounder.dtype.kind == "f":
        values = _uniform_ranks(confounder)
        expected = basis @ np.linalg.lstsq(basis, values)[0]
        slopes = expected / max(float(np.var(values - expected)), 1e-6)

        def log_odds(first: Array, second: Array, held: Array, offered: Array) -> Array:
            return (slopes[first] - slopes[second])[:, None] * (values[offered] - values[held])
    else:
        numbers = encode_labels(confounder)
        logits = _multinomial_logits(basis, dummies(confounder))

        def log_odds(first: Array, second: Array, held: Array, offered: Array) -> Array:
            gaps, pair = logits[first] - logits[second], np.arange(len(first))[:, None]
            return gaps[pair, numbers[offered]] - gaps[pair, numbers[held]]

    def swapped(orders: Array, rounds: list[Array]) -> Array:
        for first, second in rounds:
            held, offered = orders[first], orders[second]
            chance = rng.random(held.shape, dtype=np.float32)
            swap = chance * (1 + np.exp(-log_odds(first, second, held, offered).clip(-50))) < 1
            change = (offered - held) * swap
            orders[first], orders[second] = held + change, offered - change
        return orders

    rounds = [rng.permutation(n)[: n // 2 * 2].reshape(2, -1) for _ in range(SWAP_ROUNDS)]
    hub = swapped(np.arange(n)[:, None], rounds[::-1])
    widths = [part.stop - part.start for part in gen_slices(PERMUTATIONS, 2**15 // n)]
    return np.vstack([np.arange(n), *(swapped(hub.repeat(w, axis=1), rounds).T for w in widths)])


def rank_splines(values: Array) -> Array:
    """An orthonormal basis of cubic splines in some values' ranks; more rows get more knots."""
    x = _uniform_ranks(values)[:, None]
    knots = np.linspace(0, 1, 2 + min(len(x) // 50, 5))[1:-1]
    terms = np.hstack([x ** np.arange(4 if len(x) >= 20 else 2), (x - knots).clip(0) ** 3])
    vectors, lengths, _ = np.linalg.svd(terms, full_matrices=False)
    return vectors[:, lengths > 1e-9 * lengths[0]]


def _multinomial_logits(basis: Array, indicators: Array) -> Array:
    """Multinomial logistic regression on an orthonormal basis, by Böhning's bound."""
    logits = np.tile(np.log(indicators.mean(axis=0)), (len(basis), 1))
    for _ in range(100):
        logits += 2 * basis @ (basis.T @ (indicators - softmax(logits)))
    return logits


class ConfounderScores(NamedTuple):
    """Held-out scores of the confounders' own models, each with the repeats on axis 0.

    ``shrunk`` is ``joint`` less the share that chance would give in the training rows (James and
    Stein). ``single`` has the scores of each confounder alone.
    """

    joint: Scores
    shrunk: Scores
    single: list[Scores]


def predict_from_confounders(
    target: Target, labels: Array, confounders: Mapping[str, Array], splits: Sequence[Split]
) -> ConfounderScores:
    """Classes get a linear discriminant's log odds at equal priors; a number gets least squares."""
    designs = [_design(values) for values in confounders.values()]
    owners = np.repeat(np.arange(len(designs)), [design.shape[1] for design in designs])
    uses = np.vstack([np.ones((2, len(owners))), one_hot(owners, len(designs)).T])
    predict = partial(_predict_fold, target, labels, np.hstack(designs), owners, uses)
    # Rounding noise would break the ties of an uninformative confounder.
    scores = cross_predict(predict, splits, len(labels)).map(lambda a: a.swapaxes(0, 1).round(12))
    joint, shrunk, *single = scores
    if not target.numeric:
        joint = replace(joint, probabilities=softmax(joint.values))
    return ConfounderScores(joint, shrunk, single)


def _predict_fold(
    target: Target, labels: Array, design: Array, owners: Array, uses: Array, split: Split
) -> Scores:
    """Score the joint, shrunk and single models, whose columns ``uses`` flags. ``owners`` gives
    each column's confounder."""
    centre, scale = standardisation(design[split.train])
    x = np.where(np.isfinite(design), design - centre, 0) * (scale * np.sqrt(len(split.train)))
    train, test, y = x[split.train], x[split.test], labels[split.train]
    if target.numeric:
        effects = train.T @ (y - y.mean())[:, None] / len(y)
        shares = 1 / (y.var() or 1.0)
    else:
        members = one_hot(y, target.n_scores)
        means = safe_divide(members.T @ train, members.sum(axis=0)[:, None])
        middle, shares = balanced_weights(members) @ train, members.mean(axis=0)
        train, test, effects = train - members @ means, test - middle, (means - middle).T
    scatter = (train.T @ train + PENALTY * np.eye(len(owners))) / len(y)
    weights = uses[..., None] * np.linalg.solve(scatter * (owners[:, None] == owners), effects)
    weights[0] = np.linalg.solve(scatter, effects)
    explained = len(y) * np.sum(weights[0] * effects * shares)
    chance = np.count_nonzero(scale) * max(1, target.n_scores - 1)
    weights[1] = weights[0] * max(MIN_SHARE, 1 - chance / max(explained, 1e-12))
    scores = test @ weights
    if target.numeric:
        standardised = standardise_scores(scores, train @ weights, y)
        return Scores.from_regression(y.mean() + scores, y, standardised)
    return Scores(scores - (weights * effects).sum(axis=1, keepdims=True) / 2)


def _design(values: Array) -> Array:
    """A category's indicators, or a number and, for a U-shape, its distance from the middle."""
    if values.dtype.kind != "f":
        categories = sorted(set(values.tolist()) - {""})
        return encode_design({"unit": values, "confounder": values}, {"confounder": categories})
    known = values[is_known(values)]
    if len(known) < MIN_ROWS_FOR_CURVE:
        return values[:, None]
    return np.column_stack([values, np.abs(values - np.median(known))])
