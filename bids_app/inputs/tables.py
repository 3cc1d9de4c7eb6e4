"""Reading tables and their numbers, whether written by a program or by hand."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.errors import DataError, ExpectedError, join_names
from bids_app.inputs.files import read_text, require_file, require_within_limit

#: Missing values in BIDS itself; for tables in which a word such as NA may be a name.
BIDS_MISSING = frozenset({"", "n/a"})
#: What programs write where any value is missing.
MISSING = BIDS_MISSING | {"na", "n.a.", "nan", "null", "#n/a"}
#: What people also type where a number is missing. In a column of text, those are values.
NO_NUMBER = MISSING | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "none", "missing"}
_DECIMAL_COMMA = re.compile(r"[+\N{MINUS SIGN}-]?\d*,\d+(?:[eE][+-]?\d+)?")
_DECIMAL_POINT = re.compile(r"[+\N{MINUS SIGN}-]?\d*\.\d+(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+\N{MINUS SIGN}-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d+)?")
#: Each row that is not empty: its line number and its cells.
Rows = list[tuple[int, list[str]]]
#: The column names may stand under this many rows of titles and comments.
MAX_TITLE_ROWS = 20
_DELIMITERS = "\t;,| "


def _with_decimal_points(columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """A table's columns, with decimal commas as points if the table shows that they are such.

    ``10,216`` alone could be either number, but not in a table that also has ``12,5``.
    """
    cells = {cell for column in columns.values() for cell in column}
    commas = {cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)}
    if all(map(_MAYBE_THOUSANDS.fullmatch, commas)) or any(map(_DECIMAL_POINT.fullmatch, cells)):
        return dict(columns)
    return {
        name: [cell.replace(",", ".") if cell in commas else cell for cell in column]
        for name, column in columns.items()
    }


def _parse_number(text: str) -> float:
    text = text.replace("\N{MINUS SIGN}", "-")
    if (match := _GROUPED.fullmatch(text)) and not _MAYBE_THOUSANDS.fullmatch(text):
        text = match[1].replace(match[2], "") + (match[3] or "")
    try:
        value = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return np.nan
    return value if np.isfinite(value) and "_" not in text else np.nan


def parse_numbers(cells: Iterable[str]) -> Array:
    """Text as floats, decimal commas included; NaN where a cell is empty or no number."""
    return np.array([_parse_number(text) for text in list(cells)], dtype=np.float64)


def numbers(cells: pd.Series, where: object, place: str = "line") -> Array:
    """A column as floats, NaN where missing. Any other text raises an error naming its cell."""

    def fault(text: str, cause: str) -> DataError:
        row = cells.index[texts.index(text)]
        return DataError(f"{where}, {place} {row}: '{text}' in column '{cells.name}' {cause}")

    values, texts = parse_numbers(cells), cells.tolist()
    for text in (texts[row] for row in np.flatnonzero(np.isnan(values))):
        if text.lower() not in NO_NUMBER:
            raise fault(text, "is not a number. Correct it, or write n/a.")
    if not any("," in text for text in texts):
        return values
    unambiguous = [text for text in texts if not _MAYBE_THOUSANDS.fullmatch(text)]
    grouping = {match[2] for text in unambiguous if (match := _GROUPED.fullmatch(text))}
    decimal = {mark for text in unambiguous for mark in re.findall(r"([.,])\d+$", text)} - grouping
    for row, text in enumerate(texts):
        if _MAYBE_THOUSANDS.fullmatch(text) and decimal != {text[-4]}:
            if text[-4] not in grouping:
                raise fault(text, "could have decimals or thousands. Use no thousands separator.")
            values[row] = _parse_number(text.replace(text[-4], ""))
    return values


def _has_row_names(header: list[str], body: Rows, key: int | None, quoted: bool) -> bool:
    """Whether each row begins with a name that has no header, as R's ``write.table`` writes it.

    A header that lacks its last name looks the same, so the cells must confirm it. ``key`` is the
    header's index of the IDs or onsets, and ``quoted`` says that every line begins with a quote.
    """
    rows = [cells for _, cells in body if len(cells) == len(header) + 1]
    names = [cells[0] for cells in rows]
    if 2 * len(rows) <= len(body) or len(set(names)) < len(names):
        return False
    numbered = all(re.fullmatch(r"0|[1-9]\d*", name) for name in names)
    keys = [] if key is None else [cells[key + 1] for cells in rows]
    if not any(cells[-1] for cells in rows):  # More likely, a separator ends each row.
        return numbered and (_are_subject_ids(keys) or (quoted and _could_be_keys(keys)))
    if quoted or names == keys:
        return True
    if key is None:
        return _are_subject_ids(names) or names == [str(row + 1) for row in range(len(rows))]
    return numbered and _could_be_keys(keys)


def _could_be_keys(cells: list[str]) -> bool:
    """IDs such as ``sub-01``, or numbers that rise as IDs and onsets do."""
    values = parse_numbers(cells)
    finite = values[np.isfinite(values)]
    if not len(finite):
        return bool(cells) and all(re.search(r"\d", text) for text in cells)
    return bool((np.diff(finite) >= 0).all()) and len(set(finite)) > max(2, len(cells) / 3)


def _are_subject_ids(cells: list[str]) -> bool:
    return bool(cells) and all(cell.startswith("sub-") for cell in cells)


def _check_row_lengths(header: list[str], body: Rows, path: Path) -> None:
    """Refuse a row with too many or too few cells, if its values may be in the wrong columns."""
    n_named = max(number for number, name in enumerate(header, 1) if name)
    for line, cells in body:
        if any(cells[len(header) :]):
            raise DataError(
                f"{path}, line {line}: more values than the {n_named} column names. Quote a value "
                "that holds the separator, or name every column, also one of row names."
            )
    lengths = Counter(len(cells) for _, cells in body if len(cells) >= n_named)
    usual = max(lengths, key=lambda n: (lengths[n], n == len(header)), default=len(header))
    complete = [cells for _, cells in body if len(cells) == usual]
    may_end_empty = any(not cells[-1] for cells in complete)
    if len(complete) == len(body):
        return
    is_text = [_holds_words(column) for column in zip(*complete, strict=True)]
    for line, cells in body:
        if len(cells) in (1, usual):  # A lone cell is a note, or an ID without values.
            continue
        if len(cells) > usual:
            shifted = may_end_empty and bool(cells[usual - 1])
        elif len(cells) >= n_named:
            shifted = not cells[n_named - 1]
        else:
            # Editors strip final tabs. A number cannot have come from the columns of words.
            ends_in_number = np.isfinite(parse_numbers(cells[-1:])[0])
            shifted = not (complete and ends_in_number and all(is_text[len(cells) : n_named]))
        if shifted:
            raise DataError(
                f"{path}, line {line}: {len(cells)} cells where {usual} are expected, so its "
                "values may be in the wrong columns. Give it one cell for each column, with n/a "
                "where a value is missing."
            )


def _holds_words(column: tuple[str, ...]) -> bool:
    filled = {cell for cell in column if cell.lower() not in MISSING}
    return bool(filled) and bool(np.isnan(parse_numbers(filled)).all())


def read_table(
    path: Path, keys: Sequence[str] = (), missing: Collection[str] = MISSING
) -> pd.DataFrame:
    """Read a delimited text file or an Excel workbook.

    Parameters
    ----------
    keys : sequence of str
        The header is the first row, on any sheet, that has one of these names; else the first row.
    missing : collection of str
        The words, in lower case, that stand for a missing value.

    Returns
    -------
    DataFrame
        Stripped text, with "" where a value is missing, indexed by line number.
    """
    lines, columns = read_columns(path, keys, missing)
    return pd.DataFrame(columns, lines, dtype=object) if columns or lines else pd.DataFrame()


def read_columns(
    path: Path, keys: Sequence[str] = (), missing: Collection[str] = MISSING
) -> tuple[list[int], dict[str, list[str]]]:
    """``read_table``'s line numbers and columns. For a small file, a data frame costs the most."""
    if path.suffix.lower() == ".xlsx":
        rows, quoted = _read_workbook(path, keys), False
    else:
        text = _read_table_text(path)
        rows = _parse_delimited(text, path, keys)
        quoted = not re.search(r'^[^"\n]', text, re.MULTILINE)
    if not rows:
        return [], {}
    (_, header), *body = rows[_header_row(rows, keys) or 0 :]
    body = [(line, cells) for line, cells in body if cells != header and cells[0][:2] != "# "]
    wanted = set(map(_name_key, keys))
    key = next((index for index, name in enumerate(header) if _name_key(name) in wanted), None)
    if _has_row_names(header, body, key, quoted):
        header = ["", *header]
    if key is None and not header[0] and _are_subject_ids([cells[0] for _, cells in body]):
        header = ["participant_id", *header[1:]]
    _check_row_lengths(header, body, path)
    width = len(header)
    padded = (cells[:width] + [""] * (width - len(cells)) for _, cells in body)
    columns: dict[str, list[str]] = {}
    for name, *cells in zip(header, *padded, strict=True):
        cells = ["" if cell.lower() in missing else cell for cell in cells]
        same_name = next((other for other in columns if other.casefold() == name.casefold()), name)
        if name and columns.setdefault(same_name, cells) != cells:
            raise DataError(f"{path} has two different columns named '{name}'. Rename one.")
    return [line for line, _ in body], _with_decimal_points(columns)


def _header_row(rows: Rows, keys: Sequence[str]) -> int | None:
    """The index of the first row that names a key. A lone cell, perhaps a title, comes last."""
    wanted = set(map(_name_key, keys))
    top = [cells for _, cells in rows[: MAX_TITLE_ROWS + 1]]
    candidates = [row for row, cells in enumerate(top) if wanted & set(map(_name_key, cells))]
    return min(candidates, key=lambda row: sum(map(bool, top[row])) < 2, default=None)


def _nonempty_rows(numbered: Iterable[tuple[int, Sequence[str]]]) -> Rows:
    stripped = ((line, [_tidy(cell) for cell in cells]) for line, cells in numbered)
    return [(line, cells) for line, cells in stripped if any(cells)]


def _tidy(cell: str) -> str:
    """Strip padding and zero-width marks, and normalize look-alike characters."""
    if cell.isascii():
        return cell.replace("\0", "").strip()
    return unicodedata.normalize("NFKC", re.sub("[\0\u200b\ufeff]", "", cell)).strip()


def _read_workbook(path: Path, keys: Sequence[str]) -> Rows:
    try:
        with (
            zipfile.ZipFile(require_file(path)) as archive,
            warnings.catch_warnings(action="ignore"),
        ):
            require_within_limit(path, sum(part.file_size for part in archive.infolist()))
            book = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False)
    except ExpectedError:
        raise
    except Exception as error:  # The readers of zip, XML and workbooks share no narrower class.
        raise DataError(f"{path} is not a readable Excel workbook: {error}.") from None
    sheets = {
        name: _nonempty_rows(enumerate(cells.to_numpy().tolist(), 1))
        for name, cells in book.items()
    }
    tables = {name: rows for name, rows in sheets.items() if _header_row(rows, keys) is not None}
    if len(tables) > 1:
        raise DataError(
            f"{path} has such a table on several sheets: {join_names(tables)}. Keep one."
        )
    return next(filter(None, (tables or sheets).values()), [])


def read_table_lines(path: Path) -> list[str]:
    """The lines of a table that may have no header. A workbook's cells are joined by tabs."""
    if path.suffix.lower() == ".xlsx":
        return ["\t".join(cells) for _, cells in _read_workbook(path, ())]
    return list(map(_tidy, _read_table_text(path).split("\n")))


def _read_table_text(path: Path) -> str:
    if path.suffix.lower() in (".xls", ".ods", ".sav", ".numbers"):
        raise DataError(f"{path}: that format is not read. Save it as .xlsx, .csv or .tsv.")
    return re.sub(r"\Asep=.(?=\n)", "", read_text(path))  # Excel's own hint.


def _parse_delimited(text: str, path: Path, keys: Sequence[str]) -> Rows:
    delimiter = _guess_delimiter(text, keys)
    try:
        rows = _nonempty_rows(_split_rows(text, delimiter, csv.QUOTE_MINIMAL))
        # A quote that runs over the cells of several rows was not meant as one.
        if not any("\n" in cell and "\t" in cell for _, cells in rows for cell in cells):
            return rows
    except csv.Error as error:
        if text.startswith('"') and '\\"' in text:  # R's write.table escapes a quote so.
            return _parse_delimited(text.replace('\\"', '""'), path, keys)
        if delimiter != "\t":
            raise DataError(f"{path}, {error}. Check its quotes.") from None
    try:
        return _nonempty_rows(_split_rows(text, delimiter, csv.QUOTE_NONE))
    except csv.Error as error:
        raise DataError(f"{path}, {error}. Is it a table?") from None


def _guess_delimiter(text: str, keys: Sequence[str]) -> str:
    """The separator that splits off a key in the first lines; else the first line's commonest."""
    lines = [line for line in text[: 2**20].split("\n") if line.strip(_DELIMITERS)]
    wanted = set(map(_name_key, keys))
    for delimiter in _DELIMITERS:
        for line in lines[: MAX_TITLE_ROWS + 1]:
            if delimiter in line.strip(" ") and wanted & set(map(_name_key, line.split(delimiter))):
                return delimiter
    if lines and re.fullmatch(r'"[^"]*"( "[^"]*")+', lines[0]):
        return " "
    return max(_DELIMITERS[:3], key=lines[0].count) if lines else "\t"


def _split_rows(text: str, delimiter: str, quoting: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(re.sub(r'" +(?=[\t;,\n]|\Z)', '"', text)),
        delimiter=delimiter,
        quoting=quoting,  # type: ignore[arg-type]
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


@lru_cache(maxsize=2**14)
def _name_key(name: str) -> str:
    return re.sub(r'[\s_"-]+', "", _tidy(name)).casefold()


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The first of these columns that the table has, whatever its case and spacing."""
    return next(filter(None, (find_name(table.columns, name) for name in names)), None)


def find_name(known: Collection[str], name: str) -> str | None:
    """The known spelling of a name, whatever its case and spacing."""
    if name in known:
        return name
    wanted = _name_key(name)
    return next((other for other in known if _name_key(other) == wanted), None)


def read_numeric_table(path: Path) -> pd.DataFrame:
    """A tab-separated table that a program wrote, as floats with NaN for ``n/a``."""
    header, _, body = read_text(path).partition("\n")
    names = [name.strip().strip('"') for name in header.split("\t")]
    if not body.strip():
        raise DataError(f"{path} has no rows.")
    try:
        lines = body.replace("n/a", "nan").splitlines()
        values = np.loadtxt(lines, delimiter="\t", comments=None, ndmin=2)
        return pd.DataFrame(np.where(np.isinf(values), np.nan, values), columns=names)
    except ValueError:
        # Edited by hand or by a spreadsheet: read_table copes, or names the faulty cell.
        table = read_table(path)
        return pd.DataFrame({name: numbers(table[name], path) for name in table})
