"""A problem's held-out predictions, with intervals and a permutation test."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array, gen_slices
from bids_app.core.findings import Metrics
from bids_app.core.learning import FittedPipeline, Prediction
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.samples import Samples
from bids_app.validation.association import ranked_scores, studentised_correlation
from bids_app.validation.cross_validation import (
    Fold,
    Problem,
    Task,
    pool_scores,
    run_folds,
    scores_by_repeat,
)
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_metrics
from bids_app.validation.metrics import TESTED_METRICS, Scores, compute_metrics, ranking_metric
from bids_app.validation.permutation import (
    STATISTIC,
    NullDistribution,
    choose_n_permutations,
    permutation_test,
)
from bids_app.validation.pipeline import compress
from bids_app.validation.splits import Split

#: Transformed folds are kept for later permutations while they hold fewer values than this.
KEPT_VALUES = 2e8
PERMUTATIONS_PER_TASK = 50


@dataclass(frozen=True)
class Evaluation:
    """The result of cross-validation, or of a test set.

    Attributes
    ----------
    metrics : dict of Estimate
        By the metric's name.
    splits, predictions, models : sequences of one length
        Each fold's rows, its prediction of the held-out ones, and its model without the arrays. A
        test set has one split and no model.
    scores : Scores of shape (repeats, rows, n_scores)
        The folds' predictions, pooled.
    null : NullDistribution
        The tested metrics, and the ``STATISTIC`` that gives them all their one p. Empty if no
        permutation was run.
    """

    metrics: Metrics
    splits: Sequence[Split]
    predictions: Sequence[Prediction]
    scores: Scores
    null: NullDistribution
    models: Sequence[FittedPipeline] = ()

    @property
    def n_repeats(self) -> int:
        return len(self.scores.values)

    @property
    def n_folds(self) -> int | None:
        """The folds of each repeat; None for a test set."""
        return self.splits[-1].fold + 1 if len(self.splits) > 1 else None

    @property
    def chance(self) -> dict[str, float]:
        """Each tested metric's mean under the permutations; empty without any.

        It need not be 0.5 or 0: what the permutations keep in place, such as site, may predict.
        """
        permuted = {name: values[1:] for name, values in self.null.statistics.items()}
        return {
            name: float(np.nanmean(values))
            for name, values in permuted.items()
            if name in TESTED_METRICS and np.isfinite(values).any()
        }


@dataclass(frozen=True)
class Outcome:
    """A problem that has been cross-validated, and then fitted on all its rows.

    ``prepared`` is those rows as the learner of the ``final`` model saw them.
    """

    problem: Problem
    cv: Evaluation
    final: FittedPipeline
    prepared: Samples
    workers: Workers

    def final_features(self) -> list[Array]:
        """For each fold, the final model's number of each of its features, or -1 if it has none."""
        match = self.problem.pipeline.match_features
        return [match(model, self.final, self.prepared) for model in self.cv.models]


def validate_and_fit(
    problem: Problem,
    n_permutations: int | None,
    workers: Workers,
    progress: str,
    by_metric: bool = False,
) -> Outcome:
    cv = cross_validate(problem, n_permutations, workers, progress, by_metric)
    final, prepared = problem.pipeline.fit(problem.samples, problem.labels)
    return Outcome(problem, cv, final, prepared, workers)


def cross_validate(
    problem: Problem,
    n_permutations: int | None = None,
    workers: Workers = SERIAL,
    progress: str = "",
    by_metric: bool = False,
) -> Evaluation:
    """Cross-validate a problem, and test it by permutation; ``None`` takes the default number.

    A model with a closed form is permuted over all repeats. Any other is permuted over the first
    repeat, against that repeat's statistic, and stops as soon as p is known to be large.
    ``by_metric`` gives each metric a test of its own, for time series, which are shifted.
    """
    n_permutations = choose_n_permutations(n_permutations, problem.permutation_cost)
    problem = replace(problem, samples=compress(problem.samples, problem.pipeline))
    samples, sequential = problem.samples, not problem.has_closed_form
    permuted_splits = problem.first_repeat if sequential else problem.splits
    can_keep = len(permuted_splits) * len(samples) * samples.n_features < KEPT_VALUES
    workers = workers_for_folds(problem, workers)
    folds: list[Fold] = []

    def remember(results: Iterable[Fold]) -> Iterator[Fold]:
        for fold in results:
            folds.append(replace(fold, scores=None))  # The permutations' scores are large.
            yield fold

    def statistics_of(batch: range) -> dict[str, Array]:
        labels = problem.permuted_labels(batch)
        if batch.start == 0:  # It shares each fold's steps with the observed model.
            keep = can_keep and batch.stop <= n_permutations
            tasks = [Task(split, True, slice(None), keep) for split in permuted_splits]
            tasks += [Task(split) for split in problem.splits[len(permuted_splits) :]]
            results = remember(run_folds(problem, tasks, labels, workers, progress=progress))
        else:
            parts = list(gen_slices(len(batch), PERMUTATIONS_PER_TASK if can_keep else len(batch)))
            tasks = [Task(split, False, part) for split in permuted_splits for part in parts]
            results = run_folds(problem, tasks, labels, workers, folds)
        repeats = scores_by_repeat(results, len(samples))
        return permutation_statistics(problem, labels, repeats, by_metric=by_metric)

    def observed_scores() -> list[Array]:
        return [problem.labels, *(fold.prediction.scores for fold in folds if fold.prediction)]

    null = NullDistribution(sequential=sequential)
    if n_permutations:
        null = permutation_test(
            statistics_of,
            n_permutations,
            sequential=sequential,
            workers=workers,
            fingerprint=observed_scores,
            progress=progress,
        )
    else:
        tasks = [Task(split) for split in problem.splits]
        folds += run_folds(problem, tasks, workers=workers, progress=progress)
    predictions = [fold.prediction for fold in folds if fold.prediction]
    models = [fold.model for fold in folds if fold.model]
    return replace(with_null(evaluate_folds(problem, predictions), null), models=models)


def evaluate_part(problem: Problem, whole: Evaluation, part: str) -> Evaluation:
    """The cross-validation of one of the models that a learner combines, without p values."""
    predictions = [prediction.parts[part] for prediction in whole.predictions]
    scores = _pooled(problem, predictions)
    metrics = _metrics(problem, scores, SHARED_TRAINING)
    return replace(whole, metrics=metrics, predictions=predictions, scores=scores)


def evaluate_folds(problem: Problem, predictions: Sequence[Prediction]) -> Evaluation:
    """Score the predictions of each of a problem's splits, without a test."""
    scores = _pooled(problem, predictions)
    metrics = _metrics(problem, scores, SHARED_TRAINING)
    return Evaluation(metrics, problem.splits, predictions, scores, NullDistribution())


def _pooled(problem: Problem, predictions: Sequence[Prediction]) -> Scores:
    parts = [
        _as_scores(problem, prediction, problem.labels[split.train])
        for split, prediction in zip(problem.splits, predictions, strict=True)
    ]
    return pool_scores(problem.splits, parts, len(problem.samples))


def evaluate_test_set(
    problem: Problem, prediction: Prediction, training_labels: Array, n_permutations: int | None
) -> Evaluation:
    """Score a fixed model's predictions of a problem's rows, none of which it was trained on."""
    scores = _as_scores(problem, replace(prediction, columns={}), training_labels)[None]
    null = NullDistribution()
    if n_permutations := choose_n_permutations(n_permutations):
        null = permutation_test(
            lambda batch: permutation_statistics(problem, problem.permuted_labels(batch), [scores]),
            n_permutations,
        )
    rows = np.arange(len(problem.samples))
    split = Split(0, 0, train=rows[:0], test=rows)
    metrics = _metrics(problem, scores, 1.0)
    return with_null(Evaluation(metrics, [split], [prediction], scores, null), null)


def with_null(evaluation: Evaluation, null: NullDistribution) -> Evaluation:
    """The evaluation with the p of a permutation test on each metric that was permuted."""
    metrics = dict(evaluation.metrics)
    for name, statistics in null.statistics.items():
        if name != STATISTIC and np.isfinite(statistics[0]):
            p = null.p_value(STATISTIC if STATISTIC in null.statistics else name)
            metrics[name] = replace(metrics[name], p=p)
    return replace(evaluation, metrics=metrics, null=null)


def permutation_statistics(
    problem: Problem, permuted_labels: Array, repeats: Iterable[Scores], by_metric: bool = False
) -> dict[str, Array]:
    """Each tested metric's mean over the repeats, and the ``STATISTIC`` of their mean scores.

    ``permuted_labels`` is ``(permutations, rows)``, and each repeat's scores have those
    permutations, or a single one, on axis 0. Every result is ``(permutations,)``.
    """
    target, table = problem.target, problem.samples.table
    measured, summed = [], np.zeros(1)
    for scores in repeats:
        ranked = replace(scores, probabilities=None)
        measured.append(compute_metrics(target, permuted_labels, ranked, sites=table.get("site")))
        summed = summed + ranked_scores(scores)
    statistics = {
        name: np.mean([metrics[name] for metrics in measured], axis=0)
        for name in measured[0]
        if name in TESTED_METRICS
    }
    if by_metric:
        return statistics
    strata = problem.plan.exchangeability(table, problem.labels).strata
    tested = studentised_correlation(target, permuted_labels, summed, strata, table["unit"])
    return statistics | {STATISTIC: tested}


def ranking_statistics(
    problem: Problem, permuted_labels: Array, scores: Scores
) -> dict[str, Array]:
    """Of ``permutation_statistics``, only the AUC or r and the ``STATISTIC``."""
    statistics = permutation_statistics(problem, permuted_labels, [scores])
    return {name: statistics[name] for name in (ranking_metric(problem.target), STATISTIC)}


def _as_scores(problem: Problem, prediction: Prediction, training_labels: Array) -> Scores:
    if not problem.target.numeric:
        own = None if prediction.predicted is None else prediction.predicted[:, None]
        return Scores(prediction.scores, prediction.probabilities, predicted=own)
    score = prediction.columns.get("score")
    standardised = None if score is None else score[:, None]
    return Scores.from_regression(prediction.scores, training_labels, standardised)


def _metrics(problem: Problem, scores: Scores, inflation: float) -> Metrics:
    return bootstrap_metrics(
        problem.target, problem.labels, scores, problem.samples.table, inflation, problem.plan.seed
    )


def workers_for_folds(problem: Problem, workers: Workers) -> Workers:
    """As many workers as have room for a copy of the rows, their transforms, and the Gram matrix
    with its factors."""
    size = sum(block.values.nbytes for block in problem.samples.blocks.values())
    return workers.fitting(3 * size + 40 * len(problem.samples) ** 2, "Cross-validation", size)
