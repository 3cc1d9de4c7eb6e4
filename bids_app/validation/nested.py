"""Nested cross-validation: learners that calibrate, shrink or tune others in the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
import scipy

from bids_app.core.arrays import Array, safe_divide, softmax
from bids_app.core.findings import Findings, MetricsSection
from bids_app.core.learning import Fitted, Learner, Prediction, Step
from bids_app.core.samples import Samples
from bids_app.features.preparation import Centre, RemoveCovariates
from bids_app.models.calibration import LEAST_SHRINKAGE, fit_calibration_slope
from bids_app.models.covariates import is_adjusted
from bids_app.models.thresholds import fit_thresholds
from bids_app.validation.cross_validation import Problem, pool_scores, score_fold
from bids_app.validation.metrics import Scores, compute_metrics
from bids_app.validation.pipeline import Pipeline, compress
from bids_app.validation.splits import INNER_FOLDS, ResamplingPlan, Split


@runtime_checkable
class FitsSubsets(Protocol):
    """A learner that fits all inner folds in one go, without a copy of the features for each."""

    def score_subsets(self, samples: Samples, labels: Array, subsets: Array) -> Array:
        """Scores ``(subsets, rows, n_scores)`` of every row, from a fit to each subset's rows,
        centred on those alone. ``subsets`` are flags ``(subsets, rows)``."""


def inner_scores(
    learner: Learner, plan: ResamplingPlan, train: Samples, permuted_labels: Array
) -> Scores:
    """Cross-validated scores of the training rows, for each row of ``permuted_labels``."""
    return _inner_scores_of_each([learner], plan, train, permuted_labels)[0]


def _inner_scores_of_each(
    learners: Sequence[Learner], plan: ResamplingPlan, train: Samples, permuted_labels: Array
) -> list[Scores]:
    """``inner_scores`` of several learners, which share each fold's prepared rows."""
    if len(np.unique(train.table["unit"])) < 2:
        train = replace(train, table={**train.table, "unit": np.arange(len(train))})
    problem = Problem(
        train, permuted_labels[0], refitted_pipeline(learners[0], train), plan.inner()
    )
    at_once = [learner for learner in learners if isinstance(learner, FitsSubsets)]
    if len(at_once) == len(learners) and len(permuted_labels) == 1 and _has_plain_folds(problem):
        return [_scores_in_one_go(learner, problem) for learner in at_once]
    by_split = []
    for split in problem.splits:
        (rows, test), labels = _prepare(problem, split), permuted_labels[:, split.train]
        by_split.append([score_fold(one, rows, labels, test, False) for one in learners])
    return [pool_scores(problem.splits, own, len(train))[0] for own in zip(*by_split, strict=True)]


def _prepare(problem: Problem, split: Split) -> tuple[Samples, Samples]:
    """The rows of ``Problem.prepare``. Complete features that need only centring are copied once,
    where the steps would copy them three times."""
    samples = problem.samples
    if is_adjusted(samples) or any(block.kind != "matrix" for block in samples.blocks.values()):
        return problem.prepare(split)[1:]
    train, test = samples.matrix[split.train], samples.matrix[split.test]
    # From the first row, so that a constant column becomes exactly zero even in float32.
    first = train[0].copy()
    train -= first
    mean = np.full(len(train), 1 / len(train), train.dtype) @ train
    train -= mean
    test -= first + mean
    return samples.with_matrix(split.train, train), samples.with_matrix(split.test, test)


def _has_plain_folds(problem: Problem) -> bool:
    """Whether the features need only centring, and no training set lacks a class."""
    counts = (len(np.unique(problem.labels[split.train])) for split in problem.splits)
    return not is_adjusted(problem.samples) and min(counts) >= problem.target.n_scores


def _scores_in_one_go(learner: FitsSubsets, problem: Problem) -> Scores:
    samples, labels, splits, target = (
        problem.samples,
        problem.labels,
        problem.splits,
        problem.target,
    )
    subsets = np.array([np.isin(np.arange(len(labels)), split.train) for split in splits])
    parts = []
    for split, scores in zip(splits, learner.score_subsets(samples, labels, subsets), strict=True):
        held_out, of_train = scores[None, split.test], labels[None, split.train]
        parts.append(
            Scores.from_regression(held_out, of_train) if target.numeric else Scores(held_out)
        )
    return pool_scores(splits, parts, len(labels))[0]


def refitted_pipeline(learner: Learner, train: Samples) -> Pipeline:
    """The pipeline for a part of the prepared training rows."""
    # Removed again, or a held-out row would still have had a part in the covariates' slopes.
    refitted: list[Step] = [Centre()]
    if is_adjusted(train):
        refitted.append(RemoveCovariates(train.adjusted_for))
    steps = {name: refitted if b.kind == "matrix" else [] for name, b in train.blocks.items()}
    return Pipeline(steps, learner)


@dataclass(frozen=True)
class Rescaled(Learner):
    """Rescales a learner's scores by how it does on held-out training rows. Neither the AUC nor r
    depends on that scale, so permutations skip the inner loop."""

    inner: Learner
    plan: ResamplingPlan

    rotation_invariant = True
    closed_form = True

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        return self.inner.score_permutations(train, permuted_labels, test)

    def _held_out(self, train: Samples, labels: Array) -> Scores:
        compressed = compress(train, refitted_pipeline(self.inner, train))
        return inner_scores(self.inner, self.plan, compressed, labels[None])[0]

    def cost(self, n_samples: int, n_features: int) -> float:
        return self.inner.cost(n_samples, n_features)

    def members(self) -> Sequence[Learner]:
        return [self, *self.inner.members()]

    def weights(self, fitted: Fitted) -> Array | None:
        return self.inner.weights(fitted)

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        return self.inner.explain(fitted, folds, train, labels)


@dataclass(frozen=True)
class Calibrated(Rescaled):
    """Adds probabilities and thresholds to a classifier. The scores stay as they are."""

    def fit(self, train: Samples, labels: Array) -> Fitted:
        scores = self._held_out(train, labels).values
        fitted, slope = self.inner.fit(train, labels), fit_calibration_slope(scores, labels)
        thresholds = fit_thresholds(scores, labels, train)
        return replace(fitted, params={**fitted.params, "slope": slope, **thresholds})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        prediction = self.inner.predict(fitted, samples)
        probabilities = softmax(fitted.params["slope"] * prediction.scores)
        return replace(prediction, probabilities=probabilities, thresholds=fitted.thresholds)


@dataclass(frozen=True)
class Shrunk(Rescaled):
    """Draws predicted numbers towards the training mean, by the labels' slope on the held-out
    predictions. A model that chooses among many features fits noise, and without this would err
    by more than the mean does."""

    def fit(self, train: Samples, labels: Array) -> Fitted:
        scores = self._held_out(train, labels)
        predicted = scores.deviation
        observed = labels - scores.values[:, 0] + predicted
        slope = safe_divide(predicted @ observed, predicted @ predicted).clip(LEAST_SHRINKAGE, 1)
        fitted = self.inner.fit(train, labels)
        params = {"shrinkage": float(slope), "shrunk_towards": float(labels.mean())}
        error = np.sqrt(np.mean((observed - slope * predicted) ** 2))
        params["margin"] = float(scipy.special.stdtrit(max(len(labels) - 2, 1), 0.975) * error)
        return replace(fitted, params={**fitted.params, **params})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        prediction, mean = (
            self.inner.predict(fitted, samples),
            fitted.params.get("shrunk_towards", 0),
        )
        scores, columns = mean + _shrinkage(fitted) * (prediction.scores - mean), prediction.columns
        if "lower" in columns and (margin := fitted.params.get("margin")):
            # The model's own interval does not know that its features were chosen.
            columns = {**columns, "lower": scores[:, 0] - margin, "upper": scores[:, 0] + margin}
        return replace(prediction, scores=scores, columns=columns)

    def weights(self, fitted: Fitted) -> Array | None:
        weights = self.inner.weights(fitted)
        return None if weights is None else _shrinkage(fitted) * weights

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        findings = self.inner.explain(fitted, folds, train, labels)
        findings.record(Shrinkage(_shrinkage(fitted)))
        return findings


def _shrinkage(fitted: Fitted) -> float:
    """A model that was saved without a factor predicts as it did."""
    return fitted.params.get("shrinkage", 1.0)


@dataclass(frozen=True)
class Tuned(Learner):
    """Picks the candidate with the best inner AUC or R², the first of equals. ``choices`` name
    the candidates."""

    candidates: Sequence[Learner]
    choices: Sequence[str]
    plan: ResamplingPlan

    rotation_invariant = True

    def _best(self, train: Samples, permuted_labels: Array) -> Array:
        criterion, results = "r2" if self.target.numeric else "auc", []
        candidates = [one.among(self.candidates) for one in self.candidates]
        for scores in _inner_scores_of_each(candidates, self.plan, train, permuted_labels):
            results.append(compute_metrics(self.target, permuted_labels, scores)[criterion])
        return np.nan_to_num(results).round(9).argmax(axis=0)

    def _chosen(self, fitted: Fitted) -> Learner:
        return self.candidates[self.choices.index(fitted.params["choice"])]

    def fit(self, train: Samples, labels: Array) -> Fitted:
        best = int(self._best(train, labels[None])[0])
        fitted = self.candidates[best].fit(train, labels)
        return replace(fitted, params={**fitted.params, "choice": self.choices[best]})

    def predict(self, fitted: Fitted, samples: Samples) -> Prediction:
        return self._chosen(fitted).predict(fitted, samples)

    def score_permutations(self, train: Samples, permuted_labels: Array, test: Samples) -> Array:
        best = self._best(train, permuted_labels)
        scores = np.empty((len(permuted_labels), len(test), self.target.n_scores))
        for number in np.unique(best):
            candidate, won = self.candidates[number], best == number
            scores[won] = candidate.score_permutations(train, permuted_labels[won], test)
        return scores

    def cost(self, n_samples: int, n_features: int) -> float:
        return INNER_FOLDS * sum(learner.cost(n_samples, n_features) for learner in self.candidates)

    def members(self) -> Sequence[Learner]:
        return [self, *(member for learner in self.candidates for member in learner.members())]

    def weights(self, fitted: Fitted) -> Array | None:
        return self._chosen(fitted).weights(fitted)

    def explain(
        self, fitted: Fitted, folds: Sequence[Fitted], train: Samples, labels: Array
    ) -> Findings:
        findings = self._chosen(fitted).explain(fitted, folds, train, labels)
        chosen = [fold.params["choice"] for fold in folds]
        counts = {choice: chosen.count(choice) for choice in self.choices}
        findings.record(Tuning(fitted.params["choice"], counts))
        return findings


@dataclass(frozen=True)
class Tuning(MetricsSection):
    """The final model's choice, and how many folds made each choice."""

    key = "tuning"
    final: str
    folds: dict[str, int]


@dataclass(frozen=True)
class Shrinkage(MetricsSection):
    """What the final model's departures from the training mean were multiplied by."""

    key = "shrinkage"
    factor: float
