"""The column that stands for the site when ``--site`` is not given."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.core.progress import log
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.inputs.vocabulary import meaning_of, names_site_or_scanner

if TYPE_CHECKING:
    from bids_app.study.cohort import Cohort

#: A column that fewer subjects have does not say where the study took place.
MIN_SHARE_KNOWN = 0.9
NO_SITE = "none"


def with_site(cohort: Cohort) -> Cohort:
    """The cohort with ``--site`` settled: as given, none, or the column that is named like one."""
    settings, phenotypes = cohort.settings, cohort.sample_phenotypes
    if settings.site:
        is_none = settings.site.casefold() == NO_SITE
        return replace(cohort, settings=settings.updated(site=None)) if is_none else cohort
    named = [name for name in (settings.target, *settings.targets) if name and phenotypes.has(name)]
    targets = {column for name in named for column in phenotypes.base_columns(name)}
    if not (site := default_site(phenotypes, cohort.sample_ids, targets)):
        return cohort
    log.info(f"Sites are told by '{site}'. --site changes that.")
    return replace(cohort, settings=settings.updated(site=site, site_was_found=True))


def default_site(
    phenotypes: Phenotypes, ids: Sequence[str], exclude: Collection[str] = ()
) -> str | None:
    """The one column named like a site; of several, the finest if they nest, or else an error.

    A column of scanners counts if it nests within the sites, or if no column names those.
    """
    columns: dict[str, dict[str, pd.Series]] = {"site": {}, "scanner": {}}
    excluded = set(map(str.casefold, exclude))
    for name in phenotypes.columns:
        description = phenotypes.description(name)
        meaning = meaning_of(name, description)
        if meaning and names_site_or_scanner(name, description) and name.casefold() not in excluded:
            with suppress(DataError, UsageError):  # The audit reports a faulty column.
                values = phenotypes.categories(name)[list(ids)]
                if not phenotypes.is_numeric(name) and _groups_subjects(values):
                    columns[meaning.kind][name] = values
    sites, scanners = columns["site"], columns["scanner"]
    if not (candidates := sites or scanners):
        return None
    if not (finest := _finest(candidates)):
        raise UsageError(
            f"The columns {join_names(candidates)} are named like sites, but group the subjects "
            "differently. Choose one with --site COL, or give --site none."
        )
    within = {name: v for name, v in scanners.items() if _nests(v, candidates[finest])}
    return _finest({finest: candidates[finest]} | within) or finest


def _groups_subjects(values: pd.Series) -> bool:
    known = values[values != ""]
    return len(known) >= MIN_SHARE_KNOWN * len(values) and 2 <= known.nunique() <= len(known) // 2


def _finest(columns: Mapping[str, pd.Series]) -> str | None:
    """The column that nests within all others. Among equals, the most complete, then the first."""
    finest = [a for a in columns if all(_nests(columns[a], b) for b in columns.values())]
    return min(finest, key=lambda name: (columns[name] == "").sum(), default=None)


def _nests(fine: pd.Series, coarse: pd.Series) -> bool:
    pairs = {(a, b) for a, b in zip(fine, coarse, strict=True) if a and b}
    return len(pairs) == len(dict(pairs))
