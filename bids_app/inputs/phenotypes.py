"""What is known of each subject and visit: participants.tsv and the tables joined to it."""

import copy
import operator
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.errors import DataError, UsageError, join_names, match_name
from bids_app.core.labels import canonical
from bids_app.inputs.cells import may_hold_codes, read_roughly
from bids_app.inputs.column_names import (
    Term,
    Terms,
    expand_pattern,
    find_terms,
    parse_name,
    spelling,
)
from bids_app.inputs.column_types import ColumnTypes
from bids_app.inputs.identifiers import ID, match_subjects, split_visit_id, visit_id
from bids_app.inputs.subject_tables import Column, SubjectTables
from bids_app.inputs.tables import NO_NUMBER, find_name, numbers, parse_numbers
from bids_app.inputs.visits import Cell, Row, how_to_choose
from bids_app.settings.model import Settings
from bids_app.settings.options import Criterion, parse_criterion

__all__ = ["ID", "Phenotypes", "visit_id"]

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Phenotypes:
    """The columns of participants.tsv and the tables joined to it, by ``participant_id``.

    A name is a column, ``COL@SESSION`` or ``A - B``. A fault in a column raises an error only when
    that column is used.

    Attributes
    ----------
    subjects : list of str
        The subjects whose values are returned, in order.
    listed, without_features : set of str
        The IDs in the tables that are among ``subjects``, and those that are not.
    everybody : list of str
        ``subjects`` and the IDs in the tables, sorted.
    """

    def __init__(self, raw: Path, subjects: Sequence[str], settings: Settings) -> None:
        self._tables = SubjectTables(raw, subjects, settings)
        self.subjects = list(subjects)
        self.listed = self._tables.ids & set(subjects)
        self.without_features = self._tables.ids - self.listed
        self.everybody = sorted({*subjects, *self.without_features})
        self._types = ColumnTypes(self._tables, self.subjects, settings)
        self._settings = settings
        self._visits: dict[str, Sequence[str]] = {}
        self._is_by_visit = False

    def use_visits(self, visits: Mapping[str, Sequence[str]]) -> None:
        """Say which sessions' scans are analysed, in order, by participant ID.

        A bare name then stands for those visits: the first of them if ``--sessions`` is change or
        separate, and otherwise their mean.
        """
        latest = {subject: tuple(sessions) for subject, sessions in visits.items()}
        self._visits.clear()  # In place, because the views share it.
        self._visits.update(latest)

    def by_visit(self) -> "Phenotypes":
        """A live view whose series are indexed by the ``visit_id`` of each visit in use."""
        view = copy.copy(self)
        view._is_by_visit = True
        return view

    def add(self, name: str, values: Mapping[str, float | str | None], source: str) -> None:
        """Add a measure that was computed, unless the user's tables have such a column.

        The keys are participant IDs or ``visit_id``s. A key that was added before keeps its value.
        """
        column = self._tables.columns.setdefault(name, Column(name, source, is_computed=True))
        if column.is_computed:
            for key, value in values.items():
                if pd.notna(value):
                    column.put(*split_visit_id(key), str(value))
            self._types.forget(column)

    def with_columns(
        self, columns: Mapping[str, Sequence[str]], ids: Sequence[str], settings: Settings
    ) -> "Phenotypes":
        """A copy that also has these cells, of subjects or visits, and reads by these settings."""
        other = copy.copy(self)
        other._tables, other._settings = self._tables.with_columns(columns, ids), settings
        other._types = ColumnTypes(other._tables, self.subjects, settings)
        other.listed = other._tables.ids & set(self.subjects)
        return other

    @property
    def columns(self) -> list[str]:
        return list(self._tables.columns)

    def has(self, name: str) -> bool:
        """Whether there is a column of this name, whatever its case."""
        if name.casefold() in map(str.casefold, self._tables.columns):
            return True
        terms = find_terms(name, self._tables) if re.search(r"[^\w ]", name) else ()
        return len(terms) > 1 or any(term.session for term in terms)

    def column(self, name: str) -> str:
        """The table's own spelling of a name; a usage error if there is none."""
        return spelling(self._terms(name))

    def expand(self, patterns: Sequence[str]) -> list[str]:
        """The names that these patterns stand for, each once. Only ``*`` is a wildcard."""
        names = (name for pattern in patterns for name in expand_pattern(pattern, self._tables))
        return list(dict.fromkeys(names))

    def base_columns(self, name: str) -> set[str]:
        """The table columns that a name is made from."""
        return {term.column.name for term in self._terms(name)}

    def varies_by_visit(self, name: str) -> bool:
        """Whether a name that no ``@`` pins differs between some subject's visits."""
        terms = self._terms(name)
        return any(not term.session and self._types.chooser(term.column).varies for term in terms)

    def meanings(self, name: str) -> Mapping[str, str]:
        """What the sidecar says that a column's values mean."""
        first, *others = self._terms(name)
        return {} if others else first.column.levels

    def description(self, name: str) -> str:
        """What the sidecar says of one of the ``columns``; empty for any other name."""
        column = self._tables.columns.get(name)
        return column.description if column else ""

    def at_a_glance(self, name: str, subjects: Sequence[str]) -> Array | None:
        """One of the ``columns``, read quickly and without any check, to search among thousands.

        None if it takes more care: it has visits, or its numbers may be codes of categories.
        """
        column = self._tables.columns[name]
        if column.by_visit or column.levels or may_hold_codes(name):
            return None
        return read_roughly([column.by_subject.get(subject, "") for subject in subjects])

    def is_numeric(self, name: str) -> bool:
        return self._types.is_numeric(self._terms(name))

    def family_column(self) -> str | None:
        """The column that says who is related, if its name and its values show that."""
        found = [name for name, c in self._tables.columns.items() if self._types.is_family(c)]
        if len(found) > 1 and len(set(map(self._grouping, found))) > 1:
            raise UsageError(
                f"The columns {join_names(found)} are named like families, but group the subjects "
                "differently. Choose one with --family-id COL, or give --family-id none."
            )
        return found[0] if found else None

    def values(self, name: str) -> pd.Series:
        """A column by subject: as ``numbers`` or as ``categories``, by its type."""
        return self.numbers(name) if self.is_numeric(name) else self.categories(name)

    def numbers(self, name: str) -> pd.Series:
        """Floats, NaN for missing. ``18-38`` counts as its middle, and ``89+`` as 89."""
        terms = self._terms(name)
        for term in terms:
            self._refuse_doubtful_codes(term)
        return self._numbers(terms, self._rows())

    def categories(self, name: str) -> pd.Series:
        """Text, "" for missing. Spellings that differ in case or spacing alone are one category.

        Subjects without features are included, so that they can be counted by class.
        """
        terms = self._terms(name)
        for term in terms if len(terms) > 1 else ():
            self._refuse_doubtful_codes(term)
        return self._categories(terms)

    def matches(self, name: str, value: str) -> pd.Series:
        """Flag the subjects whose column ``name`` has this value; raise if the value is unknown."""
        rows = self._rows(everybody=True)
        if find_name([ID], name):
            (subject,) = match_subjects([value], self.subjects)
            if not self._settings.participant_label:  # With it, not every subject is known.
                subject = match_name(subject, self.everybody, "subject")
            return _series([row.subject == subject for row in rows], rows, bool)
        terms = self._terms(name)
        categories, column = self._categories(terms), terms[0].column
        if value.casefold() == "n/a":
            return categories == ""
        known = set(categories) - {""}
        if len(terms) == 1:
            if canonical(value) in map(canonical, self._types.codes(column).missing):
                cells = self._cells(terms[0], rows, with_codes=True)
                coded = {cell.row for cell in cells if canonical(cell.text) == canonical(value)}
                return _series([row.name in coded for row in rows], rows, bool)
            if value in column.blanked:
                raise UsageError(
                    f"'{value}' in column '{column.name}' was read as missing, which "
                    f"{column.name}=n/a selects; {_how_to_keep(column)}."
                )
            known |= set(self._types.category_of_text(column).values())
        return categories.isin(_spellings(spelling(terms), value, sorted(known)))

    def meets(self, criterion: Criterion) -> pd.Series:
        """Flag the subjects who meet a criterion. A missing value meets only ``COL=n/a``."""
        flags = self._meets(criterion)
        for term in self._terms(criterion.column) if criterion.operator in _ORDERINGS else ():
            self._refuse_doubtful_codes(term)
        return flags

    def describe(self, names: Sequence[str], subjects: Sequence[str] = ()) -> str:
        """Describe these columns' types and values, over ``subjects`` or else all subjects."""
        wanted = set(subjects or self.subjects)
        rows = [row.name for row in self._rows(everybody=True) if {row.name, row.subject} & wanted]
        found = dict.fromkeys(filter(None, (find_terms(name, self._tables) for name in names)))
        return "; ".join(
            f"{spelling(terms)}: {self._type_in_words(terms, rows)}"
            + "".join(map(self._missing_in_words, dict.fromkeys(term.column for term in terms)))
            for terms in found
        )

    def _terms(self, name: str) -> Terms:
        return parse_name(name, self._tables)

    def _rows(self, everybody: bool = False) -> list[Row]:
        subjects = [*self.subjects, *sorted(self.without_features)] if everybody else self.subjects
        visits = self._visits
        if self._is_by_visit:
            return [Row(visit_id(s, v), s, (v,)) for s in subjects for v in visits.get(s, ())]
        n_used = 1 if self._settings.sessions in ("change", "separate") else None
        return [Row(subject, subject, visits.get(subject, ())[:n_used]) for subject in subjects]

    def _cells(self, term: Term, rows: Sequence[Row], with_codes: bool = False) -> list[Cell]:
        column = term.column
        if column.conflict:
            raise DataError(column.conflict)
        if column.in_sessions_files and self._tables.unread:
            self._require_sessions_files(term)
        cells = self._types.chooser(column).choose(term, rows, self._visits, self._is_by_visit)
        codes = self._types.codes(column).missing
        return cells if with_codes else [cell for cell in cells if cell.text not in codes]

    def _require_sessions_files(self, term: Term) -> None:
        """Refuse to take a value for missing when its file could not be read."""
        lacking = self._tables.unread.keys() & (self._visits or self.subjects)
        if not term.session:
            lacking -= term.column.by_subject.keys()
        for name, sign, value in map(parse_criterion, self._settings.exclude):
            if sign == "=" and find_name([ID], name):
                lacking -= set(match_subjects([value], self.subjects))
        if lacking:
            raise DataError(
                f"'{term}' needs the sessions file of {join_names(sorted(lacking), 3)}. "
                f"{self._tables.unread[min(lacking)]}"
            )

    def _numbers(self, terms: Terms, rows: Sequence[Row]) -> pd.Series:
        if len(terms) == 2:
            for term in terms:
                self._types.require_numbers((term,), f"The difference '{spelling(terms)}'")
            first, second = (self._numbers((term,), rows) for term in terms)
            return (first - second).map(_rounded).astype(float)
        column, cells = terms[0].column, self._cells(terms[0], rows)
        plain = self._types.plain_of_text(column)
        places = [_place(cell, column) for cell in cells]
        texts = [plain.get(cell.text, cell.text) for cell in cells]
        parsed = numbers(pd.Series(texts, places, object, column.name), column.source, "row")
        values = pd.Series(parsed, pd.Index([cell.row for cell in cells], object))
        if not values.index.is_unique:
            values = values.groupby(level=0).mean().map(_rounded)
        return _series(values.reindex([row.name for row in rows]).tolist(), rows, float)

    def _numbers_of_everybody(self, terms: Terms) -> pd.Series:
        rows = self._rows(everybody=True)
        try:
            return self._numbers(terms, rows)
        except DataError:  # A faulty cell of somebody without features stops nothing.
            return self._numbers(terms, self._rows()).reindex([row.name for row in rows])

    def _categories(self, terms: Terms) -> pd.Series:
        rows, column = self._rows(everybody=True), terms[0].column
        found: dict[str, str] = {}
        if len(terms) == 2:
            found = self._numbers_of_everybody(terms).dropna().map(_as_text).to_dict()
        else:
            category = self._types.category_of_text(column)
            cells = self._cells(terms[0], rows)
            differing = [
                cell
                for cell in cells
                if found.setdefault(cell.row, category[cell.text]) != category[cell.text]
            ]
            if differing and not self._types.is_numeric(terms):
                cell = differing[0]
                raise UsageError(
                    f"'{column.name}' is both {found[cell.row]} and {category[cell.text]} at the "
                    f"visits of {cell.subject}. {how_to_choose(column)}"
                )
            if averaged := {cell.row for cell in differing}:
                means = self._numbers(terms, [row for row in rows if row.name in averaged])
                found |= means.dropna().map(_as_text).to_dict()
        return _series([found.get(row.name, "") for row in rows], rows).rename(spelling(terms))

    def _grouping(self, name: str) -> tuple[int, ...]:
        """Equal for columns that group alike. A subject without a value stands alone."""
        values = self.categories(name)[[row.name for row in self._rows()]]
        first_row: dict[str | int, int] = {}
        return tuple(first_row.setdefault(value or row, row) for row, value in enumerate(values))

    def _meets(self, criterion: Criterion) -> pd.Series:
        name, sign, value = criterion
        is_id = find_name([ID], name)
        if sign == "=":
            return self.matches(name, value)
        if sign == "!=":
            differs = ~self.matches(name, value)
            return differs if is_id else differs & ~self.matches(name, "n/a")
        if is_id:
            raise UsageError(f"'{criterion}': IDs are no numbers, and take only = and !=.")
        terms = self._terms(name)
        self._types.require_numbers(terms, f"'{criterion}'")
        try:
            (limit,) = numbers(pd.Series([value]), criterion)
        except DataError:
            limit = np.nan
        if np.isnan(limit):
            raise UsageError(f"'{criterion}' needs a plain number after {sign}, as 1200 or 0.5.")
        return _ORDERINGS[sign](self._numbers_of_everybody(terms), limit)

    def _refuse_doubtful_codes(self, term: Term) -> None:
        """Refuse a number that may be a code, unless those who have it are left out anyway."""
        column = term.column
        if not (doubtful := self._types.codes(column).doubtful):
            return
        suspect = [cell for cell in self._cells(term, self._rows()) if cell.text in doubtful]
        left_out = self._left_out() if suspect else set()
        if suspect := [cell for cell in suspect if cell.row not in left_out]:
            value, name = suspect[0].text, Term(column, suspect[0].session)
            places = dict.fromkeys(_place(cell, column) for cell in suspect if cell.text == value)
            raise DataError(
                f"{column.source}: {value} in column '{column.name}' ({join_names(places, 3)}) "
                "lies apart from the other numbers, and may be a code for a missing value. If it "
                f"is, write n/a or give --exclude {shlex.quote(f'{name}={value}')}; "
                f"{_how_to_keep(column)}."
            )

    def _left_out(self) -> set[str]:
        """The rows that ``--exclude``, or a comparison of ``--include``, leaves out."""
        flags = [self._meets(parse_criterion(text)) for text in self._settings.exclude]
        for criterion in map(parse_criterion, self._settings.include):
            if criterion.operator != "=":
                with suppress(UsageError):  # Its column may be added later.
                    flags.append(~self._meets(criterion))
        return {row for flagged in flags for row in flagged.index[flagged]}

    def _missing_in_words(self, column: Column) -> str:
        codes = self._types.codes(column).missing
        guessed, words = codes - {"?"}, codes | column.blanked
        if self._types.is_numeric((Term(column),)):
            words |= {text for text in column.texts(self.subjects) if text.lower() in NO_NUMBER}
        else:
            guessed |= column.blanked
        advice = f" ({_how_to_keep(column)})" if guessed else ""
        return f", with {join_names(sorted(words))} as missing{advice}" if words else ""

    def _type_in_words(self, terms: Terms, rows: list[str]) -> str:
        if self._types.is_numeric(terms):
            return f"numbers{self._range_in_words(terms, rows)}"
        name = spelling(terms)
        try:
            meanings, values = self.meanings(name), self.categories(name)[rows]
        except UsageError:  # Whatever needs the values asks for the visit.
            return "categories"
        named = [
            f"{value} = {meanings[value]}" if meanings.get(value) else value
            for value in sorted(set(values) - {""})
        ]
        return f"categories ({join_names(named, 6)})"

    def _range_in_words(self, terms: Terms, rows: list[str]) -> str:
        try:
            known = self.numbers(spelling(terms)).reindex(rows).dropna()
        except (DataError, UsageError):  # Whatever needs the numbers reports the fault.
            return ""
        span = f" from {known.min():g} to {known.max():g}" if len(known) else ""
        for text, plain in self._types.plain_of_text(terms[0].column).items():
            if plain != text:
                return f"{span} (such as {text}, read as {parse_numbers([plain])[0]:g})"
        return span


def _series(values: Sequence[object], rows: Sequence[Row], dtype: type = object) -> pd.Series:
    return pd.Series(values, [row.name for row in rows], dtype=dtype)


def _place(cell: Cell, column: Column) -> str:
    return visit_id(cell.subject, column.sessions[cell.session]) if cell.session else cell.subject


def _as_text(value: float) -> str:
    return f"{value:.12g}"


def _rounded(value: float) -> float:
    """Without the rounding error by which 0.3 - 0.1 would fail ``>=0.2``."""
    return float(_as_text(value))


def _how_to_keep(column: Column) -> str:
    return f"a real value needs a meaning under the column's Levels in {column.sidecar}"


def _spellings(name: str, value: str, known: Sequence[str]) -> list[str]:
    """The known categories that a value stands for; a usage error if there are none."""
    try:
        return [match_name(canonical(value), known, f"'{name}' value")]
    except UsageError:
        equal = parse_numbers(known) == parse_numbers([value])[0]
        if equal.any():
            return [text for text, is_equal in zip(known, equal, strict=True) if is_equal]
        if reversed_sign := re.fullmatch(r"([<>])=?\s*([-+]?[\d.,]+)", value):
            meant = shlex.quote(f"{name}{reversed_sign[1]}={reversed_sign[2]}")
            raise UsageError(
                f"'{name}={value}' asks for the value '{value}', which nobody has. To compare, "
                f"put the = last: {meant}."
            ) from None
        raise
