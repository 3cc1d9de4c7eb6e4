"""A scikit-learn estimator or pipeline, cloned for every fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone

from bids_app.core.arrays import Array, one_hot
from bids_app.core.findings import Findings
from bids_app.core.learning import Fitted, Learner, Prediction
from bids_app.core.samples import AS_GIVEN, Samples
from bids_app.models.scikit.report import EstimatorSummary

#: The lead of a class that the estimator predicts although another has the highest score.
MARGIN = 1e-9


@dataclass(frozen=True)
class GivenEstimator:
    """An unfitted ``model``, with the data in its user's terms.

    ``labels`` has each class as ``y`` had it, by its name. ``columns`` are those of ``X`` if that
    was a data frame.
    """

    model: Any
    labels: Mapping[str, Any]
    columns: Sequence[Any] | None = None


@dataclass(frozen=True)
class ScikitLearner(Learner):
    """A block of the kind ``AS_GIVEN`` has ``X`` as its ``shared``, and its rows' ``position``."""

    estimator: GivenEstimator

    predicts_numbers: ClassVar[bool] = True

    @property
    def calibrated(self) -> bool:  # type: ignore[override]
        return hasattr(self.estimator.model, "predict_proba")

    @property
    def _classes(self) -> Array:
        return np.array([self.estimator.labels.get(name, name) for name in self.target.classes])

    def _input(self, samples: Samples) -> Any:
        block, columns = next(iter(samples.blocks.values())), self.estimator.columns
        if block.kind == AS_GIVEN:
            return block.shared.take(block.per_row["position"], axis=0)
        values = samples.matrix.astype(float)  # A copy, as an estimator may work in place.
        return values if columns is None else pd.DataFrame(values, columns=columns)

    def fit(self, train: Samples, labels: Array) -> Fitted:
        model = clone(self.estimator.model)
        model.fit(self._input(train), labels if self.target.numeric else self._classes[labels])
        held = np.empty((), object)  # Among the arrays, so that the folds do not keep theirs.
        held[()] = model
        return Fitted(arrays={"model": held})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        model = fitted.arrays["model"].item()
        predicted = np.ravel(model.predict(self._input(samples)))
        if self.target.numeric:
            return Prediction(predicted.astype(float)[:, None])
        order = pd.Index(model.classes_).get_indexer(self._classes)
        winners = pd.Index(self._classes).get_indexer(predicted)
        probabilities = None
        if self.calibrated:
            probabilities = model.predict_proba(self._input(samples))[:, order].astype(float)
        if hasattr(model, "decision_function"):
            decisions = model.decision_function(self._input(samples)).reshape(len(samples), -1)
            scores = self.target.as_scores(decisions)[:, order]
        else:
            scores = one_hot(winners, len(order)) if probabilities is None else probabilities
        return Prediction(_led_by(scores.astype(float), winners), probabilities)

    def cost(self, n_samples: int, n_features: int) -> float:
        return 3e7 + 100.0 * n_samples * n_features

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        model = self.estimator.model
        description = " ".join(model.__repr__(N_CHAR_MAX=10_000).split())
        as_given = any(block.kind == AS_GIVEN for block in train.blocks.values())
        sentence = f"The estimator was {description}. It is not saved."
        return Findings(EstimatorSummary(description, as_given).as_metrics(), summary=[sentence])


def _led_by(scores: Array, winners: Array) -> Array:
    """Scores ``(rows, classes)`` in which the predicted class leads, as a tuned threshold or a vote
    may overrule them. Rows of two classes keep their order."""
    rows = np.flatnonzero(scores.argmax(axis=1) != winners)
    highest = scores[rows].max(axis=1)
    scores[rows, winners[rows]] = highest + MARGIN / (1 + highest - scores[rows, winners[rows]])
    return scores
