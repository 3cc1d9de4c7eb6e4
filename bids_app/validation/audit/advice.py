"""What a user can do about flagged confounders. Only options that would work are advised."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from bids_app.core.errors import ExpectedError
from bids_app.inputs.vocabulary import names_mean_fd
from bids_app.study.design import SampleKind
from bids_app.study.matching import matched_sets
from bids_app.study.study import Study
from bids_app.validation.assembly import model_class
from bids_app.validation.audit.confounders import Confounder

#: Matching is advised only if it would leave this many sets to train on.
MIN_MATCHED_SETS = 10


def remedies(study: Study, flagged: Mapping[str, Confounder]) -> Iterator[str]:
    """Options for training anew."""
    if study.design.external:
        return
    settings, phenotypes = study.cohort.settings, study.cohort.phenotypes
    columns = [confounder.column for confounder in flagged.values() if confounder.column]
    removed = list(map(phenotypes.column, settings.covariates))
    taken = {*removed, *settings.predictors}
    if model_class(settings).input_kind == "matrix" and (
        new := [c for c in columns if c not in taken]
    ):
        yield f"--covariates {shlex.join([*removed, *new])}"
    if columns and _can_match(study, columns):
        yield f"--match {shlex.join(columns)}"
    if not settings.max_mean_fd and (motion := [c for c in columns if names_mean_fd(c)]):
        is_only = len([name for name in phenotypes.columns if names_mean_fd(name)]) == 1
        yield "--max-mean-fd MM" if is_only else f"--exclude {shlex.quote(f'{motion[0]}>MM')}"
    if "missing_conditions" in flagged:
        yield "--conditions that everybody has"
    if "session" in flagged and study.design.sample is SampleKind.VISIT:
        yield "one --session-label"


def _can_match(study: Study, columns: list[str]) -> bool:
    cohort, settings = study.cohort, study.cohort.settings
    is_free = study.design.sample is SampleKind.SUBJECT and study.design.unit == "subject"
    if not is_free or study.target.numeric or settings.match or study.related:
        return False
    training = study.rows[study.rows["split"] == "cv"]
    trial = replace(cohort, settings=settings.updated(match=columns))
    try:
        sets = matched_sets(
            trial, study.target, pd.Series(training["label"].to_numpy(), training["participant_id"])
        )
    except ExpectedError:
        return False
    return sets[sets != ""].nunique() >= MIN_MATCHED_SETS
