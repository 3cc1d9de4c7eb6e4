"""Logistic regression with an l2 penalty, as a learner."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.findings import Findings, ResultTable
from bids_app.core.learning import Fitted, LinearLearner
from bids_app.core.samples import RANK_TOLERANCE, Samples
from bids_app.models.calibration import signal_fraction
from bids_app.models.logistic.solver import solve_logistic

#: The table of coefficients lists this many features for each class.
MAX_LISTED = 100


@dataclass(frozen=True)
class Logistic(LinearLearner):
    """Logistic regression with balanced class weights; multinomial for three classes or more."""

    logistic_c: float = 1.0

    rotation_invariant: ClassVar[bool] = True
    tunable: ClassVar[tuple[str, ...]] = ("logistic_c",)

    def fit(self, train: Samples, labels: Array) -> Fitted:
        components, to_dual = _principal_components(train)
        (weights,), (intercept,) = self._solve(components, train.gram, labels[None])
        weights = train.matrix.T @ (to_dual @ weights)
        return Fitted(arrays={"weights": weights, "intercept": intercept})

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        components, to_dual = _principal_components(train)
        weights, intercepts = self._solve(components, train.gram, permuted_labels)
        return test.kernel(train) @ to_dual @ weights + intercepts[:, None]

    def cost(self, n_samples: int, n_features: int) -> float:
        return 3e5 + 10.0 * (self.target.n_scores - 1) * n_samples * min(n_samples, n_features)

    def _solve(self, components: Array, gram: Array, label_sets: Array) -> tuple[Array, Array]:
        """Weights ``(L, components, classes)`` and intercepts ``(L, classes)``."""
        n_classes = self.target.n_scores
        weights, intercepts = solve_logistic(components, label_sets, n_classes, self.logistic_c)
        pairs = zip(intercepts, label_sets, strict=True)
        return weights, np.array([_shrink_intercepts(own, gram, labels) for own, labels in pairs])

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        weights, deviations = fitted.arrays["weights"], train.matrix.std(axis=0, ddof=1)
        log_odds = (weights[:, 1:] - weights[:, :1]) * deviations[:, None]
        reference, *others = self.target.classes
        rows = [
            {
                "class": name,
                "reference": reference,
                "feature": train.feature_name(int(feature)),
                "log_odds_ratio": column[feature],
                "odds_ratio": np.exp(column[feature]),
            }
            for name, column in zip(others, log_odds.T, strict=True)
            for feature in np.argsort(-np.abs(column), kind="stable")[:MAX_LISTED]
        ]
        description = (
            f"The final regression's largest coefficients, at most {MAX_LISTED} for each class. "
            "They are penalised, so they have no intervals or p values. The predicted "
            "probabilities are recalibrated afterwards, and do not follow these odds ratios."
        )
        meanings = {
            "class": "The class whose odds against the reference class are given.",
            "log_odds_ratio": "The change in the log odds for one standard deviation of the "
            "feature, with the other features held fixed.",
            "odds_ratio": "The exponential of the log odds ratio.",
        }
        return Findings(tables={"coefficients": ResultTable(rows, description, meanings)})


def _shrink_intercepts(intercepts: Array, gram: Array, labels: Array) -> Array:
    """Intercepts ``(classes,)`` that do not favour the larger class; see ``signal_fraction``.

    Classes are taken in pairs, as the middle one of three may equal the mean of the other two.
    """
    differences = np.subtract.outer(intercepts, intercepts)
    for first, second in combinations(range(len(intercepts)), 2):
        rows = np.flatnonzero((labels == first) | (labels == second))
        (fraction,) = signal_fraction(gram[np.ix_(rows, rows)], labels[None, rows] == first)
        differences[[first, second], [second, first]] *= fraction
    return differences.mean(axis=1)


def _principal_components(train: Samples) -> tuple[Array, Array]:
    """The rows' principal components, and the map from weights on them to dual coefficients.

    Both are ``(samples, rank)``. An l2 penalty gives the same model on the components as on the
    features, which may be a thousand times as many.
    """
    variances, vectors = np.linalg.eigh(train.gram)
    kept = variances > RANK_TOLERANCE * variances[-1]
    lengths = np.sqrt(variances[kept])
    return vectors[:, kept] * lengths, vectors[:, kept] / lengths
