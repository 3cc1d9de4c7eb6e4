"""Which columns ``--predictors`` names, and whether they may be features."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from bids_app.core.errors import UsageError, counted, join_names
from bids_app.core.progress import log
from bids_app.study.design import USUAL_TARGETS
from bids_app.study.relatives import family_column

if TYPE_CHECKING:
    from bids_app.study.cohort import Cohort

#: A column of text with more categories is taken for identifiers or free text.
MAX_CATEGORIES = 50


def resolve_predictors(cohort: Cohort) -> tuple[str, ...]:
    """The predictors by their full names. A wildcard passes over columns that cannot be one."""
    phenotypes, patterns = cohort.phenotypes, cohort.settings.predictors
    named = phenotypes.expand([name for name in patterns if "*" not in name])
    roles, chosen, passed_over = _other_roles(cohort), [], []
    for name in phenotypes.expand(patterns):
        cohort.require_one_visit(name)
        if not (fault := _fault(cohort, name, roles, name in named)):
            chosen.append(name)
        elif name in named:
            raise UsageError(f"'{name}' cannot be among --predictors: it {fault}.")
        else:
            passed_over.append(f"{name} ({fault})")
    if passed_over:
        log.info(f"--predictors passes over {join_names(passed_over, 8)}.")
    if not chosen:
        raise UsageError(f"--predictors {shlex.join(patterns)} names no usable column.")
    log.info(
        f"{counted(len(chosen), 'predictor')}: {phenotypes.describe(chosen[:8], cohort.subjects)}"
        f"{'; and more' if len(chosen) > 8 else ''}."
    )
    return tuple(chosen)


def _targets(cohort: Cohort) -> list[str]:
    settings, phenotypes = cohort.settings, cohort.phenotypes
    if settings.targets:  # Their wildcards pass over the predictors.
        return phenotypes.expand([name for name in settings.targets if "*" not in name])
    names = [settings.target] if settings.target else USUAL_TARGETS
    return [phenotypes.column(name) for name in names if phenotypes.has(name)][:1]


def _other_roles(cohort: Cohort) -> dict[str, str]:
    settings, phenotypes = cohort.settings, cohort.phenotypes
    roles = dict.fromkeys(settings.covariates, "is a covariate, which is removed from all features")
    roles |= dict.fromkeys(filter(None, [family_column(cohort)]), "names the families")
    roles |= dict.fromkeys(filter(None, [settings.pair]), "names the pairs")
    roles |= dict.fromkeys(_targets(cohort), "is the target")
    return {phenotypes.column(name): role for name, role in roles.items()}


def _fault(cohort: Cohort, name: str, roles: dict[str, str], is_named: bool) -> str | None:
    """Why a column cannot be a predictor, if it cannot."""
    if name in roles:
        return roles[name]
    phenotypes, rows = cohort.sample_phenotypes, list(cohort.sample_ids)
    values = phenotypes.values(name)[rows]
    known = values[values.notna() & (values != "")]
    if known.nunique() < 2:
        return "is constant or empty"
    if not phenotypes.is_numeric(name) and known.nunique() > min(MAX_CATEGORIES, len(known) / 2):
        return "holds identifiers or free text"
    for target in _targets(cohort):
        # The same score at an earlier visit is a fine predictor, but only a user can know.
        if not is_named and phenotypes.base_columns(name) & phenotypes.base_columns(target):
            return "is part of the target"
        if is_target_at_these_visits(cohort, name, target):
            return "is the target at these visits"
    return None


def is_target_at_these_visits(cohort: Cohort, name: str, target: str) -> bool:
    """Whether two names mean one column, as ``hamd`` and ``hamd@post`` do for the later scans."""
    phenotypes, rows = cohort.sample_phenotypes, list(cohort.sample_ids)
    if not phenotypes.has(target) or not phenotypes.base_columns(name) & phenotypes.base_columns(
        target
    ):
        return False
    return phenotypes.values(name)[rows].equals(phenotypes.values(target)[rows])
