"""Whether conditions are told apart better in some groups of subjects than in others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import fdtrc

from bids_app.core.arrays import Array, encode_labels, gen_slices, one_hot, safe_divide
from bids_app.core.findings import Findings, MetricsSection, Number, ResultTable
from bids_app.core.parallel import SERIAL, Workers
from bids_app.reports.wording import p_clause
from bids_app.settings.model import Settings
from bids_app.validation.cross_validation import Problem, held_out_probabilities
from bids_app.validation.permutation import (
    NullDistribution,
    choose_n_permutations,
    permutation_test,
)
from bids_app.validation.splits import INNER_FOLDS, ResamplingPlan
from bids_app.validation.statistics import holm

ASSIGNMENTS_PER_TASK = 5
#: Rough nanoseconds for a fold's steps and bookkeeping, whatever its size.
FOLD_OVERHEAD = 1e6
COLUMNS = {
    "condition": "The condition whose probability is compared, or all: the mean of them.",
    "groups": "The two groups that are compared, or all.",
    "difference": "The second group's mean probability of the true condition minus the first's.",
    "p": "From permuting subjects between these groups and refitting.",
    "p_corrected": "By Holm's method: across conditions, or across a condition's pairs of groups.",
    "classical_p": "Treats held-out probabilities as independent, which they are not.",
}


@dataclass(frozen=True)
class Anova:
    f: Number
    df: list[int]
    p: Number


@dataclass(frozen=True)
class PairTest:
    groups: list[str]
    difference: Number
    p: Number
    p_corrected: Number
    newman_keuls_q: Number
    newman_keuls_p: Number


@dataclass(frozen=True)
class GroupTest:
    """``means`` has each group's mean probability of the true condition; p is from permutation."""

    means: dict[str, Number]
    p: Number
    p_corrected: Number
    anova: Anova
    pairs: list[PairTest]


@dataclass(frozen=True)
class GroupComparison(MetricsSection):
    key = "comparison"
    permutations: int
    overall: GroupTest
    conditions: dict[str, GroupTest]


@dataclass(frozen=True)
class Grouping:
    """A problem over all the groups' rows, and the group number of each row."""

    problem: Problem
    groups: Array

    @cached_property
    def subjects(self) -> Array:
        return encode_labels(self.problem.samples.table["participant_id"])

    def by_subject(self, values: Array) -> Array:
        """One value for each subject, from row values that are constant within subjects."""
        return values[np.unique(self.subjects, return_index=True)[1]]

    def among(self, groups: Sequence[int]) -> "Grouping":
        rows = np.flatnonzero(np.isin(self.groups, groups))
        return Grouping(self.problem.take(rows), encode_labels(self.groups[rows]))

    def confidence(self, probabilities: Array) -> Array:
        """Each subject's mean probability of the true class, from ``(rows, classes)``.

        The result is ``(subjects, 1 + classes)``: over all their rows, then for each class.
        """
        true = one_hot(self.problem.labels, probabilities.shape[1])
        sums, counts = np.zeros((2, self.subjects.max() + 1, true.shape[1]))
        np.add.at(sums, self.subjects, probabilities * true)
        np.add.at(counts, self.subjects, true)
        return np.column_stack([(sums / counts).mean(axis=1), sums / counts])


def permute_groups(
    grouping: Grouping, n_permutations: int, workers: Workers = SERIAL, progress: str = ""
) -> NullDistribution:
    """The null distribution of F for each column of ``Grouping.confidence``, by column number.

    Subjects change groups within their site, and every group is cross-validated afresh, over the
    first repeat. It stops early once every p is known to be large.
    """

    def statistics_of(batch: range) -> dict[str, Array]:
        parts = [batch[part] for part in gen_slices(len(batch), ASSIGNMENTS_PER_TASK)]
        f_values = np.vstack(list(workers.map(_statistics, grouping, parts)))
        return {str(number): values for number, values in enumerate(f_values.T)}

    return permutation_test(
        statistics_of, n_permutations, sequential=True, workers=workers, progress=progress
    )


def _statistics(grouping: Grouping, numbers: Sequence[int]) -> Array:
    problem = replace(grouping.problem, plan=replace(grouping.problem.plan, repeats=1))
    table = {name: grouping.by_subject(values) for name, values in problem.samples.table.items()}
    plan = ResamplingPlan(
        permute_within="site" if "site" in table else None, seed=problem.plan.seed
    )
    statistics = []
    for assigned in plan.permuted_labels(table, grouping.by_subject(grouping.groups), numbers):
        probabilities = np.empty((len(problem.samples), problem.target.n_scores))
        for group in range(assigned.max() + 1):
            rows = np.flatnonzero(assigned[grouping.subjects] == group)
            probabilities[rows] = held_out_probabilities(problem.take(rows))
        statistics.append(anova(grouping.confidence(probabilities), assigned)[0])
    return np.array(statistics)


def permutation_cost(grouping: Grouping) -> float:
    """Rough nanoseconds for one permutation, in the test of all groups and in each pair's."""
    n_groups, cost = grouping.groups.max() + 1, 0.0
    for group in range(n_groups):
        problem = grouping.problem.take(np.flatnonzero(grouping.groups == group))
        learner, n = problem.pipeline.learner, len(problem.samples)
        n_features = problem.samples.n_features
        fits = 1 if learner.calibrated else 1 + INNER_FOLDS
        folds = len(problem.first_repeat)
        cost += folds * (FOLD_OVERHEAD + 20.0 * n * n_features + fits * learner.cost(n, n_features))
    return cost * (n_groups if n_groups > 2 else 1)


def anova(values: Array, groups: Array) -> tuple[Array, Array, Array]:
    """One-way F of ``values`` ``(subjects, k)``, the groups' means, and the mean squared error."""
    members = one_hot(groups, groups.max() + 1)
    sizes = members.sum(axis=0)
    means = members.T @ values / sizes[:, None]
    between = sizes @ (means - values.mean(axis=0)) ** 2 / (len(sizes) - 1)
    error = ((values - means[groups]) ** 2).sum(axis=0) / (len(groups) - len(sizes))
    return safe_divide(between, error), means, error


def newman_keuls(
    means: Array, sizes: Array, error: float
) -> dict[tuple[int, int], tuple[float, float]]:
    """For each pair of groups, the studentised range and the largest p of any span around it."""
    from scipy.stats import studentized_range

    order = np.argsort(means).tolist()
    ranges, p_values = {}, {}
    for low, high in combinations(range(len(order)), 2):
        a, b = order[low], order[high]
        spread = np.sqrt(error * (1 / sizes[a] + 1 / sizes[b]) / 2)
        ranges[low, high] = q = float(safe_divide(means[b] - means[a], spread))
        p_values[low, high] = studentized_range.sf(q, high - low + 1, sizes.sum() - len(sizes))
    return {
        (min(order[low], order[high]), max(order[low], order[high])): (
            q,
            float(max(p for (start, end), p in p_values.items() if start <= low and high <= end)),
        )
        for (low, high), q in ranges.items()
    }


def compare_groups(
    grouping: Grouping,
    names: Sequence[str],
    probabilities: Array,
    settings: Settings,
    workers: Workers,
) -> Findings:
    """Test whether the groups differ in their probability of the true condition.

    ``probabilities`` ``(rows, conditions)`` are held out, each from its own group's models.
    """
    given = [n for n in (settings.group_permutations, settings.permutations) if n is not None]
    count = choose_n_permutations(next(iter(given), None), permutation_cost(grouping))
    conditions, pairs = grouping.problem.target.classes, list(combinations(range(len(names)), 2))

    def permuted(among: Grouping, title: str) -> Array:
        if not count:
            return np.full(1 + len(conditions), np.nan)
        null = permute_groups(among, count, workers, f"Comparing {title}")
        return np.array([null.p_value(name) for name in null.statistics])

    p_all = permuted(grouping, "the groups")
    # Each pair is permuted on its own: a third group that differs must not enter its null.
    p_pairs = np.array(
        [permuted(grouping.among([a, b]), f"{names[a]} and {names[b]}") for a, b in pairs]
        if len(pairs) > 1
        else [p_all]
    )
    groups = grouping.by_subject(grouping.groups)
    f, means, errors = anova(grouping.confidence(probabilities), groups)
    freedom = [len(names) - 1, len(groups) - len(names)]
    tests = []
    for k, corrected in enumerate([p_all[0], *holm(p_all[1:])]):
        ranges = newman_keuls(means[:, k], np.bincount(groups), errors[k])
        pair_tests = [
            PairTest([names[a], names[b]], means[b, k] - means[a, k], p, p_holm, *ranges[a, b])
            for (a, b), p, p_holm in zip(pairs, p_pairs[:, k], holm(p_pairs[:, k]), strict=True)
        ]
        classical = Anova(f[k], freedom, fdtrc(*freedom, f[k]))
        by_group = dict(zip(names, means[:, k], strict=True))
        tests.append(GroupTest(by_group, p_all[k], corrected, classical, pair_tests))
    by_condition = dict(zip(conditions, tests[1:], strict=True))
    titled = [("all", tests[0]), *by_condition.items()]
    rows = [row for title, test in titled for row in _rows(title, test)]
    return Findings(
        GroupComparison(count, tests[0], by_condition).as_metrics(),
        {"comparison": ResultTable(rows, "Tests between the groups.", COLUMNS)},
        summary=[
            _in_words("the true condition", tests[0]),
            *(_in_words(f"{name} where it is true", test) for name, test in by_condition.items()),
            "Rely on the first p, from permutation: the ANOVA's is often far too small here.",
        ],
    )


def _rows(condition: str, test: GroupTest) -> Iterator[dict[str, Any]]:
    names: tuple[str, ...] = ("groups", "difference", "p", "p_corrected")
    names += ("classical_test", "classical_statistic", "classical_p")
    rows = [("all", np.nan, test.p, test.p_corrected, "ANOVA", test.anova.f, test.anova.p)]
    for pair in test.pairs:
        classical = "Newman-Keuls", pair.newman_keuls_q, pair.newman_keuls_p
        rows.append(
            (" vs ".join(pair.groups), pair.difference, pair.p, pair.p_corrected, *classical)
        )
    return ({"condition": condition, **dict(zip(names, row, strict=True))} for row in rows)


def _in_words(what: str, test: GroupTest) -> str:
    means = ", ".join(f"{name} {mean:.2f}" for name, mean in test.means.items())
    p = "not permuted" if np.isnan(test.p) else p_clause(test.p)
    p += f", corrected {p_clause(test.p_corrected)}" if test.p_corrected > test.p else ""
    return f"Probability of {what}: {means} ({p}; ANOVA {p_clause(test.anova.p)})."
