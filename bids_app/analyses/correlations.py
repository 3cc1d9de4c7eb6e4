"""``--correlate``: scores and chosen variables against other measures, within each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bids_app import registry
from bids_app.analyses.outcome import StudyOutcome, variables_of
from bids_app.core.arrays import safe_divide
from bids_app.core.errors import counted, join_names
from bids_app.core.findings import Findings, MetricsSection, ResultTable
from bids_app.reports.wording import p_clause
from bids_app.study.targets import correlated_measure
from bids_app.validation.exchangeability import varies_within
from bids_app.validation.pipeline import contrast_scores
from bids_app.validation.statistics import MIN_SUBJECTS, holm, regress

#: A model with more variables than this is not sparse, so they are not correlated singly.
MAX_VARIABLES = 50
HELD_OUT, FUNCTION, VARIABLE = "held-out score", "classification function", "variable"
COLUMNS = {
    "group": "The class within which subjects are compared.",
    "kind": "Held-out scores (averaged over repeats; of the final model for the test set), the "
    "final model's classification functions, or its variables.",
    "outcome": "The score or variable.",
    "measure": "The column of the phenotypes. Two categories count as 0 and 1.",
    "n": "The subjects who have the measure.",
    "r": "Pearson's correlation.",
    "p": "Two-sided.",
    "p_holm": "Corrected by Holm's method, across all rows of this kind.",
    "n_joint": "The subjects who have every measure that their class has.",
    "t_joint": "The measure's t when the outcome is regressed on all those measures together.",
    "p_joint": "Two-sided.",
    "p_joint_holm": "Corrected by Holm's method, across all rows of this kind.",
    "r2_adjusted": "Of that regression.",
}


@dataclass(frozen=True)
class Correlations(MetricsSection):
    """The rows of the correlations table that concern held-out scores."""

    correlations: list[dict[str, Any]]


def correlate_scores(outcome: StudyOutcome) -> Findings:
    study, cohort = outcome.study, outcome.study.cohort
    subjects = study.rows["participant_id"].to_numpy()
    outcomes = _outcomes(outcome).groupby(subjects, sort=False).mean()
    names = dict.fromkeys(map(cohort.phenotypes.column, cohort.settings.correlate))
    # Like the scores, the measures are averaged over a subject's visits.
    by_row = {n: study.read(partial(correlated_measure, name=n)) for n in names}
    measures = pd.DataFrame(by_row).groupby(subjects, sort=False).mean()
    groups = np.full(len(outcomes), "all")
    if study.target.classes and not varies_within(subjects, study.labels):
        groups = np.array(study.target.classes)[study.labels[~pd.Index(subjects).duplicated()]]
    rows = [
        {"group": group, **row}
        for group in dict.fromkeys((*study.target.classes, "all"))
        if (members := groups == group).any()
        for row in _relate(outcomes[members], measures[members])
    ]
    table, findings = pd.DataFrame(rows, columns=list(COLUMNS)), Findings()
    if unused := [name for name in names if name not in set(table["measure"])]:
        findings.warnings.append(
            f"Not correlated, as too few subjects of any class differ in it: {join_names(unused)}."
        )
    if table.empty:
        return findings
    for name in ("p", "p_joint"):
        by_kind = table.dropna(subset=name).groupby("kind")[name]
        table[f"{name}_holm"] = by_kind.transform(lambda p: holm(p.to_numpy(float)))
    findings.tables["correlations"] = ResultTable(table, "Correlations within classes.", COLUMNS)
    points = outcomes[HELD_OUT].reset_index(names="participant_id")
    points.insert(1, "group", groups)
    for name, values in measures.items():
        points[f"measure_{name}" if name in points else name] = values.to_numpy()
    meaning = "Each subject's held-out score and measures."
    findings.tables["correlated"] = ResultTable(points, meaning)
    scores = table[table["kind"] == HELD_OUT]
    findings.record(Correlations(scores.drop(columns="kind").to_dict("records")))
    significant = [
        "{measure} in {group} (r = {r:.2f}, corrected {0})".format(p_clause(row["p_holm"]), **row)
        for row in scores[scores["p_holm"] < 0.05].to_dict("records")
    ]
    if n_tests := int(scores["p"].count()):
        tests = f"after correcting for {counted(n_tests, 'test')}"
        findings.summary.append(
            f"Held-out scores correlate with {join_names(significant, 4)}, {tests}."
            if significant
            else f"No correlation of held-out scores with {join_names(names)} is significant "
            f"{tests}."
        )
    return findings


def _outcomes(outcome: StudyOutcome) -> pd.DataFrame:
    """The scores and variables to correlate: a row for each sample, columns by (kind, name)."""
    study, target = outcome.study, outcome.study.target
    evaluations = outcome.evaluations.values()
    means = [evaluation.scores.map(lambda a: a.mean(axis=0)) for evaluation in evaluations]
    scores = np.concatenate([mean.correlated if target.numeric else mean.values for mean in means])
    between_subjects = not varies_within(study.rows["participant_id"].to_numpy(), study.labels)
    if target.numeric:
        columns = {(HELD_OUT, "score"): scores}
    elif not between_subjects:  # Each subject has every class, so use the true class's margin.
        true_class = scores[np.arange(len(scores)), study.labels]
        margins = true_class - (scores.sum(axis=1) - true_class) / (target.n_scores - 1)
        columns = {(HELD_OUT, "margin"): margins}
    else:
        names = ["score"] if target.n_scores == 2 else [f"score_{name}" for name in target.classes]
        columns = {(HELD_OUT, n): s for n, s in zip(names, contrast_scores(scores).T, strict=True)}
    learner, model = outcome.problem.pipeline.learner, registry.MODELS[outcome.settings.model]
    weights = learner.weights(outcome.final.learner)
    matrices = all(block.kind == "matrix" for block in outcome.prepared.blocks.values())
    chosen = np.flatnonzero(weights.any(axis=1) if weights is not None and matrices else [])
    if (
        between_subjects
        and len(chosen)
        and (model.selects_variables or len(chosen) <= MAX_VARIABLES)
    ):
        variables = variables_of(outcome, chosen)
        if (by_class := model.classification_scores(outcome, variables)) is not None:
            functions = zip(target.classes, by_class.T, strict=True)
            columns |= {(FUNCTION, f"score_{name}"): values for name, values in functions}
        columns |= {
            (VARIABLE, n): v for n, v in zip(variables.names, variables.values.T, strict=True)
        }
    return pd.DataFrame(columns)


def _relate(outcomes: pd.DataFrame, measures: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Rows that regress each outcome on each measure, alone and jointly, within one class."""
    measures = measures.loc[:, (measures.count() >= MIN_SUBJECTS) & (measures.nunique() > 1)]
    if measures.empty:
        return
    y, x = outcomes.to_numpy(float), measures.to_numpy(float)
    complete = np.isfinite(x).all(axis=1)
    t_joint, p_joint, explained = regress(y[complete], x[complete])
    for number, measure in enumerate(measures):
        known = np.isfinite(x[:, number])
        (t,), (p,), _ = regress(y[known], x[known, number, None])
        r = safe_divide(t, np.sqrt(t**2 + known.sum() - 2))
        for column, (kind, name) in enumerate(outcomes.columns):
            yield {
                "kind": kind,
                "outcome": name,
                "measure": measure,
                "n": known.sum(),
                "r": r[column],
                "p": p[column],
                "n_joint": complete.sum(),
                "t_joint": t_joint[number, column],
                "p_joint": p_joint[number, column],
                "r2_adjusted": explained[column],
            }
