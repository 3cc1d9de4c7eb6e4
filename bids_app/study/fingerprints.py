"""Reducing a block of features to one vector for each subject, in which people differ most."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Voxels
from bids_app.core.samples import Block
from bids_app.features.connectivity.solver import Connectome
from bids_app.models.covariates import present_regions, well_covered

#: A map is read at no more than this many places, and a table in this many columns.
MAX_PLACES = 6000
#: Rounding makes no more than this share of a map's neighbours equal.
MAX_TIES = 0.05
#: Named variables identify a person only if they are this many, as the edges of a network are.
MIN_NAMED = 500
#: The cost of a tangent vector grows with the cube of its regions, so more are taken in parts.
MAX_REGIONS = 200
#: Parts are left out once the subjects' edges are more than this many in all.
MAX_EDGES = 40_000_000
#: The share of the variance that one signal has in a scan that it has spoilt.
GLOBAL_SHARE = 0.8


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """What a block says about who its subjects are.

    Attributes
    ----------
    values : float32 array of shape (subjects, features)
        NaN where missing. Features that are next to each other are near in the brain.
    common : array of shape (patterns, features) or None
        Patterns that scans have more or less of with their quality. None stands for the mean.
    """

    values: Array
    common: Array | None = None


def take_fingerprints(block: Block, subjects: Array) -> Fingerprints | None:
    """None if the block cannot tell people apart. ``subjects`` ``(rows,)`` count up from 0."""
    rows = np.split(np.argsort(subjects, kind="stable"), np.cumsum(np.bincount(subjects))[:-1])
    if block.kind == "covariance":
        return _of_connectomes(block, rows)
    if block.kind == "bases":
        return _of_reduced_runs(block, rows)
    if isinstance(block.columns, Voxels):
        places = _neighbours(len(block.columns))
        return _of_maps(_subject_means(block.values.take(places, axis=1), rows))
    if len(block.columns) >= MIN_NAMED:
        columns = _evenly_spaced(len(block.columns))
        return _of_variables(_subject_means(block.values.take(columns, axis=1), rows))
    return None


def _evenly_spaced(count: int) -> Array:
    return np.linspace(0, count - 1, min(count, MAX_PLACES)).round().astype(int)


def _neighbours(n_voxels: int) -> Array:
    """Some columns, and the next of each, ``(2, places)``. The next is nearly always adjacent."""
    first = _evenly_spaced(max(n_voxels - 1, 0))
    return np.stack([first, first + 1])


def _subject_means(values: Array, rows: list[Array]) -> Array:
    """The mean of what is known in each subject's ``rows`` of ``values``."""
    means = np.empty((len(rows), *values.shape[1:]), np.float32)
    for mean, own in zip(means, rows, strict=True):
        if len(own) == 1:
            mean[:] = values[own[0]]
        else:
            known = np.isfinite(part := values[own])
            with np.errstate(invalid="ignore"):
                mean[:] = part.sum(axis=0, dtype=float, where=known) / known.sum(axis=0)
    return means


def _of_maps(neighbours: Array) -> Fingerprints:
    """The differences within ``neighbours`` ``(subjects, 2, places)``.

    The fine detail of a map is personal, whereas what groups and sites share is mostly smooth.
    """
    with np.errstate(invalid="ignore"):
        steps = neighbours[:, 1] - neighbours[:, 0]
    # Some tools fill what is outside the mask with a constant, and a shared mask is no likeness.
    flat = steps == 0
    filled = flat.sum(axis=1, keepdims=True) > MAX_TIES * np.isfinite(steps).sum(
        axis=1, keepdims=True
    )
    steps[(flat & filled) | (neighbours == 0).any(axis=1)] = np.nan
    return Fingerprints(steps)


def _of_variables(values: Array) -> Fingerprints:
    """Each variable in its own standard deviations, as their units may differ."""
    known = np.isfinite(values)
    counts = known.sum(axis=0).clip(1)
    means = values.sum(axis=0, dtype=float, where=known) / counts
    centred = np.where(known, values - means, 0)
    sds = np.sqrt((centred**2).sum(axis=0) / counts)
    # Different people give the same answers to questions with few options.
    distinct = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) + 1
    usable = distinct > np.maximum(counts / 4, 2)
    scaled = np.where(known, centred, np.nan)[:, usable] / sds[usable]
    return Fingerprints(scaled.astype(np.float32), means[None, usable] / sds[usable])


def _of_reduced_runs(block: Block, rows: list[Array]) -> Fingerprints | None:
    """Maps of each voxel's variance, which the signs and the order of components do not change."""
    if (runs := block.shared.runs) is None:
        return None
    places = _neighbours(len(runs.voxels))
    variances = np.empty((len(runs.courses), *places.shape), np.float32)
    for run, courses in enumerate(runs.courses):
        squares = runs.maps(run).bases.take(places, axis=1).astype(np.float32) ** 2
        variances[run] = np.tensordot(courses.mixing.var(axis=0), squares, 1)
    logs = np.log(np.where(variances > 0, variances, np.nan))
    numbers = (np.unique(block.values[own]) for own in rows)
    return _of_maps(_subject_means(logs, [own[own >= 0] for own in numbers]))


def _of_connectomes(block: Block, rows: list[Array]) -> Fingerprints | None:
    """Tangent vectors, which tell people apart far better than correlations do."""
    present = present_regions(block.values)
    counts = np.sum([present[own].any(axis=0) for own in rows], axis=0)
    regions = np.flatnonzero(well_covered(counts))
    if len(regions) < 2 or counts[regions].min() < min(3, len(rows)):
        return None
    step, vectors, common = Connectome("tangent"), [], []
    for part in _parts(regions, len(rows)):
        whole = len(part) == block.values.shape[1]
        matrices = _subject_means(
            block.values if whole else block.values[:, part[:, None], part], rows
        )
        if len(rows) < len(block.values):
            # Rows that lack different regions can leave two regions that were never seen together.
            present = present_regions(matrices)
            matrices[np.isnan(matrices) & present[:, :, None] & present[:, None, :]] = 0
        means = Block(block.family, matrices, block.columns, block.kind)
        fitted = step.fit(means, {})
        vectors.append(step.transform(fitted, means, {}).values)
        # Poor scans lie towards one of white noise, or one of little but a global signal.
        white = np.eye(len(part), dtype=np.float32)
        poor_scans = replace(means, values=np.stack([white, white.clip(GLOBAL_SHARE)]))
        common.append(step.transform(fitted, poor_scans, {}).values)
    return Fingerprints(np.hstack(vectors), np.hstack(common))


def _parts(regions: Array, n_subjects: int) -> Iterator[Array]:
    """Consecutive regions, as atlases list neighbours together, and their edges say the most."""
    parts = np.array_split(regions, -(-len(regions) // MAX_REGIONS))
    edges = n_subjects * len(parts[0]) * (len(parts[0]) - 1) // 2
    yield from parts[: max(1, MAX_EDGES // edges)]
