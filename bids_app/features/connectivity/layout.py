"""How another tool's files lie: series or matrices, which way round, and on which scale."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.core.progress import log
from bids_app.features.connectivity import matrices
from bids_app.inputs.region_files import Sheet, read_sheet
from bids_app.outputs.store import Layout, StoredFile
from bids_app.registry import MODELS
from bids_app.settings.model import Settings

#: How XCP-D's and giga_connectome's matrices end, now and in older releases.
BIDS_MATRIX = r"_(relmat|conmat)\.tsv"
ROWS, COLUMNS = 0, 1
_AXIS_OF = {"regions-in-rows": ROWS, "regions-in-columns": COLUMNS}
#: What pandas, R and MATLAB call unnamed rows and columns, and what people call volumes.
_NO_REGION = re.compile(
    r"(v|x|var|col|column|t|tp|tr|time|timepoint|vol|volume|frame|scan)?[ _.]?[\d.,]+",
    re.IGNORECASE,
)
#: The prefix and the first number of the column names that those programs make up.
_COUNTS = (("", 0), ("V", 1), ("X", 1), ("Var", 1))
#: So many subjects are compared, to see along which axis their correlations agree.
MAX_COMPARED = 24
#: The regions' axis must agree so well, and so many times better than the other.
MIN_AGREEMENT, MIN_RATIO = 0.1, 3.0


@dataclass(frozen=True)
class _Seen:
    """What one file shows by itself. ``names`` are of its rows and of its columns."""

    file: StoredFile
    shape: tuple[int, ...]
    names: tuple[tuple[str, ...], ...]
    matrix: matrices.Traits | None

    @property
    def named_axis(self) -> int | None:
        """The one axis whose names are those of regions."""
        named = [
            axis
            for axis, names in enumerate(self.names)
            if not all(map(_NO_REGION.fullmatch, names))
        ]
        return named[0] if len(named) == 1 else None


def with_layouts(
    files: Sequence[StoredFile], read_as: str = "auto", n_regions: int = 0
) -> tuple[list[StoredFile], str]:
    """The files with their ``layout``, and in words how they are read and why.

    ``n_regions`` is what a table of labels or a saved model expects.
    """
    seen = _spelt_alike([_look_at(file) for file in files])
    square = [each for each in seen if each.matrix]
    if read_as in _AXIS_OF or not (square or read_as in matrices.SCALES):
        return _as_series(seen, read_as, n_regions)
    if other := next((each for each in seen if not each.matrix), None):
        like = f", as {square[0].file.path.name} is" if square else ""
        raise DataError(
            f"{other.file.path} ({_size(other.shape)}) is no symmetric matrix{like}. Correct it, "
            "or narrow the pattern to one kind of file."
        )
    return _as_matrices(seen, read_as)


def with_matrix_layouts(files: Sequence[StoredFile], settings: Settings) -> list[StoredFile]:
    """The files, with a layout for matrices that were found by their BIDS names."""
    if not files[0].layout and re.search(f"{BIDS_MATRIX}$", files[0].path.name):
        files, how = with_layouts(files, settings.read_as)
        log.info(f"There are no time series, but {how}.")
    takes_edges = MODELS[settings.model].takes_matrix and not settings.graph_structure
    if is_matrix(files[0]) and not takes_edges:
        raise UsageError(
            "Graphical models set their penalties by the number of volumes, which a matrix such as "
            f"{files[0].path.name} does not give. Use the time series, or another model."
        )
    return list(files)


def _look_at(file: StoredFile) -> _Seen:
    sheet = read_sheet(file.path)
    traits, side = matrices.traits_of(sheet.values), min(sheet.values.shape)
    corner = sheet.values[:side, :side]
    if (
        not traits
        and side > 3
        and np.nan_to_num(np.triu(corner, 1)).any()
        and np.allclose(corner, corner.T, equal_nan=True)
    ):
        raise DataError(
            f"{file.path} ({_size(sheet.values.shape)}) is a symmetric matrix with further rows or "
            "columns. Save the square part alone."
        )
    return _Seen(file, sheet.values.shape, (sheet.rows, sheet.columns), traits)


def _spelt_alike(seen: Sequence[_Seen]) -> list[_Seen]:
    """Names that differ from the usual ones in case alone, as the usual ones."""
    usual = set(chain(*Counter(each.names for each in seen).most_common(1)[0][0]))
    spelling = {name.casefold(): name for name in sorted(usual)}

    def respelt(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(n if n in usual else spelling.get(n.casefold(), n) for n in names)

    return [replace(each, names=tuple(map(respelt, each.names))) for each in seen]


def _as_matrices(seen: Sequence[_Seen], read_as: str) -> tuple[list[StoredFile], str]:
    # Files with one kind of diagonal come from one program, and so share their scale.
    alike: dict[str, dict[Path, matrices.Traits]] = defaultdict(dict)
    for each in seen:
        assert each.matrix
        alike[each.matrix.diagonal][each.file.path] = each.matrix
    scales = {diagonal: matrices.scale_of(traits, read_as) for diagonal, traits in alike.items()}
    files = []
    for each in seen:
        assert each.matrix
        axis = ROWS if each.named_axis == ROWS or not each.names[COLUMNS] else COLUMNS
        layout = Layout(_regions(each, axis), scale=scales[each.matrix.diagonal])
        files.append(replace(each.file, layout=layout))
    _require_one_size(seen, files)
    kinds = (
        f"{matrices.SCALES[scale]} with {diagonal} on the diagonal"
        for diagonal, scale in scales.items()
    )
    how = f"matrices of {_regions_in_words(files)}, read as {' and as '.join(kinds)}"
    if read_as == "auto" and "correlation" in (scales.get("zeros"), scales.get("NaN")):
        how += " (no edge exceeds 1; if they are Fisher's z, give --read-as fisher-z)"
    return files, how


def _as_series(seen: Sequence[_Seen], read_as: str, n_regions: int) -> tuple[list[StoredFile], str]:
    if read_as in _AXIS_OF:
        axes, why = [_AXIS_OF[read_as]] * len(seen), "as --read-as says"
    elif all(each.named_axis is not None for each in seen):
        axes, why = [each.named_axis or ROWS for each in seen], "by their names"
    else:
        shape, axis, why = _usual_axis(seen, n_regions)
        size = shape[axis]
        axes = [1 - axis if e.shape[axis] != size == e.shape[1 - axis] else axis for e in seen]
    files = [
        replace(each.file, layout=Layout(_regions(each, axis), transposed=axis == ROWS))
        for each, axis in zip(seen, axes, strict=True)
    ]
    _require_one_size(seen, files)
    volumes = [each.shape[1 - axis] for each, axis in zip(seen, axes, strict=True)]
    length = " to ".join(map(str, sorted({min(volumes), max(volumes)})))
    where = " or ".join(("rows", "columns")[axis] for axis in sorted(set(axes)))
    return files, (
        f"time series of {length} volumes and {_regions_in_words(files)}, with the regions in "
        f"{where} ({why})"
    )


def _usual_axis(seen: Sequence[_Seen], n_regions: int) -> tuple[tuple[int, ...], int, str]:
    """The commonest shape that is not square, its axis of regions, and what shows that."""
    shapes = Counter(each.shape for each in seen if each.shape[ROWS] != each.shape[COLUMNS])
    if not shapes:
        raise UsageError(
            f"{seen[0].file.path} is square but not symmetric, so it is no matrix of correlations. "
            "If it is a time series, give --read-as regions-in-columns or regions-in-rows."
        )
    shape = shapes.most_common(1)[0][0]
    if n_regions in shape:
        return shape, shape.index(n_regions), f"as {n_regions} regions are expected"
    # This comes before the sizes, since files of one length may each have lost some regions.
    one_each = {each.file.participant_id: each.file.path for each in seen if each.shape == shape}
    compared = list(one_each.values())[:: -(-len(one_each) // MAX_COMPARED)]
    if (axis := _agreeing_axis([read_sheet(path) for path in compared])) is not None:
        return shape, axis, "along which the subjects' correlations agree"
    shared = [axis for axis, size in enumerate(shape) if all(size in each.shape for each in seen)]
    if len(shared) == 1:
        return shape, shared[0], "the one size that all files share"
    raise UsageError(
        f"{compared[0]} has {shape[ROWS]} rows and {shape[COLUMNS]} columns, and nothing shows "
        "which are the regions. Give --read-as regions-in-columns or --read-as regions-in-rows, "
        "or list the regions in --atlas-labels."
    )


def _agreeing_axis(sheets: Sequence[Sheet]) -> int | None:
    """People share which regions go together, but not which moments do."""
    if len(sheets) < 3 or min(sheets[0].values.shape) < 8:
        return None
    stack = np.nan_to_num(np.array([sheet.values for sheet in sheets]), posinf=0, neginf=0)
    agreement = [_agreement(stack), _agreement(stack.swapaxes(1, 2))]
    best = int(np.argmax(agreement))
    return best if agreement[best] > max(MIN_AGREEMENT, MIN_RATIO * agreement[1 - best]) else None


def _agreement(stack: Array) -> float:
    """The mean correlation between subjects of how the rows of ``(subjects, n, m)`` correlate."""

    def unit_rows(values: Array) -> Array:
        centred = values - values.mean(axis=-1, keepdims=True)
        return centred / np.linalg.norm(centred, axis=-1, keepdims=True).clip(1e-12)

    stack = stack[:, :400]
    # Without each column's mean, or regions' baselines would make all volumes alike.
    rows = unit_rows(stack - stack.mean(axis=1, keepdims=True))
    correlations = rows @ rows.swapaxes(1, 2)
    # Less each lag's mean, as everybody's neighbouring volumes are alike.
    lags = [correlations.diagonal(lag, 1, 2) for lag in range(1, stack.shape[1])]
    profiles = unit_rows(np.hstack([lag - lag.mean(axis=1, keepdims=True) for lag in lags]))
    return float((profiles @ profiles.T)[np.triu_indices(len(stack), 1)].mean())


def _regions(seen: _Seen, axis: int) -> tuple[str, ...]:
    """The names along an axis, or else numbers from 1. AFNI's ``#10`` is the atlas's label 10."""
    names = tuple(name.removeprefix("#") for name in seen.names[axis])
    if repeated := [name or "(empty)" for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"{seen.file.path} must name each region once, and repeats {join_names(repeated, 3)}."
        )
    counts = [
        [f"{prefix}{n}" for n in range(first, first + len(names))] for prefix, first in _COUNTS
    ]
    return _numbers(seen.shape[axis]) if list(names) in counts else names


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(str(number + 1) for number in range(count))


def _require_one_size(seen: Sequence[_Seen], files: Sequence[StoredFile]) -> None:
    """Regions without names are matched by position, which needs the same ones in every file."""
    regions = [file.layout.regions for file in files if file.layout]
    usual = Counter(regions).most_common(1)[0][0]
    like = seen[regions.index(usual)]
    for each, names in zip(seen, regions, strict=True):
        by_position = [n == _numbers(len(n)) for n in (names, usual)]
        is_nameless = not (any(each.names) and any(like.names))
        if names != usual and (all(by_position) or is_nameless):
            raise DataError(
                f"{each.file.path} ({_size(each.shape)}) has the regions {join_names(names, 3)}, "
                f"and {like.file.path.name} ({_size(like.shape)}) has {join_names(usual, 3)}. "
                "Give every file the same regions, or name them in every file."
            )


def require_like_model(file: StoredFile, regions: Sequence[str]) -> None:
    """Refuse to take a position for an atlas's label, which may well be the same number."""
    assert file.layout
    own, numbers = file.layout.regions, _numbers(len(regions))
    if len(own) == len(regions) and set(own) != set(regions) and numbers in (own, tuple(regions)):
        raise DataError(
            f"{file.path} has the regions {join_names(own, 3)}, and the model has "
            f"{join_names(regions, 3)}: one has names, and the other only positions. Save the "
            "files as those that trained it."
        )


def _regions_in_words(files: Sequence[StoredFile]) -> str:
    regions = max((file.layout.regions for file in files if file.layout), key=len)
    names = "no names" if regions == _numbers(len(regions)) else join_names(regions[:3]) + ", ..."
    return f"{len(regions)} regions ({names})"


def _size(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def is_matrix(file: StoredFile) -> bool:
    return bool(file.layout and file.layout.scale)


def read_by_region(file: StoredFile, regions: Sequence[str]) -> Array:
    """A series ``(volumes, regions)`` or correlations ``(regions, regions)``; NaN if lacking."""
    assert file.layout
    values, layout = read_sheet(file.path).values, file.layout
    column_of = {name: column for column, name in enumerate(layout.regions)}
    order = [column_of.get(name, -1) for name in regions]
    if layout.scale:
        correlations = matrices.as_correlations(values, layout.scale)
        return np.pad(correlations, (0, 1), constant_values=np.nan)[np.ix_(order, order)]
    series = np.where(np.isinf(values), np.nan, values)
    series = series.T if layout.transposed else series
    return np.pad(series, ((0, 0), (0, 1)), constant_values=np.nan)[:, order]
