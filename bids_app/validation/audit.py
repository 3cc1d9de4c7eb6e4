"""What confounders predict by themselves, what the brain adds, and which of them to flag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array, chunks, one_hot, ratio, softmax
from bids_app.core.columns import Edges
from bids_app.core.samples import Block, Table, Target
from bids_app.models.calibration import balanced_weights
from bids_app.models.covariates import encode
from bids_app.validation.confounding import MIN_ROWS, is_known, ranks
from bids_app.validation.intervals import HeldOut, Z
from bids_app.validation.plan import Split
from bids_app.validation.pooling import standard_scores

#: The ridge penalty on standardised confounders, in rows: enough for rare categories, no more.
PENALTY = 1.0
MIN_SHARE = 0.05
#: A confounder is flagged if it is related to the target and the predictions depend on it, both at
#: ``ALPHA``. The second test is weak where the relation is strong, so a strong one is enough:
#: by metric, pairs of the largest p and the least score of the confounder alone.
ALPHA = 0.05
STRONG = {"auc": ((0.005, 0.6), (ALPHA, 0.9)), "r": ((0.005, 0.2), (ALPHA, 0.7))}


@dataclass(frozen=True)
class Verdict:
    """A confounder's own cross-validated AUC or r, and the p of its two tests; NaN if untested."""

    metric: str
    alone: float
    p_target: float
    p_partial: float

    @property
    def drives_predictions(self) -> bool:
        return self.p_partial <= ALPHA

    @property
    def flagged(self) -> bool:
        strong = any(self.p_target <= p and self.alone >= least for p, least in STRONG[self.metric])
        return strong or (self.p_target <= ALPHA and self.drives_predictions)


def predict_from_confounders(
    target: Target, labels: Array, confounders: Mapping[str, Array], splits: Sequence[Split]
) -> Array:
    """Held-out scores ``(2 + confounders, repeats, rows, k)``, as ``metrics.measure`` takes them:
    from all confounders together; the same, shrunk by the share that chance would give in the
    training rows (James and Stein); then from each alone.

    Classes get a linear discriminant's log odds at equal priors, and a number gets least squares.
    """
    designs = [_design(values) for values in confounders.values()]
    design, widths = np.hstack(designs), [one.shape[1] for one in designs]
    owners = np.repeat(np.arange(len(designs)), widths)
    uses = np.vstack([np.ones((2, len(owners))), one_hot(owners, len(designs)).T])
    scores = np.zeros((len(uses), splits[-1].repeat + 1, len(labels), len(target.classes) or 3))
    for split in splits:
        known = np.isfinite(design[split.train])
        centre = ratio(design[split.train].sum(axis=0, where=known), known.sum(axis=0))
        x = np.where(np.isfinite(design), design - centre, 0)
        spread = x[split.train].std(axis=0)
        x *= np.where(spread > 1e-9 * np.abs(centre), ratio(np.ones(1), spread), 0)
        train, test, y = x[split.train], x[split.test], labels[split.train]
        if target.numeric:
            towards = train.T @ (y - y.mean())[:, None] / len(y)
            shares = 1 / (y.var() or 1.0)
        else:
            members = one_hot(y, target.n_scores)
            means = ratio(members.T @ train, members.sum(axis=0)[:, None])
            middle, shares = balanced_weights(members) @ train, members.mean(axis=0)
            train, test, towards = train - members @ means, test - middle, (means - middle).T
        scatter = (train.T @ train + PENALTY * np.eye(len(owners))) / len(y)
        apart = np.linalg.solve(scatter * (owners[:, None] == owners), towards)
        weights = uses[..., None] * apart
        weights[0] = np.linalg.solve(scatter, towards)
        explained = len(y) * np.sum(weights[0] * towards * shares)
        chance = np.count_nonzero(spread) * max(1, target.n_scores - 1)
        weights[1] = weights[0] * max(MIN_SHARE, 1 - chance / max(explained, 1e-12))
        own = test @ weights
        if target.numeric:
            standard = standard_scores(own, train @ weights, y)
            own = np.concatenate([y.mean() + own * [1, 0], standard], axis=-1)
        else:
            own -= (weights * towards).sum(axis=1, keepdims=True) / 2
        scores[:, split.repeat, split.test] = own
    return scores.round(12)  # Rounding noise would break the ties of an uninformative confounder.


def _design(values: Array) -> Array:
    categories = None if values.dtype.kind == "f" else sorted(set(values.tolist()) - {""})
    return encode({"unit": values, "own": values}, {"own": categories})


def as_held_out(target: Target, scores: Array) -> list[HeldOut]:
    """One predictor's part ``(repeats, rows, k)`` of ``predict_from_confounders``."""
    return [HeldOut(one, None if target.numeric else softmax(one)) for one in scores]


def with_brain(target: Target, confounders: Array, brain: HeldOut) -> HeldOut:
    """Both predictors' evidence added up. Nothing is fitted to the held-out scores, as those of
    one fold have seen the labels of the others."""
    if target.numeric:
        gain = brain.scores[:, :1] - brain.scores[:, 1:2]
        return HeldOut(confounders[:, :2] + gain * [1, 0], None)
    assert brain.probabilities is not None
    return HeldOut(confounders + np.log(brain.probabilities.clip(1e-12)), None)


def missing_data(blocks: Mapping[str, Block]) -> Table:
    """Each row's share of missing features, and which blocks it lacks altogether."""
    shares = {name: missing_share(block) for name, block in blocks.items()}
    lacking = np.array(list(shares.values())).T == 1
    return {
        "missing_data": np.mean(list(shares.values()), axis=0),
        "missing_conditions": np.array([row.tobytes().hex() for row in lacking]),
    }


def missing_share(block: Block) -> Array:
    values = block.values
    if block.kind == "covariance":
        values = np.diagonal(values, axis1=1, axis2=2)
    elif values.dtype.kind != "f":
        return np.zeros(len(values))
    return np.array([np.count_nonzero(np.isnan(row)) / row.size for row in values])


def motion_in_edges(block: Block, motion: Array) -> dict[str, float]:
    """How each edge's correlation goes with head motion over the rows (QC-FC; Ciric et al., 2017):
    the median size, the share with p < 0.05, and its rank correlation with the edge's length."""
    edges, rows = block.columns, np.flatnonzero(is_known(motion))
    assert isinstance(edges, Edges)
    first, second = edges.pairs
    sums = np.zeros((6, len(edges)))
    for part in chunks(len(rows), 32):
        values = block.values[rows[part]][:, first, second]
        known, x = np.isfinite(values), motion[rows[part]] - motion[rows].mean()
        values, powers = np.where(known, values, 0).astype(float), x ** np.arange(3)[:, None]
        sums += np.vstack([powers @ known, powers[:2] @ values, (values**2).sum(axis=0)])
    n, (x, xx, y, xy, yy) = sums[0], ratio(sums[1:], sums[0])
    variances = (xx - x**2) * (yy - y**2)
    if not (used := (n >= MIN_ROWS) & (variances > 1e-18)).any():
        return {}
    r = ((xy - x * y)[used] / np.sqrt(variances[used])).clip(-0.999999, 0.999999)
    found = {
        "median_absolute_r": float(np.median(np.abs(r))),
        "share_significant": float(np.mean(np.abs(np.arctanh(r)) * np.sqrt(n[used] - 3) > Z)),
    }
    if edges.coordinates is not None:
        ends = edges.coordinates.astype(float)
        lengths = np.linalg.norm(ends[first] - ends[second], axis=1)[used]
        if np.ptp(lengths) > 0 and np.ptp(r) > 0:
            found["distance_r"] = float(np.corrcoef(ranks(lengths), ranks(r))[0, 1])
    return found
