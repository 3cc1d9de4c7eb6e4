"""Which of a column's cells stand for a subject, or for a visit at which it was scanned."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import isnan
from typing import NamedTuple

from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.core.progress import log
from bids_app.inputs.cells import as_categories
from bids_app.inputs.column_names import Term
from bids_app.inputs.identifiers import session_key
from bids_app.inputs.subject_tables import Column
from bids_app.inputs.tables import parse_numbers


class Row(NamedTuple):
    """A subject or one of its visits, and the labels of the ``sessions`` that stand for it."""

    name: str
    subject: str
    sessions: Sequence[str]


class Cell(NamedTuple):
    """A cell as written, for the row of this name. ``session`` is a ``session_key``, or ""."""

    row: str
    subject: str
    session: str
    text: str


def _value_of_text(texts: Iterable[str]) -> dict[str, float | str]:
    """Something to compare cells by: ``1.50`` equals ``1.5``, and ``M`` equals ``male``."""
    distinct = sorted(set(texts))
    parsed = zip(distinct, parse_numbers(distinct).tolist(), as_categories(distinct), strict=True)
    return {text: name if isnan(number) else number for text, number, name in parsed}


class CellChooser:
    """Chooses among a column's cells. ``missing`` has the texts that are no value."""

    def __init__(self, column: Column, missing: Collection[str]) -> None:
        self._column = column
        texts = column.texts() if column.by_visit else []
        self._values = _value_of_text(text for text in texts if text not in missing)
        #: Whether some subject's visits differ.
        self.varies = not all(self._agree(cells.values()) for cells in column.by_visit.values())
        if not (self.varies or column.is_computed):
            self._warn_of_contradiction()

    def choose(
        self, term: Term, rows: Sequence[Row], visits: Mapping[str, Sequence[str]], by_visit: bool
    ) -> list[Cell]:
        """The cells of these rows: none, one, or one for each of a row's sessions."""
        column = self._column
        if not column.by_visit:
            own = column.by_subject
            return [Cell(name, s, "", own[s]) for name, s, _ in rows if s in own]
        if self.varies and column.unplaced:
            raise DataError(column.unplaced)
        if term.session:
            return [cell for row in rows for cell in self._at(row, [term.session])]
        labels = dict.fromkeys(label for sessions in visits.values() for label in sessions)
        scanned = [key for key in map(session_key, labels) if key in column.sessions]
        if self.varies and not (scanned or column.by_subject):
            raise self._which_visit(list(labels))
        choose = self._computed if column.is_computed else self._written
        return [cell for row in rows for cell in choose(row, scanned, by_visit)]

    def _computed(self, row: Row, scanned: Sequence[str], by_visit: bool) -> list[Cell]:
        visits = self._at(row, map(session_key, row.sessions))
        return (visits or self._own(row)) if by_visit else (self._own(row) or visits)

    def _written(self, row: Row, scanned: Sequence[str], by_visit: bool) -> list[Cell]:
        cells = self._at(row, map(session_key, row.sessions))
        if cells:  # Even a code for a missing value is that visit's own answer.
            return self._known(cells) or cells
        everywhere = self._at(row, self._column.by_visit.get(row.subject, ()))
        known, own = self._known(everywhere), self._own(row)
        if not self.varies:
            return self._known(own) or known[:1] or own or everywhere[:1]
        # Beside other visits' values, that of participants.tsv is likely one of theirs.
        if not (known and scanned):
            return own
        if row.sessions:
            return []
        cells = self._known(self._at(row, scanned))  # Not scanned, but perhaps counted by class.
        return cells[:1] if self._agree(cell.text for cell in cells) else []

    def _own(self, row: Row) -> list[Cell]:
        text = self._column.by_subject.get(row.subject)
        return [Cell(row.name, row.subject, "", text)] if text else []

    def _at(self, row: Row, keys: Iterable[str]) -> list[Cell]:
        texts = self._column.by_visit.get(row.subject, {})
        return [Cell(row.name, row.subject, key, texts[key]) for key in keys if key in texts]

    def _known(self, cells: list[Cell]) -> list[Cell]:
        return [cell for cell in cells if cell.text in self._values]

    def _agree(self, texts: Iterable[str]) -> bool:
        return len({self._values[text] for text in texts if text in self._values}) < 2

    def _warn_of_contradiction(self) -> None:
        """An age may well differ from that of participants.tsv, but hardly a sex."""
        column = self._column
        for subject, own in column.by_subject.items():
            for text in column.by_visit.get(subject, {}).values():
                if isinstance(self._values.get(own), str) and not self._agree([own, text]):
                    log.warning(
                        f"{subject} has '{own}' in column '{column.name}' of {column.source}, but "
                        f"'{text}' at a visit. A scanned visit's own value is used."
                    )
                    return

    def _which_visit(self, scanned: Sequence[str]) -> UsageError:
        cause = "the scans have no sessions"
        if scanned:
            cause = f"it has no values at the scans' sessions ({join_names(scanned)})"
        return UsageError(
            f"'{self._column.name}' differs between visits, and {cause}. "
            f"{how_to_choose(self._column)}"
        )


def how_to_choose(column: Column) -> str:
    labels = list(column.sessions.values())
    example = shlex.quote(f"{column.name}@{labels[0]}")
    return f"Name a visit with COL@SESSION, as {example}; its visits are: {join_names(labels, 30)}."
