"""The confound audit of a validated study, as findings and in plain words."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Edges
from bids_app.core.findings import Estimate, Findings, Metrics, MetricsSection, Number, ResultTable
from bids_app.core.samples import TABLE, Samples, Table
from bids_app.reports import wording
from bids_app.reports.wording import METRICS, p_clause
from bids_app.study.design import SampleKind
from bids_app.study.study import Study
from bids_app.validation.audit.confounders import Confounder, find_confounders, motion_in_edges
from bids_app.validation.audit.solver import (
    ALPHA,
    ConfounderTests,
    association_p,
    combine_with_brain,
    partial_confounder_p,
    predict_from_confounders,
)
from bids_app.validation.evaluation import Evaluation
from bids_app.validation.exchangeability import varies_within
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_metrics, compare_scores
from bids_app.validation.metrics import Scores, compute_metrics, ranking_metric
from bids_app.validation.pipeline import contrast_scores
from bids_app.validation.splits import AUDIT, Split

COLUMNS = {
    "alone": "Cross-validated AUC, or r for a number, of this confounder alone. A balanced one "
    "falls below chance, as whoever is held out tips the rest the other way.",
    "p_target": "Permutation p of its relation to the target.",
    "p_partial": "P of the partial confounder test: do the predictions depend on it, given the "
    "target? n/a if it does not vary given the target, or if a subject has several samples.",
    "flagged": "Whether it may explain the result.",
}


@dataclass(frozen=True)
class ConfounderTest:
    """A row of the audit table, whose ``COLUMNS`` explain the fields."""

    kind: str
    alone: Number
    p_target: Number
    p_partial: Number
    flagged: bool


@dataclass(frozen=True)
class Audit(MetricsSection):
    """How well the confounders predict the target, and which of them may explain the result.

    ``with_brain`` is the ``metric`` of confounders and features together, and ``brain_adds`` its
    gain. ``test`` has ``confounds_only`` for the test set. An analysis of several studies has
    their audits as ``parts``.
    """

    key = "audit"
    confounds_only: Metrics
    flagged: list[str]
    metric: str | None = None
    with_brain: Estimate | None = None
    brain_adds: Estimate | None = None
    confounders: dict[str, ConfounderTest] | None = None
    test: dict[str, Metrics] | None = None
    motion_connectivity: dict[str, Number] | None = None
    parts: "dict[str, Audit] | None" = None


def audit_study(study: Study, samples: Samples, evaluations: Mapping[str, Evaluation]) -> Findings:
    """Audit the first of the ``evaluations``, which are by split: cv, test or both."""
    split, evaluation = next(iter(evaluations.items()))
    confounders, rows = find_confounders(study, samples), study.rows_in(split)
    audit, findings = Audit({}, [], ranking_metric(study.target), confounders={}), Findings()
    # A confounder that is constant within subjects cannot predict their conditions.
    subjects = samples.table["participant_id"]
    relevant = {
        name: confounder
        for name, confounder in confounders.items()
        if not (study.design.conditions or study.design.classifies_visits)
        or varies_within(subjects, confounder.values)
    }
    if relevant:
        table = {name: values[rows] for name, values in samples.table.items()}
        splits = evaluation.splits if split == "cv" else study.design.plan.splits(table)
        of_rows = {name: Confounder(c.kind, c.values[rows]) for name, c in relevant.items()}
        if len(splits) > 1:
            audit, findings = _test_confounders(
                study, study.labels[rows], table, of_rows, splits, evaluation.scores
            )
        if len(evaluations) > 1:
            audit = replace(audit, test={"confounds_only": _on_test_set(study, samples, relevant)})
    findings.add(describe_subgroups(study, confounders, evaluations))
    findings.record(
        replace(audit, motion_connectivity=_motion_in_connectivity(samples, confounders))
    )
    return findings


def combine_audits(parts: Mapping[str, Mapping[str, Any]]) -> Findings:
    """One audit from the metrics of several named studies, with the highest ``confounds_only``."""
    audits = {name: Audit.read(metrics) for name, metrics in parts.items()}
    flagged = list(dict.fromkeys(name for audit in audits.values() for name in audit.flagged))
    best = max(
        audits.values(), key=lambda a: a.confounds_only.get(a.metric or "", Estimate(-1)).value
    )
    return Findings(Audit(best.confounds_only, flagged, parts=audits).as_metrics())


def _test_confounders(
    study: Study,
    labels: Array,
    table: Table,
    confounders: Mapping[str, Confounder],
    splits: Sequence[Split],
    brain: Scores,
) -> tuple[Audit, Findings]:
    target, settings = study.target, study.cohort.settings
    metric, seed = ranking_metric(target), settings.random_seed
    values = {name: confounder.values for name, confounder in confounders.items()}
    confounds, shrunk, each_alone = predict_from_confounders(target, labels, values, splits)
    alone = dict(zip(values, each_alone, strict=True))
    verdicts = judge_confounders(study, labels, table, values, brain, alone.__getitem__)
    # A test set has one set of scores, which is reused for each repeat of the confounders' model.
    brain = brain[np.arange(len(confounds.values)) % len(brain.values)]
    both = combine_with_brain(target, shrunk, brain)
    tests = {
        name: ConfounderTest(confounders[name].kind, v.alone, v.p_target, v.p_partial, v.flagged)
        for name, v in verdicts.items()
    }
    confounds_only = bootstrap_metrics(target, labels, confounds, table, SHARED_TRAINING, seed)
    # Balanced confounders score below chance when they are cross-validated. That is no gain.
    score = f"{METRICS[metric]} {wording.estimate(confounds_only[metric])}"
    if confounds_only[metric].value < (0 if target.numeric else 0.5):
        score = "no better than chance"
        confounds, both = confounds.map(np.zeros_like), brain
    flagged = [name for name, verdict in verdicts.items() if verdict.flagged]
    combined = bootstrap_metrics(target, labels, both, table, SHARED_TRAINING, seed)[metric]
    gain = compare_scores(target, labels, both, confounds, table["unit"], SHARED_TRAINING, seed)
    listed = [{"confounder": name, **asdict(test)} for name, test in tests.items()]
    findings = Findings(tables={"audit": ResultTable(listed, "Each possible confounder.", COLUMNS)})
    source = "table" if settings.features == (TABLE,) else "brain"
    findings.summary.append(
        f"Confounders alone ({', '.join(verdicts)}): {score}. To {METRICS[metric]}, the {source} "
        f"adds {wording.estimate(gain)}. "
        f"Flagged: {', '.join(flagged) or 'none'}."
    )
    for name in flagged:
        remedy = _remedy(name, confounders[name].kind, study)
        findings.warnings.append(f"{_concern(name, verdicts[name], target.name)} {remedy}")
    return Audit(confounds_only, flagged, metric, combined, gain, tests), findings


def judge_confounders(
    study: Study,
    labels: Array,
    table: Table,
    values: Mapping[str, Array],
    brain: Scores,
    alone: Callable[[str], Scores],
    screen: bool = False,
) -> dict[str, ConfounderTests]:
    """Each confounder's tests. ``alone`` gives its own held-out scores. With ``screen``, those
    that cannot change whether it is flagged are left out."""
    target, seed = study.target, study.cohort.settings.random_seed
    mean, metric = brain.map(lambda repeats: repeats.mean(axis=0)), ranking_metric(target)
    scores = mean.correlated[:, None] if target.numeric else contrast_scores(mean.values)
    # Permuting within sites could never show that site is related to the target.
    blocks = study.design.plan.blocks_within_units(table, labels)
    rows = np.arange(len(labels))
    if blocks is None:  # The tests shuffle rows freely, so they get one of each family or person.
        rows, blocks = _one_row_of_each(table["unit"], seed), np.zeros(len(labels))
    verdicts = {}
    for name, column in values.items():
        rng = np.random.default_rng([seed, AUDIT, *name.encode()])
        p_target = association_p(target, labels[rows], column[rows], blocks[rows], rng)
        verdict = ConfounderTests(metric, np.nan, p_target, np.nan)
        if p_target <= ALPHA or not screen:
            score = compute_metrics(target, labels[None], alone(name))[metric].mean()
            verdict = replace(verdict, alone=float(score))
        is_open = p_target <= ALPHA and not verdict.flagged
        if (is_open or not screen) and not study.design.within_subjects:
            p_partial = partial_confounder_p(target, labels[rows], scores[rows], column[rows], rng)
            verdict = replace(verdict, p_partial=p_partial)
        verdicts[name] = verdict
    return verdicts


def _one_row_of_each(units: Array, seed: int) -> Array:
    shuffled = np.random.default_rng([seed, AUDIT]).permutation(len(units))
    return np.sort(shuffled[np.unique(units[shuffled], return_index=True)[1]])


def _concern(name: str, verdict: ConfounderTests, target: str) -> str:
    start = (
        f"The result may be confounded by {name}: it is related to {target} (alone it gives "
        f"{METRICS[verdict.metric]} {verdict.alone:.2f}, {p_clause(verdict.p_target)})"
    )
    if np.isnan(verdict.p_partial):
        return f"{start}, and these data cannot tell the two apart."
    if verdict.drives_predictions:
        return (
            f"{start}, and the predictions follow it even among subjects of the same {target} "
            f"({p_clause(verdict.p_partial)})."
        )
    return (
        f"{start}. Among subjects of the same {target} the predictions were not seen to follow it "
        f"({p_clause(verdict.p_partial)}), but that test is weak when the relation is strong."
    )


def _remedy(name: str, kind: str, study: Study) -> str:
    settings = study.cohort.settings
    quoted = shlex.quote(name)
    if study.design.external:
        return f"Validate again on subjects who are alike in {name}, with --include or --exclude."
    if name.casefold() in map(str.casefold, settings.covariates):
        return f"Removing it may leave a trace: confirm the result with --match {quoted}."
    if kind == "site":
        if name.casefold() == (settings.site or "").casefold():
            return (
                f"Report the figure within sites, or keep one site with --include {quoted}=VALUE."
            )
        return f"Give --site {quoted} and report the figure within sites."
    if kind == "visit":
        return "The p value allows for it, but the score does not. See one --session-label alone."
    if name in ("missing_data", "missing_conditions"):
        return "Use --conditions that everybody has, or --exclude subjects with poor coverage."
    limit = {"mean_fd": "--max-mean-fd", "minutes": "--min-minutes"}.get(name)
    stricter = f", or leave subjects out with {limit}" if limit else ""
    matchable = study.design.sample is SampleKind.SUBJECT and study.target.classes
    matching = f" or --match {quoted}" if matchable else ""
    return f"See what remains with --covariates {quoted}{matching}{stricter}."


def _on_test_set(study: Study, samples: Samples, confounders: Mapping[str, Confounder]) -> Metrics:
    """The confounders' model of the training rows, scored on the test set as the brain's is."""
    target, split = study.target, Split(0, 0, study.rows_in("cv"), study.rows_in("test"))
    values = {name: confounder.values for name, confounder in confounders.items()}
    scores = predict_from_confounders(target, study.labels, values, [split]).joint[:, split.test]
    table = {name: column[split.test] for name, column in samples.table.items()}
    seed = study.cohort.settings.random_seed
    return bootstrap_metrics(target, study.labels[split.test], scores, table, 1, seed)


def _motion_in_connectivity(
    samples: Samples, confounders: Mapping[str, Confounder]
) -> dict[str, float] | None:
    motion = [
        c.values for c in confounders.values() if c.kind == "motion" and c.values.dtype.kind == "f"
    ]
    for block in samples.blocks.values():
        if motion and block.kind == "covariance" and isinstance(block.columns, Edges):
            return motion_in_edges(block, motion[0])
    return None


def describe_subgroups(
    study: Study, confounders: Mapping[str, Confounder], evaluations: Mapping[str, Evaluation]
) -> Findings:
    target, rows = study.target, []
    names = ("r", "mae") if target.numeric else ("balanced_accuracy", "accuracy", "auc")
    columns = {
        name: confounder.values
        for name, confounder in confounders.items()
        if confounder.kind in ("site", "sex") and confounder.values.dtype.kind != "f"
    }
    for split, evaluation in evaluations.items():
        in_split, scores = study.rows_in(split), evaluation.scores
        labels, subjects = study.labels[in_split], study.rows["participant_id"].to_numpy()[in_split]
        for column, values in columns.items():
            for level in sorted(set(values[in_split].tolist()) - {""}):
                members = values[in_split] == level
                metrics = compute_metrics(target, labels[None, members], scores[:, members])
                rows.append(
                    {"split": split, "column": column, "level": level}
                    | {"n_subjects": len(set(subjects[members]))}
                    | {name: float(metrics[name].mean()) for name in names}
                )
    if not rows:
        return Findings()
    meaning = "The held-out predictions' scores within each site and sex; n/a if a class is absent."
    return Findings(tables={"subgroups": ResultTable(rows, meaning)})
