"""What a name stands for: a column, ``COL@SESSION``, the difference ``A - B``, or a pattern."""

import re
from contextlib import suppress
from typing import NamedTuple

from bids_app.core.errors import UsageError, join_names, suggestion
from bids_app.inputs.identifiers import session_key
from bids_app.inputs.subject_tables import Column, SubjectTables
from bids_app.inputs.tables import find_name

_MINUS = re.compile(r"[-\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}]")
_SPACED_MINUS = re.compile(rf"\s{_MINUS.pattern}\s")


class Term(NamedTuple):
    """A column, at the visit with this ``session_key`` if there is one."""

    column: Column
    session: str = ""

    def __str__(self) -> str:
        visit = f"@{self.column.sessions[self.session]}" if self.session else ""
        return self.column.name + visit


#: One term, or the two of a difference.
Terms = tuple[Term, ...]


def spelling(terms: Terms) -> str:
    return " - ".join(map(str, terms))


def parse_name(name: str, tables: SubjectTables) -> Terms:
    """What a name stands for; a usage error that suggests what exists if it is nothing."""
    if column := _named_exactly(name, tables):
        return (Term(column),)
    # Loose spelling would take "post - pre" for a column post_pre.
    if terms := _difference(name, _SPACED_MINUS, tables):
        return terms
    try:
        return (_term(name, tables),)
    except UsageError:
        if terms := _difference(name, _MINUS, tables):
            return terms
        _name_faulty_half(name, tables)
        raise


def find_terms(name: str, tables: SubjectTables) -> Terms:
    """As ``parse_name``, but empty for an unknown name."""
    try:
        return parse_name(name, tables)
    except UsageError:
        return ()


def expand_pattern(pattern: str, tables: SubjectTables) -> list[str]:
    """The names that a pattern with ``*`` stands for, in the tables' order."""
    if "*" not in pattern or find_terms(pattern, tables):
        return [spelling(parse_name(pattern, tables))]
    if len(halves := _SPACED_MINUS.split(pattern)) == 2 and not _matching(pattern, tables):
        # Each column is paired with itself: hamd_*@post - hamd_*@pre.
        first, second = (_expand_term(half.strip(), tables) for half in halves)
        names = [spelling((a, b)) for a in first for b in second if a.column is b.column]
    else:
        names = list(map(str, _expand_term(pattern, tables)))
    if not names:
        raise UsageError(f"The two sides of '{pattern}' must match the same columns.")
    return names


def _expand_term(pattern: str, tables: SubjectTables) -> list[Term]:
    if columns := _matching(pattern, tables):
        return [Term(column) for column in columns]
    stem, _, visit = pattern.rpartition("@")
    if not (stem and (columns := _matching(stem.strip(), tables))):
        raise UsageError(
            f"No column matches '{pattern}'. {suggestion(pattern, tables.columns)}{tables.hint()}"
        )
    terms = [
        Term(column, key)
        for column in columns
        for key, label in column.sessions.items()
        if (_fits(visit, label) if "*" in visit else key == session_key(visit))
    ]
    if not terms:
        labels = dict.fromkeys(label for column in columns for label in column.sessions.values())
        raise UsageError(
            f"No column that matches '{stem}' has values at a visit '{visit}'. Their visits are: "
            f"{join_names(labels) or 'none'}.{tables.hint()}"
        )
    return terms


def _matching(pattern: str, tables: SubjectTables) -> list[Column]:
    return [column for name, column in tables.columns.items() if _fits(pattern, name)]


def _fits(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.I | re.S))


def _named_exactly(name: str, tables: SubjectTables) -> Column | None:
    if name in tables.columns:
        return tables.columns[name]
    folded = name.strip().casefold()
    return next((c for known, c in tables.columns.items() if known.casefold() == folded), None)


def _column(name: str, tables: SubjectTables) -> Column | None:
    return _named_exactly(name, tables) or tables.columns.get(find_name(tables.columns, name) or "")


def _term(name: str, tables: SubjectTables) -> Term:
    if column := _column(name, tables):
        return Term(column)
    stem, _, visit = (part.strip() for part in name.rpartition("@"))
    if not (stem and (column := _column(stem, tables))):
        unknown = stem or name
        raise UsageError(
            f"There is no column '{unknown}'. {suggestion(unknown, tables.columns)}{tables.hint()}"
        )
    if not (column.sessions or column.by_subject):
        raise UsageError(f"The column '{column.name}' of {column.source} is empty.{tables.hint()}")
    if not column.sessions:
        raise UsageError(
            f"'{name}': the column '{column.name}' has one value for each subject, and no visits. "
            f"Leave out '@{visit}', or give its table a column session_id.{tables.hint()}"
        )
    if session_key(visit) not in column.sessions:
        raise UsageError(
            f"'{column.name}' has no values at a visit '{visit}'. Its visits are: "
            f"{join_names(column.sessions.values(), 30)}.{tables.hint()}"
        )
    return Term(column, session_key(visit))


def _halves(name: str, minus: re.Pattern[str]) -> list[tuple[str, str]]:
    cuts = ((name[: m.start()].strip(), name[m.end() :].strip()) for m in minus.finditer(name))
    return [halves for halves in cuts if all(halves)]


def _difference(name: str, minus: re.Pattern[str], tables: SubjectTables) -> Terms:
    readings: dict[Terms, None] = {}
    for halves in _halves(name, minus):
        with suppress(UsageError):
            readings[tuple(_term(half, tables) for half in halves)] = None
    if len(readings) > 1:
        choices = " or ".join(f"'{spelling(terms)}'" for terms in readings)
        raise UsageError(f"'{name}' could be {choices}. Put spaces around the minus sign alone.")
    return next(iter(readings), ())


def _name_faulty_half(name: str, tables: SubjectTables) -> None:
    """If a difference was meant, raise the error of the half that is unknown."""
    minus = _SPACED_MINUS if _SPACED_MINUS.search(name) else _MINUS
    for halves in _halves(name, minus):
        are_pinned = all("@" in half for half in halves) and not halves[0].lower().endswith("@ses")
        if are_pinned or (minus is _SPACED_MINUS and any(find_terms(h, tables) for h in halves)):
            for half in halves:
                _term(half, tables)
