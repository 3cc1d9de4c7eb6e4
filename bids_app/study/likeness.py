"""Finding subjects who are far too alike to be independent: one person or scan under two IDs.

Nothing here sees a label. What tells a person from a site or a class is that a person is alike in
most features, and to very few others.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import MAD_TO_SD, Array, encode_labels
from bids_app.core.samples import Samples
from bids_app.models.covariates import subjects_of
from bids_app.study.fingerprints import Fingerprints, take_fingerprints

#: A pair's likeness must be this many robust standard deviations for each of the two. Normal noise
#: hardly reaches 6 among 2,000 subjects, but real scans share artefacts, which lengthen the tail.
MIN_LIKENESS = 7.0
#: One person is looked for under at most this many IDs. More who are alike are a site or a class.
MAX_GROUP = 4
#: The pair must be this many times as alike as either is to the nearest beyond such a group.
MIN_RATIO = 3.0
#: With fewer subjects or features, it is unknown what likeness is usual, and only copies are found.
MIN_SUBJECTS = 12
MIN_FEATURES = 100
#: The same within a site that has fewer subjects: a person could be half of it.
MIN_SITE = 2 * MAX_GROUP
#: Copies lie within this share of the usual distance, in at least so many features.
COPY_DISTANCE = 0.01
MIN_COPY_FEATURES = 10
#: The distance that rounding leaves between two equal fingerprints of unit length.
ROUNDING = 1e-5
#: Features are clipped at this many standard deviations, so that a few cannot make a likeness.
CLIP = 2.0
#: Of a pair's likeness, this share must be there in the median of so many stretches of features.
MIN_EVENNESS = 0.6
N_STRETCHES = 48
MIN_STRETCH = 16


@dataclass(frozen=True)
class AlikePair:
    """Two participant IDs, in order, and how alike they are, in robust standard deviations."""

    first: str
    second: str
    likeness: float


def find_alike(samples: Samples) -> list[AlikePair]:
    """The pairs who are too alike in any block, in the order of their IDs.

    Pairs who share a ``unit`` already may be left out, unless they are copies.
    """
    names, subjects = np.unique(subjects_of(samples.table), return_inverse=True)
    if len(names) < 2:
        return []
    units = _of_subjects(samples.table["unit"], subjects)
    sites = _of_subjects(samples.table.get("site", np.zeros(len(samples))), subjects)
    found: dict[tuple[int, int], float] = {}
    for block in samples.blocks.values():
        if fingerprints := take_fingerprints(block.whole, subjects):
            for first, second, likeness in _alike_in(fingerprints, units, sites):
                found[first, second] = max(likeness, found.get((first, second), 0.0))
    return [
        AlikePair(str(names[first]), str(names[second]), round(likeness, 1))
        for (first, second), likeness in sorted(found.items())
    ]


def _of_subjects(column: Array, subjects: Array) -> Array:
    """A number for each subject's value of a column: the lowest, if the rows have several."""
    lowest = np.full(subjects.max() + 1, len(column))
    np.minimum.at(lowest, subjects, encode_labels(column.astype(str)))
    return lowest


def _alike_in(
    fingerprints: Fingerprints, units: Array, sites: Array
) -> Iterator[tuple[int, int, float]]:
    """The subject numbers and the likeness of each pair that one block shows."""
    known = np.isfinite(fingerprints.values)
    counts = known.sum(axis=0)
    # What few subjects have would make those few alike.
    features = np.flatnonzero(counts >= max(2, counts.max(initial=0) / 2))
    subjects = np.flatnonzero(known.take(features, axis=1).sum(axis=1) >= MIN_COPY_FEATURES)
    if len(subjects) < 2:
        return
    values = fingerprints.values[subjects].take(features, axis=1)
    common = (
        None if fingerprints.common is None else np.nan_to_num(fingerprints.common[:, features])
    )
    residuals = _residuals(values, common)
    copies = _copies(residuals)
    vectors = _standardised(residuals)
    correlations = vectors @ vectors.T
    correlations[copies] = 1
    units, sites = encode_labels(units[subjects]), sites[subjects]
    excess, spreads = _excess(correlations, sites, len(features))
    likeness = excess / spreads[:, None]
    likeness = np.minimum(likeness, likeness.T)

    alike = copies.copy()
    if len(features) >= MIN_FEATURES and len(subjects) >= MIN_SUBJECTS:
        stands_out = excess >= MIN_RATIO * _nearest_beyond_group(excess, units, copies)[:, None]
        in_small_site = (sites[:, None] == sites) & (np.bincount(sites)[sites] < MIN_SITE)
        candidates = (likeness >= MIN_LIKENESS) & stands_out & stands_out.T & ~in_small_site
        for first, second in np.argwhere(np.triu(candidates & ~copies, 1)):
            margin = min(excess[first, second], excess[second, first])
            alike[first, second] = _alike_throughout(vectors[first] * vectors[second], margin)
    for first, second in np.argwhere(np.triu(alike, 1)):
        # Where most subjects are copies, a copy's likeness is usual.
        score = max(float(likeness[first, second]), MIN_LIKENESS)
        yield int(subjects[first]), int(subjects[second]), score


def _lengths(vectors: Array) -> Array:
    """The length of each row ``(rows, 1)``, kept above zero."""
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=float)
    return np.sqrt(squares).clip(1e-30).astype(np.float32)[:, None]


def _residuals(values: Array, common: Array | None) -> Array:
    """Bring the rows of ``values`` to one scale, and remove what all share, in place.

    What is missing becomes zero, so that it is like nothing.
    """
    missing = ~np.isfinite(values)
    values[missing] = 0
    values /= _lengths(values) / np.sqrt(1 - missing.mean(axis=1, keepdims=True))
    mean = (values.sum(axis=0, dtype=float) / (~missing).sum(axis=0).clip(1)).astype(np.float32)
    values -= mean
    values[missing] = 0
    # Maps that came centred have a smaller mean than chance gives, made of a few subjects' own.
    if common is None and len(values) * (mean @ mean) < 0.5:
        return values
    patterns = (mean[None] if common is None else common).astype(float)
    ridge = ROUNDING**2 * np.eye(len(patterns))
    for row, absent in zip(values, missing, strict=True):
        own = patterns * ~absent
        row -= np.linalg.solve(own @ own.T + ridge, own @ row) @ own
    return values


def _copies(residuals: Array) -> Array:
    """Flags ``(subjects, subjects)`` of the pairs that differ by little more than rounding."""
    # A few hundred features rule out nearly every pair.
    stride = 1 + residuals.shape[1] // 256
    sketch = residuals[:, ::stride].astype(float)
    squares = (sketch**2).sum(axis=1)
    near = (squares[:, None] + squares - 2 * sketch @ sketch.T).astype(np.float32)
    limits = np.full(len(near), ROUNDING)
    if residuals.shape[1] >= MIN_FEATURES:
        # To a subject's own neighbours, as the distance between sites may be any times larger.
        usual = np.sort(near, axis=1)[:, min(MAX_GROUP, len(near) - 1)].clip(0)
        limits = np.maximum(COPY_DISTANCE * np.sqrt(stride * usual), ROUNDING)
    copies = np.triu(near <= limits**2, 1)
    for first in np.flatnonzero(copies.any(axis=1)):
        others = np.flatnonzero(copies[first])
        distances = _lengths(residuals[others] - residuals[first])[:, 0]
        copies[first, others] = distances <= np.minimum(limits[first], limits[others])
    return copies | copies.T


def _standardised(residuals: Array) -> Array:
    """Give every feature the same weight, and rows at most unit length, in place."""
    residuals /= _lengths(residuals.T).T / len(residuals) ** 0.5
    limits = CLIP * _lengths(residuals) / residuals.shape[1] ** 0.5
    residuals.clip(-limits, limits, out=residuals)
    # Those who lie near the mean are left with little but its error, which they all share.
    lengths = _lengths(residuals)
    residuals /= np.maximum(lengths, np.median(lengths))
    return residuals


def _excess(correlations: Array, sites: Array, n_features: int) -> tuple[Array, Array]:
    """How much more each subject is like each other than is usual, and how much that varies.

    Returns
    -------
    excess : array of shape (subjects, subjects)
        Above the median of the row's likenesses to that site. The diagonal is zero.
    spreads : array of shape (subjects,)
        Each row's robust standard deviation: at least the usual one, and that of white noise.
    """
    # On this scale, chance correlations are nearly normal, however few the degrees of freedom.
    squares = np.minimum(correlations**2, 1 - COPY_DISTANCE**2)
    excess = np.copysign(np.sqrt(-np.log1p(-squares)), correlations)
    pooled = np.where(np.bincount(sites)[sites] < MIN_SITE, -1, sites)
    np.fill_diagonal(excess, 0)
    usual = _row_medians(excess)
    for site in np.unique(pooled):
        members = np.flatnonzero(pooled == site)
        part = excess[:, members]
        excess[:, members] = part - (_row_medians(part) if len(members) >= MIN_SITE else usual)
    np.fill_diagonal(excess, 0)
    spreads = MAD_TO_SD * _row_medians(np.abs(excess))[:, 0]
    return excess, np.maximum(spreads, max(np.median(spreads), n_features**-0.5))


def _row_medians(matrix: Array) -> Array:
    """``(rows, 1)``, the higher of two. Sorting is several times faster than ``numpy.median``."""
    return np.sort(matrix, axis=1)[:, [matrix.shape[1] // 2]]


def _nearest_beyond_group(excess: Array, units: Array, copies: Array) -> Array:
    """Each subject's likeness to the nearest who would make its group too large, ``(subjects,)``.

    A known family counts once, and a subject's own family and copies do not count.
    """
    if units.max() + 1 < MIN_SUBJECTS:
        units = np.arange(len(units))
    others = np.where(copies | (units[:, None] == units), -np.inf, excess)
    if units.max() + 1 < len(units):
        order = np.argsort(units, kind="stable")
        starts = np.unique(units[order], return_index=True)[1]
        others = np.maximum.reduceat(others[:, order], starts, axis=1)
    return np.sort(others, axis=1)[:, -MAX_GROUP]


def _alike_throughout(products: Array, excess: float) -> bool:
    """Whether most features hold a pair's likeness, as a class's effect is in some of them only.

    ``products`` ``(features,)`` add up to the pair's correlation.
    """
    products = products[products != 0]
    if len(products) < MIN_FEATURES:
        return False
    # The median of short stretches is low in any pair, as products are skewed.
    length = max(len(products) // N_STRETCHES, MIN_STRETCH)
    stretches = products[: len(products) // length * length].reshape(-1, length).mean(axis=1)
    uneven = (stretches.mean() - np.median(stretches)) * len(products)
    return bool(uneven <= (1 - MIN_EVENNESS) * min(excess, 1))
