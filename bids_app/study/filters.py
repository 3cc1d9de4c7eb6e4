"""Leaving out subjects, or visits, by their phenotypes and by the quality of their runs."""

from __future__ import annotations

import shlex
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from bids_app.core.errors import UsageError, join_names
from bids_app.core.progress import log
from bids_app.inputs.phenotypes import ID
from bids_app.inputs.tables import find_name
from bids_app.inputs.vocabulary import names_mean_fd
from bids_app.settings.options import Criterion, parse_criterion
from bids_app.study import run_quality

if TYPE_CHECKING:
    from bids_app.study.cohort import Cohort


def filter_by_phenotype(cohort: Cohort) -> Cohort:
    """Apply ``--include`` and ``--exclude``. Values of one column are alternatives."""
    settings, phenotypes = cohort.settings, cohort.phenotypes
    include = [_checked(cohort, text) for text in settings.include]
    exclude = [_checked(cohort, text) for text in settings.exclude]
    if settings.sessions in ("separate", "average"):
        phenotypes = phenotypes.by_visit()
    alternatives = defaultdict(list)
    for criterion in include:
        key = criterion.column if criterion.operator == "=" else criterion
        alternatives[key].append(criterion)
    for criteria in alternatives.values():
        meets = pd.concat(map(phenotypes.meets, criteria), axis=1).any(axis=1)
        cohort = cohort.without(meets.index[~meets], _not_included(criteria))
    for criterion in exclude:
        meets, (column, operator, value) = phenotypes.meets(criterion), criterion
        reason = f"{column} is {value}" if operator == "=" else str(criterion)
        cohort = cohort.without(meets.index[meets], reason)
    _warn_of_unused_exclusions(cohort, [*include, *exclude])
    return cohort


def _checked(cohort: Cohort, text: str) -> Criterion:
    criterion = parse_criterion(text)
    if find_name([ID], criterion.column):
        return criterion._replace(column=ID)
    cohort.require_one_visit(criterion.column)
    return criterion._replace(column=cohort.phenotypes.column(criterion.column))


def _not_included(criteria: list[Criterion]) -> str:
    if criteria[0].operator != "=":
        return f"does not meet {criteria[0]}"
    return f"{criteria[0].column} is not {' or '.join(criterion.value for criterion in criteria)}"


def _warn_of_unused_exclusions(cohort: Cohort, criteria: list[Criterion]) -> None:
    phenotypes = cohort.phenotypes
    used = {name for c in criteria if c.column != ID for name in phenotypes.base_columns(c.column)}
    for name in phenotypes.columns:
        if name.casefold().startswith("exclu") and name not in used:
            if phenotypes.varies_by_visit(name):
                values = "differs between visits"
            else:
                counts = phenotypes.categories(name)[list(cohort.subjects)].value_counts()
                named = (f"{value or 'n/a'} ({n} subjects)" for value, n in counts.items())
                values = f"has {join_names(named, 5)}"
            log.warning(
                f"The column '{name}' is unused. It {values}. "
                f"To apply it: --exclude {shlex.quote(name)}=VALUE."
            )


def measure_runs(cohort: Cohort) -> Cohort:
    """Add another tool's run summaries to the cohort, and motion and duration to the phenotypes."""
    imported: dict[str, dict[str, Any]] = {}
    for source in cohort.sources:
        imported |= source.family.imported_runs(source.files)
    cohort = replace(cohort, imported_runs=imported)
    runs = cohort.runs()
    by_subject, by_visit = (
        run_quality.subject_measures(each, cohort.conditions_used)
        for each in (runs, run_quality.by_visit(runs))
    )
    for name in run_quality.AS_PHENOTYPES:
        if by_subject[name]:
            cohort.phenotypes.add(name, by_visit[name] | by_subject[name], "the participant level")
    return cohort


def filter_by_run_quality(cohort: Cohort) -> Cohort:
    """Leave out those beyond the limits. Visits that are not averaged are judged one by one."""
    settings, judged, phenotypes = cohort.settings, cohort.subjects, cohort.phenotypes
    runs: run_quality.Runs = cohort.runs()
    if settings.sessions in ("separate", "change"):
        runs, judged, phenotypes = (
            run_quality.by_visit(runs),
            cohort.visit_ids,
            phenotypes.by_visit(),
        )
    measures = run_quality.subject_measures(runs, cohort.conditions_used)
    unrecorded = [who for who in judged if who not in measures["mean_fd"]]
    if settings.max_mean_fd and unrecorded and (column := _motion_column(cohort)):
        log.info(f"--max-mean-fd goes by the column '{column}' where no motion is recorded.")
        listed = phenotypes.numbers(column)[unrecorded]
        cohort = cohort.without(listed.index[listed.isna()], f"{column} is missing")
        measures["mean_fd"] |= listed.to_dict()
    for failing, reason in run_quality.subjects_beyond_limits(measures, judged, settings):
        cohort = cohort.without(failing, reason)
    run_quality.check_baselines(cohort.runs())
    return cohort


def _motion_column(cohort: Cohort) -> str | None:
    """The user's column of mean framewise displacement, if there is one."""
    columns = [name for name in cohort.phenotypes.columns if names_mean_fd(name)]
    if any(run["mean_fd"] is not None for runs in cohort.runs().values() for run in runs.values()):
        columns = [name for name in columns if name != "mean_fd"]  # That holds the recorded values.
    if len(columns) > 1:
        raise UsageError(
            f"The features record no motion, and --max-mean-fd could mean {join_names(columns)}. "
            f"Give --exclude {shlex.quote(f'{columns[0]}>{cohort.settings.max_mean_fd:g}')} "
            "instead."
        )
    return next(iter(columns), None)
