"""Classify conditions within each group of subjects, then compare the groups."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bids_app.analyses.characteristics import describe_subjects
from bids_app.analyses.design_findings import describe_relatives
from bids_app.analyses.findings import add_subjects_left_out, in_words
from bids_app.analyses.group_comparison import Grouping, compare_groups
from bids_app.analyses.outcome import Analysis, Result
from bids_app.analyses.parts import Part, describe_whole, side_by_side, working_on
from bids_app.analyses.predict import (
    build_problem,
    explain,
    join_look_alikes,
    load_screened,
    trainable_study,
    validate,
)
from bids_app.analyses.saving import saved_model
from bids_app.analyses.sections import Groups
from bids_app.core.errors import DataError, counted
from bids_app.core.findings import Findings, ResultTable
from bids_app.core.parallel import Workers
from bids_app.outputs.names import MODEL
from bids_app.study.cohort import Cohort
from bids_app.study.study import Study
from bids_app.study.targets import subject_groups
from bids_app.validation.intervals import interval_columns
from bids_app.validation.pipeline import compress

MIN_SUBJECTS = 2
ACCURACY_COLUMNS = {
    "accuracy": "The share of held-out samples that were classified correctly.",
    "true_positive_rate": "The accuracy for the second of two conditions.",
    "true_negative_rate": "The accuracy for the first of two conditions.",
    "p": "Of the accuracy, from permuting the conditions within subjects.",
}


class DecodingByGroup(Analysis):
    def __init__(self, cohort: Cohort) -> None:
        cohort, self.grouped_by, numbers, self.file_labels = subject_groups(cohort, "--decode")
        super().__init__(cohort)
        self.group_numbers, self.studies = numbers, {}
        for number, name in enumerate(self.grouped_by.classes):
            with working_on(f"Group {name}"):
                self.studies[name] = _group_study(cohort, numbers.index[numbers != number])

    def run(self, workers: Workers) -> Result:
        studies = self.studies
        whole, samples = load_screened(_pooled_study(self.cohort, studies), workers)
        groups = self.group_numbers[whole.rows["participant_id"]].to_numpy()

        parts, models = [], {}
        training = whole.rows_in("cv")
        probabilities = np.empty((len(training), whole.target.n_scores))
        for number, (name, study) in enumerate(studies.items()):
            with working_on(f"Group {name}"):
                screened = _require_subjects(study.without(whole.cohort.excluded))
                alike = [p for p in whole.alike if {p.first, p.second} <= {*study.cohort.subjects}]
                own = samples.take(np.flatnonzero(groups == number))
                outcome = validate(*join_look_alikes(screened, own, alike), workers)
                parts.append(
                    Part(name, f"group {self.file_labels[name]}", {"group": name}, explain(outcome))
                )
            models[f"{MODEL}-{self.file_labels[name]}"] = saved_model(outcome)
            held_out = outcome.cv.scores.probabilities
            assert held_out is not None
            probabilities[groups[training] == number] = held_out.mean(axis=0)

        problem = build_problem(whole, samples)
        problem = replace(problem, samples=compress(problem.samples, problem.pipeline))
        findings = _describe(whole, self.grouped_by.name, parts)
        subjects = whole.rows.assign(label=groups).drop_duplicates(
            "participant_id", ignore_index=True
        )
        findings.add(describe_subjects(replace(whole, target=self.grouped_by, rows=subjects)))
        grouping = Grouping(problem, groups[training])
        findings.add(
            compare_groups(grouping, list(studies), probabilities, self.cohort.settings, workers)
        )
        add_subjects_left_out(findings, whole.cohort)
        return Result(findings, models)


def _group_study(cohort: Cohort, others: pd.Index) -> Study:
    """The plain ``--decode`` study of one group, which is also what its saved model describes."""
    settings = cohort.settings.updated(target=None, classes=())
    group = replace(cohort.without(others, ""), settings=settings, excluded={})
    return _require_subjects(trainable_study(group))


def _require_subjects(study: Study) -> Study:
    if study.rows["participant_id"][study.rows_in("cv")].nunique() < MIN_SUBJECTS:
        raise DataError(f"Comparing groups takes {MIN_SUBJECTS} subjects in each. See --classes.")
    return study


def _pooled_study(cohort: Cohort, studies: Mapping[str, Study]) -> Study:
    """A study of all the groups' rows, so that they are loaded onto one grid."""
    for study in studies.values():
        for subject, reason in study.cohort.excluded.items():
            cohort = cohort.without([subject], reason)
    rows = pd.concat([study.rows for study in studies.values()])
    rows = rows.sort_values("split", kind="stable", ignore_index=True)
    return Study(cohort, next(iter(studies.values())).target, rows).with_relatives_together()


def _describe(whole: Study, grouped_by: str, parts: list[Part]) -> Findings:
    settings, conditions = whole.cohort.settings, whole.target.classes
    findings = describe_whole(whole.cohort, whole.target)
    positive = f"; {conditions[1]} is positive" if len(conditions) == 2 else ""
    findings.summary.insert(
        0,
        f"Classified {', '.join(conditions)} within each {grouped_by}, with {settings.model}"
        f"{positive}.",
    )
    findings.add(describe_relatives(whole))
    groups = {part.title: part.metrics for part in parts}
    findings.record(Groups(grouped_by, groups))
    findings.add(side_by_side(parts))
    for part in parts:
        splits, size = part.performance.splits, counted(part.cohort.n_subjects, "subject")
        findings.summary.append(f"{part.title} ({size}): {in_words(splits['cv'])}.")
        if "test" in splits:
            findings.summary.append(f"{part.title}, test set: {in_words(splits['test'])}.")
    rows = [_accuracy_row(part) for part in parts]
    findings.tables["accuracy"] = ResultTable(rows, "Each group's classifier.", ACCURACY_COLUMNS)
    _add_observed_probability(findings, conditions)
    return findings


def _accuracy_row(part: Part) -> dict[str, Any]:
    cv = part.performance.splits["cv"]
    rates = {"true_positive_rate": "sensitivity", "true_negative_rate": "specificity", "auc": "auc"}
    return {
        "group": part.title,
        "n_subjects": part.n_training_subjects,
        "accuracy": cv["accuracy"].value,
        **interval_columns(cv["accuracy"]),
        **{column: cv[name].value for column, name in rates.items() if name in cv},
        "p": cv["accuracy"].p,
    }


def _add_observed_probability(findings: Findings, conditions: tuple[str, ...]) -> None:
    table = findings.tables["predictions"]
    rows = table.rows
    by_condition = (
        [1 - rows["probability"], rows["probability"]]
        if len(conditions) == 2
        else [rows[f"probability_{name}"] for name in conditions]
    )
    of_observed = np.select([rows["observed"] == name for name in conditions], by_condition)
    meaning = {"probability_observed": "The probability of the true condition."}
    findings.tables["predictions"] = ResultTable(
        rows.assign(probability_observed=of_observed),
        table.description,
        {**table.meanings, **meaning},
    )
