"""Held-out sensitivity and specificity, at thresholds that each model set on its training rows."""

from collections.abc import Mapping

import numpy as np

from bids_app.analyses.clinical.sections import AtSpecificity, OperatingPoint
from bids_app.core.arrays import Array
from bids_app.core.findings import Estimate, Findings
from bids_app.core.learning import Prediction
from bids_app.models.thresholds import SPECIFICITIES
from bids_app.reports.wording import estimate, fixed, series
from bids_app.study.study import Study
from bids_app.validation.cross_validation import pool
from bids_app.validation.evaluation import Evaluation
from bids_app.validation.pipeline import contrast_scores
from bids_app.validation.proportions import estimate_shares

CALL_COLUMNS = {
    f"positive_at_{percent}": f"1 if the score is above the threshold for {percent}% specificity, "
    "which the model set on its training subjects; else 0."
    for percent in SPECIFICITIES
}


def calls(prediction: Prediction) -> dict[str, Array]:
    """Those of ``CALL_COLUMNS`` ``(rows,)`` for which the model has a threshold."""
    scores = contrast_scores(prediction.scores)[:, 0]
    return {
        f"positive_at_{percent}": (scores > threshold).astype(int)
        for percent, threshold in prediction.thresholds.items()
    }


def has_both_classes(study: Study, split: str) -> bool:
    return len(study.target.classes) == len(set(study.labels[study.rows_in(split)])) == 2


def rates(study: Study, split: str, positive: Array) -> list[tuple[Estimate, Estimate]]:
    """The sensitivity and specificity of each rule's calls ``(rules, repeats, rows)``."""
    labels = study.labels[study.rows_in(split)]
    sensitivities, specificities = (
        estimate_shares(study, split, rows, positive[..., rows] == label)
        for label in (1, 0)
        for rows in [np.flatnonzero(labels == label)]
    )
    return list(zip(sensitivities, specificities, strict=True))


def operating_points(study: Study, split: str, evaluation: Evaluation) -> list[OperatingPoint]:
    """A point for each specificity that every fold could set a threshold for."""
    if not has_both_classes(study, split):
        return []
    by_fold, n_rows = list(map(calls, evaluation.predictions)), len(study.rows_in(split))
    pooled = {
        percent: pool(evaluation.splits, [fold[column][:, None] for fold in by_fold], n_rows)
        for percent, column in zip(SPECIFICITIES, CALL_COLUMNS, strict=True)
        if all(column in fold for fold in by_fold)
    }
    if not pooled:
        return []
    measured = rates(study, split, np.array(list(pooled.values()))[..., 0])
    return [OperatingPoint(p / 100, *both) for p, both in zip(pooled, measured, strict=True)]


def describe_operating_points(
    study: Study, evaluations: Mapping[str, Evaluation], headline: str, where: str
) -> Findings:
    """The summary has the ``headline`` split's, which it calls ``where``."""
    points = {split: operating_points(study, split, e) for split, e in evaluations.items()}
    if not any(points.values()):
        return Findings()
    findings = Findings(
        AtSpecificity(points.get("cv") or None, points.get("test") or None).as_metrics()
    )
    if shown := points[headline]:
        findings.summary.append(
            f"Set for {series(f'{p.nominal:.0%}' for p in shown)} specificity ({where}): "
            f"sensitivity {series(estimate(p.sensitivity) for p in shown)}; "
            f"specificity reached {series(fixed(p.specificity.value) for p in shown)}."
        )
    return findings
