"""The one cross-validation loop. Tuning and calibration are this loop on the training rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np

from bids_app.core.arrays import Array, one_hot
from bids_app.core.learning import Fitted, Learner, Prediction
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.progress import track
from bids_app.core.samples import Samples, Target
from bids_app.validation.pipeline import Pipeline
from bids_app.validation.plan import Plan, Split
from bids_app.validation.pooling import score_numbers, with_score


@dataclass(frozen=True)
class Problem:
    """Samples with their labels, what to fit on them, and how to validate it."""

    samples: Samples
    labels: Array
    pipeline: Pipeline
    plan: Plan

    @property
    def target(self) -> Target:
        return self.pipeline.learner.target

    @cached_property
    def splits(self) -> list[Split]:
        return self.plan.splits(self.samples.table)

    @property
    def first_repeat(self) -> list[Split]:
        return [split for split in self.splits if split.repeat == 0]

    def labellings(self, numbers: Sequence[int]) -> Array:
        return self.plan.labellings(self.samples.table, self.labels, numbers)


@dataclass(frozen=True)
class Task:
    """Work on one split: the observed model, scores for some labellings, or both.

    ``keep`` returns the transformed rows, to serve later tasks as ``prepared``. Without
    ``standard``, a number's scores lack the standard score, which only r needs.
    """

    split: Split
    observed: bool = True
    labellings: slice | None = None
    keep: bool = False
    standard: bool = True


@dataclass(frozen=True)
class Fold:
    """What a task gave. ``model`` is the fitted pipeline without its arrays.

    ``scores`` is ``(labellings, test rows, k)``, as ``metrics.measure`` takes them.
    """

    split: Split
    prediction: Prediction | None = None
    model: Fitted | None = None
    scores: Array | None = None
    prepared: tuple[Samples, Samples] | None = None


@dataclass(frozen=True)
class _Shared:
    problem: Problem
    labellings: Array | None
    prepared: dict[tuple[int, int], tuple[Samples, Samples]] = field(default_factory=dict)


def run_folds(
    problem: Problem,
    tasks: Sequence[Task],
    labellings: Array | None = None,
    workers: Workers = SERIAL,
    prepared: Iterable[Fold] = (),
    what: str = "",
) -> Iterator[Fold]:
    """Run the tasks, in order. Steps are fitted once a task, or not at all if ``prepared``."""
    ready = {(f.split.repeat, f.split.fold): f.prepared for f in prepared if f.prepared}
    folds = workers.map(_run_task, _Shared(problem, labellings, ready), tasks)
    return track(folds, len(tasks), what)


def _run_task(shared: _Shared, task: Task) -> Fold:
    problem, split = shared.problem, task.split
    pipeline, learner = problem.pipeline, problem.pipeline.learner
    steps = Fitted()
    if not task.observed and (ready := shared.prepared.get((split.repeat, split.fold))):
        train, test = ready
    else:
        steps, train = pipeline.fit_steps(problem.samples.take(split.train))
        test = pipeline.transform(steps, problem.samples.take(split.test))
    prediction = model = scores = None
    if task.observed:
        fitted = learner.fit(train, problem.labels[split.train])
        prediction = learner.predict(fitted, test)
        if problem.target.numeric:
            prediction = with_score(prediction, learner, fitted, train, problem.labels[split.train])
        model = Fitted(parts={"steps": steps, "learner": fitted}).without_arrays()
    if task.labellings is not None and shared.labellings is not None:
        score = score_numbers if problem.target.numeric and task.standard else _score
        scores = score(learner, train, shared.labellings[task.labellings][:, split.train], test)
    return Fold(split, prediction, model, scores, (train, test) if task.keep else None)


def _score(learner: Learner, train: Samples, labellings: Array, test: Samples) -> Array:
    target = learner.target
    if target.numeric:
        return with_baseline(learner.score_labellings(train, labellings, test), labellings)
    # A permutation may leave a small class out of a training set. That fold then abstains.
    complete = one_hot(labellings, target.n_scores).sum(axis=1).min(axis=1) > 0
    scores = np.zeros((len(labellings), len(test), target.n_scores))
    if complete.any():
        scores[complete] = learner.score_labellings(train, labellings[complete], test)
    return scores


def with_baseline(predicted: Array, training_labels: Array) -> Array:
    """Predicted numbers ``(..., rows, 1)`` beside the training mean, ``(..., rows, 2)``."""
    baseline = training_labels.mean(axis=-1)[..., None, None]
    return np.concatenate(np.broadcast_arrays(predicted, baseline), axis=-1)


def pooled_scores(folds: Iterable[Fold], n_rows: int) -> Iterator[Array]:
    """For each repeat, its folds' scores in the order of the rows, ``(labellings, rows, k)``.

    Several tasks of one split follow each other, each with the next labellings.
    """
    scored = ((fold.split, fold.scores) for fold in folds if fold.scores is not None)
    for _, repeat in groupby(scored, key=lambda pair: pair[0].repeat):
        pooled = None
        for _, group in groupby(repeat, key=lambda pair: pair[0].fold):
            splits, parts = zip(*group, strict=True)
            scores = np.concatenate(parts)
            if pooled is None:
                pooled = np.zeros((len(scores), n_rows, scores.shape[2]))
            pooled[:, splits[0].test] = scores
        if pooled is not None:
            yield pooled


def held_out_scores(problem: Problem, labellings: Array, workers: Workers = SERIAL) -> Array:
    """The first repeat's held-out scores for each labelling, ``(labellings, rows, k)``."""
    tasks = [Task(s, False, slice(None), standard=False) for s in problem.first_repeat]
    folds = run_folds(problem, tasks, labellings, workers)
    return next(pooled_scores(folds, len(problem.samples)))


def held_out_predictions(problem: Problem) -> list[tuple[Split, Prediction]]:
    """The first repeat's predictions for the observed labels, its folds fitted together."""
    splits, learner = problem.first_repeat, problem.pipeline.learner
    folds = run_folds(problem, [Task(split, False, keep=True) for split in splits])
    trains, tests = zip(*(fold.prepared for fold in folds if fold.prepared), strict=True)
    models = learner.fit_each(trains, [problem.labels[split.train] for split in splits])
    return list(zip(splits, map(learner.predict, models, tests), strict=True))
