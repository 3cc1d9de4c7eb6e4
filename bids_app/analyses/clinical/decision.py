"""The decision curve (Vickers and Elkin, 2006) at the prevalence that the user gave."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_app.analyses.clinical.rates import has_both_classes, rates
from bids_app.analyses.sections import Performance
from bids_app.core.arrays import Array
from bids_app.core.findings import Findings, MetricsSection, ResultTable
from bids_app.reports.verdict import Verdict, judge, nominal_chance
from bids_app.study.study import Study
from bids_app.study.targets import at_prevalence, priors
from bids_app.validation.evaluation import Evaluation

COLUMNS = {
    "threshold": "The probability, at the given prevalence, from which a subject is treated.",
    "net_benefit": "True positives per subject, less false positives times the threshold's odds.",
    "ci_low": "Of the net benefit's 95% interval, which takes the prevalence as known.",
    "treat_all": "The net benefit of treating everybody.",
    "treat_none": "The net benefit of treating nobody.",
}


@dataclass(frozen=True)
class DecisionCurve(MetricsSection):
    """By split, the longest range of threshold probabilities in which the whole interval of the
    net benefit is above treating all and treating none. None if there is no such threshold, or if
    the model was not shown to be better than chance."""

    key = "decision"
    prevalence: float
    beats_both: dict[str, tuple[float, float] | None]


def threshold_grid(prevalence: float) -> Array:
    """Every whole per cent, and finer steps below 1% where the prevalence is under 10%."""
    decades = range(3, int(np.ceil(-np.log10(prevalence))) + 2)
    finer = [np.arange(1, 10) / 10**decade for decade in reversed(decades)]
    return np.concatenate([*finer, np.arange(1, 100) / 100])


def net_benefit(study: Study, split: str, probabilities: Array, prevalence: float) -> pd.DataFrame:
    """The curve of a split's probabilities ``(repeats, rows)``, which assume this prevalence."""
    thresholds = threshold_grid(prevalence)
    measured = rates(study, split, probabilities >= thresholds[:, None, None])
    # Sensitivity and specificity, each (value and both ends, thresholds).
    found, spared = np.array(
        [[[rate.value, *(rate.ci or (np.nan, np.nan))] for rate in both] for both in measured]
    ).transpose(1, 2, 0)
    harm = (1 - prevalence) * thresholds / (1 - thresholds)
    value = prevalence * found[0] - harm * (1 - spared[0])
    # The two rates' own margins are combined (Zou and Donner, 2008). A bootstrap of the net benefit
    # would be sure of it at a high threshold that no negative happens to reach.
    below, above = np.hypot(prevalence * (found[1:] - found[0]), harm * (spared[1:] - spared[0]))
    return pd.DataFrame(
        {
            "split": split,
            "threshold": thresholds,
            "net_benefit": value,
            "ci_low": value - below,
            "ci_high": value + above,
            "treat_all": prevalence - harm,
            "treat_none": 0.0,
            "sensitivity": found[0],
            "specificity": spared[0],
        }
    )


def useful_range(curve: pd.DataFrame) -> tuple[float, float] | None:
    """The longest run of thresholds at which the whole interval beats treating all and none. The
    estimate alone does so somewhere for most models of noise."""
    beats = (curve["ci_low"] > curve["treat_all"].clip(lower=0)).to_numpy()
    runs = np.flatnonzero(np.diff(beats, prepend=False, append=False)).reshape(-1, 2)
    if not len(runs):
        return None
    start, stop = runs[np.diff(runs).argmax()]
    return float(curve["threshold"].iloc[start]), float(curve["threshold"].iloc[stop - 1])


def _beats_chance(performance: Performance, split: str) -> bool:
    """By the study's verdict, or by the interval if there was no test. Of a hundred thresholds,
    one may clear both lines where the model is no better than chance."""
    metrics = performance.splits[split]
    name = performance.headline_metric if performance.headline_metric in metrics else "auc"
    result = replace(metrics[name], p=metrics[name].p or 0.0)
    return (
        judge(result, performance.chance_of(split, name) or nominal_chance(name)) is Verdict.BETTER
    )


def range_in_words(useful: tuple[float, float] | None) -> str:
    both = "both treating all and treating none"
    if useful is None:
        return f"at no threshold probability is the model shown to beat {both}"
    low, high = (f"{100 * end:.3g}%" for end in useful)
    span = f"a threshold probability of {low}"
    span = span if low == high else f"threshold probabilities from {low} to {high}"
    return f"the model beats {both} at {span}"


def describe_decision_curve(
    study: Study, evaluations: Mapping[str, Evaluation], performance: Performance, where: str
) -> Findings:
    """The summary has the headline split's range, which it calls ``where``."""
    settings, target = study.cohort.settings, study.target
    if (shares := priors(settings, target)) is None:
        return Findings()
    prevalence, curves = float(shares[1]), {}
    for split, evaluation in evaluations.items():
        held_out = evaluation.scores.probabilities
        if held_out is not None and has_both_classes(study, split):
            adjusted = np.array([at_prevalence(p, settings, target)[:, 1] for p in held_out])
            curves[split] = net_benefit(study, split, adjusted, prevalence)
    if not curves:
        return Findings()
    useful = {
        split: useful_range(curve) if _beats_chance(performance, split) else None
        for split, curve in curves.items()
    }
    findings = Findings(DecisionCurve(prevalence, useful).as_metrics())
    findings.tables["decision"] = ResultTable(
        pd.concat(curves.values(), ignore_index=True),
        "The decision curve, from the held-out probabilities and averaged over repeats.",
        COLUMNS,
    )
    if (headline := performance.headline) in useful:
        findings.summary.append(f"In net benefit ({where}), {range_in_words(useful[headline])}.")
    return findings
