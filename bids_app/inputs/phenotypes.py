"""What is known of each subject: participants.tsv and the tables joined to it."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.core.errors import DataError, UsageError, choose
from bids_app.core.progress import log
from bids_app.inputs.files import read_json
from bids_app.inputs.tables import find_column, numbers, parse_numbers, read_table
from bids_app.outputs.names import sidecar_of
from bids_app.settings.model import Settings

SITE_LIKE = re.compile(r"(^|[^a-z])(site|cent(er|re))s?($|[^a-z]|id|name)|scanner", re.IGNORECASE)
_CATEGORY_LIKE = re.compile(r"group|diagnosis|dx|dx_?group|sex|gender|class|pair", re.IGNORECASE)
_RANGE = re.compile(r"(\d+\.?\d*)\s*(?:-\s*(\d+\.?\d*)|\+)")
_ID_COLUMNS = ("participant_id", "subject_id", "participant", "subject", "sub", "id")


class Phenotypes:
    """Columns by ``participant_id``, for the given subjects. A fault in a column is an error only
    when that column is used."""

    def __init__(self, raw: Path, subjects: Sequence[str], settings: Settings) -> None:
        self.subjects = list(subjects)
        self.listed: set[str] = set()
        self.without_features: set[str] = set()
        self._cells: dict[str, dict[str, str]] = defaultdict(dict)
        self._sources: dict[str, Path | str] = {}
        self._conflicts: dict[str, str] = {}
        self._with_levels: set[str] = set()
        self._settings = settings
        own = [raw / f"participants.{extension}" for extension in ("tsv", "csv", "xlsx")]
        present = [path for path in own if path.exists() or path.is_symlink()]
        for path in (*present[:1], *settings.phenotypes):
            self._join(path)
        for path in sorted(raw.glob("phenotype/*.tsv")):
            try:
                if path.exists():
                    self._join(path)
            except DataError as error:
                log.warning(f"{error} That table was not used.")

    @property
    def columns(self) -> list[str]:
        return list(self._cells)

    def column(self, name: str) -> str:
        """The table's own spelling of a column; a usage error if there is none."""
        return choose(name, self._cells, "column")

    def add(self, name: str, values: Mapping[str, float | str | None], source: str) -> None:
        """Add a measure that was computed, unless the user's tables have such a column."""
        if name not in self._cells:
            known = {who: value for who, value in values.items() if pd.notna(value)}
            self._cells[name] = {who: str(value) for who, value in known.items()}
            self._sources[name] = source

    def is_numeric(self, name: str) -> bool:
        column, settings = self.column(name), self._settings
        if column.casefold() in map(str.casefold, settings.numeric):
            return True
        named = (*settings.categorical, settings.site or "", settings.pair or "")
        if (
            column.casefold() in map(str.casefold, named)
            or column in self._with_levels
            or _CATEGORY_LIKE.fullmatch(column)
            or SITE_LIKE.search(column)
        ):
            return False
        cells = self._text(column)
        values = parse_numbers(_with_ranges_as_numbers(cells[cells != ""]))
        known = values[np.isfinite(values)]
        return len(known) > len(values) / 2 and len(np.unique(known)) > 2

    def values(self, name: str) -> pd.Series:
        """A column by subject: as ``numbers`` or as ``categories``, by its type."""
        return self.numbers(name) if self.is_numeric(name) else self.categories(name)

    def numbers(self, name: str) -> pd.Series:
        """Floats, NaN for missing. ``18-38`` counts as its middle, and ``89+`` as 89."""
        cells = _with_ranges_as_numbers(self._text(self.column(name)))
        return pd.Series(numbers(cells, self._sources[str(cells.name)], "row"), cells.index)

    def categories(self, name: str) -> pd.Series:
        """Text, "" for missing. Spellings that differ in case or spacing alone are one category."""
        cells = self._text(self.column(name)).map(canonical)
        spelling: dict[str, str] = {}
        for text, _ in Counter(sorted(cells)).most_common():
            spelling.setdefault(text.casefold(), text)
        return cells.map(lambda text: spelling[text.casefold()]).astype(object)

    def matches(self, name: str, value: str) -> pd.Series:
        """Which subjects have a value; a usage error if nobody could."""
        categories = self.categories(name)
        if value.casefold() == "n/a":
            return categories == ""
        known = sorted(set(categories) - {""})
        return categories == choose(canonical(value), known, f"'{self.column(name)}' value")

    def _text(self, column: str) -> pd.Series:
        if column in self._conflicts:
            raise DataError(self._conflicts[column])
        cells = [self._cells[column].get(subject, "") for subject in self.subjects]
        return pd.Series(cells, self.subjects, dtype=object, name=column)

    def _join(self, path: Path) -> None:
        table = read_table(path)
        if (key := find_column(table, *_ID_COLUMNS)) is None:
            raise DataError(f"{path} has no column participant_id in its first row. Add one.")
        owners = self._identify(table.pop(key).tolist())
        self.listed.update(filter(None, owners))
        described = read_json(sidecar_of(path)) if sidecar_of(path).exists() else {}
        spelling = {column.casefold(): column for column in self._cells}
        for name in table:
            column = spelling.setdefault(name.casefold(), name)
            self._sources.setdefault(column, path)
            if isinstance(described.get(name), dict) and described[name].get("Levels"):
                self._with_levels.add(column)
            cells = self._cells[column]
            for line, owner, text in zip(table.index, owners, table[name].tolist(), strict=True):
                earlier = cells.setdefault(owner, text) if owner and text else text
                if earlier != text and canonical(earlier).casefold() != canonical(text).casefold():
                    self._conflicts[column] = (
                        f"{path}, line {line}: {owner} has '{text}' in column '{name}', but "
                        f"'{earlier}' in an earlier row or table. Keep one."
                    )

    def _identify(self, written: Sequence[str]) -> list[str]:
        """Each row's subject, or "". IDs may lack ``sub-``, or have lost their leading zeros."""
        exact = set(self.subjects)
        ids = ["sub-" + re.sub(r"(?i)^sub[-_]|\.0$", "", text) if text else "" for text in written]
        by_key = defaultdict(list)
        for subject in exact - set(ids):
            by_key[_loose(subject)].append(subject)
        owners = []
        for text in ids:
            candidates = [text] if text in exact else by_key.get(_loose(text), [])
            if len(candidates) > 1:
                raise UsageError(f"The ID '{text}' could be {' or '.join(sorted(candidates))}.")
            if text and not candidates:
                self.without_features.add(text)
            owners.append(candidates[0] if candidates else "")
        return owners


def _loose(subject: str) -> str:
    return subject[4:].casefold().lstrip("0") if subject else "-"


def canonical(text: str) -> str:
    """A category without doubled spaces, and ``35343.0`` as ``35343``."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(text.split()))


def _with_ranges_as_numbers(cells: pd.Series) -> pd.Series:
    def middle(text: str) -> str:
        if match := _RANGE.fullmatch(text):
            return str((float(match[1]) + float(match[2] or match[1])) / 2)
        return text

    return cells.map(middle)
