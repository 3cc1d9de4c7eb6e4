"""Leave-one-site-out transfer, and the learning curve."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from bids_app.analyses.findings import in_words
from bids_app.analyses.outcome import StudyOutcome
from bids_app.core.arrays import Array, encode_labels
from bids_app.core.errors import join_names
from bids_app.core.findings import Estimate, Findings, MetricsSection, ResultTable
from bids_app.core.samples import Table
from bids_app.reports.wording import METRICS, estimate
from bids_app.study.study import MIN_FOR_A_NUMBER, MIN_PER_CLASS
from bids_app.validation.cross_validation import Fold, Problem, Task, run_folds
from bids_app.validation.evaluation import Evaluation, cross_validate, evaluate_test_set
from bids_app.validation.exchangeability import stratified_shuffle
from bids_app.validation.intervals import SHARED_TRAINING, compare_scores, interval_columns
from bids_app.validation.metrics import ranking_metric
from bids_app.validation.splits import THINNING, ResamplingPlan, Split

#: With more sites than this, the summary leaves their scores to the table.
SITES_IN_SUMMARY = 4
SITE_TRANSFER_COLUMNS = {
    "site": "The site that was tested on.",
    "n_train": "Samples of the other sites, on which everything was fitted.",
    "n_test": "Samples of this site.",
    "p": "From permuting this site's labels; not corrected for the number of sites.",
}
SHARES = (0.25, 0.5, 0.75)
#: A share is skipped if it leaves some fold fewer rows of a class, or twice this of a number.
MIN_PER_CLASS_IN_CURVE = 3
LEARNING_CURVE_COLUMNS = {
    "share": "The share of each fold's training units that was used.",
    "n_train": "The mean number of training samples.",
}


@dataclass(frozen=True)
class SiteTransfer(MetricsSection):
    """For each held-out site, ``n_train``, ``n_test`` and each metric."""

    site_transfer: dict[str, dict[str, int | Estimate]]


@dataclass(frozen=True)
class LearningCurve(MetricsSection):
    """``gain`` is the metric with the whole training set minus that with half of it."""

    key = "learning_curve"
    metric: str
    gain: Estimate


def transfer_between_sites(outcome: StudyOutcome) -> Findings:
    if not outcome.settings.site:
        return Findings(summary=["Give --site to also train on one site and test on another."])
    problem = replace(
        outcome.problem, plan=replace(outcome.problem.plan, split_by="site", folds=None)
    )
    sites = problem.samples.table["site"]
    splits = [split for split in problem.splits if _can_train(problem, split)]
    findings, rows = Findings(), []
    by_site: dict[str, dict[str, int | Estimate]] = {}
    for fold in run_folds(problem, [Task(split) for split in splits], workers=outcome.workers):
        site = str(sites[fold.split.test[0]])
        metrics = _evaluate(outcome, fold).metrics
        sizes = {"n_train": len(fold.split.train), "n_test": len(fold.split.test)}
        by_site[site] = {**sizes, **metrics}
        for name, metric in metrics.items():
            cells = {"metric": name, "value": metric.value, **interval_columns(metric)}
            rows.append({"site": site, **sizes, **cells, "p": metric.p})
        if len(splits) <= SITES_IN_SUMMARY:
            findings.summary.append(
                f"Trained elsewhere and tested at {site} ({sizes['n_test']} samples): "
                f"{in_words(metrics)}."
            )
    if len(splits) > SITES_IN_SUMMARY:
        findings.summary.append(
            f"Tested at each of {len(splits)} sites: see the sitetransfer table."
        )
    if skipped := sorted(set(sites.tolist()) - set(by_site)):
        findings.warnings.append(
            f"No transfer to {join_names(skipped)}: the other sites have too few subjects to "
            "train on."
        )
    findings.record(SiteTransfer(by_site))
    if rows:
        text = "Scores at each site of a model that was fitted on the other sites."
        findings.tables["sitetransfer"] = ResultTable(rows, text, SITE_TRANSFER_COLUMNS)
    return findings


def _can_train(problem: Problem, split: Split) -> bool:
    labels = problem.labels[split.train]
    if problem.target.numeric:
        return len(labels) >= MIN_FOR_A_NUMBER and np.ptp(labels) > 0
    return np.bincount(labels, minlength=problem.target.n_scores).min() >= MIN_PER_CLASS


def _evaluate(outcome: StudyOutcome, fold: Fold) -> Evaluation:
    problem, split = outcome.problem, fold.split
    assert fold.prediction is not None
    samples = problem.samples.take(split.test)
    table = {name: values for name, values in samples.table.items() if name != "site"}
    # Pairs may span sites, so only the conditions of one subject remain blocks of their own.
    subjects = table["participant_id"]
    exchange = problem.plan.permute_within if len(set(subjects)) < len(subjects) else None
    held_out = replace(
        problem,
        samples=replace(samples, table=table),
        labels=problem.labels[split.test],
        plan=replace(problem.plan, permute_within=exchange),
    )
    return evaluate_test_set(
        held_out, fold.prediction, problem.labels[split.train], outcome.settings.permutations
    )


@dataclass(frozen=True)
class _Thinned(ResamplingPlan):
    """Keeps a share of each training set's units, in proportion to their ``strata`` (by row)."""

    share: float = 1.0
    strata: Array = field(default_factory=lambda: np.zeros(0, dtype=int))

    def splits(self, table: Table) -> list[Split]:
        return [self._thinned(split, table["unit"]) for split in super().splits(table)]

    def _thinned(self, split: Split, row_units: Array) -> Split:
        units = encode_labels(row_units[split.train])
        strata = np.zeros(units.max() + 1, dtype=int)
        strata[units] = self.strata[split.train]
        rng = np.random.default_rng([self.seed, THINNING, split.repeat, split.fold])
        sizes = np.bincount(strata)
        ranks = stratified_shuffle(strata, rng) - (np.cumsum(sizes) - sizes)[strata]
        return replace(split, train=split.train[(ranks < self.share * sizes[strata])[units]])


def trace_learning_curve(outcome: StudyOutcome) -> Findings:
    problem, target = outcome.problem, outcome.problem.target
    metric = ranking_metric(target)
    strata = np.zeros(len(problem.labels), dtype=int) if target.numeric else problem.labels
    evaluations = {}
    for share in SHARES:
        thinned = replace(
            problem, plan=_Thinned(**asdict(problem.plan), share=share, strata=strata)
        )
        fewest = min(
            np.bincount(strata[split.train], minlength=target.n_scores).min()
            for split in thinned.splits
        )
        if fewest >= MIN_PER_CLASS_IN_CURVE * (2 if target.numeric else 1):
            progress = f"Learning curve at {share:.0%}"
            evaluations[share] = cross_validate(thinned, 0, outcome.workers, progress)
    evaluations[1.0] = outcome.cv
    rows = []
    for share, evaluation in evaluations.items():
        score, sizes = evaluation.metrics[metric], [len(s.train) for s in evaluation.splits]
        row = {"share": share, "n_train": np.mean(sizes), "metric": metric}
        rows.append(row | {"value": score.value} | interval_columns(score))
    findings = Findings(
        tables={"learning": ResultTable(rows, "The learning curve.", LEARNING_CURVE_COLUMNS)}
    )
    if 0.5 not in evaluations:
        findings.summary.append("There are too few subjects to say whether more would help.")
        return findings
    repeats, units = (outcome.cv.scores, evaluations[0.5].scores), problem.samples.table["unit"]
    gain = compare_scores(
        target, problem.labels, *repeats, units, SHARED_TRAINING, problem.plan.seed
    )
    findings.record(LearningCurve(metric, gain))
    rising = gain.ci and gain.ci[0] > 0
    findings.summary.append(
        f"From half of the training set to all of it, {METRICS[metric]} changes by "
        f"{estimate(gain)}: "
        + ("more subjects are likely to help." if rising else "no clear rise.")
    )
    return findings
