"""The one reader of tables, whether a program wrote them or a person did."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.errors import DataError
from bids_app.inputs.files import read_text, require

MISSING = frozenset({"", "n/a", "na", "nan", "null", "#n/a"})
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_table(path: Path) -> pd.DataFrame:
    """A table as stripped text, with "" where a value is missing, indexed by line number."""
    numbered = [
        (line, cells)
        for line, row in enumerate(_rows(path), 1)
        if any(cells := [cell.strip() for cell in row])
    ]
    if not numbered:
        return pd.DataFrame()
    (_, header), *body = numbered
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataError(f"{path} has two columns named '{twice[0]}'. Rename one.")
    width = len(header)
    for line, cells in body:
        if any(cells[width:]):
            raise DataError(f"{path}, line {line}: more values than the {width} column names.")
    rows = [
        ["" if cell.lower() in MISSING else cell for cell in cells[:width]]
        + [""] * (width - len(cells))
        for _, cells in body
    ]
    table = pd.DataFrame(rows, index=[line for line, _ in body], columns=header, dtype=object)
    return table.loc[:, [bool(name) for name in header]]


def _rows(path: Path) -> list[list[str]]:
    if path.suffix.lower() == ".xlsx":
        try:
            sheet = pd.read_excel(require(path), header=None, dtype=str, keep_default_na=False)
        except (ValueError, KeyError, OSError) as error:
            raise DataError(f"{path} is not a readable Excel workbook: {error}.") from None
        return sheet.to_numpy().tolist()
    text = read_text(path)
    delimiter = max("\t;,", key=text.lstrip().partition("\n")[0].count)
    try:
        return list(csv.reader(io.StringIO(text), delimiter=delimiter, strict=True))
    except csv.Error as error:
        raise DataError(f"{path} is not a readable table: {error}. Check its quotes.") from None


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The first of these columns that the table has, whatever its case and spacing."""
    plain = {re.sub(r"[\s_-]+", "", column).casefold(): column for column in table.columns}
    for name in names:
        if found := name if name in table else plain.get(re.sub(r"[\s_-]+", "", name).casefold()):
            return found
    return None


def parse_numbers(cells: pd.Series) -> Array:
    """Text as floats, decimal commas included; NaN where a cell is empty or no number."""

    def number(text: str) -> float:
        try:
            value = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
        except ValueError:
            return np.nan
        return value if np.isfinite(value) and "_" not in text else np.nan

    return np.array([number(text) for text in cells], dtype=np.float64)


def numbers(cells: pd.Series, where: object, place: str = "line") -> Array:
    """A column as floats, NaN where it is empty; an error names any other cell."""
    values = parse_numbers(cells)
    if (bad := np.isnan(values) & (cells != "").to_numpy()).any():
        raise DataError(
            f"{where}, {place} {cells.index[bad][0]}: '{cells[bad].iloc[0]}' in column "
            f"'{cells.name}' is not a number. Correct it, or write n/a."
        )
    with_comma = cells[["," in text for text in cells]]
    if len(with_comma) and all(_MAYBE_THOUSANDS.fullmatch(text) for text in with_comma):
        raise DataError(
            f"{where}, {place} {with_comma.index[0]}: the comma of '{with_comma.iloc[0]}' in "
            f"column '{cells.name}' could mark decimals or thousands. Use a decimal point, and no "
            "thousands separator."
        )
    return values


def read_numeric_table(path: Path) -> pd.DataFrame:
    """A tab-separated table that a program wrote, as floats with NaN for ``n/a``."""
    header, _, body = read_text(path).partition("\n")
    names = [name.strip() for name in header.split("\t")]
    if not body.strip():
        raise DataError(f"{path} has no rows.")
    try:
        lines = body.replace("n/a", "nan").splitlines()
        return pd.DataFrame(np.loadtxt(lines, delimiter="\t", ndmin=2), columns=names)
    except ValueError:
        # Edited by hand or by a spreadsheet: the careful reader copes, or names the place.
        table = read_table(path)
        return pd.DataFrame({name: numbers(table[name], path) for name in table})
