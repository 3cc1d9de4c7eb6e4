"""How each column of the subjects' tables is read, decided once over all of its visits."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.inputs.cells import (
    Codes,
    as_categories,
    as_plain_numbers,
    find_codes,
    has_fractions,
    holds_families,
    holds_identifiers,
    holds_numbers,
)
from bids_app.inputs.column_names import Term, Terms, find_terms, spelling
from bids_app.inputs.subject_tables import Column, SubjectTables
from bids_app.inputs.tables import NO_NUMBER, parse_numbers
from bids_app.inputs.visits import CellChooser
from bids_app.inputs.vocabulary import names_site_or_scanner
from bids_app.settings.model import Settings


class _Reading:
    """What follows from one column's cells. Numbers are judged among ``subjects`` alone."""

    def __init__(self, column: Column, subjects: Sequence[str], is_grouping: bool) -> None:
        self._column, self._subjects, self._is_grouping = column, subjects, is_grouping

    @cached_property
    def is_family(self) -> bool:
        column = self._column
        once_each = (column.texts([subject])[0] for subject in column.by_subject | column.by_visit)
        return holds_families(column.name, once_each, column.levels)

    @cached_property
    def is_site(self) -> bool:
        column = self._column
        is_named = names_site_or_scanner(column.name, column.description)
        return is_named and not has_fractions(column.texts())

    @cached_property
    def codes(self) -> Codes:
        column = self._column
        if column.is_computed:
            return Codes()
        is_grouping = self._is_grouping or self.is_family or self.is_site
        identifiers = is_grouping or holds_identifiers(column.name)
        return find_codes(column.name, column.texts(), column.levels, identifiers)

    @cached_property
    def chooser(self) -> CellChooser:
        column, missing = self._column, set(self.codes.missing)
        if column.by_visit and self.holds_numbers:
            missing |= {text for text in column.texts() if text.lower() in NO_NUMBER}
        return CellChooser(column, missing)

    @cached_property
    def category_of_text(self) -> dict[str, str]:
        texts = self._without_codes(self._column.texts())
        return dict(zip(texts, as_categories(texts), strict=True))

    @cached_property
    def plain_of_text(self) -> dict[str, str]:
        texts = list(dict.fromkeys(self._without_codes(self._column.texts(self._subjects))))
        return dict(zip(texts, as_plain_numbers(pd.Series(texts, dtype=object)), strict=True))

    @cached_property
    def holds_numbers(self) -> bool:
        column = self._column
        texts = self._without_codes(column.texts(self._subjects))
        is_grouping = self.is_family or self.is_site
        return not is_grouping and holds_numbers(column.name, texts, column.levels)

    def _without_codes(self, texts: Iterable[str]) -> list[str]:
        return [text for text in texts if text not in self.codes.missing]


class ColumnTypes:
    """Numbers or categories, and the codes for missing values, by the cells and the options."""

    def __init__(self, tables: SubjectTables, subjects: Sequence[str], settings: Settings) -> None:
        self._tables, self._subjects, self._settings = tables, subjects, settings
        family = settings.family_id if settings.family_id != "none" else None
        self._groupings = [name for name in (settings.site, settings.pair, family) if name]
        self._readings: dict[Column, _Reading] = {}
        self._named: dict[str, Terms] = {}

    def forget(self, column: Column) -> None:
        """Decide anew, after a column was added or changed."""
        self._readings.pop(column, None)
        self._named.clear()

    def codes(self, column: Column) -> Codes:
        return self._reading(column).codes

    def chooser(self, column: Column) -> CellChooser:
        return self._reading(column).chooser

    def is_family(self, column: Column) -> bool:
        return self._reading(column).is_family

    def category_of_text(self, column: Column) -> dict[str, str]:
        return self._reading(column).category_of_text

    def plain_of_text(self, column: Column) -> dict[str, str]:
        return self._reading(column).plain_of_text

    def is_numeric(self, terms: Terms) -> bool:
        """An option that names one visit counts for the others, unless they are named too."""
        numeric = self._resolve(self._settings.numeric)
        categorical = self._resolve((*self._settings.categorical, *self._groupings))
        if terms in numeric or terms in categorical or len(terms) > 1:
            return terms in numeric or terms not in categorical
        column = terms[0].column
        whole = (Term(column),)
        if whole in numeric or whole in categorical:
            return whole in numeric
        if column in _columns(numeric) or column in _columns(categorical):
            return column in _columns(numeric)
        if column.conflict:
            raise DataError(column.conflict)
        return self._reading(column).holds_numbers

    def require_numbers(self, terms: Terms, user: str) -> None:
        """Refuse words. Categories that are written as numbers, such as a rating's, will do."""
        if len(terms) > 1 or self.is_numeric(terms):
            return
        plain = self.plain_of_text(terms[0].column)
        parsed = zip(plain, parse_numbers(plain.values()), strict=True)
        if words := [t for t, number in parsed if np.isnan(number) and t.lower() not in NO_NUMBER]:
            raise UsageError(
                f"{user} needs numbers, and '{spelling(terms)}' has categories "
                f"({join_names(sorted(words), 6)})."
            )

    def _reading(self, column: Column) -> _Reading:
        if column not in self._readings:
            is_grouping = column in _columns(self._resolve(self._groupings))
            self._readings[column] = _Reading(column, self._subjects, is_grouping)
        return self._readings[column]

    def _resolve(self, names: Sequence[str]) -> list[Terms]:
        for name in set(names) - self._named.keys():
            self._named[name] = find_terms(name, self._tables)
        return [self._named[name] for name in names]


def _columns(named: Iterable[Terms]) -> set[Column]:
    return {terms[0].column for terms in named if len(terms) == 1}
