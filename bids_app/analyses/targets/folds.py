"""Cross-validation and permutation tests of many targets, on folds that are prepared once.

A fold's steps see no label, so they are fitted on all its training rows. A target then uses the
rows that have it, centred and adjusted again on those that train it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from bids_app.core.arrays import Array, gen_slices
from bids_app.core.learning import Learner, Prediction, SharedFit, SubsetFit
from bids_app.core.parallel import Workers
from bids_app.core.progress import track
from bids_app.core.samples import Samples
from bids_app.validation.cross_validation import (
    Problem,
    pool_scores,
    predict_fold,
    refitted_scores,
    with_score,
)
from bids_app.validation.evaluation import KEPT_VALUES, ranking_statistics, workers_for_folds
from bids_app.validation.metrics import Scores
from bids_app.validation.nested import refitted_pipeline
from bids_app.validation.permutation import (
    NullDistribution,
    choose_n_permutations,
    separate_tests,
)
from bids_app.validation.pipeline import compress
from bids_app.validation.splits import Split

#: Targets are permuted together while their labels hold fewer values than this.
LABELS_AT_ONCE = 10**7
#: A target may get this many permutations for each that there is. A sole real effect can then
#: reach a corrected p of 0.02.
RESOLUTION = 50
#: The undecided targets share this many permutations for each target that there is.
SHARE = 200


@dataclass(frozen=True)
class TargetProblem(Problem):
    """A target's labels and learner on some ``rows`` of a shared problem, which has the features.
    ``own_splits`` are the shared folds that hold out any of its rows."""

    rows: Array
    own_splits: list[Split]

    @cached_property
    def splits(self) -> list[Split]:
        return self.own_splits

    @cached_property
    def by_fold(self) -> dict[tuple[int, int], Split]:
        return {(split.repeat, split.fold): split for split in self.splits}


@dataclass(frozen=True)
class _Refitted(SharedFit, SubsetFit):
    """Prepared rows for any learner, which shares no more than that."""

    learner: Learner
    train: Samples
    test: Samples

    @property
    def size(self) -> int:
        return sum(b.values.size for rows in (self.train, self.test) for b in rows.blocks.values())

    def on_subsets(self, subsets: Iterable[tuple[Array, Array]]) -> Iterator[SubsetFit]:
        pipeline = refitted_pipeline(self.learner, self.train)
        for train_rows, test_rows in subsets:
            train, test = self.train.take(train_rows), self.test.take(test_rows)
            if len(train) < len(self.train):
                steps, train = pipeline.fit_steps(train)
                test = pipeline.transform(steps, test)
            yield replace(self, train=train, test=test)

    def predict(self, learner: Learner, labels: Array) -> tuple[Prediction, Array | None]:
        return predict_fold(learner, learner.fit(self.train, labels), self.train, self.test)

    def score(self, learner: Learner, permuted_labels: Array) -> Array:
        with_train = learner.target.numeric
        score = learner.score_test_and_train if with_train else learner.score_permutations
        return score(self.train, permuted_labels, self.test)


@dataclass(frozen=True)
class SharedFolds:
    """The folds of a ``problem``, whose labels are not used, and the ``targets`` that share them.

    ``kept`` has the first repeat's folds for the permutations, if they are small enough.
    """

    problem: Problem
    targets: Sequence[TargetProblem]
    kept: dict[int, SharedFit] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, targets: Sequence[TargetProblem]) -> "SharedFolds":
        return cls(replace(problem, samples=compress(problem.samples, problem.pipeline)), targets)

    def predictions(self, workers: Workers) -> list[list[Prediction]]:
        """For each target, its prediction in each of its splits."""
        splits, by_target = self.problem.splits, defaultdict(list)
        results = workers_for_folds(self.problem, workers).map(SharedFolds._predict, self, splits)
        kept = {}
        for split, (predictions, fold) in zip(
            splits, track(results, len(splits), "Cross-validating"), strict=True
        ):
            for number, prediction in predictions.items():
                by_target[number].append(prediction)
            if fold:
                kept[split.fold] = fold
        self.kept.update(kept)
        return [by_target[number] for number in range(len(self.targets))]

    def statistics(
        self, workers: Workers, batch: range, numbers: Sequence[int]
    ) -> list[dict[str, Array]]:
        """These targets' statistics in the first repeat, under a batch of permutations."""
        parts = gen_slices(len(numbers), LABELS_AT_ONCE // (len(batch) * len(self.problem.samples)))
        return [*chain(*(self._statistics(workers, batch, numbers[part]) for part in parts))]

    def _statistics(
        self, workers: Workers, batch: range, numbers: Sequence[int]
    ) -> list[dict[str, Array]]:
        labels = {number: self.targets[number].permuted_labels(batch) for number in numbers}
        workers = workers_for_folds(self.problem, workers)
        folds = list(workers.map(_score, (self, labels), self.problem.first_repeat))
        statistics = []
        for number, permuted in labels.items():
            target, parts = self.targets[number], [f[number] for f in folds if number in f]
            scores = pool_scores(target.first_repeat, parts, len(target.labels))[0]
            statistics.append(ranking_statistics(target, permuted, scores))
        return statistics

    def _predict(self, split: Split) -> tuple[dict[int, Prediction], SharedFit | None]:
        fold, predictions = self._prepare(split), {}
        for number, own, fit in self._fits(fold, split, range(len(self.targets))):
            target = self.targets[number]
            labels = target.labels[own.train]
            predictions[number] = with_score(*fit.predict(target.pipeline.learner, labels), labels)
        keep = split.repeat == 0 and fold.size * len(self.problem.first_repeat) < KEPT_VALUES
        return predictions, fold if keep else None

    def _prepare(self, split: Split) -> SharedFit:
        _, train, test = self.problem.prepare(split)
        learner = self.problem.pipeline.learner
        alike = all(type(target.pipeline.learner) is type(learner) for target in self.targets)
        return (alike and learner.shared_fit(train, test)) or _Refitted(learner, train, test)

    def _fits(
        self, fold: SharedFit, split: Split, numbers: Iterable[int]
    ) -> Iterator[tuple[int, Split, SubsetFit]]:
        """Each target that the fold tests, its own split, and the fit on its rows."""
        key = split.repeat, split.fold
        tested = {n: self.targets[n].rows for n in numbers if key in self.targets[n].by_fold}
        groups = with_same_rows(tested)
        subsets = (
            (
                np.searchsorted(split.train, rows[own.train]),
                np.searchsorted(split.test, rows[own.test]),
            )
            for first, *_ in groups
            for rows, own in [(tested[first], self.targets[first].by_fold[key])]
        )
        for group, fit in zip(groups, fold.on_subsets(subsets), strict=True):
            yield from ((number, self.targets[number].by_fold[key], fit) for number in group)


def _score(shared: tuple[SharedFolds, Mapping[int, Array]], split: Split) -> dict[int, Scores]:
    """By target, one fold's scores under its permuted labels."""
    folds, labels = shared
    fold, scores = folds.kept.get(split.fold) or folds._prepare(split), {}
    for number, own, fit in folds._fits(fold, split, labels):
        learner = folds.targets[number].pipeline.learner
        refit, permuted = partial(fit.score, learner), labels[number][:, own.train]
        scores[number] = refitted_scores(learner.target, refit, permuted, len(own.test))
    return scores


def with_same_rows(rows: Mapping[int, Array]) -> list[list[int]]:
    """The numbers of the targets, grouped by the rows that they have."""
    groups = defaultdict(list)
    for number, own in rows.items():
        groups[own.tobytes()].append(number)
    return list(groups.values())


def permute_targets(
    problems: Sequence[Problem],
    statistics_of: Callable[[range, Sequence[int]], Sequence[dict[str, Array]]],
    requested: int | None,
    cost: float = 0.0,
    **options: Any,
) -> list[NullDistribution]:
    """Test each problem; its null distribution is empty if it cannot be permuted.

    ``statistics_of`` gives a batch's statistics for the problems with these numbers. ``requested``
    is ``--permutations``, and ``cost`` that of one permutation, as ``choose_n_permutations`` takes
    it. ``options`` are those of ``permutation_test``.
    """
    nulls = [NullDistribution(sequential=True)] * len(problems)
    tested = [n for n, p in enumerate(problems) if p.plan.can_permute(p.samples.table, p.labels)]
    most, budget = choose_n_permutations(requested, cost), float("inf")
    if not most or not tested:
        return nulls
    if requested is None:
        # Up to ten targets all get as many as they would alone.
        budget = max(10 * most, min(SHARE, most) * len(tested))
        most = max(most, RESOLUTION * len(tested))

    def of_tested(batch: range, chosen: Sequence[int]) -> Sequence[dict[str, Array]]:
        return statistics_of(batch, [tested[place] for place in chosen])

    found = separate_tests(of_tested, len(tested), most, budget, **options)
    for number, null in zip(tested, found, strict=True):
        nulls[number] = null
    return nulls
