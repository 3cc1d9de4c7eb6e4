"""The one cross-validation loop. Tuning and calibration are this loop on the training rows.

``run_folds`` takes a pipeline through it, and ``cross_predict`` any function of a split.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from bids_app.core.arrays import Array, gen_slices, one_hot, safe_divide
from bids_app.core.learning import Fitted, FittedPipeline, FittedSteps, Learner, Prediction
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.progress import track
from bids_app.core.samples import Samples, Target
from bids_app.validation.metrics import Scores
from bids_app.validation.pipeline import Pipeline
from bids_app.validation.splits import ResamplingPlan, Split

#: Folds are fitted together while they hold fewer values than this.
VALUES_AT_ONCE = 10**7


@dataclass(frozen=True)
class Problem:
    """Samples with their labels ``(samples,)``, what to fit on them, and how to validate it."""

    samples: Samples
    labels: Array
    pipeline: Pipeline
    plan: ResamplingPlan

    @property
    def target(self) -> Target:
        return self.pipeline.learner.target

    @cached_property
    def splits(self) -> list[Split]:
        return self.plan.splits(self.samples.table)

    @property
    def first_repeat(self) -> list[Split]:
        return [split for split in self.splits if split.repeat == 0]

    @property
    def has_closed_form(self) -> bool:
        return all(learner.closed_form for learner in self.pipeline.learner.members())

    @property
    def permutation_cost(self) -> float:
        """Rough nanoseconds for one permutation of the first repeat; zero with a closed form."""
        if self.has_closed_form:
            return 0.0
        per_fold = self.pipeline.learner.cost(len(self.samples), self.samples.n_features)
        return len(self.first_repeat) * per_fold

    def permuted_labels(self, numbers: Sequence[int]) -> Array:
        """The labels under these permutations, ``(len(numbers), samples)``."""
        return self.plan.permuted_labels(self.samples.table, self.labels, numbers)

    def take(self, rows: Array) -> "Problem":
        return replace(self, samples=self.samples.take(rows), labels=self.labels[rows])

    def prepare(self, split: Split) -> tuple[FittedSteps, Samples, Samples]:
        """The steps as fitted on a split's training rows, and both sets of rows transformed."""
        steps, train = self.pipeline.fit_steps(self.samples.take(split.train))
        return steps, train, self.pipeline.transform(steps, self.samples.take(split.test))


@dataclass(frozen=True)
class Task:
    """The work on one split.

    Attributes
    ----------
    fit_observed : bool
        Fit the observed labels, and return the model and its prediction.
    permutations : slice or None
        Which rows of the permuted labels to score.
    keep_prepared : bool
        Return the transformed rows, so that later tasks need not fit the steps again.
    standardise : bool
        For a number, also compute the standardised scores, which only r needs.
    """

    split: Split
    fit_observed: bool = True
    permutations: slice | None = None
    keep_prepared: bool = False
    standardise: bool = True


@dataclass(frozen=True)
class Fold:
    """What a task gave. ``model`` lacks its arrays; ``scores`` has the permutations on axis 0."""

    split: Split
    prediction: Prediction | None = None
    model: FittedPipeline | None = None
    scores: Scores | None = None
    prepared: tuple[Samples, Samples] | None = None


@dataclass(frozen=True)
class _Shared:
    problem: Problem
    permuted_labels: Array | None
    prepared: dict[tuple[int, int], tuple[Samples, Samples]] = field(default_factory=dict)


def run_folds(
    problem: Problem,
    tasks: Sequence[Task],
    permuted_labels: Array | None = None,
    workers: Workers = SERIAL,
    earlier: Iterable[Fold] = (),
    progress: str = "",
) -> Iterator[Fold]:
    """Run the tasks, in order. Steps are not fitted again where an ``earlier`` fold kept them."""
    prepared = {(f.split.repeat, f.split.fold): f.prepared for f in earlier if f.prepared}
    folds = workers.map(_run_task, _Shared(problem, permuted_labels, prepared), tasks)
    return track(folds, len(tasks), progress)


def _run_task(shared: _Shared, task: Task) -> Fold:
    problem, split = shared.problem, task.split
    learner, labels = problem.pipeline.learner, problem.labels[split.train]
    steps: FittedSteps = {}
    if not task.fit_observed and (kept := shared.prepared.get((split.repeat, split.fold))):
        train, test = kept
    else:
        steps, train, test = problem.prepare(split)
    prediction = model = scores = None
    if task.fit_observed:
        fitted = learner.fit(train, labels)
        prediction = with_score(*predict_fold(learner, fitted, train, test), labels)
        model = FittedPipeline(steps, fitted).without_arrays()
    if task.permutations is not None and shared.permuted_labels is not None:
        permuted = shared.permuted_labels[task.permutations][:, split.train]
        scores = score_fold(learner, train, permuted, test, task.standardise)
    return Fold(split, prediction, model, scores, (train, test) if task.keep_prepared else None)


def predict_fold(
    learner: Learner, fitted: Fitted, train: Samples, test: Samples
) -> tuple[Prediction, Array | None]:
    """The test rows' prediction, and for a number the training rows' scores ``(train, 1)``."""
    of_train = learner.predict(fitted, train).scores if learner.target.numeric else None
    return learner.predict(fitted, test), of_train


def with_score(prediction: Prediction, of_train: Array | None, labels: Array) -> Prediction:
    """For a number, add the column ``score``, by which folds are pooled."""
    if of_train is None:
        return prediction
    score = standardise_scores(prediction.scores, of_train, labels)[:, 0]
    return replace(prediction, columns={**prediction.columns, "score": score})


def score_fold(
    learner: Learner,
    train: Samples,
    permuted_labels: Array,
    test: Samples,
    standardise: bool = True,
) -> Scores:
    """Refit on each row of ``permuted_labels`` ``(permutations, train)``, and score ``test``."""
    with_train = learner.target.numeric and standardise
    score = learner.score_test_and_train if with_train else learner.score_permutations
    refit = partial(score, train, test=test)
    return refitted_scores(learner.target, refit, permuted_labels, len(test))


def refitted_scores(
    target: Target, refit: Callable[[Array], Array], permuted_labels: Array, n_test: int
) -> Scores:
    """The test rows' scores under each row of ``permuted_labels``. ``refit`` gives them, and for
    a number that is to be standardised, the training rows' after them."""
    if target.numeric:
        scores = refit(permuted_labels)
        of_test, of_train = scores[:, :n_test], scores[:, n_test:]
        if not of_train.size:
            return Scores.from_regression(of_test, permuted_labels)
        standardised = standardise_scores(of_test, of_train, permuted_labels)
        return Scores.from_regression(of_test, permuted_labels, standardised)
    # A permutation may leave a small class out of a training set. That fold then abstains.
    complete = one_hot(permuted_labels, target.n_scores).sum(axis=1).min(axis=1) > 0
    values = np.zeros((len(permuted_labels), n_test, target.n_scores))
    if complete.any():
        values[complete] = refit(permuted_labels[complete])
    return Scores(values)


def standardise_scores(of_test: Array, of_train: Array, labels: Array) -> Array:
    """Rescale predictions ``(..., rows, 1)`` so that folds can be pooled.

    The training rows' predictions get mean zero and the spread of their ``labels`` ``(..., rows)``.
    Without that, a fold that holds out a subject who disagrees with the rest finds more signal,
    shrinks less, and so errs by more. On noise, with 20 subjects, the pooled r is then -0.2.
    """
    spread = of_train.std(axis=-2, keepdims=True)
    label_spread = labels.std(axis=-1)[..., None, None]
    gain = safe_divide(label_spread, np.where(spread > 1e-9 * label_spread, spread, 0))
    return (of_test - of_train.mean(axis=-2, keepdims=True)) * gain


def pool(splits: Sequence[Split], parts: Sequence[Array], n_rows: int) -> Array:
    """Put each split's ``(..., test rows, k)`` in its place in ``(repeats, ..., rows, k)``.

    A row that a repeat never holds out is zero.
    """
    *leading, _, width = parts[0].shape
    pooled = np.zeros((splits[-1].repeat + 1, *leading, n_rows, width))
    for split, part in zip(splits, parts, strict=True):
        pooled[split.repeat][..., split.test, :] = part
    return pooled


def pool_scores(splits: Sequence[Split], parts: Sequence[Scores], n_rows: int) -> Scores:
    return Scores.combine(partial(pool, splits, n_rows=n_rows), parts)


def cross_predict(
    predict: Callable[[Split], Scores],
    splits: Sequence[Split],
    n_rows: int,
    workers: Workers = SERIAL,
    progress: str = "",
) -> Scores:
    """Pool the scores that ``predict`` gives each split's test rows. Repeats become axis 0."""
    parts = track(workers.map(operator.call, predict, splits), len(splits), progress)
    return pool_scores(splits, list(parts), n_rows)


def scores_by_repeat(folds: Iterable[Fold], n_rows: int) -> Iterator[Scores]:
    """Each repeat's pooled scores, with the permutations on axis 0.

    Several tasks of one split must follow each other, each with the next permutations.
    """
    scored = ((fold.split, fold.scores) for fold in folds if fold.scores is not None)
    for _, repeat in groupby(scored, key=lambda pair: pair[0].repeat):
        splits, parts = [], []
        for _, tasks in groupby(repeat, key=lambda pair: pair[0].fold):
            (split, *_), scores = zip(*tasks, strict=True)
            splits.append(replace(split, repeat=0))
            parts.append(Scores.combine(np.concatenate, scores))
        yield pool_scores(splits, parts, n_rows)[0]


def held_out_scores(
    problem: Problem, permuted_labels: Array, workers: Workers = SERIAL, standardise: bool = False
) -> Scores:
    """The first repeat's held-out scores for each row of ``permuted_labels``."""
    tasks = [
        Task(split, fit_observed=False, permutations=slice(None), standardise=standardise)
        for split in problem.first_repeat
    ]
    folds = run_folds(problem, tasks, permuted_labels, workers)
    return next(scores_by_repeat(folds, len(problem.samples)))


def held_out_probabilities(problem: Problem) -> Array:
    """The first repeat's probabilities ``(rows, classes)``. Small folds are fitted together."""
    splits, learner, samples = problem.first_repeat, problem.pipeline.learner, problem.samples
    probabilities: list[Array] = []
    for part in gen_slices(len(splits), VALUES_AT_ONCE // (len(samples) * samples.n_features)):
        _, trains, tests = zip(*map(problem.prepare, splits[part]), strict=True)
        models = learner.fit_each(trains, [problem.labels[split.train] for split in splits[part]])
        probabilities += [np.asarray(p.probabilities) for p in map(learner.predict, models, tests)]
    return pool(splits, probabilities, len(samples))[0]
