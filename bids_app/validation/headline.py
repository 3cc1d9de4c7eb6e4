"""Which figure answers a study's question: of which split, and pooled or within sites."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array, dummies
from bids_app.reports.verdict import nominal_chance
from bids_app.study.study import Study
from bids_app.validation.audit.solver import is_known
from bids_app.validation.audit.verdicts import Comparable
from bids_app.validation.evaluation import Evaluation
from bids_app.validation.metrics import ranking_metric
from bids_app.validation.permutation import ALPHA
from bids_app.validation.statistics import standardised_difference

#: A test set with a smaller class is reported, but not as the headline.
MIN_TEST_CLASS = 10
#: A standardised difference above this is more than matching should leave.
IMBALANCE = 0.25
TOO_FEW, UNBALANCED = "too few to rely on", "whose classes differ in what was matched"


@dataclass(frozen=True)
class Headline:
    """The ``split`` to quote, and the leading metric of each split. ``doubt`` says why the test
    set's result should not lead, if it should not."""

    split: str
    metrics: Mapping[str, str]
    doubt: str | None

    @classmethod
    def of(cls, study: Study, evaluations: Mapping[str, Evaluation]) -> "Headline":
        doubt = _doubt_about_test_set(study) if "test" in evaluations else None
        is_cv = "test" not in evaluations or (doubt and "cv" in evaluations)
        metrics = {split: _leading_metric(study, split, e) for split, e in evaluations.items()}
        return cls("cv" if is_cv else "test", metrics, doubt)

    @property
    def metric(self) -> str:
        return self.metrics[self.split]


def _doubt_about_test_set(study: Study) -> str | None:
    rows, target = study.rows_in("test"), study.target
    labels = study.labels[rows]
    sizes = [len(labels)] if target.numeric else np.bincount(labels, minlength=target.n_scores)
    if min(sizes) < MIN_TEST_CLASS:
        return TOO_FEW
    if is_left_over(study) and study.matching:
        differences = (
            _largest_difference(study.column(n)[rows], labels) for n in study.matching.calipers
        )
        return UNBALANCED if any(difference > IMBALANCE for difference in differences) else None
    return None


def is_left_over(study: Study) -> bool:
    """Whether the test set is merely those who found no match."""
    settings = study.cohort.settings
    return bool(study.matching) and not (settings.test_set or settings.test_fraction)


def _largest_difference(values: Array, labels: Array) -> float:
    """The classes' standardised difference in a number, or in any category's share. It is
    infinite if a class has no values."""
    known = is_known(values)
    columns = values[:, None] if values.dtype.kind == "f" else dummies(values)
    by_class = [columns[known & (labels == label)] for label in np.unique(labels)]
    if not all(map(len, by_class)):
        return np.inf
    means, variances = (
        np.array([f(part, axis=0) for part in by_class]).T for f in (np.mean, np.var)
    )
    differences = list(map(standardised_difference, means, variances))
    return float(np.abs(np.nan_to_num(differences, nan=np.inf)).max())


def _leading_metric(study: Study, split: str, evaluation: Evaluation) -> str:
    """The AUC or r: within sites, if site goes with the target and there is such a figure."""
    metric = ranking_metric(study.target)
    within = evaluation.metrics.get(f"within_site_{metric}")
    if within is None or not np.isfinite(within.value):
        return metric
    table, labels = study.split_table(split), study.labels[study.rows_in(split)]
    p = Comparable.of(study, labels, table).association_p("site", table["site"])
    return f"within_site_{metric}" if p <= ALPHA else metric


def chance_levels(evaluation: Evaluation) -> dict[str, float]:
    """The AUC's or r's mean under the permutations, pooled and within sites. It is 0.5 or 0 unless
    the permutations are enough to show otherwise."""
    levels = {}
    for name, mean in evaluation.chance.items():
        if name.removeprefix("within_site_") in ("auc", "r"):
            null = evaluation.null.statistics[name][1:]
            is_nominal = abs(mean - nominal_chance(name)) <= 3 * np.nanstd(null) / np.sqrt(
                len(null)
            )
            levels[name] = nominal_chance(name) if is_nominal else mean
    return levels
