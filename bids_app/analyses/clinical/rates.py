"""Held-out rates with their intervals, such as sensitivity and specificity at the thresholds that
each model set on its training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.findings import Estimate, Findings, MetricsSection
from bids_app.core.learning import Prediction
from bids_app.core.samples import Target
from bids_app.models.thresholds import SPECIFICITIES
from bids_app.reports.wording import estimate, fixed, series
from bids_app.study.study import Study
from bids_app.validation.cross_validation import pool
from bids_app.validation.evaluation import Evaluation
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_estimate, resampling_weights
from bids_app.validation.pipeline import contrast_scores

CALL_COLUMNS = {
    f"positive_at_{percent}": f"1 if the score is above the threshold for {percent}% specificity, "
    "which the model set on its training subjects; else 0."
    for percent in SPECIFICITIES
}


@dataclass(frozen=True)
class OperatingPoint:
    """The held-out rates at a threshold that was set for the ``nominal`` specificity."""

    nominal: float
    sensitivity: Estimate
    specificity: Estimate


@dataclass(frozen=True)
class AtSpecificity(MetricsSection):
    key = "at_specificity"
    cv: list[OperatingPoint] | None = None
    test: list[OperatingPoint] | None = None

    @property
    def splits(self) -> dict[str, list[OperatingPoint]]:
        splits = {"cv": self.cv, "test": self.test}
        return {name: points for name, points in splits.items() if points}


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


def estimate_shares(study: Study, split: str, rows: Array, hits: Array) -> list[Estimate]:
    """The mean of each of ``hits`` ``(shares, repeats, len(rows))``, with its 95% interval.

    ``rows`` index the split's rows. As for the other metrics, where the units are several
    subjects' runs the interval also spans that of resampling the subjects.
    """
    table = study.rows.iloc[study.rows_in(split)[rows]]
    inflation, seed = SHARED_TRAINING if split == "cv" else 1.0, study.design.plan.seed
    units, subjects = (table[name].to_numpy(str) for name in ("unit", "participant_id"))
    estimates = _over_units(study.target, hits, units, inflation, seed)
    if 1 < len(set(subjects)) < len(set(units)):
        wider = _over_units(study.target, hits, subjects, inflation, seed)
        return list(map(_spanning, estimates, wider))
    return estimates


def _over_units(
    target: Target, hits: Array, units: Array, inflation: float, seed: int
) -> list[Estimate]:
    weights = resampling_weights(units, seed)
    labels = np.zeros(len(units), dtype=int)  # An accuracy's interval does not depend on them.
    return [
        bootstrap_estimate("accuracy", shares, target, labels, units, inflation)
        for shares in hits @ weights.T / weights.sum(axis=1)
    ]


def _spanning(first: Estimate, second: Estimate) -> Estimate:
    if not (first.ci and second.ci):
        return first
    return replace(first, ci=(min(first.ci[0], second.ci[0]), max(first.ci[1], second.ci[1])))
