"""Which features enough subjects have, and a table's covariates as a design matrix."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bids_app.core.arrays import Array, one_hot, reciprocal, safe_divide
from bids_app.core.errors import DataError
from bids_app.core.samples import COVARIATE, Samples, Table

#: A voxel or region is used if this share of the training rows that have its block have it.
MIN_COVERAGE = 0.9
#: And if this many subjects have it, or all. The mean of one is that subject's own data, and the
#: mean and the weights of two give both back.
MIN_SUBJECTS = 3
#: By column of the table: its categories, or None for a number.
Levels = Mapping[str, list[str] | None]


def subjects_of(table: Table) -> Array:
    """Each row's subject. A subject may have a row for each condition, run or trial."""
    return table.get("participant_id", table["unit"])


def count_subjects(known: Array, subjects: Array) -> Array:
    """How many subjects have each column of the flags ``(rows, columns)``."""
    if len(names := np.unique(subjects)) == len(subjects):
        return known.sum(axis=0)
    return np.sum([known[subjects == name].any(axis=0) for name in names], axis=0)


def enough_subjects(known: Array, subjects: Array) -> Array:
    """Which columns of the flags ``(rows, columns)`` enough subjects have to be learned from."""
    return count_subjects(known, subjects) >= min(MIN_SUBJECTS, len(np.unique(subjects)))


def well_covered(counts: Array) -> Array:
    """Which columns enough training rows have. One truncated mask costs nobody else a voxel."""
    return counts >= max(1, MIN_COVERAGE * counts.max())


def present_regions(correlations: Array) -> Array:
    """Flags ``(subjects, d)`` of the regions that each of ``(subjects, d, d)`` has."""
    return np.isfinite(np.diagonal(correlations, axis1=1, axis2=2))


def covered_regions(correlations: Array) -> Array:
    """The indices of the regions that enough subjects have."""
    counts = present_regions(correlations).sum(axis=0)
    covered = well_covered(counts) & (counts >= min(MIN_SUBJECTS, len(correlations)))
    if covered.sum() < 2:
        raise DataError("Fewer than two regions have data in most subjects. Check the atlas.")
    return np.flatnonzero(covered)


def mean_where_known(correlations: Array) -> Array:
    """The mean of ``(subjects, d, d)``, each entry over the subjects that have it.

    An entry that only one of several subjects has is zero, like one that nobody has.
    Means over different subjects need not fit together as a correlation matrix.
    """
    present = present_regions(correlations)
    known = bool(present.all()) or np.isfinite(correlations)
    total = correlations.sum(axis=0, dtype=float, where=known)
    counts = present.T.astype(float) @ present
    return safe_divide(total, np.where(counts >= min(2, len(correlations)), counts, 0))


def covariate_levels(table: Table, further: Sequence[str] = ()) -> Levels:
    """The levels of the table's covariates, then of its ``further`` columns."""
    names = [*(name for name in table if name.startswith(COVARIATE)), *further]
    return {
        name: None if table[name].dtype.kind == "f" else shared_categories(table[name], table)
        for name in names
    }


def is_adjusted(samples: Samples) -> bool:
    """Whether covariates or sites were removed. Variances must then not tell classes apart.

    They still follow a covariate that adds noise, as motion does. And a row with an unusual
    covariate is left too little variance in training, and too much when it is held out.
    """
    return bool(samples.adjusted_for) or any(name.startswith(COVARIATE) for name in samples.table)


def shared_categories(values: Array, table: Table) -> list[str]:
    """The categories that several units and several subjects have, as a unit may be a run or a
    pair. The effect of any other is one unit's or subject's own data."""
    shared = set(values.tolist()) - {""}
    for owners in (table["unit"], subjects_of(table)):
        pairs = set(zip(values.tolist(), owners.tolist(), strict=True))
        names, counts = np.unique([name for name, _ in pairs], return_counts=True)
        shared &= set(names[counts > 1].tolist())
    return sorted(shared)


def encode_design(table: Table, levels: Levels) -> Array:
    """Numbers as they are and categories as indicators, ``(rows, k)``, with NaN for unknown."""
    columns = [np.empty((len(table["unit"]), 0))]
    for name, categories in levels.items():
        if categories is None:
            columns.append(table[name][:, None])
        else:
            indicators = table[name][:, None] == np.array(categories, dtype=str)
            columns.append(np.where(indicators.any(axis=1, keepdims=True), indicators, np.nan))
    return np.hstack(columns)


def standardisation(design: Array) -> tuple[Array, Array]:
    """Each column's mean, and the factor that then gives it unit length; 0 if it is constant."""
    known = np.isfinite(design)
    centre = safe_divide(design.sum(axis=0, where=known), known.sum(axis=0))
    norms = np.linalg.norm(np.where(known, design - centre, 0), axis=0)
    return centre, np.where(norms > 1e-9 * np.abs(centre), reciprocal(norms), 0.0)


def designs_without_lone_subjects(
    design: Array, known: Array, subjects: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield features whose slopes would reveal one subject's data, with a design that does not.

    If all but one of the subjects who have a feature agree in a covariate, its slope is that
    subject's own value. So it is with a dose that one subject took, or with a category whose other
    members lack a condition. The covariates of the rows that differ then count as unknown.
    ``design`` is ``(rows, k)``, ``known`` ``(rows, features)``. A feature's last design holds.
    """
    groups = np.array(list(_differing_rows(design)), dtype=bool).reshape(-1, len(design))
    n_known = known.sum(axis=0, dtype=np.int32)
    most_rows = np.unique(subjects, return_counts=True)[1].max()
    lone = np.zeros((len(groups), known.shape[1]), dtype=bool)
    for flags, rows in zip(lone, groups, strict=True):
        # Only a feature that lacks enough rows can leave one subject of the group.
        suspect = np.flatnonzero((n_known > 0) & (n_known <= (~rows).sum() + most_rows))
        if len(suspect):
            flags[suspect] = count_subjects(known[rows][:, suspect], subjects[rows]) == 1
    features = np.flatnonzero(lone.any(axis=0))
    if not len(features):
        return
    patterns, pattern_numbers = np.unique(lone[:, features].T, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        chosen = features[pattern_numbers.ravel() == number]
        reduced = np.where(groups[pattern].any(axis=0)[:, None], np.nan, design)
        yield chosen, reduced
        for within, further in designs_without_lone_subjects(reduced, known[:, chosen], subjects):
            yield chosen[within], further


def _differing_rows(design: Array) -> Iterator[Array]:
    """For each column's two most common values, flags of the rows that have another."""
    for column in design.T:
        finite = np.isfinite(column)
        values, counts = np.unique(column[finite], return_counts=True)
        if len(values) > 1:
            yield from (finite & (column != value) for value in values[counts.argsort()[-2:]])


def removed_design(train: Samples, table: Table) -> Array:
    """The covariates ``(rows of table, k)`` that were regressed out of ``train``, in which they
    are centred and have unit length."""
    levels = covariate_levels(train.table, train.adjusted_for)
    centre, scale = standardisation(encode_design(train.table, levels))
    return np.nan_to_num(encode_design(table, levels) - centre) * scale


def removed_basis(samples: Samples) -> Array:
    """An orthonormal basis ``(rows, k)`` of what was regressed out: the mean and covariates."""
    constant = np.full((len(samples), 1), len(samples) ** -0.5)
    if not is_adjusted(samples) or not (design := removed_design(samples, samples.table)).size:
        return constant
    vectors, lengths, _ = np.linalg.svd(design, full_matrices=False)
    return np.hstack([constant, vectors[:, lengths > 1e-8]])


def class_averaging(labels: Array, n_classes: int, removed: Array) -> Array:
    """Weights ``(..., classes, rows)`` that give the class means without what ``removed`` spans."""
    members = one_hot(labels, n_classes).mT
    averaging = members / members.sum(axis=-1, keepdims=True)
    return averaging - averaging @ removed @ removed.T
