"""The confound audit of a validated study, as findings and in plain words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bids_app.core.columns import Edges
from bids_app.core.errors import join_names
from bids_app.core.findings import Estimate, Findings, Metrics, MetricsSection, Number, ResultTable
from bids_app.core.samples import TABLE, Samples
from bids_app.inputs.vocabulary import meaning_of
from bids_app.reports.verdict import nominal_chance
from bids_app.reports.wording import METRICS, capital, fixed, series
from bids_app.study.study import Study
from bids_app.validation.added_value import with_gain_p
from bids_app.validation.audit.adjustment import (
    adds_p,
    adjusted_estimate,
    confounder_terms,
    with_brain,
)
from bids_app.validation.audit.conclusion import Conclusion, Remainder, remedies
from bids_app.validation.audit.confounders import Confounder, find_confounders, motion_in_edges
from bids_app.validation.audit.differences import other_differences
from bids_app.validation.audit.redundancy import TargetColumn
from bids_app.validation.audit.solver import predict_from_confounders
from bids_app.validation.audit.subgroups import describe_subgroups
from bids_app.validation.audit.verdicts import (
    COLUMNS,
    ConfounderTest,
    corrected_alpha,
    judge_confounders,
)
from bids_app.validation.evaluation import Evaluation
from bids_app.validation.exchangeability import varies_within
from bids_app.validation.headline import Headline
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_metrics, compare_scores
from bids_app.validation.metrics import ranking_metric
from bids_app.validation.splits import Split

#: The kinds of confounder that every reviewer asks about, in plain words.
EXPECTED = {"motion": "head motion", "age": "age", "sex": "sex"}
MOST_NAMED = 8


@dataclass(frozen=True)
class Audit(MetricsSection):
    """How well the confounders predict the target, and which of them may explain the result.

    ``adjusted`` is the ``metric`` among subjects who are alike in the flagged ones. ``with_brain``
    is that of all confounders and the features together, and ``brain_adds`` its gain. ``test`` has
    ``confounds_only`` and ``adjusted`` for the test set. ``not_checked`` names the expected kinds
    that the data lack, and ``other_differences`` the unaudited columns that go with the target. An
    analysis of several studies has their audits as ``parts``.
    """

    key = "audit"
    confounds_only: Metrics
    flagged: list[str]
    metric: str | None = None
    adjusted: Estimate | None = None
    with_brain: Estimate | None = None
    brain_adds: Estimate | None = None
    confounders: dict[str, ConfounderTest] | None = None
    conclusion: Conclusion | None = None
    not_checked: list[str] | None = None
    other_differences: list[str] | None = None
    test: dict[str, Metrics] | None = None
    motion_connectivity: dict[str, Number] | None = None
    parts: "dict[str, Audit] | None" = None


def audit_study(
    study: Study, samples: Samples, evaluations: Mapping[str, Evaluation], headline: Headline
) -> Findings:
    """Audit the first of the ``evaluations``, which are by split: cv, test or both."""
    split, evaluation = next(iter(evaluations.items()))
    confounders = find_confounders(study, samples)
    # A confounder that is constant within subjects cannot predict their conditions.
    compares_own = study.design.conditions or study.design.classifies_visits
    relevant = {
        name: confounder
        for name, confounder in confounders.items()
        if not compares_own or varies_within(samples.table["participant_id"], confounder.values)
    }
    audit, findings = Audit({}, [], ranking_metric(study.target), confounders={}), Findings()
    # A site that is held out cannot be learned, so it would seem to predict nothing.
    plan = (
        replace(study.design.plan, split_by="unit")
        if study.design.unit == "site"
        else study.design.plan
    )
    splits = plan.splits(study.split_table(split))
    if relevant and len(splits) > 1:
        audit = _test_confounders(study, split, relevant, splits, evaluation)
        if len(evaluations) > 1:
            audit = replace(audit, test=_on_test_set(study, relevant, audit, evaluations["test"]))
        rows = [{"confounder": n, **asdict(test)} for n, test in (audit.confounders or {}).items()]
        findings.tables["audit"] = ResultTable(rows, "Each possible confounder.", COLUMNS)
    if not study.design.within_subjects:
        audit = replace(
            audit,
            not_checked=kinds_not_checked(
                study, (t.kind for t in (audit.confounders or {}).values())
            ),
            other_differences=other_differences(study, list(confounders)),
        )
    findings.summary.append(_overview(study, audit))
    if audit.flagged:
        conclusion = _conclude(study, audit, evaluations[headline.split].metrics, headline)
        audit = replace(audit, conclusion=conclusion)
        sentences = findings.warnings if conclusion.is_threat else findings.summary
        sentences.append(
            _concern(study, audit, {name: confounders[name] for name in audit.flagged})
        )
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
    split: str,
    confounders: Mapping[str, Confounder],
    splits: Sequence[Split],
    evaluation: Evaluation,
) -> Audit:
    target, seed, rows = study.target, study.design.plan.seed, study.rows_in(split)
    labels, table, metric = study.labels[rows], study.split_table(split), ranking_metric(target)
    of_rows = {name: replace(c, values=c.values[rows]) for name, c in confounders.items()}
    values = {name: confounder.values for name, confounder in of_rows.items()}
    confounds, shrunk, each_alone = predict_from_confounders(target, labels, values, splits)
    alone, brain = dict(zip(values, each_alone, strict=True)), evaluation.scores
    tests = judge_confounders(study, labels, table, of_rows, brain, alone.__getitem__)
    flagged = [name for name, test in tests.items() if test.flagged]

    confounds_only = bootstrap_metrics(target, labels, confounds, table, SHARED_TRAINING, seed)
    terms = confounder_terms(list(values.values()))
    # A test set has one set of scores, which is reused for each repeat of the confounders' model.
    repeated = brain[np.arange(len(confounds.values)) % len(brain.values)]
    # Balanced confounders score below chance when they are cross-validated. That is no gain.
    if confounds_only[metric].value < nominal_chance(metric):
        confounds, both = confounds.map(np.zeros_like), repeated
    else:
        both = with_brain(target, shrunk, repeated, terms)
    combined = bootstrap_metrics(target, labels, both, table, SHARED_TRAINING, seed)[metric]
    gain = compare_scores(target, labels, both, confounds, table["unit"], SHARED_TRAINING, seed)
    p = adds_p(target, labels, brain, terms, table["unit"], evaluation.n_folds)
    adjusted = _adjusted(study, split, {name: confounders[name] for name in flagged}, evaluation)
    return Audit(confounds_only, flagged, metric, adjusted, combined, with_gain_p(gain, p), tests)


def _adjusted(
    study: Study, split: str, flagged: Mapping[str, Confounder], evaluation: Evaluation
) -> Estimate:
    if not flagged:
        return evaluation.metrics[ranking_metric(study.target)]
    rows, table = study.rows_in(split), study.split_table(split)
    held = [confounder.values[rows] for confounder in flagged.values()]
    # The result's own test is within sites, so this one is too.
    terms = confounder_terms([*held, *([table["site"]] if "site" in table else [])])
    return adjusted_estimate(
        study.target,
        study.labels[rows],
        evaluation.scores,
        terms,
        table["unit"],
        evaluation.n_folds,
        study.design.plan.seed,
    )


def _on_test_set(
    study: Study, confounders: Mapping[str, Confounder], audit: Audit, evaluation: Evaluation
) -> dict[str, Metrics]:
    """The confounders' model of the training rows, scored on the test set as the brain's is."""
    target, split = study.target, Split(0, 0, study.rows_in("cv"), study.rows_in("test"))
    values = {name: confounder.values for name, confounder in confounders.items()}
    scores = predict_from_confounders(target, study.labels, values, [split]).joint[:, split.test]
    table, seed = study.split_table("test"), study.design.plan.seed
    adjusted = _adjusted(
        study, "test", {name: confounders[name] for name in audit.flagged}, evaluation
    )
    return {
        "confounds_only": bootstrap_metrics(
            target, study.labels[split.test], scores, table, 1, seed
        ),
        "adjusted": {ranking_metric(target): adjusted},
    }


def kinds_not_checked(study: Study, found: Iterable[str]) -> list[str]:
    """The expected kinds of confounder that are not among those ``found``, nor in the model."""
    phenotypes = study.cohort.phenotypes
    meanings = (meaning_of(n, phenotypes.description(n)) for n in study.cohort.settings.predictors)
    uses_scans = set(study.cohort.files) != {TABLE}
    accounted = set(found) | set(TargetColumn(study).kinds) | {m.kind for m in meanings if m}
    return [
        words
        for kind, words in EXPECTED.items()
        if kind not in accounted and (uses_scans or kind != "motion")
    ]


def not_checked_in_words(kinds: Sequence[str]) -> str:
    return f"Not checked, as the data have none that varies: {series(kinds)}."


def _overview(study: Study, audit: Audit) -> str:
    """What was audited, what was flagged, and what could not be checked."""
    tested = [n for n, test in (audit.confounders or {}).items() if np.isfinite(test.p_target)]
    if not tested and study.design.within_subjects:
        return (
            "No confounder was audited, as none that is known differs between a subject's samples."
        )
    if tested:
        sentences = [f"Audited {', '.join(tested)}. Flagged: {', '.join(audit.flagged) or 'none'}."]
    else:
        sentences = ["No confounder could be audited."]
    weak = [
        name
        for name, test in (audit.confounders or {}).items()
        if test.p_target <= corrected_alpha(len(tested)) and not test.flagged
    ]
    if weak:
        sentences.append(f"Related to the target, but not seen to move the figure: {series(weak)}.")
    if audit.not_checked:
        sentences.append(not_checked_in_words(audit.not_checked))
    if audit.other_differences:
        sentences.append(
            f"Not audited, but strongly related to {study.target.name}: "
            f"{join_names(audit.other_differences, MOST_NAMED)} (see --audit)."
        )
    return " ".join(sentences)


def _conclude(study: Study, audit: Audit, metrics: Metrics, headline: Headline) -> Conclusion:
    assert audit.metric and audit.adjusted
    split, metric = headline.split, audit.metric
    adjusted = audit.test["adjusted"][metric] if audit.test and split == "test" else audit.adjusted
    site = study.cohort.settings.site
    only_site = site is not None and list(audit.flagged) == [study.cohort.phenotypes.column(site)]
    return Conclusion.of(
        split, metric, metrics[metric], metrics[headline.metric], adjusted, only_site
    )


def _concern(study: Study, audit: Audit, flagged: Mapping[str, Confounder]) -> str:
    """What the flagged confounders predict by themselves, what remains, and what to do."""
    assert audit.conclusion and audit.confounders
    conclusion, tests = audit.conclusion, audit.confounders
    own = series(
        f"{n} ({METRICS[conclusion.metric]} {fixed(tests[n].alone)} alone)" for n in flagged
    )
    sentence = f"{capital(conclusion.in_words(own, study.target.name))}."
    can_help = conclusion.is_threat and conclusion.remainder is not Remainder.UNKNOWN
    if can_help and (options := series(remedies(study, flagged), "or")):
        sentence += f" To train a model that relies on that less, try {options}."
    return sentence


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
