"""Finding the tables of subjects and their visits, and joining them into columns of text."""

import copy
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bids_app.core.errors import (
    DataError,
    ExpectedError,
    MissingInputError,
    UsageError,
    join_names,
    suggestion,
)
from bids_app.core.labels import canonical
from bids_app.core.progress import log
from bids_app.inputs.cells import read_description, read_levels, real_levels
from bids_app.inputs.files import missing_input_error, read_json
from bids_app.inputs.identifiers import (
    ID,
    match_subjects,
    session_key,
    session_label,
    split_visit_id,
)
from bids_app.inputs.tables import BIDS_MISSING, MISSING, find_name, parse_numbers, read_columns
from bids_app.outputs.names import sidecar_of
from bids_app.settings.model import Settings

SESSION = "session_id"
_ID_COLUMNS = (ID, "subject_id", "participant", "subject", "sub", "id", "bids_id")
#: These name visits only where they tell a subject's rows apart. The likeliest come first.
_SESSION_COLUMNS = (
    *(SESSION, "session", "ses", "ses_id", "session_label", "session_name", "session_number"),
    *("visit", "visit_id", "visit_label", "visit_name", "visit_number", "visit_no", "visit_num"),
    *("visit_code", "viscode", "timepoint", "timepoint_id", "tp", "wave", "eventname"),
    *("redcap_event_name", "event", "event_id", "occasion", "assessment", "time", "week", "month"),
)


@dataclass(eq=False)
class Column:
    """A column's cells as written, without the empty ones.

    ``by_visit`` is by subject and then by ``session_key``, and ``sessions`` has each key's label.
    ``blanked`` has the words that were read as empty. ``conflict`` is an error for whoever uses
    the column, and ``unplaced`` is one if the column differs between visits.
    """

    name: str
    source: Path | str
    sidecar: str = ""
    by_subject: dict[str, str] = field(default_factory=dict)
    by_visit: dict[str, dict[str, str]] = field(default_factory=dict)
    sessions: dict[str, str] = field(default_factory=dict)
    levels: dict[str, str] = field(default_factory=dict)
    description: str = ""
    blanked: set[str] = field(default_factory=set)
    conflict: str = ""
    unplaced: str = ""
    is_computed: bool = False
    in_sessions_files: bool = False

    def texts(self, subjects: Iterable[str] | None = None) -> list[str]:
        """The cells at every visit, of these subjects or else of everybody."""
        texts = []
        for subject in self.by_subject | self.by_visit if subjects is None else subjects:
            if subject in self.by_subject:
                texts.append(self.by_subject[subject])
            if subject in self.by_visit:
                texts.extend(self.by_visit[subject].values())
        return texts

    def put(self, subject: str, session: str, text: str) -> str:
        """Keep a cell unless there is one already. Returns the one that is kept."""
        if not session:
            return self.by_subject.setdefault(subject, text)
        key = session_key(session)
        if key not in self.sessions:
            self.sessions[key] = session_label(session)
        return self.by_visit.setdefault(subject, {}).setdefault(key, text)


class _Table(NamedTuple):
    """A file's rows. A subject or a session is "" where a row has none."""

    path: Path
    lines: list[int]
    subjects: list[str]
    sessions: list[str]
    columns: dict[str, list[str]]
    sidecar: Mapping[str, Any]


class SubjectTables:
    """The ``columns`` of all tables by name, and the participant IDs that they have (``ids``).

    ``unread`` has the fault of each subject's sessions file that could not be read.
    """

    def __init__(self, raw: Path, subjects: Sequence[str], settings: Settings) -> None:
        self.columns: dict[str, Column] = {}
        self.ids: set[str] = set()
        self.unread: dict[str, str] = {}
        self._subjects = set(subjects)
        self._are_all_subjects = not settings.participant_label
        self._by_folded_name: dict[str, Column] = {}
        self._unfetched: Path | None = None
        self._id_column = settings.id_column
        self._headers: list[str] = []
        folders = (raw, settings.bids_dir)
        participants = [
            folder / f"participants.{extension}"
            for folder in folders
            for extension in ("tsv", "csv", "xlsx")
        ]
        for table in map(self._read, _first_present(participants)):
            self._join(table)
            if any(table.sessions) and len(set(table.subjects)) == len(table.subjects):
                # With a row for each subject, it describes the subjects, whatever their visit.
                self._join(table._replace(sessions=[""] * len(table.lines)))
        for path in settings.phenotypes:
            self._join(self._read(path))
        if self._id_column and not find_name(self._headers, self._id_column):
            hint = suggestion(self._id_column, self._headers)
            hint = hint if self._headers else "Give the table with --phenotypes."
            raise UsageError(f"No table has the --id-column '{self._id_column}'. {hint}")
        for path in sorted(raw.glob("phenotype/*.tsv")):
            self._join_if_readable(path, path.parent, rename_known=True)
        for path in _first_present(folder / "sessions.tsv" for folder in folders):
            self._join_if_readable(path, path)
        self._join_sessions_files(raw)

    def with_columns(
        self, columns: Mapping[str, Sequence[str]], ids: Sequence[str]
    ) -> "SubjectTables":
        """A copy with these columns, in place of any of their names. ``ids`` are the rows'
        participant IDs or ``visit_id``s."""
        other, names = copy.copy(self), set(map(str.casefold, columns))
        other.ids = set(self.ids)
        other.columns = {n: c for n, c in self.columns.items() if n.casefold() not in names}
        other._by_folded_name = {n.casefold(): c for n, c in other.columns.items()}
        subjects, sessions = map(list, zip(*map(split_visit_id, ids), strict=True))
        cells = {name: list(texts) for name, texts in columns.items()}
        other._join(_Table(Path("arguments"), [*range(len(ids))], subjects, sessions, cells, {}))
        return other

    def hint(self) -> str:
        """Where else a column or a visit that was not found may be."""
        hint = "" if self.ids else " Give a table of subjects with --phenotypes."
        if self._unfetched:
            folder = shlex.quote(str(self._unfetched))
            hint += f" Or it is in a table that is not fetched: datalad get {folder}"
        if self.unread:
            hint += f" Or it is in a table that was not read: {next(iter(self.unread.values()))}"
        return hint

    def _join_if_readable(self, path: Path, to_fetch: Path, rename_known: bool = False) -> None:
        try:
            self._join(self._read(path), rename_known)
        except MissingInputError:
            self._unfetched = to_fetch
        except ExpectedError as error:
            log.warning(f"{error} That table was not used.")

    def _read(self, path: Path) -> _Table:
        known = (*filter(None, [self._id_column]), *_ID_COLUMNS)
        lines, columns = read_columns(path, known, BIDS_MISSING)
        self._headers += columns
        if not (keys := _names_among(columns, known)):
            names = join_names(columns) or "none"
            raise DataError(
                f"{path} has no column {known[0]}. Name the subjects' column with --id-column; "
                f"its columns are: {names}."
            )
        written = _labels(columns.pop(keys[0]))
        parts = [split_visit_id(text) for text in written]
        subjects = match_subjects([subject for subject, _ in parts], self._subjects)
        if self._are_all_subjects and self._subjects.isdisjoint(subjects):
            log.warning(f"{path} lists none of the subjects: its IDs are {join_names(written, 3)}.")
        sessions = _take_sessions(columns, subjects) or [session for _, session in parts]
        return _Table(path, lines, subjects, sessions, columns, _read_sidecar(sidecar_of(path)))

    def _join_sessions_files(self, raw: Path) -> None:
        paths = sorted(raw.glob("sub-*/sub-*_sessions.tsv"))
        inherited, is_quiet = None, True
        for path in paths:
            subject = path.parent.name
            try:
                if inherited is None:
                    inherited = _read_sidecar(raw / "sessions.json")
                table = _read_sessions_file(path, inherited)
            except ExpectedError as error:
                self.unread[subject] = str(error)
                if is_quiet and subject in self._subjects and isinstance(error, DataError):
                    log.warning(f"{error} That matters only if its columns are used.")
                    is_quiet = False
                continue
            for column in self._join(table):
                if column.source == path:
                    column.source, column.sidecar = raw / "sub-*/*_sessions.tsv", "sessions.json"
                column.in_sessions_files = True

    def _join(self, table: _Table, rename_known: bool = False) -> list[Column]:
        """Add a table. With ``rename_known``, a name that is taken becomes ``table.column``."""
        self.ids.update(filter(None, table.subjects))
        joined = []
        for name in table.columns:
            taken = rename_known and name.casefold() in self._by_folded_name
            unique = f"{table.path.stem}.{name}" if taken else name
            if not (column := self._by_folded_name.get(unique.casefold())):
                column = Column(unique, table.path, sidecar_of(table.path).name)
                self.columns[unique] = self._by_folded_name[unique.casefold()] = column
            column.levels = read_levels(table.sidecar.get(name)) or column.levels
            column.description = read_description(table.sidecar.get(name)) or column.description
            self._fill(column, table, name)
            joined.append(column)
        return joined

    def _fill(self, column: Column, table: _Table, name: str) -> None:
        texts, has_visits = table.columns[name], any(table.sessions)
        # A word such as NA is a category if the sidecar makes it one.
        blanks = {text for text in texts if text and text.lower() in MISSING}
        blanks -= real_levels(column.levels) if blanks else set()
        column.blanked |= blanks
        rows = zip(table.lines, table.subjects, table.sessions, texts, strict=True)
        for line, subject, session, text in rows:
            if not text or text in blanks:
                continue
            if not subject:
                if session:  # As under an ID in merged cells.
                    column.conflict = (
                        f"{table.path}, line {line}: visit '{session}' has no participant_id. "
                        "Write the ID in every row."
                    )
                continue
            earlier = column.put(subject, session, text)
            if subject not in self._subjects:
                continue
            if has_visits and not session:
                column.unplaced = (
                    f"{table.path}, line {line}: {subject} has '{text}' in column '{name}', but "
                    "no visit. Write the visit in every row."
                )
            if earlier != text and _differ(earlier, text):
                at = f" at visit {session}" if session else ""
                repeats = not has_visits and table.subjects.count(subject) > 1
                advice = f", or name each row's visit in a column {SESSION}" if repeats else ""
                column.conflict = (
                    f"{table.path}, line {line}: {subject} has '{text}' in column '{name}'{at}, "
                    f"but '{earlier}' in an earlier row or table. Keep one{advice}."
                )


def _first_present(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.exists() or path.is_symlink()][:1]


def _read_sidecar(path: Path) -> dict[str, Any]:
    return {} if missing_input_error(path) else read_json(path)


def _read_sessions_file(path: Path, inherited: Mapping[str, Any]) -> _Table:
    lines, columns = read_columns(path, (SESSION, "session", "ses", "visit"), BIDS_MISSING)
    key = find_name(columns, SESSION) or next(iter(_names_among(columns, _SESSION_COLUMNS)), None)
    if not key:
        names = join_names(columns) or "none"
        raise DataError(f"{path} has no column {SESSION}. Add one; its columns are: {names}.")
    sessions = _labels(columns.pop(key))
    columns.pop(find_name(columns, ID) or ID, None)
    sidecar = {**inherited, **_read_sidecar(sidecar_of(path))}
    return _Table(path, lines, [path.parent.name] * len(lines), sessions, columns, sidecar)


def _names_among(columns: Mapping[str, list[str]], names: Sequence[str]) -> list[str]:
    return [found for name in names if (found := find_name(columns, name))]


def _labels(texts: list[str]) -> list[str]:
    return ["" if text.lower() in MISSING else text for text in texts]


def _take_sessions(columns: dict[str, list[str]], subjects: list[str]) -> list[str] | None:
    """Each row's visit, if a column has them. In a long table, that column is removed."""

    # IDs that stand only in each subject's first row repeat too.
    if 2 * subjects.count("") >= len(set(subjects)) > 2:
        above = ""
        subjects = [above := subject or above for subject in subjects]
    for name in _names_among(columns, _SESSION_COLUMNS):
        rows = zip(subjects, _labels(columns[name]), strict=True)
        visits = {(subject, session_key(text)) for subject, text in rows if subject and text}
        if len(visits) > len(dict(visits)):
            return _labels(columns.pop(name))
    strict = find_name(columns, SESSION)
    return _labels(columns[strict]) if strict else None


def _differ(first: str, second: str) -> bool:
    first_number, second_number = parse_numbers([first, second])
    same_text = canonical(first).casefold() == canonical(second).casefold()
    return first_number != second_number and not same_text
