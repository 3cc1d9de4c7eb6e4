"""Reading one file of region series or one connectivity matrix, as any tool saved it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.errors import DataError, ExpectedError, join_names
from bids_app.core.labels import canonical
from bids_app.inputs.files import read_text, require_file
from bids_app.inputs.tables import NO_NUMBER, parse_numbers

_PARCELLATED = (".ptseries.nii", ".pconn.nii")
EXTENSIONS = (".1d", ".txt", ".csv", ".tsv", ".netts", ".npy", ".mat", *_PARCELLATED)
#: A comment, or AFNI's header; but not a spreadsheet's error, as #N/A or #DIV/0!.
_REMARK = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")


class Sheet(NamedTuple):
    """A file's numbers ``(rows, columns)``, NaN where missing, and any names of either axis."""

    values: Array
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


def read_sheet(path: Path) -> Sheet:
    name = require_file(path).name.lower()
    try:
        if name.endswith(".npy"):
            sheet = Sheet(np.load(path, allow_pickle=False))
        elif name.endswith(".mat"):
            sheet = _read_matlab(path)
        elif name.endswith(_PARCELLATED):
            sheet = _read_cifti(path)
        else:
            sheet = _read_delimited(path)
        values = sheet.values.squeeze()
    except ExpectedError:
        raise
    except Exception as error:  # The readers of these formats share no narrower class.
        raise DataError(f"{path} cannot be read: {str(error).rstrip('.')}.") from None
    if values.ndim != 2 or not values.size or values.dtype.kind not in "iuf":
        raise DataError(
            f"{path} holds {values.dtype} values of shape {values.shape}. Save real numbers, as "
            "volumes by regions or as a square matrix, in a file for each scan."
        )
    return sheet._replace(values=values.astype(np.float64))


def _read_cifti(path: Path) -> Sheet:
    image: Any = nib.load(path)
    axes = (image.header.get_axis(number) for number in range(2))
    names = (tuple(map(str, a.name)) if isinstance(a, nib.cifti2.ParcelsAxis) else () for a in axes)
    return Sheet(image.get_fdata(), *names)


def _read_matlab(path: Path) -> Sheet:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, squeeze_me=True)
    except NotImplementedError:
        raise DataError(
            f"{path} is in MATLAB's format 7.3. Save it with save(..., '-v7')."
        ) from None
    tables = {
        name: value
        for name, value in variables.items()
        if isinstance(value, np.ndarray) and value.ndim > 1 and value.dtype.kind in "iuf"
    }
    if "Z" in tables and "names" in variables:  # CONN: sources by targets, which begin with them.
        names = tuple(str(name).strip() for name in variables["names"])
        targets = [str(name).strip() for name in variables.get("names2", names)]
        z = tables["Z"][:, [targets.index(name) for name in names]]
        np.fill_diagonal(z, np.inf)  # In place of NaN, which would leave the scale open.
        return Sheet(z, names, names)
    if len(tables) != 1:
        raise DataError(
            f"{path} must hold one matrix of numbers, and has {join_names(tables) or 'none'}. "
            "Save the series or the connectivity alone."
        )
    return Sheet(tables.popitem()[1])


def _read_delimited(path: Path) -> Sheet:
    numbered = [
        (number, line)
        for number, line in enumerate(read_text(path).splitlines(), 1)
        if line.strip(" \t;,\0\x1a")
    ]
    remarks = {number for number, line in numbered if _REMARK.match(line)}
    data = [line for number, line in numbered if number not in remarks]
    if len(data) < 2:
        raise DataError(f"{path} has fewer than two rows of numbers.")
    middle = data[len(data) // 2].strip()
    delimiter = next((mark for mark in "\t;|" if mark in middle), None)
    # A comma is a decimal mark if spaces stand between the numbers, as in "0,5 1,2".
    delimiter = delimiter or (
        "," if "," in middle and not re.search(r",\d+ +-?\d", middle) else " "
    )
    rows = {number: _cells(line, delimiter) for number, line in numbered}
    numeric = [n for n, cells in rows.items() if n not in remarks and _holds_numbers(cells)]
    if not numeric:
        raise DataError(f"{path} has no rows of numbers, with a column for each of several.")
    body = {n: cells for n, cells in rows.items() if n >= numeric[0] and n not in remarks}
    above = [cells for number, cells in rows.items() if number < numeric[0]]
    is_remark = bool(above) and max(n for n in rows if n < numeric[0]) in remarks
    return _labelled(body, above[-1] if above else [], is_remark, path)


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.strip(" " if delimiter == "\t" else None)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _holds_numbers(cells: Sequence[str]) -> bool:
    """Whether a row is of values, though it may begin with names."""
    last = [cell.strip() for cell in cells[1:][-8:] if cell.strip()]
    words = [cell for cell in last if _is_word(cell)]
    return 2 * len(words) < len(last)


def _is_word(cell: str) -> bool:
    cell = cell.strip().lower()
    is_number = cell.lstrip("+-") in ("inf", "infinity", "nan") or cell in NO_NUMBER
    return not is_number and bool(np.isnan(parse_numbers([cell])[0]))


def _labelled(body: dict[int, list[str]], header: list[str], is_remark: bool, path: Path) -> Sheet:
    """Tell the values from the names and numbers of their rows and columns, by line number."""
    lines, rows = list(body), list(body.values())
    width = len(rows[len(rows) // 2])
    if len(rows[0]) == width - 1 and not header and all(c.strip().isdigit() for c in rows[0]):
        header, lines, rows = rows[0], lines[1:], rows[1:]
    for line, cells in zip(lines, rows, strict=True):
        if len(cells) != width:
            raise DataError(f"{path}, line {line}: {len(cells)} values where others have {width}.")
    if not any(cells[-1].strip() for cells in rows) and not "".join(header[width - 1 :]).strip():
        width -= 1  # A separator ends each line.
    first = 0
    while first < width - 1 and all(_is_word(cells[first]) for cells in rows[1:]):
        first += 1
    values = _as_floats([cells[first:width] for cells in rows], lines, path)
    names = [cells[0] for cells in rows] if first == 1 else []
    header = header[1:] if header[:1] == ["#"] else header
    n_named = max((number for number, name in enumerate(header, 1) if name.strip()), default=0)
    header = header[:n_named]
    if is_remark and (parse_numbers(header) % 1 > 0).any():  # A volume that was commented out.
        header = []
    if n_named not in (width, width - 1) or (is_remark and n_named < values.shape[1]):
        if not is_remark and 2 * n_named > max(width, 2):
            raise DataError(f"{path} names {n_named} columns, and has {width}.")
        header = []  # A title or a comment.
    if not any(header[1:]) and _are_labels(values[0, 1:], values[1:, 1:]):
        header, values, names, rows = rows[0], values[1:], names[1:], rows[1:]
    elif _is_word(rows[0][first]):
        raise _no_number(rows[0][first], lines[0], path)
    if not first and _are_labels(values[:, 0], values[:, 1:]):
        names, values = [cells[0] for cells in rows], values[:, 1:]
    columns = header[:width][-values.shape[1] :] if any(header[1:]) else []
    if 0 < len(columns) < values.shape[1]:
        raise DataError(f"{path} names {len(columns)} columns, and has {values.shape[1]}.")
    return Sheet(values, tuple(map(_name, names)), tuple(map(_name, columns)))


def _name(cell: str) -> str:
    return canonical(cell).removeprefix("# ")


def _as_floats(rows: Sequence[Sequence[str]], lines: Sequence[int], path: Path) -> Array:
    try:
        return np.array(rows, dtype=np.float64)
    except ValueError:
        values = np.array([parse_numbers(cell.strip() for cell in cells) for cells in rows])
    for row, column in np.argwhere(np.isnan(values)):
        cell = rows[row][column].strip()
        if _is_word(cell) and (row or column):  # The corner may name the labels.
            raise _no_number(cell, lines[row], path)
        if "inf" in cell.lower():
            values[row, column] = np.inf
    return values


def _no_number(cell: str, line: int, path: Path) -> DataError:
    return DataError(f"{path}, line {line}: '{cell}' is not a number. Correct it, or write n/a.")


def _are_labels(edge: Array, rest: Array) -> bool:
    """Whether a first row or column holds times, or the numbers of regions, and no signal."""
    if len(edge) < 2 or not np.isfinite(edge).all():
        return False
    steps = np.diff(edge)
    is_count = len(edge) > 3 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.02)
    is_whole = (edge % 1 == 0).all() and edge.min() >= 0 and len(set(edge)) == len(edge)
    return bool(is_count or (is_whole and (rest[np.isfinite(rest)] % 1).any()))
